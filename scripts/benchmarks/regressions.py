"""Compare this checkout's speed with another's, such as a `git worktree` of an earlier commit.

Each checkout runs in a process of its own, on the same core, and they alternate in short rounds.
The workloads use only the released API. The exit status is 1 if one is over 5% slower here.

    python scripts/benchmarks/regressions.py ../earlier
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
import tomllib
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from interleaved_timing import HEADER, TableRow, duration, paired_ratios, use_cores

ROOT = Path(__file__).parents[2]
MAX_SLOWDOWN = 1.05


def workloads() -> Iterator[tuple[str, Callable[[], Callable[[], object]]]]:
    """Yield each workload's name, and a function that prepares and returns the work to time."""
    import gymnasium as gym
    from speed_envs import PLACEMENT, SCHEDULE, regal_workload, vector_workload
    from speed_search import sparse_graph, suite_problems

    import regal_env

    def search(agent: str, budget: int, **settings: Any) -> Callable[[], object]:
        [problem] = suite_problems(1, **settings)
        return partial(regal_env.solve, problem, agent, budget=budget)

    def evaluate(ops: int) -> Callable[[], object]:
        problem = regal_env.GraphProblem(sparse_graph(ops, None), memory_limit="auto")
        keys = problem.sample_keys(np.random.default_rng(0), 100_000 // ops)
        return partial(problem.evaluate_keys, keys)

    def replay(batch: int | None, steps: int) -> Callable[[], object]:
        name = "regal/SgemmReplay-v0"
        env: Any = gym.make_vec(name, batch) if batch else gym.make(name)
        env.action_space.seed(0)
        actions = [env.action_space.sample() for _ in range(15)]
        return lambda: [(env.reset(), *map(env.step, actions)) for _ in range(steps // 15)]

    def start(*arguments: str) -> Callable[[], object]:
        return partial(
            subprocess.run, [sys.executable, *arguments], check=True, capture_output=True
        )

    yield "brkga", partial(search, "brkga", 2000)
    yield "list-search", partial(search, "list-search", 500, bandwidth=0.5)
    yield "list-search, peak memory", partial(search, "list-search", 500, objective="peak_memory")
    yield "Evaluating keys, 200 ops", partial(evaluate, 200)
    yield "Evaluating keys, 20,000 ops", partial(evaluate, 20_000)
    yield "GraphSchedule", partial(regal_workload, SCHEDULE, 3000)
    yield "GraphPlacement", partial(regal_workload, PLACEMENT, 3000)
    yield "GraphPlacement, local", partial(regal_workload, PLACEMENT, 3000, observation="local")
    compact: Any = {"observation": "compact", "copy": False}
    yield "256 GraphSchedule, compact", partial(vector_workload, 100, split="validation", **compact)
    yield "256 GraphSchedule, no cache", partial(vector_workload, 50, cache=0, **compact)
    yield "256 GraphSchedule, full", partial(vector_workload, 40, split="validation")
    yield "SgemmReplay", partial(replay, None, 1500)
    yield "256 SgemmReplay", partial(replay, 256, 150)
    yield "import regal_env", partial(start, "-c", "import regal_env")
    solve = ("-m", "regal_env", "solve", "synthetic-v1/validation/0", "--memory-limit", "auto")
    yield "regal-env solve, cached", partial(start, *solve)


def serve() -> None:
    """Run each workload that standard input names, and print the CPU time that it took."""
    warnings.simplefilter("ignore")
    use_cores(1)
    preparers, prepared = dict(workloads()), {}
    for name in map(str.strip, sys.stdin):
        if name not in prepared:
            prepared = {name: preparers[name]()}
            prepared[name]()  # This compiles the code.
        before = cpu_seconds()
        prepared[name]()
        print(cpu_seconds() - before, flush=True)


def cpu_seconds() -> float:
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def start_server(checkout: Path, metadata: Path) -> Callable[[str], float]:
    """Start a process that imports a checkout, and return a function that times workloads."""
    # Agents are found by entry points, which must be the checkout's rather than the installed ones.
    project = tomllib.loads((checkout / "pyproject.toml").read_text())["project"]
    (folder := metadata / "regal_env-0.dist-info").mkdir(parents=True)
    (folder / "METADATA").write_text(f"Name: regal-env\nVersion: {project['version']}\n")
    (folder / "entry_points.txt").write_text(
        "".join(
            f"[{group}]\n" + "".join(f"{name} = {value}\n" for name, value in points.items())
            for group, points in project["entry-points"].items()
        )
    )
    paths = (metadata, checkout, checkout / "agents", checkout / "kernels")
    process: Any = subprocess.Popen(
        [sys.executable, Path(__file__).resolve(), "--serve", checkout],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd=metadata,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))},
        text=True,
    )

    def time_workload(name: str) -> float:
        print(name, file=process.stdin, flush=True)
        return float(process.stdout.readline())

    return time_workload


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="the checkout to compare with")
    parser.add_argument("--only", nargs="+", default=[name for name, _ in workloads()])
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        return serve()

    print(HEADER)
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        servers = [
            start_server(checkout.resolve(), Path(folder, str(index)))
            for index, checkout in enumerate((ROOT, arguments.other))
        ]
        for name in arguments.only:
            seconds: tuple[list[float], list[float]] = [], []
            for number in range(arguments.rounds):
                for side in (number % 2, 1 - number % 2):
                    seconds[side].append(servers[side](name))
            cells = duration(seconds[0]), duration(seconds[1])
            rows.append(TableRow(name, *cells, paired_ratios(*seconds), MAX_SLOWDOWN, at_most=True))
            print(rows[-1], flush=True)
    sys.exit(not all(row.is_met for row in rows))


if __name__ == "__main__":
    main()
