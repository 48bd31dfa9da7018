"""Run agents on task graphs whose optima are known, and print a Markdown table.

FILE has a networkx node-link graph on each line, with `optimum_by_devices` among the graph's
attributes. Transfers are overlapped, at bandwidth 1. The exit status is 1 if any result is below
an optimum or below the problem's lower bound, or if an agent claims a bound above an optimum.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

import regal_env
from regal_env.cli.printing import announcing_compilation, progress_bar

TOLERANCE = 1e-9


class Case(NamedTuple):
    problem: regal_env.GraphProblem
    optimum: float

    def __str__(self) -> str:
        return f"{self.problem.graph.name} on {self.problem.hardware.devices} devices"


def read_cases(path: Path) -> list[Case]:
    cases = []
    for number, line in enumerate(path.read_text().splitlines(), 1):
        if not line.strip():
            continue
        try:
            digraph: Any = nx.node_link_graph(json.loads(line), edges="edges")
            graph = regal_env.from_networkx(digraph)
            for devices, optimum in digraph.graph["optimum_by_devices"].items():
                problem = regal_env.GraphProblem(
                    graph, devices=int(devices), transfers="overlapped", bandwidth=1
                )
                cases.append(Case(problem, float(optimum)))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise regal_env.InputError(
                f"line {number} of {path} is no node-link graph with optimum_by_devices: {error!r}"
            ) from None
    if not cases:
        raise regal_env.InputError(f"{path} holds no optima")
    return cases


def find_faults(case: Case, result: regal_env.Result[Any]) -> list[str]:
    """What can't be true of a result."""
    floors = {"optimum": case.optimum, "lower bound": case.problem.lower_bound}
    faults = [
        f"{result.cost:g} is below the {name}, {floor:g}"
        for name, floor in floors.items()
        if result.cost < floor * (1 - TOLERANCE)
    ]
    if (bound := result.notes.get("bound", 0)) > case.optimum * (1 + TOLERANCE):
        faults.append(f"its bound, {bound:g}, is above the optimum, {case.optimum:g}")
    return faults


def check_agent(agent: str, cases: list[Case], budget: int, seed: int) -> bool:
    """Print an agent's row, and say whether all its results can be true."""
    results = []
    with announcing_compilation(), progress_bar(agent, len(cases)) as progress:
        for case in cases:
            results.append(regal_env.solve(case.problem, agent, budget=budget, seed=seed))
            progress(len(results))
    impossible, gaps = 0, []
    for case, result in zip(cases, results, strict=True):
        faults = find_faults(case, result)
        impossible += bool(faults)
        gaps.append(result.cost / case.optimum - 1 if case.optimum else result.cost)
        for fault in faults:
            print(f"{agent}, {case}: {fault}", file=sys.stderr)
    proofs = [result.notes["optimal"] for result in results if "optimal" in result.notes]
    print(
        f"| `{agent}` | {sum(abs(gap) <= TOLERANCE for gap in gaps)} of {len(cases)} "
        f"| {sum(proofs) if proofs else '–'} | {impossible} | {np.mean(gaps):.2%} "
        f"| {sum(result.seconds for result in results):.1f} |",
        flush=True,
    )
    return not impossible


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, metavar="FILE")
    parser.add_argument("--agents", nargs="+", default=["cp-sat"])
    parser.add_argument("--budget", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    try:
        cases = read_cases(arguments.file)
        print(
            "| Agent | Optima reached | Proved | Below an optimum or bound | Mean gap | Seconds |"
        )
        print("|---|--:|--:|--:|--:|--:|")
        sound = [
            check_agent(agent, cases, arguments.budget, arguments.seed)
            for agent in arguments.agents
        ]
    except (OSError, UnicodeDecodeError, regal_env.RegalError) as error:
        parser.error(str(error))
    sys.exit(0 if all(sound) else 1)


if __name__ == "__main__":
    main()
