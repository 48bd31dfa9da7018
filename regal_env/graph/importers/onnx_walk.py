"""Goes through an ONNX model's nodes in order, folding constants and views, and adding ops."""

import math
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, inliner

from regal_env.core.errors import InputError, naming, unknown_name, whole_number
from regal_env.graph.graph import Tensor
from regal_env.graph.importers import onnx_control, onnx_work
from regal_env.graph.importers.builder import GraphBuilder
from regal_env.graph.importers.costs import Costs
from regal_env.graph.importers.onnx_shapes import Shape, Shapes, infer
from regal_env.graph.importers.onnx_values import (
    MAX_KNOWN_ELEMENTS,
    Inputs,
    Storage,
    Value,
    attributes_of,
    constant,
    evaluate,
    graphs_in,
    kind_of,
    name_of,
    node_model,
    size_of,
    stored_constant,
)
from regal_env.graph.importers.roofline import Roofline

Scope = ChainMap[str, Value]
_VIEWS = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "BitCast")
# ONNX has no strides, so these copy. But a weight is laid out beforehand, and stored once.
_VIEWS_OF_CONSTANTS = ("Transpose", "Expand")
# Dequantizing beforehand would undo the saving that quantized weights are for.
_NEVER_FOLDED = ("Random", "Bernoulli", "Multinomial", "Dequantize", "Dropout")


