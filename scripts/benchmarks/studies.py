"""Measure the parallel speed-up, overhead and memory use of running a study.

- `workers` compares the wall time of `regal-env bench` on two workers and on one, including
  start-up and the report.
- `overhead` compares a study's time with that of the same `solve` calls in a plain loop.
- `memory` measures the total peak memory of a large study's processes, and then of its report.

Run all three, or select some with `--only`:

    python scripts/benchmarks/studies.py
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

import regal_env
from regal_agents.blackbox.random_search import random_search

GRAPHS = "synthetic-v1", "validation"


def write_study(folder: Path, graphs: int, **template: Any) -> Path:
    problem = {"graphs": "/".join(GRAPHS), "count": graphs}
    file = folder / "study.json"
    file.write_text(json.dumps({"TEMPLATES": {"main": {"problem": problem, **template}}}))
    return file


def start(*arguments: object) -> "subprocess.Popen[bytes]":
    command = [sys.executable, "-m", "regal_env", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL)


def finish(process: "subprocess.Popen[bytes]") -> None:
    if process.wait():
        sys.exit(f"{process.args!r} failed")


def workers(folder: Path, graphs: int = 100) -> None:
    study = write_study(folder, graphs, agent=["brkga", "list-search"], budget=5000)
    # Compile first, so that compilation isn't timed.
    regal_env.solve(regal_env.load_suite(*GRAPHS).problem(0), "list-search", budget=100)
    seconds = []
    for count in (1, 2):
        began = time.perf_counter()
        finish(start("bench", study, "--store", folder / f"{count}.db", "--workers", count))
        seconds.append(time.perf_counter() - began)
    one, two = seconds
    print(
        f"{2 * graphs} runs: {one:.1f} s on one worker, {two:.1f} s on two: {one / two:.2f} times"
    )
    for agent, times in regal_env.load_results(folder / "1.db").groupby("agent")["seconds"]:
        print(
            f"  {agent}, on one worker: median {times.median():.2f} s per graph, "
            f"max {times.max():.2f}"
        )


def overhead(folder: Path, graphs: int = 20, seeds: int = 100) -> None:
    study = write_study(folder, graphs, agent="random", budget=10, seed=list(range(seeds)))
    suite, runs = regal_env.load_suite(*GRAPHS), graphs * seeds
    regal_env.solve(suite.problem(0), random_search, budget=10)
    began = time.perf_counter()
    for problem in map(suite.problem, range(graphs)):
        for seed in range(seeds):
            regal_env.solve(problem, random_search, budget=10, seed=seed)
    middle = time.perf_counter()
    regal_env.run_study(study, folder / "runs.db", workers=1)
    loop, in_study = (1000 * each / runs for each in (middle - began, time.perf_counter() - middle))
    print(
        f"{runs:,} runs: {loop:.2f} ms each in a loop, {in_study:.2f} ms in a study, start-up "
        f"included: {in_study - loop:.2f} ms more"
    )


def memory(folder: Path, graphs: int = 100, seeds: int = 500) -> None:
    agents, store = ["brkga", "random"], folder / "runs.db"
    study = write_study(folder, graphs, agent=agents, budget=10, seed=list(range(seeds)))
    running = peak_megabytes(start("bench", study, "--store", store, "--workers", 2))
    reporting = peak_megabytes(start("report", store, "--out", folder / "report"))
    print(
        f"{len(agents) * graphs * seeds:,} runs: {running:.0f} MB to run on two workers, "
        f"{reporting:.0f} MB to report, and a store of {store.stat().st_size / 1e6:.0f} MB"
    )


def peak_megabytes(process: "subprocess.Popen[bytes]") -> float:
    """Wait for a process, and return the peak resident memory of it and its descendants.

    Memory is sampled ten times a second. Shared pages count once for each process.
    """
    root, peak = psutil.Process(process.pid), 0
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            processes = [root, *root.children(recursive=True)]
            peak = max(peak, sum(each.memory_info().rss for each in processes))
        time.sleep(0.1)
    finish(process)
    return peak / 1e6


def main() -> None:
    parts = {part.__name__: part for part in (workers, overhead, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    for name in parser.parse_args().only:
        # Use the current folder, since the system's temporary folder may be a RAM disk.
        with tempfile.TemporaryDirectory(dir=".") as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
