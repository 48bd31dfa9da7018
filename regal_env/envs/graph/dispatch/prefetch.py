"""Loading an episode's arrays into the cache while the batch's previous episode takes its step."""

from typing import Any

import numba
from numba.core import cgutils

from regal_env._jit.decorators import inner
from regal_env._jit.intrinsics import compile_as, nonnegative
from regal_env.envs.graph.dispatch.arrays import Dispatch

_LINE = 64
_SUBJECTS = 3  # The number of ops, and of tensors, that are prefetched from a page.


def _prefetch(array: Any, index: int, offset: int) -> None:
    """Start loading the cache line `offset` bytes after an entry, which needn't exist."""


def _emit_prefetch(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    address = cgutils.pointer_add(builder, builder.gep(data, [args[1]]), args[2], cgutils.voidptr_t)
    flags = [cgutils.int32_t(flag) for flag in (0, 3, 1)]  # Read, into all levels, as data.
    kind = cgutils.ir.FunctionType(cgutils.ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [address, *flags])
    return context.get_dummy_value()


compile_as(
    _prefetch,
    lambda typing, array, index, offset: numba.void(array, numba.int64, numba.int64),
    _emit_prefetch,
)


@inner
def _prefetch_lines(array: Any, count: int) -> None:
    """Prefetch the first cache lines from the start of an array."""
    for line in range(count):
        _prefetch(array, 0, line * _LINE)


@inner
def prefetch_scalars(dispatch: Dispatch) -> None:
    """Prefetch the small arrays that every step reads."""
    graph, hardware, state = dispatch
    _prefetch_lines(state.progress, 12)  # `new_state` allocates the others after `progress`.
    _prefetch(hardware.settings, 0, 0)
    _prefetch(hardware.settings, 0, _LINE)
    _prefetch(hardware.devices, 0, 0)
    _prefetch(hardware.pairs, 0, 0)
    _prefetch(graph.totals, 0, 0)
    _prefetch(state.ops, len(state.ops) - 1, 0)
    _prefetch(state.tensors, len(state.tensors) - 1, 0)
    _prefetch(state.op_keys, 64, 0)
    _prefetch(state.tensor_keys, 64, 0)


@inner
def _prefetch_op(dispatch: Dispatch, op: int) -> None:
    _prefetch(dispatch.graph.ops, op, 0)
    _prefetch(dispatch.graph.ops, op, _LINE)
    _prefetch(dispatch.state.ops, op, 0)


@inner
def _prefetch_tensor(dispatch: Dispatch, tensor: int) -> None:
    _prefetch(dispatch.graph.tensors, tensor, 0)
    _prefetch(dispatch.state.tensors, tensor, 0)
    _prefetch(dispatch.state.arrival, tensor * len(dispatch.hardware.devices), 0)


@inner
def prefetch_page(dispatch: Dispatch) -> None:
    """Prefetch the ops and tensors of the page that is shown, most of which the next one has."""
    state = dispatch.state
    progress = state.progress[0]
    ops, subjects = progress.page_ops, state.subjects
    for position in range(_SUBJECTS):
        _prefetch_op(dispatch, subjects[nonnegative(max(min(position, ops - 1), 0))])
        _prefetch_tensor(dispatch, subjects[nonnegative(min(ops + position, len(subjects) - 1))])
    _prefetch_lines(state.previews, 10)
    _prefetch(state.steps, progress.steps, 0)
    _prefetch(state.op_keys, progress.first_ready >> 6, 0)


@inner
def prefetch_neighbours(dispatch: Dispatch) -> None:
    """Prefetch the edges, the outputs and the successors of the page's ops."""
    graph, _, state = dispatch
    ops = state.progress[0].page_ops
    for position in range(_SUBJECTS if ops else 0):
        op = graph.ops[nonnegative(state.subjects[nonnegative(min(position, ops - 1))])]
        _prefetch(graph.edges, op.first_input, 0)
        _prefetch_tensor(dispatch, op.first_output)
        _prefetch_op(dispatch, op.successor)


@inner
def prefetch_consumers(dispatch: Dispatch) -> None:
    """Prefetch the next consumers of the page's tensors, and their places in the queue."""
    graph, _, state = dispatch
    first, end = state.progress[0].page_ops, state.progress[0].page_subjects
    for position in range(_SUBJECTS if end > first else 0):
        tensor = nonnegative(state.subjects[nonnegative(min(first + position, end - 1))])
        record = state.tensors[tensor]
        _prefetch(state.ops, record.consumer, 0)
        _prefetch(graph.edges, record.key, 0)
        _prefetch(state.tensor_keys, record.key >> 6, 0)
        _prefetch(graph.ops, graph.tensors[tensor].producer, 0)
