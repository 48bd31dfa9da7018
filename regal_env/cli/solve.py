"""`regal-env solve`."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from regal_env.cli import flags, graph_flags
from regal_env.cli import output_files as outputs
from regal_env.cli.printing import announcing_compilation
from regal_env.cli.search import Search, present


def command(
    graph: graph_flags.Graph,
    agent: flags.AgentName = None,
    budget: flags.Budget = 5000,
    seed: flags.Seed = 0,
    objective: graph_flags.Objective = None,
    devices: graph_flags.Devices = None,
    memory_limit: graph_flags.MemoryLimit = None,
    bandwidth: graph_flags.Bandwidth = None,
    latency: graph_flags.Latency = None,
    transfers: graph_flags.Transfers = None,
    speeds: graph_flags.Speeds = None,
    pin: graph_flags.Pin = None,
    group: graph_flags.Group = None,
    threads: Annotated[int, Option(help="How many cost a batch of plans, as BRKGA's.")] = 1,
    start: Annotated[Path | None, Option(help="A plan's file, to search from.")] = None,
    option: flags.AgentOptions = None,
    policy: flags.Policy = None,
    out: Annotated[Path | None, Option(help="Write the best plan to this JSON file.")] = None,
    plot: graph_flags.Plot = None,
    trace: graph_flags.Trace = None,
    device_map: graph_flags.DeviceMap = None,
    as_json: flags.Json = False,
) -> str:
    """Search for a graph's best plan.

    Hardware that no flag sets is that of the --start plan, or else of the graph's suite.
    """
    from regal_env.graph.io.plan_file import format_plan, load_plan
    from regal_env.graph.suites.sources import resolve_graph

    search = Search.from_flags(agent, budget, seed, option, policy)
    views = graph_flags.Views(plot, trace, device_map)
    inputs = (graph, start, search.options)
    outputs.check_output(out, outputs.PLAN, inputs)
    views.check(out, inputs)
    if start:
        search = replace(search, start=load_plan(start))
    settings = graph_flags.parse_ties(pin, group) | flags.given(
        objective=objective,
        devices=devices,
        memory_limit=memory_limit,
        bandwidth=bandwidth,
        latency=latency,
        transfers=transfers,
        speeds=speeds,
    )
    settings = graph_flags.with_plans_hardware(search.start, settings)
    with announcing_compilation():
        problem = resolve_graph(graph).problem(0, **settings, threads=threads)
        result, stopped = search.run(problem)
    plan_saved = outputs.try_to_write(out, result.solution.save)
    saved = views.save(problem, result.solution) and plan_saved
    found = {"objective": problem.objective, **result.details, "feasible": result.feasible}
    found = graph_flags.describe_peak(found, as_json=as_json)
    found["score"] = result.score
    if not plan_saved:  # Printing the plan keeps the search from being lost.
        text = format_plan(result.solution)
        found["plan"] = json.loads(text) if as_json else text.rstrip()
    return present(found, result, stopped, as_json, saved=saved)
