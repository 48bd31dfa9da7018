"""The execution of single ONNX nodes in ONNX Runtime, on the CPU."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnxruntime
from onnx import ModelProto, NodeProto, TensorProto, TypeProto, helper

from regal_env.core.errors import InputError
from regal_env.graph.importers.onnx import values
from regal_env.graph.importers.onnx.protos import op_type
from regal_env.graph.importers.onnx.values import Array, Inputs

_RANDOM = (
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
    *("Bernoulli", "Multinomial"),
)


@contextmanager
def runtime_errors(failure: str) -> Iterator[None]:
    """Convert any ONNX Runtime error to an `InputError` whose message starts with `failure`."""
    try:
        yield
    except Exception as error:  # ONNX Runtime's errors have no base class of their own.
        raise InputError(f"{failure}: {str(error).strip()}") from error


def open_session(single: ModelProto, *, threads: int = 0) -> Any:
    """Return an inference session for a single-node model. `threads=0` uses one thread per core."""
    options = onnxruntime.SessionOptions()
    # Graph optimization would fold a constant node, and add layout conversions to a convolution.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(
        single.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def infer_in_runtime(single: ModelProto) -> dict[str, TypeProto]:
    """Return the output types of an op that only ONNX Runtime defines, or `{}` if it is unknown."""
    try:
        outputs = open_session(single, threads=1).get_outputs()
    except Exception:  # ONNX Runtime's errors have no base class of their own.
        return {}
    # ONNX Runtime reports an empty shape both for a scalar and for an unknown rank.
    return {
        output.name: helper.make_tensor_type_proto(_element_type(output.type), output.shape or None)
        for output in outputs
    }


def run_node(
    model: ModelProto, node: NodeProto, inputs: Inputs, inferred: Mapping[str, TypeProto], seed: int
) -> dict[str, Array]:
    """Run a node whose input elements are all known, and return its output arrays by name.

    A random op that has no seed attribute is given `seed`, so that an import is reproducible.
    """
    given = values.named_inputs(node, inputs).items()
    arrays = {name: v.example for name, v in given if v.content is None and v.example is not None}
    # ONNX Runtime exchanges only NumPy's own types with Python. Others, such as bfloat16, go in as
    # initializers and come out as float32, which holds each of their values exactly.
    stored = {name: array for name, array in arrays.items() if not _is_native(array.dtype)}
    single = values.node_model(model, node, inputs, stored)
    # Dropout is random, and has a seed, only in the opsets that give it an input for training.
    is_random = op_type(node) in _RANDOM or (op_type(node) == "Dropout" and len(inputs) > 2)
    if is_random and all(each.name != "seed" for each in node.attribute):
        typed_seed = seed if node.op_type == "Dropout" else float(seed)
        single.graph.node[0].attribute.append(helper.make_attribute("seed", typed_seed))
    names, narrow = [output.name for output in single.graph.output], {}
    for name, output in zip(names, single.graph.output, strict=True):
        element_type = inferred[name].tensor_type.elem_type or TensorProto.FLOAT
        dtype = helper.tensor_dtype_to_np_dtype(element_type)
        if not _is_native(dtype):
            narrow[name], output.name = dtype, f"{name}/as_float"
            cast = helper.make_node("Cast", [name], [output.name], to=TensorProto.FLOAT)
            single.graph.node.append(cast)
    feeds = {name: array for name, array in arrays.items() if name not in stored}
    with runtime_errors("ONNX Runtime can't run it on the example inputs"):
        results = open_session(single, threads=1).run(None, feeds)
    outputs = {}
    for name, result in zip(names, results, strict=True):
        if not isinstance(result, np.ndarray):
            raise values.not_a_tensor("its output", name)
        outputs[name] = result.astype(narrow[name]) if name in narrow else result
    return outputs


def _is_native(dtype: np.dtype[Any]) -> bool:
    return dtype.type.__module__ == "numpy"


def _element_type(described: str) -> int:
    """Return the ONNX element type for an ONNX Runtime type name such as `tensor(float)`."""
    name = described.removeprefix("tensor(").removesuffix(")").upper()
    return dict(TensorProto.DataType.items()).get(name, TensorProto.UNDEFINED)
