"""What no plan can beat, and what none can exceed."""

import numpy as np

from regal_env.core.problem import Floats, Ints
from regal_env.graph.graph import Graph
from regal_env.graph.tables import Tables, sum_lists


def longest_paths(graph: Graph, tables: Tables) -> tuple[Floats, Floats]:
    """For each op, the costliest path that leads to it and the costliest that starts with it.

    The first leaves the op's own cost out, and the second counts it. Sends count nothing.
    """
    cost = tables.cost.min(axis=1).tolist()
    predecessors = [[graph.index_of[other] for other in op.predecessors] for op in graph.ops]
    before, after = [0.0] * len(cost), list(cost)
    for op in graph.topological_order:
        before[op] = max((before[other] + cost[other] for other in predecessors[op]), default=0.0)
    for op in reversed(graph.topological_order):
        for other in predecessors[op]:
            after[other] = max(after[other], cost[other] + after[op])
    return np.array(before), np.array(after)


def runtime_bound(tables: Tables, critical_path: float) -> float:
    """The larger of the critical path and the work shared evenly."""
    return max(critical_path, float(tables.cost.min(axis=1).sum() / tables.cost.shape[1]))


def input_sizes(tables: Tables) -> Ints:
    """The bytes that each op reads. A weight counts in full, on its own device or as a copy."""
    return sum_lists(tables.input_start, tables.sent_size[tables.inputs])


def memory_bound(tables: Tables) -> int:
    """The larger of the biggest op's needs and the persistent memory shared evenly."""
    needs = input_sizes(tables) + tables.output_size + tables.temporary + tables.persistent
    return max(int(needs.max()), int(-(-tables.persistent.sum() // tables.cost.shape[1])))


def worst_runtime(tables: Tables) -> float:
    """Every op and every possible send, in series."""
    sends = tables.send_time.sum() * (tables.cost.shape[1] - 1)
    return float(tables.cost.max(axis=1).sum() + sends)
