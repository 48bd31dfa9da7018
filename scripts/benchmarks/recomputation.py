"""Compare the recomputation agents with each other, with lower bounds and with published results.

Every figure is the extra time of one device, in percent. The first table has five training graphs
of `models-v1`. The second has the graphs of Moccasin's and FastSA's papers. They aren't distributed
with this project, so it needs a folder with `RL1.json.gz` and the others, in node-link JSON.

    python scripts/benchmarks/recomputation.py --data FOLDER
"""

import argparse
import math
import os
import warnings
from pathlib import Path
from statistics import mean
from typing import Any

import regal_env
from regal_agents.schedulers.recompute import extra_compute_bound

MODELS = ("bert-base-train", "resnet50-train", "gpt2-train", "t5-small-train", "unet-train")
MODEL_SHARES = (75, 50, 35)
AGENTS = ("sqrt-checkpointing", "greedy-eviction", "recompute-search")
# Moccasin's and FastSA's results for each graph and share of its peak, from Table 1 of Imanishi et
# al., "A fast heuristic to optimize time-space tradeoff for large models". None is a case that
# wasn't run, and infinity is a plan over the limit.
PUBLISHED: dict[str, dict[int, tuple[float | None, float]]] = {
    "RL1": {90: (0.8, 0.0), 80: (2.3, 0.3), 70: (None, math.inf)},
    "RL2": {90: (0.9, 0.0), 80: (4.9, 0.0), 70: (None, 2.6)},
    "RL3": {90: (0.7, 0.03), 80: (3.4, 2.3), 70: (None, math.inf)},
    "RL4": {90: (0.7, 0.4), 80: (3.4, 2.5), 70: (None, 7.4)},
    "CM1": {90: (0.0, 0.1), 80: (0.1, 0.1), 70: (None, 3.0)},
    "CM2": {90: (0.2, 0.2), 80: (0.3, 0.4), 70: (None, 0.8)},
}
COLUMNS = ("Graph", "Limit", "√n rule", "Greedy", "Search", "Bound, any order", "Bound, file order")


def measure(graph: regal_env.Graph, share: int, limits: dict[str, Any]) -> list[float]:
    """Return each agent's extra time, which is infinite over the limit, and the two bounds."""
    problem = regal_env.GraphProblem(
        graph, hardware={"devices": 1}, memory_limit=f"{share}%", recompute=True
    )
    results = [regal_env.solve(problem, agent, **limits) for agent in AGENTS]
    extra = [each.details["extra_compute"] if each.feasible else math.inf for each in results]
    extra += [extra_compute_bound(problem, "any"), extra_compute_bound(problem, "file")]
    return [100 * each for each in extra]


def cell(value: float | None, digits: int = 2) -> str:
    return "" if value is None else "no plan" if value == math.inf else f"{value:.{digits}f}"


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def print_header(*names: str) -> None:
    print_row(*names)
    print("|---|" + "--:|" * (len(names) - 1))


def compare_on_models(limits: dict[str, Any]) -> None:
    print_header(*COLUMNS)
    suite, rows = regal_env.load_suite("models-v1"), {}
    for name in MODELS:
        for share in MODEL_SHARES:
            rows[name, share] = measure(suite.problem(name).graph, share, limits)
            print_row(f"`{name}`", f"{share}%", *map(cell, rows[name, share]))
    means = map(mean, zip(*(rows[name, 50] for name in MODELS), strict=True))
    print_row("Mean", "50%", *map(cell, means))


def compare_with_published(folder: Path, limits: dict[str, Any]) -> None:
    print_header(*COLUMNS, "Moccasin", "FastSA")
    missed = []
    for name, by_share in PUBLISHED.items():
        graph = regal_env.load_graph(folder / f"{name}.json.gz")
        for share, published in by_share.items():
            row = measure(graph, share, limits)
            print_row(name, f"{share}%", *map(cell, row), *(cell(each, 1) for each in published))
            best = min(each for each in published if each is not None)
            if round(row[AGENTS.index("recompute-search")], 1) > round(best, 1):
                missed.append(f"{name} at {share}%")
    print(f"\nWorse than a published result, to one decimal: {', '.join(missed) or 'none'}")


def main() -> None:
    data = os.environ.get("REGAL_ENV_TEST_DATA")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data",
        type=Path,
        default=Path(data, "recompute") if data else None,
        help="the folder of the published graphs (default: $REGAL_ENV_TEST_DATA/recompute)",
    )
    parser.add_argument("--only", choices=("models", "published"), help="print only one table")
    parser.add_argument("--max-seconds", type=float, default=10, help="the search's time per case")
    parser.add_argument("--budget", type=int, help="a reproducible budget, instead of the time")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.only == "published" and not arguments.data:
        parser.error("the published graphs need --data or REGAL_ENV_TEST_DATA")
    seconds = None if arguments.budget else arguments.max_seconds
    limits = {"budget": arguments.budget, "max_seconds": seconds, "seed": arguments.seed}
    warnings.simplefilter("ignore", regal_env.InfeasibleWarning)
    if arguments.only != "published":
        compare_on_models(limits)
        print()
    if arguments.only != "models" and arguments.data:
        compare_with_published(arguments.data, limits)
    elif not arguments.only:
        print("The table of published results needs --data or REGAL_ENV_TEST_DATA.")


if __name__ == "__main__":
    main()
