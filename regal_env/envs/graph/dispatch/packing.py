"""Converting a problem's tables to the arrays that GraphDispatch's compiled functions read."""

from typing import Any

import numpy as np

from regal_env._jit.arrays import Floats, Ints
from regal_env._jit.csr import group_by, lengths_of, owners, starts_of, sum_lists
from regal_env.envs.graph.dispatch.arrays import (
    DEVICE,
    EDGE,
    OP,
    PAIR,
    SETTINGS,
    TENSOR,
    TOTALS,
    GraphData,
    HardwareData,
    Records,
)
from regal_env.graph.arrays import GraphArrays
from regal_env.graph.objective import Objective, ObjectiveContext
from regal_env.graph.sim.bounds import longest_paths
from regal_env.graph.sim.tables import Tables
from regal_env.graph.topology import BANDWIDTH, LATENCY


def _records(dtype: np.dtype[Any], count: int, **columns: Any) -> Records:
    records = np.zeros(count, dtype)
    for name, column in columns.items():
        records[name] = column
    return records


def _inverse(order: Ints) -> Ints:
    positions = np.empty_like(order)
    positions[order] = np.arange(len(order))
    return positions


def _reorder_lists(start: Ints, order: Ints) -> tuple[Ints, Ints]:
    """Return the offsets of CSR lists that are put in an order, and their entries' positions."""
    lengths = lengths_of(start)[order]
    moved = starts_of(lengths)
    return moved, np.arange(moved[-1]) + (start[order] - moved[:-1]).repeat(lengths)


def _is_deferred(arrays: GraphArrays, tables: Tables) -> Any:
    """Return which ops are weights or inputs, which can wait until an op reads them."""
    count = len(arrays.cost)
    is_source = (lengths_of(tables.input_start) == 0) & (lengths_of(tables.output_start) == 1)
    is_read = lengths_of(tables.successor_start) > 0
    is_control_input = np.bincount(tables.controls, minlength=count) > 0
    is_data = (arrays.cost.max(axis=1) == 0) | (tables.persistent > 0)
    return is_source & is_read & ~is_control_input & is_data & (tables.temporary == 0)


def pack_graph(arrays: GraphArrays, tables: Tables) -> GraphData:
    """Renumber a graph's ops by priority, and pack them.

    An op's priority is the longest path that starts with it, at speed 1 and without transfers. Ties
    keep the graph's order.

    Args:
        arrays: The graph's arrays.
        tables: The tables of any problem of the graph, which give its pins and groups.
    """
    count, cost = len(arrays.cost), arrays.cost.min(axis=1)
    path = longest_paths(tables._replace(cost=cost[:, None], pinned=np.full(count, -1)))[1]
    order = np.argsort(-path, kind="stable")
    number = _inverse(order)
    output_start, tensor_order = _reorder_lists(tables.output_start, order)
    input_start, edge_order = _reorder_lists(tables.input_start, order)
    read, consumer = _inverse(tensor_order)[tables.inputs[edge_order]], owners(input_start)
    use_start, uses = group_by(read, len(tensor_order))
    control_start, by_tail = group_by(number[tables.controls], count)
    producer, is_read = owners(output_start), lengths_of(use_start) > 0
    size, is_final = tables.size[tensor_order], tables.is_final[order][producer]

    successor, last_use = np.full(count, count), producer.copy()
    np.minimum.at(successor, producer[read], consumer)
    np.maximum.at(last_use, read, consumer)
    last_use[is_final] = count
    output_size, is_deferred = tables.output_size[order], _is_deferred(arrays, tables)[order]
    byte_steps = np.bincount(producer, size * ((last_use - producer) / count), count)
    is_constrained = (tables.pinned >= 0) | (tables.next_member != np.arange(count))
    ops = _records(
        OP,
        count,
        cost=cost[order],
        path_after=(path - cost)[order],
        allocated=output_size + tables.temporary[order],
        kept=sum_lists(output_start, size * (is_read | is_final)),
        persistent=tables.persistent[order],
        first_input=input_start[:-1],
        end_input=input_start[1:],
        first_output=output_start[:-1],
        end_output=output_start[1:],
        first_control=control_start[:-1],
        end_control=control_start[1:],
        successor=np.where(successor < count, successor, -1),
        leader=np.where(is_constrained, number[tables.leader], -1)[order],
        pinned=tables.pinned[order],
        predecessors=tables.num_predecessors[order],
        index=order,
        read_bytes=sum_lists(output_start, tables.sent_size[tensor_order] * is_read),
        lifetime=byte_steps / np.maximum(output_size, 1),
        is_deferred=is_deferred,
    )
    is_instant = (arrays.cost.max(axis=1) == 0) & (tables.num_predecessors == 0)
    is_free = is_instant & ~is_constrained & ~tables.is_final
    tensors = _records(
        TENSOR,
        len(size),
        home_bytes=size * ~is_final,
        copy_bytes=tables.sent_size[tensor_order],
        transfer_cost=0 if arrays.transfer_cost is None else arrays.transfer_cost[tensor_order],
        producer=producer,
        first_use=use_start[:-1],
        end_use=use_start[1:],
        index=tensor_order,
        is_free=is_free[order][producer] & is_deferred[producer],
        weight_bytes=ops["persistent"][producer],
    )
    decided, persistent = count - int(is_deferred.sum()), int(tables.persistent.sum())
    totals = _records(
        TOTALS,
        1,
        work=cost.sum(),
        critical_path=path.max(),
        inverse_critical_path=1 / (path.max() or 1.0),
        persistent=persistent,
        decided_ops=decided,
        mean_allocation=(int(ops["allocated"].sum()) + persistent) / decided,
        mean_output=output_size[~is_deferred].mean(),
        has_constraints=is_constrained.any(),
    )
    shares = path[order] / (path.max() or 1.0)
    return GraphData(
        ops=ops,
        tensors=tensors,
        edges=_records(EDGE, len(read), tensor=read, consumer=consumer, path=shares[consumer]),
        uses=uses.astype(np.int32),
        controlled=number[owners(tables.control_start)[by_tail]].astype(np.int32),
        costs=arrays.cost[order] if arrays.cost.shape[1] > 1 else np.empty((0, 0)),
        totals=totals,
    )


