"""Measure how often `summarize` reports bimodal timings, on bimodal and on unimodal samples.

The samples are seeded random numbers, not real timings. A state is one mode of the distribution.
The result is a Markdown table of detection rates.

    python scripts/checks/timing_states.py
"""

from collections.abc import Callable

import numpy as np

from regal_env import summarize
from regal_env._jit.arrays import Floats

COUNTS, TRIALS = (10, 20, 50, 200), 1000

Sampler = Callable[[np.random.Generator, int], Floats]


def two_states(slow_fraction: float, noise: float) -> Sampler:
    return lambda rng, n: rng.normal(np.where(np.arange(n) < n * slow_fraction, 12, 10), noise)


DISTRIBUTIONS: dict[str, Sampler] = {
    "10 and 12 ms, half each, ± 0.1": two_states(0.5, 0.1),
    "The same, ± 0.3": two_states(0.5, 0.3),
    "A fifth at 12 ms, ± 0.1": two_states(0.2, 0.1),
    "One state: normal, 10 ± 0.5": lambda rng, n: rng.normal(10, 0.5, n),
    "One state with an exponential tail": lambda rng, n: 10 + rng.exponential(1, n),
    "Uniform from 10 to 12": lambda rng, n: rng.uniform(10, 12, n),
    "10 ± 1, on a timer of 1 ms": lambda rng, n: rng.normal(10, 1, n).round(),
}


def main() -> None:
    rng = np.random.default_rng(1)
    print(f"| Times | {' | '.join(f'{count} samples' for count in COUNTS)} |")
    print("|---|" + "--:|" * len(COUNTS))
    for name, sample in DISTRIBUTIONS.items():
        detected = [
            [bool(summarize(sample(rng, n)).warning) for _ in range(TRIALS)] for n in COUNTS
        ]
        print(f"| {name} | {' | '.join(f'{np.mean(each):.1%}' for each in detected)} |", flush=True)


if __name__ == "__main__":
    main()
