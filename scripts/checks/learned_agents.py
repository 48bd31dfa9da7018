"""Compare the trained graph agents with `brkga` at 5,000 evaluations, in a Markdown table.

All agents run on a graph one after another in the same process, so their times are comparable.

    python scripts/checks/learned_agents.py synthetic-v1/test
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
BUDGETS = {"brkga": 5000, "regal": 5000, "regal-reinforce": 5000, "graph-policy": 16}
HEADER = (
    "| Task | Agent | Feasible | Improvement over `brkga` | Wins / ties / losses "
    "| Time relative to `brkga` |\n|---|---|--:|--:|--:|--:|"
)

load = cache(resolve_graphs)


def run_agents(
    graphs: str, task: str, agents: list[str], policy: str | None, index: int
) -> list[Any]:
    """Run each agent on one graph, and return a (cost, score, feasible, seconds) for each."""
    suite, settings, rows = load(graphs), TASKS[task], []
    for agent in agents:
        options: dict[str, Any] = {"policy": policy} if policy and agent != "brkga" else {}
        problem = suite.problem(index, **settings)
        with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
            result = regal_env.solve(problem, agent, budget=BUDGETS[agent], seed=0, **options)
        rows.append((result.cost, result.score, result.feasible, result.seconds))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", help="a suite, such as synthetic-v1/test or models-v1")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--agents", nargs="+", choices=BUDGETS, default=list(BUDGETS)[1:])
    parser.add_argument("--policy", help="a policy folder to use instead of the shipped policies")
    parser.add_argument("--first", type=int, help="use only the first FIRST graphs")
    parser.add_argument("--jobs", type=int, default=1, help="processes, at most one per core")
    arguments = parser.parse_args()

    agents, indices = ["brkga", *arguments.agents], range(len(load(arguments.graphs)))
    print(HEADER)
    for task in arguments.tasks:
        run_graph = partial(run_agents, arguments.graphs, task, agents, arguments.policy)
        # A warm-up run in each process loads torch and the compiled code.
        with ProcessPoolExecutor(arguments.jobs, initializer=run_graph, initargs=(0,)) as processes:
            runs = np.array(list(processes.map(run_graph, indices[: arguments.first])))
        costs, scores, feasible, seconds = runs.T
        for row, agent in enumerate(agents):
            both_feasible = feasible[row] * feasible[0] > 0
            gain = "{:.1%} [{:.1%}, {:.1%}]".format(
                *estimate_mean(1 - (costs[row] / costs[0])[both_feasible])
            )
            signs = np.sign(scores[row] - scores[0])
            wins_ties_losses = " / ".join(f"{(signs == sign).sum():,}" for sign in (-1, 0, 1))
            time = f"{seconds[row].sum() / seconds[0].sum():.2f}"
            versus = f"{gain} | {wins_ties_losses} | {time}" if row else "– | – | –"
            count = f"{feasible[row].sum():,.0f} of {len(runs):,}"
            print(f"| {task} | `{agent}` | {count} | {versus} |", flush=True)


if __name__ == "__main__":
    main()