def pack_hardware(
    graph: GraphData, objective: Objective, context: ObjectiveContext, *, log_rewards: bool
) -> HardwareData:
    """Pack a problem's hardware, with the units of its features and the terms of its score."""
    tables, hardware, totals = context.tables, context.hardware, graph.totals[0]
    speeds, count = hardware.speeds or (1.0,) * hardware.devices, hardware.devices
    if len(tables.pair_costs):
        pairs: Floats = tables.pair_costs.reshape(-1, 2)
        # The diagonal adds nothing, as its latency is 0 and its bandwidth is infinite.
        latency = pairs[:, LATENCY].sum() / (count * (count - 1))
        time_per_byte = (1 / pairs[:, BANDWIDTH]).sum() / (count * (count - 1))
    else:
        pairs = np.array([(hardware.latency, hardware.bandwidth or np.inf)], dtype=np.float64)
        latency, time_per_byte = pairs[0, LATENCY], 1 / pairs[0, BANDWIDTH]
    bound = objective.lower_bound(context)
    scale, offset = (1 / bound, 0.0) if bound else (1.0, 1.0)
    ceiling = None if hardware.memory_limit is None else objective.ceiling(context)
    parts = 2 if tables.staged else 1
    settings = {
        "time_scale": totals.decided_ops * max(speeds) / totals.work if totals.work else 1.0,
        "byte_scale": 1 / (totals.mean_allocation or 1.0),
        "inverse_speed": 1 / max(speeds),
        "total_speed": sum(speeds),
        "mean_latency": parts * latency,
        "mean_time_per_byte": parts * time_per_byte,
        "runtime_bound": context.runtime_bound,
        "memory_bound": context.memory_bound,
        "score_scale": scale,
        "score_offset": offset,
        "penalty": 0.0 if ceiling is None else offset + scale * ceiling,
        "accelerators": tables.num_accelerators,
        "minimizes_runtime": objective.name == "runtime",
        "overlapped": tables.overlapped,
        "queued": tables.queued,
        "staged": tables.staged,
        "has_log_rewards": log_rewards,
    }
    limits = [limit or np.inf for limit in hardware.limits]
    return HardwareData(
        devices=np.array(list(zip(speeds, limits, strict=True)), DEVICE),
        pairs=_records(PAIR, len(pairs), latency=pairs[:, LATENCY], bandwidth=pairs[:, BANDWIDTH]),
        routes=tables.routes,
        settings=np.array([tuple(settings[name] for name in SETTINGS.names or ())], SETTINGS),
    )
