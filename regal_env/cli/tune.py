"""`regal-env tune`."""

from typing import Annotated

from typer import Argument, Option

from regal_env.cli import flags
from regal_env.cli.output import format_result, say
from regal_env.cli.search import Search, describe_run


def command(
    kernel: Annotated[str, Argument(help="A name from `regal-env list`, or module:callable.")],
    size: flags.Size = None,
    device: flags.Device = None,
    agent: flags.AgentName = None,
    budget: flags.Budget = 40,
    seed: flags.Seed = 0,
    repeats: Annotated[int | None, Option(help="Timed launches of each. [default: 5]")] = None,
    timeout: Annotated[
        float | None, Option(help="Seconds allowed for each configuration. [default: 120]")
    ] = None,
    option: flags.AgentOptions = None,
    policy: flags.Policy = None,
    as_json: flags.Json = False,
) -> str:
    """Search for a kernel's fastest configuration, by timing it on an OpenCL device."""
    from regal_env.tuning.problem import KernelProblem

    search = Search.from_flags(agent, budget, seed, option, policy)
    settings = flags.given(
        size=flags.parse_size(size), device=device, repeats=repeats, timeout=timeout
    )
    with KernelProblem(kernel, **settings) as problem:
        say(f"Tuning {kernel} on {problem.device}")
        result = search.run(problem)
        # Timings drift, so the reference is timed right after the winner's fresh timing.
        reference = problem.evaluate(problem.reference)
    comparable = result.feasible and reference.feasible
    found = {
        "config": result.solution,
        "time_ms": result.cost,
        "reference_time_ms": reference.cost,
        "speedup": reference.cost / result.cost if comparable else None,
        **result.details,
    }
    return format_result(found | describe_run(result), as_json=as_json)
