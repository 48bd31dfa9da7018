"""Measure a complete sub-space of our SGEMM kernel, and write it as a recording.

Each pass times every configuration once, in a new random order, so that drift in the machine's
speed affects all configurations equally. The recording lists several runs per configuration. A run
is the fastest launch of one pass, which is what live tuning would report. If there is only one
pass, each launch counts as a run.

The store is also the checkpoint: repeating the command measures only the runs that are missing.

    python scripts/data/record_sgemm.py timings.db sgemm-cpu-v1.json.gz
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

# `rtx` is the sub-space that Kernel Tuner's recordings of RTX GPUs cover, and `small` is a subset
# of it, so all of these recordings can be compared.
RTX: dict[str, tuple[int, ...]] = {"KWG": (32,), "KWI": (2,), "STRM": (0,), "STRN": (0,)}
SLICES = {
    "rtx": RTX,
    "small": RTX | {"MDIMC": (8, 16), "NDIMC": (8,), "MDIMA": (8,), "NDIMB": (8,)},
}


def canonical_config(config: Config) -> Config:
    """Return the configuration with parameters that don't affect the code set to their defaults.

    MDIMA and NDIMB only shape the copies to local memory, so they have no effect when SA or SB,
    respectively, disables the copy.
    """
    unused = [name for name, flag in (("MDIMA", "SA"), ("NDIMB", "SB")) if not config[flag]]
    return config | {name: REFERENCE[name] for name in unused}


class SharedBuildKernel(Kernel):
    """An SGEMM kernel whose configurations share a build if they compile to the same code.

    This halves the number of builds. Every configuration is still timed separately.
    """

    def program(self, config: Config) -> Program:
        return super().program(canonical_config(config))


def distribute(
    label: str,
    problems: Sequence[KernelProblem],
    configs: Sequence[Config],
    work: Callable[[KernelProblem, Config], object],
    seed: int,
) -> list[tuple[KernelProblem, Config]]:
    """Call `work` on every configuration, in random order, with one thread per problem.

    Configurations that share a build go to the same problem, consecutively. The result pairs each
    configuration with the problem that processed it.
    """
    builds = defaultdict(list)
    for config in configs:
        builds[config_key(canonical_config(config))].append(config)
    queue = list(builds.values())
    np.random.default_rng(seed).shuffle(queue)
    done: list[tuple[KernelProblem, Config]] = []
    with (
        progress_bar(label, len(configs)) as progress,
        ThreadPoolExecutor(len(problems)) as threads,
    ):

        def drain_queue(problem: KernelProblem) -> None:
            for same_build in remaining:
                for config in same_build:
                    work(problem, config)
                    done.append((problem, config))
                    progress(len(done))

        remaining = iter(queue)
        try:
            list(threads.map(drain_queue, problems))
        finally:
            queue.clear()  # After an interrupt, each thread stops after its current build.
    return done


def measure(problems: Sequence[KernelProblem], configs: Sequence[Config], passes: int) -> None:
    """Time the configurations until the store has `passes` measurements of each."""
    store = problems[0].store
    assert store
    run_counts = Counter(config_key(e.config) for _, entries in store.contents() for e in entries)

    def with_fewer_runs(runs: int) -> list[Config]:
        return [config for config in configs if run_counts[config_key(config)] < runs]

    if problems[0].device.kind != "cpu":
        for number in range(1, passes + 1):
            distribute(
                f"pass {number}", problems, with_fewer_runs(number), KernelProblem.measure, number
            )
        return
    # Compiling would disturb timings on a CPU, so everything is built first. Each configuration is
    # then timed by the worker that has its build cached.
    built = distribute("building", problems, with_fewer_runs(passes), KernelProblem.check, 0)
    for number in range(passes):
        with progress_bar(f"pass {number + 1}", len(built)) as progress:
            for position, index in enumerate(np.random.default_rng(number).permutation(len(built))):
                problem, config = built[index]
                if run_counts[config_key(config)] <= number:
                    problem.measure(config)
                progress(position + 1)


def to_row(passes: Sequence[Entry]) -> Row:
    """Combine one configuration's measurements, one per pass, into a row of the recording."""
    config = passes[0].config
    for entry in passes:
        if entry.status is not Status.OK:
            return Row(config, entry.status)
    launches = [[round(sample.time_ms, 4) for sample in entry.samples] for entry in passes]
    if len(passes) == 1:
        return Row(config, Status.OK, median(launches[0]), launches[0])
    runs = list(map(min, launches))
    return Row(config, Status.OK, round(mean(runs), 6), runs)


def describe_method(problem: KernelProblem, passes: int) -> str:
    units, repeats = problem.device.compute_units, problem.settings.repeats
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


def write_recording(store: Store, out: Path, method: str) -> None:
    ((_, entries),) = store.contents()
    by_config = defaultdict(list)
    for entry in entries:
        by_config[config_key(entry.config)].append(entry)
    rows = list(map(to_row, by_config.values()))
    recording = load_recording(store)
    rows.sort(key=lambda row: [row.config[name] for name in recording.values])
    about = {**recording.about, "method": method}
    save_t4(
        from_rows(out.name, rows, recording.values, reference=recording.reference, about=about), out
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path, help="a store that is used only for this recording")
    parser.add_argument("out", type=Path, help="the T4 file to write")
    parser.add_argument("--slice", choices=SLICES, default="small")
    parser.add_argument("--size", type=int, default=512)
    parser.add_argument("--passes", type=int, default=4)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--device")
    arguments = parser.parse_args()

    base = sgemm(arguments.size)
    base = replace(base, arguments=base.make_arguments())  # Shared by all the workers.
    kernel = SharedBuildKernel(**{field.name: getattr(base, field.name) for field in fields(base)})
    settings = {"device": arguments.device, "repeats": arguments.repeats, "store": arguments.store}
    with ExitStack() as stack:
        problems = [
            stack.enter_context(KernelProblem(kernel, timeout=3600, **settings))
            for _ in range(arguments.workers)
        ]
        allowed = SLICES[arguments.slice].items()
        configs = [
            c for c in problems[0].space if all(c[name] in values for name, values in allowed)
        ]
        with warnings.catch_warnings(action="error", category=StoreWriteWarning):
            measure(problems, configs, arguments.passes)
    write_recording(
        Store(arguments.store), arguments.out, describe_method(problems[0], arguments.passes)
    )


if __name__ == "__main__":
    main()
