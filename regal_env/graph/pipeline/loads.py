"""The steady state of a pipeline: the load of each device and link, and the microbatches in flight.

docs/pipelines.md states the rules. The results depend on which device runs each op and on which
sends are made, but not on the order of the steps, even in their rounding.
"""

from typing import Any, NamedTuple

import numpy as np

from regal_env._jit.arrays import Bools, Floats, Ints
from regal_env._jit.decorators import building_block, inner, unchecked
from regal_env._jit.intrinsics import clear
from regal_env.graph.hardware import Hardware
from regal_env.graph.sim.rules import receive_time, write_time
from regal_env.graph.sim.steps import Steps, is_run, sent_tensor
from regal_env.graph.sim.tables import Tables
from regal_env.graph.topology import link_name


class Microbatching(NamedTuple):
    """What decides how many microbatches' activations a stage holds.

    Attributes:
        is_backward: `[op]` Whether the op belongs to the backward pass.
        microbatches: The number of microbatches in a training step.
        holds_all: Whether every stage holds all of them, as under GPipe.
    """

    is_backward: Bools
    microbatches: int
    holds_all: bool


class Loads(NamedTuple):
    """The time that one sample takes on each device and link, and the memory of the others.

    Attributes:
        compute: `[device]` The total cost of the device's ops.
        transfer: `[device]` The total time of the sends that occupy the device.
        link: `[link]` The total time of the link's sends. It is empty unless transfers are queued.
        saved: `[tensor, device]` The bytes of a forward op's output that the device keeps for a
            backward op.
        in_flight: `[device]` The number of microbatches whose saved activations the device holds.
        in_flight_bytes: `[device]` The saved activations of all of those but one.
        sent: `[tensor, device]` Whether the tensor is sent to the device.
        used_forward: `[tensor, device]` Whether a forward op on the device reads the tensor.
        downstream: `[device, device]` Whether forward edges lead from one device to the other.
    """

    compute: Floats
    transfer: Floats
    link: Floats
    saved: Ints
    in_flight: Ints
    in_flight_bytes: Ints
    sent: Bools
    used_forward: Bools
    downstream: Bools

    @property
    def time_per_sample(self) -> float:
        """The highest load of any device or link."""
        return float(max((self.compute + self.transfer).max(), self.link.max(initial=0)))

    @property
    def in_flight_copies(self) -> Ints:
        """`[tensor, device]` The parts of `in_flight_bytes`."""
        return self.saved * (self.in_flight - 1)

    def details(self, hardware: Hardware) -> dict[str, Any]:
        """Summarise the loads for `Result.details`.

        Args:
            hardware: The devices, after which the links are named.

        Returns:
            Each device's load and its two parts, the load of each link that has any, and each
            device's number of microbatches in flight.
        """
        used = np.flatnonzero(self.link).tolist()
        return {
            "device_loads": (self.compute + self.transfer).tolist(),
            "compute_loads": self.compute.tolist(),
            "transfer_loads": self.transfer.tolist(),
            "link_loads": {link_name(hardware, link): float(self.link[link]) for link in used},
            "microbatches_in_flight": self.in_flight.tolist(),
        }


def new_loads(tables: Tables) -> Loads:
    """Allocate the arrays that `measure_loads` fills, which can be reused for any plan.

    Args:
        tables: The problem's arrays.

    Returns:
        Loads of zero.
    """
    tensors, devices = len(tables.size), tables.cost.shape[1]
    return Loads(
        compute=np.zeros(devices),
        transfer=np.zeros(devices),
        link=np.zeros(devices**2 * tables.queued),
        saved=np.zeros((tensors, devices), dtype=np.int64),
        in_flight=np.ones(devices, dtype=np.int64),
        in_flight_bytes=np.zeros(devices, dtype=np.int64),
        sent=np.zeros((tensors, devices), dtype=np.bool_),
        used_forward=np.zeros((tensors, devices), dtype=np.bool_),
        downstream=np.zeros((devices, devices), dtype=np.bool_),
    )


