"""Simulated annealing over a graph's plans, encoded as random keys."""

import math
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from regal_env import Evaluator
from regal_env.toolkit import Floats, Ints

if TYPE_CHECKING:
    from regal_env import GraphProblem

HOT, COLD = 3e-3, 1e-4
_START_SHARE = 0.02
_MOST_STARTS = 100
# The probabilities of changing an op's device and of reordering a send. Other moves reorder an op.
_DEVICE_PROB, _SEND_PROB = 0.3, 0.3
# A pipeline's loads depend only on the placement, so most of its moves shift a stage's boundary.
_BOUNDARY_PROB = 0.7


def anneal(evaluator: Evaluator[Any], rng: np.random.Generator, hot: float, cold: float) -> None:
    """Anneal from the user's starting plan, or else from the best of a few random plans.

    A move either gives one op or send a new random priority, or puts one op on another device.
    In a pipeline, that device is usually the one of an adjacent op, which keeps stages contiguous.

    Args:
        evaluator: The evaluator of a graph problem.
        rng: The source of all random choices.
        hot: The initial temperature, in units of relative change in score.
        cold: The final temperature, which is reached by geometric cooling.
    """
    problem, budget = cast("GraphProblem", evaluator.problem), evaluator.evaluations_left
    if evaluator.start:
        keys, score = problem.encode(evaluator.start.solution), evaluator.start.score
    else:
        rows = problem.sample_keys(rng, min(max(round(budget * _START_SHARE), 1), _MOST_STARTS))
        scores = evaluator.evaluate_keys_within(rows, _START_SHARE)
        keys, score = problem.encode(problem.decode(rows[scores.argmin()])), scores.min()
    while evaluator.remaining:
        trial = _neighbour(problem, keys, rng)
        (new,) = evaluator.evaluate_keys(trial[None])
        progress = max(1 - evaluator.evaluations_left / budget, evaluator.fraction_of_time_spent)
        temperature = hot * (cold / hot) ** progress
        if math.log(new / score) <= temperature * rng.exponential():
            keys, score = trial, new
            if problem.contiguous:  # Decoding may have replaced the devices that the keys name.
                keys = problem.encode_steps(problem.steps_of_keys(keys))


def _neighbour(problem: "GraphProblem", keys: Floats, rng: np.random.Generator) -> Floats:
    tables, trial = problem.tables, keys.copy()
    device_keys, priorities, send_priorities = problem.key_layout.split(trial)
    count, devices = device_keys.shape
    if (
        problem.pipeline
        and rng.random() < _BOUNDARY_PROB
        and _shift_boundary(problem, device_keys, rng)
    ):
        return trial
    kind, op = rng.random(), rng.integers(count)
    if kind < _DEVICE_PROB and len(problem.free_ops):
        op = problem.free_ops[rng.integers(len(problem.free_ops))]
        device_keys[op] = np.roll(device_keys[op], rng.integers(1, max(devices, 2)))
        return trial
    # Only sends that a consumer needs are steps, so a send is drawn from the cross-device edges.
    if kind < _DEVICE_PROB + _SEND_PROB and len(tables.inputs):
        placement = _placement(problem, device_keys)
        receivers = placement[tables.readers]
        remote = np.flatnonzero(receivers != placement[tables.producer[tables.inputs]])
        if len(remote):
            edge = remote[rng.integers(len(remote))]
            send_priorities[tables.inputs[edge], receivers[edge]] = rng.random()
            return trial
    priorities[op] = rng.random()
    return trial


def _placement(problem: "GraphProblem", device_keys: Floats) -> Ints:
    tables = problem.tables
    return np.where(tables.pinned < 0, device_keys.argmax(axis=1)[tables.leader], tables.pinned)


def _shift_boundary(problem: "GraphProblem", device_keys: Floats, rng: np.random.Generator) -> bool:
    """Put one end of an edge between devices on the other's device, if there is such an edge."""
    tables, placement = problem.tables, _placement(problem, device_keys)
    ends = np.stack((tables.producer[tables.inputs], tables.readers), axis=1)
    crossing = ends[placement[ends[:, 0]] != placement[ends[:, 1]]]
    if len(crossing):
        op, neighbour = rng.permutation(crossing[rng.integers(len(crossing))])
        device_keys[tables.leader[op]] = np.arange(device_keys.shape[1]) == placement[neighbour]
    return len(crossing) > 0
