"""A description of everything that a trace depends on: the inputs, the model and PyTorch's modes.

It is the key under which plans are cached, and it shows whether tracing changed the model.
"""

import dataclasses
import pickle
import random
import weakref
from argparse import Namespace
from collections import deque
from collections.abc import Hashable, Iterable, Mapping
from enum import Enum
from functools import partial
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from regal_env.core.errors import InputError

_PLAIN = frozenset({bool, int, float, complex, str, bytes, type(None), torch.dtype, torch.device})
_OPAQUE = (Enum, type, FunctionType, MethodType, ModuleType, partial, np.generic)
_PYTHON_GENERATORS = (random.Random, np.random.RandomState, np.random.Generator)
_IDENTIFIED = (torch.Tensor, torch.nn.Module)
_TENSOR_TYPES = (torch.Tensor, torch.nn.Parameter)
_REGISTRIES = ("_parameters", "_buffers", "_modules")
_BUILT_IN = frozenset(vars(torch.nn.Module())) - {"training"}
# A model's attributes may lead to large objects that it doesn't compute with, such as a tokenizer.
# Configuration objects and containers are followed to this depth, and other objects one level.
_ATTRIBUTE_DEPTH = 8
_MAX_ATTRIBUTE_LENGTH = 256
_INPUT_DEPTH = 50

Path = tuple[Any, ...]
"""A linked list of the keys that lead to an object: the parent's path, and the last key."""


