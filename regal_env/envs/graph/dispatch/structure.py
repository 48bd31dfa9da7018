"""The parts of a problem that stay the same during an episode, as arrays for graph networks."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from regal_env._jit.arrays import Bools, Ints
from regal_env._jit.csr import owners
from regal_env.envs.graph.dispatch.arrays import Features
from regal_env.envs.graph.dispatch.instances import Instance
from regal_env.envs.graph.dispatch.layout import MAX_FEATURE
from regal_env.graph.problem import GraphProblem
from regal_env.graph.sim.rules import mean_transfer_times
from regal_env.graph.topology import BANDWIDTH, LATENCY


class GraphStructure(NamedTuple):
    """An episode's graph and hardware. Features have the units and the scale of the observation's.

    Ops and tensors are numbered as in `Graph.ops` and `Graph.tensors`.

    Attributes:
        op_features: `[op, 8]` The duration on the op's fastest device; the output, temporary and
            persistent memory; whether it is final; the longest paths before it and from it, over
            the critical path; and whether it is pinned or in a group.
        op_costs: `[op, device]` The duration on each device.
        is_deferred: `[op]` Whether the op is a weight or an input, which needs no action.
        tensor_features: `[tensor, 2]` The size of a sent copy, and the mean time of a send.
        producers: `[tensor]` The op that produces each tensor.
        edges: `[edge, 3]` The producer, the consumer, and the tensor or -1 for a control edge.
        device_features: `[device, 2]` The speed over the highest, and the memory limit.
        link_features: `[source, target, 2]` The latency, and the time to move an op's mean memory.
    """

    op_features: Features
    op_costs: Features
    is_deferred: Bools
    tensor_features: Features
    producers: Ints
    edges: Ints
    device_features: Features
    link_features: Features


def _compress(*columns: ArrayLike) -> Features:
    """Stack columns of values that aren't negative, and scale them as `features.py` does."""
    values = np.minimum(np.stack(np.broadcast_arrays(*columns), axis=-1), 2**MAX_FEATURE - 1)
    mantissa, exponent = np.frexp(1 + values)
    compressed: Features = (exponent + 2 * mantissa - 2).astype(np.float32)
    return compressed


def structure_of(instance: Instance, problem: GraphProblem) -> GraphStructure:
    """Describe a problem, in the units of its instance."""
    tables, hardware, packed = problem.tables, instance.data.value, instance.packed
    settings, devices = hardware.settings[0], len(hardware.devices)
    per_time, per_byte = settings.time_scale, settings.byte_scale
    paths = np.array([problem.path_before, problem.path_after]) / (problem.critical_path or 1)
    ops = packed.data.value.ops[packed.positions[: len(tables.cost)]]
    sizes = tables.output_size, tables.temporary, tables.persistent
    pairs = np.empty((devices * devices, 2))
    pairs[:, LATENCY], pairs[:, BANDWIDTH] = hardware.pairs["latency"], hardware.pairs["bandwidth"]
    links = _compress(pairs[:, LATENCY] * per_time, per_time / per_byte / pairs[:, BANDWIDTH])
    links[:: devices + 1] = 0
    return GraphStructure(
        op_features=_compress(
            tables.cost.min(axis=1) * per_time,
            *(size * per_byte for size in sizes),
            tables.is_final,
            *paths,
            ops["leader"] >= 0,
        ),
        op_costs=_compress(tables.cost * per_time)[..., 0],
        is_deferred=ops["is_deferred"].copy(),
        tensor_features=_compress(
            tables.sent_size * per_byte, mean_transfer_times(tables) * per_time
        ),
        producers=tables.producer.copy(),
        edges=np.column_stack((owners(tables.successor_start), tables.successors, tables.carried)),
        device_features=_compress(
            hardware.devices["speed"] * settings.inverse_speed, hardware.devices["limit"] * per_byte
        ),
        link_features=links.reshape(devices, devices, 2),
    )
