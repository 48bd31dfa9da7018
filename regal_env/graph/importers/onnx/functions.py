"""The inlining of an ONNX model's local functions."""

from copy import deepcopy

from onnx import FunctionProto, ModelProto, checker, defs, inliner, shape_inference

from regal_env.core.errors import InputError
from regal_env.graph.importers.onnx.protos import nested_nodes

_HIDDEN = "hidden call to "


def inline_functions(model: ModelProto) -> ModelProto:
    """Return a model in which every function call is replaced by its body. `model` isn't modified.

    ONNX's inliner skips a function that imports a different opset from the model's. The standard
    allows such a function if each of its ops has the same definition in both opsets, and in that
    case the function is simply given the model's opset. Any other function goes through ONNX's
    version converter.
    """
    if not model.functions:
        return model
    aligned = deepcopy(model)
    _align_opsets(aligned)
    try:
        inlined = inliner.inline_local_functions(aligned)
        _restore_functions(inlined, aligned)
        # The converter needs the types at each call, which are known one level of calls at a time.
        for _ in model.functions:
            if not _called_functions(inlined):
                break
            inlined = _convert_outermost_calls(inlined)
    except (RuntimeError, checker.ValidationError, shape_inference.InferenceError) as error:
        raise InputError(
            f"its functions can't be inlined at its own opset: {str(error).strip()}. "
            "Export it with one opset throughout"
        ) from None
    if called := _called_functions(inlined):
        raise InputError(f"its function {called[0]!r} can't be inlined at the model's own opset")
    return inlined


def _align_opsets(model: ModelProto) -> None:
    versions = {_domain(opset.domain): opset.version for opset in model.opset_import}
    for function in model.functions:
        for opset in function.opset_import:
            domain = _domain(opset.domain)
            if domain not in versions:
                versions[domain] = opset.version
                model.opset_import.append(opset)
            elif _has_same_schemas(function, domain, opset.version, versions[domain]):
                opset.version = versions[domain]


def _has_same_schemas(function: FunctionProto, domain: str, first: int, second: int) -> bool:
    def since(op_type: str, version: int) -> int | None:
        has_schema = defs.has(op_type, version, domain)
        return defs.get_schema(op_type, version, domain).since_version if has_schema else None

    return all(
        since(node.op_type, first) == since(node.op_type, second)
        for node in nested_nodes(function.node)
        if _domain(node.domain) == domain
    )


def _convert_outermost_calls(model: ModelProto) -> ModelProto:
    """Inline the top-level calls, converting each function to the model's opset.

    Nested calls are temporarily renamed to hide them, because their types aren't known yet.
    """
    typed = shape_inference.infer_shapes(model)
    functions = {(function.domain, function.name) for function in model.functions}
    for function in typed.functions:
        for node in nested_nodes(function.node):
            if (node.domain, node.op_type) in functions:
                node.op_type = _HIDDEN + node.op_type
    inlined = inliner.inline_local_functions(typed, convert_version=True)
    for node in nested_nodes(inlined.graph.node):
        node.op_type = node.op_type.removeprefix(_HIDDEN)
    _restore_functions(inlined, model)
    return inlined


def _restore_functions(inlined: ModelProto, original: ModelProto) -> None:
    """Put back the functions that the inliner removed, since nested calls may still need them."""
    del inlined.functions[:]
    inlined.functions.extend(original.functions)


def _called_functions(model: ModelProto) -> list[str]:
    functions = {(function.domain, function.name) for function in model.functions}
    nodes = nested_nodes(model.graph.node)
    return [node.op_type for node in nodes if (node.domain, node.op_type) in functions]


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name
