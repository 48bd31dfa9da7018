"""Compare agents at tuning SGEMM on this machine, and print a Markdown table.

Timings drift within minutes, so the best configurations of all runs and the reference configuration
are re-timed at the end, in interleaved rounds.

    python scripts/benchmarks/kernel_baselines.py --agents random bayes
"""

import argparse

import numpy as np

import regal_env
from regal_env.cli.printing import progress_bar

ROUNDS = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", nargs="+", default=["random", "brkga", "optuna", "bayes"])
    parser.add_argument("--size", type=int, default=512)
    parser.add_argument("--budget", type=int, default=40)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--device")
    arguments = parser.parse_args()

    with regal_env.KernelProblem("sgemm", size=arguments.size, device=arguments.device) as problem:
        winners = [("reference", problem.reference)]
        for seed in range(arguments.seeds):
            for agent in arguments.agents:
                with progress_bar(f"{agent}, seed {seed}", arguments.budget) as progress:
                    result = regal_env.solve(
                        problem, agent, budget=arguments.budget, seed=seed, progress=progress
                    )
                winners.append((agent, result.solution))
        rounds = [
            [problem.settings.time_ms(problem.measure(config)) for _, config in winners]
            for _ in range(ROUNDS)
        ]
    times_ms = np.median(rounds, axis=0)
    names = np.array([name for name, _ in winners])

    print(f"{problem.device}\n")
    print("| Agent | Median speed-up | GFLOP/s, by seed |\n|---|--:|--:|")
    for name in ("reference", *arguments.agents):
        agent_times_ms = times_ms[names == name]
        rates = ", ".join(f"{2 * arguments.size**3 / ms / 1e6:.1f}" for ms in agent_times_ms)
        print(f"| `{name}` | {np.median(times_ms[0] / agent_times_ms):.1f}× | {rates} |")


if __name__ == "__main__":
    main()
