"""A graph on given hardware, as the arrays that compiled code reads."""

from typing import NamedTuple

import numpy as np

from regal_env.core.errors import InputError
from regal_env.core.flat import group_by, lengths_of, owners, sum_lists
from regal_env.core.problem import Bools, Floats, Ints
from regal_env.graph.graph import Graph
from regal_env.graph.hardware import Hardware
from regal_env.graph.pins import Groups, Pins, resolve_ties


class Tables(NamedTuple):
    """Ops and tensors are positions in `Graph.ops` and `Graph.tensors`.

    Lists of lists are flat: op `i` reads `inputs[input_start[i]:input_start[i + 1]]`. No edge is
    there twice, and no size is negative.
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


def build_tables(
    graph: Graph, hardware: Hardware, pins: Pins = None, groups: Groups = None
) -> Tables:
    own = graph.arrays
    producer, readers = owners(own.output_start), owners(own.input_start)
    consumer_start, by_tensor = group_by(own.inputs, len(own.size))
    sources = np.concatenate((own.controls, producer[own.inputs]))
    targets = np.concatenate((owners(own.control_start), readers))
    successor_start, by_source = group_by(sources, len(own.cost))
    return Tables(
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
