"""Check the graphs of the synthetic and model suites against their digests, and print their sizes.

The synthetic graphs are regenerated from their seeds. The models are read from their bundled files,
and aren't imported again. With `--compare`, a two-sample Kolmogorov-Smirnov test compares each
split's sizes with those in a CSV file.

The exit status is 1 if a graph differs from the published one, if a synthetic topology occurs
twice, or if a family or a topology of `models-v2` is in two splits.

    python scripts/checks/suites.py
    python scripts/checks/suites.py --only models
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
from scipy.stats import ks_2samp

import regal_env
from regal_env._jit.arrays import Floats
from regal_env.cli.printing import progress_bar
from regal_env.graph.suites import model_families, synthetic
from regal_env.graph.suites.selection import topology_hash


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--compare", "--beside", type=Path, help="a CSV of other graphs' op and edge counts"
    )
    parser.add_argument("--only", choices=["synthetic", "models"])
    arguments = parser.parse_args()
    if arguments.only != "models":
        check_synthetic(arguments.compare)
    if arguments.only != "synthetic":
        check_models()


def check_models() -> None:
    print(f"\nThe {len(list(regal_env.load_suite('models-v1')))} graphs of models-v1 match.\n")
    print("| Split | Graphs | Families | Ops: range | Ops: quartiles | Megabytes | `draw`, ms |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    split_of: dict[int | str, str] = {}
    for split in model_families.ModelFamilySuite.splits:
        suite = model_families.ModelFamilySuite(split)
        for graph, entry in zip(suite, suite.entries, strict=True):
            for key in (entry["family"], topology_hash(graph)):
                if split_of.setdefault(key, split) != split:
                    sys.exit(f"{graph.name} has the family or topology of a {split_of[key]} graph")
        start = time.process_time()
        for index in range(len(suite)):
            suite.draw(index)
        milliseconds = 1e3 * (time.process_time() - start) / len(suite)
        ops = np.array([entry["ops"] for entry in suite.entries], dtype=np.float64)
        families = {entry["family"] for entry in suite.entries}
        stored = sum(file.stat().st_size for file in (model_families.FOLDER / split).iterdir())
        print(
            f"| `{split}` | {len(suite)} | {len(families)} | {ops.min():.0f} to {ops.max():,.0f} "
            f"| {quartiles(ops)} | {stored / 1e6:.1f} | {milliseconds:.1f} |"
        )


def check_synthetic(compare: Path | None) -> None:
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
    print(f"{count:,} graphs of distinct topologies match their digests.\n")

    reference = None
    if compare:
        reference = np.loadtxt(compare, delimiter=",", skiprows=1, usecols=(0, 1))
        sizes[compare.name] = reference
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
