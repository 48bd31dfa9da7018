"""`regal-env solve`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from regal_env.cli import flags
from regal_env.cli.output import announcing_compilation, format_result
from regal_env.cli.search import Search, describe_run


def command(
    graph: flags.GraphFile,
    agent: flags.AgentName = None,
    budget: flags.Budget = 5000,
    seed: flags.Seed = 0,
    objective: flags.Objective = None,
    devices: flags.Devices = None,
    memory_limit: flags.MemoryLimit = None,
    bandwidth: flags.Bandwidth = None,
    latency: flags.Latency = None,
    transfers: flags.Transfers = None,
    option: flags.AgentOptions = None,
    policy: flags.Policy = None,
    out: Annotated[Path | None, Option(help="Write the best plan to this JSON file.")] = None,
    plot: flags.Plot = None,
    as_json: flags.Json = False,
) -> str:
    """Search for a graph's best plan."""
    from regal_env.graph.problem import GraphProblem

    search = Search.from_flags(agent, budget, seed, option, policy)
    flags.check_output(out, graph)
    flags.check_image(plot, graph, out)
    settings = flags.given(
        objective=objective,
        devices=devices,
        memory_limit=memory_limit,
        bandwidth=bandwidth,
        latency=latency,
        transfers=transfers,
    )
    with announcing_compilation():
        problem = GraphProblem(graph, **settings)
        result = search.run(problem)
    if out:
        result.solution.save(out)
    if plot:
        from regal_env.graph.plot import save_plot

        save_plot(problem, result.solution, plot)
    found = {"objective": problem.objective, **result.details, "feasible": result.feasible}
    return format_result(found | {"score": result.score} | describe_run(result), as_json=as_json)
