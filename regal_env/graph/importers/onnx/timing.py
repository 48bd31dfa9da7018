"""The timing of single ONNX nodes in ONNX Runtime, on the CPU."""

import hashlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import onnxruntime
from onnx import ModelProto, NodeProto

from regal_env.graph.importers.costs import time_op
from regal_env.graph.importers.onnx import values
from regal_env.graph.importers.onnx.protos import op_type
from regal_env.graph.importers.onnx.runtime import open_session, runtime_errors
from regal_env.graph.importers.onnx.synthetic_inputs import generic_values, synthesize_input
from regal_env.graph.importers.onnx.values import Array, Inputs, Shape, Value


class NodeTimer:
    """A timer for nodes, which reuses a measurement for nodes that must take the same time."""

    def __init__(self, model: ModelProto) -> None:
        self.unreliable: set[str] = set()
        """The op types that were timed on synthetic inputs that may have changed their run time."""
        self._model = model
        self._times: dict[Hashable, int] = {}

    def time(
        self, node: NodeProto, inputs: Inputs, outputs: Sequence[Shape], *, in_place: bool
    ) -> int:
        """Return a node's run time in microseconds, given the expected shapes of its outputs.

        With `in_place`, the output overwrites a copy of the first input.
        """
        key = (
            op_type(node),
            tuple(attribute.SerializeToString() for attribute in node.attribute),
            tuple(value and _signature(node, value) for value in inputs),
            tuple(map(bool, node.output)),
            tuple(outputs),
            in_place,
        )
        if key not in self._times:
            self._times[key] = self._measure(node, inputs, outputs, in_place)
        return self._times[key]

    def _measure(
        self, node: NodeProto, inputs: Inputs, outputs: Sequence[Shape], in_place: bool
    ) -> int:
        weights: dict[str, Array] = {}
        feeds: dict[str, Array] = {}
        for position, (name, value) in enumerate(zip(node.input, inputs, strict=True)):
            if value and value.content is None:
                array = value.data
                if array is None:
                    array = synthesize_input(node, position, inputs, outputs)
                if array is None:
                    array = generic_values(value.dtype, value.shape)
                    if value.dtype in values.INDEX_TYPES and op_type(node) != node.op_type:
                        self.unreliable.add(op_type(node))
                # Weights are passed as initializers, so that they are prepacked as they are in a
                # full model.
                (weights if value.storage.is_constant else feeds)[name] = array
        with runtime_errors(
            "ONNX Runtime can't run it by itself (if its inputs' values are the cause, give "
            "example inputs)"
        ):
            session = open_session(values.node_model(self._model, node, inputs, weights))
            if in_place:
                return time_op(_bind_in_place(session, node, feeds))
            shapes = [result.shape for result in session.run(None, feeds)]
            # An output that nothing reads may have no expected shape.
            if any(shape not in shapes for shape in outputs):
                self.unreliable.add(op_type(node))
            return time_op(lambda: session.run(None, feeds))


def _bind_in_place(session: Any, node: NodeProto, feeds: dict[str, Array]) -> Callable[[], object]:
    """Return a function that runs a scatter in place, by binding its output to its first input."""
    binding = session.io_binding()
    bound = {name: onnxruntime.OrtValue.ortvalue_from_numpy(a.copy()) for name, a in feeds.items()}
    for name, value in bound.items():
        binding.bind_ortvalue_input(name, value)
    binding.bind_ortvalue_output(node.output[0], bound[node.input[0]])
    # The binding doesn't keep the arrays alive, so the function holds on to them.
    return lambda: (session.run_with_iobinding(binding), bound)


def _signature(node: NodeProto, value: Value) -> Hashable:
    """Return a cache key for the properties of an input that can affect the node's run time.

    The elements matter only for axes, sizes, indices, masks and exponents.
    """
    is_exponent = node.op_type == "Pow" and value.content is not None
    data = value.data if is_exponent or value.dtype in values.SELECTOR_TYPES else None
    digest = None if data is None else hashlib.sha256(data.tobytes()).digest()
    return value.dtype, value.shape, value.storage.is_constant, digest
