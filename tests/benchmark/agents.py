"""Agents for the tests' studies. Worker processes import this module, so it imports little."""

import ctypes
import os
import signal
import sys
import time
from pathlib import Path

import numpy as np

from regal_env import Agent


def sample(evaluator, rng, *, log=None, stall_while=None, stall_from=0):
    """Run random search, optionally logging the seed and process ids and waiting on a file."""
    seed = rng.bit_generator.seed_seq.entropy
    if log:
        with Path(log).open("a") as file:
            file.write(f"{seed} {os.getpid()} {os.getppid()}\n")
    while stall_while and seed >= stall_from and Path(stall_while).exists():
        time.sleep(0.02)
    evaluator.evaluate_keys(evaluator.problem.sample_keys(rng, evaluator.remaining))


def faulty(evaluator, rng, *, fault):
    """Fail in the given way for seed 1, and run random search for any other seed."""
    if rng.bit_generator.seed_seq.entropy == 1:
        match fault:
            case "raise":
                raise KeyError("no such thing")
            case "exit":
                sys.exit(3)
            case "hang":
                time.sleep(3600)
            case "crash":
                os.kill(os.getpid(), signal.SIGKILL)
    print("chatter")
    sample(evaluator, rng)


def holds_the_gil(evaluator, rng):
    sample(evaluator, rng, log="log")
    ctypes.PyDLL(None).sleep(60)


def ignores_rng(evaluator, rng):
    evaluator.evaluate_keys(np.random.rand(evaluator.remaining, evaluator.problem.num_keys))  # noqa: NPY002


def records_start_and_end(evaluator, rng):
    evaluator.notes["began"] = time.time()
    sample(evaluator, rng)
    evaluator.notes["ended"] = time.time()


def bypasses_evaluator(evaluator, rng):
    """Make 7 evaluations outside the budget, and then run random search."""
    evaluator.problem.evaluate_keys(evaluator.problem.sample_keys(rng, 7))
    sample(evaluator, rng)


misspelt = Agent(sample, ["graphs"])
