"""What the tests of both model importers ask of a graph."""

import math

from regal_env import Roofline

# At one FLOP, or one byte, a microsecond, a cost is a count.
FLOPS = Roofline(1e6, math.inf, 0)
BYTES = Roofline(math.inf, 1e6, 0)


def reads(graph):
    """The names of each op's producers, for ops that have any."""
    return {
        op.name: {graph.op(producer).name for producer, _ in op.inputs}
        for op in graph.ops
        if op.inputs
    }


def total(graph):
    return sum(op.cost for op in graph.ops)


def final_sizes(graph):
    return sorted(size for op in graph.ops if op.is_final for size in op.output_sizes)
