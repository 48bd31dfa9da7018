"""What must be in memory when an op first starts, whatever the order of the other ops.

The simulator counts memory in an order of events that respects every dependency, and some device
holds a copy of a tensor from its producer's start to its last reader's end. So the bounds here are
on the memory of all devices together. Each is the value of a flow whose capacities are rounded
down, which can't exceed the minimum cut.
"""

import heapq
from itertools import islice
from typing import NamedTuple

import numpy as np

from regal_env._jit.arrays import Bools, Floats, Ints
from regal_env._jit.csr import lengths_of, owners
from regal_env._jit.decorators import compiled
from regal_env.graph.sim.tables import Tables

_MAX_CAPACITY = 2**30 - 1  # SciPy computes flows in 32 bits, and adds opposite edges' capacities.
_MAX_SWEPT_EDGES = 30_000_000
_MAX_FLOW_EDGES = 200_000
_MAX_CUTS = 24
_MAX_ORDERED_OPS = 5
SOURCE, SINK, FIRST_NODE = 0, 1, 2


class Moment(NamedTuple):
    """What is certain when an op first starts.

    Attributes:
        op: The op.
        has_started: `[op]` Whether it is the op or one of its ancestors.
        is_unfinished: `[op]` Whether it is the op or one of its descendants.
        is_needed: `[tensor]` Whether it is final, an output of the op, or read by an unfinished op.
    """

    op: int
    has_started: Bools
    is_unfinished: Bools
    is_needed: Bools


