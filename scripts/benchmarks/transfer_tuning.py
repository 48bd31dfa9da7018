"""Train `learned-tuner` on some recordings and tune another, beside its rivals. Prints Markdown.

A figure is the recording's best time over the best found, as a mean of seeds with its 95% interval.
A seed is also the training's, for the first few, and later ones take those policies in turn.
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
from regal_env.core.agent import find_agent


def others_bests(
    evaluator: regal_env.Evaluator[Any],
    rng: np.random.Generator,
    *,
    others: Sequence[regal_env.ReplayProblem],
) -> None:
    """Each other device's best, then each one's second best, and so on.

    One that wasn't recorded here is repaired, and a repeat costs nothing.
    """
    rankings = [each.recording.times_ms[each.rows].argsort(kind="stable") for each in others]
    assert isinstance(evaluator.problem, regal_env.TuningProblem)
    space, tried = evaluator.problem.space, set()
    for numbers in zip_longest(*rankings):
        for other, number in zip(others, numbers, strict=True):
            if number is not None and (own := space.nearest(other.space[number])) not in tried:
                tried.add(own)
                evaluator.evaluate(space[own])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", help="the recording to tune")
    parser.add_argument("sources", nargs="+", help="the recordings to train on")
    parser.add_argument("--budget", type=int, default=20)
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--trainings", type=int, default=3)
    parser.add_argument("--steps", type=int, default=500_000, help="for each source")
    arguments = parser.parse_args()

    problem = regal_env.ReplayProblem(arguments.target)
    sources = regal_env.load_recordings(arguments.sources)
    train = find_agent("learned-tuner").train
    assert train

    def shares(agent: Any, seeds: int = arguments.seeds, **options: Any) -> str:
        found = []
        for seed in range(seeds):
            own = (
                {"policy": policies[seed % len(policies)]} if agent == "learned-tuner" else options
            )
            result = regal_env.solve(problem, agent, budget=arguments.budget, seed=seed, **own)
            found.append(result.details["share_of_optimum"])
        mean, low, high = estimate_mean(np.array(found))
        return f"{mean:.3f}" + f" [{low:.3f}, {high:.3f}]" * (seeds > 1)

    with tempfile.TemporaryDirectory() as folder:
        policies = [Path(folder, str(seed)) for seed in range(arguments.trainings)]
        for seed, policy in enumerate(policies):
            steps, options = arguments.steps * len(sources), {"recordings": sources}
            train("regal/KernelReplay-v0", policy, steps=steps, seed=seed, env_options=options)
        cells = {
            "`learned-tuner`": shares("learned-tuner"),
            "`bayes`, cold": shares("bayes"),
            "The others' bests": shares(
                others_bests, 1, others=[regal_env.ReplayProblem(each) for each in sources]
            ),
            "`bayes` with their recordings": shares("bayes", recordings=sources),
        }
    print(f"| {' | '.join(cells)} |\n|{'--:|' * len(cells)}\n| {' | '.join(cells.values())} |")


if __name__ == "__main__":
    main()
