"""The model's account of memory under blocking transfers."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ortools.sat.python.cp_model import IntervalVar, IntVar, LinearExpr, LinearExprT

from regal_agents.schedulers.cp_sat.hint import new_bool, new_int
from regal_agents.schedulers.cp_sat.scaling import Scaled
from regal_agents.schedulers.cp_sat.schedule import Crossing, Schedule


class _Life(NamedTuple):
    start: IntVar
    end: LinearExpr
    hinted: range


class _Holding(NamedTuple):
    """Memory that a device may have to hold."""

    item: int
    """The op or the send that allocates it, as an item of `Steps`."""
    size: int
    life: _Life
    interval: IntervalVar
    present: IntVar
    is_hinted: bool


class Memory:
    """Each copy of a tensor is an interval, from the step that makes it to its last use or later.

    Every step must take at least a tick, or the solver wouldn't count what it holds.

    A cumulative constraint multiplies sizes by times, so it counts large memories in blocks,
    rounded down. That excludes no valid plan, but admits some that exceed a limit by a few blocks.
    Exact linear constraints are added at the steps where such plans were found to exceed it.

    Args:
        max_in_pairs: a limit on up to this many intervals is stated pair by pair.
    """

    def __init__(self, schedule: Schedule, scaled: Scaled, max_in_pairs: int) -> None:
        self._block_size, self._exact_steps = scaled.block_size, scaled.exact_steps
        self._max_in_pairs = max_in_pairs
        self._schedule, self._model, self._hint = schedule, schedule.model, schedule.hint
        self._tables, self._on = schedule.tables, schedule.placement.on
        self._held: dict[int, list[_Holding]] = defaultdict(list)
        for op in self._tables.temporary.nonzero()[0].tolist():
            hinted = range(self._hint.start[op], self._hint.end[op])
            life = _Life(schedule.start[op], schedule.end[op], hinted)
            size, home = int(self._tables.temporary[op]), self._hint.device[op]
            for device, here in self._on[op].items():
                run = schedule.runs[op][device]
                self._held[device].append(_Holding(op, size, life, run, here, device == home))

    def add_copies(self, tensor: int) -> None:
        """Hold a tensor whose sends are in the schedule, wherever it is."""
        if self._tables.size[tensor]:
            self._hold_original(tensor)
        if self._tables.sent_size[tensor]:
            for crossing in self._schedule.crossings[tensor]:
                self._hold_sent(tensor, crossing)

    def limit(self, device: int, most: int, peak: IntVar | None = None) -> None:
        """Keep a device's total within `most`, and within `peak` too if there is one."""
        held, block = self._held[device], self._block_size
        in_pairs = peak is None and len(held) <= self._max_in_pairs
        if block == 1:
            room = self._room(device, most, peak)
            if in_pairs:
                self._limit_by_order(held, held, [room])
            else:
                self._limit_cumulatively(held, room)
            return
        persistent = self._persistent(device, 1)[0]
        rooms = [most - persistent] if peak is None else [most - persistent, peak - persistent]
        for exact_room in rooms:
            self._model.add(exact_room >= 0)
        checked = [h for h in held if in_pairs or h.item in self._exact_steps]
        self._limit_by_order(checked, held, rooms)
        if not in_pairs:
            self._limit_cumulatively(held, self._room(device, most, peak))

    def _persistent(self, device: int, unit: int) -> tuple[LinearExpr, int]:
        """A device's persistent memory and its value in the hint, each size rounded down."""
        sizes = (self._tables.persistent // unit).tolist()
        ops = [op for op, on in enumerate(self._on) if sizes[op] and device in on]
        hinted = sum(sizes[op] for op in ops if self._hint.device[op] == device)
        return LinearExpr.sum([sizes[op] * self._on[op][device] for op in ops]), hinted

    def _room(self, device: int, most: int, peak: IntVar | None) -> IntVar:
        """A variable for the blocks that a device has left beside its persistent memory."""
        block = self._block_size
        persistent, hinted = self._persistent(device, block)
        hinted_total = most if peak is None else self._hint.peaks[device]
        room = new_int(self._model, 0, most // block, hinted_total // block - hinted)
        self._model.add(room + persistent <= most // block)
        if peak is not None:
            self._model.add(block * (room + persistent) <= peak)
        return room

    def _limit_cumulatively(self, held: list[_Holding], room: IntVar) -> None:
        blocks = [h.size // self._block_size for h in held]
        self._model.add_cumulative([h.interval for h in held], blocks, room)

    def _limit_by_order(
        self, checked: list[_Holding], held: list[_Holding], rooms: Sequence[LinearExprT]
    ) -> None:
        """Say by what precedes what, pair by pair, that all that is alive at an allocation fits.

        From a cumulative constraint the solver learns only that an order fails at given times.
        When time is many ticks it tries the same order at each, and never finishes a proof.
        Pairs are free of that, but far slower at finding plans.
        """
        model = self._model
        for new in {(h.life.start.index, h.present.index): h for h in checked}.values():
            now, hinted_now, sizes = new.life.start, new.life.hinted.start, []
            for other in held:
                if other.life.start.index == now.index:
                    sizes.append(other.size * other.present)
                    continue
                freed = new_bool(model, other.life.hinted.stop <= hinted_now)
                model.add(other.life.end <= now).only_enforce_if(freed)
                later = new_bool(model, other.life.hinted.start > hinted_now)
                model.add(other.life.start > now).only_enforce_if(later)
                alive = new_bool(model, other.is_hinted and hinted_now in other.life.hinted)
                model.add_bool_or(~new.present, ~other.present, freed, later, alive)
                sizes.append(other.size * alive)
            for room in rooms:
                model.add(LinearExpr.sum(sizes) <= room).only_enforce_if(new.present)

    def _hold_original(self, tensor: int) -> None:
        schedule, model, hint = self._schedule, self._model, self._hint
        producer, consumers = int(self._tables.producer[tensor]), schedule.consumers(tensor)
        home, length = hint.device[producer], int(self._tables.send_time[tensor])
        uses = [hint.end[op] for op in (producer, *consumers) if hint.device[op] == home]
        receivers = {hint.device[op] for op in consumers} - {home}
        uses += [hint.sends[tensor, receiver] + length for receiver in receivers]
        is_final = self._tables.is_final[producer]
        hinted = range(hint.start[producer], schedule.horizon if is_final else max(uses))
        size = int(self._tables.size[tensor])
        end = self._hold(producer, size, schedule.start[producer], hinted, self._on[producer], home)
        if is_final:
            model.add(end == schedule.horizon)
            return
        model.add(end >= schedule.end[producer])
        for op in consumers:
            together = ~schedule.placement.apart(producer, op)
            model.add(end >= schedule.end[op]).only_enforce_if(together)
        for crossing in schedule.crossings[tensor]:
            model.add(end >= crossing.end).only_enforce_if(crossing.happens)

    def _hold_sent(self, tensor: int, crossing: Crossing) -> None:
        schedule, hint = self._schedule, self._hint
        consumers, home = schedule.consumers(tensor), hint.device[self._tables.producer[tensor]]
        readers = [op for op in consumers if (home, hint.device[op]) in crossing.routes]
        last_use = max((hint.end[op] for op in readers), default=schedule.horizon)
        hinted = range(crossing.hinted_start, last_use)
        receivers = {receiver: route for (_, receiver), route in crossing.routes.items()}
        size = int(self._tables.sent_size[tensor])
        hinted_receiver = hint.device[readers[0]] if readers else None
        item = len(self._on) + tensor
        end = self._hold(item, size, crossing.start, hinted, receivers, hinted_receiver)
        for receiver, route in receivers.items():
            for op in consumers:
                if (here := self._on[op].get(receiver)) is not None:
                    self._model.add(end >= schedule.end[op]).only_enforce_if(route, here)

    def _hold(
        self,
        item: int,
        size: int,
        start: IntVar,
        hinted: range,
        devices: dict[int, IntVar],
        hinted_device: int | None,
    ) -> IntVar:
        """Hold a copy on whichever device's literal is true, and return when it is freed."""
        length = new_int(self._model, 0, self._schedule.horizon, len(hinted))
        end = new_int(self._model, 0, self._schedule.horizon, hinted.stop)
        life = _Life(start, end, hinted)
        for device, here in devices.items():
            interval = self._model.new_optional_interval_var(start, length, end, here, "")
            self._held[device].append(
                _Holding(item, size, life, interval, here, device == hinted_device)
            )
        return end
