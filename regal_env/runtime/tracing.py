"""Tracing one call of a model, and refusing a model whose behavior a trace can't reproduce.

The model's own Python code runs on fake tensors, with autograd and autocast active, so the trace
has the kernels that eager PyTorch runs and needs none of the step's memory.
"""

import copy
import gc
import inspect
import traceback
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_unflatten

from regal_env.core.errors import InputError
from regal_env.graph.importers.builder import unique_names
from regal_env.graph.importers.torch.autograd import new_autograd_nodes
from regal_env.graph.importers.torch.effects import tensors_in
from regal_env.graph.importers.torch.export import held_tensors, is_object
from regal_env.runtime.devices import DevicePool, start_worker
from regal_env.runtime.layouts import Layout
from regal_env.runtime.probing import Probe
from regal_env.runtime.recorder import CallRecorder
from regal_env.runtime.snapshot import Snapshot, differing_names
from regal_env.runtime.trace import Trace, View

_HOOK_TABLES = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
# These libraries' hooks return nothing, but pass their results on within the call.
_TRUSTED_HOOKS = ("torch.", "transformers.")
_LIBRARY_FOLDERS = (Path(torch.__file__).parent, Path(__file__).parent.parent)
# Advice for refusals whose cause lies inside PyTorch, by a part of the error's message.
_ADVICE = {
    "_nested_tensor_from_mask": "Create the TransformerEncoder with enable_nested_tensor=False",
    "a leaf Variable that requires grad": "If this is an input, let the model modify a clone of it",
}

Differentiated = Literal["losses", "outputs", "all"]
"""Which outputs get gradients. A first output with one element counts as a loss under `"losses"`,
but under `"outputs"` only if it has no dimensions."""


