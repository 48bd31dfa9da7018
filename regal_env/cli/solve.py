"""`regal-env solve`."""

import gc
import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from regal_env.cli import flags, graph_flags, output_files, plan_details
from regal_env.cli.hardware_flags import HardwareFlags, hardware_flags
from regal_env.cli.printing import announcing_compilation
from regal_env.cli.search import SearchSettings, format_search
from regal_env.cli.splitting_flags import SplittingFlags, warn_if_for_another_graph
from regal_env.cli.task_flags import TaskFlags

DEFAULT_BUDGET = 5000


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
    agent: Annotated[
        str | None,
        Option(
            help="A name from `regal-env list`, or module:callable. [default: the policy's, auto "
            "for a task, throughput or groups by module, or else brkga]"
        ),
    ] = None,
    budget: Annotated[
        int | None,
        Option(
            help=f"Evaluations allowed. [default: {DEFAULT_BUDGET}, or no limit with --max-seconds]"
        ),
    ] = None,
    max_seconds: flags.MaxSeconds = None,
    seed: flags.Seed = 0,
    objective_settings: dict[str, Any],
    recompute: graph_flags.RecomputeFlag = False,
    task_flags: TaskFlags,
    hardware: HardwareFlags,
    constraints: dict[str, Any],
    threads: Annotated[int, Option(help="The threads that evaluate a batch of plans.")] = 1,
    start: Annotated[Path | None, Option(help="A plan file to start the search from.")] = None,
    option: flags.AgentOptions = None,
    policy: flags.Policy = None,
    out: Annotated[Path | None, Option(help="Write the best plan to this JSON file.")] = None,
    exports: graph_flags.PlanExports,
    splitting: SplittingFlags,
    as_json: flags.Json = False,
) -> str:
    """Search for the best placement and schedule of a graph.

    Hardware that no flag sets is taken from the --hardware file, then from the --task or else the
    --start plan, and then from the graph's file or suite.
    """
    from regal_env.graph.io.plan_file import load_plan

    if budget is None and max_seconds is None:
        budget = DEFAULT_BUDGET
    is_throughput = objective_settings.get("objective") == "throughput"
    if not (agent or policy) and (is_throughput or splitting.is_by_module or task_flags.task):
        agent = "auto"
    search = SearchSettings.from_flags(agent, budget, max_seconds, seed, option, policy)
    inputs = (graph, start, hardware.file, search.options)
    output_files.check_output(out, output_files.PLAN, inputs)
    exports.check(out, inputs)
    splitting.check(out, inputs, vars(exports))
    if start:
        search = replace(search, start=load_plan(start))
    settings = objective_settings | splitting.with_groups(constraints) | {"threads": threads}
    settings["recompute"] = recompute or bool(search.start and search.start.recomputes)
    with announcing_compilation():
        problem = task_flags.open_problem(hardware, graph, search.start, start, **settings)
        if start:
            warn_if_for_another_graph(problem, search.start, start, graph)
        gc.freeze()  # Collecting the libraries' objects at exit would take a fifth of a short run.
        result, stopped = search.run(problem)
    plan_saved = output_files.try_to_write(out, result.solution.save)
    saved = exports.save(problem, result.solution) and plan_saved
    saved = splitting.save(problem, result.solution) and saved
    found = {"objective": problem.objective, **result.details, "feasible": result.feasible}
    if not stopped:
        found |= task_flags.describe(problem)
    if not as_json:
        found = plan_details.describe(found, problem.hardware)
    found["score"] = result.score
    if not plan_saved:  # Printing the plan keeps the search from being lost.
        text = result.solution.to_json()
        found["plan"] = json.loads(text) if as_json else text.rstrip()
    return format_search(found, result, stopped, as_json, saved=saved)
