"""The execution of an exported program under the op recorder, on fake tensors where possible."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch._ops import HigherOrderOperator
from torch._subclasses import FakeTensorMode
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import GraphModule, Interpreter, Node
from torch.utils._pytree import tree_leaves

from regal_env.core.errors import InputError
from regal_env.graph.graph import Tensor
from regal_env.graph.importers.builder import GraphBuilder
from regal_env.graph.importers.costs import Costs
from regal_env.graph.importers.torch import autograd
from regal_env.graph.importers.torch.effects import tensors_in
from regal_env.graph.importers.torch.export import ExportResult
from regal_env.graph.importers.torch.recorder import OpRecorder

# These only call their body, in another mode of autograd or of precision.
_WRAPPERS = ("wrap_with_set_grad_enabled", "wrap_with_autocast")


def record_program(
    export: ExportResult, *, backward: bool, costs: Costs
) -> tuple[GraphBuilder, list[Tensor]]:
    """Run a program, and return a builder with its ops and the tensors that outlive the call."""
    program, recorder = export.program, OpRecorder(costs)
    recorder.builder.assumptions += export.warnings
    originals = _arguments(program, export.args, export.kwargs)
    if backward and autograd.has_gradient_hooks(originals):
        recorder.builder.assumptions.append(autograd.GRADIENT_HOOKS_WARNING)
    fake_mode = None if _needs_data(program, originals, recorder) else FakeTensorMode()
    with (
        torch.inference_mode(False),
        torch.set_grad_enabled(backward),
        torch.random.fork_rng(devices=[]),
    ):
        values = _working_copies(program, originals, fake_mode)
        for copy, original in zip(tensors_in(values), tensors_in(originals), strict=True):
            recorder.declare_copy(copy, original)
        _declare(program, values, recorder)
        with fake_mode or nullcontext(), recorder:
            results = _ScopedInterpreter(program.graph_module, recorder, set()).run(*values)
            gradients: Sequence[Any] = ()
            if backward:
                gradients = _differentiate(_losses(results, export, recorder), values, recorder)
    outputs = [recorder.graph_tensor(each) for each in tensors_in((results, gradients))]
    return recorder.builder, [*filter(None, outputs), *recorder.updated_state()]


def _arguments(
    program: ExportedProgram, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> list[Any]:
    """Validate the example inputs, and return a value for each placeholder of the program."""
    specs = program.graph_signature.input_specs
    placeholders = [node for node in program.graph.nodes if node.op == "placeholder"]
    expected = {
        node.name: node.meta.get("val")
        for node, spec in zip(placeholders, specs, strict=True)
        if spec.kind == InputKind.USER_INPUT
    }
    if expected and not (args or kwargs):
        args, kwargs = _stored_examples(program, expected)
    # The graph takes keywords in the order that they were exported in.
    keywords = program.call_spec.in_spec.unflatten(list(expected))[1]
    given = tree_leaves((args, [kwargs.get(keyword) for keyword in keywords]))
    if len(given) != len(expected) or set(kwargs) != set(keywords):
        raise InputError(
            f"the program was exported with the inputs {list(expected)}, of which "
            f"{list(keywords)} by keyword, and the example inputs differ"
        )
    for (name, exported), value in zip(expected.items(), given, strict=True):
        if isinstance(exported, torch.Tensor) and not _matches_shape(value, exported):
            raise InputError(
                f"the input {name} was exported with the shape {list(exported.shape)}, "
                f"and its example has {list(getattr(value, 'shape', ()))}"
            )
        if isinstance(exported, int | float | str) and value != exported:
            raise InputError(f"the input {name} was exported as {exported!r}, not {value!r}")
    state, inputs = {**program.state_dict, **program.constants}, iter(given)
    return [state[spec.target] if spec.target else next(inputs) for spec in specs]


def _stored_examples(program: ExportedProgram, expected: dict[str, Any]) -> Any:
    """Return the example inputs that the program was exported with, if its shapes are static."""
    symbolic = [
        f"{name} has the shape {list(value.shape)}"
        for name, value in expected.items()
        if isinstance(value, torch.Tensor) and not all(isinstance(d, int) for d in value.shape)
    ]
    if symbolic:
        raise InputError(
            f"the program has symbolic dimensions: {'; '.join(symbolic)}. Specify them with "
            "example inputs of the size that you want: from_torch(program, args)"
        )
    if program.example_inputs is None:
        raise InputError("the program kept no example inputs; give some: from_torch(program, args)")
    return program.example_inputs


def _matches_shape(value: Any, exported: torch.Tensor) -> bool:
    return (
        isinstance(value, torch.Tensor)
        and value.ndim == exported.ndim
        and all(
            not isinstance(fixed, int) or fixed == size
            for fixed, size in zip(exported.shape, value.shape, strict=True)
        )
    )


def _needs_data(program: ExportedProgram, values: list[Any], recorder: OpRecorder) -> bool:
    """Return whether the program must run on real data, for timing or for data-dependent shapes."""
    deciding = ", ".join(n.name for n in program.graph.nodes if n.meta.get("unbacked_bindings"))
    if deciding:
        reason = f"the sizes after {deciding} depend on the data"
        recorder.builder.assumptions.append(f"{reason}, and are those of the example inputs")
    elif recorder.costs == "timed":
        reason = "ops are timed by running them"
    else:
        return False
    if any(tensor.is_meta for tensor in tensors_in(values)):
        raise InputError(f"{reason}, so the model and its inputs can't be on the meta device")
    return True


def _working_copies(
    program: ExportedProgram, values: list[Any], fake_mode: FakeTensorMode | None
) -> list[Any]:
    """Return copies of the arguments, so that the user's tensors get no updates or gradients."""
    copies: dict[int, torch.Tensor] = {}
    for spec, value in zip(program.graph_signature.input_specs, values, strict=True):
        if not isinstance(value, torch.Tensor) or id(value) in copies:
            continue
        # Unlike `detach`, `data` has a version counter of its own.
        copy = fake_mode.from_tensor(value.detach()) if fake_mode else value.data
        # Other tensors may be modified, or be slices of a larger storage.
        if spec.kind != InputKind.PARAMETER:
            copy = copy.clone()
        copies[id(value)] = copy.requires_grad_(value.requires_grad)
    return [copies.get(id(value), value) for value in values]


