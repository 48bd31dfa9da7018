"""Goes through an ONNX model's nodes in order, folding constants and views, and adding ops."""

import itertools
import math
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from copy import copy
from dataclasses import replace
from pathlib import Path

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, helper

from regal_env.core.errors import InputError, unknown_name, whole_number
from regal_env.graph.graph import Tensor
from regal_env.graph.importers.builder import GraphBuilder
from regal_env.graph.importers.costs import DEFAULT_COSTS, Costs
from regal_env.graph.importers.onnx import control_flow as onnx_control
from regal_env.graph.importers.onnx import workload as onnx_work
from regal_env.graph.importers.onnx.shapes import (
    EXAMPLES_ADVICE,
    ShapeMismatchError,
    Shapes,
    check_channels,
    fixed_shape,
    infer,
    shape_advice,
)
from regal_env.graph.importers.onnx.synthetic_inputs import INDEX_TYPES
from regal_env.graph.importers.onnx.values import (
    MAX_KNOWN_ELEMENTS,
    Array,
    Inputs,
    Shape,
    Storage,
    Value,
    attributes_of,
    constant,
    evaluate,
    graphs_in,
    kind_of,
    last_uses,
    name_of,
    node_model,
    size_of,
    sparse_constant,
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
    """`run` adds the model's ops to `builder`.

    With `examples`, each node is also run in ONNX Runtime, so that every value has real elements.
    """

    def __init__(
        self,
        model: ModelProto,
        folder: Path | None,
        shapes: Shapes,
        trips: Mapping[str, int],
        costs: Costs,
        examples: Mapping[str, Array] | None,
    ) -> None:
        self.model = model
        self._examples = examples
        self._seeds = itertools.count(1)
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
        self.trips = {
            name: whole_number(f"trips[{name!r}]", each, minimum=0) for name, each in trips.items()
        }
        self._constants: dict[tuple[object, ...], Storage] = {}
        self._weights: dict[Storage, Tensor] = {}
        self._inputs: set[Tensor] = set()
        self.costs = costs
        if costs == "timed":
            from regal_env.graph.importers.onnx.timing import NodeTimer

            self._timer = NodeTimer(self.model)

    def run(self) -> list[Tensor]:
        """Add every op, and return the model's outputs."""
        graph = self.model.graph
        stored = {tensor.name for tensor in graph.initializer}
        stored.update(sparse.values.name for sparse in graph.sparse_initializer)
        examples = self._examples or {}
        inputs = [info for info in graph.input if info.name not in stored or info.name in examples]
        scope = Scope()
        for info, shape in zip(inputs, self.shapes.of_inputs(inputs), strict=True):
            dtype = info.type.tensor_type.elem_type
            storage = Storage(info.name, size_of(info.name, dtype, shape))
            storage.tensor = self.builder.add_input(info.name, storage.size)
            self._inputs.add(storage.tensor)
            scope[info.name] = Value(dtype, shape, storage, example=examples.get(info.name))
        outputs = [self._output_tensor(value) for value in self.run_graph(graph, scope, "")]
        self.builder.assumptions += self.shapes.assumptions()
        if self.costs == "timed" and self._timer.doubtful:
            self.builder.assumptions.append(
                "these ops were timed with stand-in values, which may have changed their work: "
                f"{', '.join(sorted(self._timer.doubtful))}. For real values, {EXAMPLES_ADVICE}"
            )
        return outputs

    def trial(self) -> "Walk":
        """A converter to try a subgraph on. It runs and times nothing, and keeps no ops."""
        trial = copy(self)
        trial.builder, trial.shapes = GraphBuilder(), self.shapes.trial()
        trial._weights, trial._examples, trial.costs = {}, None, DEFAULT_COSTS
        return trial

    def run_graph(self, graph: GraphProto, scope: Scope, prefix: str) -> list[Value]:
        """The outputs of a graph whose inputs are in `scope`. Its ops' names get `prefix`."""
        own = scope.maps[0]
        for tensor in graph.initializer:
            if tensor.name not in own:
                own[tensor.name] = self._stored(tensor.name, tensor)
        for sparse in graph.sparse_initializer:
            load = self._needs_elements(sparse.values.data_type)
            own.setdefault(
                sparse.values.name, self._once(sparse_constant(sparse, self.folder, load=load))
            )
        expiring = last_uses(graph)
        with self.shapes.within(graph):
            for index, node in enumerate(graph.node):
                name, dead = prefix + name_of(node), expiring.get(index, [])
                try:
                    inputs = [_look_up(scope, each) if each else None for each in node.input]
                    if kind_of(node) in onnx_control.KINDS:
                        results = onnx_control.run(self, node, name, inputs, scope)
                        scope.update(zip(node.output, results, strict=False))
                    else:
                        in_place = _may_overwrite(node, inputs, scope, dead)
                        scope.update(self._run_node(node, name, inputs, in_place))
                except InputError as error:  # Unlike `naming`, this keeps the error's class.
                    raise type(error)(
                        f"node {name_of(node)!r} ({kind_of(node)}): {error}"
                    ) from None
                for each in dead:  # This frees the example's arrays.
                    own.pop(each, None)
        return [_look_up(scope, output.name) for output in graph.output]

    def tensor_of(self, value: Value) -> Tensor:
        """A constant becomes a weight when it is first read."""
        storage = value.storage
        if storage.tensor is not None:
            return storage.tensor
        if storage not in self._weights:
            self._weights[storage] = self.builder.add_weight(storage.name, storage.size)
        return self._weights[storage]

    def _output_tensor(self, value: Value) -> Tensor:
        """An output that must wait for another tensor gets a free op to do the waiting."""
        if not self._inputs.issuperset(value.waits_for):
            name = value.storage.name
            [value] = self.add_op(
                f"{name}.keep", 0, [value], {name: (value.dtype, value.shape)}
            ).values()
        return self.tensor_of(value)

    @contextmanager
    def after(self, tensors: Iterable[Tensor]) -> Iterator[None]:
        """Ops that are added meanwhile wait until these tensors have been made."""
        with ExitStack() as stack:
            for tensor in tensors:
                stack.enter_context(self.builder.after(tensor))
            yield

    def add_op(
        self, name: str, cost: int, inputs: Inputs, types: Mapping[str, tuple[int, Shape]]
    ) -> dict[str, Value]:
        """Add an op whose outputs have these names, types and shapes."""
        sizes = [size_of(output, *each) for output, each in types.items()]
        read = [self.tensor_of(value) for value in inputs if value and not value.is_immediate]
        awaited = (tensor for value in inputs if value for tensor in value.waits_for)
        with self.after(
            tensor for tensor in awaited if tensor not in read and tensor not in self._inputs
        ):
            tensors = self.builder.add_op(name, cost, read, sizes)
        return {
            output: Value(dtype, shape, Storage(output, size, tensor=tensor))
            for (output, (dtype, shape)), size, tensor in zip(
                types.items(), sizes, tensors, strict=True
            )
        }

    def cost(
        self,
        node: NodeProto,
        inputs: Inputs,
        types: Mapping[str, tuple[int, Shape]],
        *,
        in_place: bool = False,
    ) -> int:
        shapes = [shape for _, shape in types.values()]
        if not isinstance(self.costs, Roofline):
            return self._timer.time(node, inputs, shapes, in_place=in_place)
        flops = onnx_work.flops(node, inputs, shapes[0])
        if flops is None:
            self.builder.unknown_ops[kind_of(node)] += 1
        written = sum(size_of(output, *each) for output, each in types.items())
        moved = onnx_work.bytes_moved(node, inputs, written, in_place=in_place)
        return self.costs.cost(flops or 0, moved)

    def _run_node(
        self, node: NodeProto, name: str, inputs: Inputs, in_place: bool
    ) -> dict[str, Value]:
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
        inferred = self._infer(single, inputs)
        is_small = all(
            math.prod(fixed_shape(each) or ()) <= MAX_KNOWN_ELEMENTS for each in inferred.values()
        )
        contents = evaluate(single) if is_constant and is_small and not single.graph.input else {}
        examples = {} if contents else self._run_example(node, inputs, inferred, is_constant)
        types = self._types(node, inputs, inferred, {**contents, **examples})

        if _is_view(node, inputs, types) or (is_constant and kind in _VIEWS_OF_CONSTANTS):
            first = node.output[0]
            values = {output: constant(output, *each) for output, each in types.items()}
            shape_inputs = [] if kind in ("CastLike", "Dropout") else given[1:]
            awaited = [given[0].waits_for, *(value.prerequisites for value in shape_inputs)]
            values[first] = Value(
                *types[first], given[0].storage, contents.get(first), waits_for=_distinct(awaited)
            )
            if kind == "Reshape" and values[first].size != given[0].size:
                raise ShapeMismatchError(
                    f"it can't reshape {given[0].shape} to {values[first].shape}"
                )
        elif is_constant:
            waits_for = _distinct(value.waits_for for value in given)
            values = {
                output: replace(
                    self._once(constant(output, *each, contents.get(output)), given),
                    waits_for=waits_for,
                )
                for output, each in types.items()
            }
        else:
            cost = self.cost(node, inputs, types, in_place=in_place)
            values = self.add_op(name, cost, inputs, types)
        is_inherited = any(value.is_data_sized or value.waits_for for value in given)
        return {
            output: replace(
                value,
                example=examples.get(output),
                is_data_sized=is_inherited
                or (
                    kind == node.op_type
                    and not is_constant
                    and fixed_shape(inferred[output]) is None
                ),
            )
            for output, value in values.items()
        }

    def _infer(self, single: ModelProto, inputs: Inputs) -> dict[str, TypeProto]:
        try:
            check_channels(single.graph.node[0], inputs)
            inferred = infer(single)
        except ShapeMismatchError:
            if self._examples is None:
                raise
            # ONNX Runtime accepts more than the standard does, and the run has the last word.
            inferred = {output.name: TypeProto() for output in single.graph.output}
        for output, known in inferred.items():
            if known.WhichOneof("value") not in (None, "tensor_type"):
                raise InputError(f"its output {output!r} isn't a tensor, so it has no fixed size")
        return inferred

    def _needs_elements(self, dtype: int) -> bool:
        """Whether a large constant of this type is worth loading or computing."""
        steers_work = dtype in (*INDEX_TYPES, TensorProto.BOOL)
        return self._examples is not None or (self.costs == "timed" and steers_work)

    def _run_example(
        self, node: NodeProto, inputs: Inputs, inferred: Mapping[str, TypeProto], is_constant: bool
    ) -> dict[str, Array]:
        """The node's real outputs, if they are needed and its real inputs are known."""
        unknown = [value.storage.name for value in inputs if value and value.data is None]
        if self._examples is None:
            dtypes = (each.tensor_type.elem_type for each in inferred.values())
            if unknown or not (is_constant and any(map(self._needs_elements, dtypes))):
                return {}
        elif unknown:
            raise InputError(
                f"running the example inputs needs the weight {unknown[0]!r}, whose data can't be "
                "read. Give the model as a path, with its external data files beside it"
            )
        from regal_env.graph.importers.onnx.runtime import run_node

        return run_node(self.model, node, inputs, inferred, next(self._seeds))

    def _stored(self, name: str, tensor: TensorProto) -> Value:
        load_large = self._needs_elements(tensor.data_type)
        return self._once(stored_constant(name, tensor, self.folder, load_large=load_large))

    def _plain_constant(self, node: NodeProto, given: Sequence[Value]) -> Value | None:
        """The output of a node that holds a tensor, or that reads a shape alone."""
        name, attributes = node.output[0], attributes_of(node)
        match kind_of(node):
            case "Constant" if "value" in attributes:
                return self._stored(name, attributes["value"])
            case "Shape" if given:
                sizes = np.array(given[0].shape[attributes.get("start") : attributes.get("end")])
            case "Size" if given:
                sizes = np.array(math.prod(given[0].shape))
            case _:
                return None
        value = constant(name, TensorProto.INT64, sizes.shape, sizes.astype(np.int64))
        return replace(value, waits_for=given[0].prerequisites if given[0].is_data_sized else ())

    def _once(self, value: Value, made_from: Sequence[Value] = ()) -> Value:
        """A loop's body is gone through many times. What doesn't change is stored once."""
        origin = (v.storage if v.content is None else v.content.tobytes() for v in made_from)
        key = (value.storage.name, value.dtype, value.shape, *origin)
        return replace(value, storage=self._constants.setdefault(key, value.storage))

    def _types(
        self,
        node: NodeProto,
        inputs: Inputs,
        inferred: Mapping[str, TypeProto],
        results: Mapping[str, Array],
    ) -> dict[str, tuple[int, Shape]]:
        """Each output's type and shape. One that nothing reads may go without."""
        given = {name: value for name, value in zip(node.input, inputs, strict=True) if value}
        input_shapes = {name: value.shape for name, value in given.items()}
        default = next((value.dtype for value in given.values()), TensorProto.FLOAT)
        types = {}
        for output, known in inferred.items():
            dtype = known.tensor_type.elem_type
            if output in results:
                result = results[output]
                types[output] = (
                    dtype or helper.np_dtype_to_tensor_dtype(result.dtype),
                    result.shape,
                )
            elif (shape := self.shapes.of_output(output, known, input_shapes)) is not None:
                types[output] = (dtype or self.shapes.declared_dtype(output) or default, shape)
            elif output in self._read:
                raise InputError(
                    "the op is unknown, or the data decide a size, or a small constant's external "
                    f"file is missing: its output {shape_advice(output, known)}"
                )
        return types


def _may_overwrite(node: NodeProto, inputs: Inputs, scope: Scope, dead: Sequence[str]) -> bool:
    """Whether it is a scatter whose first input is no constant and is needed by nothing later."""
    if kind_of(node) not in onnx_work.SCATTERS or not inputs[0] or inputs[0].storage.is_constant:
        return False
    own, *outer = scope.maps
    live = [value for name, value in own.items() if name not in dead]
    live += [value for names in outer for value in names.values()]
    return all(
        value.storage is not inputs[0].storage for value in [*live, *filter(None, inputs[1:])]
    )


def _distinct(groups: Iterable[Iterable[Tensor]]) -> tuple[Tensor, ...]:
    return tuple(dict.fromkeys(itertools.chain.from_iterable(groups)))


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
