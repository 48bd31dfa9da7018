"""Compare the agent `eviction-policy` with its linear ablation and with both greedy heuristics.

Each table has a row for each method. The change in extra time is the geometric mean of its ratio
to that of `greedy-eviction`, over the problems on which both need repeats and meet the limit.

    python scripts/benchmarks/eviction_policy.py task limits models --split test
    python scripts/benchmarks/eviction_policy.py folders --data FOLDER FOLDER
    python scripts/benchmarks/eviction_policy.py start --split validation
"""

import argparse
import math
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import regal_env
from regal_agents.learned.eviction_policy.policies import load
from regal_agents.learned.eviction_policy.rollout import Rollout
from regal_env import Evaluator, Graph, GraphProblem, Plan, Run
from regal_env.benchmark.report.intervals import estimate_mean
from regal_env.toolkit.envs import RECOMPUTE_STATE_FEATURES, greedy_eviction_action

Method = Callable[[GraphProblem], regal_env.Result[Plan]]
BASELINE = "`greedy-eviction`"
LIMITS = ("75%", "50%", "35%")
# The published benchmarks are rarely feasible in their own order under lower limits.
FOLDER_LIMITS = ("90%", "80%", "70%", "50%")
# The budgets end first. This time limit only keeps the search from computing its lower bound.
SEARCH_SECONDS = 1.99


def plain_plan(graph: Graph) -> Plan:
    return Plan(tuple(Run(graph.ops[op].id, 0) for op in graph.program_order))


def play_greedy_action(evaluator: Evaluator[Plan], rng: np.random.Generator) -> None:
    """Play one episode of GraphRecompute with `greedy_eviction_action`, while it fits."""
    env = regal_env.make_env(evaluator, "regal/GraphRecompute-v0", observation="compact")
    observation, terminated = env.reset()[0], False
    while not terminated:
        if observation["state_features"][RECOMPUTE_STATE_FEATURES.index("peak_memory")] > 1:
            submit = evaluator.end_episode if evaluator.unfinished else evaluator.evaluate
            submit(plain_plan(env.get_wrapper_attr("problem").graph))
            return
        observation, _, terminated, _, _ = env.step(greedy_eviction_action(observation))


def play_policy(evaluator: Evaluator[Plan], rng: np.random.Generator, policy: str) -> None:
    """Play the first episode of `eviction-policy`, while it fits."""
    problem, weights = evaluator.problem, load(policy)[1]
    assert isinstance(problem, GraphProblem)
    rollout = Rollout(problem, weights)
    while not rollout.play(weights, decisions=16):
        if rollout.overshoot:
            evaluator.evaluate(plain_plan(problem.graph))
            return
    evaluator.evaluate(problem.evaluate_steps(rollout.steps).solution)


def solver(agent: Any, budget: int = 1, **options: Any) -> Method:
    return partial(regal_env.solve, agent=agent, budget=budget, **options)


def search_from_policy(problem: GraphProblem) -> regal_env.Result[Plan]:
    """Run `recompute-search` from the policy's plan, with a smaller budget to pay for it."""
    start = regal_env.solve(problem, "eviction-policy", budget=1).solution
    return solver("recompute-search", 120, max_seconds=SEARCH_SECONDS, start=start)(problem)


GREEDY = {
    BASELINE: solver("greedy-eviction"),
    "`greedy_eviction_action`": solver(play_greedy_action),
}
POLICIES = {"Linear policy": "linear", "`eviction-policy`": "mlp"}
# Under a limit that is out of reach, an episode can go on thrashing long after it has exceeded it.
WHILE_FITTING = GREEDY | {name: solver(play_policy, policy=each) for name, each in POLICIES.items()}
AGENTS = GREEDY | {name: solver("eviction-policy", policy=each) for name, each in POLICIES.items()}
AGENTS |= {f"`eviction-policy`, budget {n}": solver("eviction-policy", n) for n in (2, 8)}
SEARCHES = {
    "`recompute-search`": solver("recompute-search", 200, max_seconds=SEARCH_SECONDS),
    "The same, from the policy's plan": search_from_policy,
}


def measure(method: Method, problems: Sequence[GraphProblem]) -> tuple[Any, float]:
    """Return each problem's extra time, which is NaN over the limit, and the mean CPU seconds."""
    method(under_limits([regal_env.load_suite("training-v1")[0]], ["50%"])[0])  # Load the code.
    began = time.process_time()
    results = [method(problem) for problem in problems]
    seconds = (time.process_time() - began) / len(problems)
    extra = [each.details["extra_compute"] if each.feasible else math.nan for each in results]
    return np.array(extra), seconds


