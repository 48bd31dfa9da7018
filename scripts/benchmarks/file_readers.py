"""Measure each file reader's time and memory, at a typical size and at ten times that.

Each file is read in a new process, which first reads a small file of the same format as a warm-up.
The result is a Markdown table.

    python scripts/benchmarks/file_readers.py
"""

import json
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from speed_search import sparse_graph

import regal_env

ROUNDS, SMALL = 3, 100


def write_graph(path: Path, ops: int) -> None:
    regal_env.save_graph(sparse_graph(ops, 200), path)


def write_plan(path: Path, steps: int) -> None:
    entries = [{"op": op, "device": op % 2} for op in range(steps)]
    path.write_text(json.dumps({"format": "regal-env-plan", "version": 1, "steps": entries}))


def write_table(path: Path, rows: int) -> None:
    digits = np.unravel_index(np.arange(rows), (10,) * 6)
    table = np.column_stack((*digits, 1 + np.random.default_rng(0).random(rows)))
    np.savetxt(path, table, "%g", ",", header="A,B,C,D,E,F,time (ms)", comments="")


def write_t4(path: Path, rows: int) -> None:
    write_table(table := path.with_suffix(".csv"), rows)
    regal_env.save_t4(regal_env.load_recording(table), path)


def write_study(path: Path, cases: int) -> None:
    lines = 'problem.recording = "sgemm-cpu-v1"', 'agent = "random"', "budget = "
    path.write_text("[TEMPLATES.a]\n" + "\n".join(lines) + str(list(range(1, cases + 1))))


KINDS: dict[str, tuple[str, int, Callable[[Path, int], None], Callable[[Path], Any]]] = {
    "Graph, `.pb`": ("a.pb", 10_000, write_graph, regal_env.load_graph),
    "Graph, `.pbtxt`": ("a.pbtxt", 10_000, write_graph, regal_env.load_graph),
    "Graph, JSON": ("a.json", 10_000, write_graph, regal_env.load_graph),
    "Plan": ("a.json", 20_000, write_plan, regal_env.load_plan),
    "Recording, CSV": ("a.csv", 100_000, write_table, regal_env.load_recording),
    "Recording, T4": ("a.json", 20_000, write_t4, regal_env.load_recording),
    "Study": ("a.toml", 5_000, write_study, regal_env.load_study),
}


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def measure_read(kind: str, small: Path, path: Path) -> tuple[float, float]:
    """Return the fastest read's seconds, and the MB that the first read adds to peak memory."""
    read, costs = KINDS[kind][3], []
    read(small)
    before = peak_megabytes()
    for _ in range(ROUNDS):
        start = time.perf_counter()
        read(path)
        costs.append((time.perf_counter() - start, peak_megabytes() - before))
    return min(seconds for seconds, _ in costs), costs[0][1]


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function in a new process, and return its result.

    A child process inherits its parent's peak memory, so the parent must do no large work itself.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def main() -> None:
    print("| File | Ops, steps, rows or cases | s | MB | s at 10× the size | MB at 10× the size |")
    print("|---|--:|--:|--:|--:|--:|")
    for kind, (name, typical, write, _) in KINDS.items():
        with tempfile.TemporaryDirectory() as folder:
            paths = {
                size: Path(folder, f"{size}-{name}") for size in (SMALL, typical, 10 * typical)
            }
            for size, path in paths.items():
                in_new_process(write, path, size)
            small, *others = paths.values()
            costs = [
                "{:.2f} | {:.0f}".format(*in_new_process(measure_read, kind, small, path))
                for path in others
            ]
        print(f"| {kind} | {typical:,} | {' | '.join(costs)} |", flush=True)


if __name__ == "__main__":
    main()
