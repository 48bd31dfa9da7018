"""Compare the pipeline agents with simple baselines, on dnn-partitioning and on `models-v1`.

Every figure is a time per sample. The instances of dnn-partitioning aren't distributed with this
project, so the first table needs a folder with its throughput inputs, in any subfolders.

    python scripts/benchmarks/partitioning.py FOLDER
    python scripts/benchmarks/partitioning.py --models
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import regal_env

COLUMNS = (
    *("Graph", "Lower bound", "Greedy split", "`brkga`, contiguous", "`pipeline-dp`"),
    *("`pipeline-search`, contiguous", "`brkga`", "`annealing`", "`pipeline-search`"),
)
MODELS = ("resnet50-infer", "bert-base-infer", "bert-base-train", "gpt2-train", "t5-small-train")
MakeProblem = Callable[..., regal_env.GraphProblem]


def instances(folder: Path | None) -> Iterator[tuple[str, MakeProblem]]:
    """Yield the name and the problem's constructor for each file, or else for each model."""
    if folder is None:
        suite = regal_env.load_suite("models-v1")
        yield from ((name, partial(suite.problem, name, devices=4)) for name in MODELS)
        return
    paths = [path for path in sorted(folder.rglob("*.json*")) if "_split" not in path.name]
    if not paths:
        raise SystemExit(f"{folder} has no .json or .json.gz file")
    for path in paths:
        name = f"{path.parent.name}/{path.name.partition('.')[0]}"
        yield name, partial(regal_env.GraphProblem, regal_env.load_graph(path))


def cell(outcome: Any, is_exact: bool = False) -> str:
    """Format a time per sample, with an asterisk if it is proved to be the best."""
    return f"{outcome.cost:.4f}" + " *" * is_exact if outcome.feasible else "over the limit"


def row(make: MakeProblem, **limits: Any) -> list[str]:
    """Run the baselines and the agents on one graph."""
    free, staged = (make(objective="throughput", contiguous=each) for each in (False, True))
    cells = [f"{free.lower_bound:.4f}", cell(free.evaluate(free.greedy_plan()))]
    for problem, agents in (
        (staged, ("brkga", "pipeline-dp", "pipeline-search")),
        (free, ("brkga", "annealing", "pipeline-search")),
    ):
        for agent in agents:
            # The black-box agents start from the greedy split, which makes them far stronger.
            start = None if agent.startswith("pipeline") else problem.greedy_plan()
            result = regal_env.solve(problem, agent, start=start, **limits)
            cells.append(cell(result, result.notes.get("exact", False)))
    return cells


def main() -> None:
    """Print a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("folder", nargs="?", type=Path, help="the inputs of dnn-partitioning")
    source.add_argument("--models", action="store_true", help="use models-v1 on four devices")
    parser.add_argument("--seconds", type=float, default=10, help="the time limit of each run")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", regal_env.InfeasibleWarning)
    print(f"| {' | '.join(COLUMNS)} |\n|---|{'--:|' * (len(COLUMNS) - 1)}")
    for name, make in instances(arguments.folder):
        cells = row(make, max_seconds=arguments.seconds, seed=arguments.seed)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
