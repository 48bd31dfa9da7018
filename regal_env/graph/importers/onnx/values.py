"""The import-time representation of ONNX tensors, and the evaluation of constant nodes."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, SparseTensorProto, TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from regal_env.core.errors import InputError
from regal_env.graph.graph import Tensor

Array = np.ndarray[Any, Any]
Shape = tuple[int, ...]

MAX_KNOWN_ELEMENTS = 1024
"""Constants of up to this many elements are computed at import, as shapes may depend on them."""

INDEX_TYPES = (TensorProto.INT32, TensorProto.INT64)
SELECTOR_TYPES = (*INDEX_TYPES, TensorProto.BOOL)
"""The element types of indices, sizes and masks, whose values can change an op's run time."""

_PACKED_BITS = {
    **dict.fromkeys(("INT2", "UINT2"), 2),
    **dict.fromkeys(("INT4", "UINT4", "FLOAT4E2M1"), 4),
    **dict.fromkeys(("FLOAT6E2M3", "FLOAT6E3M2"), 6),
}


@dataclass(eq=False)
class Storage:
    """A block of memory, of `size` bytes, that a value shares with all its views."""

    name: str
    size: int
    is_constant: bool = False
    tensor: Tensor | None = None
    """The graph's tensor. It is None for a constant, which becomes a weight when first read."""


@dataclass(frozen=True, eq=False)
class Value:
    """Everything that the importer knows about one ONNX tensor."""

    dtype: int
    shape: Shape
    storage: Storage
    content: Array | None = None
    """The elements of a small constant. They are the same in every run, so they can be folded."""
    example: Array | None = None
    """The elements in the run on the example inputs, or the elements of a large constant."""
    has_dynamic_shape: bool = False
    """Whether the shape depends on the data, and so is known only once the value is computed."""
    waits_for: tuple[Tensor, ...] = ()
    """The control dependencies of a constant or view: tensors whose shapes or values it uses."""

    @property
    def data(self) -> Array | None:
        """The actual elements, or None if they are unknown."""
        return self.example if self.content is None else self.content

    @property
    def dependencies(self) -> tuple[Tensor, ...]:
        """The tensors that must be computed before this value's elements are available."""
        return (*filter(None, [self.storage.tensor]), *self.waits_for)

    @property
    def size(self) -> int:
        """The size in bytes."""
        return byte_size(self.storage.name, self.dtype, self.shape)

    @property
    def is_immediate(self) -> bool:
        """Whether this is a tiny constant that a kernel takes as an argument, such as an axis."""
        is_list = self.dtype == TensorProto.INT64 and len(self.shape) == 1 and self.shape[0] <= 8
        is_small = is_list or not self.shape or not self.size
        return is_small and self.storage.is_constant and self.storage.size == self.size


Inputs = Sequence[Value | None]
"""A node's inputs, with None for each optional input that is omitted."""


def byte_size(name: str, dtype: int, shape: Sequence[int]) -> int:
    """Return a tensor's size in bytes. Elements of fewer than eight bits are packed."""
    if dtype == TensorProto.STRING or dtype not in helper.get_all_tensor_dtypes():
        raise InputError(f"{name!r} holds strings or an unknown type, whose size isn't fixed")
    return (math.prod(shape) * _bits(dtype) + 7) // 8


@cache
def _bits(dtype: int) -> int:
    item_bytes = helper.tensor_dtype_to_np_dtype(dtype).itemsize
    return _PACKED_BITS.get(TensorProto.DataType.Name(dtype), 8 * item_bytes)


def constant(name: str, dtype: int, shape: Sequence[int], content: Any = None) -> Value:
    """Return a constant value with a new storage. `content` is its elements, if they are known."""
    storage = Storage(name, byte_size(name, dtype, shape), is_constant=True)
    return Value(dtype, tuple(shape), storage, None if content is None else np.asarray(content))


def stored_constant(
    name: str, tensor: TensorProto, folder: Path | None, *, load_large: bool
) -> Value:
    """Return the value of a tensor in the model file. A large one is read only if `load_large`."""
    value = constant(name, tensor.data_type, tensor.dims)
    is_small = math.prod(tensor.dims) <= MAX_KNOWN_ELEMENTS
    if (is_small or load_large) and (folder or tensor.data_location != TensorProto.EXTERNAL):
        # The external data file may be missing. That is reported later, if the elements are needed.
        with suppress(onnx.checker.ValidationError, OSError, ValueError):
            array = numpy_helper.to_array(tensor, str(folder))
            return replace(value, content=array) if is_small else replace(value, example=array)
    return value


def sparse_constant(sparse: SparseTensorProto, folder: Path | None, *, load: bool) -> Value:
    """Return the value of a sparse initializer, in the dense form in which runtimes load it."""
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
    positions = np.unravel_index(indices, value.shape) if indices.ndim == 1 else tuple(indices.T)
    dense[positions] = values
    return replace(value, example=dense)


def present(inputs: Inputs) -> list[Value]:
    """Return a node's inputs without the optional ones that are omitted."""
    return [value for value in inputs if value]


def named_inputs(node: NodeProto, inputs: Inputs) -> dict[str, Value]:
    """Return a node's inputs by name, without the optional ones that are omitted."""
    return {name: value for name, value in zip(node.input, inputs, strict=True) if value}


def union(groups: Iterable[Iterable[Tensor]]) -> tuple[Tensor, ...]:
    """Return the distinct tensors of several groups, in order of first occurrence."""
    return tuple(dict.fromkeys(tensor for group in groups for tensor in group))


def not_a_tensor(role: str, name: str) -> InputError:
    """Return the error for an input or output that is a sequence, a map or an optional."""
    return InputError(f"{role} {name!r} isn't a tensor, so it has no fixed size")


def node_model(
    model: ModelProto, node: NodeProto, inputs: Inputs, contents: Mapping[str, Any] | None = None
) -> ModelProto:
    """Return a model that consists of this node alone.

    Small constant inputs, and the arrays in `contents`, become its initializers.
    """
    given = named_inputs(node, inputs)
    known = {name: value.content for name, value in given.items() if value.content is not None}
    known.update(contents or {})
    fed = {name: value for name, value in given.items() if name not in known}
    graph = helper.make_graph(
        [node],
        "node",
        [helper.make_tensor_value_info(name, v.dtype, v.shape) for name, v in fed.items()],
        [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        [numpy_helper.from_array(content, name) for name, content in known.items()],
    )
    # Before IR version 4, every initializer also had to be listed as an input.
    ir_version = max(model.ir_version, 4)
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=ir_version)


def evaluate(single: ModelProto) -> dict[str, Any]:
    """Evaluate a model without inputs in ONNX's reference evaluator. Return `{}` if that fails."""
    try:
        with np.errstate(all="ignore"):
            results = ReferenceEvaluator(single).run(None, {})
    # The evaluator lacks old versions of some ops, and passes on any error from NumPy.
    except Exception:
        return {}
    names = [output.name for output in single.graph.output]
    pairs = zip(names, results, strict=True)
    return {name: result for name, result in pairs if isinstance(result, np.ndarray | np.generic)}
