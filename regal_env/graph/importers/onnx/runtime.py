"""Runs ONNX nodes one at a time in ONNX Runtime, on the CPU."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnxruntime
from onnx import ModelProto, NodeProto, TensorProto, TypeProto, helper

from regal_env.core.errors import InputError
from regal_env.graph.importers.onnx.values import Array, Inputs, kind_of, node_model

_RANDOM = (
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
    *("Bernoulli", "Multinomial"),
)


@contextmanager
def runtime_errors(failure: str) -> Iterator[None]:
    """Turn an error of ONNX Runtime's into an `InputError` that starts with `failure`."""
    try:
        yield
    except Exception as error:  # ONNX Runtime's errors have no base class of their own.
        raise InputError(f"{failure}: {str(error).strip()}") from error


def open_session(single: ModelProto, *, threads: int = 0) -> Any:
    """A session for a model of one node. With `threads=0`, it has a thread for each core."""
    options = onnxruntime.SessionOptions()
    # Optimizing would fold a node of constants, and wrap a convolution in changes of layout.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(
        single.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def infer_in_runtime(single: ModelProto) -> dict[str, TypeProto]:
    """The output types of an op that only ONNX Runtime defines; none if it can't load the op."""
    try:
        with runtime_errors("ONNX Runtime can't load it"):
            outputs = open_session(single, threads=1).get_outputs()
    except InputError:
        return {}
    # It gives the same empty list for a scalar and for an unknown rank.
    return {
        output.name: helper.make_tensor_type_proto(_element_type(output.type), output.shape or None)
        for output in outputs
    }


def run_node(
    model: ModelProto, node: NodeProto, inputs: Inputs, inferred: Mapping[str, TypeProto], seed: int
) -> dict[str, Array]:
    """The outputs of a node whose inputs all have data.

    A random op without a seed of its own gets `seed`, so that an import can be repeated.
    """
    arrays = {
        name: value.data
        for name, value in zip(node.input, inputs, strict=True)
        if value and value.content is None and value.data is not None
    }
    # ONNX Runtime exchanges only NumPy's own types with Python. Others, such as bfloat16, go in as
    # initializers and come out as float32, which holds each of their values exactly.
    stored = {name: array for name, array in arrays.items() if not _is_native(array.dtype)}
    single = node_model(model, node, inputs, stored)
    # Dropout is random, and has a seed, only in the opsets that give it an input for training.
    is_random = kind_of(node) in _RANDOM or (kind_of(node) == "Dropout" and len(inputs) > 2)
    if is_random and all(each.name != "seed" for each in node.attribute):
        typed_seed = seed if node.op_type == "Dropout" else float(seed)
        single.graph.node[0].attribute.append(helper.make_attribute("seed", typed_seed))
    names, narrow = [output.name for output in single.graph.output], {}
    for name, output in zip(names, single.graph.output, strict=True):
        dtype = helper.tensor_dtype_to_np_dtype(
            inferred[name].tensor_type.elem_type or TensorProto.FLOAT
        )
        if not _is_native(dtype):
            narrow[name], output.name = dtype, f"{name}/as_float"
            cast = helper.make_node("Cast", [name], [output.name], to=TensorProto.FLOAT)
            single.graph.node.append(cast)
    feeds = {name: array for name, array in arrays.items() if name not in stored}
    with runtime_errors("ONNX Runtime can't run it on the example inputs"):
        results = open_session(single, threads=1).run(None, feeds)
    for name, result in zip(names, results, strict=True):
        if not isinstance(result, np.ndarray):
            raise InputError(f"its output {name!r} isn't a tensor, so it has no fixed size")
    return {
        name: result.astype(narrow[name]) if name in narrow else result
        for name, result in zip(names, results, strict=True)
    }


def _is_native(dtype: np.dtype[Any]) -> bool:
    return dtype.type.__module__ == "numpy"


def _element_type(described: str) -> int:
    """From a text such as `tensor(float)`."""
    name = described.removeprefix("tensor(").removesuffix(")").upper()
    return dict(TensorProto.DataType.items()).get(name, TensorProto.UNDEFINED)
