"""The conversion of ONNX control flow to straight-line code, by choosing branches and unrolling."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from onnx import NodeProto, TensorProto, helper

from regal_env.core.errors import InputError
from regal_env.graph.graph import check_op_count
from regal_env.graph.importers.onnx.converter import Handler, OnnxConverter, Scope
from regal_env.graph.importers.onnx.inference import ShapeMismatchError
from regal_env.graph.importers.onnx.protos import node_attributes, node_name
from regal_env.graph.importers.onnx.shapes import EXAMPLES_ADVICE
from regal_env.graph.importers.onnx.values import Inputs, Shape, Value, constant, present, union

_BRANCHES = ("then", "else")
# Unrolling stops here, because exporters write a while loop as a Loop of up to 2**63 - 1 trips.
_MAX_TRIPS = 10_000


def _if(
    converter: OnnxConverter, node: NodeProto, name: str, inputs: Inputs, scope: Scope
) -> list[Value]:
    """Convert the branch that is taken. If that is unknown, convert the costlier valid branch."""
    [condition], attributes = present(inputs), node_attributes(node)

    def convert_branch(target: OnnxConverter, branch: str) -> list[Value]:
        body = attributes[f"{branch}_branch"]
        return target.convert_subgraph(body, (), scope, f"{name}/{branch}/")

    if condition.data is not None:
        branches = ["then" if condition.data.all() else "else"]
    else:
        mismatches = {}
        for branch in _BRANCHES:
            try:
                convert_branch(converter.dry_run(), branch)
            except ShapeMismatchError as error:
                mismatches[branch] = f"its {branch} branch doesn't fit the shapes ({error})"
        branches = [branch for branch in _BRANCHES if branch not in mismatches]
        if not branches:
            raise ShapeMismatchError(", and ".join(mismatches.values()))
        converter.builder.assumptions += [
            f"If {name!r} is imported as its {branches[0]} branch, since {cause}"
            for cause in mismatches.values()
        ]
    start = len(converter.builder)
    with converter.builder.after(*condition.dependencies):
        if len(branches) == 1:
            results = convert_branch(converter, branches[0])
        else:
            runs = [partial(convert_branch, converter, branch) for branch in branches]
            results = converter.builder.costlier_branch(f"If {name!r}", runs)
    return _with_control_dependencies([condition], results, start)


def _with_control_dependencies(
    deciding: Sequence[Value], results: Sequence[Value], start: int
) -> list[Value]:
    """Make the results of an If or Loop depend on the values that decided its control flow.

    The ops with ids from `start` on already have those dependencies, so their results are
    unchanged.
    """
    awaited = union(value.dependencies for value in deciding)
    return [
        value
        if value.storage.tensor and value.storage.tensor.producer >= start
        else replace(value, waits_for=union([value.waits_for, awaited]))
        for value in results
    ]


def _loop(
    converter: OnnxConverter, node: NodeProto, name: str, inputs: Inputs, scope: Scope
) -> list[Value]:
    """Unroll a Loop until it reaches its trip count or its condition is known to be false."""
    limit, condition = [*inputs, None, None][:2]
    carried, body = present(inputs[2:]), node_attributes(node)["body"]
    steps: list[list[Value]] = []
    option = node_name(node)
    known_limit = max(int(limit.data.item()), 0) if limit and limit.data is not None else None
    trips = converter.trips.get(option, known_limit)
    keep_going = condition or constant(name, TensorProto.BOOL, (), True)
    for trip in range(_MAX_TRIPS + 1):
        is_known = condition is None or keep_going.data is not None
        arguments = [constant(name, TensorProto.INT64, (), np.int64(trip)), keep_going, *carried]
        if trip == trips or (condition and is_known and not np.all(keep_going.data)):
            if steps:
                return [*carried, *_stack(converter, name, steps, {})]
            results = carried + _empty_stacks(converter, node, arguments, len(carried), scope, {})
            return _with_control_dependencies(present(inputs[:2]), results, len(converter.builder))
        is_unbounded = trips is None or trips > _MAX_TRIPS
        if is_unbounded and not (condition and is_known and (limit is None or known_limit)):
            break
        if not is_known and option not in converter.trips:
            converter.builder.assumptions.append(
                f"Loop {option!r} may stop early; all {trips} trips are imported"
            )
        before, prefix = len(converter.builder), f"{name}/{trip}/"
        deciding = present([keep_going if condition else None, limit])
        with converter.builder.after(*union(value.dependencies for value in deciding)):
            keep_going, *results = converter.convert_subgraph(body, arguments, scope, prefix)
        # Only a condition whose value is known can end the unrolling early.
        may_stop = keep_going.data is not None and keep_going.storage is not arguments[1].storage
        certain_trips = trips if trips and not (is_unbounded or may_stop) else 0
        _check_unrolled_size(converter, before, trip, certain_trips)
        carried = results[: len(carried)]
        steps.append(results[len(carried) :])
    raise InputError(
        f"the data decide how often it runs, or that is over {_MAX_TRIPS:,} times. Give a count, "
        f"as in trips={{{option!r}: 20}}, or --trips {option}=20 to `regal-env import`; or "
        f"{EXAMPLES_ADVICE}"
    )


def _scan(
    converter: OnnxConverter, node: NodeProto, name: str, inputs: Inputs, scope: Scope
) -> list[Value]:
    """Unroll a Scan, converting its body once for each position along the scanned axis."""
    if inputs[0] is None:
        raise InputError("this is the Scan of opset 8; convert the model to a later opset")
    attributes, given = node_attributes(node), present(inputs)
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
        return [
            *carried,
            *_empty_stacks(converter, node, arguments, len(carried), scope, output_axes),
        ]
    for trip in range(trips):
        before = len(converter.builder)
        slices = [
            _slice(value, axis, -1 - trip if backwards else trip)
            for value, axis, backwards in zip(scanned, axes, directions, strict=True)
        ]
        results = converter.convert_subgraph(
            attributes["body"], carried + slices, scope, f"{name}/{trip}/"
        )
        _check_unrolled_size(converter, before, trip, trips)
        carried = results[: len(carried)]
        steps.append(results[len(carried) :])
    reversed_outputs = np.flatnonzero(attributes.get("scan_output_directions", [])).tolist()
    return [*carried, *_stack(converter, name, steps, output_axes, reversed_outputs)]


def _slice(value: Value, axis: int, index: int | None) -> Value:
    """Return a view of one position along an axis. If `index` is None, its elements are unknown."""
    data = value.data
    example = None if data is None or index is None else np.asarray(data.take(index, axis))
    shape = tuple(np.delete(value.shape, axis).tolist())
    return replace(value, shape=shape, content=None, example=example)


def _check_unrolled_size(
    converter: OnnxConverter, before: int, trip: int, certain_trips: int
) -> None:
    """Raise an error early if the unrolled loop is going to exceed the limit on a graph's ops.

    The graph had `before` ops when this trip began. The loop is sure to run `certain_trips` times,
    and each remaining trip is assumed to add as many ops as this one.
    """
    # The first trip isn't representative, because it also adds the body's weights.
    trips_left = max(certain_trips - trip - 1, 0) if trip else 0
    check_op_count(len(converter.builder) + trips_left * max(len(converter.builder) - before, 1))


def _stack(
    converter: OnnxConverter,
    name: str,
    steps: list[list[Value]],
    axes: dict[int, int],
    reversed_outputs: Sequence[int] = (),
) -> list[Value]:
    """Add an op for each scan output that concatenates its values from all trips."""
    stacked: list[Value] = []
    for index, parts in enumerate(zip(*steps, strict=True)):
        dtype, row, axis = parts[0].dtype, parts[0].shape, axes.get(index, 0)
        if any(part.shape != row for part in parts):
            raise ShapeMismatchError("an output that it stacks changes its shape between trips")
        concat = helper.make_node("Concat", [f"part{i}" for i in range(len(parts))], [name], axis=0)
        rows = [replace(part, shape=(1, *row), content=None, example=None) for part in parts]
        cost = converter.emitter.cost(concat, rows, {name: (dtype, (len(parts), *row))})
        types = {name: (dtype, _insert_axis(row, axis, len(parts)))}
        [value] = converter.emitter.add_op(f"{name}/stack", cost, parts, types).values()
        arrays = [part.data for part in parts if part.data is not None]
        if len(arrays) == len(parts):
            ordered = arrays[::-1] if index in reversed_outputs else arrays
            value = replace(value, example=np.stack(ordered, axis))
        stacked.append(value)
    return stacked


def _empty_stacks(
    converter: OnnxConverter,
    node: NodeProto,
    arguments: Sequence[Value],
    carried_count: int,
    scope: Scope,
    axes: dict[int, int],
) -> list[Value]:
    """Return the scan outputs of a loop with zero trips, which are empty along the stacked axis."""
    body, names = node_attributes(node)["body"], node.output[carried_count:]
    if not names:
        return []
    try:
        results = converter.dry_run().convert_subgraph(body, arguments, scope, "")
        rows = [(value.dtype, value.shape) for value in results]
    # A body that never runs may be invalid. ONNX Runtime then treats unknown sizes as 0.
    except InputError:
        rows = []
        for declared in (output.type.tensor_type for output in body.output):
            row = tuple(max(dim.dim_value, 0) for dim in declared.shape.dim)
            rows.append((declared.elem_type or TensorProto.FLOAT, row))
    # The first output of a Loop's body is its condition.
    first = carried_count + (node.op_type == "Loop")
    stacks = []
    for index, (name, (dtype, row)) in enumerate(zip(names, rows[first:], strict=False)):
        shape = _insert_axis(row, axes.get(index, 0), 0)
        empty = np.empty(shape, helper.tensor_dtype_to_np_dtype(dtype))
        stacks.append(constant(name, dtype, shape, empty))
    return stacks


def _insert_axis(shape: Shape, axis: int, size: int) -> Shape:
    position = axis % (len(shape) + 1)
    return (*shape[:position], size, *shape[position:])


HANDLERS: dict[str, Handler] = {"If": _if, "Loop": _loop, "Scan": _scan}
"""The function that converts each kind of control-flow node, by op type."""
