"""Report how far the best plans are above `lower_bound` and above `tight_lower_bound`.

A gap is the geometric mean of cost / bound, minus 1. The suites' plans come from one search each,
and the tasks' are their best-known ones. The published optima of task graphs aren't distributed
with this project, so their row needs `--optima`, a file with a node-link JSON graph on each line.

    python scripts/benchmarks/bounds.py
"""

import argparse
import json
import time
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import geometric_mean, median

import networkx as nx

import regal_env
from regal_env import GraphProblem
from regal_env.graph.tasks import TASKS

COLUMNS = (
    "Instances",
    "Count",
    "Gap to `lower_bound`",
    "Gap to `tight_lower_bound`",
    "Median",
    "Proved optimal",
    "Slowest bound",
)
Solved = Iterator[tuple[GraphProblem, float]]


def searched(name: str, objective: str, count: int, agent: str, budget: int) -> Solved:
    """Yield a suite's first test problems, each with the cost of the feasible plan found."""
    suite = (
        regal_env.load_suite(name) if name == "models-v1" else regal_env.load_suite(name, "test")
    )
    for index in range(min(count, len(suite))):
        problem = suite.problem(index, objective=objective)
        result = regal_env.solve(problem, agent, budget=budget)
        if result.feasible:
            yield problem, result.cost


def best_known(name: str, split: str) -> Solved:
    task = regal_env.load_task(name)
    suite = task.suite(split)
    for index in range(len(suite)):
        if (cost := task.best_known(split, index)) is not None:
            yield suite.problem(index), cost


def published_optima(path: Path) -> Solved:
    for line in path.read_text("utf-8").splitlines():
        digraph: nx.DiGraph[int] = nx.DiGraph(nx.node_link_graph(json.loads(line), edges="edges"))
        graph = regal_env.from_networkx(digraph)
        for devices, cost in digraph.graph["optimum_by_devices"].items():
            yield (
                GraphProblem(graph, devices=int(devices), transfers="overlapped", bandwidth=1),
                cost,
            )


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def report(label: str, solved: Iterable[tuple[GraphProblem, float]]) -> None:
    loose, tight, seconds = [], [], []
    for problem, cost in solved:
        start = time.process_time()
        bound = problem.tight_lower_bound
        seconds.append(time.process_time() - start)
        if bound > max(cost, problem.lower_bound):
            raise SystemExit(f"{problem.graph.name}: a plan costs {cost}, below the bound {bound}")
        loose.append(cost / problem.lower_bound)
        tight.append(cost / bound)
    if not tight:
        print_row(label, "0", *[""] * (len(COLUMNS) - 2))
        return
    gaps = (
        f"{100 * (each - 1):.1f}%" for each in (*map(geometric_mean, (loose, tight)), median(tight))
    )
    optimal = sum(ratio < 1 + 1e-8 for ratio in tight)
    print_row(label, str(len(tight)), *gaps, str(optimal), f"{max(seconds):.2f} s")


def compile_bounds() -> None:
    """Compile the bounds' code, so that this isn't timed."""
    suite = regal_env.load_suite("synthetic-v1", split="validation")
    for objective in ("runtime", "peak_memory"):
        _ = suite.problem(0, objective=objective).tight_lower_bound


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--only", choices=("suites", "tasks"), help="report only these rows")
    parser.add_argument("--agent", default="auto", help="the search for the suites' plans")
    parser.add_argument("--budget", type=int, default=5000, help="its evaluations for each graph")
    parser.add_argument("--graphs", type=int, default=50, help="the most graphs of each suite")
    parser.add_argument("--split", default="test", help="the split of the tasks")
    parser.add_argument("--optima", type=Path, help="task graphs with `optimum_by_devices`")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", regal_env.WeightTransferWarning)
    compile_bounds()
    print_row(*COLUMNS)
    print("|---|" + "--:|" * (len(COLUMNS) - 1))
    search = arguments.graphs, arguments.agent, arguments.budget
    if arguments.only != "tasks":
        for name in ("synthetic-v1", "models-v1"):
            for objective in ("runtime", "peak_memory"):
                report(
                    f"`{name}`, {objective.replace('_', ' ')}", searched(name, objective, *search)
                )
    if arguments.optima:
        report("Published optima of task graphs", published_optima(arguments.optima))
    if arguments.only != "suites":
        for name in TASKS:
            report(f"`{name}`", best_known(name, arguments.split))


if __name__ == "__main__":
    main()
