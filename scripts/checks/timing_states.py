"""How often `summarize` finds two states where there are two, and where there is one.

The samples are seeded random numbers, not timings. Prints a Markdown table.
"""

from collections.abc import Callable

import numpy as np

from regal_env import summarize
from regal_env._jit.arrays import Floats

COUNTS, TRIALS = (10, 20, 50, 200), 1000

Draw = Callable[[np.random.Generator, int], Floats]


def two_states(slow_share: float, noise: float) -> Draw:
    return lambda rng, n: rng.normal(np.where(np.arange(n) < n * slow_share, 12, 10), noise)


SOURCES: dict[str, Draw] = {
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
    for name, draw in SOURCES.items():
        split = [[bool(summarize(draw(rng, n)).warning) for _ in range(TRIALS)] for n in COUNTS]
        print(f"| {name} | {' | '.join(f'{np.mean(each):.1%}' for each in split)} |", flush=True)


if __name__ == "__main__":
    main()
