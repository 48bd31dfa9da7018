"""Print a digest of each part's results, to compare runs with and without NUMBA_DISABLE_JIT."""

import hashlib
import sys

import gymnasium
import numpy as np

import regal_env
from regal_agents.learned.graph_network.choice_features import ChoiceFinder
from regal_env.graph.conformance import example_problem

GRAPH = regal_env.generate_graph(3)
HARDWARE = {"devices": 3, "bandwidth": 7.0, "latency": 0.5, "speeds": (1, 2, 1.5)}


def simulator(transfers):
    problem = regal_env.GraphProblem(GRAPH, transfers=transfers, memory_limit="auto", **HARDWARE)
    keys = problem.sample_keys(np.random.default_rng(0), 3)
    keys[1], keys[2] = keys[1].round(1), keys[2] / 100  # Ties, and the queue's last buckets.
    yield from problem.evaluate_keys(keys)
    for plan in (problem.decode(keys[1]), problem.greedy_plan()):
        yield repr((plan.steps, problem.evaluate(plan).details, problem.peak(plan)))


def environment(name, observation=None):
    options = {"observation": observation} if observation else {}
    if name.startswith("Graph") and name != "GraphRecompute":
        options |= {"graphs": GRAPH, **HARDWARE}
    if name == "GraphProposal":
        options["budget"] = 25
    env = gymnasium.make(f"regal/{name}-v0", **options)
    env.action_space.seed(0)
    observed, ended = env.reset(seed=0)[0], False
    while not ended:
        observed, reward, terminated, truncated, _ = env.step(env.action_space.sample())
        ended = terminated or truncated
        yield from (observed.values() if isinstance(observed, dict) else [observed])
        yield reward


def policy_features(name):
    """Yield the policy's features. They use float32, which NumPy and numba promote differently."""
    env = gymnasium.make(f"regal/{name}-v0", graphs=GRAPH, **HARDWARE)
    env.action_space.seed(0)
    env.reset(seed=0)
    for _ in range(40):
        observed = {
            key: value[None] for key, value in env.step(env.action_space.sample())[0].items()
        }
        yield from ChoiceFinder(observed)(observed, np.array([True]))


def agent(name, objective, budget):
    problem = regal_env.GraphProblem(GRAPH, objective=objective, bandwidth=7.0)
    result = regal_env.solve(problem, name, budget=int(budget))
    yield repr((result.solution.steps, [(best.evaluation, best.score) for best in result.trace]))


def overlapped_list_search():
    problem = regal_env.GraphProblem(
        example_problem("runtime").graph, transfers="overlapped", latency=2
    )
    yield repr(regal_env.solve(problem, "list-search", budget=20).solution.steps)


def recomputation():
    graph = regal_env.load_suite("training-v1")[0]
    problem = regal_env.GraphProblem(graph, devices=1, memory_limit="60%", recompute=True)
    yield repr(regal_env.solve(problem, "recompute-search", budget=3).solution.steps)


if __name__ == "__main__":
    for part in sys.argv[1:]:
        function, *arguments = part.split(":")
        digest = hashlib.sha256()
        for value in globals()[function](*arguments):
            digest.update(np.asarray(value).tobytes())
        print(part, digest.hexdigest()[:16], flush=True)
