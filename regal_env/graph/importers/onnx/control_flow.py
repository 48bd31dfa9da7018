"""ONNX's control flow as straight-line ops: one branch of an If, and loops unrolled."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper

from regal_env.core.errors import InputError
from regal_env.graph.graph import check_op_count
from regal_env.graph.importers.onnx.shapes import EXAMPLES_ADVICE, ShapeMismatchError
from regal_env.graph.importers.onnx.values import (
    Inputs,
    Shape,
    Value,
    attributes_of,
    constant,
    name_of,
)

if TYPE_CHECKING:
    from regal_env.graph.importers.onnx.converter import Scope, Walk

KINDS = ("If", "Loop", "Scan")
_BRANCHES = ("then", "else")
# Exporters write a while loop with the largest int64 as its limit.
_MAX_TRIPS = 10_000


def run(walk: "Walk", node: NodeProto, name: str, inputs: Inputs, scope: "Scope") -> list[Value]:
    """Add the ops of an If, a Loop or a Scan, and return its outputs."""
    return {"If": _if, "Loop": _loop, "Scan": _scan}[node.op_type](walk, node, name, inputs, scope)


def _if(walk: "Walk", node: NodeProto, name: str, inputs: Inputs, scope: "Scope") -> list[Value]:
    [condition], attributes = _present(inputs), attributes_of(node)

    def run_branch(converter: "Walk", branch: str) -> list[Value]:
        return _run_body(converter, attributes[f"{branch}_branch"], (), scope, f"{name}/{branch}/")

    if condition.data is not None:
        branches = ["then" if condition.data.all() else "else"]
    else:
        misfits = {}
        for branch in _BRANCHES:
            try:
                run_branch(walk.trial(), branch)
            except ShapeMismatchError as error:
                misfits[branch] = f"its {branch} branch doesn't fit the shapes ({error})"
        branches = [branch for branch in _BRANCHES if branch not in misfits]
        if not branches:
            raise ShapeMismatchError(", and ".join(misfits.values()))
        walk.builder.assumptions += [
            f"If {name!r} is imported as its {branches[0]} branch, since {cause}"
            for cause in misfits.values()
        ]
    start = len(walk.builder)
    with walk.after(condition.prerequisites):
        if len(branches) == 1:
            results = run_branch(walk, branches[0])
        else:
            runs = [partial(run_branch, walk, branch) for branch in branches]
            results = walk.builder.costlier_branch(f"If {name!r}", None, runs)
    return _decided_by([condition], results, start)


def _decided_by(deciding: Sequence[Value], results: Sequence[Value], start: int) -> list[Value]:
    """Make the results wait for a decision, except those of ops from `start` on, which do."""
    awaited = tuple(tensor for value in deciding for tensor in value.prerequisites)
    return [
        value
        if value.storage.tensor and value.storage.tensor.producer >= start
        else replace(value, waits_for=tuple(dict.fromkeys(value.waits_for + awaited)))
        for value in results
    ]


def _loop(walk: "Walk", node: NodeProto, name: str, inputs: Inputs, scope: "Scope") -> list[Value]:
    limit, condition = [*inputs, None, None][:2]
    carried, body = _present(inputs[2:]), attributes_of(node)["body"]
    steps: list[list[Value]] = []
    option = name_of(node)
    known_limit = max(int(limit.data.item()), 0) if limit and limit.data is not None else None
    trips = walk.trips.get(option, known_limit)
    going = condition or constant(name, TensorProto.BOOL, (), True)
    for trip in range(_MAX_TRIPS + 1):
        is_known = condition is None or going.data is not None
        arguments = [constant(name, TensorProto.INT64, (), np.int64(trip)), going, *carried]
        if trip == trips or (condition and is_known and not np.all(going.data)):
            if not steps:
                stacks = _empty_stacks(walk, node, arguments, len(carried), scope, {})
                return _decided_by(_present(inputs[:2]), carried + stacks, len(walk.builder))
            return [*carried, *_stack(walk, name, steps, {})]
        is_endless = trips is None or trips > _MAX_TRIPS
        if is_endless and not (condition and is_known and (limit is None or known_limit)):
            break
        if not is_known and option not in walk.trips:
            walk.builder.assumptions.append(
                f"Loop {option!r} may stop early; all {trips} trips are imported"
            )
        before = len(walk.builder)
        deciding = _present([going if condition else None, limit])
        with walk.after(tensor for value in deciding for tensor in value.prerequisites):
            going, *results = _run_body(walk, body, arguments, scope, f"{name}/{trip}/")
        # Only a condition whose value is known can end the unrolling early.
        may_stop = going.data is not None and going.storage is not arguments[1].storage
        _check_room(walk, before, trip, trips if trips and not (is_endless or may_stop) else 0)
        carried = results[: len(carried)]
        steps.append(results[len(carried) :])
    raise InputError(
        f"the data decide how often it runs, or that is over {_MAX_TRIPS:,} times. Give a count, "
        f"as in trips={{{option!r}: 20}}, or --trips {option}=20 to `regal-env import`; or "
        f"{EXAMPLES_ADVICE}"
    )


def _scan(walk: "Walk", node: NodeProto, name: str, inputs: Inputs, scope: "Scope") -> list[Value]:
    if inputs[0] is None:
        raise InputError("this is the Scan of opset 8; convert the model to a later opset")
    attributes, given = attributes_of(node), _present(inputs)
    count = attributes["num_scan_inputs"]
    carried, scanned, steps = given[:-count], given[-count:], []
    axes = attributes.get("scan_input_axes", [0] * count)
    directions = attributes.get("scan_input_directions", [0] * count)
    output_axes = dict(enumerate(attributes.get("scan_output_axes", ())))
    trips = scanned[0].shape[axes[0]]
    if any(value.shape[axis] != trips for value, axis in zip(scanned, axes, strict=True)):
        raise ShapeMismatchError("the inputs that it scans differ in length")
    if not trips:
        arguments = carried + [_slice(*each, None) for each in zip(scanned, axes, strict=True)]
        return [*carried, *_empty_stacks(walk, node, arguments, len(carried), scope, output_axes)]
    for trip in range(trips):
        before = len(walk.builder)
        slices = [
            _slice(value, axis, -1 - trip if backwards else trip)
            for value, axis, backwards in zip(scanned, axes, directions, strict=True)
        ]
        results = _run_body(walk, attributes["body"], carried + slices, scope, f"{name}/{trip}/")
        _check_room(walk, before, trip, trips)
        carried = results[: len(carried)]
        steps.append(results[len(carried) :])
    reversed_outputs = np.flatnonzero(attributes.get("scan_output_directions", [])).tolist()
    return [*carried, *_stack(walk, name, steps, output_axes, reversed_outputs)]


def _slice(value: Value, axis: int, index: int | None) -> Value:
    """A view of one position along an axis. Without an index, it has a shape and no elements."""
    data = value.data
    example = None if data is None or index is None else np.asarray(data.take(index, axis))
    shape = tuple(np.delete(value.shape, axis).tolist())
    return replace(value, shape=shape, content=None, example=example)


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


def _stack(
    walk: "Walk",
    name: str,
    steps: list[list[Value]],
    axes: dict[int, int],
    reversed_outputs: Sequence[int] = (),
) -> list[Value]:
    """An op for each output that gathers a value from every trip."""
    stacked: list[Value] = []
    for index, parts in enumerate(zip(*steps, strict=True)):
        dtype, row, axis = parts[0].dtype, parts[0].shape, axes.get(index, 0)
        if any(part.shape != row for part in parts):
            raise ShapeMismatchError("an output that it stacks changes its shape between trips")
        concat = helper.make_node("Concat", [f"part{i}" for i in range(len(parts))], [name], axis=0)
        rows = [replace(part, shape=(1, *row), content=None, example=None) for part in parts]
        cost = walk.cost(concat, rows, {name: (dtype, (len(parts), *row))})
        types = {name: (dtype, _insert_axis(row, axis, len(parts)))}
        [value] = walk.add_op(f"{name}/stack", cost, parts, types).values()
        arrays = [part.data for part in parts if part.data is not None]
        if len(arrays) == len(parts):
            ordered = arrays[::-1] if index in reversed_outputs else arrays
            value = replace(value, example=np.stack(ordered, axis))
        stacked.append(value)
    return stacked


def _empty_stacks(
    walk: "Walk",
    node: NodeProto,
    arguments: Sequence[Value],
    carried_count: int,
    scope: "Scope",
    axes: dict[int, int],
) -> list[Value]:
    """The stacked outputs of a loop of no trips: empty, with the other sizes that a trip gives."""
    body, names = attributes_of(node)["body"], node.output[carried_count:]
    if not names:
        return []
    try:
        results = _run_body(walk.trial(), body, arguments, scope, "")
        rows = [(value.dtype, value.shape) for value in results]
    except InputError:  # The body needn't be able to run. ONNX Runtime takes unknown sizes as 0.
        declared = [output.type.tensor_type for output in body.output]
        rows = [
            (
                each.elem_type or TensorProto.FLOAT,
                tuple(max(d.dim_value, 0) for d in each.shape.dim),
            )
            for each in declared
        ]
    first = carried_count + (node.op_type == "Loop")  # A Loop's body gives its condition first.
    stacks = []
    for index, (name, (dtype, row)) in enumerate(zip(names, rows[first:], strict=False)):
        shape = _insert_axis(row, axes.get(index, 0), 0)
        empty = np.empty(shape, helper.tensor_dtype_to_np_dtype(dtype))
        stacks.append(constant(name, dtype, shape, empty))
    return stacks


def _insert_axis(shape: Shape, axis: int, size: int) -> Shape:
    position = axis % (len(shape) + 1)
    return (*shape[:position], size, *shape[position:])


def _present(inputs: Inputs) -> list[Value]:
    return [value for value in inputs if value]