class Liveness:
    """The live tensors of one problem's plans.

    Attributes:
        tables: The problem's arrays.
        size: `[tensor]` The size of the smallest copy that the tensor can have.
        max_cuts: The number of ops for which a minimum cut is affordable.
    """

    def __init__(self, tables: Tables, order: Ints) -> None:
        self.tables, self._order = tables, order
        self.size: Ints = np.minimum(tables.size, tables.sent_size)
        self._position = order.argsort()
        sources = owners(tables.successor_start)
        by_source = self._position[sources].argsort(kind="stable")
        self._sources, self._targets = sources[by_source], tables.successors[by_source]
        self.max_cuts = min(_MAX_CUTS, _MAX_FLOW_EDGES // (len(order) + len(sources)))

    def moment(self, op: int) -> Moment:
        """Find what is certain when an op first starts."""
        tables = self.tables
        has_started, is_unfinished = np.zeros((2, len(self._order)), dtype=np.bool_)
        is_needed = tables.is_final[tables.producer]
        _mark_relatives(self._sources, self._targets, op, has_started, is_unfinished)
        is_needed[tables.inputs[is_unfinished[tables.readers]]] = True
        is_needed[tables.output_start[op] : tables.output_start[op + 1]] = True
        return Moment(op, has_started, is_unfinished, is_needed)

    def certain_bytes(self, moment: Moment) -> int:
        """Return the op's temporary memory, plus the needed tensors that have been produced."""
        is_live = moment.is_needed & moment.has_started[self.tables.producer]
        return int(self.size @ is_live + self.tables.temporary[moment.op])

    def demanding_ops(self) -> list[tuple[int, int]]:
        """List ops with their `certain_bytes`, highest first. A large graph lists only some."""
        count = 1 + _MAX_SWEPT_EDGES // (3 * len(self._sources) + 5000)
        ops = (-self._usage_in_order()).argsort(kind="stable")
        # Half of the effort goes to the highest points of one order, and half is spread evenly.
        rest = ops[count // 2 :]
        ops = np.concatenate((ops[: count // 2], rest[:: 1 + 2 * len(rest) // count]))
        found = [(op, self.certain_bytes(self.moment(op))) for op in ops.tolist()]
        return sorted(found, key=lambda pair: -pair[1])

    def _usage_in_order(self) -> Ints:
        """Return `[op]` the bytes that are live at each op of one order, an upper bound on cuts."""
        tables, position = self.tables, self._position
        first = position[tables.producer]
        last = np.where(tables.is_final[tables.producer], len(position) - 1, first)
        np.maximum.at(last, tables.inputs, position[tables.readers])
        changes = np.zeros(len(position) + 1, dtype=np.int64)
        np.add.at(changes, first, self.size)
        np.subtract.at(changes, last + 1, self.size)
        usage: Ints = changes.cumsum()[position] + tables.temporary
        return usage

    def least_peak(self) -> int:
        """Bound the peak of the bytes that aren't persistent, in plans without recomputation."""
        demanding, upper = self.demanding_ops(), self._usage_in_order()
        bound = demanding[0][1]
        for op in islice((op for op, _ in demanding if upper[op] > bound), self.max_cuts):
            bound = max(bound, self._least_live_bytes(self.moment(op)))
        # Ordering `k` ops takes up to `k * 2 ** (k - 1)` cuts, and usually half as many.
        count = min(_MAX_ORDERED_OPS, self.max_cuts.bit_length())
        independent: list[Moment] = []
        for op, _ in demanding:
            if not any(each.has_started[op] or each.is_unfinished[op] for each in independent):
                independent.append(self.moment(op))
            if len(independent) >= count:
                break
        return self._best_order_peak(independent, bound) if count > 1 else bound

    def _best_order_peak(self, moments: list[Moment], floor: int) -> int:
        """Raise a bound by trying every order in which some independent ops can start.

        A single cut can avoid the stage at which some branches have run and others haven't, but a
        plan can't. This is Dijkstra's algorithm for the path with the lowest maximum, over the sets
        of those ops that have started. A step's cut is found only when the step is next in line.
        """
        everything, reached = frozenset(range(len(moments))), set[frozenset[int]]()
        # An entry has a bound, the number of ops left, the ops started, and whether the last step
        # is still to be bounded.
        queue: list[tuple[int, int, tuple[int, ...], bool]] = [(floor, len(moments), (), False)]
        while True:
            bound, left, order, is_pending = heapq.heappop(queue)
            if (started := frozenset(order)) in reached:
                continue
            if is_pending:
                later = [moments[index] for index in everything - started | {order[-1]}]
                moment = Moment(
                    moments[order[-1]].op,
                    np.logical_or.reduce([moments[index].has_started for index in order]),
                    np.logical_or.reduce([each.is_unfinished for each in later]),
                    np.logical_or.reduce([each.is_needed for each in later]),
                )
                bound = max(bound, self._least_live_bytes(moment))
                heapq.heappush(queue, (bound, left, order, False))
            elif started == everything:
                return bound
            else:
                reached.add(started)
                for index in everything - started:
                    heapq.heappush(queue, (bound, left - 1, (*order, index), True))

    def _least_live_bytes(self, moment: Moment) -> int:
        """Bound the live bytes by a minimum cut, whose source side is the ops that have started.

        That side has each of its ops' predecessors. A tensor has a node, which is on the sink side
        if any reader is, and its size is the capacity from its producer to that node.
        """
        tables, op_node = self.tables, FIRST_NODE + np.arange(len(self._order))
        op_node[moment.is_unfinished] = SINK
        op_node[moment.has_started] = SOURCE
        tensor_node = FIRST_NODE + len(op_node) + np.arange(len(self.size))
        tensor_node[moment.is_needed] = SINK
        is_read = lengths_of(tables.consumer_start) > 0
        flow = maximum_flow(
            (op_node[tables.producer], tensor_node, self.size * (is_read | moment.is_needed)),
            np.concatenate((op_node[self._targets], tensor_node[tables.inputs])),
            np.concatenate((op_node[self._sources], op_node[tables.readers])),
            most=float(self.size.sum()),
        )
        return int(flow) + int(tables.temporary[moment.op])


def maximum_flow(
    limited: tuple[Ints, Ints, Floats | Ints], tails: Ints, heads: Ints, most: float
) -> float:
    """Return a lower bound on the maximum flow from `SOURCE` to `SINK`.

    Args:
        limited: The tails, heads and capacities of the edges that have a capacity.
        tails: The tails of the edges that have none.
        heads: Their heads.
        most: The highest flow that is of interest. Capacities are rounded down to multiples of a
            power of two that is about a billionth of it.
    """
    from scipy.sparse import csgraph, csr_array  # Importing SciPy is slow.

    unit = 2.0 ** (int(np.frexp(most)[1]) - 29)
    capacity = np.concatenate((limited[2] / unit, np.full(len(tails), np.inf)))
    tails, heads = np.concatenate((limited[0], tails)), np.concatenate((limited[1], heads))
    is_useful = (tails != heads) & (tails != SINK) & (heads != SOURCE) & (capacity >= 1)
    # A further node before the source limits the total, so that no sum overflows.
    origin = int(max(tails.max(initial=SINK), heads.max(initial=SINK))) + 1
    edges = np.append(tails[is_useful], origin), np.append(heads[is_useful], SOURCE)
    network = csr_array((np.append(capacity[is_useful], np.inf), edges), (origin + 1, origin + 1))
    parts = np.minimum(network.data, _MAX_CAPACITY), network.indices, network.indptr
    rounded = csr_array(tuple(each.astype(np.int32) for each in parts), network.shape)
    return float(csgraph.maximum_flow(rounded, origin, SINK).flow_value * unit)


@compiled
def _mark_relatives(
    sources: Ints, targets: Ints, op: int, is_ancestor: Bools, is_descendant: Bools
) -> None:
    """Mark an op and its relatives, given the edges in a topological order of their sources."""
    is_ancestor[op] = is_descendant[op] = True
    for edge in range(len(sources)):
        is_descendant[targets[edge]] |= is_descendant[sources[edge]]
        mirrored = len(sources) - 1 - edge
        is_ancestor[sources[mirrored]] |= is_ancestor[targets[mirrored]]
