"""The array form of a graph on given hardware, which is what compiled code reads."""

from collections.abc import Iterable
from operator import attrgetter
from typing import Any, NamedTuple, Self, cast

import numpy as np

from regal_env._jit.arrays import Bools, Floats, Ints
from regal_env._jit.csr import group_by, lengths_of, owners, sum_lists
from regal_env._jit.decorators import compiled, inner
from regal_env.core.errors import InputError
from regal_env.graph.arrays import GraphArrays
from regal_env.graph.constraints import (
    ListedGroups,
    Pins,
    PlacementConstraints,
    resolve_constraints,
)
from regal_env.graph.graph import Graph
from regal_env.graph.hardware import Hardware
from regal_env.graph.topology import BANDWIDTH, LATENCY, topology_of


class Tables(NamedTuple):
    """A graph, its hardware and its placement constraints, as NumPy arrays.

    Ops and tensors are indices into `Graph.ops` and `Graph.tensors`. Adjacency lists are in
    compressed sparse row (CSR) form: op `i` reads `inputs[input_start[i]:input_start[i + 1]]`. No
    edge appears twice. Sizes are in bytes and never negative. Arrays of indices are read-only.

    Attributes:
        cost: `[op, device]` The op's running time on the device.
        temporary: `[op]` The memory that the op needs only while it runs.
        persistent: `[op]` The memory that the op occupies for the whole run.
        is_final: `[op]` Whether the op's outputs stay on its device until the end.
        output_size: `[op]` The total size of the op's outputs.
        output_start: `[op + 1]` Op `i` produces the tensors from `output_start[i]` up to
            `output_start[i + 1]`.
        input_start: `[op + 1]` CSR offsets into `inputs`.
        inputs: The tensors that each op reads.
        readers: For each entry of `inputs`, the op that reads it.
        control_start: `[op + 1]` CSR offsets into `controls`.
        controls: The control inputs of each op, which are ops that must finish first.
        num_predecessors: `[op]` The number of data and control inputs.
        successor_start: `[op + 1]` CSR offsets into `successors`.
        successors: The ops that depend on each op, once per edge.
        carried: For each entry of `successors`, the edge's tensor, or -1 for a control edge.
        producer: `[tensor]` The op that produces the tensor.
        size: `[tensor]` The tensor's size on its producer's device.
        sent_size: `[tensor]` The size of a copy on any other device.
        send_time: `[tensor]` The duration of a send between the slowest pair of devices. Read
            durations through `rules.transfer_time`.
        consumer_start: `[tensor + 1]` CSR offsets into `consumers`.
        consumers: The ops that read each tensor.
        leader: `[op]` The first op of the op's colocation group, or the op itself if it has none.
        next_member: `[op]` The next op of that group, as a circular linked list.
        pinned: `[op]` The device on which the op must run, or -1 for any.
        overlapped: Whether transfers overlap with computation, as they do if they are queued.
        pair_costs: `[source, target, 2]` The latency and the bandwidth of each pair of devices. It
            is empty if all pairs are alike.
        transfer_cost: `[tensor]` The producer's `Op.transfer_cost`. It is empty if all pairs are
            alike, because `send_time` includes it.
        routes: `[source, target, hop]` The links that a send occupies, padded with -1. Links are
            numbered below the square of the number of devices. It is empty unless `queued` is set.
        queued: Whether a link carries one send at a time.
        staged: Whether sends go through host memory.
        num_accelerators: The number of devices that aren't CPUs. These come first.
    """

    cost: Floats
    temporary: Ints
    persistent: Ints
    is_final: Bools
    output_size: Ints
    output_start: Ints
    input_start: Ints
    inputs: Ints
    readers: Ints
    control_start: Ints
    controls: Ints
    num_predecessors: Ints
    successor_start: Ints
    successors: Ints
    carried: Ints
    producer: Ints
    size: Ints
    sent_size: Ints
    send_time: Floats
    consumer_start: Ints
    consumers: Ints
    leader: Ints
    next_member: Ints
    pinned: Ints
    overlapped: bool
    pair_costs: Floats
    transfer_cost: Floats
    routes: Ints
    queued: bool
    staged: bool
    num_accelerators: int


