"""Compare agents on graphs at an equal budget, and print a Markdown table."""

import argparse
import warnings

import numpy as np

import regal_env
from regal_env.cli.output import announcing_compilation, progress_bar
from regal_env.graph.sources import resolve_graphs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", nargs="+", default=["random"], help="besides brkga")
    parser.add_argument("--graphs", help="a file or a folder; by default the synthetic test split")
    parser.add_argument("--count", type=int, default=100, help="how many of the graphs")
    parser.add_argument("--budget", type=int, default=5000)
    parser.add_argument("--objective", default="runtime")
    parser.add_argument("--memory-limit")
    arguments = parser.parse_args()

    graphs = resolve_graphs(arguments.graphs) if arguments.graphs else resolve_graphs(split="test")
    problems = [
        regal_env.GraphProblem(
            graph, objective=arguments.objective, memory_limit=arguments.memory_limit
        )
        for graph in graphs[: arguments.count]
    ]
    warnings.simplefilter("ignore", regal_env.InfeasibleWarning)  # The table counts them.

    print("| Agent | Feasible | Cost / bound | Gain over `brkga` | s a graph |")
    print("|---|--:|--:|--:|--:|")
    results = {}
    for agent in dict.fromkeys(["brkga", *arguments.agents]):
        runs = []
        with announcing_compilation(), progress_bar(agent, len(problems)) as progress:
            for seed, problem in enumerate(problems):
                runs.append(regal_env.solve(problem, agent, budget=arguments.budget, seed=seed))
                progress(len(runs))
        results[agent] = runs
        # An infeasible plan's cost means nothing, so costs are compared where plans are feasible.
        ratios = [run.score for run in runs if run.feasible]
        gains = [
            100 * (1 - run.score / reference.score)
            for run, reference in zip(runs, results["brkga"], strict=True)
            if run.feasible and reference.feasible
        ]
        print(
            f"| `{agent}` | {len(ratios)} of {len(runs)} | {summarise(ratios, '.3f')} "
            f"| {'' if agent == 'brkga' else summarise(gains, '.1f', '%')} "
            f"| {np.median([run.seconds for run in runs]):.2f} |",
            flush=True,
        )


def summarise(values: list[float], spec: str, unit: str = "") -> str:
    """The mean, and its standard error."""
    if len(values) < 2:
        return f"{values[0]:{spec}}{unit}" if values else "–"
    error = np.std(values, ddof=1) / len(values) ** 0.5
    return f"{np.mean(values):{spec}}{unit} ± {error:{spec}}"


if __name__ == "__main__":
    main()
