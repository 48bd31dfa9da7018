"""`regal-env measure`."""

import inspect
import time
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from regal_env.cli import flags, graph_flags, output_files
from regal_env.cli.printing import OutputNotSaved, announcing_compilation, format_result
from regal_env.core.errors import InputError, require_extra, whole_number
from regal_env.core.registry import Registry


@flags.flag_groups(exports=graph_flags.PlanExports)
def command(
    *,
    model: Annotated[
        str,
        Argument(
            metavar="MODEL",
            help="module:callable, which returns a PyTorch model and its example inputs.",
        ),
    ],
    backward: Annotated[bool, Option("--backward", help="Include the backward pass.")] = False,
    memory_limit: Annotated[
        str | None, Option(help="Per device: bytes, a size such as 16GiB, or 50%. [default: none]")
    ] = None,
    devices: Annotated[
        str | None, Option(help="A number of devices, or a list such as cpu,cpu. [default: 1]")
    ] = None,
    keep_outputs: Annotated[
        bool, Option(help="Whether all outputs, or only the loss, are held during backward.")
    ] = True,
    plan: Annotated[Path | None, Option(help="Follow this plan instead of searching.")] = None,
    agent: Annotated[
        str, Option(help="A name from `regal-env list`, or module:callable.")
    ] = "auto",
    max_seconds: Annotated[float | None, Option(help="The agent's time. [default: 3]")] = None,
    budget: Annotated[int | None, Option(help="The evaluations that a search may use.")] = None,
    seed: flags.Seed = 0,
    option: flags.AgentOptions = None,
    repeats: Annotated[int, Option(help="The number of steps to time.")] = 5,
    out: Annotated[Path | None, Option(help="Write the plan to this JSON file.")] = None,
    exports: graph_flags.PlanExports,
    as_json: flags.Json = False,
) -> str:
    """Run a plan on a PyTorch model, and compare its predicted and measured time and memory."""
    from regal_env.runtime.compile import compile_torch

    require_extra("regal-env measure", "torch", "torch")
    whole_number("--repeats", repeats)
    output_files.check_output(out, output_files.PLAN, plan)
    exports.check(out, plan)
    agent_options = flags.parse_agent_options(option)
    module, args, kwargs = _load_example(model)
    start = time.perf_counter()
    with announcing_compilation():
        fitted = compile_torch(
            module,
            args,
            kwargs,
            backward=backward,
            memory_limit=memory_limit,
            devices=int(devices) if devices and devices.isdecimal() else devices,
            keep_outputs=keep_outputs,
            plan=plan,
            agent=agent,
            max_seconds=max_seconds,
            budget=budget,
            seed=seed,
            agent_options=agent_options,
        )
    planning_seconds = time.perf_counter() - start
    step, problem = fitted.measure(repeats=repeats), fitted.problem
    details = problem.evaluate(fitted.plan).details
    facts = {
        "ops": len(problem.graph.ops),
        "recomputed_ops": details.get("recomputed_ops", 0),
        "baseline_peak": problem.baseline_peak,
        "planning_seconds": planning_seconds,
    }
    if as_json:
        text = format_result(asdict(step) | facts, as_json=True)
    else:
        facts["baseline_peak"] = f"{problem.baseline_peak / 2**20:,.2f} MiB"
        text = f"{step}\n\n{format_result(facts, as_json=False)}"
    plan_saved = output_files.try_to_write(out, fitted.plan.save)
    if not (exports.save(problem, fitted.plan) and plan_saved):
        raise OutputNotSaved(text)
    return text


def _load_example(name: str) -> tuple[Any, Any, Any]:
    """Call the function that MODEL names, and return its model, `args` and `kwargs`."""
    expected = "a function without arguments that returns a model and its inputs"
    if ":" not in name:
        raise InputError(f"MODEL is written module:callable, and names {expected}; not {name!r}")
    function = Registry("model", "regal_env.models").find(name)
    try:
        inspect.signature(function).bind()
    except TypeError as error:
        raise InputError(f"{name} must be {expected}: {error}") from None
    match function():
        case (model, Mapping() as kwargs):
            return model, (), kwargs
        case (model, args):
            return model, args, None
        case (model, args, kwargs):
            return model, args, kwargs
    raise InputError(f"{name} must return (model, args), (model, kwargs) or (model, args, kwargs)")
