"""The import of a network on the meta device without `torch.export`, for make_models_v2_suite.py.

`from_torch` exports a model and then runs the program under its op recorder. Exporting takes most
of the time, and a network without data-dependent control flow doesn't need it. This module runs
the network itself under the same recorder, so the ops and their costs are those of `from_torch`,
except for a few copies in some backward passes. `make_models_v2_suite.py --compare` lists those.
"""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from regal_env import Graph, Roofline
from regal_env.graph.importers.torch.autograd import new_autograd_nodes
from regal_env.graph.importers.torch.effects import tensors_in
from regal_env.graph.importers.torch.export import held_tensors, is_object
from regal_env.graph.importers.torch.recorder import OpRecorder


def trace(
    model: nn.Module, inputs: Mapping[str, Any], *, training: bool, roofline: Roofline
) -> Graph:
    """Return the graph of `model(**inputs)`. For training, the first output must be the loss."""
    recorder = _DeviceRecorder(roofline)
    for name, parameter in model.named_parameters():
        recorder.declare_weight(name, parameter)
        recorder.graph_tensor(parameter)
    for name, buffer in model.named_buffers():
        recorder.declare_weight(name, buffer)
    for path, module in model.named_modules():
        for name, value in vars(module).items():
            if isinstance(value, Tensor):
                recorder.declare_weight(f"{path}.{name}".lstrip("."), value)
    for name, value in inputs.items():
        for tensor in _tensors(value):
            recorder.declare_input(name, tensor)

    with torch.set_grad_enabled(training), _ShapeCache(), recorder:
        with as_if_exporting(), _module_scopes(model, recorder), _ForwardMode(recorder):
            results = _tensors(model(**inputs))
        if training:
            loss = results[0]
            assert loss.numel() == 1, "the first output isn't a loss"
            recorder.scope, recorder.in_backward = "backward", True
            with recorder.builder.after(recorder.graph_tensor(loss)):
                seed = torch.ones_like(loss)
            trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
            results += tensors_in(torch.autograd.grad(loss, trained, seed, allow_unused=True))
    outputs = [*filter(None, map(recorder.graph_tensor, results)), *recorder.updated_state()]
    return recorder.builder.finish(outputs, type(model).__name__)


def _tensors(tree: Any) -> list[Tensor]:
    """Return the tensors in a value, including those inside a key-value cache."""
    return tensors_in(
        [held_tensors(leaf) if is_object(leaf) else leaf for leaf in tree_leaves(tree)]
    )


@contextmanager
def as_if_exporting() -> Iterator[None]:
    """Make libraries skip their checks of tensors' values, as they do under `torch.export`."""
    with patch.multiple(torch.compiler, _is_compiling_flag=True, _is_exporting_flag=True):
        yield


@contextmanager
def _module_scopes(model: nn.Module, recorder: OpRecorder) -> Iterator[None]:
    """Keep the recorder's scope at the path of the submodule that is running."""
    paths, stack = {module: path for path, module in model.named_modules()}, [""]

    def enter(module: nn.Module, _: Any) -> None:
        stack.append(paths.get(module, stack[-1]))
        recorder.scope = stack[-1]

    def leave(*_: Any) -> None:
        stack.pop()
        recorder.scope = stack[-1]

    with ExitStack() as hooks:
        hooks.enter_context(nn.modules.module.register_module_forward_pre_hook(enter))
        hooks.enter_context(nn.modules.module.register_module_forward_hook(leave))
        yield


class _ForwardMode(TorchFunctionMode):
    """Fuses dropout, and names each backward op after its submodule, as `from_torch` does."""

    def __init__(self, recorder: OpRecorder) -> None:
        super().__init__()
        self._recorder = recorder
        self._labelled: set[Any] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is nn.functional.dropout and kwargs["training"] and 0 < kwargs["p"] < 1:
            result = torch.native_dropout(args[0], kwargs["p"], True)[0]
        else:
            result = func(*args, **kwargs)
        if torch.is_grad_enabled() and isinstance(result, Tensor | tuple | list):
            scope = f"{self._recorder.scope}.backward".lstrip(".")
            for node in new_autograd_nodes(result, self._labelled):
                node.register_prehook(lambda _: setattr(self._recorder, "scope", scope))
        return result


class _DeviceRecorder(OpRecorder):  # type: ignore[no-untyped-call]
    """A recorder that ignores views, which add no op, and the host's scalars, as in LayerDrop."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.is_view or _runs_on_host(args, kwargs):
            return func(*args, **kwargs)
        return super().__torch_dispatch__(func, types, args, kwargs)


def _runs_on_host(args: Any, kwargs: Any) -> bool:
    if kwargs.get("device") is not None:
        return bool(kwargs["device"].type != "meta")
    if args and isinstance(args[0], Tensor) and args[0].is_meta:
        return False
    return not any(tensor.is_meta for tensor in tensors_in((args, kwargs)))


class _ShapeCache(TorchDispatchMode):
    """Remembers the layouts of each call's results, since many meta kernels are slow Python."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._layouts: dict[Hashable, tuple[bool, list[Any]]] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.is_view or func._schema.is_mutable:
            return func(*args, **kwargs)
        key = (func, _signature(args), _signature(list(kwargs.items())))
        if key in self._layouts:
            is_single, layouts = self._layouts[key]
            made = tuple(map(_allocate, layouts))
            return made[0] if is_single else made
        result = func(*args, **kwargs)
        results = result if isinstance(result, tuple) else (result,)
        seen = {tensor.untyped_storage()._cdata for tensor in tensors_in((args, kwargs))}
        if all(each is None or _is_new(each, seen) for each in results):
            self._layouts[key] = results is not result, list(map(_layout, results))
        return result


def _signature(value: Any) -> Hashable:
    if isinstance(value, Tensor):
        return _layout(value), value.is_meta
    if isinstance(value, list | tuple):
        return tuple(map(_signature, value))
    signature: tuple[Any, Any] = type(value), value
    return signature


def _layout(tensor: Tensor | None) -> Any:
    return None if tensor is None else (tensor.shape, tensor.stride(), tensor.dtype)


def _allocate(layout: Any) -> Tensor | None:
    if layout is None:
        return None
    return torch.empty_strided(layout[0], layout[1], dtype=layout[2], device="meta")


def _is_new(value: Any, seen: set[int]) -> bool:
    """Return whether a result is a meta tensor that fills a storage of its own."""
    if not (isinstance(value, Tensor) and value.is_meta):
        return False
    storage = value.untyped_storage()
    is_new = storage._cdata not in seen and storage.nbytes() == value.nbytes
    seen.add(storage._cdata)
    return is_new
