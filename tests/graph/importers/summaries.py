"""Summaries of an imported graph, shared by the tests of the ONNX and PyTorch importers."""

import math

from regal_env import Roofline

# At one FLOP or one byte per microsecond, an op's cost equals its FLOP or byte count.
FLOPS = Roofline(1e6, math.inf, 0)
BYTES = Roofline(math.inf, 1e6, 0)


def reads(graph):
    """Map the name of each op that has inputs to the names of the ops that produce them."""
    return {
        op.name: {graph.op(producer).name for producer, _ in op.inputs}
        for op in graph.ops
        if op.inputs
    }


def total(graph):
    return sum(op.cost for op in graph.ops)


def final_sizes(graph):
    return sorted(size for op in graph.ops if op.is_final for size in op.output_sizes)
