"""The shapes of an ONNX model's tensors: inferred, declared in the file, or given by the user."""

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from importlib.util import find_spec

import onnx
from onnx import GraphProto, ModelProto, NodeProto, TypeProto, ValueInfoProto

from regal_env.core.errors import InputError, did_you_mean, unknown_name, whole_number
from regal_env.graph.importers.onnx.values import Inputs, Shape, attributes_of, graphs_in, kind_of

EXAMPLES_ADVICE = "give example inputs, as in inputs={name: array} or --inputs FILE.npz"
_Sizes = Sequence[int | str]


class ShapeMismatchError(InputError):
    """An op can't run on inputs of these shapes, whatever their values."""


class Shapes:
    """The file's declarations, with the user's `dims` and `shapes` put in.

    A declaration can be stale, as when a model is exported with a batch of one and its input is
    made symbolic afterwards. So one is used only where inference fails, and is checked against
    everything else that is known.
    """

    def __init__(
        self, model: ModelProto, dims: Mapping[str, int], shapes: Mapping[str, Sequence[int]]
    ) -> None:
        graphs = list(graphs_in(model.graph))
        declared = [each for graph in graphs for each in _declarations(graph).items()]
        symbols = {dim.dim_param for _, known in declared for dim in known.tensor_type.shape.dim}
        for name in dims.keys() - symbols:
            raise unknown_name("symbolic dimension", name, sorted(symbols - {""}))
        tensors = {name for graph in graphs for node in graph.node for name in node.output}
        tensors.update(name for name, _ in declared)
        for name, shape in shapes.items():
            if name not in tensors:
                raise InputError(f"there is no tensor {name!r}.{did_you_mean(name, tensors)}")
            if not isinstance(shape, Sequence):
                raise InputError(f"the shape of {name!r} must be a list of sizes, not {shape!r}")
        self._dims = {name: whole_number(name, size, minimum=0) for name, size in dims.items()}
        self._given = {
            name: tuple(whole_number(f"a size of {name!r}", size, minimum=0) for size in shape)
            for name, shape in shapes.items()
        }
        self._declared: ChainMap[str, TypeProto] = ChainMap()
        self._is_resized = False
        self._chosen_sizes: set[int] = set()
        self._bind_inputs(model.graph.input)
        # Declarations that were used though they may be stale, and those that proved to be stale.
        self._doubted: dict[str, Shape] = {}
        self._disproved: dict[str, str] = {}

    def _bind_inputs(self, inputs: Sequence[ValueInfoProto]) -> None:
        """Note the sizes that the user chose. An input's given shape also sets its symbols."""
        bound: dict[str, set[int]] = {}
        for info in inputs:
            declared = _sizes(info.type)
            actual = self._given.get(info.name, self._resolve(declared)) or ()
            if declared is None:
                declared = ["?"] * len(actual)
            if len(declared) != len(actual):
                self._is_resized = True
            for stated, size in zip(declared, actual, strict=False):
                if isinstance(stated, int):
                    self._is_resized |= stated != size
                elif isinstance(size, int):
                    self._chosen_sizes.add(size)
                    bound.setdefault(stated, set()).add(size)
        bound.pop("?", None)
        self._dims.update({name: min(sizes) for name, sizes in bound.items() if len(sizes) == 1})

    def trial(self) -> "Shapes":
        """A copy whose findings about stale declarations don't affect this one."""
        trial = copy(self)
        trial._doubted, trial._disproved = dict(self._doubted), dict(self._disproved)
        return trial

    @contextmanager
    def within(self, graph: GraphProto) -> Iterator[None]:
        """Use this graph's declarations meanwhile. Two branches may use a name differently."""
        self._declared = self._declared.new_child(_declarations(graph))
        try:
            yield
        finally:
            self._declared = self._declared.parents

    def of_inputs(self, inputs: Sequence[ValueInfoProto]) -> list[Shape]:
        """Every symbolic dimension that is left open is reported at once."""
        found, symbols = [], {}
        for info in inputs:
            if not info.type.HasField("tensor_type"):
                raise InputError(f"the input {info.name!r} isn't a tensor, so it has no fixed size")
            sizes = self._given.get(info.name, self._resolve(_sizes(info.type)))
            if sizes is None or "?" in sizes:
                raise InputError(f"the input {_advice(info.name, sizes)}")
            symbols.update({size: info.name for size in sizes if isinstance(size, str)})
            found.append(tuple(size for size in sizes if isinstance(size, int)))
        if symbols:
            listed = ", ".join(f"{symbol!r} (in {name!r})" for symbol, name in symbols.items())
            raise InputError(
                f"these dimensions are symbolic: {listed}. Give their sizes, as in "
                f"dims={dict.fromkeys(symbols, 8)}, or --dim {next(iter(symbols))}=8 to "
                f"`regal-env import`; or {EXAMPLES_ADVICE}"
            )
        return found

    def of_output(
        self, name: str, inferred: TypeProto, inputs: Mapping[str, Shape]
    ) -> Shape | None:
        """The user's shape, or else the inferred one, or else the file's unless it is stale.

        Args:
            name: The name of a node's output.
            inferred: What inference found out about it.
            inputs: The shapes of the node's inputs, by name.
        """
        stated = _sizes(self._declared.get(name, TypeProto()))
        declared = self._resolve(stated)
        shape = self._given.get(name, fixed_shape(inferred))
        if shape is not None:
            if declared is not None and not _agree(declared, shape):
                self._disproved[name] = f"{name!r} is {list(shape)}, not the declared {declared}"
            return shape
        shape = _fixed(declared)
        if shape is None or self._is_resized or not _agree(_sizes(inferred), shape):
            return None
        found = _sizes(inferred) or ["?"] * len(shape)
        if not any(
            isinstance(a, int) and isinstance(b, str)
            for a, b in zip(stated or (), found, strict=True)
        ):
            return shape  # Each size is either inferred or the user's.
        has_symbols = stated != declared
        lost = self._chosen_sizes - set(shape)
        if has_symbols:  # It follows some sizes, and is doubted only for those that the op reads.
            lost &= {size for each in inputs.values() for size in each}
        if self._disproved.keys() & inputs and (lost or not has_symbols):
            return None
        if lost:
            self._doubted[name] = shape
        return shape

    def assumptions(self) -> list[str]:
        """Warn of declared shapes that may be stale, or refuse them if others in the file are."""
        if not self._doubted:
            return []
        name, shape = next(iter(self._doubted.items()))
        if self._disproved:
            raise InputError(
                f"the file's shapes are stale ({next(iter(self._disproved.values()))}), and one "
                f"that can't be inferred is needed: {_advice(name, shape)}"
            )
        return [
            f"the file's shapes of {', '.join(map(repr, self._doubted))} are used, though they "
            "don't follow the inputs' sizes and can't be inferred. If they are stale, give "
            f"shapes={{{name!r}: [...]}}, or {EXAMPLES_ADVICE}"
        ]

    def declared_dtype(self, name: str) -> int:
        return self._declared.get(name, TypeProto()).tensor_type.elem_type

    def _resolve(self, sizes: _Sizes | None) -> _Sizes | None:
        if sizes is None:
            return None
        return [self._dims.get(size, size) if isinstance(size, str) else size for size in sizes]


