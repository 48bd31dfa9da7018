"""Polling the progress of a study that runs in other processes."""

import time
from pathlib import Path

import psutil

from regal_env import InputError, load_results


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def stored(store):
    try:
        return len(load_results(store))
    except InputError:  # The store doesn't exist yet.
        return 0


def logged():
    """Return (seed, process id, parent id) for each run that `agents.sample` has started."""
    lines = Path("log").read_text().splitlines() if Path("log").exists() else []
    return [tuple(map(int, line.split())) for line in lines]


def has_ended(process):
    try:
        return psutil.Process(process).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
