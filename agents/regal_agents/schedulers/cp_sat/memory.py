"""The model's memory constraints, which assume blocking or staged transfers."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ortools.sat.python.cp_model import IntervalVar, IntVar, LinearExpr, LinearExprT

from regal_agents.schedulers.cp_sat.hint import new_bool, new_int
from regal_agents.schedulers.cp_sat.schedule import OptionalSend, ScheduleVariables
from regal_env.graph.builders import is_final_output, send_item


class _Lifetime(NamedTuple):
    """The time variables of a buffer's allocation and release, and their values in the hint."""

    start: IntVar
    end: LinearExpr
    hinted: range


class _Buffer(NamedTuple):
    """An optional allocation on one device, which exists if `present` is true."""

    item: int
    """The `Steps.item` of the run or send that allocates it."""
    size: int
    lifetime: _Lifetime
    interval: IntervalVar
    present: IntVar
    is_hinted: bool


class MemoryConstraints:
    """Memory limits, with each copy of a tensor modelled as an interval that covers its lifetime.

    Every step must take at least one tick (the model's smallest unit of time), or the solver would
    ignore the memory that it uses.

    A cumulative constraint multiplies sizes by times, so large sizes are counted in blocks and
    rounded down to avoid overflow. This relaxation excludes no valid plan, but admits some that
    exceed a limit by a few blocks. Exact linear constraints are added lazily, at the steps where
    such plans were found to exceed it.

    Args:
        schedule: The model's timing variables.
        max_pairwise: A device with up to this many buffers gets pairwise ordering constraints
            instead of a cumulative constraint.
    """

    def __init__(self, schedule: ScheduleVariables, max_pairwise: int) -> None:
        self._block_size, self._max_pairwise = schedule.scaled.block_size, max_pairwise
        self._exact_steps = schedule.scaled.exact_steps
        self._schedule, self._model, self._hint = schedule, schedule.model, schedule.hint
        self._tables, self._on = schedule.tables, schedule.placement.on
        self._buffers: dict[int, list[_Buffer]] = defaultdict(list)
        for op in self._tables.temporary.nonzero()[0].tolist():
            hinted = range(self._hint.start[op], self._hint.end[op])
            lifetime = _Lifetime(schedule.start[op], schedule.end[op], hinted)
            size, home = int(self._tables.temporary[op]), self._hint.device[op]
            for device, here in self._on[op].items():
                run = schedule.runs[op][device]
                self._buffers[device].append(_Buffer(op, size, lifetime, run, here, device == home))

    def add_copies(self, tensor: int) -> None:
        """Add the buffers of a tensor and its sent copies. Its sends must already be modelled."""
        if self._tables.size[tensor]:
            self._add_original(tensor)
        if self._tables.sent_size[tensor]:
            for send in self._schedule.sends[tensor]:
                self._add_sent_copy(tensor, send)

    def add_limit(self, device: int, limit: int, peak: IntVar | None = None) -> None:
        """Constrain a device's memory to at most `limit`, and to at most `peak` if given."""
        buffers, block = self._buffers[device], self._block_size
        is_pairwise = peak is None and len(buffers) <= self._max_pairwise
        if block == 1:
            capacity = self._capacity(device, limit, peak)
            if is_pairwise:
                self._limit_pairwise(buffers, buffers, [capacity])
            else:
                self._limit_cumulatively(buffers, capacity)
            return
        persistent = self._persistent(device, 1)[0]
        capacities = [total - persistent for total in (limit, peak) if total is not None]
        for exact_capacity in capacities:
            self._model.add(exact_capacity >= 0)
        checked = [each for each in buffers if is_pairwise or each.item in self._exact_steps]
        self._limit_pairwise(checked, buffers, capacities)
        if not is_pairwise:
            self._limit_cumulatively(buffers, self._capacity(device, limit, peak))

    def _persistent(self, device: int, unit: int) -> tuple[LinearExpr, int]:
        """Return a device's persistent memory and its hinted value, in `unit`s rounded down."""
        sizes = (self._tables.persistent // unit).tolist()
        ops = [op for op, on in enumerate(self._on) if sizes[op] and device in on]
        hinted = sum(sizes[op] for op in ops if self._hint.device[op] == device)
        return LinearExpr.sum([sizes[op] * self._on[op][device] for op in ops]), hinted

    def _capacity(self, device: int, limit: int, peak: IntVar | None) -> IntVar:
        """Return a variable for the memory that a device has left after its persistent memory.

        It is counted in blocks, the unit in which the model measures buffers.
        """
        block = self._block_size
        persistent, hinted = self._persistent(device, block)
        hinted_total = limit if peak is None else self._hint.peaks[device]
        capacity = new_int(self._model, 0, limit // block, hinted_total // block - hinted)
        self._model.add(capacity + persistent <= limit // block)
        if peak is not None:
            self._model.add(block * (capacity + persistent) <= peak)
        return capacity

    def _limit_cumulatively(self, buffers: list[_Buffer], capacity: IntVar) -> None:
        blocks = [each.size // self._block_size for each in buffers]
        self._model.add_cumulative([each.interval for each in buffers], blocks, capacity)

    def _limit_pairwise(
        self, checked: list[_Buffer], buffers: list[_Buffer], capacities: Sequence[LinearExprT]
    ) -> None:
        """Require the buffers that are live at each checked allocation to fit in memory.

        Liveness is expressed with a pair of ordering literals for every two buffers. From a
        cumulative constraint, the solver learns only that an order fails at particular times, so
        with a long horizon it retries the same order at each time and never finishes a proof.
        Ordering literals avoid that, but are far slower at finding plans.
        """
        model = self._model
        distinct = {(each.lifetime.start.index, each.present.index): each for each in checked}
        for new in distinct.values():
            now, hinted_now, sizes = new.lifetime.start, new.lifetime.hinted.start, []
            for other in buffers:
                if other.lifetime.start.index == now.index:
                    sizes.append(other.size * other.present)
                    continue
                freed = new_bool(model, other.lifetime.hinted.stop <= hinted_now)
                model.add(other.lifetime.end <= now).only_enforce_if(freed)
                later = new_bool(model, other.lifetime.hinted.start > hinted_now)
                model.add(other.lifetime.start > now).only_enforce_if(later)
                alive = new_bool(model, other.is_hinted and hinted_now in other.lifetime.hinted)
                model.add_bool_or(~new.present, ~other.present, freed, later, alive)
                sizes.append(other.size * alive)
            for capacity in capacities:
                model.add(LinearExpr.sum(sizes) <= capacity).only_enforce_if(new.present)

    def _add_original(self, tensor: int) -> None:
        schedule, model, hint = self._schedule, self._model, self._hint
        producer, consumers = int(self._tables.producer[tensor]), schedule.consumers(tensor)
        home, length = hint.device[producer], schedule.scaled.send_length
        uses = [hint.end[op] for op in (producer, *consumers) if hint.device[op] == home]
        receivers = {hint.device[op] for op in consumers} - {home}
        uses += [hint.sends[tensor, to] + length(tensor, home, to) for to in receivers]
        is_final = is_final_output(self._tables, tensor)
        hinted = range(hint.start[producer], schedule.horizon if is_final else max(uses))
        size, start = int(self._tables.size[tensor]), schedule.start[producer]
        end = self._add_buffer(producer, size, start, hinted, self._on[producer], home)
        if is_final:
            model.add(end == schedule.horizon)
            return
        model.add(end >= schedule.end[producer])
        for op in consumers:
            together = ~schedule.placement.apart(producer, op)
            model.add(end >= schedule.end[op]).only_enforce_if(together)
        for send in schedule.sends[tensor]:
            model.add(end >= send.end).only_enforce_if(send.present)

    def _add_sent_copy(self, tensor: int, send: OptionalSend) -> None:
        schedule, hint = self._schedule, self._hint
        consumers, home = schedule.consumers(tensor), hint.device[self._tables.producer[tensor]]
        readers = [op for op in consumers if (home, hint.device[op]) in send.routes]
        last_use = max((hint.end[op] for op in readers), default=schedule.horizon)
        hinted = range(send.hinted_start, last_use)
        receivers = {receiver: route for (_, receiver), route in send.routes.items()}
        size = int(self._tables.sent_size[tensor])
        hinted_receiver = hint.device[readers[0]] if readers else None
        item = send_item(self._tables, tensor)
        end = self._add_buffer(item, size, send.start, hinted, receivers, hinted_receiver)
        for receiver, route in receivers.items():
            for op in consumers:
                if (here := self._on[op].get(receiver)) is not None:
                    self._model.add(end >= schedule.end[op]).only_enforce_if(route, here)

    def _add_buffer(
        self,
        item: int,
        size: int,
        start: IntVar,
        hinted: range,
        devices: dict[int, IntVar],
        hinted_device: int | None,
    ) -> IntVar:
        """Add a buffer on whichever device's literal is true, and return its end time variable."""
        length = new_int(self._model, 0, self._schedule.horizon, len(hinted))
        end = new_int(self._model, 0, self._schedule.horizon, hinted.stop)
        lifetime = _Lifetime(start, end, hinted)
        for device, here in devices.items():
            interval = self._model.new_optional_interval_var(start, length, end, here, "")
            buffer = _Buffer(item, size, lifetime, interval, here, device == hinted_device)
            self._buffers[device].append(buffer)
        return end
