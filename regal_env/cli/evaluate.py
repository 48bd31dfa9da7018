"""`regal-env evaluate`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument

from regal_env.cli import flags, graph_flags
from regal_env.cli.printing import NotSaved, announcing_compilation, format_result, say
from regal_env.core.errors import naming


def command(
    graph: graph_flags.Graph,
    plan_file: Annotated[Path, Argument(metavar="PLAN", help="A plan's JSON file.")],
    devices: graph_flags.Devices = None,
    memory_limit: graph_flags.MemoryLimit = None,
    bandwidth: graph_flags.Bandwidth = None,
    latency: graph_flags.Latency = None,
    transfers: graph_flags.Transfers = None,
    speeds: graph_flags.Speeds = None,
    pin: graph_flags.Pin = None,
    group: graph_flags.Group = None,
    plot: graph_flags.Plot = None,
    trace: graph_flags.Trace = None,
    device_map: graph_flags.DeviceMap = None,
    as_json: flags.Json = False,
) -> str:
    """Check a plan and cost it.

    Hardware that no flag sets is the plan's own, if it records any.
    """
    from regal_env.graph.io.plan_file import load_plan
    from regal_env.graph.suites.sources import resolve_graph

    views = graph_flags.Views(plot, trace, device_map)
    views.check(graph, plan_file)
    plan = load_plan(plan_file)
    settings = graph_flags.parse_ties(pin, group) | flags.given(
        devices=devices,
        memory_limit=memory_limit,
        bandwidth=bandwidth,
        latency=latency,
        transfers=transfers,
        speeds=speeds,
    )
    with announcing_compilation():
        problem = resolve_graph(graph).problem(0, **graph_flags.with_plans_hardware(plan, settings))
        if plan.graph_digest not in (None, problem.graph.digest):
            say(f"warning: {plan_file} was made for another graph, or other costs, than {graph}")
        with naming(plan_file):
            outcome = problem.confirm([problem.evaluate(plan)])
    saved = views.save(problem, outcome.solution)
    found = {name: value for name, value in outcome.details.items() if name != "lower_bound"}
    found = graph_flags.describe_peak(found | {"feasible": outcome.feasible}, as_json=as_json)
    text = format_result(found | asdict(problem.hardware), as_json=as_json)
    if not saved:
        raise NotSaved(text)
    return text
