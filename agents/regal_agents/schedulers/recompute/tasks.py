"""The task graph: a graph with a fixed placement, reduced to what recomputation depends on.

A *task* is the run of an op on its device, or the send of a tensor to a device. A *value* is a
tensor on one device. A control edge is a value of size zero. A plan is then a *sequence* of tasks
in which some occur more than once, and its memory follows from ordinary liveness analysis. That is
exact under blocking and staged transfers.

An overlapped send leaves as soon as its producer ends. It is therefore no task of its own, and the
producer writes the receiver's value too. A sequence's memory is then only an estimate, because the
simulator counts memory in order of time. Queued sends are treated in the same way.
"""

from itertools import chain
from typing import NamedTuple

import numpy as np

from regal_agents.schedulers.send_times import send_times
from regal_env import GraphProblem, Outcome, Plan
from regal_env.graph.builders import Steps, is_run
from regal_env.toolkit import Bools, Floats, Ints
from regal_env.toolkit.jit import compiled, owners, starts_of


class TaskGraph(NamedTuple):
    """The tasks and values of a placed graph, as arrays.

    Tasks are numbered in a topological order. The last one is a sentinel that reads the outputs of
    final ops, and ends every sequence.

    Attributes:
        cost: `[task]` The time that the task takes.
        device: `[task]` The device on which the task allocates memory.
        allocated: `[task]` The bytes of the task's outputs and temporary memory on that device.
        repeatable: `[task]` Whether the task may occur more than once.
        read_start: `[task + 1]` CSR offsets into `reads`.
        reads: The values that each task reads.
        write_start: `[task + 1]` Task `i` writes the values from `write_start[i]` up to
            `write_start[i + 1]`.
        writer: `[value]` The task that writes the value.
        size: `[value]` The value's size in bytes.
        location: `[value]` The device that holds the value.
    """

    cost: Floats
    device: Ints
    allocated: Ints
    repeatable: Bools
    read_start: Ints
    reads: Ints
    write_start: Ints
    writer: Ints
    size: Ints
    location: Ints