def shape_advice(name: str, inferred: TypeProto) -> str:
    """What is known of a tensor's shape, and the options that give the rest."""
    return _advice(name, _sizes(inferred))


def _advice(name: str, sizes: _Sizes | None) -> str:
    has = "no known shape" if sizes is None else f"the shape [{', '.join(map(str, sizes))}]"
    return (
        f"{name!r} has {has}. To take every size from a run, {EXAMPLES_ADVICE}. Or give this "
        f"tensor's sizes, as in shapes={{{name!r}: [8, 100]}}, or --shape {name}=8x100 to "
        "`regal-env import`"
    )


def fixed_shape(known: TypeProto) -> Shape | None:
    """The shape, if every size in it is a number."""
    return _fixed(_sizes(known))


def _fixed(sizes: _Sizes | None) -> Shape | None:
    if sizes is None or not all(isinstance(size, int) for size in sizes):
        return None
    return tuple(map(int, sizes))


def _agree(sizes: _Sizes | None, shape: Shape) -> bool:
    return sizes is None or (
        len(sizes) == len(shape)
        and all(isinstance(a, str) or a == b for a, b in zip(sizes, shape, strict=True))
    )


def _sizes(known: TypeProto) -> _Sizes | None:
    if not known.tensor_type.HasField("shape"):
        return None
    return [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or "?"
        for dim in known.tensor_type.shape.dim
    ]


def _declarations(graph: GraphProto) -> dict[str, TypeProto]:
    return {info.name: info.type for info in (*graph.value_info, *graph.output, *graph.input)}


def check_channels(node: NodeProto, inputs: Inputs) -> None:
    """Refuse weights that don't match the input's channels, which ONNX's inference may overlook."""
    if len(inputs) < 2 or not (inputs[0] and inputs[1]):
        return
    data, weights, attributes = inputs[0].shape, inputs[1].shape, attributes_of(node)
    if min(len(data), len(weights)) < 2:
        return
    match kind_of(node):
        case "Conv" | "ConvInteger":
            fits = data[1] == weights[1] * attributes.get("group", 1)
        case "ConvTranspose":
            fits = data[1] == weights[0]
        case "Gemm":
            fits = data[1 - attributes.get("transA", 0)] == weights[attributes.get("transB", 0)]
        case "RNN" | "GRU" | "LSTM":
            fits = data[-1] == weights[-1]
        case _:
            fits = True
    if not fits:
        raise ShapeMismatchError(f"its input {list(data)} doesn't suit its weights {list(weights)}")


def _with_component_axis(single: ModelProto) -> ModelProto:
    """PyTorch exports, and ONNX Runtime accepts, a real signal without its last axis of size 1."""
    standard = ModelProto()
    standard.CopyFrom(single)
    for info in standard.graph.input:
        dims = info.type.tensor_type.shape.dim
        if info.name == standard.graph.node[0].input[0] and len(dims) == 2:
            dims.add(dim_value=1)
    return standard


def infer(single: ModelProto) -> dict[str, TypeProto]:
    """The types of the outputs of a model of one node. Those of an unknown op are empty."""
    [node] = single.graph.node
    if kind_of(node) == "STFT":
        single = _with_component_axis(single)
    try:
        inferred = onnx.shape_inference.infer_shapes(single, strict_mode=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise ShapeMismatchError(f"its inputs don't suit it: {str(error).strip()}") from None
    types = {output.name: output.type for output in inferred.graph.output}
    for name, known in types.items():
        if any(dim.dim_value < 0 for dim in known.tensor_type.shape.dim):
            raise ShapeMismatchError(f"its inputs don't suit it: {name!r} gets a negative size")
    is_runtime_op = node.domain.startswith("com.microsoft") or not (
        node.domain or onnx.defs.has(node.op_type)
    )
    if is_runtime_op and find_spec("onnxruntime"):
        from regal_env.graph.importers.onnx.runtime import infer_in_runtime

        types.update(infer_in_runtime(single))
    return types
