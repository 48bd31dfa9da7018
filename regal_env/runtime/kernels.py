"""The execution of recorded calls on real tensors."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from operator import itemgetter
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from regal_env.core.errors import InputError
from regal_env.runtime.layouts import Layout, copy_storage, view_storage
from regal_env.runtime.trace import Call, Trace, View

Memory = dict[int, torch.Tensor]
"""The tensors that one device holds, by value."""
Reader = Callable[[Memory], Any]


@contextmanager
def plain_dispatch() -> Iterator[None]:
    """Bypass autograd and autocast, whose effects are already part of the recorded calls."""
    with torch._C._AutoDispatchBelowADInplaceOrView(), torch._C._DisableAutocast():
        yield


def view_reader(trace: Trace, view: View) -> Reader:
    """Return a function that builds a view from the tensor that holds its value."""
    value, layout, held = view.value, view.layout, trace.values[view.value].layout
    if layout == held:
        return itemgetter(value)
    shape, strides, shift = layout.shape, layout.strides, layout.offset - held.offset

    # An input may be a slice of a larger tensor, so its own offset differs from call to call.
    def restride(memory: Memory) -> torch.Tensor:
        tensor = memory[value]
        return tensor.as_strided(shape, strides, tensor.storage_offset() + shift)

    def reinterpret(memory: Memory) -> torch.Tensor:
        tensor = memory[value]
        start = (int(tensor.storage_offset()) - held.offset) * held.dtype.itemsize
        return view_storage(tensor.untyped_storage(), layout, start)

    is_same_type = layout._replace(shape=held.shape, strides=held.strides, offset=held.offset)
    return restride if is_same_type == held else reinterpret


def callable_for(func: Any, grad_enabled: bool) -> Callable[..., Any]:
    """Return the function that runs an ATen overload as it ran in the traced model."""
    if func is not torch.ops.aten.mkldnn_rnn_layer.default:
        return func._op  # type: ignore[no-any-return]

    # This kernel returns the workspace for its backward pass only if gradients are enabled.
    def run(*args: Any) -> Any:
        with torch.set_grad_enabled(grad_enabled):
            return func(*args)

    return run


class PreparedCall:
    """A call whose arguments have been analyzed in advance, so that running it is cheap.

    Args:
        trace: The trace that the call belongs to.
        call: The call.
        device: The device that replaces the traced one in the arguments.
        is_repeat: Whether the call has run before, in which case it leaves statistics alone.
    """

    def __init__(
        self, trace: Trace, call: Call, device: torch.device, *, is_repeat: bool = False
    ) -> None:
        self._trace, self._call = trace, call
        self._function = callable_for(call.func, call.grad_enabled)
        skipped = call.statistics if is_repeat else ()

        def constant(argument: Any) -> Any:
            if isinstance(argument, View) and argument.value in skipped:
                return None
            is_device = isinstance(argument, torch.device) and argument.type == device.type
            return device if is_device else argument

        self._args = list(map(constant, call.args))
        self._kwargs = {name: constant(argument) for name, argument in call.kwargs.items()}
        self._arg_readers = self._readers(dict(enumerate(self._args)))
        self._kwarg_readers = self._readers(self._kwargs)
        self._overwrites = list(call.overwrites.items())
        self._results = list(call.results.items())
        returns = [str(each.type) for each in call.func._schema.returns]
        self._flatten: Callable[[Any], Any] = tree_leaves
        if set(returns) == {"Tensor"}:
            self._flatten = tuple if len(returns) > 1 else lambda result: (result,)
        self._is_custom = call.func.namespace != "aten"

    def _readers(self, arguments: Mapping[Any, Any]) -> list[tuple[Any, Reader]]:
        return [
            (key, self._reader(argument))
            for key, argument in arguments.items()
            if any(isinstance(leaf, View) for leaf in tree_leaves(argument))
        ]

    def _reader(self, argument: Any) -> Reader:
        if isinstance(argument, View):
            return view_reader(self._trace, argument)
        if isinstance(argument, list | tuple):
            return partial(_read_list, list(map(self._reader, argument)))
        return lambda _: argument

    def __call__(self, memory: Memory, preserved: Sequence[int] = ()) -> None:
        """Run the call. A value in `preserved` is copied first if the call would overwrite it."""
        for old, new in self._overwrites:
            if old in preserved:
                memory[new] = copy_storage(
                    memory[old], *self._trace.values[old], memory[old].device
                )
            else:
                memory[new] = memory.pop(old)
        args, kwargs = self._args.copy(), self._kwargs
        for position, read in self._arg_readers:
            args[position] = read(memory)
        if self._kwarg_readers:
            kwargs = kwargs | {name: read(memory) for name, read in self._kwarg_readers}
        result = self._function(*args, **kwargs)
        if self._results:
            leaves = self._flatten(result)
            for position, value in self._results:
                memory[value] = leaves[position]
            if self._is_custom:
                self._check_results(memory)

    def _check_results(self, memory: Memory) -> None:
        """Check a custom op's layouts, since nothing declares whether they depend on the data."""
        for _, value in self._results:
            found, traced = Layout.of(memory[value]), self._trace.values[value].layout
            if found._replace(device=traced.device) != traced:
                raise InputError(
                    f"{self._call.func} returned the shape {list(found.shape)} with the strides "
                    f"{list(found.strides)}, but {list(traced.shape)} with {list(traced.strides)} "
                    "when it was traced. A plan can't have shapes that depend on the data"
                )


def _read_list(readers: list[Reader], memory: Memory) -> list[Any]:
    return [read(memory) for read in readers]


def compute(trace: Trace, views: Sequence[View], externals: Sequence[torch.Tensor]) -> list[Any]:
    """Return the real contents of some views, by running only the calls that they depend on.

    Incoming gradients are ones, and the external tensors aren't modified.
    """
    wanted = [view.value for view in views]
    calls = trace.calls_producing(wanted)
    last_reader = {value: call for call in calls for value in call.reads}
    memory = dict(enumerate(externals)) | trace.constants
    with plain_dispatch():
        memory |= {value: ones(trace.values[value].layout) for value in trace.seeds.values()}
        for call in calls:
            for value in (*call.updates, *call.statistics):
                memory[value] = copy_storage(
                    memory[value], *trace.values[value], memory[value].device
                )
            PreparedCall(trace, call, trace.device)(memory, call.reads)
            for value in call.reads:
                if last_reader[value] is call and value not in wanted:
                    del memory[value]
        copies = {v: copy_storage(memory[v], *trace.values[v], memory[v].device) for v in wanted}
        return [view_reader(trace, view)(copies) for view in views]


def empty(layout: Layout) -> torch.Tensor:
    """Return an uninitialized tensor with a dense layout."""
    return torch.empty_strided(
        layout.shape, layout.strides, dtype=layout.dtype, device=layout.device
    )


def ones(layout: Layout) -> torch.Tensor:
    """Return a tensor of ones with a dense layout."""
    return empty(layout).fill_(1)