class Arguments(NamedTuple):
    """The arguments of one call of a model."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @classmethod
    def of(cls, args: Any, kwargs: Mapping[str, Any] | None) -> "Arguments":
        """Return the arguments that a user gave, where a single positional one needs no tuple."""
        if not isinstance(kwargs, Mapping | None):
            raise InputError(
                f"kwargs is a mapping from names to inputs, not {type(kwargs).__name__}"
            )
        if not isinstance(args, tuple | list):
            args = () if args is None else (args,)
        return cls(tuple(args), dict(kwargs or {}))

    def named(self) -> dict[str, Any]:
        """Return the arguments by name. A positional argument is named after its position."""
        positional = {f"input{position}": value for position, value in enumerate(self.args)}
        return positional | dict(sorted(self.kwargs.items()))


def home_device(tensors: Sequence[torch.Tensor]) -> torch.device:
    """Return the device of a model and its inputs. A model on a GPU may have CPU tensors too."""
    devices = {tensor.device for tensor in tensors} - {torch.device("cpu")}
    if len(devices) > 1:
        names = " and ".join(sorted(map(str, devices)))
        raise InputError(f"the model and its inputs must be on one device, but are on {names}")
    return devices.pop() if devices else torch.device("cpu")


def trace_model(
    model: torch.nn.Module,
    arguments: Arguments,
    pool: DevicePool,
    probes: dict[Hashable, Probe],
    differentiated: Differentiated,
) -> Trace:
    """Record a call of a model and, if gradients are enabled, its backward pass.

    The model's tensors, their gradients and all random number generators are left as they were. An
    attribute that the model sets only in its first call is set, as it would be by an eager call.

    Args:
        model: The model.
        arguments: Its arguments.
        pool: The devices that will run the trace.
        probes: The results of running calls alone, by signature. New ones are added.
        differentiated: The outputs to differentiate.

    Returns:
        The trace.

    Raises:
        InputError: If the model fails, or does something that a trace can't reproduce.
    """
    snapshot = Snapshot(model, arguments.named())
    name, device = type(model).__name__, home_device(snapshot.tensors)
    saved = [(container, _contents(container)) for container in snapshot.containers]
    backward = torch.is_grad_enabled()
    changed: list[str] = []
    tensors = dict(zip(unique_names(snapshot.names), snapshot.tensors, strict=True))

    def record() -> tuple[Trace, list[str]]:
        split = len(pool.devices) > 1
        trace = Trace(name, device)
        recorder = CallRecorder(trace, tensors, probes, worker, split_convolutions=split)
        try:
            changed = _record(model, arguments, recorder, differentiated)
            _check_nothing_escaped(recorder)
        except Exception as error:
            raise recorder.refusal or error from error.__cause__
        finally:
            recorder.generators.restore()
        return trace, changed

    try:
        with (
            start_worker(device, pool.threads) as worker,
            torch.inference_mode(False),
            torch.set_grad_enabled(backward),
            # Dynamo never again compiles a function that it first meets under a dispatch mode.
            torch.compiler.set_stance("force_eager"),
        ):
            trace, changed = record()
            if changed:
                second, changed_again = record()
                if changed_again or _signatures(second) != _signatures(trace):
                    raise _changes_state(changed_again or changed)
    except Exception as error:  # The model's own code runs here, and may raise anything.
        changed = []
        raise InputError(f"{name} can't be traced: {_describe(error)}") from error
    finally:
        if not changed:
            for container, original in saved:
                _restore(container, original)
    return trace


def _signatures(trace: Trace) -> list[Any]:
    return [(call.signature, call.reads) for call in trace.calls]


def _changes_state(names: list[str]) -> InputError:
    return InputError(
        f"it changes {', '.join(names[:3])}, but a plan replays only tensor operations. Keep state "
        "in a buffer and update it in place. If this is a cache that the first call fills, call "
        "the model once before compiling it"
    )


def _record(
    model: torch.nn.Module, real: Arguments, recorder: CallRecorder, differentiated: Differentiated
) -> list[str]:
    """Run the model on fake tensors, and return the names of the attributes that it changed."""
    trace, original = recorder.trace, Snapshot(model, real.named())
    pairs = list(zip(original.tensors, recorder.fakes, strict=True))
    fake_of = {id(tensor): fake for tensor, fake in pairs}
    arguments = Arguments(*_substitute(real, fake_of))
    _replace_items(original.containers, fake_of)
    hook_of, idle_hooks = _watch_hooks(model, trace)
    before = Snapshot(model, arguments.named())
    try:
        with _naming_scopes(model, recorder), recorder:
            returned = model(*arguments.args, **arguments.kwargs)
    finally:
        torch.clear_autocast_cache()
    recorder.generators.check()
    outputs = _record_outputs(returned, recorder)
    if any(trace.requires_grad):
        _record_backward(outputs, _differentiated(returned, outputs, differentiated), recorder)
    if recorder.refusal:
        raise recorder.refusal
    recorder.generators.check()
    after = Snapshot(model, arguments.named())
    replaced = differing_names(before.identities, after.identities) + [
        trace.externals[value]
        for value, fake in enumerate(recorder.fakes)
        if recorder.view_of(fake) != View(value, trace.values[value].layout)
    ]
    if attached := [
        trace.externals[value]
        for value, (tensor, fake) in enumerate(pairs)
        if fake.requires_grad and not tensor.requires_grad
    ]:
        raise InputError(
            f"it makes {attached[0]} require a gradient, as an in-place operation with a parameter "
            "does. Let the model modify a clone of it, or update it under torch.no_grad()"
        )
    if replaced:
        raise _changes_state(replaced)
    if idle_hooks:
        raise InputError(
            f"{idle_hooks[0]} doesn't return or modify a tensor, so it exists for a side effect, "
            "which a plan wouldn't repeat. Remove it, or register it on the compiled module"
        )
    _replace_items(after.containers, {id(fake): tensor for tensor, fake in pairs} | hook_of)
    return differing_names(before.entries, after.entries)


class _Placeholder(NamedTuple):
    """The position of a returned tensor among the outputs or, if it is one, the externals."""

    is_external: bool
    position: int


def _record_outputs(returned: Any, recorder: CallRecorder) -> list[torch.Tensor]:
    """Add the returned tensors to the trace, with a function that rebuilds the return value."""
    externals = {id(fake): position for position, fake in enumerate(recorder.fakes)}
    leaves, structure = tree_flatten(returned)
    tensors = list(held_tensors(leaves).values())
    outputs = [tensor for tensor in tensors if id(tensor) not in externals]
    placeholders = {id(tensor): _Placeholder(False, at) for at, tensor in enumerate(outputs)} | {
        id(tensor): _Placeholder(True, externals[id(tensor)])
        for tensor in tensors
        if id(tensor) in externals
    }
    template = copy.deepcopy(leaves, dict(placeholders))
    used = list(placeholders.values())

    def rebuild(outputs: Sequence[torch.Tensor], externals: Sequence[torch.Tensor]) -> Any:
        real = {id(p): (externals if p.is_external else outputs)[p.position] for p in used}
        return tree_unflatten(copy.deepcopy(template, real), structure)

    trace = recorder.trace
    trace.outputs, trace.rebuild = list(map(recorder.view_of, outputs)), rebuild
    trace.requires_grad = [t.requires_grad and torch.is_grad_enabled() for t in outputs]
    return outputs


def _differentiated(returned: Any, outputs: list[torch.Tensor], which: Differentiated) -> list[int]:
    """Return the indices of the outputs that gradients will arrive for.

    If the first differentiable output has one element, the outputs with one element are the losses.
    Tensors inside objects, such as a key-value cache, count only if there are no others.
    """
    indices = [index for index, tensor in enumerate(outputs) if tensor.requires_grad]
    if which == "all":
        return indices
    first = outputs[indices[0]]
    if first.numel() == 1 and (which == "losses" or first.dim() == 0):
        return [index for index in indices if outputs[index].numel() == 1]
    direct = set(map(id, tree_leaves(returned)))
    return [index for index in indices if id(outputs[index]) in direct] or indices


def _record_backward(
    outputs: list[torch.Tensor], chosen: list[int], recorder: CallRecorder
) -> None:
    trace, seeds = recorder.trace, []
    for index in chosen:
        layout = Layout.of(outputs[index]).dense()
        seeds.append(recorder.new_tensor(layout, layout.extent))
        trace.seeds[index] = recorder.view_of(seeds[-1]).value
    leaves = {value: fake for value, fake in enumerate(recorder.fakes) if fake.requires_grad}
    recorder.scope, recorder.in_backward = "backward", True
    with (
        torch.autocast("cpu", enabled=False),
        torch.autocast(trace.device.type, enabled=False),
        recorder,
    ):
        losses = [outputs[index] for index in chosen]
        gradients = torch.autograd.grad(losses, list(leaves.values()), seeds, allow_unused=True)
    found = {value: g for value, g in zip(leaves, gradients, strict=True) if g is not None}
    uses = Counter(recorder.view_of(gradient).value for gradient in found.values())
    uses.update({*trace.externals, *range(max(trace.seeds.values()) + 1)})  # These existed before.
    for value, gradient in found.items():
        # Autograd adopts a gradient as `.grad` only if it has the parameter's strides. Making the
        # copy here puts it in the plan, and also gives each gradient a storage of its own.
        view, wanted = recorder.view_of(gradient), trace.values[value].layout.dense()
        is_whole = trace.values[view.value].size == wanted.extent
        if uses[view.value] > 1 or not (is_whole and view.layout.has_strides(wanted.strides)):
            recorder.scope = f"{trace.externals[value]}.grad"
            with torch.no_grad(), recorder:
                gradient = torch.empty_like(leaves[value]).copy_(gradient)
        trace.gradients[value] = recorder.view_of(gradient)


def _substitute(arguments: Arguments, fake_of: dict[int, torch.Tensor]) -> Any:
    """Return a copy of the arguments with fake tensors in place of the real ones."""
    memo: dict[int, Any] = dict(fake_of)

    def replace(leaf: Any) -> Any:
        holds_tensors = is_object(leaf) and not isinstance(leaf, torch.nn.Module)
        if holds_tensors and not inspect.isroutine(leaf):
            return copy.deepcopy(leaf, memo)
        return fake_of.get(id(leaf), leaf)

    return tree_map(replace, tuple(arguments))


def _contents(container: Any) -> dict[Any, Any]:
    return dict(container if isinstance(container, dict) else enumerate(container))


def _replace_items(containers: list[Any], replacements: Mapping[int, Any]) -> None:
    """Replace the items of lists and dictionaries whose `id` is in `replacements`."""
    for container in containers:
        for key, value in _contents(container).items():
            if id(value) in replacements:
                container[key] = replacements[id(value)]


def _restore(container: Any, contents: dict[Any, Any]) -> None:
    if isinstance(container, list):
        container[:] = contents.values()
        return
    for key in container.keys() - contents.keys():
        del container[key]
    for key, value in contents.items():
        if key not in container or container[key] is not value:
            container[key] = value


def _watch_hooks(model: torch.nn.Module, trace: Trace) -> tuple[dict[int, Any], list[str]]:
    """Wrap the model's hooks.

    Returns:
        Each hook by the `id` of its wrapper, and a list that collects a description of each hook
        that runs without affecting a tensor.
    """
    hook_of: dict[int, Any] = {}
    idle: list[str] = []

    def watched(hook: Callable[..., Any], description: str) -> Callable[..., Any]:
        def run(*args: Any, **kwargs: Any) -> Any:
            start = len(trace.calls)
            result = hook(*args, **kwargs)
            if result is None and not any(c.overwrites or c.updates for c in trace.calls[start:]):
                idle.append(description)
            return result

        return run

    for path, module in model.named_modules():
        for table in (getattr(module, name) for name in _HOOK_TABLES):
            for key, hook in table.items():
                if not (getattr(hook, "__module__", None) or "").startswith(_TRUSTED_HOOKS):
                    name = getattr(hook, "__name__", type(hook).__name__)
                    table[key] = watched(hook, f"the hook {name} on {path or 'the model'}")
                    hook_of[id(table[key])] = hook
    return hook_of, idle


@contextmanager
def _naming_scopes(model: torch.nn.Module, recorder: CallRecorder) -> Iterator[None]:
    """Keep `recorder.scope` at the running submodule, in this pass and in its backward pass."""
    paths = {id(module): path for path, module in model.named_modules()}
    stack: list[str] = [""]
    labelled: set[Any] = set()

    def label(tensors: Any) -> None:
        scope = f"{stack[-1]}.backward".lstrip(".")
        for node in new_autograd_nodes(tensors_in(tensors), labelled):
            node.register_prehook(lambda _: setattr(recorder, "scope", scope))

    def enter(module: torch.nn.Module, args: Any) -> None:
        if id(module) in paths:
            label(args)
            stack.append(paths[id(module)])
            recorder.scope = stack[-1]

    def leave(module: torch.nn.Module, args: Any, output: Any) -> None:
        if id(module) in paths:
            label(output)
            stack.pop()
            recorder.scope = stack[-1]

    with register_module_forward_pre_hook(enter), register_module_forward_hook(leave):
        yield
    labelled.clear()


def _check_nothing_escaped(recorder: CallRecorder) -> None:
    if recorder.surviving_values():
        gc.collect()
    if escaped := set(recorder.surviving_values()):
        calls = (call.name for call in recorder.trace.calls if escaped.intersection(call.writes))
        raise InputError(
            f"it stores {next((f'the result of {name}' for name in calls), 'a gradient')} outside "
            "the model's return value, as a hook that collects activations does, and a plan "
            "wouldn't repeat that. Return the tensor instead"
        )


def _describe(error: BaseException) -> str:
    """Return an error's message, with the innermost line of the model's code that led to it."""
    message = str(error).strip().partition("\n")[0]
    if not isinstance(error, InputError):
        message = f"{type(error).__name__}: {message}"
    for cause, advice in _ADVICE.items():
        if cause in message:
            message = f"{message.rstrip('.')}. {advice}"
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = Path(frame.filename)
        is_library = any(map(path.is_relative_to, _LIBRARY_FOLDERS)) or "concurrent" in path.parts
        if not is_library:
            return f"{message} ({path.name}, line {frame.lineno}: {frame.line})"
    return message
