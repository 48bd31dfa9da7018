"""Set the trained graph agents beside `brkga` at 5,000 evaluations, and print a Markdown table.

Each graph's runs take turns in one process, so their times can be compared.
"""

import argparse
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import regal_env
from regal_env.benchmark.report.intervals import estimate_mean
from regal_env.graph.suites.sources import resolve_graphs

TASKS: dict[str, dict[str, Any]] = {
    "runtime": {"memory_limit": None},
    "peak-memory": {"objective": "peak_memory", "memory_limit": None},
    "memory-limit": {"memory_limit": "auto"},
}
BUDGETS = {"brkga": 5000, "regal": 5000, "graph-policy": 16}
HEADER = (
    "| Task | Agent | Feasible | Improvement over `brkga` | Wins / ties / losses "
    "| Time over `brkga`'s |\n|---|---|--:|--:|--:|--:|"
)

load = cache(resolve_graphs)


def run(graphs: str, task: str, agents: list[str], policy: str | None, index: int) -> list[Any]:
    """[agent, (cost, score, feasible, seconds)]"""
    suite, settings, rows = load(graphs), TASKS[task], []
    for agent in agents:
        options: dict[str, Any] = {"policy": policy} if policy and agent != "brkga" else {}
        problem = suite.problem(index, **settings)
        with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
            found = regal_env.solve(problem, agent, budget=BUDGETS[agent], seed=0, **options)
        rows.append((found.cost, found.score, found.feasible, found.seconds))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", help="such as synthetic-v1/test or models-v1")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--agents", nargs="+", choices=BUDGETS, default=list(BUDGETS)[1:])
    parser.add_argument("--policy", help="in place of the shipped ones")
    parser.add_argument("--first", type=int, help="use only so many graphs")
    parser.add_argument("--jobs", type=int, default=1, help="processes; at most one a core")
    arguments = parser.parse_args()

    agents, indices = ["brkga", *arguments.agents], range(len(load(arguments.graphs)))
    print(HEADER)
    for task in arguments.tasks:
        one = partial(run, arguments.graphs, task, agents, arguments.policy)
        # A first run in each process loads torch and the compiled code.
        with ProcessPoolExecutor(arguments.jobs, initializer=one, initargs=(0,)) as processes:
            runs = np.array(list(processes.map(one, indices[: arguments.first])))
        costs, scores, feasible, seconds = runs.T
        for own, agent in enumerate(agents):
            both = feasible[own] * feasible[0] > 0
            gain = "{:.1%} [{:.1%}, {:.1%}]".format(
                *estimate_mean(1 - (costs[own] / costs[0])[both])
            )
            signs = np.sign(scores[own] - scores[0])
            record = " / ".join(f"{(signs == sign).sum():,}" for sign in (-1, 0, 1))
            time = f"{seconds[own].sum() / seconds[0].sum():.2f}"
            versus = f"{gain} | {record} | {time}" if own else "– | – | –"
            count = f"{feasible[own].sum():,.0f} of {len(runs):,}"
            print(f"| {task} | `{agent}` | {count} | {versus} |", flush=True)


if __name__ == "__main__":
    main()
