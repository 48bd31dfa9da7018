"""The `training-v1` suite: the forward and backward passes of random residual networks.

The suite is stored as seeds, so this module's output must never change. It uses only `RandomState`
and PCG64, whose streams NumPy guarantees to be stable, and integer arithmetic.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from numpy.random import PCG64, RandomState

from regal_env.graph.graph import Graph, Op, Tensor
from regal_env.graph.suites.seeded import SeededSuite
from regal_env.graph.suites.suite import Size

NAME = "training-v1"
SPLIT_SIZES = {"train": 2_000, "validation": 200, "test": 200}
SIZE = Size(ops=172, tensors=172, edges=252)
"""The largest op, tensor and edge counts of the suite's graphs."""

_MIN_LAYERS, _MAX_LAYERS = 36, 64
_WIDTHS = (512, 768, 1024, 1536, 2048)
_BYTES_PER_COST = 64


class TrainingSuite(SeededSuite):
    """Training steps of random residual networks, whose activations take most of the memory."""

    splits = tuple(SPLIT_SIZES)
    suite_name, split_sizes, max_size = NAME, SPLIT_SIZES, SIZE

    def _load(self, index: int) -> Graph:
        network = _RandomNetwork(RandomState(PCG64((index, 1 + self.splits.index(self.split)))))
        network.add_backward_pass(network.add_forward_pass())
        return Graph(tuple(network.ops), f"{self.name}/{index}")


class _Layer(NamedTuple):
    kind: str
    op: int


class _RandomNetwork:
    """A builder of one training step. Every op has one output, which shares the op's id."""

    def __init__(self, rng: RandomState) -> None:
        self.ops: list[Op] = []
        self._layers: list[_Layer] = []
        self._rng = rng

    def _between(self, low: int, high: int) -> int:
        return low + int(self._rng.random_sample() * (high - low + 1))

    def _width(self) -> int:
        return _WIDTHS[self._between(0, len(_WIDTHS) - 1)]

    def _size(self, op: int) -> int:
        return self.ops[op].output_sizes[0]

    def _add(
        self, name: str, cost: int, inputs: Sequence[int], size: int, *, is_final: bool = False
    ) -> int:
        index, tensors = len(self.ops), tuple(map(Tensor, inputs))
        self.ops.append(Op(index, f"{name}{index}", cost, tensors, (), (size,), is_final=is_final))
        return index

    def _add_layer(self, kind: str, inputs: Sequence[int], size: int) -> int:
        """Add a forward op, whose cost is its memory traffic times its arithmetic intensity."""
        intensity = self._between(2, 16) if kind == "linear" else self._between(1, 2)
        cost = intensity * (size + sum(map(self._size, inputs))) // _BYTES_PER_COST
        self._layers.append(_Layer(kind, self._add(kind, cost, inputs, size)))
        return self._layers[-1].op

    def _add_block(self, source: int) -> int:
        """Add one or two linear layers with their activations, and often a residual connection."""
        is_residual, last = self._between(0, 2) > 0, source
        for _ in range(self._between(1, 2)):
            last = self._add_layer("linear", [last], self._width())
            if self._between(0, 1):
                last = self._add_layer("norm", [last], self._size(last))
            last = self._add_layer(("relu", "gelu")[self._between(0, 1)], [last], self._size(last))
        if is_residual:
            last = self._add_layer("linear", [last], self._size(source))
            last = self._add_layer("add", [last, source], self._size(source))
        return last

    def add_forward_pass(self) -> int:
        """Add the input and the layers, and return the last op."""
        last, count = (
            self._add("input", 0, [], self._width()),
            self._between(_MIN_LAYERS, _MAX_LAYERS),
        )
        while len(self._layers) < count:
            last = self._add_block(last)
        return last

    def add_backward_pass(self, output: int) -> None:
        """Add the loss, and the ops of reverse-mode differentiation."""
        gradients: defaultdict[int, list[int]] = defaultdict(list)
        size = self._size(output)
        gradients[output].append(self._add("loss", 2 * size // _BYTES_PER_COST, [output], size))
        for kind, op in reversed(self._layers):
            parts, size, cost = gradients[op], self._size(op), int(self.ops[op].costs[0])
            gradient = parts[0]
            if len(parts) > 1:
                gradient = self._add("sum", 3 * size // _BYTES_PER_COST, parts, size)
            sources = [tensor.producer for tensor in self.ops[op].inputs]
            if kind == "linear":
                self._add("weight_grad", cost, [gradient, *sources], size // 16, is_final=True)
            if kind != "add" and sources != [0]:
                saved = {"linear": [], "relu": [op]}.get(kind, sources)
                gradient = self._add(
                    f"{kind}_grad", cost, [gradient, *saved], self._size(sources[0])
                )
            for source in sources:
                gradients[source].append(gradient)
