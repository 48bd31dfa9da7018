"""The last stage of an ONNX import: adding ops, weights and their costs to the graph."""

from collections.abc import Mapping

from onnx import ModelProto, NodeProto

from regal_env.graph.graph import Tensor
from regal_env.graph.importers.builder import GraphBuilder
from regal_env.graph.importers.costs import Costs
from regal_env.graph.importers.onnx import workload
from regal_env.graph.importers.onnx.protos import op_type
from regal_env.graph.importers.onnx.values import Inputs, Shape, Storage, Value, byte_size
from regal_env.graph.importers.roofline import Roofline

OutputTypes = Mapping[str, tuple[int, Shape]]
"""The element type and the shape of each output of a node, by the output's name."""


class OpEmitter:
    """An adapter from ONNX values to the tensors and ops of a `GraphBuilder`."""

    def __init__(self, model: ModelProto, costs: Costs) -> None:
        self.builder = GraphBuilder()
        self.costs = costs
        self._weights: dict[Storage, Tensor] = {}
        self._inputs: set[Tensor] = set()
        if costs == "timed":
            from regal_env.graph.importers.onnx.timing import NodeTimer

            self.timer = NodeTimer(model)

    def add_input(self, name: str, size: int) -> Storage:
        """Add a model input of `size` bytes to the graph, and return its storage."""
        tensor = self.builder.add_input(name, size)
        self._inputs.add(tensor)
        return Storage(name, size, tensor=tensor)

    def add_op(self, name: str, cost: int, inputs: Inputs, types: OutputTypes) -> dict[str, Value]:
        """Add an op to the graph, and return its output values by name."""
        sizes = {output: byte_size(output, *each) for output, each in types.items()}
        read = [self._tensor(value) for value in inputs if value and not value.is_immediate]
        awaited = (tensor for value in inputs if value for tensor in value.waits_for)
        with self.builder.after(*(t for t in awaited if t not in read and t not in self._inputs)):
            tensors = self.builder.add_op(name, cost, read, list(sizes.values()))
        return {
            output: Value(*types[output], Storage(output, sizes[output], tensor=tensor))
            for output, tensor in zip(types, tensors, strict=True)
        }

    def output_tensor(self, value: Value) -> Tensor:
        """Return the graph's tensor for a model output.

        If the output has control dependencies, a zero-cost op is added to carry them.
        """
        if not self._inputs.issuperset(value.waits_for):
            name = value.storage.name
            value = self.add_op(f"{name}.keep", 0, [value], {name: (value.dtype, value.shape)})[
                name
            ]
        return self._tensor(value)

    def cost(
        self, node: NodeProto, inputs: Inputs, types: OutputTypes, *, in_place: bool = False
    ) -> int:
        """Return a node's run time in microseconds, from the roofline model or by timing it."""
        shapes = [shape for _, shape in types.values()]
        if not isinstance(self.costs, Roofline):
            return self.timer.time(node, inputs, shapes, in_place=in_place)
        flops = workload.flops(node, inputs, shapes[0])
        written = sum(byte_size(output, *each) for output, each in types.items())
        moved = workload.bytes_moved(node, inputs, written, in_place=in_place)
        return self.builder.estimate_cost(self.costs, op_type(node), flops, moved)

    def _tensor(self, value: Value) -> Tensor:
        """Return a value's tensor. A constant is added as a weight when it is first read."""
        storage = value.storage
        if storage.tensor is None and storage not in self._weights:
            self._weights[storage] = self.builder.add_weight(storage.name, storage.size)
        return storage.tensor or self._weights[storage]