class Transfers(NamedTuple):
    """The fields of `Tables` that describe sends."""

    send_time: Floats
    overlapped: bool
    pair_costs: Floats
    transfer_cost: Floats
    routes: Ints
    queued: bool
    staged: bool
    num_accelerators: int

    @classmethod
    def of(cls, tables: Tables, tensors: Ints) -> Self:
        """Return the transfers for a graph whose tensors are copies of the given ones."""
        found = cls(*(getattr(tables, name) for name in cls._fields))
        extra = found.transfer_cost[tensors] if len(found.transfer_cost) else found.transfer_cost
        return found._replace(send_time=found.send_time[tensors], transfer_cost=extra)


_INDEX_FIELDS = (
    *("output_start", "input_start", "inputs", "readers", "control_start", "controls"),
    *("num_predecessors", "successor_start", "successors", "carried", "producer"),
    *("consumer_start", "consumers", "leader", "next_member", "pinned", "routes"),
)
_index_arrays = attrgetter(*_INDEX_FIELDS)


def protect_indices(tables: Tables) -> Tables:
    """Make the arrays that compiled code indexes with read-only, in place.

    Args:
        tables: tables that were just built, copied or unpickled.

    Returns:
        The same tables.
    """
    # Problems on the same hardware share `pair_costs`, so it is read-only too.
    _make_read_only((*_index_arrays(tables), tables.pair_costs))
    return tables


def _make_read_only(arrays: Iterable[Any]) -> None:
    for array in arrays:
        array.setflags(False)  # Passing `write` by keyword takes three times as long.


def same_structure(tables: Tables, other: Tables) -> bool:
    """Compare everything about two sets of tables that compiled code indexes with.

    Args:
        tables: the first tables.
        other: the second tables.

    Returns:
        Whether they differ only in values such as costs and sizes.
    """
    pairs: Iterable[tuple[Any, Any]] = zip(tables, other, strict=True)
    same_shapes = all(np.shape(one) == np.shape(another) for one, another in pairs)
    same_transfers = (tables.queued, tables.staged) == (other.queued, other.staged)
    return (
        same_shapes
        and same_transfers
        and all(map(np.array_equal, _index_arrays(tables), _index_arrays(other)))
    )


def build_tables(
    graph: Graph, hardware: Hardware, pins: Pins = None, groups: ListedGroups = None
) -> Tables:
    """Combine a graph, hardware and placement constraints into the arrays of a problem."""
    arrays = graph.arrays
    _check_arrays(arrays)
    return assemble_tables(
        arrays,
        _costs(graph, hardware),
        _transfers(arrays, hardware),
        resolve_constraints(graph, hardware.devices, pins, groups),
    )


def _transfers(arrays: GraphArrays, hardware: Hardware) -> Transfers:
    (pair_costs, routes), size = topology_of(hardware), arrays.sent_size
    if len(pair_costs):
        send_time, extra = np.zeros(len(size)), np.zeros(len(size))
        for pair in np.unique(pair_costs.reshape(-1, 2), axis=0):
            np.maximum(send_time, pair[LATENCY] + size / pair[BANDWIDTH], out=send_time)
    else:
        latency, bandwidth = cast("tuple[float, float]", (hardware.latency, hardware.bandwidth))
        send_time, extra = latency + size / (bandwidth or np.inf), np.empty(0)
    if arrays.transfer_cost is not None:
        send_time += arrays.transfer_cost
        extra += arrays.transfer_cost[: len(extra)]
    kind = hardware.transfers
    return Transfers(
        send_time=send_time,
        overlapped=kind in ("overlapped", "queued"),
        pair_costs=pair_costs,
        transfer_cost=extra,
        routes=routes,
        queued=kind == "queued",
        staged=kind == "staged",
        num_accelerators=hardware.devices - hardware.cpus,
    )


