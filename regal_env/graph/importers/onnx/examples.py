"""The loading and validation of example inputs for an ONNX model."""

import zipfile
import zlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from regal_env._io.files import PathLike, user_path
from regal_env.core.errors import InputError, prefix_errors, unknown_name

if TYPE_CHECKING:
    from onnx import GraphProto, ValueInfoProto


def load_examples(path: PathLike) -> dict[str, NDArray[Any]]:
    """Return the arrays in a `.npz` file, by name. Pickled objects are refused."""
    path = user_path(path)
    with path.open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                return dict(archive)
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(
                f"{path}: not a .npz file of numeric arrays ({error}). Write one with "
                "numpy.savez(file, input_name=array)"
            ) from None


def check_examples(graph: "GraphProto", given: Mapping[str, ArrayLike]) -> dict[str, NDArray[Any]]:
    """Validate example inputs, and return them as arrays of the model's element types.

    An input may be omitted only if the model stores a default value for it.
    """
    from regal_env.graph.importers.onnx.protos import required_inputs

    infos, required = {info.name: info for info in graph.input}, required_inputs(graph)
    for name in given:
        if name not in infos:
            raise unknown_name("input", name, required)
    if missing := [name for name in required if name not in given]:
        raise InputError(f"the example inputs lack {', '.join(map(repr, missing))}")
    examples = {}
    for name, example in given.items():
        with prefix_errors(f"the example input {name!r}"):
            examples[name] = _convert(infos[name], example)
    return examples


def _convert(info: "ValueInfoProto", example: ArrayLike) -> NDArray[Any]:
    """Convert an example to an input's type. Floats may be rounded, but integers must be exact."""
    from onnx import TensorProto, helper

    declared = info.type.tensor_type
    if declared.elem_type in (TensorProto.UNDEFINED, TensorProto.STRING):
        raise InputError("the model takes no tensor of numbers there, so it has no fixed size")
    dtype = helper.tensor_dtype_to_np_dtype(declared.elem_type)
    try:
        array = np.asarray(example)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"it isn't an array: {error}") from None
    if not np.can_cast(array.dtype, np.complex128 if dtype.kind == "c" else np.float64):
        raise InputError(f"it holds {array.dtype.name}, but the model takes {dtype.name}")
    if declared.HasField("shape") and array.ndim != len(declared.shape.dim):
        raise InputError(
            f"it has the shape {list(array.shape)}, but the model takes a tensor of rank "
            f"{len(declared.shape.dim)}"
        )
    with np.errstate(invalid="ignore"):
        converted = array.astype(dtype, order="C")
    if ("int" in dtype.name or dtype.kind == "b") and not np.array_equal(converted, array):
        raise InputError(f"it has values that the model's {dtype.name} can't hold")
    return converted
