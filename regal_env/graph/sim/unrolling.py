"""Unrolling a plan with recomputation into a graph in which each repeated run is an op of its own.

Such a plan costs what its unrolled graph costs, so the simulator needs no rules for recomputation.
The graph's own ops and tensors keep their indices, and the added ones follow them.

The simulator sends a tensor only from its producer's device, and only once to each receiver. Any
other send is unrolled into a zero-cost relay op on the sender, and a send of that op's output.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from regal_env._jit.arrays import Bools, Ints
from regal_env._jit.csr import lengths_of, starts_of
from regal_env._jit.decorators import compiled, inner
from regal_env.core.errors import InputError
from regal_env.graph.arrays import GraphArrays
from regal_env.graph.constraints import no_constraints
from regal_env.graph.graph import Graph, Op, Tensor
from regal_env.graph.sim.steps import Steps, is_run, num_items, split_send_item
from regal_env.graph.sim.tables import Tables, Transfers, assemble_tables


@dataclass(frozen=True)
class UnrolledGraph:
    """The ops and tensors of an unrolled plan, labelled with the ids of the original graph.

    Attributes:
        original: The graph that the plan is for.
        original_op: `[op]` The index in `original.ops` of the op that is run or relayed.
        original_tensor: `[tensor]` The index in `original.tensors` of the tensor that is copied.
        is_relay: `[op]` Whether the op only passes a tensor to a send.
    """

    original: Graph
    original_op: Ints
    original_tensor: Ints
    is_relay: Bools

    @property
    def name(self) -> str:
        return self.original.name

    @cached_property
    def is_repeat(self) -> Bools:
        """`[op]` Whether the op is a second or later run of an original op."""
        is_added: Bools = self.original_op != np.arange(len(self.original_op))
        return is_added & ~self.is_relay

    @cached_property
    def ops(self) -> tuple[Op, ...]:
        ops = self.original.ops
        added = [
            replace(op, name=f"{op.name or op.id} ({'relayed' if is_relay else 'recomputed'})")
            for index, is_relay in zip(
                self.original_op[len(ops) :].tolist(), self.is_relay[len(ops) :], strict=True
            )
            for op in [ops[index]]
        ]
        return (*ops, *added)

    @cached_property
    def tensors(self) -> tuple[Tensor, ...]:
        return tuple(map(self.original.tensors.__getitem__, self.original_tensor.tolist()))


class UnrolledPlan(NamedTuple):
    """A plan that the simulator can evaluate, with the graph and tables that it refers to."""

    graph: UnrolledGraph
    tables: Tables
    steps: Steps

    @property
    def original_steps(self) -> Ints:
        """The positions in `steps` of the original plan's steps, which are all but the relays."""
        return np.flatnonzero(~np.isin(self.steps.item, np.flatnonzero(self.graph.is_relay)))

    def summary(self) -> dict[str, float]:
        """Return the number of repeated runs, and their time as a fraction of the first runs'."""
        runs = is_run(self.tables, self.steps.item)
        ops = self.steps.item[runs]
        times, is_repeat = self.tables.cost[ops, self.steps.device[runs]], self.graph.is_repeat[ops]
        extra = times[is_repeat].sum() / (times[~is_repeat].sum() or 1)
        return {"recomputed_ops": int(is_repeat.sum()), "extra_compute": float(extra)}


class _Workspace(NamedTuple):
    """What `_resolve_copies` fills in. Until it returns, a send's item is -1 - its tensor."""

    counts: Ints  # the numbers of ops, tensors, input edges and steps so far
    latest_device: Ints  # [original op] the device of the op's latest run, or -1
    newest: Ints  # [original tensor, device] the tensor that is the newest copy there, or -1
    original_op: Ints
    is_relay: Bools
    original_tensor: Ints
    home: Ints  # [tensor] the device on which the tensor is produced
    was_sent: Bools  # [tensor, device]
    inputs: Ints
    item: Ints
    device: Ints


_OPS, _TENSORS, _EDGES, _STEPS = 0, 1, 2, 3


def unroll(graph: Graph, tables: Tables, steps: Steps) -> UnrolledPlan:
    """Unroll a plan, or a prefix of one. An `InputError` says if a step lacks a copy to read."""
    work = _new_workspace(tables, steps)
    _resolve_copies(tables, Steps(*(np.array(each, dtype=np.int64) for each in steps)), work)
    num_ops, num_tensors, num_edges, num_steps = work.counts.tolist()
    op, is_relay = work.original_op[:num_ops], work.is_relay[:num_ops]
    tensor = work.original_tensor[:num_tensors]
    output_counts = np.where(is_relay, 1, lengths_of(tables.output_start)[op])
    control_counts = lengths_of(tables.control_start)[op] * ~is_relay
    control_start = starts_of(control_counts)
    shifts = (tables.control_start[op] - control_start[:-1]).repeat(control_counts)
    cost = tables.cost[op] * ~is_relay[:, None]
    arrays = GraphArrays(
        cost=cost,
        cost_counts=frozenset(cost.shape[1:]),
        temporary=tables.temporary[op] * ~is_relay,
        persistent=tables.persistent[op] * ~is_relay,
        is_final=tables.is_final[op] & ~is_relay,
        output_start=starts_of(output_counts),
        input_start=starts_of(np.where(is_relay, 1, lengths_of(tables.input_start)[op])),
        inputs=work.inputs[:num_edges],
        control_start=control_start,
        controls=tables.controls[shifts + np.arange(len(shifts))],
        size=tables.size[tensor] * ~is_relay.repeat(output_counts),
        sent_size=tables.sent_size[tensor],
    )
    item = work.item[:num_steps]
    return UnrolledPlan(
        UnrolledGraph(graph, op, tensor, is_relay),
        assemble_tables(arrays, cost, Transfers.of(tables, tensor), no_constraints(num_ops)),
        Steps(np.where(item < 0, num_ops - 1 - item, item), work.device[:num_steps]),
    )


