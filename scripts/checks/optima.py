"""Run agents on task graphs whose optima are known, and print a Markdown table.

Each line of FILE is a networkx node-link graph with the graph attribute `optimum_by_devices`.
Transfers are overlapped, at bandwidth 1. The exit status is 1 if any result is below an optimum or
below the problem's lower bound, or if an agent reports a lower bound above an optimum.

    python scripts/checks/optima.py FILE --agents cp-sat list-search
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


class KnownOptimum(NamedTuple):
    """A scheduling problem and its optimal runtime."""

    problem: regal_env.GraphProblem
    optimum: float

    def __str__(self) -> str:
        return f"{self.problem.graph.name} on {self.problem.hardware.devices} devices"


def read_cases(path: Path) -> list[KnownOptimum]:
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
                cases.append(KnownOptimum(problem, float(optimum)))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise regal_env.InputError(
                f"line {number} of {path} isn't a node-link graph with optimum_by_devices: "
                f"{error!r}"
            ) from None
    if not cases:
        raise regal_env.InputError(f"{path} contains no optima")
    return cases


def find_contradictions(case: KnownOptimum, result: regal_env.Result[Any]) -> list[str]:
    """Return a message for each way in which a result contradicts the optimum or a bound."""
    bounds = {"optimum": case.optimum, "lower bound": case.problem.lower_bound}
    contradictions = [
        f"{result.cost:g} is below the {name}, {limit:g}"
        for name, limit in bounds.items()
        if result.cost < limit * (1 - TOLERANCE)
    ]
    if (bound := result.notes.get("bound", 0)) > case.optimum * (1 + TOLERANCE):
        contradictions.append(f"its bound, {bound:g}, is above the optimum, {case.optimum:g}")
    return contradictions


def check_agent(agent: str, cases: list[KnownOptimum], budget: int, seed: int) -> bool:
    """Print an agent's table row, and return whether none of its results is contradictory."""
    results = []
    with announcing_compilation(), progress_bar(agent, len(cases)) as progress:
        for case in cases:
            results.append(regal_env.solve(case.problem, agent, budget=budget, seed=seed))
            progress(len(results))
    impossible, gaps = 0, []
    for case, result in zip(cases, results, strict=True):
        contradictions = find_contradictions(case, result)
        impossible += bool(contradictions)
        gaps.append(result.cost / case.optimum - 1 if case.optimum else result.cost)
        for contradiction in contradictions:
            print(f"{agent}, {case}: {contradiction}", file=sys.stderr)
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
        consistent = [
            check_agent(agent, cases, arguments.budget, arguments.seed)
            for agent in arguments.agents
        ]
    except (OSError, UnicodeDecodeError, regal_env.RegalError) as error:
        parser.error(str(error))
    sys.exit(0 if all(consistent) else 1)


if __name__ == "__main__":
    main()
