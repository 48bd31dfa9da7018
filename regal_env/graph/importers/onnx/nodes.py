"""The conversion of one ONNX node without subgraphs into a constant, a view or an op."""

import itertools
import math
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, helper

from regal_env.core.errors import InputError
from regal_env.graph.importers.onnx import inference, protos, values
from regal_env.graph.importers.onnx.emitter import OpEmitter, OutputTypes
from regal_env.graph.importers.onnx.inference import ShapeMismatchError, fixed_shape
from regal_env.graph.importers.onnx.shapes import ShapeResolver, shape_advice
from regal_env.graph.importers.onnx.values import Array, Inputs, Storage, Value, constant

# These views take their output's shape from a second input, whose value may be unknown.
_RESHAPES = ("Reshape", "Squeeze", "Unsqueeze")
_VIEWS = (*_RESHAPES, "Flatten", "Identity", "BitCast")
# ONNX has no strides, so these ops copy their input. A weight, however, is laid out before the
# model runs, and is stored only once.
_VIEWS_OF_CONSTANTS = ("Transpose", "Expand")
# Random ops differ between runs, and folding a Dequantize would undo the memory saving of
# quantized weights.
_NEVER_FOLDED = ("Random", "Bernoulli", "Multinomial", "Dequantize", "Dropout")


@dataclass
class NodeConverter:
    """Shape inference, constant folding and view detection for one node at a time.

    Attributes:
        model: The model to which the nodes belong.
        folder: The folder that contains the model's external data files, if it is known.
        shapes: The source of the shapes that can't be inferred.
        emitter: The object that adds ops to the graph.
        used_names: The names of the values that are read by a node or are a graph's output.
        runs_examples: Whether each node is also run in ONNX Runtime on the user's example inputs,
            so that the elements of every value are known.
    """

    model: ModelProto
    folder: Path | None
    shapes: ShapeResolver
    emitter: OpEmitter
    used_names: set[str]
    runs_examples: bool
    _seeds: "itertools.count[int]" = field(default_factory=lambda: itertools.count(1))
    _constants: dict[tuple[object, ...], Storage] = field(default_factory=dict)

    def load_initializers(self, graph: GraphProto, scope: MutableMapping[str, Value]) -> None:
        """Add a graph's initializers to `scope`, except those that an input overrides."""
        for tensor in graph.initializer:
            if tensor.name not in scope:
                scope[tensor.name] = self._stored_constant(tensor.name, tensor)
        for sparse in graph.sparse_initializer:
            load = self._needs_elements(sparse.values.data_type)
            value = self._intern(values.sparse_constant(sparse, self.folder, load=load))
            scope.setdefault(sparse.values.name, value)

    def convert(
        self, node: NodeProto, name: str, inputs: Inputs, *, in_place: bool
    ) -> dict[str, Value]:
        """Convert a node, and return its output values by name.

        An op called `name` is added to the graph, unless the node is unused, is a view or has only
        constant inputs. `in_place` says that the op may overwrite its first input.
        """
        kind, given = protos.op_type(node), values.present(inputs)
        if not self.used_names.intersection(node.output):
            return {}
        if value := self._literal_or_shape(node, given):
            return {node.output[0]: value}

        is_standard = kind == node.op_type
        is_constant = (
            is_standard
            and not kind.startswith(_NEVER_FOLDED)
            and all(value.storage.is_constant for value in given)
        )
        single = values.node_model(self.model, node, inputs)
        inferred = self._infer(single, inputs)
        shapes = {output: fixed_shape(known) for output, known in inferred.items()}
        is_small = all(math.prod(s or ()) <= values.MAX_KNOWN_ELEMENTS for s in shapes.values())
        can_evaluate = is_constant and is_small and not single.graph.input
        contents = values.evaluate(single) if can_evaluate else {}
        examples = {} if contents else self._run_example(node, inputs, inferred, is_constant)
        types = self._output_types(node, inputs, inferred, {**contents, **examples})

        if _is_view(node, inputs, types) or (is_constant and kind in _VIEWS_OF_CONSTANTS):
            results = _view(node, given, types, inferred, contents)
        elif is_constant:
            waits_for = values.union(value.waits_for for value in given)
            results = {}
            for output, each in types.items():
                folded = self._intern(constant(output, *each, contents.get(output)), given)
                results[output] = replace(folded, waits_for=waits_for)
        else:
            cost = self.emitter.cost(node, inputs, types, in_place=in_place)
            results = self.emitter.add_op(name, cost, inputs, types)
        is_inherited = any(value.has_dynamic_shape or value.waits_for for value in given)
        for output, value in results.items():
            is_dynamic = is_inherited or (
                is_standard and not is_constant and shapes[output] is None
            )
            results[output] = replace(
                value, example=examples.get(output), has_dynamic_shape=is_dynamic
            )
        return results

    def _infer(self, single: ModelProto, inputs: Inputs) -> dict[str, TypeProto]:
        try:
            return inference.infer_types(single, inputs)
        except ShapeMismatchError:
            if not self.runs_examples:
                raise
            # ONNX Runtime accepts more than the standard does, so the run decides.
            return {output.name: TypeProto() for output in single.graph.output}

    def _needs_elements(self, dtype: int) -> bool:
        """Return whether a large constant of this element type must be loaded or computed."""
        is_timed = self.emitter.costs == "timed"
        return self.runs_examples or (is_timed and dtype in values.SELECTOR_TYPES)

    def _run_example(
        self, node: NodeProto, inputs: Inputs, inferred: Mapping[str, TypeProto], is_constant: bool
    ) -> dict[str, Array]:
        """Run the node in ONNX Runtime, if its inputs are known and its results are needed."""
        unknown = [value.storage.name for value in inputs if value and value.data is None]
        if not self.runs_examples:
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

    def _stored_constant(self, name: str, tensor: TensorProto) -> Value:
        load = self._needs_elements(tensor.data_type)
        return self._intern(values.stored_constant(name, tensor, self.folder, load_large=load))

    def _literal_or_shape(self, node: NodeProto, given: Sequence[Value]) -> Value | None:
        """Return the constant output of a Constant, Shape or Size node, or None for other nodes."""
        name, attributes = node.output[0], protos.node_attributes(node)
        match protos.op_type(node):
            case "Constant" if "value" in attributes:
                return self._stored_constant(name, attributes["value"])
            case "Shape" if given:
                sizes = np.array(given[0].shape[attributes.get("start") : attributes.get("end")])
            case "Size" if given:
                sizes = np.array(math.prod(given[0].shape))
            case _:
                return None
        waits_for = given[0].dependencies if given[0].has_dynamic_shape else ()
        value = constant(name, TensorProto.INT64, sizes.shape, sizes.astype(np.int64))
        return replace(value, waits_for=waits_for)

    def _intern(self, value: Value, made_from: Sequence[Value] = ()) -> Value:
        """Give equal constants one storage, so that an unrolled loop stores each weight once."""
        origin = (v.storage if v.content is None else v.content.tobytes() for v in made_from)
        key = (value.storage.name, value.dtype, value.shape, *origin)
        return replace(value, storage=self._constants.setdefault(key, value.storage))

    def _output_types(
        self,
        node: NodeProto,
        inputs: Inputs,
        inferred: Mapping[str, TypeProto],
        results: Mapping[str, Array],
    ) -> OutputTypes:
        """Return the outputs' types and shapes. An unused output of unknown shape is omitted."""
        given = values.named_inputs(node, inputs)
        input_shapes = {name: value.shape for name, value in given.items()}
        default = next((value.dtype for value in given.values()), TensorProto.FLOAT)
        types = {}
        for output, known in inferred.items():
            dtype = known.tensor_type.elem_type
            if (result := results.get(output)) is not None:
                types[output] = dtype or helper.np_dtype_to_tensor_dtype(result.dtype), result.shape
            elif (shape := self.shapes.output_shape(output, known, input_shapes)) is not None:
                types[output] = dtype or self.shapes.declared_dtype(output) or default, shape
            elif output in self.used_names:
                raise InputError(
                    "the op is unknown, or the data decide a size, or a small constant's external "
                    f"file is missing: its output {shape_advice(output, inference.dims(known))}"
                )
        return types


