"""Measure a complete sub-space of our SGEMM kernel, and write it as a recording.

Everything is built first. Each pass then times every configuration once, in a new random order, so
that a machine's drift falls on all alike. A *run* is the fastest launch of a pass, which is what a
live step would report. The store is the checkpoint: a rerun makes only the runs that it lacks.
"""

import argparse
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from regal_env import KernelProblem, Status, Store, load_recording, save_t4
from regal_env.cli.output import progress_bar
from regal_env.tuning.replay.recording import Row, from_rows
from regal_env.tuning.rules import Config
from regal_env.tuning.store.database import config_key

# Within the slice that Kernel Tuner's recordings of RTX cards cover, so that the two compare.
SLICE = {
    "KWG": (32,),
    "MDIMC": (8, 16),
    "NDIMC": (8,),
    "MDIMA": (8,),
    "NDIMB": (8,),
    "KWI": (2,),
    "STRM": (0,),
    "STRN": (0,),
}


def measure(problems: list[KernelProblem], configs: list[Config], passes: int) -> None:
    """Each configuration stays with one problem, whose worker keeps its build."""
    store = problems[0].store
    assert store
    done = Counter(config_key(e.config) for _, entries in store.contents() for e in entries)
    wanted = [config for config in configs if done[config_key(config)] < passes]
    built: list[tuple[KernelProblem, Config]] = []
    with progress_bar("building", len(wanted)) as progress, ThreadPoolExecutor() as threads:

        def build(problem: KernelProblem) -> None:
            for config in queue:
                problem.check(config)
                built.append((problem, config))
                progress(len(built))

        queue = iter(wanted)
        list(threads.map(build, problems))
    for number in range(passes):
        with progress_bar(f"pass {number + 1}", len(built)) as progress:
            for count, index in enumerate(np.random.default_rng(number).permutation(len(built))):
                problem, config = built[index]
                if done[config_key(config)] <= number:
                    problem.measure(config)
                progress(count + 1)


def write(store: Store, out: Path, method: str) -> None:
    ((_, entries),) = store.contents()
    by_config = defaultdict(list)
    for entry in entries:
        by_config[config_key(entry.config)].append(entry)
    rows = []
    for own in by_config.values():
        failures = [entry.status for entry in own if entry.status is not Status.OK]
        runs = [round(min(entry.samples).time_ms, 4) for entry in own if entry.samples]
        timed = Row(own[0].config, Status.OK, round(sum(runs) / max(len(runs), 1), 6), runs)
        rows.append(Row(own[0].config, failures[0]) if failures else timed)
    whole = load_recording(store)
    rows.sort(key=lambda row: [row.config[name] for name in whole.values])
    about = {**whole.about, "method": method}
    save_t4(from_rows(out.name, rows, whole.values, reference=whole.reference, about=about), out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path, help="a store for this recording alone")
    parser.add_argument("out", type=Path, help="the T4 file to write")
    parser.add_argument("--size", type=int, default=512)
    parser.add_argument("--passes", type=int, default=4)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--device")
    arguments = parser.parse_args()

    settings = {"size": arguments.size, "device": arguments.device, "store": arguments.store}
    with ExitStack() as stack:
        problems = [
            stack.enter_context(KernelProblem("sgemm", timeout=3600, **settings))
            for _ in range(arguments.workers)
        ]
        space = problems[0].space
        configs = [c for c in space if all(c[name] in values for name, values in SLICE.items())]
        measure(problems, configs, arguments.passes)
    method = (
        f"{arguments.passes} passes over all configurations, each in a new random order, on "
        f"{problems[0].device.compute_units} compute units. A run is the fastest of "
        f"{problems[0].method.repeats} checked launches, and the time is the mean of the runs."
    )
    write(Store(arguments.store), arguments.out, method)


if __name__ == "__main__":
    main()
