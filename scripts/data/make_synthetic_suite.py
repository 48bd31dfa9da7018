"""Choose the graphs of `synthetic-v1`, and write the list that the package ships.

It runs BRKGA on about 36,000 candidates, which takes two hours of one core. BRKGA's random stream
may differ in other releases of NumPy and of ours, so it is the list that defines the suite.
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from regal_env._io.files import write_packed
from regal_env.cli.printing import progress_bar
from regal_env.graph.suites.selection import passes_filter, select
from regal_env.graph.suites.synthetic import FAMILY, SPLIT_SIZES, Seed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the .json.gz file to write")
    parser.add_argument("--verdicts", type=Path, required=True, help="a file to resume from")
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()

    arguments.verdicts.touch()
    lines = map(json.loads, arguments.verdicts.read_text().splitlines())
    verdicts = {tuple(seed): passes for seed, passes in lines}
    index: dict[str, dict[str, list[int | str]]] = defaultdict(lambda: defaultdict(list))
    with (
        ProcessPoolExecutor(arguments.workers) as pool,
        arguments.verdicts.open("a", buffering=1) as log,
        progress_bar("choosing", sum(SPLIT_SIZES.values())) as progress,
    ):

        def judge(seeds: Sequence[Seed]) -> list[bool]:
            new = [seed for seed in seeds if seed not in verdicts]
            for seed, passes in zip(new, pool.map(passes_filter, new), strict=True):
                verdicts[seed] = passes
                print(json.dumps([seed, passes]), file=log)
            return [verdicts[seed] for seed in seeds]

        for done, (split, seed, graph) in enumerate(select(FAMILY, SPLIT_SIZES, judge), start=1):
            index[split]["candidates"].append(seed[0])
            index[split]["digests"].append(graph.digest[:8])
            progress(done)
    write_packed(arguments.out, json.dumps(index, separators=(",", ":")).encode())


if __name__ == "__main__":
    main()
