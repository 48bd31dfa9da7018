"""Puts a model's graph together as an importer walks through the model."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar

from regal_env.graph.graph import Graph, Op, Tensor

T = TypeVar("T")


class EstimateWarning(UserWarning):
    """An importer lacked a formula for an op, or had to assume what a run's data decide."""


class GraphBuilder:
    """Ops in the order that they run. Until `finish`, an op's id is its position."""

    def __init__(self) -> None:
        self.unknown_ops: Counter[str] = Counter()
        self.assumptions: list[str] = []
        self.waits_for: list[int] = []
        """The control inputs of each op that is added."""
        self._ops: list[Op] = []
        self._sources: list[int] = []
        self._follows: dict[int, list[int]] = {}

    def __len__(self) -> int:
        return len(self._ops)

    def add_input(self, name: str, size: int) -> Tensor:
        return self._add_source(Op(len(self), name, output_sizes=(size,)))

    def add_weight(self, name: str, size: int) -> Tensor:
        """In the form of the cost model's rule 8."""
        return self._add_source(Op(len(self), name, output_sizes=(0,), persistent_memory=size))

    def _add_source(self, op: Op) -> Tensor:
        self._ops.append(op)
        self._sources.append(op.id)
        return Tensor(op.id)

    def add_op(
        self, name: str, cost: int, inputs: Iterable[Tensor], sizes: Sequence[int]
    ) -> list[Tensor]:
        """Add an op, and return its outputs."""
        distinct, controls = tuple(dict.fromkeys(inputs)), tuple(dict.fromkeys(self.waits_for))
        op = Op(len(self), name, cost, distinct, controls, tuple(sizes))
        self._ops.append(op)
        return [Tensor(op.id, port) for port in range(len(sizes))]

    def order(self, op: int, earlier: Iterable[int]) -> None:
        """Make an op wait for those of the `earlier` ops that `finish` keeps.

        Unlike `waits_for`, this doesn't keep an op that leads to no output.
        """
        self._follows.setdefault(op, []).extend(earlier)

    @contextmanager
    def after(self, tensor: Tensor | None) -> Iterator[None]:
        """Ops that are added meanwhile wait until this tensor has been made."""
        earlier = list(self.waits_for)
        self.waits_for += [] if tensor is None else [tensor.producer]
        yield
        self.waits_for = earlier

    def costlier_branch(
        self, name: str, condition: Tensor | None, branches: Iterable[Callable[[], T]]
    ) -> T:
        """Add every branch, and return the costliest one's result. `finish` drops the rest."""
        self.assumptions.append(f"{name} branches on its data; the costlier branch is imported")
        results = []
        with self.after(condition):
            for branch in branches:
                start = len(self)
                result = branch()
                results.append((sum(op.costs[0] for op in self._ops[start:]), result))
        return max(results, key=lambda pair: pair[0])[1]

    def finish(self, outputs: Iterable[Tensor], name: str) -> Graph:
        """The graph of the inputs, the weights, and the ops that lead to `outputs`."""
        final = self._make_final(outputs)
        needed = {*final, *self._sources}
        for op in reversed(self._ops):
            if op.id in needed:
                needed.update(op.predecessors)
        kept = [op for op in self._ops if op.id in needed]
        new_id = {op.id: index for index, op in enumerate(kept)}
        ops = tuple(
            replace(
                op,
                id=new_id[op.id],
                name=unique,
                inputs=tuple(Tensor(new_id[producer], port) for producer, port in op.inputs),
                control_inputs=tuple(new_id[control] for control in self._controls(op, needed)),
                is_final=op.id in final,
            )
            for op, unique in zip(kept, _unique([op.name for op in kept]), strict=True)
        )
        self._warn(name)
        return Graph(ops, name)

    def _controls(self, op: Op, kept: set[int]) -> list[int]:
        """An op's control inputs, with the orderings that its other edges don't already give."""
        added = kept.intersection(self._follows.get(op.id, ())).difference(op.predecessors)
        return [*op.control_inputs, *sorted(added)]

    def _make_final(self, outputs: Iterable[Tensor]) -> set[int]:
        """The ids of ops whose outputs are all to be kept.

        A final op keeps all that it makes. Where only a part is wanted, such as a layer norm's
        small gradients beside its large one, a free op takes that part over.
        """
        by_producer: dict[int, list[Tensor]] = {}
        for tensor in sorted(set(outputs)):
            by_producer.setdefault(tensor.producer, []).append(tensor)
        self.waits_for = []
        final = set()
        for producer, wanted in by_producer.items():
            op = self._ops[producer]
            sizes = [op.output_sizes[port] for _, port in wanted]
            if sum(sizes) < sum(op.output_sizes):
                producer = self.add_op(f"{op.name}.keep", 0, wanted, sizes)[0].producer
            final.add(producer)
        return final

    def _warn(self, name: str) -> None:
        messages = list(dict.fromkeys(self.assumptions))
        if self.unknown_ops:
            listed = ", ".join(f"{op} ({count})" for op, count in self.unknown_ops.most_common())
            messages.append(
                f"these ops have no formula, and are costed by their bytes alone: {listed}. "
                "Timing the ops would measure them"
            )
        for message in messages:
            warnings.warn(f"{name}: {message}", EstimateWarning, stacklevel=4)


def _unique(names: Sequence[str]) -> Iterator[str]:
    """Repeats get `_1`, `_2` and so on, skipping names that are in use."""
    taken = set(names)
    repeats: dict[str, int] = {}
    for name in names:
        unique = name
        while name in repeats and unique in taken:
            repeats[name] += 1
            unique = f"{name}_{repeats[name]}"
        repeats.setdefault(name, 0)
        taken.add(unique)
        yield unique
