"""The traversal of an ONNX model's graph and subgraphs, with their nested scopes of names."""

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace

from onnx import GraphProto, NodeProto

from regal_env.core.errors import InputError, unknown_name, whole_number
from regal_env.graph.graph import Tensor
from regal_env.graph.importers.costs import DEFAULT_COSTS
from regal_env.graph.importers.onnx import protos
from regal_env.graph.importers.onnx.emitter import OpEmitter
from regal_env.graph.importers.onnx.inference import ShapeMismatchError
from regal_env.graph.importers.onnx.nodes import NodeConverter
from regal_env.graph.importers.onnx.shapes import EXAMPLES_ADVICE
from regal_env.graph.importers.onnx.values import Array, Inputs, Value, byte_size, present
from regal_env.graph.importers.onnx.workload import SCATTERS

Scope = ChainMap[str, Value]
"""The values that a node may read, by name. The first map is that of the innermost graph."""
Handler = Callable[["OnnxConverter", NodeProto, str, Inputs, Scope], list[Value]]
"""A function that converts a node with subgraphs, such as a Loop, and returns its outputs."""


class OnnxConverter:
    """A converter that visits a model's nodes in order and builds the graph of one run.

    Args:
        nodes: The converter for nodes that have no subgraphs.
        handlers: The function that converts each kind of control-flow node, by op type.
        trips: The user's trip counts, by the name of the Loop node.
    """

    def __init__(
        self, nodes: NodeConverter, handlers: Mapping[str, Handler], trips: Mapping[str, int]
    ) -> None:
        self._nodes, self._handlers = nodes, handlers
        self.emitter, self.builder = nodes.emitter, nodes.emitter.builder
        every_node = protos.nested_nodes(nodes.model.graph.node)
        loops = [protos.node_name(node) for node in every_node if protos.op_type(node) == "Loop"]
        for name in trips.keys() - set(loops):
            raise unknown_name("loop", name, loops)
        self.trips = {
            name: whole_number(f"trips[{name!r}]", each, minimum=0) for name, each in trips.items()
        }

    def convert_model(self, examples: Mapping[str, Array]) -> list[Tensor]:
        """Add all ops to `builder`, and return the model's outputs. `examples` may be empty."""
        graph, shapes, scope = self._nodes.model.graph, self._nodes.shapes, Scope()
        fed = {*protos.required_inputs(graph), *examples}
        inputs = [info for info in graph.input if info.name in fed]
        for info, shape in zip(inputs, shapes.input_shapes(inputs), strict=True):
            dtype = info.type.tensor_type.elem_type
            storage = self.emitter.add_input(info.name, byte_size(info.name, dtype, shape))
            scope[info.name] = Value(dtype, shape, storage, example=examples.get(info.name))
        outputs = list(map(self.emitter.output_tensor, self._convert_graph(graph, scope, "")))
        self.builder.assumptions += shapes.assumptions()
        if self.emitter.costs == "timed" and (unreliable := self.emitter.timer.unreliable):
            self.builder.assumptions.append(
                "these ops were timed on synthetic inputs, which may have changed their run time: "
                f"{', '.join(sorted(unreliable))}. For real values, {EXAMPLES_ADVICE}"
            )
        return outputs

    def convert_subgraph(
        self, body: GraphProto, arguments: Sequence[Value], scope: Scope, prefix: str
    ) -> list[Value]:
        """Add the ops of a branch or loop body, named with `prefix`, and return its outputs."""
        bound = dict(zip((info.name for info in body.input), arguments, strict=False))
        return self._convert_graph(body, scope.new_child(bound), prefix)

    def dry_run(self) -> "OnnxConverter":
        """Return a converter that only checks shapes: it runs nothing, and its ops are dropped."""
        emitter, shapes = OpEmitter(self._nodes.model, DEFAULT_COSTS), self._nodes.shapes.copy()
        other = copy(self)
        other._nodes = replace(self._nodes, emitter=emitter, shapes=shapes, runs_examples=False)
        other.emitter, other.builder = emitter, emitter.builder
        return other

    def _convert_graph(self, graph: GraphProto, scope: Scope, prefix: str) -> list[Value]:
        self._nodes.load_initializers(graph, scope.maps[0])
        last_uses = protos.last_uses(graph)
        with self._nodes.shapes.within(graph):
            for index, node in enumerate(graph.node):
                name, dead = protos.node_name(node), last_uses.get(index, [])
                try:
                    self._convert_node(node, prefix + name, scope, dead)
                except InputError as error:  # Unlike `prefix_errors`, this keeps the error's class.
                    raise type(error)(f"node {name!r} ({protos.op_type(node)}): {error}") from None
                for each in dead:  # This frees the arrays of the example run.
                    scope.maps[0].pop(each, None)
        return [_look_up(scope, output.name) for output in graph.output]

    def _convert_node(self, node: NodeProto, name: str, scope: Scope, dead: Sequence[str]) -> None:
        """Convert a node and add its outputs to `scope`. No later node reads the `dead` names."""
        inputs = [_look_up(scope, each) if each else None for each in node.input]
        try:
            if handler := self._handlers.get(protos.op_type(node)):
                results = handler(self, node, name, inputs, scope)
                scope.update(zip(node.output, results, strict=False))
            else:
                in_place = _may_overwrite(node, inputs, scope, dead)
                scope.update(self._nodes.convert(node, name, inputs, in_place=in_place))
        except ShapeMismatchError as error:
            self._nodes.shapes.check_mismatch(error)
            raise


def _may_overwrite(node: NodeProto, inputs: Inputs, scope: Scope, dead: Sequence[str]) -> bool:
    """Return whether the node is a scatter whose first input is a temporary at its last use."""
    if protos.op_type(node) not in SCATTERS or not inputs[0] or inputs[0].storage.is_constant:
        return False
    local, *outer = scope.maps
    live = [value for name, value in local.items() if name not in dead]
    live += [value for names in outer for value in names.values()]
    return all(value.storage is not inputs[0].storage for value in live + present(inputs[1:]))


def _look_up(scope: Scope, name: str) -> Value:
    if name not in scope:
        raise InputError(f"{name!r} is read, but no input, initializer or earlier node gives it")
    return scope[name]
