"""Compare our tuned block-sparse kernel with Gu 2020's five schedules and with libraries.

Each of the paper's 36 cases is tuned first. The best configuration, the paper's schedules and the
libraries are then re-timed in interleaved rounds. Each is checked against SciPy's product in
float64, and a mismatch ends the run. Results are appended to a file as they are measured, so
repeating the command resumes it.

    python scripts/benchmarks/block_sparse.py cpu.jsonl --device cpu --budget 40 --jobs 2
"""

import argparse
import json
import math
import multiprocessing
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from block_sparse_libraries import LibraryRoutine, cuda_routines, host_routines
from block_sparse_report import Record, plot, print_report
from scipy.sparse import bsr_array

import regal_env
from regal_agents.tuners.bayes import search
from regal_env import Evaluator, KernelProblem, Measurement, Output
from regal_env.cli.printing import eprint
from regal_env.tuning.backends.opencl.devices import choose_device
from regal_env.tuning.measure.retiming import RetimedConfig, retime_interleaved
from regal_env.tuning.measure.statistics import find_statistic
from regal_env.tuning.worker.locks import device_lock
from regal_env.tuning.worker.messages import Device
from regal_kernels.block_sparse import CASES, block_sparse, paper_schedules

# Few rounds suffice, because this re-timing only selects the configuration that `compare` times.
_RETIMING_ROUNDS = 3


def paper_then_bayes(evaluator: Evaluator[Any], rng: np.random.Generator, *, block: int) -> None:
    """Evaluate the paper's configurations, then spend the rest of the budget with `bayes`."""
    for config in chain(*paper_schedules(block).values()):
        evaluator.evaluate(config)
    search(evaluator, rng)
    evaluator.notes["failures"] = [
        {"config": each.solution, "status": each.details["status"]}
        for each in evaluator.ranked()
        if not each.feasible
    ]


def tune(numbers: Sequence[int], device: Device, run: Record, path: Path) -> None:
    """Tune the cases with these indices, and append each one's best configuration to `path`."""
    warnings.simplefilter("ignore", regal_env.SeveralStatesWarning)
    with KernelProblem(block_sparse, device=device, workers=1, rounds=_RETIMING_ROUNDS) as problem:
        for number in numbers:
            problem.change_case(**CASES[number])
            result = regal_env.solve(
                problem,
                paper_then_bayes,
                budget=run["budget"],
                seed=run["seed"],
                block=CASES[number]["block"],
            )
            best = {"config": result.solution, "evaluations": result.evaluations}
            append(path, {"run": run, "case": number, **best, **result.notes})
            eprint(f"tuned {CASES[number]} in {result.seconds:.0f} s")


def compare(problem: KernelProblem, record: Record, rounds: int) -> dict[str, list[float]]:
    """Time all implementations of one case, and return each one's milliseconds per round."""
    case = CASES[record["case"]]
    problem.change_case(**case)
    configs = {"tuned": record["config"]}
    for name, variants in paper_schedules(case["block"]).items():
        for config in variants:
            configs[f"{name} {config['COLUMN_THREADS']}" if variants[1:] else name] = config
    assert all(config in problem.space for config in configs.values())
    implementations: dict[str, Callable[[], Measurement]] = {
        name: partial(problem.measure, config) for name, config in configs.items()
    }
    for name, routine in checked_routines(problem).items():
        implementations[name] = partial(measure_routine, problem, routine)
    measures = list(implementations.values())
    timings = {name: RetimedConfig(number) for number, name in enumerate(implementations)}
    statistic = find_statistic(problem.settings.statistic)
    retime_interleaved(lambda number: measures[number](), statistic, list(timings.values()), rounds)
    for name, timing in timings.items():
        if timing.failure:
            raise SystemExit(f"{name} at {case}: {timing.failure.status}: {timing.failure.message}")
    return {name: timing.rounds_ms for name, timing in timings.items()}


