"""The graph and the send times that the bounds on runtime read."""

from typing import NamedTuple, Self

import numpy as np

from regal_env._jit.arrays import Floats, Ints
from regal_env._jit.csr import lengths_of, owners
from regal_env.graph.sim.tables import Tables
from regal_env.graph.topology import BANDWIDTH, LATENCY

NO_TENSOR = -1


class TaskGraph(NamedTuple):
    """A graph whose nodes are numbered in topological order.

    The first node precedes all others and the last follows them. Both have zero cost.

    Attributes:
        cost: `[node, device]` The running time, which is infinite where the node can't run.
        source: `[edge]` The node that must finish first.
        target: `[edge]` The node that waits for it.
        tensor: `[edge]` The tensor to send if the two are on different devices, or `NO_TENSOR`.
        lag: `[edge]` The least time from the end of the source to the start of the target.
    """

    cost: Floats
    source: Ints
    target: Ints
    tensor: Ints
    lag: Floats

    def mirrored(self) -> Self:
        """Return the graph with time reversed, in which node `i` is the `i`-th from the end."""
        last = len(self.cost) - 1
        return self._replace(
            cost=self.cost[::-1], source=last - self.target, target=last - self.source
        )

    def with_edges(self, source: Ints, target: Ints, lag: Floats) -> Self:
        """Return the graph with further edges, which carry no tensor."""
        return self._replace(
            source=np.append(self.source, source),
            target=np.append(self.target, target),
            tensor=np.append(self.tensor, np.full(len(source), NO_TENSOR)),
            lag=np.append(self.lag, lag),
        )


def build_task_graph(tables: Tables, cost: Floats, order: Ints, recompute: bool) -> TaskGraph:
    """Build a task graph of which every plan is a schedule.

    With recomputation, take each op's run that finishes first. These runs respect every dependency,
    but an input can be recomputed instead of sent, so no edge carries a tensor.

    Ops of zero cost that have no predecessor and one successor, such as weights, are left out,
    unless they are confined to some devices. They can always run where they are needed.
    """
    is_free = (tables.num_predecessors == 0) & (lengths_of(tables.successor_start) <= 1)
    kept = order[~(is_free & (cost == 0).all(axis=1))[order]]
    node = np.zeros(len(cost), dtype=np.int64)
    node[kept] = np.arange(1, len(kept) + 1)
    source, target = node[owners(tables.successor_start)], node[tables.successors]
    tensor = np.full(len(source), NO_TENSOR) if recompute else tables.carried
    source, target, tensor = source[source > 0], target[source > 0], tensor[source > 0]
    padded = np.pad(cost[kept], ((1, 1), (0, 0)))
    graph = TaskGraph(padded, source, target, tensor, np.zeros(len(source)))
    last = len(padded) - 1
    entries = np.setdiff1d(np.arange(1, last + 1), target)
    exits = np.setdiff1d(np.arange(1, last), source)
    return graph.with_edges(
        np.concatenate((np.zeros_like(entries), exits)),
        np.concatenate((entries, np.full_like(exits, last))),
        np.zeros(len(entries) + len(exits)),
    )


def send_times(tables: Tables, tensors: Ints) -> tuple[Floats, Floats]:
    """Return `rules.write_time`, which is 0 unless transfers are staged, and `rules.receive_time`.

    Their shapes are `[tensor, source]` and `[tensor, source, target]`. A send to the same device
    takes no time.
    """
    devices = tables.cost.shape[1]
    is_remote = ~np.eye(devices, dtype=np.bool_)
    times = tables.send_time[tensors, None, None] * is_remote
    if len(pairs := tables.pair_costs):
        times = pairs[..., LATENCY] + tables.sent_size[tensors, None, None] / pairs[..., BANDWIDTH]
        times = (times + tables.transfer_cost[tensors, None, None]) * is_remote
    if not tables.staged:
        return np.zeros(times.shape[:2]), times
    is_accelerator = np.arange(devices) < tables.num_accelerators
    write = times.min(axis=2, where=is_remote, initial=np.inf) * is_accelerator
    return write, times * is_accelerator


def least_send_times(tables: Tables) -> Floats:
    """Return `[tensor]` a lower bound on the delay of a send between any two devices."""
    devices, times = tables.cost.shape[1], tables.send_time
    if devices > 1 and len(tables.pair_costs):
        pairs = tables.pair_costs[~np.eye(devices, dtype=np.bool_)]
        times = pairs[:, LATENCY].min() + tables.sent_size / pairs[:, BANDWIDTH].max()
        times = times + tables.transfer_cost
    # A staged send has a write and a read, except that a CPU needs neither.
    return times * (max(0, 2 - (devices - tables.num_accelerators)) if tables.staged else 1)