@building_block
def measure_loads(
    tables: Tables, batching: Microbatching, placement: Ints, steps: Steps, loads: Loads
) -> float:
    """Compute the loads and the microbatches in flight of a plan, or of a prefix of one.

    Args:
        tables: The problem's arrays.
        batching: The problem's `pipeline.batching`.
        placement: `[op]` Each op's device, or -1 if the steps don't run it.
        steps: The steps.
        loads: The result of `new_loads(tables)`, which is overwritten.

    Returns:
        The time per sample.
    """
    clear(loads.compute)
    clear(loads.transfer)
    clear(loads.link)
    clear(loads.sent)
    for op in range(len(tables.cost)):
        if placement[op] >= 0:
            loads.compute[placement[op]] += tables.cost[op, placement[op]]
    for step in range(len(steps.item)):
        if not is_run(tables, steps.item[step]):
            loads.sent[sent_tensor(tables, steps.item[step]), steps.device[step]] = True
    for tensor in range(len(tables.size)):
        source, is_first = placement[tables.producer[tensor]], True
        for target in range(len(loads.compute)):
            if loads.sent[tensor, target] and source >= 0:
                add_send_load(tables, tensor, source, target, is_first, loads.transfer, loads.link)
                is_first = False
    _find_saved_activations(tables, batching.is_backward, placement, loads)
    _count_in_flight(tables, batching, placement, loads)
    highest = 0.0
    for device in range(len(loads.compute)):
        highest = max(highest, loads.compute[device] + loads.transfer[device])
    for link in range(len(loads.link)):
        highest = max(highest, loads.link[link])
    return highest


measure_loads_unchecked = unchecked(measure_loads)


@building_block
def add_send_load(
    tables: Tables,
    tensor: int,
    source: int,
    target: int,
    is_first: bool,
    transfer: Floats,
    link: Floats,
    sign: float = 1.0,
) -> None:
    """Add a send's time to the loads of the devices and links that it occupies.

    Args:
        tables: The problem's arrays.
        tensor: The tensor's index.
        source: The device that produces the tensor.
        target: The receiving device, which differs from `source`.
        is_first: Whether no other send of the tensor is counted. A staged tensor is written once.
        transfer: `[device]` The devices' loads, which are updated.
        link: `[link]` The links' loads, which are updated under queued transfers.
        sign: 1 to add the send, or -1 to remove it.
    """
    time = sign * receive_time(tables, tensor, source, target)
    if tables.queued:
        for hop in range(tables.routes.shape[2]):
            if tables.routes[source, target, hop] >= 0:
                link[tables.routes[source, target, hop]] += time
    elif not tables.overlapped:
        transfer[target] += time
        if not tables.staged:
            transfer[source] += time
        elif is_first:
            transfer[source] += sign * write_time(tables, tensor, source)


@inner
def _find_saved_activations(
    tables: Tables, is_backward: Bools, placement: Ints, loads: Loads
) -> None:
    """Fill `used_forward` and `saved`, and set `in_flight_bytes` to one microbatch's total."""
    clear(loads.used_forward)
    clear(loads.saved)
    clear(loads.in_flight_bytes)
    for edge in range(len(tables.inputs)):
        reader = tables.readers[edge]
        if placement[reader] >= 0 and not is_backward[reader]:
            loads.used_forward[tables.inputs[edge], placement[reader]] = True
    for edge in range(len(tables.inputs)):
        tensor, reader = tables.inputs[edge], tables.readers[edge]
        source, target = placement[tables.producer[tensor]], placement[reader]
        if (
            is_backward[reader]
            and not is_backward[tables.producer[tensor]]
            and min(source, target) >= 0
        ):
            holder = target if loads.used_forward[tensor, target] else source
            loads.in_flight_bytes[holder] += tables.size[tensor] - loads.saved[tensor, holder]
            loads.saved[tensor, holder] = tables.size[tensor]  # A weight's size is 0.


@inner
def _count_in_flight(
    tables: Tables, batching: Microbatching, placement: Ints, loads: Loads
) -> None:
    """Fill `downstream` and `in_flight`, and multiply `in_flight_bytes` accordingly."""
    devices, is_backward, downstream = len(loads.compute), batching.is_backward, loads.downstream
    clear(downstream)
    is_training = False
    for op in range(len(tables.cost)):
        source = placement[op]
        is_training |= is_backward[op]
        if is_backward[op] or source < 0:
            continue
        for edge in range(tables.successor_start[op], tables.successor_start[op + 1]):
            target = placement[tables.successors[edge]]
            if target >= 0 and not is_backward[tables.successors[edge]]:
                downstream[source, target] = True
    for via in range(devices * is_training):  # This is Warshall's transitive closure.
        for source in range(devices):
            for target in range(devices * downstream[source, via]):
                downstream[source, target] |= downstream[via, target]
    for source in range(devices):
        stages = 1
        for target in range(devices):
            stages += downstream[source, target] and target != source
        count = batching.microbatches if batching.holds_all else min(stages, batching.microbatches)
        loads.in_flight[source] = count if is_training else 1
        loads.in_flight_bytes[source] *= count - 1