def change(extra: Any, baseline: Any) -> str:
    """Format the geometric mean of the paired ratios, with its 95% interval."""
    paired = (extra > 0) & (baseline > 0)
    mean, low, high = np.expm1(estimate_mean(np.log(extra[paired] / baseline[paired])))
    interval = "" if math.isnan(low) else f" [{100 * low:+.1f}, {100 * high:+.1f}]"
    return f"{mean:+.1%}{interval}" if paired.any() else "-"


def print_table(
    title: str, problems: Sequence[GraphProblem], methods: Mapping[str, Method], verbose: bool
) -> None:
    """Compare some methods with the first of them."""
    rows = {name: measure(method, problems) for name, method in methods.items()}
    baseline = next(iter(rows.values()))[0]
    common = np.isfinite([extra for extra, _ in rows.values()]).all(axis=0)
    print(f"\n{title}. The means are over the {common.sum()} problems that every method fits.\n")
    print("| Method | Feasible | Mean extra time | Change in extra time | CPU time, ms |")
    print("|---|--:|--:|--:|--:|")
    for name, (extra, seconds) in rows.items():
        mean = f"{extra[common].mean():.1%}" if common.any() else "-"
        relative = "-" if extra is baseline else change(extra, baseline)
        feasible = f"{np.isfinite(extra).sum()} of {len(problems)}"
        print(f"| {name} | {feasible} | {mean} | {relative} | {1e3 * seconds:.0f} |", flush=True)
    for index, problem in enumerate(problems if verbose else ()):
        print(problem.graph.name, *(f"{extra[index]:.2%}" for extra, _ in rows.values()))


def under_limits(graphs: Sequence[Graph], limits: Sequence[str]) -> list[GraphProblem]:
    return [
        GraphProblem(graph, hardware={"devices": 1}, memory_limit=limit, recompute=True)
        for graph in graphs
        for limit in limits
    ]


def graphs_in(folder: Path) -> Iterator[Graph]:
    """Yield each distinct graph of a folder, and name the files that aren't valid graphs."""
    seen = set()
    for file in sorted(folder.iterdir()):
        try:
            graph = regal_env.load_graph(file)
        except regal_env.InputError:
            print(f"Skipped {file.name}, which isn't a valid graph.")
            continue
        if graph.digest not in seen:
            seen.add(graph.digest)
            yield graph


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    tables = ("task", "limits", "models", "folders", "start")
    parser.add_argument("tables", nargs="+", choices=tables)
    parser.add_argument("--split", choices=("train", "validation", "test"), default="validation")
    parser.add_argument("--data", type=Path, nargs="+", default=[], help="folders of graph files")
    parser.add_argument("--limits", nargs="+", default=LIMITS, help="for the table `limits`")
    parser.add_argument("--verbose", action="store_true", help="print each problem's results too")
    arguments = parser.parse_args()
    if "folders" in arguments.tables and not arguments.data:
        parser.error("the table `folders` needs --data")
    warnings.simplefilter("ignore", regal_env.InfeasibleWarning)
    show = partial(print_table, verbose=arguments.verbose)
    suite = regal_env.load_task("recompute").suite(arguments.split)
    instances = (suite.problem(index) for index in range(len(suite)))
    load_instances = cache(lambda: list(instances))
    for table in arguments.tables:
        if table == "task":
            show(suite.name, load_instances(), AGENTS)
        elif table == "start":
            show(f"{suite.name}, searched", load_instances(), SEARCHES)
        elif table == "limits":
            for limit in arguments.limits:
                problems = under_limits([each.graph for each in load_instances()], [limit])
                show(f"{suite.name} at {limit}", problems, WHILE_FITTING)
        elif table == "models":
            models = regal_env.load_suite("models-v1")
            graphs = [models[name] for name in models.names if name.endswith("-train")]
            show(f"models-v1 at {', '.join(LIMITS)}", under_limits(graphs, LIMITS), WHILE_FITTING)
        else:
            for folder in arguments.data:
                problems = under_limits(list(graphs_in(folder)), FOLDER_LIMITS)
                show(f"{folder.name} at {', '.join(FOLDER_LIMITS)}", problems, WHILE_FITTING)


if __name__ == "__main__":
    main()
