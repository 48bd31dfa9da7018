"""Tune our SGEMM, and time the winner beside CLBlast, and beside cuBLAS or NumPy.

All are given the same arrays, already on the device, and each result is checked before and after
the timing. They take turns. A turn is a run of calls, timed by the host's clock until the device
has finished, so it holds whatever else a library launches to pad or transpose.

CLBlast is the system's (Debian's libclblast1). cuBLAS comes through torch, on NVIDIA's GPUs.
"""

import argparse
import math
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from interleaved_timing import HEADER, Line, over
from sgemm_libraries import Contender, contenders

from regal_env import DeviceError, Kernel, KernelProblem, Output, Winner, solve
from regal_env.cli.flags import given
from regal_env.cli.printing import progress_bar, readable, say
from regal_env.tuning.backends.opencl.devices import choose_device
from regal_env.tuning.worker.locks import turn
from regal_env.tuning.worker.messages import Device
from regal_kernels.sgemm import SPACES, sgemm

TURN_SECONDS = 0.02
TARGETS = {("cpu", "CLBlast"): 4, ("gpu", "CLBlast"): 1.4, ("gpu", "cuBLAS"): 0.9}


def race(field: dict[str, Contender], output: Output, rounds: int) -> dict[str, list[float]]:
    """Each one's seconds a call, round by round."""

    def check() -> None:
        for name, each in field.items():
            if mismatch := output.mismatch(each.result()):
                raise SystemExit(f"{name} gave a wrong product: {mismatch}")

    for each in field.values():
        each.seconds_a_call(1)  # Builds what it needs.
    check()
    calls = {name: math.ceil(TURN_SECONDS / each.seconds_a_call(2)) for name, each in field.items()}
    seconds: dict[str, list[float]] = {name: [] for name in field}
    rng = np.random.default_rng(0)
    for _ in range(rounds):
        for name in rng.permutation(list(field)):
            field[name].seconds_a_call(1)  # Takes the device and its caches over from the last.
            seconds[name].append(field[name].seconds_a_call(calls[name]))
            time.sleep(field[name].rest_seconds)
    check()
    return seconds


class Search(NamedTuple):
    space: str = "wide"
    agent: str = "brkga"
    budget: int = 1000
    seed: int = 0
    workers: int | None = None
    store: Path | None = None


def tune(kernel: Kernel, device: Device, search: Search) -> Winner:
    began = time.perf_counter()
    problem = KernelProblem(kernel, device=device, workers=search.workers, store=search.store)
    with problem, progress_bar(f"tuning {kernel.size}", search.budget) as progress:
        found = solve(
            problem, search.agent, budget=search.budget, seed=search.seed, progress=progress
        )
    say(
        f"{kernel.size} on {device}: {search.agent} took {time.perf_counter() - began:.0f} s for "
        f"{found.evaluations} evaluations, and chose {readable(found.solution)}"
    )
    return Winner(kernel, found.solution)


def compare(device: Device, size: int, search: Search, rounds: int) -> Iterator[Line]:
    kernel = sgemm(size, search.space)
    matrices: Any = kernel.make_arguments()
    a, b, output = matrices
    winner = tune(replace(kernel, arguments=matrices), device, search)
    with turn(device, alone=True):
        seconds = race(contenders(device, winner, a, b), output, rounds)
    shown = {
        name: f"{2e-9 * size**3 / np.median(own):,.1f} GFLOP/s" for name, own in seconds.items()
    }
    own, what = seconds.pop("Ours"), f"SGEMM, {size}³, on a {device.kind.upper()}"
    if "CLBlast" not in seconds:
        yield Line(what, shown["Ours"], "CLBlast isn't installed", [math.nan], 1)
    for name, peer in seconds.items():
        target = TARGETS.get((device.kind, name))
        yield Line(what, shown["Ours"], f"{name}: {shown[name]}", over(peer, own), target)


def sgemm_cpu(rounds: int) -> Iterator[Line]:
    return compare(choose_device("cpu"), 1024, Search("standard", "bayes", 50), 2 * rounds)


def sgemm_gpu(rounds: int) -> Iterator[Line]:
    try:
        device = choose_device("gpu")
    except DeviceError as error:
        say(f"SGEMM on a GPU is left out: {error}")
        return
    for size in (2048, 4096):
        yield from compare(device, size, Search(), 6 * rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[2048, 4096])
    parser.add_argument("--space", choices=SPACES)
    parser.add_argument("--agent")
    parser.add_argument("--budget", type=int)
    parser.add_argument("--seed", type=int)
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--store", type=Path, help="keep the tuning here, and resume from it")
    parser.add_argument("--device")
    arguments = parser.parse_args()

    device = choose_device(arguments.device)
    search = Search(**given(**{name: getattr(arguments, name) for name in Search._fields}))
    print(HEADER)
    for size in arguments.sizes:
        for line in compare(device, size, search, arguments.rounds):
            print(line, flush=True)


if __name__ == "__main__":
    main()
