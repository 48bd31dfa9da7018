"""The detection of the parts of a model's backward pass that `torch.export` discards.

An exported program contains only forward ops, and differentiating it applies PyTorch's built-in
derivative formulas. Any customization of autograd in the model is lost.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any
from unittest.mock import patch

import torch
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import disable_saved_tensors_hooks
from torch.overrides import TorchFunctionMode

from regal_env.graph.importers.torch.effects import tensors_in

# PyTorch differentiates custom ops and `cond` with Functions too, and those survive the export.
_EXPORTED_FUNCTIONS = ("GeneratedBackwardFor", "CondAutogradOp")
_HOOK_METHODS = (torch.Tensor.register_hook, torch.Tensor.register_post_accumulate_grad_hook)
_HOOK_ATTRIBUTES = ("_backward_hooks", "_backward_pre_hooks", "_post_accumulate_grad_hooks")
GRADIENT_HOOKS_WARNING = "torch.export discards gradient hooks, so the graph lacks their ops"


def has_gradient_hooks(owners: Iterable[object]) -> bool:
    """Return whether a backward hook is registered on any of these tensors or modules."""
    return any(getattr(owner, name, None) for owner in owners for name in _HOOK_ATTRIBUTES)


def new_autograd_nodes(tree: Any, seen: set[Any]) -> Iterator[Any]:
    """Yield the tensors' upstream autograd nodes that aren't in `seen`, and add them to it."""
    pending = [tensor.grad_fn for tensor in tensors_in(tree)]
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            yield node
            pending += [earlier for earlier, _ in node.next_functions]


class AutogradMonitor(TorchFunctionMode):
    """A function mode that detects checkpointing, custom autograd Functions and gradient hooks."""

    def __init__(self) -> None:
        super().__init__()
        self._has_saved_tensor_hooks = False
        self._has_gradient_hooks = False
        self._functions: set[str] = set()

    @contextmanager
    def watching(self, model: torch.nn.Module) -> Iterator[None]:
        """Activate this mode inside the model's `forward`, to see calls before export does."""
        forward = model.forward
        self._has_gradient_hooks |= has_gradient_hooks(model.modules())

        @wraps(forward)
        def watched(*args: Any, **kwargs: Any) -> Any:
            with self:
                return forward(*args, **kwargs)

        with patch.object(model, "forward", watched):
            yield

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not torch.compiler.is_dynamo_compiling():  # Dynamo traces this method inside a cond.
            self._has_gradient_hooks |= func in _HOOK_METHODS
            self._has_saved_tensor_hooks |= _saved_tensor_hooks_are_active()
            if func is torch._C._set_grad_enabled and _inside_custom_function():
                # Export would record that gradients are turned off here, but not that autograd
                # turns them on again afterwards, and so the rest of the model would have none.
                with torch._C.DisableTorchFunction():
                    return func(*args)
        return func(*args, **(kwargs or {}))

    def inspect(self, outputs: Any) -> None:
        """Find the custom Functions that the outputs' gradients would pass through."""
        self._functions.update(
            type(node).__name__.removesuffix("Backward")
            for node in new_autograd_nodes(outputs, set())
            if isinstance(node, BackwardCFunction)
            and not type(node).__name__.startswith(_EXPORTED_FUNCTIONS)
        )

    def warnings(self) -> list[str]:
        """Return a message for each way in which the imported backward pass is different."""
        messages = []
        # Non-reentrant checkpointing is built on saved-tensor hooks, and reentrant on a Function.
        if self._has_saved_tensor_hooks or "CheckpointFunction" in self._functions:
            messages.append(
                "torch.export discards activation checkpointing and other saved-tensor hooks. The "
                "graph keeps every activation and recomputes none, so it needs more memory and "
                "less time than the model does"
            )
        if functions := sorted(self._functions - {"CheckpointFunction", "BackwardHookFunction"}):
            messages.append(
                "torch.export discards the backward methods of custom autograd Functions: "
                f"{', '.join(functions)}. The graph differentiates their forward ops instead, so "
                "it may save other tensors or lack gradients. An op that is defined with "
                "torch.library.custom_op and register_autograd keeps its backward pass"
            )
        # A module's full backward hooks are also built on a Function.
        if self._has_gradient_hooks or "BackwardHookFunction" in self._functions:
            messages.append(GRADIENT_HOOKS_WARNING)
        return messages


def _inside_custom_function() -> bool:
    """Return whether a custom Function's `forward` is running, which disables forward-mode AD."""
    return not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())


def _saved_tensor_hooks_are_active() -> bool:
    """Return whether saved-tensor hooks are active.

    PyTorch has no public query for this, but it refuses to disable hooks that are in use.
    """
    try:
        with disable_saved_tensors_hooks("saved-tensor hooks are in use"):
            return False
    except RuntimeError:
        return True
