"""Run the 36 cases of Gu 2020: its five schedules, our tuned best, and the libraries.

Each case is tuned, and then the winner and all the others are timed afresh, in turns. Each of
them is checked against SciPy's product in float64, and a failure ends the run. Results are added to
a file as they come, and the same command goes on from there.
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
from block_sparse_libraries import Routine, cuda_routines, host_routines
from block_sparse_report import Record, plot, print_report
from scipy.sparse import bsr_array

import regal_env
from regal_agents.tuners.bayes import search
from regal_env import Evaluator, KernelProblem, Measurement, Output
from regal_env.cli.printing import say
from regal_env.tuning.backends.opencl.devices import choose_device
from regal_env.tuning.measure.retiming import Finalist, hold_final
from regal_env.tuning.measure.statistics import find_statistic
from regal_env.tuning.worker.locks import turn
from regal_env.tuning.worker.messages import Device
from regal_kernels.block_sparse import CASES, block_sparse, paper_schedules

# A run's own final only picks its winner, which is timed again afterwards.
_FINAL_ROUNDS = 3


def paper_then_bayes(evaluator: Evaluator[Any], rng: np.random.Generator, *, block: int) -> None:
    """The paper's configurations are charged like any others."""
    for config in chain(*paper_schedules(block).values()):
        evaluator.evaluate(config)
    search(evaluator, rng)
    evaluator.notes["failures"] = [
        {"config": each.solution, "status": each.details["status"]}
        for each in evaluator.ranked()
        if not each.feasible
    ]


def tune(numbers: Sequence[int], device: Device, run: Record, path: Path) -> None:
    warnings.simplefilter("ignore", regal_env.SeveralStatesWarning)
    with KernelProblem(block_sparse, device=device, workers=1, rounds=_FINAL_ROUNDS) as problem:
        for number in numbers:
            problem.change_case(**CASES[number])
            result = regal_env.solve(
                problem,
                paper_then_bayes,
                budget=run["budget"],
                seed=run["seed"],
                block=CASES[number]["block"],
            )
            found = {"config": result.solution, "evaluations": result.evaluations}
            append(path, {"run": run, "case": number, **found, **result.notes})
            say(f"tuned {CASES[number]} in {result.seconds:.0f} s")


def compare(problem: KernelProblem, record: Record, rounds: int) -> dict[str, list[float]]:
    """Each contender's time in each round."""
    case = CASES[record["case"]]
    problem.change_case(**case)
    configs = {"tuned": record["config"]}
    for name, own in paper_schedules(case["block"]).items():
        for config in own:
            configs[f"{name} {config['COLUMN_THREADS']}" if own[1:] else name] = config
    assert all(config in problem.space for config in configs.values())
    contenders: dict[str, Callable[[], Measurement]] = {
        name: partial(problem.measure, config) for name, config in configs.items()
    }
    for name, routine in routines(problem).items():
        contenders[name] = partial(measure_routine, problem, routine)
    measures = list(contenders.values())
    entrants = {name: Finalist(number) for number, name in enumerate(contenders)}
    statistic = find_statistic(problem.method.statistic)
    hold_final(lambda number: measures[number](), statistic, list(entrants.values()), rounds)
    for name, entrant in entrants.items():
        if entrant.failure:
            raise SystemExit(
                f"{name} at {case}: {entrant.failure.status}: {entrant.failure.message}"
            )
    return {name: entrant.rounds_ms for name, entrant in entrants.items()}


def routines(problem: KernelProblem) -> dict[str, Routine]:
    """On the kernel's own X and W, and held to the same answer."""
    arguments: Any = problem.kernel.make_arguments()
    _, n, k, x, blocks, indices, indptr, y = arguments
    assert isinstance(y, Output)
    w = bsr_array((blocks, indices, indptr), (n, k))
    found = cuda_routines(x, w, problem.device.name) if problem.device.kind == "gpu" else {}
    found |= host_routines(x, w, dense=not found)
    for name, routine in found.items():
        if mismatch := routine.mismatch(y):
            raise SystemExit(f"{name} at {problem.kernel.size}: {mismatch}")
    return found


def measure_routine(problem: KernelProblem, routine: Routine) -> Measurement:
    with turn(problem.device, alone=True):
        return routine.measure(problem.method.repeats, problem.kernel.sample_ms)


def append(path: Path, record: Record) -> None:
    with path.open("a") as file:
        file.write(f"{json.dumps(record)}\n")


def read(path: Path, run: Record | None = None) -> dict[int, Record]:
    """The latest record of each case in one run, by default the last in the file."""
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
    # Cases with one block size share their builds, so each process takes neighbours in this order.
    numbers = sorted(arguments.cases, key=lambda n: (CASES[n]["block"], CASES[n]["size"]))
    if untuned := [number for number in numbers if number not in read(path, run)]:
        share = math.ceil(len(untuned) / arguments.jobs)
        shares = [untuned[start : start + share] for start in range(0, len(untuned), share)]
        with ProcessPoolExecutor(len(shares), multiprocessing.get_context("spawn")) as pool:
            list(pool.map(partial(tune, device=device, run=run, path=path), shares))
    with KernelProblem(block_sparse, device=device) as problem:
        for number in numbers:
            if "rounds_ms" not in (record := read(path, run)[number]):
                began = time.monotonic()
                append(path, record | {"rounds_ms": compare(problem, record, arguments.rounds)})
                say(f"compared {CASES[number]} in {time.monotonic() - began:.0f} s")
    return read(path, run)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="a file of JSON lines, to add to")
    parser.add_argument("--plot", type=Path, help="by default the results' name, with .png")
    parser.add_argument("--device")
    parser.add_argument("--budget", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--jobs", type=int, default=1, help="cases that are tuned at once")
    every = range(len(CASES))
    parser.add_argument("--cases", type=int, nargs="+", default=every, choices=every, metavar="N")
    parser.add_argument("--paper", type=Path, help="the paper's table as CSV, to rank beside ours")
    parser.add_argument("--report", action="store_true", help="measure nothing: print the file's")
    arguments = parser.parse_args()
    if min(arguments.rounds, arguments.jobs) < 1 or arguments.budget < 10:
        parser.error("--rounds and --jobs are at least 1, and --budget at least 10")

    found = read(arguments.results) if arguments.report else measure_cases(arguments)
    records = [found[n] for n in arguments.cases if "rounds_ms" in found.get(n, ())]
    if not records:
        parser.error(f"{arguments.results} holds no finished case")
    print_report(records, arguments.paper)
    plot(records).savefig(arguments.plot or arguments.results.with_suffix(".png"))


if __name__ == "__main__":
    main()
