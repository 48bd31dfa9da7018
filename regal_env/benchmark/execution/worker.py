"""Inside the process that runs agents, one at a time. `isolation` starts and ends it."""

import os
import random
import signal
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from typing import Any

import numpy as np

from regal_env._io.parent_process import after_parent, end_with_pipe
from regal_env.benchmark.config.agents import StudyAgent
from regal_env.benchmark.config.problems import Instance, Source, StudyProblem
from regal_env.benchmark.execution.audit import audited
from regal_env.benchmark.execution.clock import Clock
from regal_env.benchmark.store import runs
from regal_env.benchmark.store.runs import Job, Origin, Record
from regal_env.benchmark.store.versions import versions_for
from regal_env.core.errors import MissingExtraError, RegalError
from regal_env.core.solve import InfeasibleWarning, Result, solve
from regal_env.tuning.worker.locks import whole_run

_MAX_MESSAGE = 4000

_clock: Clock
_warm: set[tuple[StudyProblem, StudyAgent]] = set()


def begin(origin: Origin, semaphore: Any, parent: int, lifeline: Any) -> None:
    global _clock
    _clock = Clock(semaphore)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the coordinator's to handle.
    os.dup2(2, 1)  # What agents print must stay out of a command's result.
    after_parent(parent, lambda: os._exit(1))
    end_with_pipe(lifeline.fileno())
    sys.path.extend(entry for entry in origin.module_path if entry not in sys.path)
    with suppress(OSError):  # Another machine may lack the folder, and need nothing from it.
        os.chdir(origin.folder)


def step(job: Job) -> Record | None:
    """Make a run. If the agent is new here, only warm it up, and return None."""
    instance = None
    try:
        instance = _open(job.problem, job.position)
        is_cold = (job.problem, job.agent) not in _warm
        if is_cold and job.warm_up and not job.problem.is_live:
            _warm.add((job.problem, job.agent))
            with suppress(Exception, SystemExit):  # The run itself will say.
                _solve(job._replace(budget=min(job.budget, job.warm_up)), instance)
            return None
        with _device_to_itself(job.problem, instance):
            result, warned = _solve(job, instance)
        return _record(job, instance, result, warned)
    except BaseException as error:
        _open_kept.cache_clear()  # The agent may have left the problem in any state.
        is_refusal = job.is_trial and isinstance(error, RegalError | OSError)
        if is_refusal or isinstance(error, MissingExtraError):
            raise
        digest, bound = instance[1:] if instance else (None, None)
        return Record(
            runs.RAISED, _describe(error), digest, bound, versions=versions_for(job.agent)
        )


_source = lru_cache(maxsize=2)(Source)
_load = cache(StudyAgent.load)


def _open(problem: StudyProblem, position: int) -> Instance:
    # A live problem keeps what it has built, which would favour the agents that come later.
    return Source(problem).open(position) if problem.is_live else _open_kept(problem, position)


@lru_cache(maxsize=1)
def _open_kept(problem: StudyProblem, position: int) -> Instance:
    if problem.family == "graph":
        _pause_for_numba()
    with warnings.catch_warnings(action="ignore"):  # The coordinator has given a file's warnings.
        return _source(problem).open(position)


@cache
def _pause_for_numba() -> None:
    _clock.pause_for_numba()


@contextmanager
def _device_to_itself(problem: StudyProblem, instance: Instance) -> Iterator[None]:
    """Single timings take turns anyway. Whole runs do too, or each would be timed waiting."""
    if not problem.is_live:
        yield
        return
    with whole_run(instance.problem.device), instance.problem:  # type: ignore[attr-defined]
        yield


def _solve(job: Job, instance: Instance) -> tuple[Result[Any], str]:
    agent = audited(_load(job.agent))
    # So that an agent that ignores `rng` still gives the same result on whichever worker.
    random.seed(job.seed)
    np.random.seed(job.seed % 2**32)  # noqa: NPY002
    with _clock.running(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore", InfeasibleWarning)
        result = solve(
            instance.problem,
            agent,
            budget=job.budget,
            seed=job.seed,
            progress=_stop if job.is_trial else None,
            **job.agent.options,
        )
    return result, "\n".join(dict.fromkeys(str(each.message) for each in caught))


class _TrialOver(BaseException):
    """Agents catch `SearchOver`, and some then go on."""


def _stop(spent: int) -> None:
    raise _TrialOver


def _record(job: Job, instance: Instance, result: Result[Any], warned: str) -> Record:
    details = {key: value for key, value in result.details.items() if key != "peak_tensors"}
    return Record(
        status=runs.OK,
        message=_storable(warned),
        digest=instance.digest,
        bound=instance.bound,
        cost=float(result.cost),
        score=float(result.score),
        feasible=bool(result.feasible),
        evaluations=result.evaluations,
        seconds=result.seconds,
        versions=versions_for(job.agent),
        details=runs.to_json(details),
        notes=runs.to_json(result.notes),
        solution=runs.pack_solution(result.solution),
        trace=runs.pack_trace(result.trace),
    )


def _describe(error: BaseException) -> str:
    """The cause on the first line, and then where it was raised."""
    frames = "".join(traceback.format_tb(error.__traceback__, limit=-5))
    return _storable(f"{type(error).__name__}: {error}\n{frames}")


def _storable(text: str) -> str:
    return text[:_MAX_MESSAGE].encode(errors="backslashreplace").decode()
