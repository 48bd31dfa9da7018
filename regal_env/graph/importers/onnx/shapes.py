"""The choice among a tensor's inferred shape, the file's declared shape and the user's shape."""

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy

from onnx import GraphProto, ModelProto, TypeProto, ValueInfoProto

from regal_env.core.errors import InputError, did_you_mean, unknown_name, whole_number
from regal_env.graph.importers.onnx import inference
from regal_env.graph.importers.onnx.inference import Dims, as_shape, fixed_shape
from regal_env.graph.importers.onnx.protos import subgraphs
from regal_env.graph.importers.onnx.values import Shape, not_a_tensor

EXAMPLES_ADVICE = "give example inputs, as in inputs={name: array} or --inputs FILE.npz"


class ShapeResolver:
    """The shapes that an ONNX file declares, combined with the user's `dims` and `shapes` options.

    A declared shape can be stale, for example if a model is exported with a batch size of one and
    its input is made symbolic afterwards. A declaration is therefore used only where inference
    fails, and is checked against everything else that is known.
    """

    def __init__(
        self, model: ModelProto, dims: Mapping[str, int], shapes: Mapping[str, Sequence[int]]
    ) -> None:
        graphs = [model.graph, *subgraphs(model.graph.node)]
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
        self._chosen: dict[str, set[tuple[int, int]]] = {}
        """For each symbol in the model's inputs, its positions and chosen sizes: (axis, size)."""
        self._bind_inputs(model.graph.input)
        self._unverified: dict[str, Shape] = {}
        """The declared shapes that were used, but can't be trusted if the file has stale ones."""
        self._suspect: dict[str, Shape] = {}
        """The unverified shapes that seem to ignore a size that the user chose."""
        self._stale: dict[str, str] = {}
        """The evidence against each declared shape that has proved to be wrong."""

    def _bind_inputs(self, inputs: Sequence[ValueInfoProto]) -> None:
        """Record the input sizes that the user chose, and bind the symbols of given shapes."""
        for info in inputs:
            declared = inference.dims(info.type)
            actual = self._given.get(info.name, self._resolve(declared)) or ()
            if declared is None:
                declared = ["?"] * len(actual)
            if len(declared) != len(actual):
                self._is_resized = True
            for axis, (stated, size) in enumerate(zip(declared, actual, strict=False)):
                if isinstance(stated, int):
                    self._is_resized |= stated != size
                elif isinstance(size, int):
                    symbol = f"?{axis}={size}" if stated == "?" else stated
                    self._chosen.setdefault(symbol, set()).add((axis, size))
        for symbol, places in self._chosen.items():
            if len(sizes := {size for _, size in places}) == 1:
                self._dims[symbol] = sizes.pop()

    def copy(self) -> "ShapeResolver":
        """Return a copy that keeps its own record of which declared shapes may be out of date."""
        other = copy(self)
        other._unverified, other._suspect = dict(self._unverified), dict(self._suspect)
        other._stale = dict(self._stale)
        return other

    @contextmanager
    def within(self, graph: GraphProto) -> Iterator[None]:
        """Bring a graph's declarations into scope, since two branches may reuse a name."""
        self._declared = self._declared.new_child(_declarations(graph))
        try:
            yield
        finally:
            self._declared = self._declared.parents

    def input_shapes(self, inputs: Sequence[ValueInfoProto]) -> list[Shape]:
        """Return the shapes of the model's inputs, or raise an error that lists unbound symbols."""
        found, symbols = [], {}
        for info in inputs:
            if not info.type.HasField("tensor_type"):
                raise not_a_tensor("the input", info.name)
            sizes = self._given.get(info.name, self._resolve(inference.dims(info.type)))
            if sizes is None or "?" in sizes:
                raise InputError(f"the input {shape_advice(info.name, sizes)}")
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

    def output_shape(
        self, name: str, inferred: TypeProto, inputs: Mapping[str, Shape]
    ) -> Shape | None:
        """Return the shape of a node's output, or None if it can't be determined.

        The user's shape takes precedence, then the inferred shape, and then the file's declared
        shape, unless that is known to be stale.

        Args:
            name: The name of the output.
            inferred: The output's type according to shape inference, which may be incomplete.
            inputs: The shapes of the node's inputs, by name.
        """
        stated = inference.dims(self._declared.get(name, TypeProto()))
        declared, partial = self._resolve(stated), inference.dims(inferred)
        shape = self._given.get(name, fixed_shape(inferred))
        if shape is not None:
            if not _is_compatible(declared, shape):
                self._stale[name] = f"{name!r} is {list(shape)}, not the declared {declared}"
            return shape
        shape = as_shape(declared)
        if not (shape is not None and _is_compatible(partial, shape)) or self._is_resized:
            return None
        pairs = zip(stated or (), partial or ["?"] * len(shape), strict=True)
        if not any(isinstance(a, int) and isinstance(b, str) for a, b in pairs):
            return shape  # Each size was either inferred or given by the user.
        is_suspect = self._ignores_chosen_size(stated or (), shape, inputs)
        is_unverified = is_suspect or stated == declared
        if is_unverified and self._stale.keys() & inputs:
            return None
        if is_unverified and self._chosen:
            self._unverified[name] = shape
        if is_suspect:
            self._suspect[name] = shape
        return shape

    def _ignores_chosen_size(self, stated: Dims, shape: Shape, inputs: Mapping[str, Shape]) -> bool:
        """Return whether a declaration may hold an old value of a size that the user chose.

        Finding the size somewhere in the shape proves nothing, since a batch size or a sequence
        length often equals a number of channels. The declaration must use the size's symbol, or
        have the size on the same axis as a model input and as often as the node's inputs do.
        """
        symbolic = [size for dim, size in zip(stated, shape, strict=True) if isinstance(dim, str)]
        for symbol in self._chosen.keys() - set(stated):
            is_aligned = bool(self._chosen[symbol].intersection(enumerate(shape)))
            for _, size in self._chosen[symbol]:
                read = max((each.count(size) for each in inputs.values()), default=0)
                # Axes of size 1 are too common for their number to mean anything.
                is_matched = is_aligned and (size == 1 or shape.count(size) >= read)
                # A declaration with symbols was written for variable inputs, so it is suspected
                # only of ignoring sizes that the node reads.
                if not is_matched and (not symbolic or read > symbolic.count(size)):
                    return True
        return False

    def check_mismatch(self, mismatch: InputError) -> None:
        """Blame a shape mismatch on the file, if a shape that it declares may be out of date.

        The error isn't a `ShapeMismatchError`, so it can't rule out a valid branch of an If.
        """
        if self._suspect:
            raise _stale_error(mismatch, self._suspect)

    def assumptions(self) -> list[str]:
        """Return a warning about the declared shapes that were used and may be stale, if any.

        Raises:
            InputError: Such a shape was used, and another shape in the file has proved stale.
        """
        if self._stale and self._unverified:
            raise _stale_error(next(iter(self._stale.values())), self._suspect or self._unverified)
        if not self._suspect:
            return []
        return [
            f"the file's shapes of {', '.join(map(repr, self._suspect))} are used, though they "
            "don't follow the inputs' sizes and can't be inferred. If they are stale, give "
            f"shapes={{{next(iter(self._suspect))!r}: [...]}}, or {EXAMPLES_ADVICE}"
        ]

    def declared_dtype(self, name: str) -> int:
        """Return the element type that the file declares for a tensor, or 0 if there is none."""
        return self._declared.get(name, TypeProto()).tensor_type.elem_type

    def _resolve(self, sizes: Dims | None) -> Dims | None:
        if sizes is None:
            return None
        return [self._dims.get(size, size) if isinstance(size, str) else size for size in sizes]


def _stale_error(evidence: object, used: Mapping[str, Shape]) -> InputError:
    return InputError(
        f"the file's shapes are stale ({evidence}), and one that can't be inferred is needed: "
        f"{shape_advice(*next(iter(used.items())))}"
    )


def shape_advice(name: str, sizes: Dims | None) -> str:
    """Describe what is known of a tensor's shape, and the options that supply the rest."""
    has = "no known shape" if sizes is None else f"the shape [{', '.join(map(str, sizes))}]"
    return (
        f"{name!r} has {has}. To take every size from a run, {EXAMPLES_ADVICE}. Or give this "
        f"tensor's sizes, as in shapes={{{name!r}: [8, 100]}}, or --shape {name}=8x100 to "
        "`regal-env import`"
    )


def _is_compatible(sizes: Dims | None, shape: Shape) -> bool:
    return sizes is None or (
        len(sizes) == len(shape)
        and all(isinstance(a, str) or a == b for a, b in zip(sizes, shape, strict=True))
    )


def _declarations(graph: GraphProto) -> dict[str, TypeProto]:
    return {info.name: info.type for info in (*graph.value_info, *graph.output, *graph.input)}