class PlacedGraph:
    """A problem's task graph under one placement, with conversions between sequences and plans.

    Args:
        problem: The problem.
        steps: A valid plan, whose first runs give the placement and the order of the tasks.

    Attributes:
        problem: The problem.
        tasks: The task graph.
        persistent: `[device]` The persistent bytes, which sequences don't count.
        plain: The sequence in which each task occurs once, in the order of `steps`.
    """

    def __init__(self, problem: GraphProblem, steps: Steps) -> None:
        self.problem, tables = problem, problem.tables
        ops, devices = tables.cost.shape
        runs = is_run(tables, steps.item)
        self._placement = np.zeros(ops, dtype=np.int64)
        self._placement[steps.item[runs][::-1]] = steps.device[runs][::-1]
        self.persistent = np.zeros(devices, dtype=np.int64)
        np.add.at(self.persistent, self._placement, tables.persistent)
        # Ops such as weights run first, unless that would make overlapped sends start early.
        is_trivial = ~tables.cost.any(axis=1) & (tables.num_predecessors == 0)
        is_trivial &= tables.output_size + tables.temporary == 0
        self._is_hoisted = is_trivial & (devices == 1 or not tables.overlapped)
        listed = self._list_tasks(steps)
        # For each op, the tensor and receiver of its overlapped sends.
        self._sends: dict[int, list[tuple[int, int]]] = {}
        if tables.overlapped:
            for item, device in listed:
                if (tensor := item - ops) >= 0:
                    self._sends.setdefault(int(tables.producer[tensor]), []).append(
                        (tensor, device)
                    )
            listed = [(item, device) for item, device in listed if item < ops]
        self._task_of = {step: task for task, step in enumerate(listed)}
        self._steps = Steps(*np.array(listed, dtype=np.int64).reshape(-1, 2).T)
        self.tasks = self._build_tasks(listed)
        self.plain = np.arange(len(listed) + 1, dtype=np.int64)

    def _list_tasks(self, steps: Steps) -> list[tuple[int, int]]:
        """Return the item and device of each first run, and of each send that those need."""
        tables, placement = self.problem.tables, self._placement
        ops, tensors = len(tables.cost), len(tables.size)
        is_remote = placement[tables.producer[tables.inputs]] != placement[tables.readers]
        sends_to: dict[int, list[tuple[int, int]]] = {}
        for tensor, op in np.stack((tables.inputs, tables.readers), axis=1)[is_remote].tolist():
            sends_to.setdefault(op, []).append((ops + tensor, int(placement[op])))
        needed = set(chain.from_iterable(sends_to.values()))
        listed: dict[tuple[int, int], None] = {}
        for item, device in zip(steps.item.tolist(), steps.device.tolist(), strict=True):
            if item >= ops:
                if (send := (ops + (item - ops) % tensors, device)) in needed:
                    listed[send] = None
            elif device == placement[item] and not self._is_hoisted[item]:
                listed.update(dict.fromkeys([*sends_to.get(item, ()), (item, device)]))
        return list(listed)

    def _build_tasks(self, listed: list[tuple[int, int]]) -> TaskGraph:
        problem, tables = self.problem, self.problem.tables
        ops = len(tables.cost)
        inputs = _split(tables.input_start, tables.inputs)
        controls = _split(tables.control_start, tables.controls)
        outputs = _split(tables.output_start, np.arange(len(tables.size)))
        is_control = set(tables.controls.tolist())
        # A repeat of one of these ops would allocate its lasting memory a second time.
        may_repeat = problem.recomputable & ~tables.is_final & (tables.persistent == 0)
        # The key of a value is (tensor, device), or (op, -1) for the op's control edges.
        value_of: dict[tuple[int, int], int] = {}
        rows, reads, sizes, finals = [], [], [], []
        for item, device in listed:
            if item < ops:
                read = [(tensor, device) for tensor in inputs[item]]
                read += [(op, -1) for op in controls[item]]
                written = {(tensor, device): tables.size[tensor] for tensor in outputs[item]}
                finals += list(written) * bool(tables.is_final[item])
                written |= {(item, -1): 0} if item in is_control else {}
                cost, temporary = tables.cost[item, device], tables.temporary[item]
            else:
                tensor = item - ops
                source = int(self._placement[tables.producer[tensor]])
                read = [(tensor, source)]
                written = {(tensor, device): tables.sent_size[tensor]}
                cost, temporary = send_times(tables, tensor, source)[device], 0
            allocated = sum(written.values()) + temporary
            written |= {key: tables.sent_size[key[0]] for key in self._sends.get(item, ())}
            reads.append([value_of[key] for key in read if key in value_of])
            value_of.update({key: value for value, key in enumerate(written, len(value_of))})
            sizes.append(list(written.values()))
            repeatable = may_repeat[item] if item < ops else problem.recompute
            rows.append((cost, device, allocated, repeatable))
        reads.append([value_of[key] for key in finals])
        costs, devices, allocations, repeatables = zip(*rows, (0.0, 0, 0, False), strict=True)
        write_start, size = _to_csr([*sizes, []])
        return TaskGraph(
            np.array(costs, dtype=np.float64),
            np.array(devices, dtype=np.int64),
            np.array(allocations, dtype=np.int64),
            np.array(repeatables, dtype=np.bool_),
            *_to_csr(reads),
            write_start,
            owners(write_start),
            size,
            np.array([max(device, 0) for _, device in value_of], dtype=np.int64),
        )

    @property
    def most_memory(self) -> int:
        """An upper bound on the bytes that any sequence uses on one device."""
        return int(self.tasks.size.sum() + self.tasks.allocated.max())

    def random_order(self, rng: np.random.Generator) -> Ints:
        """Return a sequence without repeats: a depth-first order with random choices."""
        tasks, last = self.tasks, len(self.plain) - 1
        predecessors = _split(tasks.read_start, tasks.writer[tasks.reads])
        priority = rng.random(last).tolist()
        sinks = np.setdiff1d(np.arange(last), tasks.writer[tasks.reads[: tasks.read_start[last]]])
        predecessors[last] = sinks.tolist()
        order: dict[int, None] = {}
        stack = [last]
        while stack:
            if waiting := [task for task in predecessors[stack[-1]] if task not in order]:
                stack += sorted(waiting, key=priority.__getitem__)
            else:
                order[stack.pop()] = None
        return np.array(list(order), dtype=np.int64)

    def capacity(self, peak: int | None = None) -> Ints:
        """Return the bytes that a sequence may use on each device, with an optional common cap."""
        unlimited = 2 * self.most_memory + 1
        limits = [min(limit or 2**62, peak or 2**62) for limit in self.problem.hardware.limits]
        free: Ints = np.array(limits, dtype=np.int64) - self.persistent
        return free.clip(0, unlimited)

    def memory(self, sequence: Ints) -> Ints:
        """Return the bytes in use during each step of a sequence, `[device, position]`."""
        memory = np.zeros((len(self.persistent), len(sequence) + 1), dtype=np.int64)
        _add_lifetimes(self.tasks, sequence, np.zeros_like(self.tasks.size), memory)
        return memory.cumsum(axis=1)[:, :-1]

    def rank(self, sequence: Ints, capacity: Ints) -> tuple[int, float]:
        """Return the bytes by which a sequence exceeds the capacity, and its total time."""
        excess = (self.memory(sequence).max(axis=1) - capacity).max()
        return max(int(excess), 0), float(self.tasks.cost[sequence].sum())

    def evaluate(self, sequence: Ints) -> Outcome[Plan]:
        """Convert a sequence to a plan, and simulate it."""
        hoisted, tasks = np.flatnonzero(self._is_hoisted), sequence[:-1]
        item = np.concatenate((hoisted, self._steps.item[tasks]))
        device = np.concatenate((self._placement[hoisted], self._steps.device[tasks]))
        steps = Steps(item, device)
        return self.problem.evaluate_steps(self._with_sends(steps) if self._sends else steps)

    def _with_sends(self, runs: Steps) -> Steps:
        """Follow each run with the overlapped sends of those of its outputs that are read."""
        tables = self.problem.tables
        inputs, backwards = _split(tables.input_start, tables.inputs), []
        awaited: set[tuple[int, int]] = set()
        for op, device in zip(runs.item[::-1].tolist(), runs.device[::-1].tolist(), strict=True):
            for tensor, receiver in self._sends.get(op, ()):
                if (tensor, receiver) in awaited:
                    awaited.remove((tensor, receiver))
                    backwards.append((len(inputs) + tensor, receiver))
            backwards.append((op, device))
            awaited.update((tensor, device) for tensor in inputs[op])
        return Steps(*np.array(backwards[::-1], dtype=np.int64).T.copy())

    def sequence_of(self, steps: Steps) -> Ints:
        """Return a plan's sequence, or `plain` if the plan has a step that isn't a task here."""
        is_task = ~np.isin(steps.item, np.flatnonzero(self._is_hoisted))
        if self.problem.tables.overlapped:
            is_task &= is_run(self.problem.tables, steps.item)
        pairs = zip(steps.item[is_task].tolist(), steps.device[is_task].tolist(), strict=True)
        tasks = [self._task_of.get(pair, -1) for pair in pairs]
        sequence = np.array([*tasks, self.plain[-1]], dtype=np.int64)
        if sequence.min() < 0:
            return self.plain
        counts = np.bincount(sequence, minlength=len(self.plain))
        is_valid = ((counts == 1) | (self.tasks.repeatable & (counts > 1))).all()
        return sequence if is_valid else self.plain


