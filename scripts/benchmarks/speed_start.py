"""speed.py's benchmarks of start-up time. Each measures the total wall time of a new process."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial

from interleaved_timing import TableRow, duration, paired_ratios, time_interleaved


def run_python(*arguments: str, **variables: str) -> str:
    """Run Python with these arguments and environment variables, and return its stderr."""
    command, environment = [sys.executable, *arguments], os.environ | variables
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, check=True
    ).stderr


def importing(rounds: int) -> Iterator[TableRow]:
    def load(module: str) -> float:
        run_python("-c", f"import {module}")
        return 1

    workloads = {module: partial(load, module) for module in ("regal_env", "gymnasium")}
    ours, baseline = time_interleaved(workloads, 3 * rounds).values()
    cells = duration(ours), f"`import gymnasium`: {duration(baseline)}"
    yield TableRow("`import regal_env`", *cells, paired_ratios(ours, baseline), 1.3, at_most=True)


def solving(rounds: int) -> Iterator[TableRow]:
    command = ("-m", "regal_env", "solve", "synthetic-v1/validation/0", "--memory-limit", "auto")
    with tempfile.TemporaryDirectory() as cache:
        seconds = []
        for run in range(rounds + 1):
            start = time.perf_counter()
            stderr = run_python(*command, NUMBA_CACHE_DIR=cache)
            seconds.append(time.perf_counter() - start)
            if ("Compiling" in stderr) != (run == 0):
                raise SystemExit(
                    f"only the first run should compile, and run {run} printed {stderr!r}"
                )
    for label, times, limit in (("the first run", seconds[:1], 30), ("cached", seconds[1:], 2)):
        ratios = [each / limit for each in times]
        yield TableRow(
            f"`regal-env solve`, {label}", duration(times), f"{limit} s", ratios, 1, at_most=True
        )
