"""The module that `compile_torch` returns."""

import inspect
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, Self
from weakref import WeakSet

import torch
from torch.utils._pytree import tree_map_only

from regal_env._io.files import PathLike
from regal_env.core.errors import whole_number
from regal_env.graph.hardware import Limits
from regal_env.graph.plan import Plan
from regal_env.graph.problem import GraphProblem
from regal_env.runtime.autograd import PendingStep, run_program
from regal_env.runtime.errors import MemoryLimitWarning
from regal_env.runtime.kernels import ones
from regal_env.runtime.measurement import StepMeasurement, measure_step
from regal_env.runtime.planner import Planner
from regal_env.runtime.program import Program
from regal_env.runtime.settings import as_plan
from regal_env.runtime.snapshot import autocast_types
from regal_env.runtime.tracing import Arguments

_SHARED = ("_parameters", "_buffers", "_modules", "_non_persistent_buffers_set")


class PlannedModule(torch.nn.Module):
    """A module that computes what a model computes, by following a plan. See `compile_torch`.

    It has the model's own parameters, buffers and submodules under the same names, so an optimizer
    or a checkpoint of either one serves both. Reading or assigning any other public attribute, such
    as `config`, reaches the model's. The model's methods are available only through `module`.

    Attributes:
        module: The original model, which still runs eagerly.
    """

    module: torch.nn.Module

    def __init__(self, _planner: Planner, _example: Arguments) -> None:
        super().__init__()
        model = _planner.model
        vars(self).update({name: vars(model)[name] for name in _SHARED}, module=model)
        self.training = model.training
        self._planner, self._autocast = _planner, autocast_types()
        self._example = _detached(_example)
        self._pending: WeakSet[PendingStep] = WeakSet()

    def __getattr__(self, name: str) -> Any:
        if not self._belongs_to_model(name):
            return super().__getattr__(name)
        value = getattr(self.module, name)
        if inspect.ismethod(value) and value.__self__ is self.module:
            raise AttributeError(
                f"{name} is a method of the original model, and wouldn't follow the plan. Call "
                f"`.module.{name}` to run it eagerly"
            )
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        if self._belongs_to_model(name):
            setattr(self.module, name, value)
        else:
            super().__setattr__(name, value)

    def _belongs_to_model(self, name: str) -> bool:
        is_own = name.startswith("_") or name in vars(self) or hasattr(type(self), name)
        return "module" in vars(self) and not is_own

    def _example_program(self) -> Program:
        if not self._planner.programs:
            with self._example_modes():
                self._planner.program_for(self._example, accumulate=False)
        return self._planner.programs[0]

    @contextmanager
    def _example_modes(self) -> Iterator[None]:
        with ExitStack() as stack:
            if backward := bool(self._planner.settings.backward):
                stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.set_grad_enabled(backward))
            for kind in {*autocast_types(), *self._autocast}:
                dtype = self._autocast.get(kind)
                stack.enter_context(torch.autocast(kind, dtype, enabled=dtype is not None))
            yield

    @property
    def problem(self) -> GraphProblem:
        """The scheduling problem of the example inputs, with its limit resolved to bytes."""
        return self._example_program().problem

    @property
    def plan(self) -> Plan:
        """The plan for the example inputs, which `Plan.save` writes to a file."""
        return self._example_program().plan

    @property
    def plans(self) -> list[tuple[GraphProblem, Plan]]:
        """The problem and the plan of each distinct call so far, starting with the example's."""
        self._example_program()
        return [(program.problem, program.plan) for program in self._planner.programs]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Run the model's forward pass. A call that is unlike all earlier ones is planned first.

        Args:
            *args: The model's positional arguments.
            **kwargs: Its keyword arguments.

        Returns:
            What the model returns.
        """
        self._example_program()
        with torch.set_grad_enabled(
            torch.is_grad_enabled() and bool(self._planner.settings.backward)
        ):
            program, tensors = self._planner.program_for(Arguments(args, kwargs))
            if program.problem.memory_limit is not None and any(
                s.is_waiting for s in self._pending
            ):
                warnings.warn(
                    "an earlier call still holds its activations for a backward pass. The memory "
                    "limit applies to each call separately, so together they may exceed it. Call "
                    "backward first, or use torch.no_grad() for calls that don't need it",
                    MemoryLimitWarning,
                    stacklevel=4,
                )
            outputs, pending = run_program(program, tensors)
        if pending:
            self._pending.add(pending)
        return program.trace.rebuild(outputs, tensors)

    def measure(
        self,
        args: "tuple[Any, ...] | torch.Tensor | None" = None,
        kwargs: Mapping[str, Any] | None = None,
        *,
        repeats: int = 5,
        accumulate: bool = False,
    ) -> StepMeasurement:
        """Run real steps, and compare their time and peak memory with the plan's predictions.

        A step is a forward pass and, if the model was compiled with `backward`, a backward pass.
        Parameters, gradients, buffers and random number generators are left as they were.

        Args:
            args: The positional inputs. If neither these nor `kwargs` are given, the example inputs
                are used, under the autocast setting that they were compiled with.
            kwargs: The keyword inputs.
            repeats: The number of steps whose median time is reported.
            accumulate: Whether to measure a step that adds to existing gradients.

        Returns:
            The predicted and the measured figures.
        """
        whole_number("repeats", repeats)
        self._example_program()
        backward = bool(self._planner.settings.backward)
        is_example = args is None and kwargs is None
        arguments = self._example if is_example else _detached(Arguments.of(args, kwargs))

        def step() -> None:
            program, tensors = self._planner.program_for(arguments, accumulate=accumulate)
            trace = program.trace
            outputs = dict(enumerate(run_program(program, tensors)[0]))
            trace.rebuild(list(outputs.values()), tensors)
            if not program.backward:
                return
            # The edges let the outputs be dropped, if the plan assumes that they are.
            edges: Any = [torch.autograd.graph.get_gradient_edge(outputs[at]) for at in trace.seeds]
            for index, view in enumerate(trace.outputs):
                if view.value not in program.step.kept_outputs:
                    del outputs[index]
            seeds = [ones(trace.values[value].layout) for value in trace.seeds.values()]
            if accumulate:
                torch.autograd.backward(edges, seeds)
            else:
                torch.autograd.grad(edges, [tensors[leaf] for leaf in trace.gradients], seeds)

        with self._example_modes() if is_example else torch.set_grad_enabled(backward):
            program, tensors = self._planner.program_for(arguments, accumulate=accumulate)
            return measure_step(program, tensors, step, repeats)

    def replan(
        self, *, memory_limit: Limits = None, plan: Plan | PathLike | None = None
    ) -> "PlannedModule":
        """Plan the model for another limit, or follow another plan, without tracing or timing it.

        Args:
            memory_limit: The new limit, as in `compile_torch`. None means the limit that `plan`
                records, or no limit.
            plan: A plan for the ops of `problem`, or its file. By default the agent finds one.

        Returns:
            A new module with the same devices, agent and op costs. This one is unchanged.
        """
        settings = replace(self._planner.settings, memory_limit=memory_limit, plan=as_plan(plan))
        with self._example_modes():
            other = PlannedModule(self._planner.with_settings(settings), self._example)
        other._example_program()
        return other

    def train(self, mode: bool = True) -> Self:
        """Set the training mode of the model, as `torch.nn.Module.train` does.

        Args:
            mode: True for training, and False for evaluation.

        Returns:
            This module.
        """
        self.module.train(mode)
        self.training = mode
        return self

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """Return the model's own state, with the keys that it has without a plan.

        Args:
            *args: The arguments of `torch.nn.Module.state_dict`.
            **kwargs: Its keyword arguments.

        Returns:
            The model's `state_dict()`.
        """
        return self.module.state_dict(*args, **kwargs)

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """Load a state into the model.

        Args:
            *args: The arguments of `torch.nn.Module.load_state_dict`.
            **kwargs: Its keyword arguments.

        Returns:
            The missing and the unexpected keys.
        """
        return self.module.load_state_dict(*args, **kwargs)

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        self.module._apply(*args, **kwargs)  # type: ignore[no-untyped-call]
        return self

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the threads and the traces. A copy plans itself again when it is first used."""
        planner = Planner(self.module, self._planner.settings)
        return vars(self) | {"_planner": planner, "_pending": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"_pending": WeakSet()})  # type: ignore[no-untyped-call]


def _detached(arguments: Arguments) -> Arguments:
    """Return arguments that hold no autograd history, and whose gradients aren't the caller's."""
    leaves: dict[int, torch.Tensor] = {}

    def detach(tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.requires_grad or isinstance(tensor, torch.nn.Parameter):
            return tensor
        return leaves.setdefault(id(tensor), tensor.detach().requires_grad_())

    return Arguments(*tree_map_only(torch.Tensor, detach, tuple(arguments)))
