"""speed.py's rows on starting up. Each is a new process's whole time."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial

from interleaved_timing import Line, duration, over, race


def python(*arguments: str, **variables: str) -> str:
    """Run it, and return its standard error."""
    command, environment = [sys.executable, *arguments], os.environ | variables
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, check=True
    ).stderr


def importing(rounds: int) -> Iterator[Line]:
    def load(module: str) -> float:
        python("-c", f"import {module}")
        return 1

    field = {module: partial(load, module) for module in ("regal_env", "gymnasium")}
    own, peer = race(field, 3 * rounds).values()
    shown = duration(own), f"`import gymnasium`: {duration(peer)}"
    yield Line("`import regal_env`", *shown, over(own, peer), 1.3, at_most=True)


def solving(rounds: int) -> Iterator[Line]:
    command = ("-m", "regal_env", "solve", "synthetic-v1/validation/0", "--memory-limit", "auto")
    with tempfile.TemporaryDirectory() as cache:
        seconds = []
        for run in range(rounds + 1):
            began = time.perf_counter()
            said = python(*command, NUMBA_CACHE_DIR=cache)
            seconds.append(time.perf_counter() - began)
            if ("Compiling" in said) != (run == 0):
                raise SystemExit(f"only the first run should compile, and run {run} said {said!r}")
    for what, own, limit in (("the first run", seconds[:1], 30), ("cached", seconds[1:], 2)):
        shares = [each / limit for each in own]
        yield Line(
            f"`regal-env solve`, {what}", duration(own), f"{limit} s", shares, 1, at_most=True
        )
