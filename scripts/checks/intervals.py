"""Measure by seeded simulation how often a report's 95% interval covers the true improvement.

On each simulated instance, an agent's cost is the reference agent's cost times a random factor
whose mean is known. The result is a Markdown table.

    python scripts/checks/intervals.py
"""

import argparse
import math
from collections.abc import Callable

import numpy as np

from regal_env._jit.arrays import Floats
from regal_env.benchmark.report.intervals import estimate_mean

COUNTS = (3, 5, 10, 20, 100)
# Maps a label to the factor's true mean and a function that samples the factor.
FACTORS: dict[str, tuple[float, Callable[[np.random.Generator, int], Floats]]] = {
    "Normal: 5% ± 8": (0.95, lambda rng, n: rng.normal(0.95, 0.08, n)),
    "Log-normal, with a spread of 0.3": (math.exp(0.045), lambda rng, n: rng.lognormal(0, 0.3, n)),
    "Half ties, half gains of 0 to 20%": (
        0.95,
        lambda rng, n: 1 - rng.integers(2, size=n) * rng.uniform(0, 0.2, n),
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000, help="simulations per table cell")
    trials, rng = parser.parse_args().trials, np.random.default_rng(0)
    print(f"| Differences | {' | '.join(f'{count} instances' for count in COUNTS)} |")
    print("|---|" + "--:|" * len(COUNTS))
    for name, (mean, sample) in FACTORS.items():
        cells = []
        for count in COUNTS:
            estimates = (estimate_mean(1 - sample(rng, count)) for _ in range(trials))
            cells.append(
                f"{np.mean([each.low <= 1 - mean <= each.high for each in estimates]):.1%}"
            )
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
