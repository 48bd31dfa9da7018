"""Compare search that knows a cluster's topology with the same search that assumes uniform links.

The cluster has two hosts of four devices, and queued transfers. Every plan is evaluated on that
cluster, whatever hardware its search assumed. All searches have the same budget of evaluations, so
the results don't depend on the machine.

    python scripts/benchmarks/topology.py
"""

import argparse
import warnings
from statistics import mean
from typing import Any, NamedTuple

import regal_env

# Bandwidths are in bytes per microsecond: 150 GB/s within a host, and 100 Gbit/s between hosts.
CLUSTER: dict[str, Any] = {
    "hosts": "2x4",
    "bandwidth": 150_000,
    "latency": 5,
    "network_bandwidth": 12_500,
    "network_latency": 20,
    "transfers": "queued",
}
UNIFORM = ("All fast", "All slow", "Mean")
BASELINES = ("One device", "`heft`", "One host", *UNIFORM)
AWARE = "Topology"
SETTINGS = {"no-limit": None, "memory-limit": "auto"}


class Measured(NamedTuple):
    """A plan's runtime on the real cluster, and whether it meets the memory limit there.

    `counts` is also true if the plan meets the limit only on the hardware that its search assumed.
    """

    runtime: float
    fits: bool
    counts: bool

    def __str__(self) -> str:
        text = f"{self.runtime:,.0f}"
        return text if self.fits else f"{text}*" if self.counts else f"({text})"


def assumed_hardware(real: regal_env.Hardware) -> dict[str, dict[str, Any]]:
    """Return the simplified hardware of each baseline search."""
    fast = real.to_dict()
    sizes, slow_bandwidth, slow_latency = (
        fast.pop(name) for name in ("hosts", "network_bandwidth", "network_latency")
    )
    remote = 1 - sum(size * (size - 1) for size in sizes) / (real.devices * (real.devices - 1))
    return {
        "One host": fast | {"devices": sizes[0]},
        "All fast": fast,
        "All slow": fast | {"bandwidth": slow_bandwidth, "latency": slow_latency},
        # A send over this link takes the mean of its times between all pairs of devices.
        "Mean": fast
        | {
            "bandwidth": 1 / (remote / slow_bandwidth + (1 - remote) / fast["bandwidth"]),
            "latency": remote * slow_latency + (1 - remote) * fast["latency"],
        },
    }


def compare(real: regal_env.GraphProblem, budget: int, seed: int = 0) -> dict[str, Measured]:
    """Run every search and baseline, and evaluate its plan on the real problem."""

    def measure(agent: str, assumed: regal_env.GraphProblem) -> Measured:
        with warnings.catch_warnings(action="ignore", category=regal_env.InfeasibleWarning):
            warnings.simplefilter("ignore", regal_env.WeightTransferWarning)
            result = regal_env.solve(assumed, agent, budget=budget, seed=seed)
        outcome = real.evaluate(result.solution)
        return Measured(outcome.cost, outcome.feasible, outcome.feasible or result.feasible)

    row = {"One device": measure("one-device", real), "`heft`": measure("heft", real)}
    for name, hardware in assumed_hardware(real.hardware).items():
        row[name] = measure("list-search", regal_env.GraphProblem(real.graph, hardware=hardware))
    return row | {AWARE: measure("list-search", real)}


def gain(row: dict[str, Measured], names: tuple[str, ...]) -> float | None:
    """Return the fraction of runtime saved against the best of some baselines, if plans fit."""
    runtimes = [row[name].runtime for name in names if row[name].counts]
    return 1 - row[AWARE].runtime / min(runtimes) if runtimes and row[AWARE].fits else None


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*names: str) -> None:
    print_row(*names)
    print("|---|" + "--:|" * (len(names) - 1))


def percent(fraction: float | None) -> str:
    return "–" if fraction is None else f"{fraction:.1%}"


def print_summary(rows: list[dict[str, Measured]]) -> None:
    print_header("Baseline", "Fits", "Compared", "Mean gain", "Wins / ties / losses")
    groups = {name: (name,) for name in BASELINES}
    for title, names in (groups | {"Best uniform": UNIFORM, "Best of all": BASELINES}).items():
        gains = [each for row in rows if (each := gain(row, names)) is not None]
        wins, losses = sum(each > 1e-3 for each in gains), sum(each < -1e-3 for each in gains)
        print_row(
            title,
            sum(any(row[name].fits for name in names) for row in rows),
            len(gains),
            percent(mean(gains) if gains else None),
            f"{wins} / {len(gains) - wins - losses} / {losses}",
        )


def main() -> None:
    suite = regal_env.load_suite("models-v1")
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    parser.add_argument("--graphs", nargs="+", default=suite.names, choices=suite.names)
    parser.add_argument("--settings", nargs="+", default=list(SETTINGS), choices=SETTINGS)
    parser.add_argument("--budget", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for setting in arguments.settings:
        print(f"\n## {setting}\n")
        print_header("Graph", *BASELINES, AWARE, "Gain over the best uniform")
        rows = []
        for name in arguments.graphs:
            problem = suite.problem(name, memory_limit=SETTINGS[setting], **CLUSTER)
            rows.append(row := compare(problem, arguments.budget, arguments.seed))
            print_row(f"`{name}`", *row.values(), percent(gain(row, UNIFORM)))
        print()
        print_summary(rows)


if __name__ == "__main__":
    main()
