"""Check every graph of both suites against its digest, and print `synthetic-v1`'s graph sizes.

The synthetic graphs are regenerated from their seeds. The models are read from their bundled files,
and aren't imported again. With `--compare`, a two-sample Kolmogorov-Smirnov test compares each
split's sizes with those in a CSV file.

The exit status is 1 if a graph differs from the published one, or if a topology occurs twice.

    python scripts/checks/suites.py
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from scipy.stats import ks_2samp

import regal_env
from regal_env._jit.arrays import Floats
from regal_env.cli.printing import progress_bar
from regal_env.graph.suites import synthetic
from regal_env.graph.suites.selection import topology_hash


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--compare", "--beside", type=Path, help="a CSV of other graphs' op and edge counts"
    )
    arguments = parser.parse_args()

    topologies, sizes = set(), {}
    for split in synthetic.SyntheticSuite.splits:
        suite, rows = regal_env.load_suite(synthetic.NAME, split), []
        with progress_bar(split, len(suite)) as progress:
            for graph in suite:
                topologies.add(topology_hash(graph))
                rows.append((len(graph.ops), graph.num_edges))
                progress(len(rows))
        sizes[split] = np.array(rows, dtype=np.float64)
    count = sum(map(len, sizes.values()))
    if (
        len(topologies) < count
        or max(rows[:, 1].max() for rows in sizes.values()) > synthetic.SIZE.edges
    ):
        sys.exit("a topology occurs twice, or a graph is too large for the default spaces")
    models = len(list(regal_env.load_suite("models-v1")))
    print(f"{count:,} graphs of distinct topologies, and {models} models, match their digests.\n")

    reference = None
    if arguments.compare:
        reference = np.loadtxt(arguments.compare, delimiter=",", skiprows=1, usecols=(0, 1))
        sizes[arguments.compare.name] = reference
    print("| Graphs | Count | Ops: quartiles | Edges: quartiles | KS test p: ops, edges |")
    print("|---|--:|--:|--:|--:|")
    for name, sample in sizes.items():
        p_values = (
            [] if reference is None or sample is reference else ks_2samp(sample, reference).pvalue
        )
        print(
            f"| `{name}` | {len(sample):,} | {quartiles(sample[:, 0])} | {quartiles(sample[:, 1])} "
            f"| {', '.join(f'{p:.2f}' for p in p_values)} |"
        )


def quartiles(values: Floats) -> str:
    return ", ".join(f"{value:.0f}" for value in np.percentile(values, [25, 50, 75]))


if __name__ == "__main__":
    main()
