"""Measure regal-env's speed against other libraries, and print a Markdown table.

The exit status is 1 if a target is missed. Install the libraries with `pip install --group peers`,
and Debian's libclblast1. The script needs Linux, two cores and an idle machine. docs/performance.md
describes the method.

    python scripts/benchmarks/speed.py --only brkga single
"""

import argparse
import math
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module

from interleaved_timing import HEADER, TableRow

# Maps each benchmark to the module that defines it. Each runs in a new process, so that it can set
# its CPU affinity before it imports a baseline library.
MODULES = {
    "brkga": "speed_search",
    "threads": "speed_search",
    "scaling": "speed_search",
    "single": "speed_envs",
    "vector": "speed_envs",
    "vector_threads": "speed_envs",
    "dispatch": "speed_dispatch",
    "dispatch_tasks": "speed_dispatch",
    "dispatch_scaling": "speed_dispatch",
    "replay": "speed_envs",
    "local": "speed_envs",
    "importing": "speed_start",
    "solving": "speed_start",
    "sgemm_cpu": "sgemm",
    "sgemm_gpu": "sgemm",
}


def measure(name: str, rounds: int) -> list[TableRow]:
    try:
        return list(getattr(import_module(MODULES[name]), name)(rounds))
    except ModuleNotFoundError as error:
        return [TableRow(name, "", f"{error.name} isn't installed", [math.nan], 1)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=MODULES, default=list(MODULES))
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()

    print(HEADER)
    rows = []
    for name in arguments.only:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            for row in process.submit(measure, name, arguments.rounds).result():
                print(row, flush=True)
                rows.append(row)
    sys.exit(not all(row.is_met for row in rows))


if __name__ == "__main__":
    main()
