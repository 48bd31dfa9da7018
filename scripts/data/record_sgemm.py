"""Measure a complete sub-space of our SGEMM kernel, and write it as a recording.

Each pass times every configuration once, in a new random order, so that a machine's drift falls on
all alike. A *run* is the fastest launch of a pass, which is what a live step would report; with one
pass, each launch is a run. The store is the checkpoint: a rerun makes only the runs that it lacks.
"""

import argparse
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import fields, replace
from pathlib import Path
from statistics import mean, median

import numpy as np

from regal_env import Kernel, KernelProblem, Status, Store, load_recording, save_t4
from regal_env.cli.printing import progress_bar
from regal_env.tuning.kernel import Program
from regal_env.tuning.replay.recording import Row, from_rows
from regal_env.tuning.space.config_functions import Config
from regal_env.tuning.store.database import config_key
from regal_env.tuning.store.records import Entry
from regal_env.tuning.store.writer import StoreWriteWarning
from regal_kernels.sgemm import REFERENCE, sgemm

# What Kernel Tuner's recordings of RTX cards cover, and a part of it, so that they all compare.
RTX: dict[str, tuple[int, ...]] = {"KWG": (32,), "KWI": (2,), "STRM": (0,), "STRN": (0,)}
SLICES = {
    "rtx": RTX,
    "small": RTX | {"MDIMC": (8, 16), "NDIMC": (8,), "MDIMA": (8,), "NDIMB": (8,)},
}


def as_built(config: Config) -> Config:
    """MDIMA and NDIMB only shape the copies to local memory, and without one change no code."""
    unused = [name for name, flag in (("MDIMA", "SA"), ("NDIMB", "SB")) if not config[flag]]
    return config | {name: REFERENCE[name] for name in unused}


class SharedBuilds(Kernel):
    """Configurations with the same code have one build, which halves the builds. Each is timed."""

    def program(self, config: Config) -> Program:
        return super().program(as_built(config))


def share_out(
    label: str,
    problems: Sequence[KernelProblem],
    configs: Sequence[Config],
    work: Callable[[KernelProblem, Config], object],
    seed: int,
) -> list[tuple[KernelProblem, Config]]:
    """Work on all problems at once, one build after another. Returns who had what."""
    builds = defaultdict(list)
    for config in configs:
        builds[config_key(as_built(config))].append(config)
    queue = list(builds.values())
    np.random.default_rng(seed).shuffle(queue)
    done: list[tuple[KernelProblem, Config]] = []
    with (
        progress_bar(label, len(configs)) as progress,
        ThreadPoolExecutor(len(problems)) as threads,
    ):

        def serve(problem: KernelProblem) -> None:
            for twins in remaining:
                for config in twins:
                    work(problem, config)
                    done.append((problem, config))
                    progress(len(done))

        remaining = iter(queue)
        try:
            list(threads.map(serve, problems))
        finally:
            queue.clear()  # After an interrupt, the threads stop with the builds at hand.
    return done


def measure(problems: Sequence[KernelProblem], configs: Sequence[Config], passes: int) -> None:
    store = problems[0].store
    assert store
    done = Counter(config_key(e.config) for _, entries in store.contents() for e in entries)

    def lacking(runs: int) -> list[Config]:
        return [config for config in configs if done[config_key(config)] < runs]

    if problems[0].device.kind != "cpu":
        for number in range(1, passes + 1):
            share_out(f"pass {number}", problems, lacking(number), KernelProblem.measure, number)
        return
    # Builds can't overlap with a CPU's timings, so they come first. A worker keeps its builds.
    built = share_out("building", problems, lacking(passes), KernelProblem.check, 0)
    for number in range(passes):
        with progress_bar(f"pass {number + 1}", len(built)) as progress:
            for place, index in enumerate(np.random.default_rng(number).permutation(len(built))):
                problem, config = built[index]
                if done[config_key(config)] <= number:
                    problem.measure(config)
                progress(place + 1)


def to_row(passes: Sequence[Entry]) -> Row:
    config = passes[0].config
    for entry in passes:
        if entry.status is not Status.OK:
            return Row(config, entry.status)
    launches = [[round(sample.time_ms, 4) for sample in entry.samples] for entry in passes]
    if len(passes) == 1:
        return Row(config, Status.OK, median(launches[0]), launches[0])
    runs = list(map(min, launches))
    return Row(config, Status.OK, round(mean(runs), 6), runs)


def describe(problem: KernelProblem, passes: int) -> str:
    units, repeats = problem.device.compute_units, problem.method.repeats
    if passes == 1:
        return (
            f"One pass over all configurations, in a random order, on {units} compute units. A run "
            f"is one of {repeats} checked launches, and the time is their median."
        )
    return (
        f"{passes} passes over all configurations, each in a new random order, on {units} compute "
        f"units. A run is the fastest of {repeats} checked launches, and the time is the mean of "
        "the runs."
    )


def write(store: Store, out: Path, method: str) -> None:
    ((_, entries),) = store.contents()
    by_config = defaultdict(list)
    for entry in entries:
        by_config[config_key(entry.config)].append(entry)
    rows = list(map(to_row, by_config.values()))
    whole = load_recording(store)
    rows.sort(key=lambda row: [row.config[name] for name in whole.values])
    about = {**whole.about, "method": method}
    save_t4(from_rows(out.name, rows, whole.values, reference=whole.reference, about=about), out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path, help="a store for this recording alone")
    parser.add_argument("out", type=Path, help="the T4 file to write")
    parser.add_argument("--slice", choices=SLICES, default="small")
    parser.add_argument("--size", type=int, default=512)
    parser.add_argument("--passes", type=int, default=4)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--device")
    arguments = parser.parse_args()

    plain = sgemm(arguments.size)
    plain = replace(plain, arguments=plain.make_arguments())  # Once, for all the workers.
    kernel = SharedBuilds(**{field.name: getattr(plain, field.name) for field in fields(plain)})
    settings = {"device": arguments.device, "repeats": arguments.repeats, "store": arguments.store}
    with ExitStack() as stack:
        problems = [
            stack.enter_context(KernelProblem(kernel, timeout=3600, **settings))
            for _ in range(arguments.workers)
        ]
        wanted = SLICES[arguments.slice].items()
        configs = [c for c in problems[0].space if all(c[name] in own for name, own in wanted)]
        with warnings.catch_warnings(action="error", category=StoreWriteWarning):
            measure(problems, configs, arguments.passes)
    write(Store(arguments.store), arguments.out, describe(problems[0], arguments.passes))


if __name__ == "__main__":
    main()
