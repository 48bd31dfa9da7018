"""Turns the ATen calls that PyTorch makes into ops.

A tensor of the graph is one state of a storage. So views, which share a storage, need no rules of
their own, and an op that writes in place makes the storage's next state. Control edges keep
that op after the readers of the previous state, and keep random ops in program order.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from regal_env.core.errors import InputError
from regal_env.graph.graph import Tensor
from regal_env.graph.importers.builder import GraphBuilder
from regal_env.graph.importers.costs import Costs, time_op
from regal_env.graph.importers.roofline import Roofline
from regal_env.graph.importers.torch import effects as torch_effects
from regal_env.graph.importers.torch import workload as torch_work
from regal_env.graph.importers.torch.effects import tensors_in
from regal_env.graph.importers.torch.traffic import bytes_moved

aten = torch.ops.aten

_ZEROING = ("zeros", "zeros_like", "new_zeros")
_SCATTERING = ("index_add", "index_put", "masked_scatter", "put", "scatter", "scatter_add")


class Recorder(TorchDispatchMode):
    """While it is entered, each call that does any work is added to `builder`."""

    def __init__(self, costs: Costs) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.costs = costs
        self.builder = GraphBuilder()
        self.scope = ""
        """The path of the module that is running."""
        self.in_backward = False
        self._states: dict[StorageWeakRef, Tensor] = {}
        self._weight_names: dict[StorageWeakRef, str] = {}
        self._inputs: set[StorageWeakRef] = set()
        self._updated: set[StorageWeakRef] = set()
        self._times: dict[Hashable, int] = {}
        self._hazards = torch_effects.Hazards()
        self._originals: dict[StorageWeakRef, StorageWeakRef] = {}
        self._last_random: Tensor | None = None
        self._just_zeroed: StorageWeakRef | None = None
        self._backups: dict[StorageWeakRef, tuple[torch.UntypedStorage, torch.UntypedStorage]] = {}

    def __exit__(self, *exception: Any) -> None:
        super().__exit__(*exception)  # type: ignore[no-untyped-call]
        for storage, backup in self._backups.values():
            storage.copy_(backup)

    def declare_copy(self, copy: torch.Tensor, original: torch.Tensor) -> None:
        """Accesses to copies are ordered as if they shared a storage, where the originals do."""
        self._originals[_storage(copy)] = _storage(original)

    def declare_input(self, name: str, value: torch.Tensor) -> None:
        if _storage(value) not in self._inputs:
            self._inputs.add(_storage(value))
            self._states[_storage(value)] = self.builder.add_input(name, _size(value))

    def declare_weight(self, name: str, value: torch.Tensor) -> None:
        """It enters the graph when it is first asked for. A tied weight keeps its first name."""
        self._weight_names.setdefault(_storage(value), name)

    def tensor_of(self, value: torch.Tensor) -> Tensor | None:
        """What a value's storage now holds; None if nothing has been written to it."""
        storage = _storage(value)
        if storage not in self._states and storage in self._weight_names:
            name = self._weight_names[storage]
            self._states[storage] = self.builder.add_weight(name, _size(value))
        return self._states.get(storage)

    def updated_state(self) -> list[Tensor]:
        """The last states of the buffers and inputs that were written to."""
        lasting = self._updated & {*self._weight_names, *self._inputs}
        return [self._states[storage] for storage in lasting]

    def costlier_branch(
        self,
        name: str,
        condition: torch.Tensor,
        branches: Sequence[Callable[..., Any]],
        operands: Sequence[Any],
    ) -> Any:
        """Record every branch. Return the costliest one's result, and keep only its effects."""
        for operand in tensors_in(operands):
            self.tensor_of(operand)  # A buffer enters the graph once, for all the branches.
        states, updated, hazards = self._states, self._updated, self._hazards
        last_random = self._last_random

        def record(branch: Callable[..., Any]) -> tuple[Any, ...]:
            self._states, self._updated, self._hazards = dict(states), set(updated), hazards.copy()
            self._last_random = last_random
            return branch(*operands), self._states, self._updated, self._hazards, self._last_random

        made = self.tensor_of(condition)
        chosen = self.builder.costlier_branch(name, made, [partial(record, b) for b in branches])
        result, self._states, self._updated, self._hazards, self._last_random = chosen
        return result

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is aten.convolution_backward.default and args[-1][0] and any(args[-1][1:]):
            # These are two kernels, and only the first holds up the layers before.
            for_input = self._run(func, (*args[:-1], [True, False, False]), kwargs)
            for_weights = self._run(func, (*args[:-1], [False, *args[-1][1:]]), kwargs)
            return (for_input[0], *for_weights[1:])
        name = torch_work.aten_name(func)
        if self.in_backward and name in _SCATTERING and _storage(args[0]) == self._just_zeroed:
            # A lookup's gradient is scattered into zeros. Eager PyTorch does so in place, and
            # switches to the op that copies them only because a dispatch mode is active.
            func = getattr(getattr(aten, f"{name}_"), func._overloadname)
        return self._run(func, args, kwargs)

    def _run(self, func: Any, args: Any, kwargs: Any) -> Any:
        arguments = torch_effects.named_arguments(func, args, kwargs)
        changed = torch_effects.written_in_place(func, arguments)
        self._back_up_weights(changed)
        result = func(*args, **kwargs)
        if torch.Tag.inplace_view in func.tags or torch_work.only_allocates(func):
            return result
        given = tensors_in((args, kwargs))
        if func is aten._local_scalar_dense.default:
            # The host waits for the number, so no later op is launched before it is known.
            self.builder.waits_for += [t.producer for t in map(self.tensor_of, given) if t]
        given_storages = set(map(_storage, given))
        written = [t for t in tensors_in(result) if _storage(t) not in given_storages] + changed
        if not written:
            return result

        read = changed if torch_work.reads_shapes_only(func) else given
        inputs = [tensor for tensor in map(self.tensor_of, read) if tensor]
        if isinstance(self.costs, Roofline):
            flops = torch_work.flops(func, args, kwargs, result)
            if flops is None:
                self.builder.unknown_ops[str(func.overloadpacket)] += 1
            cost = self.costs.cost(flops or 0, bytes_moved(func, arguments, read, written))
        else:
            cost = self._time(func, args, kwargs, changed, written[0].device)
        sizes = {_storage(tensor): _size(tensor) for tensor in written}
        name = f"{self.scope}.{func.overloadpacket.__name__}".lstrip(".")
        is_random = torch_effects.is_random(func, arguments)
        # This edge also keeps an unused random op, without which later ones draw other numbers.
        with self.builder.after(self._last_random if is_random else None):
            outputs = self.builder.add_op(name, cost, inputs, list(sizes.values()))
        if is_random:
            self._last_random = outputs[0]
        self._order_accesses(outputs[0].producer, read, changed)
        self._states.update(zip(sizes, outputs, strict=True))
        self._updated.update(map(_storage, changed))
        self._just_zeroed = _storage(result) if torch_work.aten_name(func) in _ZEROING else None
        return result

    def _order_accesses(
        self, op: int, read: list[torch.Tensor], changed: list[torch.Tensor]
    ) -> None:
        reads, writes = (
            [self._originals.get(storage, storage) for storage in map(_storage, tensors)]
            for tensors in (read, changed)
        )
        self.builder.order(op, self._hazards.access(op, reads, writes))

    def _back_up_weights(self, changed: list[torch.Tensor]) -> None:
        """A real run shares the user's parameters, so those that it writes to are restored."""
        for tensor in changed:
            key, storage = _storage(tensor), tensor.untyped_storage()
            has_data = storage.device.type != "meta"
            if has_data and key in self._weight_names and key not in self._backups:
                self._backups[key] = storage, storage.clone()  # type: ignore[no-untyped-call]

    def _time(
        self, func: Any, args: Any, kwargs: Any, changed: list[torch.Tensor], device: torch.device
    ) -> int:
        """Calls that differ only in their tensors' values are timed once."""
        layouts = tree_map_only(
            torch.Tensor, lambda t: (t.shape, t.stride(), t.dtype, t.device), (args, kwargs)
        )
        key = (func, repr(layouts))
        if key not in self._times:
            scratch = {id(tensor): tensor.clone() for tensor in changed}
            args, kwargs = tree_map_only(
                torch.Tensor, lambda t: scratch.get(id(t), t), (args, kwargs)
            )
            synchronize = torch.get_device_module(device).synchronize
            self._times[key] = time_op(lambda: (func(*args, **kwargs), synchronize(device)))
        return self._times[key]


def _storage(value: torch.Tensor) -> StorageWeakRef:
    """An identity that no later storage reuses, and that doesn't keep the data alive."""
    if value.layout != torch.strided:
        raise InputError(
            f"the model has a sparse tensor, of the shape {list(value.shape)}, whose size the data "
            "decide. Make it dense: an Embedding's gradient is, with sparse=False"
        )
    return StorageWeakRef(value.untyped_storage())  # type: ignore[no-untyped-call]


def _size(value: torch.Tensor) -> int:
    return value.untyped_storage().nbytes()
