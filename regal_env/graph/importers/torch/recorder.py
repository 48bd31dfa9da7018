"""The recording of PyTorch's ATen calls as the ops of a graph.

Each tensor of the graph is one version of a PyTorch storage, as in static single assignment form.
Views share a storage and so need no special handling, and an in-place op produces the storage's
next version. Control edges keep that op after the readers of the previous version, and keep random
ops in program order.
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
from regal_env.graph.importers.torch import effects, workload
from regal_env.graph.importers.torch.effects import tensors_in
from regal_env.graph.importers.torch.traffic import bytes_moved

aten = torch.ops.aten

_ZEROING = ("zeros", "zeros_like", "new_zeros")
_SCATTERING = ("index_add", "index_put", "masked_scatter", "put", "scatter", "scatter_add")


class OpRecorder(TorchDispatchMode):
    """A dispatch mode that adds an op to `builder` for each ATen call that writes a tensor."""

    def __init__(self, costs: Costs) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.costs = costs
        self.builder = GraphBuilder()
        self.scope = ""
        """The path of the submodule that is running, which is the prefix of its ops' names."""
        self.in_backward = False
        self._versions: dict[StorageWeakRef, Tensor] = {}
        self._weight_names: dict[StorageWeakRef, str] = {}
        self._inputs: set[StorageWeakRef] = set()
        self._updated: set[StorageWeakRef] = set()
        self._times: dict[Hashable, int] = {}
        self._hazards = effects.HazardTracker()
        self._originals: dict[StorageWeakRef, StorageWeakRef] = {}
        self._last_random: Tensor | None = None
        self._just_zeroed: StorageWeakRef | None = None
        self._backups: dict[StorageWeakRef, tuple[torch.UntypedStorage, torch.UntypedStorage]] = {}

    def __exit__(self, *exception: Any) -> None:
        super().__exit__(*exception)  # type: ignore[no-untyped-call]
        for storage, backup in self._backups.values():
            storage.copy_(backup)

    def declare_copy(self, copy: torch.Tensor, original: torch.Tensor) -> None:
        """Register a copy of a user's tensor, so that copies of aliases count as aliases too."""
        self._originals[_storage(copy)] = _storage(original)

    def declare_input(self, name: str, value: torch.Tensor) -> None:
        """Add a model input to the graph, unless it shares its storage with an earlier input."""
        if _storage(value) not in self._inputs:
            self._inputs.add(_storage(value))
            self._versions[_storage(value)] = self.builder.add_input(name, _size(value))

    def declare_weight(self, name: str, value: torch.Tensor) -> None:
        """Register a weight to add on first use. Tied weights keep their first name."""
        self._weight_names.setdefault(_storage(value), name)

    def graph_tensor(self, value: torch.Tensor) -> Tensor | None:
        """Return the graph's tensor for a value's current contents, or None if uninitialized."""
        storage = _storage(value)
        if storage not in self._versions and storage in self._weight_names:
            name = self._weight_names[storage]
            self._versions[storage] = self.builder.add_weight(name, _size(value))
        return self._versions.get(storage)

    def updated_state(self) -> list[Tensor]:
        """Return the final versions of the weights, buffers and inputs that were modified."""
        external = self._updated & {*self._weight_names, *self._inputs}
        return [self._versions[storage] for storage in external]

    def costlier_branch(
        self,
        name: str,
        condition: torch.Tensor,
        branches: Sequence[Callable[..., Any]],
        operands: Sequence[Any],
    ) -> Any:
        """Record every branch, keep the side effects of the costliest, and return its result."""
        for operand in tensors_in(operands):
            self.graph_tensor(operand)  # A buffer enters the graph once, for all the branches.
        versions, updated, hazards = self._versions, self._updated, self._hazards
        last_random = self._last_random

        def record(branch: Callable[..., Any]) -> tuple[Any, ...]:
            self._versions, self._updated, self._hazards = (
                dict(versions),
                set(updated),
                hazards.copy(),
            )
            self._last_random = last_random
            return (
                branch(*operands),
                self._versions,
                self._updated,
                self._hazards,
                self._last_random,
            )

        with self.builder.after(self.graph_tensor(condition)):
            chosen = self.builder.costlier_branch(name, [partial(record, b) for b in branches])
        result, self._versions, self._updated, self._hazards, self._last_random = chosen
        return result

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is aten.convolution_backward.default and args[-1][0] and any(args[-1][1:]):
            # The two gradients are separate kernels, and only the input's gradient delays the
            # backward pass of the earlier layers.
            for_input = self._run(func, (*args[:-1], [True, False, False]), kwargs)
            for_weights = self._run(func, (*args[:-1], [False, *args[-1][1:]]), kwargs)
            return (for_input[0], *for_weights[1:])
        name = workload.aten_name(func)
        if self.in_backward and name in _SCATTERING and _storage(args[0]) == self._just_zeroed:
            # A lookup's gradient is scattered into zeros. Eager PyTorch does so in place, and
            # switches to the op that copies them only because a dispatch mode is active.
            func = getattr(getattr(aten, f"{name}_"), func._overloadname)
        return self._run(func, args, kwargs)

    def _run(self, func: Any, args: Any, kwargs: Any) -> Any:
        arguments = effects.named_arguments(func, args, kwargs)
        changed = effects.written_in_place(func, arguments)
        self._back_up_weights(changed)
        result = func(*args, **kwargs)
        if torch.Tag.inplace_view in func.tags or workload.only_allocates(func):
            return result
        given = tensors_in((args, kwargs))
        if func is aten._local_scalar_dense.default:
            # The host waits for the number, so no later op is launched before it is known.
            self.builder.waits_for += [t.producer for t in map(self.graph_tensor, given) if t]
        given_storages = set(map(_storage, given))
        written = [t for t in tensors_in(result) if _storage(t) not in given_storages] + changed
        if not written:
            return result

        read = changed if workload.reads_shapes_only(func) else given
        inputs = [tensor for tensor in map(self.graph_tensor, read) if tensor]
        if isinstance(self.costs, Roofline):
            flops = workload.flops(func, args, kwargs, result)
            moved = bytes_moved(func, arguments, read, written)
            cost = self.builder.estimate_cost(self.costs, str(func.overloadpacket), flops, moved)
        else:
            cost = self._time(func, args, kwargs, changed, written[0].device)
        sizes = {_storage(tensor): _size(tensor) for tensor in written}
        name = f"{self.scope}.{func.overloadpacket.__name__}".lstrip(".")
        is_random = effects.is_random(func, arguments)
        # This edge also keeps an unused random op, since removing it would change the numbers of
        # later ones.
        with self.builder.after(self._last_random if is_random else None):
            outputs = self.builder.add_op(name, cost, inputs, list(sizes.values()))
        if is_random:
            self._last_random = outputs[0]
        op, reads, writes = outputs[0].producer, self._aliases(read), self._aliases(changed)
        self.builder.add_ordering(op, self._hazards.access(op, reads, writes))
        self._versions.update(zip(sizes, outputs, strict=True))
        self._updated.update(map(_storage, changed))
        self._just_zeroed = _storage(result) if workload.aten_name(func) in _ZEROING else None
        return result

    def _aliases(self, tensors: list[torch.Tensor]) -> list[StorageWeakRef]:
        """Return the tensors' storages, mapping each copy of a user's tensor to its original."""
        return [self._originals.get(storage, storage) for storage in map(_storage, tensors)]

    def _back_up_weights(self, changed: list[torch.Tensor]) -> None:
        """Save the weights that a call is about to modify, so that they are restored on exit.

        This is necessary because a run on real data shares its parameters with the user's model.
        """
        for tensor in changed:
            key, storage = _storage(tensor), tensor.untyped_storage()
            has_data = storage.device.type != "meta"
            if has_data and key in self._weight_names and key not in self._backups:
                self._backups[key] = storage, storage.clone()  # type: ignore[no-untyped-call]

    def _time(
        self, func: Any, args: Any, kwargs: Any, changed: list[torch.Tensor], device: torch.device
    ) -> int:
        """Return a call's time in microseconds. Calls that differ only in data are timed once."""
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
    """Return a weak reference that identifies a tensor's storage, and is never reused."""
    if value.layout != torch.strided:
        raise InputError(
            f"the model has a sparse tensor, of the shape {list(value.shape)}, whose size the data "
            "decide. Make it dense; for an Embedding's gradient, use sparse=False"
        )
    return StorageWeakRef(value.untyped_storage())  # type: ignore[no-untyped-call]


def _size(value: torch.Tensor) -> int:
    return value.untyped_storage().nbytes()
