"""Measure how far `one-pass` is above the best-known costs of the tasks, and why they are hard.

    python scripts/checks/task_gaps.py --split validation

It exits with status 1 if `one-pass` misses a memory limit, or if a task's gap is under 10%.
"""

import argparse
import sys
import warnings
from collections import Counter
from statistics import geometric_mean

import numpy as np

from regal_env import GraphProblem, Plan, Run, Task, WeightTransferWarning, load_task, solve
from regal_env.graph.tasks import TASKS

MIN_GAP = 0.1
BUDGET = 100


def hosts_used(problem: GraphProblem, plan: Plan) -> int:
    """Count the hosts that run an op with a cost."""
    runs = (step for step in plan.steps if isinstance(step, Run))
    host_of = problem.hardware.host_of
    return len({host_of[run.device] for run in runs if any(problem.graph.op(run.op).costs)})


def limit_binds(task: Task, split: str, index: int, problem: GraphProblem) -> bool:
    """Return whether the plan that `one-pass` makes without the memory limit exceeds it."""
    free = solve(task.problem(index, split, memory_limit=None), "one-pass", budget=BUDGET)
    return not problem.evaluate(free.solution).feasible


def check(task: Task, split: str) -> bool:
    """Print a task's figures over the instances that have a best-known cost."""
    ratios, speedups, winners, counts = [], [], Counter[str](), Counter[str]()
    for index in range(len(task.suite(split))):
        cost, plan = task.best_known(split, index), task.best_known_plan(split, index)
        if cost is None or plan is None:
            continue
        problem = task.problem(index, split)
        result = solve(problem, "one-pass", budget=BUDGET)
        ratios.append(result.cost / cost)
        speedups.append(problem.tables.cost.sum(axis=0).min() / cost)
        winners[result.notes["heuristic"]] += 1
        counts["one-pass is infeasible"] += not result.feasible
        if problem.memory_limit is not None:
            counts["the limit binds"] += limit_binds(task, split, index, problem)
        if problem.hardware.hosts:
            counts["the best plan uses both hosts"] += hosts_used(problem, plan) > 1
    print(f"{task.name}/{split}: {len(ratios)} of {len(task.suite(split))} have a best-known cost")
    if not ratios:
        return False
    gap = geometric_mean(ratios) - 1
    print(f"  one-pass above the best known: {gap:.1%}, median {np.median(ratios) - 1:.1%}")
    print(f"  best-known speed-up over the fastest device alone: {geometric_mean(speedups):.2f}")
    print("  winners:", ", ".join(f"{name} {count}" for name, count in winners.most_common()))
    for statement, count in counts.items():
        print(f"  {statement}: {count}", flush=True)
    return gap >= MIN_GAP and not counts["one-pass is infeasible"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="*", metavar="task", default=list(TASKS))
    parser.add_argument("--split", choices=("validation", "test"), default="test")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", WeightTransferWarning)
    passed = [check(load_task(name), arguments.split) for name in arguments.tasks]
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
