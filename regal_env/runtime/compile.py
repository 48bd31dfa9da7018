"""The entry point that makes a PyTorch model follow a plan."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from regal_env._io.files import PathLike
from regal_env.core.agent import SearchFunction
from regal_env.core.errors import InputError, require_extra
from regal_env.graph.hardware import Limits
from regal_env.graph.importers.costs import Costs
from regal_env.graph.plan import Plan
from regal_env.runtime.settings import CompileSettings, as_plan

if TYPE_CHECKING:
    import torch

    from regal_env.runtime.module import PlannedModule


def compile_torch(
    model: "torch.nn.Module",
    args: "tuple[Any, ...] | torch.Tensor" = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    backward: bool | Literal["all"] = False,
    memory_limit: Limits = None,
    devices: "int | str | torch.device | Sequence[str | torch.device] | None" = None,
    keep_outputs: bool = True,
    plan: Plan | PathLike | None = None,
    agent: str | SearchFunction = "auto",
    max_seconds: float | None = None,
    budget: int | None = None,
    seed: int = 0,
    agent_options: Mapping[str, Any] | None = None,
    costs: Costs = "timed",
) -> "PlannedModule":
    """Plan a PyTorch model's step for a memory limit or several devices, and run it by that plan.

    The model is traced, its kernels are measured, and an agent chooses the order of the ops, their
    devices, and which of them to recompute. The result is used like the model, and shares its
    parameters. A call with other shapes, modes or non-tensor arguments is planned when it first
    occurs. Compiling doesn't modify the model. This function needs the `torch` extra.

    Args:
        model: The model, on a CPU or a CUDA device.
        args: The positional example inputs, or a single tensor.
        kwargs: The keyword example inputs.
        backward: Whether the outputs can be differentiated. If the first differentiable output has
            one element, only the outputs with one element are losses. `"all"` lets every output
            receive a gradient. With False, every call runs as if under `torch.no_grad()`.
        memory_limit: The most memory that a step may use on each device, including parameters,
            inputs, gradients and outputs: bytes, a string such as `"2GiB"`, or a list with an entry
            per device. `"50%"` is the parameters, buffers and inputs, plus half of what else the
            example needs without recomputation.
        devices: A number of devices or a list of torch devices, of the model's type. Each CPU
            device is a worker thread. The default is the model's device, or the devices of `plan`.
        keep_outputs: Whether the plan leaves room for the caller to hold all outputs during the
            backward pass. Pass False if only the loss is held, as in `model(x).loss.backward()`.
        plan: A plan for the example inputs to follow instead of searching, or its file. Its
            recorded memory limit is the default.
        agent: The agent that searches for plans, as in `solve`.
        max_seconds: The agent's time for each plan. The default is 3, unless `budget` is given.
        budget: The number of plans that the agent may evaluate in each search.
        seed: The seed of the agent's random number generator.
        agent_options: Keyword arguments for the agent.
        costs: `"timed"` to measure each op's time during three real steps, or a `Roofline` to
            estimate it, which is reproducible.

    Returns:
        A `torch.nn.Module` with the attributes `problem` and `plan`, and the method `measure`.

    Raises:
        InputError: The model does something that can't be traced, no plan fits the limit, or an
            argument is invalid. The message gives the cause.
        MissingExtraError: The `torch` extra isn't installed.

    Examples:
        >>> import torch
        >>> from regal_env import compile_torch
        >>> layers = [torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.GELU()) for _ in range(8)]
        >>> model, batch = torch.nn.Sequential(*layers), torch.randn(1024, 8)
        >>> fitted = compile_torch(model, batch, backward=True, memory_limit="60%", max_seconds=0.2)
        >>> fitted(batch).sum().backward()
        >>> fitted.plan.recomputes, fitted.measure().measured_peak <= fitted.problem.memory_limit
        (True, True)
    """
    require_extra("compile_torch", "torch", "torch")
    import torch

    from regal_env.runtime.module import PlannedModule
    from regal_env.runtime.planner import Planner
    from regal_env.runtime.tracing import Arguments

    if isinstance(model, PlannedModule):
        raise InputError("the model is already compiled. Call its `replan`, or pass its `module`")
    if not isinstance(model, torch.nn.Module):
        raise InputError(f"compile_torch takes a torch.nn.Module, not {type(model).__name__}")
    if any(isinstance(module, torch.jit.ScriptModule) for module in model.modules()):
        raise InputError("a ScriptModule can't be traced. Pass the original torch.nn.Module")
    settings = CompileSettings(
        backward,
        memory_limit,
        devices,
        keep_outputs,
        as_plan(plan),
        agent,
        max_seconds,
        budget,
        seed,
        dict(agent_options or {}),
        costs,
    )
    fitted = PlannedModule(Planner(model, settings), Arguments.of(args, kwargs))
    _ = fitted.plan
    return fitted
