"""A plan's memory over time, and what is alive at its peak."""

from dataclasses import dataclass

import numpy as np

from regal_env._jit.arrays import Floats, Ints
from regal_env.graph.graph import Graph
from regal_env.graph.sim.simulator import Steps, simulate
from regal_env.graph.sim.tables import Tables


@dataclass(frozen=True)
class Holding:
    """Something in a device's memory."""

    op: int
    """The id of the op that made it."""
    name: str
    kind: str
    """`"output"`, a sent `"copy"` of one, `"temporary"` or `"persistent"`."""
    port: int | None
    """Which of the op's outputs, for the first two kinds."""
    size: int


@dataclass(frozen=True)
class Peak:
    """The first moment at which a device is at its fullest."""

    device: int
    time: float
    size: int
    holdings: tuple[Holding, ...]
    """Largest first. Their sizes add up to `size`."""


class Profile:
    """A simulated plan, or the beginning of one as if it ended there.

    Attributes:
        starts, ends: [step] times.
        peaks: [device] bytes.
    """

    def __init__(self, graph: Graph, tables: Tables, steps: Steps, limits: Floats) -> None:
        self._graph, self._limits = graph, limits
        self.runtime, self.peaks, simulation = simulate(tables, steps)
        self.placement, count = simulation.machine.placement, len(steps.item)
        times = simulation.times[: 2 * count]
        self.starts, self.ends = times[::2], times[1::2]
        events = simulation.events[: 2 * count] if tables.overlapped else np.arange(2 * count)
        # A moment is a place in the order of events. Persistent memory spans the two added ones.
        self._time_at = np.concatenate(([0.0], times[events], [self.runtime]))
        moment_of, forever = np.argsort(events) + 1, 2 * count + 1

        is_op = steps.item < len(tables.cost)
        ran, sends = np.flatnonzero(is_op), np.flatnonzero(~is_op)
        ops, sent = steps.item[ran], steps.item[sends] - len(tables.cost)
        step_of = np.zeros(len(tables.cost), dtype=np.int64)
        step_of[ops] = ran
        made = np.flatnonzero(self.placement[tables.producer] >= 0)
        producers, receivers = tables.producer[made], steps.device[sends]
        homes = self.placement[producers]
        kept_until = np.where(
            tables.is_final[producers], forever, moment_of[2 * simulation.last_use[made, homes] + 1]
        )
        copied_until = moment_of[2 * simulation.last_use[sent, receivers] + 1]
        # For each kind: the tensor or op, its device, its size, and its first and last moments.
        kinds = {
            "output": (
                made,
                homes,
                tables.size[made],
                moment_of[2 * step_of[producers]],
                kept_until,
            ),
            "copy": (sent, receivers, tables.sent_size[sent], moment_of[2 * sends], copied_until),
            "temporary": (
                ops,
                steps.device[ran],
                tables.temporary[ops],
                *moment_of[[2 * ran, 2 * ran + 1]],
            ),
            "persistent": (ops, steps.device[ran], tables.persistent[ops], 0, forever),
        }
        blocks = [np.column_stack(np.broadcast_arrays(*columns)) for columns in kinds.values()]
        self._kind = np.repeat(list(kinds), [len(block) for block in blocks])
        self._item, self._device, self._size, self._born, self._freed = np.concatenate(blocks).T

    def memory(self, device: int) -> tuple[Floats, Ints]:
        """The times at which a device's memory changes, and its bytes from then on."""
        levels = self._levels(device)
        changes = np.flatnonzero(np.diff(levels, prepend=-1))
        return self._time_at[changes], levels[changes]

    def peak(self, device: int | None = None) -> Peak:
        """A device's peak, by default the fullest's: for its limit first, and then in bytes."""
        if device is None:
            device = int(np.lexsort((-self.peaks, -self.peaks / self._limits))[0])
        levels = self._levels(device)
        moment = levels.argmax()
        is_alive = (self._device == device) & (self._born <= moment) & (moment < self._freed)
        alive = np.flatnonzero(is_alive & (self._size > 0))
        holdings = sorted(map(self._holding, alive.tolist()), key=lambda holding: -holding.size)
        return Peak(device, float(self._time_at[moment]), int(levels[moment]), tuple(holdings))

    def _levels(self, device: int) -> Ints:
        changes, here = np.zeros(len(self._time_at), dtype=np.int64), self._device == device
        np.add.at(changes, self._born[here], self._size[here])
        np.subtract.at(changes, self._freed[here], self._size[here])
        return changes.cumsum()[:-1]

    def _holding(self, row: int) -> Holding:
        graph, kind, item = self._graph, str(self._kind[row]), self._item[row]
        is_tensor = kind in ("output", "copy")
        op = graph.op(graph.tensors[item].producer) if is_tensor else graph.ops[item]
        port = graph.tensors[item].port if is_tensor else None
        return Holding(op.id, op.name, kind, port, int(self._size[row]))