def checked_routines(problem: KernelProblem) -> dict[str, LibraryRoutine]:
    """Return the library routines for the kernel's X and W, after checking their results."""
    arguments: Any = problem.kernel.make_arguments()
    _, n, k, x, blocks, indices, indptr, y = arguments
    assert isinstance(y, Output)
    w = bsr_array((blocks, indices, indptr), (n, k))
    libraries = cuda_routines(x, w, problem.device.name) if problem.device.kind == "gpu" else {}
    libraries |= host_routines(x, w, dense=not libraries)
    for name, routine in libraries.items():
        if mismatch := routine.mismatch(y):
            raise SystemExit(f"{name} at {problem.kernel.size}: {mismatch}")
    return libraries


def measure_routine(problem: KernelProblem, routine: LibraryRoutine) -> Measurement:
    with device_lock(problem.device, exclusive=True):
        return routine.measure(problem.settings.repeats, problem.kernel.sample_ms)


def append(path: Path, record: Record) -> None:
    with path.open("a") as file:
        file.write(f"{json.dumps(record)}\n")


def read(path: Path, run: Record | None = None) -> dict[int, Record]:
    """Return the latest record of each case for one run, by default the file's last run."""
    lines = path.read_text().splitlines() if path.exists() else []
    records = [json.loads(line) for line in lines]
    return {each["case"]: each for each in records if each["run"] == (run or records[-1]["run"])}


def measure_cases(arguments: argparse.Namespace) -> dict[int, Record]:
    device, path = choose_device(arguments.device), arguments.results
    run = {
        "device": str(device),
        "source": block_sparse().digest,
        "budget": arguments.budget,
        "seed": arguments.seed,
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    # Cases with the same block size share builds, so each process gets a contiguous run of them.
    numbers = sorted(arguments.cases, key=lambda n: (CASES[n]["block"], CASES[n]["size"]))
    if untuned := [number for number in numbers if number not in read(path, run)]:
        chunk_size = math.ceil(len(untuned) / arguments.jobs)
        chunks = [
            untuned[start : start + chunk_size] for start in range(0, len(untuned), chunk_size)
        ]
        with ProcessPoolExecutor(len(chunks), multiprocessing.get_context("spawn")) as pool:
            list(pool.map(partial(tune, device=device, run=run, path=path), chunks))
    with KernelProblem(block_sparse, device=device) as problem:
        for number in numbers:
            if "rounds_ms" not in (record := read(path, run)[number]):
                began = time.monotonic()
                append(path, record | {"rounds_ms": compare(problem, record, arguments.rounds)})
                eprint(f"compared {CASES[number]} in {time.monotonic() - began:.0f} s")
    return read(path, run)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the JSON Lines file to append results to")
    parser.add_argument("--plot", type=Path, help="default: the results path, with .png")
    parser.add_argument("--device")
    parser.add_argument("--budget", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--jobs", type=int, default=1, help="cases to tune in parallel")
    all_cases = range(len(CASES))
    parser.add_argument(
        "--cases", type=int, nargs="+", default=all_cases, choices=all_cases, metavar="N"
    )
    parser.add_argument("--paper", type=Path, help="a CSV of the paper's times, to compare")
    parser.add_argument("--report", action="store_true", help="only report the stored results")
    arguments = parser.parse_args()
    if min(arguments.rounds, arguments.jobs) < 1 or arguments.budget < 10:
        parser.error("--rounds and --jobs must be at least 1, and --budget at least 10")

    by_case = read(arguments.results) if arguments.report else measure_cases(arguments)
    records = [by_case[n] for n in arguments.cases if "rounds_ms" in by_case.get(n, ())]
    if not records:
        parser.error(f"{arguments.results} contains no finished case")
    print_report(records, arguments.paper)
    plot(records).savefig(arguments.plot or arguments.results.with_suffix(".png"))


if __name__ == "__main__":
    main()
