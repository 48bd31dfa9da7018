"""Random networks with many parallel branches, of which the real training graphs have few."""

import math
from dataclasses import replace

import numpy as np

from regal_env import Graph, Op, Tensor

_MAX_BRANCHES, _MAX_BRANCH_OPS = 16, 24


def random_wide_network(rng: np.random.Generator) -> Graph:
    """Draw an inference or a training step of blocks of branches, with costs in microseconds."""
    builder, is_training = _NetworkBuilder(rng), rng.random() < 0.5
    ops = rng.integers(40, 110) * (1 if is_training else 2)
    recent = [builder.add_input()]
    while len(builder.ops) < ops:
        recent = builder.add_block(recent)
    loss = builder.add_op(recent, 4, has_weight=False)
    if is_training:
        builder.add_backward_pass(loss)
    else:
        builder.ops[loss] = replace(builder.ops[loss], is_final=True)
    return Graph(tuple(builder.ops))


class _NetworkBuilder:
    """Appends ops of one output each, whose ids are their positions."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.ops: list[Op] = []
        self._rng = rng
        self._size = self._log_uniform(3e4, 3e7)
        self._weight_ratio = self._log_uniform(0.02, 4)
        self._intensity = self._log_uniform(2, 60)
        self._spread = rng.uniform(0.1, 1.0)

    def _log_uniform(self, low: float, high: float) -> float:
        return math.exp(self._rng.uniform(math.log(low), math.log(high)))

    def _noise(self) -> float:
        return float(self._rng.lognormal(0, self._spread))

    def _size_of(self, op: int) -> int:
        return self.ops[op].output_sizes[0] or self.ops[op].persistent_memory

    def _append(self, inputs: list[int], size: float, cost: float, **fields: object) -> int:
        tensors = tuple(map(Tensor, dict.fromkeys(inputs)))
        op = Op(len(self.ops), cost=cost, inputs=tensors, output_sizes=(int(size),))
        self.ops.append(replace(op, **fields))  # type: ignore[arg-type]
        return op.id

    def add_input(self) -> int:
        return self._append([], self._size * self._noise(), 0.0)

    def add_op(self, inputs: list[int], size: float, has_weight: bool) -> int:
        """Append an op that is bound by memory traffic or, with a weight, by arithmetic."""
        cost = (sum(map(self._size_of, inputs)) + size) / 8e5
        if has_weight:
            weight = int(self._size * self._weight_ratio * self._noise()) + 1
            inputs = [*inputs, self._append([], 0, 0.0, persistent_memory=weight)]
            cost *= self._intensity * self._noise()
        return self._append(inputs, size, cost + 4)

    def add_block(self, sources: list[int]) -> list[int]:
        """Append parallel branches that read the sources, and return the next block's sources."""
        rng = self._rng
        branches = int(self._log_uniform(1, _MAX_BRANCHES))
        length = self._log_uniform(1, max(_MAX_BRANCH_OPS / branches, 3))
        ends: list[int] = []
        scale = self._noise()
        for _ in range(branches):
            last = self.add_input() if rng.random() < 0.1 else int(rng.choice(sources))
            for position in range(max(round(length * self._noise() ** 0.5), 1)):
                has_weight = position == 0 or rng.random() < 0.35
                size = self._size * scale * self._noise() if has_weight else self._size_of(last)
                earlier = [int(rng.choice(ends))] if ends and rng.random() < 0.05 else []
                last = self.add_op([last, *earlier], size, has_weight)
            ends.append(last)
        # The branches and the sources are combined by one op, or by several that each read some.
        pending = [
            *ends,
            *(each for each in sources if rng.random() < 0.4 or self._is_unread(each)),
        ]
        outputs = min(int(rng.choice([1, 1, 2, 3, 4])), len(pending))
        groups = np.array_split(rng.permutation(pending), outputs)
        return [self._combine(group.tolist()) for group in groups]

    def _is_unread(self, op: int) -> bool:
        return not any(Tensor(op) in each.inputs for each in self.ops[op + 1 :])

    def _combine(self, inputs: list[int]) -> int:
        """Concatenate tensors, or add them up one at a time."""
        if self._rng.random() < 0.5:
            size = min(sum(map(self._size_of, inputs)), 4 * self._size)
            return self.add_op(inputs, size, has_weight=False)
        total = inputs[0]
        for each in inputs[1:]:
            total = self.add_op([total, each], self._size_of(total), has_weight=False)
        return total

    def add_backward_pass(self, loss: int) -> None:
        """Append the gradient of every op's inputs, in reverse order, as autograd does."""
        gradients = {loss: loss}
        for op in reversed(self.ops.copy()):
            producers = [tensor.producer for tensor in op.inputs]
            has_weight = any(self.ops[each].persistent_memory for each in producers)
            for producer in producers:
                is_weight = self.ops[producer].persistent_memory > 0
                if not (is_weight or self.ops[producer].inputs):
                    continue
                others = [each for each in producers if each != producer]
                saved = others if has_weight else [producer] * (self._rng.random() < 0.5)
                size, cost = self._size_of(producer), np.mean(op.cost).item()
                cost = cost if has_weight else 4 + (cost - 4) / len(producers)
                inputs = [gradients[op.id], *saved]
                gradient = self._append(inputs, size, cost, backward=True, is_final=is_weight)
                if producer in gradients:
                    inputs = [gradients[producer], gradient]
                    gradient = self._append(inputs, size, 4 + size / 3e5, backward=True)
                gradients[producer] = gradient
