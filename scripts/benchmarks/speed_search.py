"""speed.py's benchmarks of plan evaluation: BRKGA, threads, and scaling to large graphs."""

import tracemalloc
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from interleaved_timing import (
    TableRow,
    Workload,
    duration,
    paired_ratios,
    rate,
    time_interleaved,
    use_cores,
)

import regal_env
from regal_env import Graph, GraphProblem, Op, Tensor

BUDGET = 5000
SIZES = {2_000: 1.5, 20_000: 2.0}
"""Maps a number of ops to the largest allowed time per op or edge, relative to 200 ops."""


def suite_problems(count: int, **settings: Any) -> list[GraphProblem]:
    suite = regal_env.load_suite("synthetic-v1", "validation")
    return [suite.problem(index, **settings) for index in range(count)]


def brkga(rounds: int) -> Iterator[TableRow]:
    use_cores(1)
    from pymoo.algorithms.soo.nonconvex.brkga import BRKGA
    from pymoo.core.duplicate import NoDuplicateElimination
    from pymoo.core.problem import Problem
    from pymoo.optimize import minimize

    class RandomKeyProblem(Problem):  # type: ignore[misc]
        def __init__(self, problem: GraphProblem) -> None:
            super().__init__(n_var=problem.num_keys, n_obj=1, xl=0.0, xu=1.0)
            self.evaluate_keys = problem.evaluate_keys

        def _evaluate(self, x: Any, out: Any, *_: Any, **__: Any) -> None:
            out["F"] = self.evaluate_keys(x).scores

    problems = suite_problems(10)
    scores: dict[str, list[float]] = {}

    def ours() -> float:
        scores["ours"] = [
            regal_env.solve(problem, "brkga", budget=BUDGET, seed=seed).score
            for seed, problem in enumerate(problems)
        ]
        return len(problems)

    def run_pymoo(name: str, allow_duplicates: bool) -> float:
        scores[name] = []
        for seed, problem in enumerate(problems):
            search = BRKGA(n_elites=20, n_offsprings=65, n_mutants=15, bias=0.7)
            if allow_duplicates:  # BRKGA's `eliminate_duplicates` argument doesn't set these.
                search.eliminate_duplicates = NoDuplicateElimination()
                search.mating.eliminate_duplicates = NoDuplicateElimination()
            found = minimize(RandomKeyProblem(problem), search, ("n_eval", BUDGET), seed=seed)
            scores[name].append(found.F.item())
        return len(problems)

    baselines = {"pymoo": False, "pymoo without duplicate elimination": True}
    workloads: dict[str, Workload] = {
        name: partial(run_pymoo, name, flag) for name, flag in baselines.items()
    }
    seconds = time_interleaved(workloads | {"ours": ours}, (rounds + 1) // 2)
    cells = {
        n: f"{duration(times)}, score {np.mean(scores[n]):.2f}" for n, times in seconds.items()
    }
    for name, allow_duplicates in baselines.items():
        ratios, target = (
            paired_ratios(seconds[name], seconds["ours"]),
            None if allow_duplicates else 8,
        )
        yield TableRow("A BRKGA run", cells["ours"], f"{name}: {cells[name]}", ratios, target)


def threads(rounds: int) -> Iterator[TableRow]:
    use_cores(2)
    for rows, target in ((5000, 1.7), (80, None)):
        workloads = {
            str(count): evaluation_workload(
                suite_problems(5, memory_limit="auto", threads=count), rows, 5000
            )
            for count in (1, 2)
        }
        seconds = time_interleaved(workloads, 3 * rounds)
        label, baseline = (
            f"Plans on two threads, {rows:,} per batch",
            f"One thread: {rate(seconds['1'])}",
        )
        yield TableRow(
            label, rate(seconds["2"]), baseline, paired_ratios(seconds["1"], seconds["2"]), target
        )


def evaluation_workload(
    problems: list[GraphProblem], rows: int, plans: int, units: int = 1
) -> Workload:
    """Return a workload that evaluates about `plans` random plans of each problem.

    The plans are evaluated in batches of `rows`, and each counts as `units` units of work.
    """
    rng, repeats = np.random.default_rng(0), max(plans // rows, 1)
    keys = [problem.sample_keys(rng, rows) for problem in problems]

    def work() -> float:
        for problem, batch in zip(problems, keys, strict=True):
            for _ in range(repeats):
                problem.evaluate_keys(batch)
        return len(problems) * rows * repeats * units

    return work


def sparse_graph(ops: int, window: int | None) -> Graph:
    """Return a random graph in which each op depends on up to three earlier ops.

    They are sampled from the preceding `window` ops, or from all earlier ops if it is None. A fifth
    of the dependencies are control edges.
    """
    rng, op_list = np.random.default_rng(0), []
    for op in range(ops):
        lowest = max(op - window, 0) if window else 0
        earlier = set(rng.integers(lowest, op, size=3).tolist()) if op else set()
        controls = {other for other in earlier if rng.random() < 0.2}
        inputs = tuple(Tensor(other) for other in earlier - controls)
        cost, size = rng.integers(100, 300), rng.integers(30, 70)
        op_list.append(Op(op, "", int(cost), inputs, tuple(controls), (int(size),)))
    return Graph(tuple(op_list))


def scaling(rounds: int) -> Iterator[TableRow]:
    use_cores(1)
    for window, shape in ((200, "edges within 200 ops"), (None, "edges anywhere")):
        graphs = {ops: sparse_graph(ops, window) for ops in (200, *SIZES)}
        workloads = {
            str(ops): evaluation_workload(
                [_with_memory_limit(graph)], 80, 1_600_000 // ops, ops + graph.num_edges
            )
            for ops, graph in graphs.items()
        }
        seconds = time_interleaved(workloads, 2 * rounds)
        for ops, target in SIZES.items():
            large, small = seconds[str(ops)], seconds["200"]
            label, baseline = (
                f"Time per op or edge, {ops:,} ops, {shape}",
                f"200 ops: {duration(small)}",
            )
            yield TableRow(
                label, duration(large), baseline, paired_ratios(large, small), target, at_most=True
            )
    small_bytes, large_bytes = (_bytes_per_op_or_edge(graphs[ops]) for ops in (200, 20_000))
    cells = f"{large_bytes:.0f} B", f"200 ops: {small_bytes:.0f} B"
    yield TableRow(
        "Memory per op or edge, 20,000 ops", *cells, [large_bytes / small_bytes], 1.1, at_most=True
    )


def _with_memory_limit(graph: Graph) -> GraphProblem:
    return GraphProblem(graph, memory_limit="auto")


def _bytes_per_op_or_edge(graph: Graph) -> float:
    """Return the peak bytes per op or edge while building a problem and running a short BRKGA."""
    # A warm-up run keeps imports and compiled code out of the measurement.
    regal_env.solve(GraphProblem(graph, memory_limit="1GB"), "brkga", budget=101)
    tracemalloc.start()
    regal_env.solve(GraphProblem(Graph(graph.ops), memory_limit="1GB"), "brkga", budget=400)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / (len(graph.ops) + graph.num_edges)
