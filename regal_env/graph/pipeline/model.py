"""A problem's pipeline settings, and the evaluation of its plans and random keys under them."""

from copy import copy, deepcopy
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from regal_env._jit.arrays import Floats, Ints
from regal_env._jit.decorators import compiled
from regal_env.core.errors import InputError, unknown_name, whole_number
from regal_env.graph.decoding.keys import Decoder, KeyEvaluator, decode_row, device_from_keys
from regal_env.graph.decoding.layout import device_key, priority_key
from regal_env.graph.graph import Graph
from regal_env.graph.pipeline.contiguity import check_contiguous, find_reentry
from regal_env.graph.pipeline.loads import (
    Loads,
    Microbatching,
    measure_loads,
    measure_loads_unchecked,
    new_loads,
)
from regal_env.graph.pipeline.stages import (
    ContractedGraph,
    contract,
    cut_into_stages,
    cut_into_stages_unchecked,
)
from regal_env.graph.sim.bounds import worst_memory
from regal_env.graph.sim.placement import placement_of_steps
from regal_env.graph.sim.simulator import Simulation, simulate_memory, simulate_time
from regal_env.graph.sim.steps import Steps
from regal_env.graph.sim.tables import Tables, same_structure

SCHEDULES = ("1f1b", "gpipe")


def with_accumulated_gradients(graph: Graph, tables: Tables) -> Tables:
    """Return the tables of a microbatch whose gradients are added to those of earlier ones.

    The final outputs of backward ops then need persistent memory, and are themselves freed.
    """
    is_gradient = tables.is_final & graph.is_backward
    return tables._replace(
        persistent=tables.persistent + tables.output_size * is_gradient,
        is_final=tables.is_final & ~is_gradient,
    )


class Pipeline:
    """The model of a pipeline in its steady state, which is a throughput problem's `pipeline`.

    Args:
        graph: The graph of one microbatch.
        tables: The problem's arrays.
        contiguous: Whether no path of forward ops may leave a device and come back to it.
        microbatches: The number of microbatches in a training step, or None for enough to fill the
            pipeline.
        schedule: `"1f1b"` or `"gpipe"`.

    Raises:
        InputError: If an argument is invalid, or the pins rule out every contiguous split.
    """

    def __init__(
        self,
        graph: Graph,
        tables: Tables,
        contiguous: bool = False,
        microbatches: int | None = None,
        schedule: str = "1f1b",
    ) -> None:
        if schedule not in SCHEDULES:
            raise unknown_name("pipeline schedule", schedule, SCHEDULES)
        if schedule == "gpipe" and microbatches is None:
            raise InputError("under 'gpipe' a stage holds every microbatch, so set microbatches")
        count = tables.cost.shape[1]
        if microbatches is not None:
            count = microbatches = whole_number("microbatches", microbatches)
        if count * worst_memory(tables) >= 2**63:
            raise InputError(f"{count} microbatches could need more than 2**63 bytes")
        self.contiguous, self.microbatches, self.schedule = contiguous, microbatches, schedule
        self._graph, self._tables = graph, tables
        self._batching = Microbatching(np.array(graph.is_backward), count, schedule == "gpipe")
        self._order = np.array(graph.program_order, dtype=np.int64)
        if not len(self._order) == len(self._batching.is_backward) == len(tables.cost):
            raise InputError("the tables were made for another graph")
        if contiguous:
            _ = self._contracted

    def with_tables(self, tables: Tables) -> Self:
        """Return the same pipeline for tables that differ only in costs and sizes.

        Args:
            tables: The new arrays.

        Returns:
            A copy of this pipeline that uses them.
        """
        if not same_structure(self._tables, tables):
            raise InputError("the tables were made for another graph or other hardware")
        other = copy(self)
        other._tables = tables
        vars(other).pop("_contracted", None)
        return other

    @cached_property
    def _contracted(self) -> ContractedGraph:
        is_backward = self._batching.is_backward
        return contract(self._graph, self._tables, is_backward, with_pins=self.contiguous)

    @property
    def contracted(self) -> ContractedGraph:
        """A copy of the contracted forward pass. It reflects pins only if `contiguous` is set."""
        return deepcopy(self._contracted)

    @property
    def batching(self) -> Microbatching:
        """A copy of the settings that `measure_loads` needs."""
        return deepcopy(self._batching)

    def loads(self, steps: Steps) -> Loads:
        """Compute the steady state of a plan, or of a prefix of one.

        Args:
            steps: The plan's steps, from `problem.steps_of`.

        Returns:
            The load of each device and link, and the microbatches in flight.
        """
        steps = Steps(*(np.array(column, dtype=np.int64) for column in steps))
        placement, loads = placement_of_steps(self._tables, steps), new_loads(self._tables)
        measure_loads_unchecked(self._tables, self._batching, placement, steps, loads)
        return loads

    def check(self, steps: Steps) -> None:
        """Raise an `InputError` if the plan must be contiguous and isn't.

        Args:
            steps: The plan's steps.
        """
        if self.contiguous:
            placement = placement_of_steps(self._tables, steps)
            is_backward = self._batching.is_backward
            check_contiguous(self._graph, self._tables, is_backward, self._order, placement)

    def balanced_split(self) -> Ints:
        """Cut the graph into stages of about equal time, ignoring transfers and memory.

        Returns:
            `[op]` Each op's device.
        """
        tables, contracted = self._tables, self._contracted
        placement, node_device = np.empty_like(self._order), np.empty_like(contracted.pinned)
        shares = np.ones(tables.cost.shape[1])
        cut_into_stages_unchecked(tables, contracted, shares, node_device, placement)
        return placement


