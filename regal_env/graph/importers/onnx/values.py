"""What is known of an ONNX tensor before the model runs, and ONNX nodes taken one at a time."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import (
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    helper,
    numpy_helper,
)
from onnx.reference import ReferenceEvaluator

from regal_env.core.errors import InputError
from regal_env.graph.graph import Tensor

Array = np.ndarray[Any, Any]
Shape = tuple[int, ...]

MAX_KNOWN_ELEMENTS = 1024
"""Constants up to this size are worked out, since shapes may depend on them."""

_PACKED_BITS = {
    **dict.fromkeys(("INT2", "UINT2"), 2),
    **dict.fromkeys(("INT4", "UINT4", "FLOAT4E2M1"), 4),
    **dict.fromkeys(("FLOAT6E2M3", "FLOAT6E3M2"), 6),
}


@dataclass(eq=False)
class Storage:
    """The memory behind a value and its views."""

    name: str
    size: int
    is_constant: bool = False
    tensor: Tensor | None = None
    """None for a constant, which becomes a weight when an op first reads it."""


@dataclass(frozen=True, eq=False)
class Value:
    dtype: int
    shape: Shape
    storage: Storage
    content: Array | None = None
    """That of a small constant, which holds for every run and so may be folded."""
    example: Array | None = None
    """Its elements in the run on the example inputs, or those of a large constant."""
    is_data_sized: bool = False
    """Whether the data decide its shape, which is then unknown until it has been made."""
    waits_for: tuple[Tensor, ...] = ()
    """For a constant or a view, the tensors from whose shapes or values it was derived."""

    @property
    def data(self) -> Array | None:
        """Its real elements, if they are known."""
        return self.example if self.content is None else self.content

    @property
    def prerequisites(self) -> tuple[Tensor, ...]:
        """The tensors that must be made before its elements are known."""
        return (*filter(None, [self.storage.tensor]), *self.waits_for)

    @property
    def size(self) -> int:
        return size_of(self.storage.name, self.dtype, self.shape)

    @property
    def is_immediate(self) -> bool:
        """Whether it is a constant that a kernel takes as an argument: a scalar, axes, a shape."""
        is_list = self.dtype == TensorProto.INT64 and len(self.shape) == 1 and self.shape[0] <= 8
        return (
            self.storage.is_constant
            and (self.storage.size == self.size)
            and (is_list or not self.shape or not self.size)
        )


Inputs = Sequence[Value | None]
"""A node's inputs. None is an optional one that is left out."""


def size_of(name: str, dtype: int, shape: Sequence[int]) -> int:
    """Bytes. Elements of under a byte are packed."""
    if dtype == TensorProto.STRING or dtype not in helper.get_all_tensor_dtypes():
        raise InputError(f"{name!r} holds strings or an unknown type, whose size isn't fixed")
    return (math.prod(shape) * _bits(dtype) + 7) // 8


@cache
def _bits(dtype: int) -> int:
    whole_bytes = helper.tensor_dtype_to_np_dtype(dtype).itemsize
    return _PACKED_BITS.get(TensorProto.DataType.Name(dtype), 8 * whole_bytes)


def constant(name: str, dtype: int, shape: Sequence[int], content: Any = None) -> Value:
    storage = Storage(name, size_of(name, dtype, shape), is_constant=True)
    return Value(dtype, tuple(shape), storage, None if content is None else np.asarray(content))


def stored_constant(
    name: str, tensor: TensorProto, folder: Path | None, *, load_large: bool
) -> Value:
    """The constant that a file holds. The elements of a large one are read only on request."""
    value = constant(name, tensor.data_type, tensor.dims)
    is_small = math.prod(tensor.dims) <= MAX_KNOWN_ELEMENTS
    if (is_small or load_large) and (folder or tensor.data_location != TensorProto.EXTERNAL):
        # Its file may be absent. That matters only if its elements are needed, which is reported.
        with suppress(onnx.checker.ValidationError, OSError, ValueError):
            array = numpy_helper.to_array(tensor, str(folder))
            return replace(value, content=array) if is_small else replace(value, example=array)
    return value


def sparse_constant(sparse: SparseTensorProto, folder: Path | None, *, load: bool) -> Value:
    """Runtimes make a sparse initializer dense as they load it."""
    value = constant(sparse.values.name, sparse.values.data_type, sparse.dims)
    if not load:
        return value
    values, indices = (
        stored_constant(value.storage.name, part, folder, load_large=True).data
        for part in (sparse.values, sparse.indices)
    )
    if values is None or indices is None:
        return value
    dense = np.zeros(value.shape, values.dtype)
    dense[np.unravel_index(indices, value.shape) if indices.ndim == 1 else tuple(indices.T)] = (
        values
    )
    return replace(value, example=dense)


def attributes_of(node: NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def kind_of(node: NodeProto) -> str:
    """Its op type, after its domain unless that is the standard one."""
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def name_of(node: NodeProto) -> str:
    return node.name or f"{node.op_type}:{next(filter(None, node.output), '')}"


def graphs_in(graph: GraphProto) -> Iterator[GraphProto]:
    """A graph, and the branches and bodies within it."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_in(attribute.g)


def last_uses(graph: GraphProto) -> dict[int, list[str]]:
    """By a node's index, the names that no later node reads and that aren't outputs."""
    last: dict[str, int] = {}
    for index, node in enumerate(graph.node):
        names = [*node.input, *node.output]
        for body in (g for each in node.attribute if each.HasField("g") for g in graphs_in(each.g)):
            names += [name for inner in body.node for name in inner.input]
            names += [output.name for output in body.output]
        last.update(dict.fromkeys(names, index))
    for output in graph.output:
        last.pop(output.name, None)
    by_node: dict[int, list[str]] = {}
    for name, index in last.items():
        by_node.setdefault(index, []).append(name)
    return by_node


def node_model(
    model: ModelProto, node: NodeProto, inputs: Inputs, contents: Mapping[str, Any] | None = None
) -> ModelProto:
    """A model of this node alone. Known inputs, and those in `contents`, are its initializers."""
    given = {name: value for name, value in zip(node.input, inputs, strict=True) if value}
    known = {name: value.content for name, value in given.items() if value.content is not None}
    known.update(contents or {})
    graph = helper.make_graph(
        [node],
        "node",
        [
            helper.make_tensor_value_info(name, value.dtype, value.shape)
            for name, value in given.items()
            if name not in known
        ],
        [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        [numpy_helper.from_array(content, name) for name, content in known.items()],
    )
    # Before version 4 an initializer had to be an input too.
    ir_version = max(model.ir_version, 4)
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=ir_version)


def evaluate(single: ModelProto) -> dict[str, Any]:
    """The outputs of a model without inputs; none if ONNX's reference can't compute them."""
    try:
        with np.errstate(all="ignore"):
            results = ReferenceEvaluator(single).run(None, {})
    except Exception:  # It lacks old versions of some ops, and passes on whatever NumPy raises.
        return {}
    names = [output.name for output in single.graph.output]
    pairs = zip(names, results, strict=True)
    return {name: result for name, result in pairs if isinstance(result, np.ndarray | np.generic)}
