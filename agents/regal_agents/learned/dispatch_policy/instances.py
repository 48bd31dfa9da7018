"""The problems that the policy is trained on, and the loss of a plan."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from regal_agents.learned.dispatch_policy.constants import ENV_ID
from regal_agents.learned.dispatch_policy.rollout import Player
from regal_agents.learned.dispatch_policy.wide_graphs import random_wide_network
from regal_agents.learned.scorer.weights import ScorerWeights
from regal_env import Graph, GraphProblem
from regal_env.graph.builders import Steps, simulate

_INFEASIBLE_LOSS, _OVERUSE_WEIGHT = 0.6, 3.0
_WINDOW, _EPISODES_PER_INSTANCE = 1500, 200
_SIZE_EXPONENT, _MAX_DRAWS, _MAX_GRAPHS = 1.5, 50, 2000


class TrainingInstance:
    """A problem, with what is needed to play it and to evaluate a plan."""

    def __init__(self, problem: GraphProblem) -> None:
        self.player = Player(problem)
        self._tables, self._limits = problem.tables, problem.limits
        self._is_for_runtime = problem.objective == "runtime"
        self.bound = problem.lower_bound or 1.0

    def loss(self, weights: ScorerWeights) -> float:
        """Play one deterministic rollout, and return the loss of its plan."""
        return self.loss_of(self.player.play(weights))

    def loss_of(self, steps: Steps) -> float:
        """Return the logarithm of a plan's cost over the lower bound, plus `overuse_loss`."""
        runtime, peaks, _ = simulate(self._tables, steps)
        cost = runtime if self._is_for_runtime else float(peaks.max())
        penalty = overuse_loss((peaks / self._limits).max())
        return math.log(max(cost / self.bound, 1.0)) + float(penalty)


def overuse_loss(use: Any) -> Any:
    """Return the penalty for the highest ratio of a device's peak memory to its limit.

    The environment's score of an infeasible plan ignores its runtime, and can be hundreds of times
    higher. This penalty is of the size of the differences in runtime, so that both are learned.
    """
    return (use > 1) * _INFEASIBLE_LOSS + _OVERUSE_WEIGHT * np.log(np.maximum(use, 1))


def _problem_source(options: Mapping[str, Any]) -> Any:
    return gym.make(ENV_ID, **options).get_wrapper_attr("problem_source")


def first_instances(options: Mapping[str, Any], count: int) -> list[TrainingInstance]:
    """Return an instance of each of the first graphs that an environment's options select."""
    source, rng = _problem_source(options), np.random.default_rng(0)
    return [TrainingInstance(source.draw(rng, index).problem()) for index in range(count)]


class InstanceStream:
    """An endless, seeded sequence of instances, of which training uses a sliding window.

    Creating an instance takes as long as a few rollouts, so each is used for many of them.

    Args:
        variants: The options of the environments that the instances are drawn from in turn.
        seed: The seed, which with its position determines an instance.
        typical_ops: Graphs with more ops than this are drawn less often, as they take longer.
        augment: The share of instances that get perturbed costs and random hardware.
        wide_graphs: The share of instances whose graph is a random network with many branches.
    """

    def __init__(
        self,
        variants: Sequence[Mapping[str, Any]],
        seed: int,
        typical_ops: int,
        augment: float,
        wide_graphs: float,
    ) -> None:
        self._sources = [_problem_source(each) for each in variants]
        self._graphs: dict[Hashable, Graph] = {}
        self._seed, self._typical_ops, self._augment = seed, typical_ops, augment
        self._wide_graphs = wide_graphs
        self._cache: dict[int, TrainingInstance] = {}

    def sample(
        self, rng: np.random.Generator, count: int, episodes_done: int
    ) -> list[TrainingInstance]:
        """Draw instances from the window that belongs to a point of the training."""
        first = episodes_done // _EPISODES_PER_INSTANCE
        self._cache = {index: each for index, each in self._cache.items() if index >= first}
        indices = (first + rng.integers(_WINDOW, size=count)).tolist()
        for index in indices:
            if index not in self._cache:
                self._cache[index] = TrainingInstance(self._problem(index))
        return [self._cache[index] for index in indices]

    def _problem(self, index: int) -> GraphProblem:
        rng = np.random.default_rng((self._seed, index))
        source = self._sources[index % len(self._sources)]
        if rng.random() < self._wide_graphs:
            graph = random_wide_network(rng)
            if source.task is None or rng.random() < self._augment:
                return _on_random_hardware(graph, rng)
            return GraphProblem(graph, hardware=source.task.sample_hardware(rng, graph))
        for _ in range(_MAX_DRAWS):
            draw = source.draw(rng)
            graph = self._graph_of(draw)
            if rng.random() < (self._typical_ops / len(graph.arrays.cost)) ** _SIZE_EXPONENT:
                break
        if rng.random() < self._augment:
            return _on_random_hardware(_with_perturbed_costs(graph, rng), rng)
        return GraphProblem(graph, **draw.settings)

    def _graph_of(self, draw: Any) -> Graph:
        """Return a draw's graph from a cache, as a graph keeps the orders that it has computed."""
        is_cached = draw.graph_key in self._graphs
        graph: Graph = self._graphs.pop(draw.graph_key) if is_cached else draw.graph
        if draw.graph_key is not None:
            self._graphs[draw.graph_key] = graph
        if len(self._graphs) > _MAX_GRAPHS:
            del self._graphs[next(iter(self._graphs))]
        return graph


def _with_perturbed_costs(graph: Graph, rng: np.random.Generator) -> Graph:
    """Multiply each op's cost by log-normal noise, as measured costs differ from modelled ones."""
    factors = rng.lognormal(0, rng.random(), len(graph.ops)).tolist()
    costs = graph.arrays.cost.min(axis=1).tolist()
    ops = [replace(op, cost=c * f) for op, c, f in zip(graph.ops, costs, factors, strict=True)]
    return Graph(tuple(ops))


def _on_random_hardware(graph: Graph, rng: np.random.Generator) -> GraphProblem:
    """Draw the devices, the kind of transfers, links in the graph's own units, and an objective."""
    plain = GraphProblem(graph, devices=1).tables
    mean_cost, mean_size = plain.cost.mean() or 1.0, plain.output_size.mean() or 1.0
    devices, is_for_runtime = int(rng.choice([2, 2, 2, 3, 4, 4, 8])), rng.random() < 0.8
    options: dict[str, Any] = {
        "objective": "runtime" if is_for_runtime else "peak_memory",
        "devices": devices,
        "transfers": str(rng.choice(["blocking", "blocking", "overlapped", "queued", "staged"])),
    }
    if rng.random() < 0.85:
        options["bandwidth"] = float(mean_size / mean_cost / 10 ** rng.uniform(-2, 0.7))
        options["latency"] = float(mean_cost * 10 ** rng.uniform(-2.5, -0.3))
    if rng.random() < 0.3:
        options["speeds"] = rng.choice([0.5, 1.0, 2.0], devices).tolist()
    if is_for_runtime and rng.random() < 0.5:
        automatic = GraphProblem(graph, memory_limit="auto", **options).limits.min()
        options["memory_limit"] = math.ceil(automatic * (1 + 0.5 * rng.random() ** 2))
    return GraphProblem(graph, **options)