class Walk:
    """`run` adds the model's ops to `builder`."""

    def __init__(
        self,
        model: ModelProto,
        folder: Path | None,
        shapes: Shapes,
        trips: Mapping[str, int],
        costs: Costs,
    ) -> None:
        self.model = inliner.inline_local_functions(model) if model.functions else model
        self.folder = folder
        self.shapes = shapes
        self.builder = GraphBuilder()
        graphs = list(graphs_in(self.model.graph))
        nodes = [node for graph in graphs for node in graph.node]
        self._read = {name for node in nodes for name in node.input if name}
        self._read.update(output.name for graph in graphs for output in graph.output)
        loops = [name_of(node) for node in nodes if kind_of(node) == "Loop"]
        for name in trips.keys() - set(loops):
            raise unknown_name("loop", name, loops)
        self.trips = {name: whole_number(f"trips[{name!r}]", each) for name, each in trips.items()}
        self._constants: dict[tuple[object, ...], Value] = {}
        self.costs = costs
        if costs == "timed":
            from regal_env.graph.importers.onnx_timing import NodeTimer

            self._timer = NodeTimer(self.model)

    def run(self) -> list[Tensor]:
        """Add every op, and return the model's outputs."""
        graph = self.model.graph
        stored = {tensor.name for tensor in graph.initializer}
        stored.update(sparse.values.name for sparse in graph.sparse_initializer)
        inputs = [info for info in graph.input if info.name not in stored]
        scope = Scope()
        for info, shape in zip(inputs, self.shapes.of_inputs(inputs), strict=True):
            dtype = info.type.tensor_type.elem_type
            storage = Storage(info.name, size_of(info.name, dtype, shape))
            storage.tensor = self.builder.add_input(info.name, storage.size)
            scope[info.name] = Value(dtype, shape, storage)
        return [self.tensor_of(value) for value in self.run_graph(graph, scope, "")]

    def run_graph(self, graph: GraphProto, scope: Scope, prefix: str) -> list[Value]:
        """The outputs of a graph whose inputs are in `scope`. Its ops' names get `prefix`."""
        for tensor in graph.initializer:
            scope[tensor.name] = self._once(stored_constant(tensor.name, tensor, self.folder))
        for sparse in graph.sparse_initializer:  # Runtimes make it dense as they load it.
            name = sparse.values.name
            scope[name] = self._once(constant(name, sparse.values.data_type, sparse.dims))
        for node in graph.node:
            name = prefix + name_of(node)
            with naming(f"node {name_of(node)!r} ({kind_of(node)})"):
                inputs = [_look_up(scope, each) if each else None for each in node.input]
                if kind_of(node) in onnx_control.KINDS:
                    results = onnx_control.run(self, node, name, inputs, scope)
                    scope.update(zip(node.output, results, strict=False))
                else:
                    scope.update(self._run_node(node, name, inputs))
        return [_look_up(scope, output.name) for output in graph.output]

    def tensor_of(self, value: Value) -> Tensor:
        """A constant becomes a weight when it is first read."""
        storage = value.storage
        if storage.tensor is None:
            storage.tensor = self.builder.add_weight(storage.name, storage.size)
        return storage.tensor

    def add_op(
        self, name: str, cost: int, inputs: Inputs, types: Mapping[str, tuple[int, Shape]]
    ) -> dict[str, Value]:
        """Add an op whose outputs have these names, types and shapes."""
        sizes = [size_of(output, *each) for output, each in types.items()]
        read = [self.tensor_of(value) for value in inputs if value and not value.is_immediate]
        tensors = self.builder.add_op(name, cost, read, sizes)
        return {
            output: Value(dtype, shape, Storage(output, size, tensor=tensor))
            for (output, (dtype, shape)), size, tensor in zip(
                types.items(), sizes, tensors, strict=True
            )
        }

    def cost(self, node: NodeProto, inputs: Inputs, types: Mapping[str, tuple[int, Shape]]) -> int:
        if not isinstance(self.costs, Roofline):
            return self._timer.time(node, inputs)
        flops = onnx_work.flops(node, inputs, next(iter(types.values()))[1])
        if flops is None:
            self.builder.unknown_ops[kind_of(node)] += 1
        written = sum(size_of(output, *each) for output, each in types.items())
        return self.costs.cost(flops or 0, onnx_work.bytes_moved(node, inputs, written))

    def _run_node(self, node: NodeProto, name: str, inputs: Inputs) -> dict[str, Value]:
        kind, given = kind_of(node), [value for value in inputs if value]
        if not self._read.intersection(node.output):
            return {}
        if value := self._plain_constant(node, given):
            return {node.output[0]: value}

        single = node_model(self.model, node, inputs)
        is_constant = (
            kind == node.op_type
            and not kind.startswith(_NEVER_FOLDED)
            and all(value.storage.is_constant for value in given)
        )
        inferred = infer(single)
        shapes = {output: self.shapes.of_output(output, each) for output, each in inferred.items()}
        is_small = all(math.prod(shape or ()) <= MAX_KNOWN_ELEMENTS for shape in shapes.values())
        contents = evaluate(single) if is_constant and is_small and not single.graph.input else {}
        shapes.update({output: content.shape for output, content in contents.items()})
        types = self._types(inferred, shapes, given)

        if _is_view(node, inputs, types) or (is_constant and kind in _VIEWS_OF_CONSTANTS):
            first = node.output[0]
            views = {output: constant(output, *each) for output, each in types.items()}
            views[first] = Value(*types[first], given[0].storage, contents.get(first))
            if kind == "Reshape" and views[first].size != given[0].size:
                raise InputError(f"it can't reshape {given[0].shape} to {views[first].shape}")
            return views
        if is_constant:
            return {
                output: self._once(constant(output, *each, contents.get(output)), given)
                for output, each in types.items()
            }
        return self.add_op(name, self.cost(node, inputs, types), inputs, types)

    def _plain_constant(self, node: NodeProto, given: Sequence[Value]) -> Value | None:
        """The output of a node that holds a tensor, or that reads a shape alone."""
        name, attributes = node.output[0], attributes_of(node)
        match kind_of(node):
            case "Constant" if "value" in attributes:
                return self._once(stored_constant(name, attributes["value"], self.folder))
            case "Shape" if given:
                sizes = given[0].shape[attributes.get("start") : attributes.get("end")]
                return constant(name, TensorProto.INT64, [len(sizes)], np.array(sizes, np.int64))
            case "Size" if given:
                return constant(name, TensorProto.INT64, (), np.int64(math.prod(given[0].shape)))
        return None

    def _once(self, value: Value, made_from: Sequence[Value] = ()) -> Value:
        """A loop's body is gone through many times. What doesn't change is stored once."""
        origin = (v.storage if v.content is None else v.content.tobytes() for v in made_from)
        key = (value.storage.name, value.dtype, value.shape, *origin)
        return replace(value, storage=self._constants.setdefault(key, value).storage)

    def _types(
        self,
        inferred: Mapping[str, TypeProto],
        shapes: Mapping[str, Shape | None],
        given: Sequence[Value],
    ) -> dict[str, tuple[int, Shape]]:
        """Each output's type and shape. One that nothing reads may go without."""
        types = {}
        for output, shape in shapes.items():
            if inferred[output].WhichOneof("value") not in (None, "tensor_type"):
                raise InputError(f"its output {output!r} isn't a tensor, so it has no fixed size")
            if shape is not None:
                dtype = inferred[output].tensor_type.elem_type or self.shapes.declared_dtype(output)
                types[output] = (dtype or (given[0].dtype if given else TensorProto.FLOAT), shape)
            elif output in self._read:
                raise InputError(
                    "the op is unknown, or the data decide a size, or a small constant's external "
                    f"file is missing: its output {self.shapes.advice(output, inferred[output])}"
                )
        return types


def _is_view(node: NodeProto, inputs: Inputs, types: Mapping[str, tuple[int, Shape]]) -> bool:
    kind = kind_of(node)
    if kind == "Dropout":  # It does nothing unless its third input says that this is training.
        training = inputs[2] if len(inputs) > 2 else None
        return training is None or (training.content is not None and not training.content)
    if kind in ("Cast", "CastLike", "Expand") and inputs[0]:
        return types[node.output[0]] == (inputs[0].dtype, inputs[0].shape)
    return kind in _VIEWS


def _look_up(scope: Scope, name: str) -> Value:
    if name not in scope:
        raise InputError(f"{name!r} is read, but no input, initializer or earlier node gives it")
    return scope[name]
