"""Measure our speed beside our peers', as a Markdown table. It exits 1 if a target is missed.

Install the peers with `pip install --group peers`, and Debian's libclblast1. It needs Linux, two
cores and an idle machine. docs/performance.md gives the method.
"""

import argparse
import math
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module

from interleaved_timing import HEADER, Line

# Each runs in a process of its own, which chooses its cores before it imports a peer.
MODULES = {
    "brkga": "speed_search",
    "threads": "speed_search",
    "scaling": "speed_search",
    "single": "speed_envs",
    "vector": "speed_envs",
    "vector_threads": "speed_envs",
    "replay": "speed_envs",
    "local": "speed_envs",
    "importing": "speed_start",
    "solving": "speed_start",
    "sgemm_cpu": "benchmark_sgemm",
    "sgemm_gpu": "benchmark_sgemm",
}


def measure(name: str, rounds: int) -> list[Line]:
    try:
        return list(getattr(import_module(MODULES[name]), name)(rounds))
    except ModuleNotFoundError as error:
        return [Line(name, "", f"{error.name} isn't installed", [math.nan], 1)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=MODULES, default=list(MODULES))
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()

    print(HEADER)
    lines = []
    for name in arguments.only:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            for line in process.submit(measure, name, arguments.rounds).result():
                print(line, flush=True)
                lines.append(line)
    sys.exit(not all(line.is_met for line in lines))


if __name__ == "__main__":
    main()