def _new_workspace(tables: Tables, steps: Steps) -> _Workspace:
    """Check the steps' indices, and allocate enough room for every step to add an op."""
    (ops, devices), tensors, edges = tables.cost.shape, len(tables.size), len(tables.inputs)
    item, device = steps
    if item.ndim != 1 or item.shape != device.shape:
        raise InputError("invalid steps: item and device differ in length")
    if not ((item >= 0) & (item < num_items(tables) + tensors * devices)).all():
        raise InputError("invalid steps: an item is neither an op nor a tensor of this problem")
    if not ((device >= 0) & (device < devices)).all():
        raise InputError("invalid steps: a device is out of range")
    runs = item[is_run(tables, item)]
    sends = len(item) - len(runs)
    most_tensors = tensors + sends + int(lengths_of(tables.output_start)[runs].sum())
    more_edges = sends + int(lengths_of(tables.input_start)[runs].sum())
    return _Workspace(
        counts=np.array([ops, tensors, edges, 0], dtype=np.int64),
        latest_device=np.full(ops, -1, dtype=np.int64),
        newest=np.full((tensors, devices), -1, dtype=np.int64),
        original_op=np.arange(ops + len(item), dtype=np.int64),
        is_relay=np.zeros(ops + len(item), dtype=np.bool_),
        original_tensor=np.arange(most_tensors, dtype=np.int64),
        home=np.zeros(most_tensors, dtype=np.int64),
        was_sent=np.zeros((most_tensors, devices), dtype=np.bool_),
        inputs=np.concatenate((tables.inputs, np.zeros(more_edges, dtype=np.int64))),
        item=np.zeros(len(item) + sends, dtype=np.int64),
        device=np.zeros(len(item) + sends, dtype=np.int64),
    )


@compiled
def _resolve_copies(tables: Tables, steps: Steps, work: _Workspace) -> None:
    """Connect each step to the newest copies of its inputs, as in conversion to SSA form."""
    for step in range(len(steps.item)):
        item, device = steps.item[step], steps.device[step]
        if is_run(tables, item):
            _add_run(tables, work, item, device)
        else:
            tensor, source = split_send_item(tables, item)
            if source < 0:
                source = work.latest_device[tables.producer[tensor]]
            _add_send(tables, work, tensor, source, device)


@inner
def _add_run(tables: Tables, work: _Workspace, op: int, device: int) -> None:
    is_repeat = work.latest_device[op] >= 0
    work.latest_device[op] = device
    _add_step(work, _add_op(work, op) if is_repeat else op, device)
    for edge in range(tables.input_start[op], tables.input_start[op + 1]):
        copy = work.newest[tables.inputs[edge], device]
        if copy < 0:
            raise InputError("invalid steps: an op runs on a device that lacks one of its inputs")
        work.inputs[_next_index(work, _EDGES) if is_repeat else edge] = copy
    for tensor in range(tables.output_start[op], tables.output_start[op + 1]):
        copy = _next_index(work, _TENSORS) if is_repeat else tensor
        work.original_tensor[copy], work.home[copy] = tensor, device
        work.newest[tensor, device] = copy


@inner
def _add_send(tables: Tables, work: _Workspace, tensor: int, source: int, target: int) -> None:
    if source < 0 or source == target or work.newest[tensor, source] < 0:
        raise InputError("invalid steps: a send's source lacks the tensor, or is its target")
    copy = work.newest[tensor, source]
    if work.home[copy] != source or work.was_sent[copy, target]:
        if tables.overlapped:
            raise InputError("invalid steps: an overlapped send is repeated or forwarded")
        relay = _add_op(work, tables.producer[tensor])
        work.is_relay[relay] = True
        work.inputs[_next_index(work, _EDGES)] = copy
        _add_step(work, relay, source)
        copy = _next_index(work, _TENSORS)
        work.original_tensor[copy], work.home[copy] = tensor, source
    work.was_sent[copy, target] = True
    work.newest[tensor, target] = copy
    _add_step(work, -1 - copy, target)


@inner
def _add_op(work: _Workspace, original: int) -> int:
    op = _next_index(work, _OPS)
    work.original_op[op] = original
    return op


@inner
def _add_step(work: _Workspace, item: int, device: int) -> None:
    step = _next_index(work, _STEPS)
    work.item[step], work.device[step] = item, device


@inner
def _next_index(work: _Workspace, kind: int) -> int:
    work.counts[kind] += 1
    return int(work.counts[kind] - 1)
