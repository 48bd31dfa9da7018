"""Time one rollout of `dispatch-policy` beside `one-pass`, on real and on ever wider graphs.

    python scripts/benchmarks/speed_policy.py

Each time is that of a whole `solve` on a new problem, so it includes the analysis of the graph and
the evaluation of the plan. Loading the graph and creating the problem aren't included.
"""

import gc
import time
import warnings
from collections.abc import Callable, Sequence
from functools import partial

from regal_env import Graph, GraphProblem, Op, Tensor, load_task, solve

AGENTS = {"dispatch-policy": 1, "one-pass": 100}
WIDTHS = (500, 2000, 8000, 32000)


def fork_join(width: int) -> GraphProblem:
    """Return one op that feeds many branches of two ops, all of which a last op reads."""
    ops = [Op(0, cost=10, output_sizes=(1000,))]
    for first in range(1, 2 * width, 2):
        ops.append(Op(first, cost=5 + first % 17, inputs=(Tensor(0),), output_sizes=(500,)))
        ops.append(Op(first + 1, cost=3 + first % 7, inputs=(Tensor(first),), output_sizes=(50,)))
    ops.append(Op(len(ops), cost=1, inputs=tuple(Tensor(op.id) for op in ops[2::2])))
    limit = 500 * width
    return GraphProblem(Graph(tuple(ops)), devices=4, bandwidth=100, memory_limit=limit)


def milliseconds_per_1000_ops(agent: str, makers: Sequence[Callable[[], GraphProblem]]) -> float:
    seconds = ops = 0.0
    for make in makers:
        problem = make()
        ops += len(problem.graph.ops)
        gc.collect()  # Otherwise a small problem may pay for the garbage of the earlier ones.
        began = time.process_time()
        solve(problem, agent, budget=AGENTS[agent])
        seconds += time.process_time() - began
    return 1e6 * seconds / ops


def instance(task: str, index: int) -> GraphProblem:
    """Return a validation instance with a new copy of its graph, which has cached nothing."""
    graph = load_task(task).suite("validation").draw(index)
    return GraphProblem(Graph(graph.ops), **load_task(task).settings("validation", index))


def main() -> None:
    warnings.simplefilter("ignore")
    rows: dict[str, list[Callable[[], GraphProblem]]] = {
        f"`{task}`": [partial(instance, task, index) for index in range(36)]
        for task in ("slow-links", "tight-memory", "cluster")
    }
    rows |= {f"{width:,} parallel branches": [partial(fork_join, width)] for width in WIDTHS}
    print("| Problems | One rollout, ms per 1,000 ops | `one-pass` |\n|---|--:|--:|")
    for name, makers in rows.items():
        cells = []
        for agent, budget in AGENTS.items():
            if agent == "one-pass" and name.endswith("branches"):
                cells.append("–")
                continue
            solve(fork_join(4) if len(makers) == 1 else makers[0](), agent, budget=budget)
            cells.append(f"{milliseconds_per_1000_ops(agent, makers):.0f}")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
