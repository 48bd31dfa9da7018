"""A graph on given hardware, as the arrays that compiled code reads."""

from collections.abc import Iterable
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from regal_env._jit.arrays import Bools, Floats, Ints
from regal_env._jit.csr import group_by, lengths_of, owners, sum_lists
from regal_env._jit.decorators import compiled, inner
from regal_env.core.errors import InputError
from regal_env.graph.arrays import GraphArrays
from regal_env.graph.constraints import Groups, Pins, resolve_ties
from regal_env.graph.graph import Graph
from regal_env.graph.hardware import Hardware


class Tables(NamedTuple):
    """Ops and tensors are positions in `Graph.ops` and `Graph.tensors`.

    Lists of lists are flat: op `i` reads `inputs[input_start[i]:input_start[i + 1]]`. No edge is
    there twice, and no size is negative. The arrays that compiled code indexes with are read-only.
    """

    cost: Floats  # [op, device]
    temporary: Ints  # [op]
    persistent: Ints  # [op]
    is_final: Bools  # [op]
    output_size: Ints  # [op] all its outputs together
    output_start: Ints  # [op + 1] its outputs are the tensors from here to the next op's
    input_start: Ints  # [op + 1]
    inputs: Ints  # tensors
    readers: Ints  # beside `inputs`: the op that reads it
    control_start: Ints  # [op + 1]
    controls: Ints  # ops that it waits for
    num_predecessors: Ints  # [op] inputs and control inputs
    successor_start: Ints  # [op + 1]
    successors: Ints  # ops, once for each edge
    carried: Ints  # beside `successors`: the edge's tensor, or -1 for a control edge
    producer: Ints  # [tensor]
    size: Ints  # [tensor] on its producer's device
    sent_size: Ints  # [tensor] on any other
    send_time: Floats  # [tensor]
    consumer_start: Ints  # [tensor + 1]
    consumers: Ints  # ops
    leader: Ints  # [op] the first op of the group that it must run with; itself if there is none
    next_member: Ints  # [op] round that group, as a ring
    pinned: Ints  # [op] the device that it must run on, or -1
    overlapped: bool


_INDEX_FIELDS = (
    *("output_start", "input_start", "inputs", "readers", "control_start", "controls"),
    *("num_predecessors", "successor_start", "successors", "carried", "producer"),
    *("consumer_start", "consumers", "leader", "next_member", "pinned"),
)
_index_arrays = attrgetter(*_INDEX_FIELDS)


def protect_indices(tables: Tables) -> Tables:
    """Make the arrays that compiled code indexes with read-only, in place.

    Args:
        tables: tables that were just built, copied or unpickled.

    Returns:
        The same tables.
    """
    _make_read_only(_index_arrays(tables))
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
    return same_shapes and all(map(np.array_equal, _index_arrays(tables), _index_arrays(other)))


def build_tables(
    graph: Graph, hardware: Hardware, pins: Pins = None, groups: Groups = None
) -> Tables:
    own = graph.arrays
    _check_arrays(own)
    producer, readers = owners(own.output_start), owners(own.input_start)
    consumer_start, by_tensor = group_by(own.inputs, len(own.size))
    sources = np.concatenate((own.controls, producer[own.inputs]))
    targets = np.concatenate((owners(own.control_start), readers))
    successor_start, by_source = group_by(sources, len(own.cost))
    tables = Tables(
        cost=_costs(graph, hardware),
        temporary=own.temporary,
        persistent=own.persistent,
        is_final=own.is_final,
        output_size=sum_lists(own.output_start, own.size),
        output_start=own.output_start,
        input_start=own.input_start,
        inputs=own.inputs,
        readers=readers,
        control_start=own.control_start,
        controls=own.controls,
        num_predecessors=lengths_of(own.input_start + own.control_start),
        successor_start=successor_start,
        successors=targets[by_source],
        carried=np.concatenate((np.full(len(own.controls), -1), own.inputs))[by_source],
        producer=producer,
        size=own.size,
        sent_size=own.sent_size,
        send_time=hardware.latency + own.sent_size / (hardware.bandwidth or np.inf),
        consumer_start=consumer_start,
        consumers=readers[by_tensor],
        **resolve_ties(graph, hardware.devices, pins, groups)._asdict(),
        overlapped=hardware.transfers == "overlapped",
    )
    return protect_indices(tables)


def _check_arrays(own: GraphArrays) -> None:
    """A graph validates its ops, but its arrays may have been supplied or overwritten since."""
    ops, tensors = len(own.cost), len(own.size)
    indices = own.output_start, own.input_start, own.inputs, own.control_start, own.controls
    _make_read_only(indices)
    if not (
        own.temporary.shape == own.persistent.shape == own.is_final.shape == (ops,)
        and own.size.shape == own.sent_size.shape == (tensors,)
        and own.cost.shape == (ops, max(own.cost_counts))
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
    own = graph.arrays
    if wrong := own.cost_counts - {1, hardware.devices}:
        op = next(op for op in graph.ops if len(op.costs) in wrong)
        raise InputError(
            f"{op} has a cost for each of {len(op.costs)} devices, and there are "
            f"{hardware.devices} devices"
        )
    cost = own.cost.repeat(hardware.devices // own.cost.shape[1], axis=1)
    return cost / hardware.speeds if hardware.speeds else cost
