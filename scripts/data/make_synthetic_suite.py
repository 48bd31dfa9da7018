"""Select the graphs of `synthetic-v1`, and write the index of seeds that the package ships.

The filter runs BRKGA on about 36,000 candidate graphs, which takes two hours on one core. BRKGA's
random stream may differ in other releases of NumPy or regal-env, so the shipped index, and not this
script, defines the suite.

    python scripts/data/make_synthetic_suite.py index.json.gz --filter-log filter.jsonl
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from regal_env._io.files import write_or_gzip
from regal_env.cli.printing import progress_bar
from regal_env.graph.suites.selection import passes_filter, select
from regal_env.graph.suites.synthetic import FAMILY, SPLIT_SIZES, Seed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the .json.gz file to write")
    parser.add_argument(
        "--filter-log",
        "--verdicts",
        type=Path,
        required=True,
        help="a file that logs each candidate's filter result, so that a rerun resumes",
    )
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()

    arguments.filter_log.touch()
    lines = map(json.loads, arguments.filter_log.read_text().splitlines())
    passed = {tuple(seed): passes for seed, passes in lines}
    index: dict[str, dict[str, list[int | str]]] = defaultdict(lambda: defaultdict(list))
    with (
        ProcessPoolExecutor(arguments.workers) as pool,
        arguments.filter_log.open("a", buffering=1) as log,
        progress_bar("selecting", sum(SPLIT_SIZES.values())) as progress,
    ):

        def apply_filter(seeds: Sequence[Seed]) -> list[bool]:
            new = [seed for seed in seeds if seed not in passed]
            for seed, passes in zip(new, pool.map(passes_filter, new), strict=True):
                passed[seed] = passes
                print(json.dumps([seed, passes]), file=log)
            return [passed[seed] for seed in seeds]

        for done, (split, seed, graph) in enumerate(
            select(FAMILY, SPLIT_SIZES, apply_filter), start=1
        ):
            index[split]["candidates"].append(seed[0])
            index[split]["digests"].append(graph.digest[:8])
            progress(done)
    write_or_gzip(arguments.out, json.dumps(index, separators=(",", ":")).encode())


if __name__ == "__main__":
    main()
