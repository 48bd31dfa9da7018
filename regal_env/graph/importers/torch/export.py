"""The export of a module whose inputs or outputs may include objects that `torch.export` rejects.

A key-value cache is such an object. The exported program takes and returns the object's tensors
instead, so no pytree node has to be registered, and no particular library has to be known.
"""

import copy
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from enum import Enum
from types import ModuleType
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_unflatten

from regal_env.core.errors import InputError
from regal_env.graph.importers.torch.autograd import AutogradMonitor

_EXPORTABLE = (torch.Tensor, torch.ScriptObject, torch.SymInt, torch.SymFloat, torch.SymBool, Enum)


@dataclass(frozen=True)
class ExportResult:
    """An exported program, with example inputs in the form that it takes."""

    program: ExportedProgram
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    direct_outputs: int | None = None
    """The number of leading outputs that aren't inside objects, or None if that is all of them."""
    return_order: Sequence[int] = ()
    """The indices of the output tensors, in the order in which the model returned them."""
    warnings: list[str] = field(default_factory=list)
    """A message for each feature of the model's backward pass that the program lacks."""


def export_module(
    model: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], *, backward: bool
) -> ExportResult:
    """Trace a module with `torch.export`, without modifying the module or its inputs.

    Args:
        model: The module.
        args: Its positional example inputs.
        kwargs: Its keyword example inputs.
        backward: Whether the program will be differentiated.

    Returns:
        The program and its inputs. The program returns a flat tuple, and takes a dict of tensors in
        place of each object among the module's inputs.
    """
    if isinstance(model, torch.jit.ScriptModule):
        raise InputError(
            "torch.export can't export a ScriptModule. Pass the original torch.nn.Module, or "
            "convert it to an ExportedProgram with torch._export.converter.TS2EPConverter"
        )
    monitor = AutogradMonitor()
    adapter = _ObjectAdapter((args, kwargs), monitor)
    args, kwargs = tree_map(
        lambda leaf: held_tensors(leaf) if is_object(leaf) else leaf, (args, kwargs)
    )
    try:
        # Hooks keep the names of the model's inputs and submodules, which a wrapper would change.
        with (
            model.register_forward_pre_hook(adapter.before_forward, prepend=True, with_kwargs=True),
            model.register_forward_hook(adapter.after_forward),
            model.register_forward_hook(_rnn_restorer(model)),
            torch.inference_mode(False) if backward else nullcontext(),
            torch.enable_grad() if backward else nullcontext(),
            monitor.watching(model) if backward else nullcontext(),
        ):
            program = torch.export.export(model, args, kwargs, strict=False)
    except Exception as error:  # The model's own code runs here, and may raise anything.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"torch.export failed on {type(model).__name__} with these example inputs: "
            f"{type(error).__name__}: {cause}"
        ) from error
    warnings = monitor.warnings() if backward else []
    return ExportResult(
        program, args, kwargs, adapter.direct_outputs, adapter.return_order, warnings
    )


def _rnn_restorer(model: torch.nn.Module) -> Callable[..., None]:
    """Return a forward hook that restores the lists of weights that recurrent layers cache.

    The layers rebuild those lists from the traced weights, which PyTorch 2.7's export rejects.
    """
    caches = [
        (layer, {name: vars(layer)[name] for name in ("_flat_weights", "_flat_weight_refs")})
        for layer in model.modules()
        if isinstance(layer, torch.nn.RNNBase)
    ]

    def restore(*_: Any) -> None:
        for layer, attributes in caches:
            vars(layer).update(attributes)

    return restore


class _ObjectAdapter:
    """Forward hooks that rebuild input objects from their tensors and flatten output objects."""

    def __init__(self, inputs: Any, monitor: AutogradMonitor) -> None:
        self.direct_outputs: int | None = None
        self.return_order: list[int] = []
        self._examples, self._structure = tree_flatten(inputs)
        self._monitor = monitor
        self._objects: list[Any] = []
        self._depth = 0
        """The depth of nested calls, which exceeds 1 while a recursive model calls itself."""

    def before_forward(self, module: torch.nn.Module, args: Any, kwargs: Any) -> Any:
        self._depth += 1
        if self._depth > 1 or not any(map(is_object, self._examples)):
            return None
        traced = iter(tree_leaves((args, kwargs)))
        replacements: dict[int, Any] = {}
        leaves, self._objects = [], []
        for example in self._examples:
            if is_object(example):
                replacements |= {id(held): next(traced) for held in held_tensors(example).values()}
                self._objects.append(copy.deepcopy(example, replacements))
                leaves.append(self._objects[-1])
            else:
                leaves.append(next(traced))
        return tree_unflatten(leaves, self._structure)

    def after_forward(self, module: torch.nn.Module, args: Any, output: Any) -> Any:
        self._depth -= 1
        if self._depth:
            return None
        leaves = tree_leaves(output)
        direct = [leaf for leaf in leaves if not is_object(leaf)]
        # An object that was passed in outlives the call, whether or not it is returned.
        held = held_tensors([*filter(is_object, leaves), *self._objects])
        self.direct_outputs = len(direct)
        outputs = (*direct, *held.values())
        indices = {id(each): index for index, each in enumerate(outputs)}
        self.return_order = [indices[id(tensor)] for tensor in held_tensors(leaves).values()]
        self._monitor.inspect(outputs)
        return outputs


def is_object(leaf: Any) -> bool:
    """Return whether a pytree leaf is an object of a class that `torch.export` rejects."""
    has_attributes = hasattr(leaf, "__dict__") or hasattr(leaf, "__slots__")
    return has_attributes and not isinstance(leaf, (*_EXPORTABLE, type, ModuleType))


def held_tensors(root: Any) -> dict[str, torch.Tensor]:
    """Return the distinct tensors reachable through attributes and containers, keyed by path."""
    seen: dict[int, Any] = {}

    def visit(value: Any, path: tuple[str, ...]) -> Iterator[tuple[str, torch.Tensor]]:
        if id(value) in seen:
            return
        seen[id(value)] = value
        if isinstance(value, torch.Tensor):
            yield ".".join(path), value
        for key, child in _children(value):
            yield from visit(child, (*path, str(key)))

    tensors = dict(visit(root, ()))
    seen.clear()  # The recursive closure is a reference cycle, which would keep the tensors alive.
    return tensors


def _children(value: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, list | tuple | deque):
        return list(enumerate(value))
    if not is_object(value):
        return []
    slots = [name for base in type(value).__mro__ for name in vars(base).get("__slots__", ())]
    return [
        (name, getattr(value, name, None)) for name in [*getattr(value, "__dict__", ()), *slots]
    ]
