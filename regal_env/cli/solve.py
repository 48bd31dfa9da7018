"""`regal-env solve`."""

import gc
import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from regal_env.cli import flags, graph_flags, output_files
from regal_env.cli.printing import announcing_compilation
from regal_env.cli.search import SearchSettings, format_search

DEFAULT_BUDGET = 5000


@flags.flag_groups(
    hardware=graph_flags.hardware_flags,
    constraints=graph_flags.constraint_flags,
    exports=graph_flags.PlanExports,
)
def command(
    *,
    graph: graph_flags.GraphArgument,
    agent: flags.AgentName = None,
    budget: Annotated[
        int | None,
        Option(
            help=f"Evaluations allowed. [default: {DEFAULT_BUDGET}, or no limit with --max-seconds]"
        ),
    ] = None,
    max_seconds: flags.MaxSeconds = None,
    seed: flags.Seed = 0,
    objective: graph_flags.ObjectiveFlag = None,
    recompute: graph_flags.RecomputeFlag = False,
    hardware: dict[str, Any],
    constraints: dict[str, Any],
    threads: Annotated[int, Option(help="The threads that evaluate a batch of plans.")] = 1,
    start: Annotated[Path | None, Option(help="A plan file to start the search from.")] = None,
    option: flags.AgentOptions = None,
    policy: flags.Policy = None,
    out: Annotated[Path | None, Option(help="Write the best plan to this JSON file.")] = None,
    exports: graph_flags.PlanExports,
    as_json: flags.Json = False,
) -> str:
    """Search for the best placement and schedule of a graph.

    Hardware that no flag sets is taken from the --start plan, or else from the graph's suite.
    """
    from regal_env.graph.io.plan_file import load_plan
    from regal_env.graph.suites.sources import resolve_graph

    if budget is None and max_seconds is None:
        budget = DEFAULT_BUDGET
    search = SearchSettings.from_flags(agent, budget, max_seconds, seed, option, policy)
    inputs = (graph, start, search.options)
    output_files.check_output(out, output_files.PLAN, inputs)
    exports.check(out, inputs)
    if start:
        search = replace(search, start=load_plan(start))
    settings = graph_flags.with_recorded_hardware(search.start, hardware) | constraints
    settings |= flags.given(objective=objective, threads=threads)
    settings["recompute"] = recompute or bool(search.start and search.start.recomputes)
    with announcing_compilation():
        problem = resolve_graph(graph).problem(0, **settings)
        gc.freeze()  # Collecting the libraries' objects at exit would take a fifth of a short run.
        result, stopped = search.run(problem)
    plan_saved = output_files.try_to_write(out, result.solution.save)
    saved = exports.save(problem, result.solution) and plan_saved
    found = {"objective": problem.objective, **result.details, "feasible": result.feasible}
    found = graph_flags.describe_peak(found, as_json=as_json)
    found["score"] = result.score
    if not plan_saved:  # Printing the plan keeps the search from being lost.
        text = result.solution.to_json()
        found["plan"] = json.loads(text) if as_json else text.rstrip()
    return format_search(found, result, stopped, as_json, saved=saved)
