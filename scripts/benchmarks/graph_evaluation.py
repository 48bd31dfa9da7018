"""Time batch plan evaluation against the tests' plain-Python simulator, and time BRKGA.

Both simulators decode the same random-key vectors into plans, and compute their runtime and peak
memory, on one thread. They are timed in interleaved rounds, and each one's fastest round is
reported. The table calls the plain-Python simulator the oracle.

    python scripts/benchmarks/graph_evaluation.py
"""

import argparse
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import mean, stdev

import numpy as np

import regal_env
from regal_env._jit.arrays import Floats
from regal_env.graph.decoding.keys import KeyEvaluator

sys.path.insert(0, str(Path(__file__).parents[2]))
from tests import oracle

ROWS, ROUNDS, BUDGET = 500, 3, 5000


def by_oracle(problem: regal_env.GraphProblem, keys: Floats) -> list[tuple[float, int]]:
    graph, devices = problem.graph, problem.hardware.devices
    return [oracle.cost(graph, oracle.decode(graph, row, devices)) for row in keys.tolist()]


def by_batch(problem: regal_env.GraphProblem, keys: Floats) -> list[tuple[float, int]]:
    runtimes, peaks = np.zeros(len(keys)), np.zeros((len(keys), problem.hardware.devices), np.int64)
    KeyEvaluator(problem.tables).evaluate(keys, runtimes, peaks, time=True, memory=True)
    return list(zip(runtimes.tolist(), peaks.max(axis=1).tolist(), strict=True))


def time_call(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", help="graph files (default: five synthetic graphs)")
    parser.add_argument("--seeds", type=int, default=32, help="BRKGA runs on each graph")
    arguments = parser.parse_args()
    graphs = [regal_env.load_graph(path) for path in arguments.graphs]

    print(
        "| Graph | Ops | Oracle, plans/s | Batch, plans/s | Ratio "
        "| BRKGA's plan runtime | s per run |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|")
    for graph in graphs or regal_env.load_suite("synthetic-v1", "validation")[:5]:
        problem = regal_env.GraphProblem(graph)
        keys = np.random.default_rng(0).random((ROWS, problem.num_keys))
        if by_batch(problem, keys) != by_oracle(problem, keys):
            sys.exit(f"the simulator and the oracle disagree on {graph.name}")
        rounds = [
            [time_call(partial(evaluate, problem, keys)) for evaluate in (by_oracle, by_batch)]
            for _ in range(ROUNDS)
        ]
        slow, fast = np.min(rounds, axis=0)

        regal_env.solve(problem, "brkga", budget=1)  # Loads the compiled code.
        runs = [
            regal_env.solve(problem, "brkga", budget=BUDGET, seed=seed)
            for seed in range(max(2, arguments.seeds))
        ]
        costs = [run.cost for run in runs]
        print(
            f"| {graph.name} | {len(graph.ops)} | {ROWS / slow:,.0f} | {ROWS / fast:,.0f} "
            f"| {slow / fast:.0f}× | {mean(costs):,.0f} ± {stdev(costs) / len(runs) ** 0.5:,.0f} "
            f"| {mean(run.seconds for run in runs):.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