def default_placement(problem: GraphProblem) -> PlacedGraph:
    """Place a graph in its own order on one device, and as `greedy_steps` does on several."""
    if problem.hardware.devices > 1:
        return place_like(problem, problem.greedy_steps())
    order = np.array(problem.graph.program_order, dtype=np.int64)
    return PlacedGraph(problem, Steps(order, np.zeros_like(order)))


def place_like(problem: GraphProblem, steps: Steps) -> PlacedGraph:
    """Place a graph as a plan without repeats does, in the order in which memory is counted."""
    if problem.tables.overlapped:
        by_time = problem.profile_steps(steps).starts.argsort(kind="stable")
        steps = Steps(steps.item[by_time], steps.device[by_time])
    return PlacedGraph(problem, steps)


def _split(start: Ints, entries: Ints) -> list[list[int]]:
    offsets, flat = start.tolist(), entries.tolist()
    return [flat[offsets[index] : offsets[index + 1]] for index in range(len(offsets) - 1)]


def _to_csr(lists: list[list[int]]) -> tuple[Ints, Ints]:
    lengths = np.fromiter(map(len, lists), dtype=np.int64)
    return starts_of(lengths), np.fromiter(chain.from_iterable(lists), dtype=np.int64)


@compiled
def _add_lifetimes(tasks: TaskGraph, sequence: Ints, last_access: Ints, changes: Ints) -> None:
    """Write the change in each device's memory at each position into `changes`."""
    for position in range(len(sequence)):
        task = sequence[position]
        changes[tasks.device[task], position] += tasks.allocated[task]
        changes[tasks.device[task], position + 1] -= tasks.allocated[task]
        for edge in range(tasks.read_start[task], tasks.read_start[task + 1]):
            value = tasks.reads[edge]
            device = tasks.location[value]
            changes[device, last_access[value] + 1] += tasks.size[value]
            changes[device, position + 1] -= tasks.size[value]
            last_access[value] = position
        for value in range(tasks.write_start[task], tasks.write_start[task + 1]):
            last_access[value] = position