def _declare(program: ExportedProgram, values: list[Any], recorder: OpRecorder) -> None:
    """Register the program's inputs, parameters and buffers with the recorder."""
    for spec, value in zip(program.graph_signature.input_specs, values, strict=True):
        if not isinstance(value, torch.Tensor):
            continue
        if spec.kind == InputKind.USER_INPUT:
            recorder.declare_input(spec.arg.name, value)
        else:
            recorder.declare_weight(str(spec.target), value)
        if spec.kind == InputKind.PARAMETER:  # It takes up memory whether it is read or not.
            recorder.graph_tensor(value)


def _losses(results: Any, export: ExportResult, recorder: OpRecorder) -> list[torch.Tensor]:
    """Return the outputs to differentiate.

    If the first differentiable output has one element, it is the loss, even inside an object.
    Otherwise the tensors inside objects, such as a cache, are used only if there are no others.
    """
    pairs = zip(export.program.graph_signature.output_specs, results, strict=True)
    outputs = [result for spec, result in pairs if spec.kind == OutputKind.USER_OUTPUT]
    returned = _differentiable([outputs[index] for index in export.return_order])
    losses = _differentiable(outputs[: export.direct_outputs]) or _differentiable(outputs)
    if not losses:
        problem = "backward=True, but no output depends on a tensor that requires grad"
        raise InputError(". ".join([problem, *export.warnings]))
    for first in (*returned[:1], losses[0]):
        if first.numel() == 1:
            return [first]
    if any(t.numel() == 1 and all(t is not loss for loss in losses) for t in returned):
        recorder.builder.assumptions.append(
            "a scalar in a returned object isn't differentiated. If it is the loss, return it first"
        )
    return losses


def _differentiable(tree: Any) -> list[torch.Tensor]:
    return [tensor for tensor in tensors_in(tree) if tensor.requires_grad]


def _differentiate(
    losses: list[torch.Tensor], values: list[Any], recorder: OpRecorder
) -> Sequence[Any]:
    """Record the backward pass, and return the gradients of the `values` that require one."""
    recorder.scope, recorder.in_backward = "backward", True
    seeds = []
    for loss in losses:
        with recorder.builder.after(recorder.graph_tensor(loss)):
            seeds.append(torch.ones_like(loss))
    leaves = {id(tensor): tensor for tensor in _differentiable(values)}
    return torch.autograd.grad(losses, list(leaves.values()), seeds, allow_unused=True)


class _ScopedInterpreter(Interpreter):
    """An FX interpreter that tells the recorder which submodule each node belongs to."""

    def __init__(self, module: GraphModule, recorder: OpRecorder, labelled: set[Any]) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self.outer_scope = recorder.scope
        self.recorder = recorder
        self.labelled = labelled
        """The autograd nodes that already have a hook to set the recorder's scope."""

    def run_node(self, n: Node) -> Any:
        if n.op != "call_function":
            return super().run_node(n)
        modules = [path for path, _ in n.meta.get("nn_module_stack", {}).values()]
        scope = self.recorder.scope = modules[-1] if modules and modules[-1] else self.outer_scope
        with _unfused_lstm() if n.target is torch.ops.aten.lstm.input else nullcontext():
            result = super().run_node(n)
        self._label_backward(result, f"{scope}.backward".lstrip("."))
        return result

    def get_attr(self, target: Any, args: Any, kwargs: Any) -> Any:
        found = super().get_attr(target, args, kwargs)
        if isinstance(found, GraphModule):
            return lambda *operands: _ScopedInterpreter(found, self.recorder, self.labelled).run(
                *operands
            )
        return found

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if target is torch.ops.aten.dropout.default and args[2] and 0 < args[1] < 1:
            # Use one kernel with a byte mask, as a GPU does. The CPU version takes three kernels
            # and a float mask.
            return torch.native_dropout(*args)[0]
        if not isinstance(target, HigherOrderOperator) or target.__name__ in _WRAPPERS:
            return super().call_function(target, args, kwargs)
        place = f" in {self.recorder.scope}" if self.recorder.scope else ""
        if target.__name__ != "cond":
            raise InputError(
                f"{target.__name__}{place} can't be imported: of PyTorch's higher-order ops only "
                "cond can. Write it with plain ops and Python loops, which torch.export unrolls"
            )
        return self._cond(f"cond{place}", *args)

    def _cond(
        self,
        name: str,
        condition: Any,
        if_true: Callable[..., Any],
        if_false: Callable[..., Any],
        operands: Sequence[Any],
    ) -> Any:
        if not isinstance(condition, torch.Tensor):
            return (if_true if condition else if_false)(*operands)
        return self.recorder.costlier_branch(name, condition, (if_true, if_false), operands)

    def _label_backward(self, result: Any, scope: str) -> None:
        for node in autograd.new_autograd_nodes(result, self.labelled):
            node.register_prehook(lambda _: setattr(self.recorder, "scope", scope))


@contextmanager
def _unfused_lstm() -> Iterator[None]:
    """Disable oneDNN, whose fused LSTM op has a workspace of unknown size until it has run."""
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        yield
