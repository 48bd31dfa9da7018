"""Check that agents keep to a time limit, and that `list-search` uses one as well as a budget.

The first table gives each agent's wall time and evaluations under the limit. For the second,
`list-search` runs under the limit, and then with the number of evaluations that this run made.
"""

import argparse
import warnings
from typing import Any

import numpy as np

import regal_env

GRAPH_AGENTS = ("random", "brkga", "annealing", "optuna", "list-search")
KERNEL_AGENTS = ("random", "brkga", "annealing", "optuna", "bayes")
TASKS: dict[str, dict[str, Any]] = {
    "runtime": {},
    "peak memory": {"objective": "peak_memory"},
    "memory limit": {"memory_limit": "auto"},
}


def check_overruns(agents: list[str] | None, seconds: float) -> None:
    graph = regal_env.load_suite("synthetic-v1", "validation").problem(0)
    problems: list[regal_env.Problem[Any]] = [graph, regal_env.ReplayProblem("sgemm-cpu-v1")]
    for problem, defaults in zip(problems, (GRAPH_AGENTS, KERNEL_AGENTS), strict=True):
        for agent in agents or defaults:
            if regal_env.find_agent(agent).supports(problem.family):
                regal_env.solve(problem, agent, budget=12, max_seconds=seconds)  # The imports.
                result = regal_env.solve(problem, agent, max_seconds=seconds)
                name = f"{agent} on a {problem.family}"
                print(f"{name:<28}{result.seconds:6.2f} s{result.evaluations:10,} evaluations")


def compare_with_budget(graphs: int, seconds: float) -> None:
    suite = regal_env.load_suite("synthetic-v1", "validation")
    for task, settings in TASKS.items():
        ratios = []
        for index in range(graphs):
            problem = suite.problem(index, **settings)
            timed = regal_env.solve(problem, "list-search", max_seconds=seconds)
            counted = regal_env.solve(problem, "list-search", budget=timed.evaluations)
            ratios.append(timed.score / counted.score)
        mean, error = np.mean(ratios), np.std(ratios, ddof=1) / np.sqrt(graphs)
        print(f"{task:<14}score by time / score by budget: {mean:.4f} ± {error:.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", nargs="+", help="the agents of the first table")
    parser.add_argument("--seconds", type=float, default=0.5, help="the time limit")
    parser.add_argument("--graphs", type=int, default=12, help="the graphs of the second table")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", regal_env.InfeasibleWarning)
    check_overruns(arguments.agents, arguments.seconds)
    if arguments.graphs > 1:
        compare_with_budget(arguments.graphs, arguments.seconds)