def _is_view(node: NodeProto, inputs: Inputs, types: OutputTypes) -> bool:
    kind = protos.op_type(node)
    if kind == "Dropout":  # It is the identity unless its third input selects training mode.
        training = inputs[2] if len(inputs) > 2 else None
        return training is None or (training.content is not None and not training.content)
    if kind in ("Cast", "CastLike", "Expand") and inputs[0]:
        return types[node.output[0]] == (inputs[0].dtype, inputs[0].shape)
    return kind in _VIEWS


def _view(
    node: NodeProto,
    given: Sequence[Value],
    types: OutputTypes,
    inferred: Mapping[str, TypeProto],
    contents: Mapping[str, Array],
) -> dict[str, Value]:
    """Return the outputs of a node whose first output shares the storage of its first input."""
    name, base = node.output[0], given[0]
    shape_inputs = [] if node.op_type in ("CastLike", "Dropout") else given[1:]
    waits_for = values.union([base.waits_for, *(value.dependencies for value in shape_inputs)])
    view = Value(*types[name], base.storage, contents.get(name), waits_for=waits_for)
    if node.op_type in _RESHAPES and view.size != base.size:
        problem = f"it can't reshape {base.shape} to {view.shape}"
        if view.shape == fixed_shape(inferred[name]):
            raise ShapeMismatchError(problem)
        # The target came from the file or the user, so the node itself may well be valid.
        advice = shape_advice(name, inference.dims(inferred[name]))
        raise InputError(f"{problem}, so that declared shape is stale or wrong: {advice}")
    return {output: constant(output, *each) for output, each in types.items()} | {name: view}
