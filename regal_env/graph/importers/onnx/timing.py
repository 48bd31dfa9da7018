"""Times ONNX nodes one at a time, with ONNX Runtime on the CPU."""

import hashlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import onnxruntime
from onnx import ModelProto, NodeProto, TensorProto

from regal_env.graph.importers.costs import time_op
from regal_env.graph.importers.onnx.runtime import open_session, runtime_errors
from regal_env.graph.importers.onnx.synthetic_inputs import INDEX_TYPES, generic_values, stand_in
from regal_env.graph.importers.onnx.values import (
    Array,
    Inputs,
    Shape,
    Value,
    kind_of,
    node_model,
)


class NodeTimer:
    """Nodes that differ only in their names and in values that don't steer them are timed once."""

    def __init__(self, model: ModelProto) -> None:
        self.doubtful: set[str] = set()
        """The op types that were timed with stand-in values which may have changed their work."""
        self._model = model
        self._times: dict[Hashable, int] = {}

    def time(
        self, node: NodeProto, inputs: Inputs, outputs: Sequence[Shape], *, in_place: bool
    ) -> int:
        """Microseconds. With `in_place`, the output overwrites a copy of the first input."""
        key = (
            kind_of(node),
            tuple(attribute.SerializeToString() for attribute in node.attribute),
            tuple(value and _signature(node, value) for value in inputs),
            tuple(map(bool, node.output)),
            tuple(outputs),
            in_place,
        )
        if key not in self._times:
            self._times[key] = self._run(node, inputs, outputs, in_place)
        return self._times[key]

    def _run(
        self, node: NodeProto, inputs: Inputs, outputs: Sequence[Shape], in_place: bool
    ) -> int:
        weights: dict[str, Array] = {}
        feeds: dict[str, Array] = {}
        for position, (name, value) in enumerate(zip(node.input, inputs, strict=True)):
            if value and value.content is None:
                array = (
                    stand_in(node, position, inputs, outputs) if value.data is None else value.data
                )
                if array is None:
                    array = generic_values(value.dtype, value.shape)
                    if value.dtype in INDEX_TYPES and kind_of(node) != node.op_type:
                        self.doubtful.add(kind_of(node))
                # Weights go in as initializers, so that they are packed beforehand, as in a model.
                (weights if value.storage.is_constant else feeds)[name] = array
        with runtime_errors(
            "ONNX Runtime can't run it by itself (if its inputs' values are the cause, give "
            "example inputs)"
        ):
            session = open_session(node_model(self._model, node, inputs, weights))
            if in_place:
                return time_op(_bind_in_place(session, node, feeds))
            shapes = [result.shape for result in session.run(None, feeds)]
            # An output that nothing reads may have no expected shape.
            if any(shape not in shapes for shape in outputs):
                self.doubtful.add(kind_of(node))
            return time_op(lambda: session.run(None, feeds))


def _bind_in_place(session: Any, node: NodeProto, feeds: dict[str, Array]) -> Callable[[], object]:
    """A scatter skips copying its first input if the output is bound to the same memory."""
    binding = session.io_binding()
    values = {name: onnxruntime.OrtValue.ortvalue_from_numpy(a.copy()) for name, a in feeds.items()}
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    binding.bind_ortvalue_output(node.output[0], values[node.input[0]])
    # The binding doesn't keep the arrays alive, so the function holds on to them.
    return lambda: (session.run_with_iobinding(binding), values)


def _signature(node: NodeProto, value: Value) -> Hashable:
    """Axes, sizes, indices, masks and exponents can change the work. Other values don't."""
    steers = value.dtype in (*INDEX_TYPES, TensorProto.BOOL) or (
        node.op_type == "Pow" and value.content is not None
    )
    data = value.data
    digest = hashlib.sha256(data.tobytes()).digest() if steers and data is not None else None
    return value.dtype, value.shape, value.storage.is_constant, digest
