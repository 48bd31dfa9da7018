"""Time loading the UCI SGEMM table against NumPy, and replay steps against CartPole.

Each load is timed in a new process, including its imports, and its memory is that process's peak.
This needs Linux or macOS.

    python scripts/benchmarks/replay.py
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np

from regal_kernels.sgemm.recordings import uci

ROUNDS, STEPS = 5, 40_000

LOADS = {
    "`ReplayProblem`": "import regal_env; regal_env.ReplayProblem(sys.argv[1])",
    "`numpy.loadtxt`, numbers only": (
        "import numpy, zipfile; text = zipfile.ZipFile(sys.argv[1]).read('sgemm_product.csv')\n"
        "numpy.loadtxt(text.decode().splitlines(), delimiter=',', skiprows=1)"
    ),
}
TIMED = """
import resource, sys, time
start = time.perf_counter()
{}
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def time_load(code: str, table: Path) -> tuple[float, float]:
    """Run `code` in a new process, and return its time in seconds and its peak memory in MB."""
    seconds, peak = subprocess.check_output(
        [sys.executable, "-c", TIMED.format(code), table]
    ).split()
    return float(seconds), int(peak) * (1 if sys.platform == "darwin" else 1024) / 1e6


def steps_per_second(env: gym.Env[object, object]) -> float:
    """Return the step rate, including resets, under uniform actions sampled in advance."""
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(STEPS)]
    env.reset(seed=0)
    start = time.perf_counter()
    for action in actions:
        _, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            env.reset()
    return STEPS / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "table", nargs="?", type=Path, help="the UCI zip file (default: download it)"
    )
    table = parser.parse_args().table or uci()

    loads = np.median(
        [[time_load(code, table) for code in LOADS.values()] for _ in range(ROUNDS)], 0
    )
    print("| Loading | s | MB | Time / NumPy's |\n|---|--:|--:|--:|")
    for name, (seconds, megabytes) in zip(LOADS, loads, strict=True):
        print(f"| {name} | {seconds:.2f} | {megabytes:.0f} | {seconds / loads[-1, 0]:.1f} |")

    envs = {
        "`SgemmReplay-v0`": gym.make("regal/SgemmReplay-v0", recordings=table),
        "With `noise=True`": gym.make("regal/SgemmReplay-v0", recordings=table, noise=True),
        "Gymnasium's `CartPole-v1`": gym.make("CartPole-v1"),
    }
    rates = np.median([list(map(steps_per_second, envs.values())) for _ in range(ROUNDS)], axis=0)
    print("\n| Stepping | Steps/s | Rate / CartPole's |\n|---|--:|--:|")
    for name, rate in zip(envs, rates, strict=True):
        print(f"| {name} | {rate:,.0f} | {rate / rates[-1]:.2f} |")


if __name__ == "__main__":
    main()
