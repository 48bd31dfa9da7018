"""speed.py's rows on costing plans: BRKGA, threads, and large graphs."""

import tracemalloc
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from interleaved_timing import Line, Work, duration, over, race, rate, use_cores

import regal_env
from regal_env import Graph, GraphProblem, Op, Tensor

BUDGET = 5000
SIZES = {2_000: 1.5, 20_000: 2.0}
"""Ops, and how much longer than at 200 ops an op or edge may take."""


def suite_problems(count: int, **settings: Any) -> list[GraphProblem]:
    suite = regal_env.load_suite("synthetic-v1", "validation")
    return [suite.problem(index, **settings) for index in range(count)]


def brkga(rounds: int) -> Iterator[Line]:
    use_cores(1)
    from pymoo.algorithms.soo.nonconvex.brkga import BRKGA
    from pymoo.core.duplicate import NoDuplicateElimination
    from pymoo.core.problem import Problem
    from pymoo.optimize import minimize

    class Keys(Problem):  # type: ignore[misc]
        def __init__(self, problem: GraphProblem) -> None:
            super().__init__(n_var=problem.num_keys, n_obj=1, xl=0.0, xu=1.0)
            self.cost = problem.evaluate_keys

        def _evaluate(self, x: Any, out: Any, *_: Any, **__: Any) -> None:
            out["F"] = self.cost(x).scores

    problems = suite_problems(10)
    scores: dict[str, list[float]] = {}

    def ours() -> float:
        scores["ours"] = [
            regal_env.solve(problem, "brkga", budget=BUDGET, seed=seed).score
            for seed, problem in enumerate(problems)
        ]
        return len(problems)

    def theirs(name: str, trimmed: bool) -> float:
        scores[name] = []
        for seed, problem in enumerate(problems):
            search = BRKGA(n_elites=20, n_offsprings=65, n_mutants=15, bias=0.7)
            if trimmed:  # Its argument of this name doesn't reach these.
                search.eliminate_duplicates = NoDuplicateElimination()
                search.mating.eliminate_duplicates = NoDuplicateElimination()
            found = minimize(Keys(problem), search, ("n_eval", BUDGET), seed=seed)
            scores[name].append(found.F.item())
        return len(problems)

    peers = {"pymoo": False, "pymoo without its search for duplicates": True}
    field: dict[str, Work] = {name: partial(theirs, name, flag) for name, flag in peers.items()}
    seconds = race(field | {"ours": ours}, (rounds + 1) // 2)
    shown = {n: f"{duration(own)}, score {np.mean(scores[n]):.2f}" for n, own in seconds.items()}
    for name, trimmed in peers.items():
        ratios, target = over(seconds[name], seconds["ours"]), None if trimmed else 8
        yield Line("A BRKGA run", shown["ours"], f"{name}: {shown[name]}", ratios, target)


def threads(rounds: int) -> Iterator[Line]:
    use_cores(2)
    for rows, target in ((5000, 1.7), (80, None)):
        field = {
            str(count): costing(suite_problems(5, memory_limit="auto", threads=count), rows, 5000)
            for count in (1, 2)
        }
        seconds = race(field, 3 * rounds)
        what, peer = f"Plans on two threads, {rows:,} a batch", f"One: {rate(seconds['1'])}"
        yield Line(what, rate(seconds["2"]), peer, over(seconds["1"], seconds["2"]), target)


def costing(problems: list[GraphProblem], rows: int, plans: int, units: int = 1) -> Work:
    """Cost about so many plans of each problem, in batches of random keys."""
    rng, repeats = np.random.default_rng(0), max(plans // rows, 1)
    keys = [problem.sample_keys(rng, rows) for problem in problems]

    def work() -> float:
        for problem, batch in zip(problems, keys, strict=True):
            for _ in range(repeats):
                problem.evaluate_keys(batch)
        return len(problems) * rows * repeats * units

    return work


def sparse_graph(ops: int, reach: int | None) -> Graph:
    """Each op waits for three of the `reach` ops before it, or of all. A fifth carry no data."""
    rng, made = np.random.default_rng(0), []
    for op in range(ops):
        lowest = max(op - reach, 0) if reach else 0
        earlier = set(rng.integers(lowest, op, size=3).tolist()) if op else set()
        controls = {other for other in earlier if rng.random() < 0.2}
        inputs = tuple(Tensor(other) for other in earlier - controls)
        cost, size = rng.integers(100, 300), rng.integers(30, 70)
        made.append(Op(op, "", int(cost), inputs, tuple(controls), (int(size),)))
    return Graph(tuple(made))


def scaling(rounds: int) -> Iterator[Line]:
    use_cores(1)
    for reach, shape in ((200, "edges within 200 ops"), (None, "edges anywhere")):
        graphs = {ops: sparse_graph(ops, reach) for ops in (200, *SIZES)}
        field = {
            str(ops): costing([_limited(graph)], 80, 1_600_000 // ops, ops + graph.num_edges)
            for ops, graph in graphs.items()
        }
        seconds = race(field, 2 * rounds)
        for ops, target in SIZES.items():
            own, small = seconds[str(ops)], seconds["200"]
            what, peer = f"Time an op or edge, {ops:,} ops, {shape}", f"200 ops: {duration(small)}"
            yield Line(what, duration(own), peer, over(own, small), target, at_most=True)
    small_bytes, large_bytes = (_bytes_an_item(graphs[ops]) for ops in (200, 20_000))
    shown = f"{large_bytes:.0f} B", f"200 ops: {small_bytes:.0f} B"
    yield Line(
        "Memory an op or edge, 20,000 ops", *shown, [large_bytes / small_bytes], 1.1, at_most=True
    )


def _limited(graph: Graph) -> GraphProblem:
    return GraphProblem(graph, memory_limit="auto")


def _bytes_an_item(graph: Graph) -> float:
    """The peak while a problem is made and BRKGA runs a few generations on it."""
    # A first run loads what stays loaded.
    regal_env.solve(GraphProblem(graph, memory_limit="1GB"), "brkga", budget=101)
    tracemalloc.start()
    regal_env.solve(GraphProblem(Graph(graph.ops), memory_limit="1GB"), "brkga", budget=400)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / (len(graph.ops) + graph.num_edges)