class _Repair(NamedTuple):
    """What `_make_contiguous` reads, followed by its working arrays."""

    batching: Microbatching
    contracted: ContractedGraph
    order: Ints
    placement: Ints
    parent: Ints
    node_device: Ints
    shares: Floats


class PipelineEvaluator(KeyEvaluator):
    """Decodes and evaluates rows of keys for a throughput problem. It isn't thread-safe.

    In a contiguous problem, a row whose device keys aren't contiguous is cut into stages instead.
    The priority of op `d` then weights the share of device `d`.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        super().__init__(tables := pipeline._tables)
        self._batching, self._loads, self._repair = pipeline._batching, new_loads(tables), None
        if pipeline.contiguous:
            contracted, order = pipeline._contracted, pipeline._order
            scratch = np.empty_like(order), np.empty_like(order), np.empty_like(contracted.pinned)
            shares = np.empty(tables.cost.shape[1])
            self._repair = _Repair(self._batching, contracted, order, *scratch, shares)

    def _contiguous_rows(self, rows: Floats) -> Floats:
        if rows.shape[1:] != (self._decoder.layout.size,):
            raise InputError("the shape of the keys doesn't match the problem")
        if self._repair is not None:
            rows = np.array(rows, order="C")
            _make_contiguous(self._tables, self._decoder, self._repair, rows)
        return rows

    def decode(self, row: Floats) -> Steps:
        """Return the plan of one row of keys, in new arrays."""
        return super().decode(self._contiguous_rows(row[None])[0])

    def evaluate_loads(
        self,
        rows: Floats,
        runtimes: Floats,
        peaks: Ints,
        loads: Floats,
        *,
        time: bool,
        memory: bool,
    ) -> None:
        """Do what `evaluate` does, and also write each row's time per sample to `loads`."""
        rows, tables, count = self._contiguous_rows(rows), self._tables, len(rows)
        if (len(runtimes), len(loads), *peaks.shape) != (count, count, count, tables.cost.shape[1]):
            raise InputError("the shapes of the keys and the results don't match the problem")
        passes = time or (memory and tables.overlapped), memory
        arrays = self._decoder, self._simulation, self._batching, self._loads
        _evaluate(tables, rows, *arrays, *passes, runtimes, peaks, loads)


@compiled
def _make_contiguous(tables: Tables, decoder: Decoder, repair: _Repair, rows: Floats) -> None:
    """Overwrite the device keys of each row that doesn't decode to a contiguous placement."""
    layout, placement = decoder.layout, repair.placement
    for index in range(len(rows)):
        row = rows[index]
        for op in range(layout.num_ops):
            placement[op] = device_from_keys(tables, layout, row, op)
        is_backward = repair.batching.is_backward
        if find_reentry(tables, is_backward, repair.order, placement, repair.parent) < 0:
            continue
        for device in range(layout.num_devices):
            repair.shares[device] = row[priority_key(layout, device % layout.num_ops)]
        cut_into_stages(tables, repair.contracted, repair.shares, repair.node_device, placement)
        for op in range(layout.num_ops):
            for device in range(layout.num_devices):
                row[device_key(layout, op, device)] = device == placement[op]


@compiled
def _evaluate(
    tables: Tables,
    rows: Floats,
    decoder: Decoder,
    simulation: Simulation,
    batching: Microbatching,
    loads: Loads,
    time: bool,
    memory: bool,
    runtimes: Floats,
    peaks: Ints,
    times_per_sample: Floats,
) -> None:
    machine = simulation.machine
    for row in range(len(rows)):
        count = decode_row(tables, rows[row], machine.placement, decoder)
        steps = Steps(decoder.steps.item[:count], decoder.steps.device[:count])
        times_per_sample[row] = measure_loads(tables, batching, machine.placement, steps, loads)
        if time:
            runtimes[row] = simulate_time(tables, steps, simulation)
        if memory:
            simulate_memory(tables, steps, simulation)
            for device in range(peaks.shape[1]):
                peak = machine.most_held[device] + machine.persistent[device]
                peaks[row, device] = peak + loads.in_flight_bytes[device]
