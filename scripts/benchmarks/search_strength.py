"""Measure `auto` against a long run of `list-search`, and on limits near its own lowest peak.

    python scripts/benchmarks/search_strength.py models --reference long-runs.json
    python scripts/benchmarks/search_strength.py limits

`models` compares runtimes on `models-v1`, under its limits. The long runs take about ten minutes,
so they are kept in the `--reference` file. To compare with another release's `list-search`, run
this script once with that release installed and `--reference-only`.

`limits` minimises each graph's peak memory, and then minimises its runtime under a limit that is 5%
above that peak. The two runs have different seeds, so that the second can't repeat the first.

The exit status is 1 if the target is missed.
"""

import argparse
import json
import sys
import warnings
from pathlib import Path

import numpy as np

from regal_env import load_suite, solve

LONG_BUDGET = 100_000
HEADROOM, MIN_SHARE_MET = 1.05, 0.99


def long_runs(path: Path) -> dict[str, float]:
    """Return the runtime that a long `list-search` reaches on each graph, and save new results."""
    suite = load_suite("models-v1")
    costs: dict[str, float] = json.loads(path.read_bytes()) if path.exists() else {}
    for name in suite.names:
        if name not in costs:
            costs[name] = solve(suite.problem(name), "list-search", budget=LONG_BUDGET).cost
            path.write_text(json.dumps(costs, indent=1))
    return costs


def compare_on_models(reference: dict[str, float], agent: str, seconds: float, seeds: int) -> bool:
    suite, ratios = load_suite("models-v1"), []
    print(f"| Graph | `one-pass` | Long `list-search` | `{agent}`, {seconds:g} s | Ratio |")
    print("|---|--:|--:|--:|--:|")
    for name, long_cost in reference.items():
        problem = suite.problem(name)
        results = [solve(problem, agent, max_seconds=seconds, seed=seed) for seed in range(seeds)]
        costs = np.array([result.cost if result.feasible else np.inf for result in results])
        ratios.append(costs / long_cost)
        mean, one_pass = np.exp(np.log(costs).mean()), solve(problem, "one-pass", budget=100).cost
        cells = f"{one_pass:,.0f} | {long_cost:,.0f} | {mean:,.0f} | {mean / long_cost:.3f}"
        print(f"| `{name}` | {cells} |", flush=True)
    by_seed = np.exp(np.log(ratios).mean(axis=0))
    print("\nThe geometric mean of the ratios, for each seed:", by_seed.round(3).tolist())
    return bool(by_seed.max() <= 1)


def meet_limits(graphs: str, first: int, agent: str, seconds: float) -> bool:
    suite = load_suite(*graphs.split("/"))
    count, met = min(first, len(suite)), 0
    for index in range(count):
        for_memory = suite.problem(index, objective="peak_memory", memory_limit=None)
        limit = int(HEADROOM * solve(for_memory, agent, max_seconds=seconds, seed=0).cost)
        result = solve(suite.problem(index, memory_limit=limit), agent, max_seconds=seconds, seed=1)
        met += result.feasible
        if not result.feasible:
            print(f"{suite.names[index]}: {result.details['peak_memory']} bytes, over {limit}")
    print(f"{agent} met the limit on {met} of {count} graphs of {graphs}")
    return met >= MIN_SHARE_MET * count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("target", choices=("models", "limits"))
    parser.add_argument("--agent", default="auto")
    parser.add_argument("--max-seconds", type=float, default=2)
    parser.add_argument("--seeds", type=int, default=3, help="the runs on each model")
    parser.add_argument("--reference", type=Path, default=Path("long-runs.json"))
    parser.add_argument("--reference-only", action="store_true")
    parser.add_argument("--graphs", default="synthetic-v1/test", help="a suite and its split")
    parser.add_argument("--first", type=int, default=100, help="the number of graphs")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    run = arguments.agent, arguments.max_seconds
    if arguments.target == "limits":
        sys.exit(not meet_limits(arguments.graphs, arguments.first, *run))
    reference = long_runs(arguments.reference)
    sys.exit(not (arguments.reference_only or compare_on_models(reference, *run, arguments.seeds)))


if __name__ == "__main__":
    main()
