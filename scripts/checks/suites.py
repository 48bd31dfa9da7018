"""Check every graph of both suites against its digest, and print `synthetic-v1`'s sizes.

The synthetic graphs are rebuilt from their seeds. The models are read from their bundled files, and
aren't imported again.

It exits 1 if a graph differs from the published one, or if a topology is there twice.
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
    parser.add_argument("--beside", type=Path, help="a CSV of other graphs' ops and edges")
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
        sys.exit("a topology is there twice, or a graph is too large for the default spaces")
    models = len(list(regal_env.load_suite("models-v1")))
    print(f"{count:,} graphs of distinct topologies, and {models} models, match their digests.\n")

    theirs = None
    if arguments.beside:
        theirs = np.loadtxt(arguments.beside, delimiter=",", skiprows=1, usecols=(0, 1))
        sizes[arguments.beside.name] = theirs
    print("| Graphs | Count | Ops: quartiles | Edges: quartiles | p of ops, of edges |")
    print("|---|--:|--:|--:|--:|")
    for name, each in sizes.items():
        tests = [] if theirs is None or each is theirs else ks_2samp(each, theirs).pvalue
        print(
            f"| `{name}` | {len(each):,} | {quartiles(each[:, 0])} | {quartiles(each[:, 1])} "
            f"| {', '.join(f'{p:.2f}' for p in tests)} |"
        )


def quartiles(values: Floats) -> str:
    return ", ".join(f"{each:.0f}" for each in np.percentile(values, [25, 50, 75]))


if __name__ == "__main__":
    main()
