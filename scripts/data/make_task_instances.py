"""Write the data that defines a task's instances: each graph's feasible plan and its peak memory.

    python scripts/data/make_task_instances.py tight-memory --out /tmp/tasks

The plans come from today's heuristics, so a later release may write other files. The files of a
published task must never be replaced, which is why `--out` has no default.
"""

import argparse
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from regal_agents.schedulers.memory_greedy import greedy_schedules
from regal_agents.schedulers.one_pass.splits import even_split_keys, keys_of_schedule
from regal_agents.schedulers.recompute.eviction import evict_greedily
from regal_agents.schedulers.recompute.tasks import default_placement
from regal_agents.schedulers.reduced_graph import reduce_graph
from regal_env import Graph, GraphProblem, Task, load_suite, load_task
from regal_env.graph.sim.simulator import Steps, simulate
from regal_env.graph.tasks import data_files
from regal_env.graph.tasks.distribution import MemoryScale
from regal_env.graph.tasks.packed_plans import pack_steps
from regal_env.toolkit import Ints

BISECTIONS = 10
MIN_SAVING = 0.1
"""With recomputation, a task omits graphs of whose peak greedy eviction saves less than this."""
MAX_SLOWDOWN = 2.0
"""Greedy eviction meets a limit only if it needs at most this multiple of the plain time."""


def peak_of(problem: GraphProblem, steps: Steps) -> int:
    return int(simulate(problem.tables, steps)[1].max())


def low_memory_plans(problem: GraphProblem) -> Iterator[Steps]:
    """Yield the plans of `one-pass` that are the same on all hardware with equal memory limits."""
    reduced, equal = reduce_graph(problem), np.ones(problem.hardware.devices)
    for row in even_split_keys(problem, reduced):
        yield problem.steps_of_keys(row)
    for schedule in greedy_schedules(problem, reduced, np.zeros(len(problem.graph.ops))):
        yield problem.steps_of_keys(keys_of_schedule(problem, reduced, schedule, equal))
    yield problem.steps_of(problem.greedy_plan("peak_memory"))


def split_reference(graph: Graph, variants: list[dict[str, Any]]) -> tuple[Steps, MemoryScale]:
    """Choose the plan of lowest peak on the first variant, and find its highest peak on any."""
    first = GraphProblem(graph, **variants[0])
    steps = min(low_memory_plans(first), key=lambda steps: peak_of(first, steps))
    peak = peak_of(first, steps)
    if first.tables.overlapped:  # Otherwise the peak doesn't depend on times.
        peak = max(peak_of(GraphProblem(graph, **keywords), steps) for keywords in variants)
    return steps, MemoryScale(peak, peak)


def eviction_reference(
    graph: Graph, keywords: dict[str, Any], headrooms: Sequence[float]
) -> tuple[Steps, MemoryScale]:
    """Find the tightest limit that greedy eviction meets, by bisection, and its plan."""
    problem = GraphProblem(graph, recompute=True, **keywords)
    placed, plain_peak = default_placement(problem), problem.baseline_peak

    @cache
    def evict(limit: int) -> Ints | None:
        capacity = placed.capacity(limit)
        excess, time = placed.rank(sequence := evict_greedily(placed, capacity), capacity)
        return None if excess or time > MAX_SLOWDOWN * placed.tasks.cost.sum() else sequence

    low, high = int(placed.persistent[0]), plain_peak
    for _ in range(BISECTIONS):
        middle = (low + high) // 2
        low, high = (middle, high) if evict(middle) is None else (low, middle)
    sequence, scale = evict(high), MemoryScale(high, plain_peak - high)
    assert sequence is not None
    # Greedy eviction can fail at a limit above one that it meets, and must meet every variant's.
    while failed := [limit for limit in map(scale.limit, headrooms) if evict(limit) is None]:
        scale = MemoryScale(max(failed) + 1, max(plain_peak - max(failed) - 1, 0))
    outcome = placed.evaluate(sequence)
    assert outcome.details["peak_memory"] <= scale.peak
    return problem.steps_of(outcome.solution), scale


def make_instances(task: Task, folder: Path) -> None:
    instances: data_files.Entries = {}
    plans: data_files.Entries = {}
    for split in task.splits:
        suite: Any = load_suite(task.suite_name, split)
        for index, entry in enumerate(suite.entries):
            if task.recompute and entry["mode"] != "training":
                continue
            key = f"{split}/{entry['name']}"
            digest = {"digest": entry["digest"][: data_files.DIGEST_LENGTH]}
            draws = [task.draw(key, variant) for variant in range(task.num_variants(split))]
            if draws[0].headroom is None:
                instances[key] = digest
                continue
            graph, variants = suite[index], [draw.keywords for draw in draws]
            if task.recompute:
                headrooms = [each or 0 for each in task.distribution.headrooms]
                steps, scale = eviction_reference(graph, variants[0], headrooms)
                if scale.span < MIN_SAVING * (scale.peak + scale.span):
                    continue
            else:
                steps, scale = split_reference(graph, variants)
            instances[key] = digest | scale._asdict()
            plans[key] = {"plan": pack_steps(steps, len(graph.ops))}
    data_files.write_entries(folder / data_files.INSTANCES, instances)
    if plans:
        data_files.write_entries(folder / data_files.FEASIBLE_PLANS, plans)
    if not (folder / data_files.BEST_KNOWN).exists():
        data_files.write_entries(folder / data_files.BEST_KNOWN, {})
    print(f"{folder}: {len(instances)} graphs")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="+", metavar="task")
    parser.add_argument("--out", type=Path, required=True, help="gets a folder for each task")
    arguments = parser.parse_args()
    for task in map(load_task, arguments.tasks):
        make_instances(task, arguments.out / task.name)


if __name__ == "__main__":
    main()