class Snapshot:
    """The state of a model and of a call's arguments, apart from the contents of tensors.

    Attributes:
        tensors: The distinct tensors of the model, and then those of the arguments.
        kernel_modes: The global settings that affect which kernels run, or their scratch memory.
    """

    def __init__(self, model: torch.nn.Module, inputs: Mapping[str, Any]) -> None:
        self.tensors: list[torch.Tensor] = []
        self._containers: list[Any] = []
        self._modules: list[torch.nn.Module] = []
        self._entries: list[Any] = []
        self._paths: list[Path] = []
        self._tensor_paths: list[Path] = []
        self._seen: dict[int, int] = {}
        self._in_model = True
        self._visit(model, (), 0)
        self._in_model = False
        self._visit_items(inputs.items(), (), _INPUT_DEPTH)
        self.kernel_modes = _kernel_modes()
        self._add(((), "the grad mode"), torch.is_grad_enabled())
        self._add(((), "autocast"), tuple(autocast_types().items()))
        self._add(((), "PyTorch's global settings"), self.kernel_modes)

    @property
    def key(self) -> Hashable:
        """A value that is equal for two calls if one trace serves both."""
        return tuple(self._entries)

    @property
    def containers(self) -> list[Any]:
        """The model's lists and dictionaries, including each module's `__dict__`."""
        attributes = list(map(vars, self._modules))
        tables = [each.get(name) for each in attributes for name in _BUILT_IN]
        return [*self._containers, *attributes, *(t for t in tables if isinstance(t, dict))]

    @property
    def names(self) -> list[str]:
        """The name of each tensor, such as `"encoder.weight"`."""
        return list(map(_format_path, self._tensor_paths))

    @property
    def entries(self) -> dict[str, Hashable]:
        """The description of each attribute, argument and mode, by name."""
        return dict(zip(map(_format_path, self._paths), self._entries, strict=True))

    @property
    def identities(self) -> dict[str, Hashable]:
        """The `id` of each tensor, by name."""
        return dict(zip(self.names, map(id, self.tensors), strict=True))

    def _add(self, path: Path, entry: Any) -> None:
        self._paths.append(path)
        self._entries.append(entry)

    def _visit_items(self, items: Iterable[tuple[Any, Any]], parent: Path, depth: int) -> None:
        for key, value in items:
            if type(value) in _PLAIN:
                self._paths.append((parent, key))
                self._entries.append((key, type(value), value))
            elif type(value) is tuple and _PLAIN.issuperset(types := tuple(map(type, value))):
                self._add((parent, key), (key, types, value))
            else:
                self._visit(value, (parent, key), depth)

    def _visit(self, value: Any, path: Path, depth: int) -> None:
        key = path[-1] if path else None
        if isinstance(value, _IDENTIFIED):
            if id(value) in self._seen:  # Tied weights, or one tensor that is passed twice.
                self._add(path, (key, self._seen[id(value)]))
                return
            self._seen[id(value)] = len(self._seen)
        if isinstance(value, torch.Tensor):
            self._visit_tensor(value, path)
        elif isinstance(value, torch.nn.Module):
            self._visit_module(value, path)
        elif isinstance(value, Mapping | list | tuple | deque):
            self._add(path, (key, type(value), len(value)))
            is_large = self._in_model and len(value) > _MAX_ATTRIBUTE_LENGTH
            if self._in_model and isinstance(value, dict | list):
                self._containers.append(value)
            if depth > 0 and not is_large:
                items = value.items() if isinstance(value, Mapping) else enumerate(value)
                self._visit_items(items, path, depth - 1)
        elif isinstance(value, np.ndarray):
            self._add(path, (key, value.shape, value.dtype, hash(value.tobytes())))
        elif isinstance(value, _PYTHON_GENERATORS) and not isinstance(value, random.SystemRandom):
            self._add(path, (key, pickle.dumps(value)))
        elif isinstance(value, set):
            self._add(path, (key, frozenset(value)))
        elif hasattr(value, "__dict__") and not isinstance(value, _OPAQUE):
            self._add(path, (key, type(value)))
            if depth > 0 and id(value) not in self._seen:
                self._seen[id(value)] = len(self._seen)
                self._containers += [vars(value)] * self._in_model
                is_followed = not self._in_model or _is_configuration(value)
                self._visit_items(vars(value).items(), path, depth - 1 if is_followed else 0)
        elif slots := getattr(value, "__slots__", ()):
            self._add(path, (key, type(value)))
            if depth > 0:
                fields = [(name, getattr(value, name, None)) for name in slots]
                self._visit_items(fields, path, depth - 1)
        elif not isinstance(value, weakref.ref):
            self._add(path, (key, value if isinstance(value, Hashable) else repr(value)))

    def _visit_module(self, module: torch.nn.Module, path: Path) -> None:
        attributes = vars(module)
        self._modules.append(module)
        self._add(path, (path[-1:], type(module)))
        for name in _REGISTRIES:
            if attributes[name]:
                self._visit_items(attributes[name].items(), path, 0)
        # Most of a module's attributes are empty tables of hooks.
        others = [
            item
            for item in attributes.items()
            if item[0] not in _BUILT_IN or (item[1] and item[0] not in _REGISTRIES)
        ]
        self._visit_items(others, path, _ATTRIBUTE_DEPTH)

    def _visit_tensor(self, tensor: torch.Tensor, path: Path) -> None:
        if type(tensor) not in _TENSOR_TYPES and not isinstance(
            tensor, torch._subclasses.FakeTensor
        ):
            advice = ". Call a lazy module once first" * torch.nn.parameter.is_lazy(tensor)
            raise InputError(
                f"{_format_path(path)} is a {type(tensor).__name__}, and subclasses of Tensor "
                f"can't be traced{advice}"
            )
        if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
            raise InputError(
                f"{_format_path(path)} is a sparse, nested or quantized tensor, and only ordinary "
                "dense tensors can be traced"
            )
        self.tensors.append(tensor)
        self._tensor_paths.append(path)
        layout = tensor.shape, tensor.stride(), tensor.dtype, tensor.device
        self._add(path, (path[-1], layout, tensor.is_conj(), tensor.is_neg(), tensor.requires_grad))


def differing_names(one: Mapping[str, Hashable], other: Mapping[str, Hashable]) -> list[str]:
    """Return the names whose entries differ, or that only one of the mappings has."""
    return [name for name in {**one, **other} if one.get(name) != other.get(name)]


def _is_configuration(value: Any) -> bool:
    return (
        isinstance(value, SimpleNamespace | Namespace)
        or dataclasses.is_dataclass(value)
        or type(value).__name__.endswith(("Config", "Configuration", "Settings", "Options"))
    )


def autocast_types() -> dict[str, torch.dtype]:
    """Return the autocast data type of each type of device on which autocast is enabled."""
    enabled = filter(torch.is_autocast_enabled, ("cpu", "cuda"))
    return {kind: torch.get_autocast_dtype(kind) for kind in enabled}


def _kernel_modes() -> Hashable:
    return (
        torch.get_default_dtype(),
        torch.get_num_threads(),
        torch.are_deterministic_algorithms_enabled(),
        torch._C._get_mkldnn_enabled(),
        torch._C._get_cudnn_enabled(),
        torch._C._get_flash_sdp_enabled(),
        torch._C._get_mem_efficient_sdp_enabled(),
        torch.backends.mha.get_fastpath_enabled(),
    )


def _format_path(path: Path) -> str:
    keys = []
    while path:
        path, key = path
        keys.append(str(key))
    return ".".join(reversed(keys))
