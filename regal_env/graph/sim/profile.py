"""A simulated plan's step times, its memory over time, and what is live at its peak."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from regal_env._jit.arrays import Bools, Floats, Ints
from regal_env.core.errors import InputError
from regal_env.graph.graph import Graph
from regal_env.graph.sim.rules import NOT_SENT, is_final_output, write_time
from regal_env.graph.sim.simulator import simulate
from regal_env.graph.sim.steps import Steps, is_run, sent_tensor
from regal_env.graph.sim.tables import Tables
from regal_env.graph.sim.unrolling import UnrolledGraph


@dataclass(frozen=True)
class LiveAllocation:
    """A block of memory that is in use on a device.

    Attributes:
        op: The id of the op that allocated it.
        name: That op's name.
        kind: `"output"`, `"copy"` (an output sent from another device), `"temporary"`,
            `"persistent"` or `"in flight"` (a saved activation of a pipeline's other microbatches).
        port: The index among the op's outputs if this is a tensor, and otherwise None.
        size: Its size in bytes.
    """

    op: int
    name: str
    kind: str
    port: int | None
    size: int


@dataclass(frozen=True)
class Peak:
    """The first moment at which a device reaches its peak memory.

    Attributes:
        device: The device's index.
        time: The time of the peak.
        size: The bytes in use.
        holdings: The live allocations, largest first. Their sizes add up to `size`.
    """

    device: int
    time: float
    size: int
    holdings: tuple[LiveAllocation, ...]


class Profile:
    """The timeline and memory usage of a simulated plan.

    Args:
        graph: The graph or, for a plan with recomputation, its unrolled graph, in which each
            repeated run is an op of its own. The steps and the tables refer to this graph.
        tables: The problem's arrays.
        steps: A valid plan, or a prefix of one, which is simulated as if the plan ended there.
        limits: `[device]` The memory limits in bytes, infinite for no limit.
        in_flight: `[tensor, device]` In a pipeline, the bytes that other microbatches occupy.

    Attributes:
        runtime: The plan's runtime.
        starts: `[step]` Each step's start time.
        ends: `[step]` Each step's end time.
        peaks: `[device]` Each device's peak memory in bytes.
        placement: `[op]` Each op's device, or -1 if it hasn't run.
        is_repeat: `[op]` Whether the op is a recomputation of an earlier one.
    """

    def __init__(
        self,
        graph: Graph | UnrolledGraph,
        tables: Tables,
        steps: Steps,
        limits: Floats,
        in_flight: Ints | None = None,
    ) -> None:
        self.is_repeat: Bools = (
            graph.is_repeat
            if isinstance(graph, UnrolledGraph)
            else np.zeros(len(tables.cost), dtype=np.bool_)
        )
        self.graph, self.tables, self.steps, self._limits = graph, tables, steps, limits
        self.runtime, self.peaks, simulation = simulate(tables, steps)
        self._in_flight = np.zeros((0, len(limits)), np.int64) if in_flight is None else in_flight
        self.peaks += self._in_flight.sum(axis=0)
        self.placement, count = simulation.machine.placement, 2 * len(steps.item)
        times = simulation.times[:count]
        self.starts, self.ends, self._simulation = times[::2], times[1::2], simulation
        self._events = simulation.events[:count] if tables.overlapped else np.arange(count)
        # Moment `k` is the state after the first `k` events.
        self._time_at = np.append(0.0, times[self._events])

    def memory(self, device: int) -> tuple[Floats, Ints]:
        """Return a device's memory usage over time, as a step function.

        Args:
            device: The device's index.

        Returns:
            The times at which the usage changes, and the bytes in use from each of those times on.
        """
        usage = self._usage(device)
        changes = np.flatnonzero(np.diff(usage, prepend=-1))
        times = self._time_at[changes]
        if self.tables.staged:  # A sender goes on to later steps before the receiver has read.
            times = np.minimum.accumulate(times[::-1])[::-1]
        return times, usage[changes]

    def host_writes(self) -> list[tuple[int, int, float, float]]:
        """List the writes to host memory, which `starts` and `ends` don't cover.

        Returns:
            The tensor's index, the sending device, and the start and end times of each write. The
            list is empty unless transfers are staged.
        """
        arrival = self._simulation.machine.arrival
        written = np.argwhere(arrival != NOT_SENT).tolist() if self.tables.staged else []
        return [
            (tensor, source, end - float(write_time(self.tables, tensor, source)), end)
            for tensor, source in written
            if source < self.tables.num_accelerators
            for end in [float(arrival[tensor, source])]
        ]

    def peak(self, device: int | None = None) -> Peak:
        """Find a device's peak memory and what is live at that moment.

        Args:
            device: The device's index. By default it is the device that uses the largest fraction
                of its limit, with ties going to the one that uses the most bytes.

        Returns:
            The peak's time, size and live allocations.
        """
        if device is None:
            device = int(np.lexsort((-self.peaks, -self.peaks / self._limits))[0])
        elif device not in range(len(self.peaks)):
            raise InputError(f"the devices are 0 to {len(self.peaks) - 1}, not {device!r}")
        usage = self._usage(device)
        moment = int(usage.argmax())
        live = sorted(self._live_allocations(device, moment), key=lambda each: -each.size)
        return Peak(device, float(self._time_at[moment]), int(usage[moment]), tuple(live))

    def memory_details(self) -> dict[str, Any]:
        """Summarise the plan's memory for `Result.details`.

        Returns:
            Each device's peak, and the device, time and live allocations of `peak()`.
        """
        peak = self.peak()
        return {
            "device_peaks": self.peaks.tolist(),
            "peak_device": peak.device,
            "peak_time": peak.time,
            "peak_tensors": [dict(vars(allocation)) for allocation in peak.holdings],
        }

    def _usage(self, device: int) -> Ints:
        """Return the bytes in use at each moment, from what the simulator recorded per step."""
        simulation, (step, is_end) = self._simulation, np.divmod(self._events, 2)
        freed = (simulation.freed[step, device] * is_end).cumsum()
        starts_here = (is_end == 0) & (self.steps.device[step] == device)
        allocated = np.maximum.accumulate((simulation.in_use[step] + freed) * starts_here)
        usage: Ints = np.append(0, allocated - freed) + simulation.machine.persistent[device]
        usage += self._in_flight[:, device].sum()
        return usage

    def _live_allocations(self, device: int, moment: int) -> Iterator[LiveAllocation]:
        graph, tables, items = self.graph, self.tables, self.steps.item
        has_happened = np.argsort(self._events) < moment
        started, ended = has_happened[::2], has_happened[1::2]
        runs, is_here = is_run(tables, items), self.steps.device == device
        outputs = np.flatnonzero(np.isin(tables.producer, items[runs & is_here & started]))
        copies = sent_tensor(tables, items[~runs & is_here & started])
        last_use = self._simulation.last_use[:, device]
        outputs = outputs[~ended[last_use[outputs]] | is_final_output(tables, outputs)]
        for kind, indices, sizes in (
            ("output", outputs, tables.size),
            ("copy", copies[~ended[last_use[copies]]], tables.sent_size),
            ("temporary", items[runs & is_here & started & ~ended], tables.temporary),
            ("persistent", items[runs & is_here], tables.persistent),
            ("in flight", np.arange(len(self._in_flight)), self._in_flight[:, device]),
        ):
            is_tensor = kind not in ("temporary", "persistent")
            for index in indices[sizes[indices] > 0].tolist():
                op = graph.ops[tables.producer[index] if is_tensor else index]
                port = graph.tensors[index].port if is_tensor else None
                yield LiveAllocation(op.id, op.name, kind, port, int(sizes[index]))
