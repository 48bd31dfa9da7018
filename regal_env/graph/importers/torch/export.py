"""Exports a module whose inputs or outputs may hold objects that `torch.export` refuses.

A key-value cache is such an object. Its tensors cross the program's boundary in its place, so no
pytree node has to be registered, and no particular library has to be known.
"""

import copy
from collections import deque
from collections.abc import Callable, Iterator, Mapping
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
class Export:
    """An exported program, with example inputs in the form that it takes."""

    program: ExportedProgram
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    direct_outputs: int | None = None
    """How many outputs the model returns directly. The rest are held by objects. None means all."""
    warnings: list[str] = field(default_factory=list)
    """What the model's own backward pass does and the program's doesn't."""


def export_module(
    model: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], *, backward: bool
) -> Export:
    """Put a module through `torch.export`. Neither it nor its inputs are changed.

    Args:
        model: The module.
        args, kwargs: Its example inputs.
        backward: Whether the program will be differentiated.

    Returns:
        The program. Its outputs are flat, and each object among its inputs is a dict of tensors.
    """
    monitor = AutogradMonitor()
    boundary = _Boundary((args, kwargs), monitor)
    args, kwargs = tree_map(
        lambda leaf: _held_tensors(leaf) if _is_object(leaf) else leaf, (args, kwargs)
    )
    try:
        # Hooks keep the names of the model's inputs and submodules, which a wrapper would change.
        with (
            model.register_forward_pre_hook(boundary.enter, prepend=True, with_kwargs=True),
            model.register_forward_hook(boundary.leave),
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
    return Export(program, args, kwargs, boundary.direct_outputs, warnings)


def _rnn_restorer(model: torch.nn.Module) -> Callable[..., None]:
    """A forward hook that restores the lists of weights that recurrent layers cache.

    They rebuild those lists from the traced weights, which PyTorch 2.7's export refuses.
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


class _Boundary:
    """Forward hooks that rebuild objects from their tensors, and reduce them to tensors again."""

    def __init__(self, inputs: Any, monitor: AutogradMonitor) -> None:
        self.direct_outputs: int | None = None
        self._examples, self._structure = tree_flatten(inputs)
        self._monitor = monitor
        self._objects: list[Any] = []
        self._depth = 0
        """Above 1 while a recursive model calls itself."""

    def enter(self, module: torch.nn.Module, args: Any, kwargs: Any) -> Any:
        self._depth += 1
        if self._depth > 1 or not any(map(_is_object, self._examples)):
            return None
        traced = iter(tree_leaves((args, kwargs)))
        replacements: dict[int, Any] = {}
        leaves, self._objects = [], []
        for example in self._examples:
            if _is_object(example):
                replacements |= {id(held): next(traced) for held in _held_tensors(example).values()}
                self._objects.append(copy.deepcopy(example, replacements))
                leaves.append(self._objects[-1])
            else:
                leaves.append(next(traced))
        return tree_unflatten(leaves, self._structure)

    def leave(self, module: torch.nn.Module, args: Any, output: Any) -> Any:
        self._depth -= 1
        if self._depth:
            return None
        leaves = tree_leaves(output)
        direct = [leaf for leaf in leaves if not _is_object(leaf)]
        # An object that was passed in outlives the call, whether or not it is returned.
        held = _held_tensors([*filter(_is_object, leaves), *self._objects])
        self.direct_outputs = len(direct)
        outputs = (*direct, *held.values())
        self._monitor.inspect(outputs)
        return outputs


def _is_object(leaf: Any) -> bool:
    """Whether a pytree's leaf is an instance of a class that `torch.export` doesn't know."""
    has_attributes = hasattr(leaf, "__dict__") or hasattr(leaf, "__slots__")
    return has_attributes and not isinstance(leaf, (*_EXPORTABLE, type, ModuleType))


def _held_tensors(root: Any) -> dict[str, torch.Tensor]:
    """Each tensor that can be reached through attributes and containers, once, by its path."""
    seen: dict[int, Any] = {}

    def visit(value: Any, path: tuple[str, ...]) -> Iterator[tuple[str, torch.Tensor]]:
        if id(value) in seen:
            return
        seen[id(value)] = value
        if isinstance(value, torch.Tensor):
            yield ".".join(path), value
        for key, child in _children(value):
            yield from visit(child, (*path, str(key)))

    return dict(visit(root, ()))


def _children(value: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, list | tuple | deque):
        return list(enumerate(value))
    if not _is_object(value):
        return []
    slots = [name for base in type(value).__mro__ for name in vars(base).get("__slots__", ())]
    return [
        (name, getattr(value, name, None)) for name in [*getattr(value, "__dict__", ()), *slots]
    ]
