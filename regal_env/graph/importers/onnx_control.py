"""ONNX's control flow as straight-line ops: one branch of an If, and loops unrolled."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper

from regal_env.core.errors import InputError
from regal_env.graph.graph import Tensor, check_op_count
from regal_env.graph.importers.onnx_values import Inputs, Value, attributes_of, constant, name_of

if TYPE_CHECKING:
    from regal_env.graph.importers.onnx_walk import Scope, Walk

KINDS = ("If", "Loop", "Scan")
# Exporters write a while loop with the largest int64 as its limit.
_MAX_TRIPS = 10_000


def run(walk: "Walk", node: NodeProto, name: str, inputs: Inputs, scope: "Scope") -> list[Value]:
    """Add the ops of an If, a Loop or a Scan, and return its outputs."""
    return {"If": _if, "Loop": _loop, "Scan": _scan}[node.op_type](walk, node, name, inputs, scope)


def _if(walk: "Walk", node: NodeProto, name: str, inputs: Inputs, scope: "Scope") -> list[Value]:
    [condition], attributes = _present(inputs), attributes_of(node)
    if_true, if_false = (
        partial(_run_body, walk, attributes[f"{branch}_branch"], (), scope, f"{name}/{branch}/")
        for branch in ("then", "else")
    )
    if condition.content is not None:
        return if_true() if condition.content.all() else if_false()
    return walk.builder.costlier_branch(f"If {name!r}", _made(condition), [if_true, if_false])


def _loop(walk: "Walk", node: NodeProto, name: str, inputs: Inputs, scope: "Scope") -> list[Value]:
    limit, condition = [*inputs, None, None][:2]
    carried = _present(inputs[2:])
    steps: list[list[Value]] = []
    option = name_of(node)
    known_limit = int(limit.content.item()) if limit and limit.content is not None else None
    trips = walk.trips.get(option, known_limit)
    going = condition or constant(name, TensorProto.BOOL, (), True)
    for trip in range(_MAX_TRIPS + 1):
        is_known = condition is None or going.content is not None
        if trip == trips or (condition and is_known and not np.all(going.content)):
            return [*carried, *_stack(walk, name, steps, {})]
        is_endless = trips is None or trips > _MAX_TRIPS
        if is_endless and not (condition and is_known and (limit is None or known_limit)):
            break
        if not is_known and option not in walk.trips:
            walk.builder.assumptions.append(
                f"Loop {option!r} may stop early; all {trips} trips are imported"
            )
        arguments = [constant(name, TensorProto.INT64, (), np.int64(trip)), going, *carried]
        before = len(walk.builder)
        with walk.builder.after(_made(going) if condition else None):
            body = attributes_of(node)["body"]
            going, *results = _run_body(walk, body, arguments, scope, f"{name}/{trip}/")
        # Only a condition that is worked out from constants can end the unrolling early.
        may_stop = going.content is not None and going.storage is not arguments[1].storage
        _check_room(walk, before, trip, trips if trips and not (is_endless or may_stop) else 0)
        carried = results[: len(carried)]
        steps.append(results[len(carried) :])
    raise InputError(
        f"the data decide how often it runs, or that is over {_MAX_TRIPS:,} times. Give a count, "
        f"as in trips={{{option!r}: 20}}, or --trips {option}=20 to `regal-env import`"
    )


def _scan(walk: "Walk", node: NodeProto, name: str, inputs: Inputs, scope: "Scope") -> list[Value]:
    if inputs[0] is None:
        raise InputError("this is the Scan of opset 8; convert the model to a later opset")
    attributes, given = attributes_of(node), _present(inputs)
    count = attributes["num_scan_inputs"]
    carried, scanned, steps = given[:-count], given[-count:], []
    axes = attributes.get("scan_input_axes", [0] * count)
    slices = [
        replace(value, shape=tuple(np.delete(value.shape, axis).tolist()), content=None)
        for value, axis in zip(scanned, axes, strict=True)
    ]
    trips = scanned[0].shape[axes[0]]
    for trip in range(trips):
        before = len(walk.builder)
        results = _run_body(walk, attributes["body"], carried + slices, scope, f"{name}/{trip}/")
        _check_room(walk, before, trip, trips)
        carried = results[: len(carried)]
        steps.append(results[len(carried) :])
    output_axes = dict(enumerate(attributes.get("scan_output_axes", ())))
    return [*carried, *_stack(walk, name, steps, output_axes)]


def _check_room(walk: "Walk", before: int, trip: int, certain_trips: int) -> None:
    """Refuse now if more trips like this one, which began at `before` ops, would be too many."""
    # The first trip is no guide: it also adds the body's weights.
    trips_left = max(certain_trips - trip - 1, 0) if trip else 0
    check_op_count(len(walk.builder) + trips_left * max(len(walk.builder) - before, 1))


def _run_body(
    walk: "Walk", body: GraphProto, arguments: Sequence[Value], scope: "Scope", prefix: str
) -> list[Value]:
    bound = dict(zip((info.name for info in body.input), arguments, strict=False))
    return walk.run_graph(body, scope.new_child(bound), prefix)


def _stack(walk: "Walk", name: str, steps: list[list[Value]], axes: dict[int, int]) -> list[Value]:
    """An op for each output that gathers a value from every trip."""
    stacked: list[Value] = []
    for index, parts in enumerate(zip(*steps, strict=True)):
        shape = list(parts[0].shape)
        shape.insert(axes.get(index, 0) % (len(shape) + 1), len(parts))
        types = {name: (parts[0].dtype, tuple(shape))}
        concat = helper.make_node("Concat", [f"part{i}" for i in range(len(parts))], [name], axis=0)
        rows = [replace(part, shape=(1, *part.shape), content=None) for part in parts]
        stacked += walk.add_op(
            f"{name}/stack", walk.cost(concat, rows, types), parts, types
        ).values()
    return stacked


def _present(inputs: Inputs) -> list[Value]:
    return [value for value in inputs if value]


def _made(value: Value) -> Tensor | None:
    return None if value.storage.is_constant else value.storage.tensor
