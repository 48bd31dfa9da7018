"""`regal-env evaluate`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from regal_env.cli import flags, graph_flags, plan_details
from regal_env.cli.hardware_flags import HardwareFlags, hardware_flags
from regal_env.cli.printing import OutputNotSaved, announcing_compilation, format_result
from regal_env.cli.splitting_flags import SplittingFlags, warn_if_for_another_graph
from regal_env.cli.task_flags import TaskFlags
from regal_env.core.errors import prefix_errors


@flags.flag_groups(
    objective_settings=graph_flags.objective_flags,
    task_flags=TaskFlags,
    hardware=hardware_flags,
    constraints=graph_flags.constraint_flags,
    exports=graph_flags.PlanExports,
    splitting=SplittingFlags,
)
def command(
    *,
    graph: graph_flags.GraphArgument,
    plan_file: Annotated[Path, Argument(metavar="PLAN", help="A plan's JSON file.")],
    objective_settings: dict[str, Any],
    recompute: graph_flags.RecomputeFlag = False,
    task_flags: TaskFlags,
    hardware: HardwareFlags,
    constraints: dict[str, Any],
    exports: graph_flags.PlanExports,
    splitting: SplittingFlags,
    as_json: flags.Json = False,
) -> str:
    """Validate a plan, and simulate its runtime, memory and, for throughput, loads.

    Hardware that no flag sets is taken from the --hardware file, then from the --task or else the
    plan's file, and then from the graph's file or suite. A plan that repeats ops implies
    --recompute.
    """
    from regal_env.graph.io.plan_file import load_plan

    exports.check(graph, plan_file, hardware.file)
    splitting.check(graph, plan_file, hardware.file, vars(exports))
    plan = load_plan(plan_file)
    settings = objective_settings | splitting.with_groups(constraints)
    settings["recompute"] = recompute or plan.recomputes
    with announcing_compilation():
        problem = task_flags.open_problem(hardware, graph, plan, plan_file, **settings)
        warn_if_for_another_graph(problem, plan, plan_file, graph)
        with prefix_errors(plan_file):
            outcome = problem.confirm([problem.evaluate(plan)])
    saved = exports.save(problem, outcome.solution)
    saved = splitting.save(problem, outcome.solution) and saved
    found = {name: value for name, value in outcome.details.items() if name != "lower_bound"}
    found |= {"feasible": outcome.feasible, **problem.hardware.to_dict()}
    found |= task_flags.describe(problem)
    if not as_json:
        found = plan_details.describe(found, problem.hardware)
    text = format_result(found, as_json=as_json)
    if not saved:
        raise OutputNotSaved(text)
    return text
