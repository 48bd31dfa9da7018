"""The incremental construction of a graph, which the ONNX and PyTorch importers share."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar

from regal_env.graph.graph import Graph, Op, Tensor
from regal_env.graph.importers.roofline import Roofline

T = TypeVar("T")


class EstimateWarning(UserWarning):
    """A warning that the costs, sizes or structure of an imported graph may be inaccurate.

    An importer gives it if it has no FLOP formula for an op, if it must assume something that
    depends on the data, such as a branch or a shape, if `torch.export` discards part of a backward
    pass, or if ops were timed on a busy machine.
    """


class GraphBuilder:
    """A list of ops in execution order. Until `finish` renumbers them, an op's id is its index."""

    def __init__(self) -> None:
        self._unknown_ops: Counter[str] = Counter()
        self.assumptions: list[str] = []
        """The messages that `finish` issues as warnings."""
        self.waits_for: list[int] = []
        """The ids of the ops that every newly added op gets as control inputs."""
        self._ops: list[Op] = []
        self._sources: list[int] = []
        self._orderings: dict[int, list[int]] = {}

    def __len__(self) -> int:
        return len(self._ops)

    def add_input(self, name: str, size: int) -> Tensor:
        """Add a model input of `size` bytes as a zero-cost op, and return its tensor."""
        return self._add_source(Op(len(self), name, output_sizes=(size,)))

    def add_weight(self, name: str, size: int) -> Tensor:
        """Add a weight as an op with `size` bytes of persistent memory, and return its tensor."""
        return self._add_source(Op(len(self), name, output_sizes=(0,), persistent_memory=size))

    def _add_source(self, op: Op) -> Tensor:
        self._ops.append(op)
        self._sources.append(op.id)
        return Tensor(op.id)

    def add_op(
        self, name: str, cost: int, inputs: Iterable[Tensor], sizes: Sequence[int]
    ) -> list[Tensor]:
        """Add an op with outputs of these `sizes` in bytes, and return its output tensors."""
        distinct, controls = tuple(dict.fromkeys(inputs)), tuple(dict.fromkeys(self.waits_for))
        op = Op(len(self), name, cost, distinct, controls, tuple(sizes))
        self._ops.append(op)
        return [Tensor(op.id, port) for port in range(len(sizes))]

    def add_ordering(self, op: int, earlier: Iterable[int]) -> None:
        """Make an op run after the `earlier` ops, if they remain in the finished graph.

        Unlike `waits_for`, this doesn't prevent an unused op from being removed.
        """
        self._orderings.setdefault(op, []).extend(earlier)

    @contextmanager
    def after(self, *tensors: Tensor | None) -> Iterator[None]:
        """Make the ops added in this context wait for these tensors. None is ignored."""
        earlier = self.waits_for
        self.waits_for = earlier + [tensor.producer for tensor in tensors if tensor]
        yield
        self.waits_for = earlier

    def estimate_cost(self, roofline: Roofline, kind: str, flops: int | None, moved: int) -> int:
        """Return an op's roofline cost. If `flops` is None, `finish` warns about its `kind`."""
        if flops is None:
            self._unknown_ops[kind] += 1
        return roofline.cost(flops or 0, moved)

    def costlier_branch(self, name: str, branches: Iterable[Callable[[], T]]) -> T:
        """Call each function to add a branch's ops, and return the costliest branch's result.

        Nothing then reads the other branches' results, so `finish` removes their ops.
        """
        self.assumptions.append(f"{name} branches on its data; the costlier branch is imported")
        results = []
        for branch in branches:
            start = len(self)
            result = branch()
            results.append((sum(op.costs[0] for op in self._ops[start:]), result))
        return max(results, key=lambda pair: pair[0])[1]

    def finish(self, outputs: Iterable[Tensor], name: str) -> Graph:
        """Remove the ops that no output depends on, issue the warnings, and return the graph.

        Inputs and weights are always kept. The ops are renumbered and given unique names.
        """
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
                control_inputs=tuple(
                    new_id[control] for control in self._control_inputs(op, needed)
                ),
                is_final=op.id in final,
            )
            for op, unique in zip(kept, unique_names([op.name for op in kept]), strict=True)
        )
        self.warn(name)
        return Graph(ops, name)

    def _control_inputs(self, op: Op, kept: set[int]) -> list[int]:
        """Return an op's control inputs, plus any `add_ordering` constraint that no edge covers."""
        added = kept.intersection(self._orderings.get(op.id, ())).difference(op.predecessors)
        return [*op.control_inputs, *sorted(added)]

    def _make_final(self, outputs: Iterable[Tensor]) -> set[int]:
        """Return the ids of the final ops, whose outputs stay in memory until the end of the run.

        A final op keeps all its outputs. If only some are model outputs, as with a layer norm's
        small weight gradients and its large input gradient, a zero-cost op that reads just those is
        added and made final instead.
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

    def warn(self, name: str) -> None:
        """Issue an `EstimateWarning` for each assumption, and one for ops with no FLOP formula."""
        messages = list(dict.fromkeys(self.assumptions))
        if self._unknown_ops:
            listed = ", ".join(f"{op} ({count})" for op, count in self._unknown_ops.most_common())
            messages.append(
                f"these ops have no formula for FLOPs, so only their bytes are counted: {listed}. "
                "Timing the ops would measure them"
            )
        for message in messages:
            warnings.warn(f"{name}: {message}", EstimateWarning, stacklevel=4)


def unique_names(names: Sequence[str]) -> Iterator[str]:
    """Yield the names, adding `_1`, `_2` and so on to duplicates and skipping names in use."""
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
