"""`regal-env evaluate`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from regal_env.cli import flags, graph_flags
from regal_env.cli.printing import OutputNotSaved, announcing_compilation, eprint, format_result
from regal_env.core.errors import prefix_errors


@flags.flag_groups(
    hardware=graph_flags.hardware_flags,
    constraints=graph_flags.constraint_flags,
    exports=graph_flags.PlanExports,
)
def command(
    *,
    graph: graph_flags.GraphArgument,
    plan_file: Annotated[Path, Argument(metavar="PLAN", help="A plan's JSON file.")],
    recompute: graph_flags.RecomputeFlag = False,
    hardware: dict[str, Any],
    constraints: dict[str, Any],
    exports: graph_flags.PlanExports,
    as_json: flags.Json = False,
) -> str:
    """Validate a plan, and simulate its runtime and memory.

    Hardware that no flag sets is taken from the plan's file, if that records any. A plan that
    repeats ops implies --recompute.
    """
    from regal_env.graph.io.plan_file import load_plan
    from regal_env.graph.suites.sources import resolve_graph

    exports.check(graph, plan_file)
    plan = load_plan(plan_file)
    settings = graph_flags.with_recorded_hardware(plan, hardware) | constraints
    settings["recompute"] = recompute or plan.recomputes
    with announcing_compilation():
        problem = resolve_graph(graph).problem(0, **settings)
        if plan.graph_digest not in (None, problem.graph.digest):
            eprint(f"warning: {plan_file} was made for another graph, or other costs, than {graph}")
        with prefix_errors(plan_file):
            outcome = problem.confirm([problem.evaluate(plan)])
    saved = exports.save(problem, outcome.solution)
    found = {name: value for name, value in outcome.details.items() if name != "lower_bound"}
    found = graph_flags.describe_peak(found | {"feasible": outcome.feasible}, as_json=as_json)
    text = format_result(found | asdict(problem.hardware), as_json=as_json)
    if not saved:
        raise OutputNotSaved(text)
    return text
