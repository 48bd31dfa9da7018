"""`regal-env evaluate`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument

from regal_env.cli import flags
from regal_env.cli.output import announcing_compilation, format_result, say
from regal_env.core.errors import InputError


def command(
    graph: flags.GraphFile,
    plan_file: Annotated[Path, Argument(metavar="PLAN", help="A plan's JSON file.")],
    devices: flags.Devices = None,
    memory_limit: flags.MemoryLimit = None,
    bandwidth: flags.Bandwidth = None,
    latency: flags.Latency = None,
    transfers: flags.Transfers = None,
    plot: flags.Plot = None,
    as_json: flags.Json = False,
) -> str:
    """Check a plan and cost it.

    Hardware that no flag sets is the plan's own, if it records any.
    """
    from regal_env.graph.plan_file import load_plan
    from regal_env.graph.problem import GraphProblem

    flags.check_image(plot, graph, plan_file)
    plan = load_plan(plan_file)
    settings = (asdict(plan.hardware) if plan.hardware else {}) | flags.given(
        devices=devices,
        memory_limit=memory_limit,
        bandwidth=bandwidth,
        latency=latency,
        transfers=transfers,
    )
    with announcing_compilation():
        problem = GraphProblem(graph, **settings)
        if plan.graph_digest not in (None, problem.graph.digest):
            say(f"warning: {plan_file} was made for another graph, or other costs, than {graph}")
        try:
            outcome = problem.evaluate(plan)
        except InputError as error:
            raise InputError(f"{plan_file}: {error}") from None
    if plot:
        from regal_env.graph.plot import save_plot

        save_plot(problem, plan, plot)
    costs = {name: outcome.details[name] for name in ("runtime", "peak_memory")}
    return format_result(
        costs | {"feasible": outcome.feasible} | asdict(problem.hardware), as_json=as_json
    )
