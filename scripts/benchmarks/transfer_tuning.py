"""Train `learned-tuner` on source recordings, and compare it with baselines on a target.

Each figure is the target's best time divided by the best time found, as a mean over seeds with its
95% confidence interval. Several policies are trained, with seeds 0, 1 and so on, and the evaluation
seeds cycle through them. The result is a Markdown table.

    python scripts/benchmarks/transfer_tuning.py TARGET SOURCE...
"""

import argparse
import tempfile
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

import regal_env
from regal_env.benchmark.report.intervals import estimate_mean


def best_of_sources(
    evaluator: regal_env.Evaluator[Any],
    rng: np.random.Generator,
    *,
    sources: Sequence[regal_env.ReplayProblem],
) -> None:
    """Evaluate each source's best configuration, then each one's second best, and so on.

    A configuration that the target doesn't have is replaced by the nearest one that it has. Repeats
    are skipped, and use no budget.
    """
    rankings = [each.recording.times_ms[each.rows].argsort(kind="stable") for each in sources]
    assert isinstance(evaluator.problem, regal_env.TuningProblem)
    space, tried = evaluator.problem.space, set()
    for numbers in zip_longest(*rankings):
        for source, number in zip(sources, numbers, strict=True):
            if number is not None and (index := space.nearest(source.space[number])) not in tried:
                tried.add(index)
                evaluator.evaluate(space[index])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", help="the recording to tune")
    parser.add_argument("sources", nargs="+", help="the recordings to train on")
    parser.add_argument("--budget", type=int, default=20)
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--trainings", type=int, default=3, help="policies to train")
    parser.add_argument("--steps", type=int, default=500_000, help="training steps per source")
    arguments = parser.parse_args()

    problem = regal_env.ReplayProblem(arguments.target)
    sources = regal_env.load_recordings(arguments.sources)
    train = regal_env.find_agent("learned-tuner").train
    assert train

    def mean_fraction(agent: Any, seeds: int = arguments.seeds, **options: Any) -> str:
        fractions = []
        for seed in range(seeds):
            run_options = (
                {"policy": policies[seed % len(policies)]} if agent == "learned-tuner" else options
            )
            result = regal_env.solve(
                problem, agent, budget=arguments.budget, seed=seed, **run_options
            )
            fractions.append(result.details["share_of_optimum"])
        mean, low, high = estimate_mean(np.array(fractions))
        return f"{mean:.3f}" + f" [{low:.3f}, {high:.3f}]" * (seeds > 1)

    with tempfile.TemporaryDirectory() as folder:
        policies = [Path(folder, str(seed)) for seed in range(arguments.trainings)]
        for seed, policy in enumerate(policies):
            steps, options = arguments.steps * len(sources), {"recordings": sources}
            train("regal/KernelReplay-v0", policy, steps=steps, seed=seed, env_options=options)
        cells = {
            "`learned-tuner`": mean_fraction("learned-tuner"),
            "`bayes`, cold start": mean_fraction("bayes"),
            "Sources' best configurations": mean_fraction(
                best_of_sources, 1, sources=[regal_env.ReplayProblem(each) for each in sources]
            ),
            "`bayes`, warm start": mean_fraction("bayes", recordings=sources),
        }
    print(f"| {' | '.join(cells)} |\n|{'--:|' * len(cells)}\n| {' | '.join(cells.values())} |")


if __name__ == "__main__":
    main()