def assemble_tables(
    arrays: GraphArrays, cost: Floats, transfers: Transfers, constraints: PlacementConstraints
) -> Tables:
    """Derive the reverse adjacency lists of consistent graph arrays, and return all the tables."""
    producer, readers = owners(arrays.output_start), owners(arrays.input_start)
    consumer_start, by_tensor = group_by(arrays.inputs, len(arrays.size))
    sources = np.concatenate((arrays.controls, producer[arrays.inputs]))
    targets = np.concatenate((owners(arrays.control_start), readers))
    successor_start, by_source = group_by(sources, len(arrays.cost))
    tables = Tables(
        cost=cost,
        temporary=arrays.temporary,
        persistent=arrays.persistent,
        is_final=arrays.is_final,
        output_size=sum_lists(arrays.output_start, arrays.size),
        output_start=arrays.output_start,
        input_start=arrays.input_start,
        inputs=arrays.inputs,
        readers=readers,
        control_start=arrays.control_start,
        controls=arrays.controls,
        num_predecessors=lengths_of(arrays.input_start + arrays.control_start),
        successor_start=successor_start,
        successors=targets[by_source],
        carried=np.concatenate((np.full(len(arrays.controls), -1), arrays.inputs))[by_source],
        producer=producer,
        size=arrays.size,
        sent_size=arrays.sent_size,
        consumer_start=consumer_start,
        consumers=readers[by_tensor],
        **constraints._asdict(),
        **transfers._asdict(),
    )
    return protect_indices(tables)


def _check_arrays(arrays: GraphArrays) -> None:
    """Check a graph's arrays, which may have changed since its ops were validated."""
    ops, tensors = len(arrays.cost), len(arrays.size)
    indices = (
        arrays.output_start,
        arrays.input_start,
        arrays.inputs,
        arrays.control_start,
        arrays.controls,
    )
    _make_read_only(indices)
    if not (
        arrays.temporary.shape == arrays.persistent.shape == arrays.is_final.shape == (ops,)
        and arrays.size.shape == arrays.sent_size.shape == (tensors,)
        and (arrays.transfer_cost is None or arrays.transfer_cost.shape == (tensors,))
        and arrays.cost.shape == (ops, max(arrays.cost_counts))
        and _are_in_range(ops, tensors, *indices)
    ):
        raise InputError("the graph's arrays are inconsistent; make a new Graph to change a graph")


@compiled
def _are_in_range(
    ops: int,
    tensors: int,
    output_start: Ints,
    input_start: Ints,
    inputs: Ints,
    control_start: Ints,
    controls: Ints,
) -> bool:
    return (
        _are_offsets(output_start, ops, tensors)
        and _are_offsets(input_start, ops, len(inputs))
        and _are_offsets(control_start, ops, len(controls))
        and _are_below(inputs, tensors)
        and _are_below(controls, ops)
    )


@inner
def _are_offsets(start: Ints, lists: int, entries: int) -> bool:
    if len(start) != lists + 1:
        return False
    valid = (start[0] == 0) & (start[lists] == entries)
    for index in range(lists):
        valid &= start[index] <= start[index + 1]
    return bool(valid)


@inner
def _are_below(values: Ints, end: int) -> bool:
    valid = True
    for index in range(len(values)):
        valid &= (values[index] >= 0) & (values[index] < end)
    return bool(valid)


def _costs(graph: Graph, hardware: Hardware) -> Floats:
    arrays = graph.arrays
    if wrong := arrays.cost_counts - {1, hardware.devices}:
        op = next(op for op in graph.ops if len(op.costs) in wrong)
        raise InputError(
            f"{op} has a cost for each of {len(op.costs)} devices, and there are "
            f"{hardware.devices} devices"
        )
    cost = arrays.cost.repeat(hardware.devices // arrays.cost.shape[1], axis=1)
    return cost / hardware.speeds if hardware.speeds else cost
