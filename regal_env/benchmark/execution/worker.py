"""The code of a study's worker process, which makes one run at a time. `isolation` manages it."""

import os
import random
import signal
import sys
import traceback
import warnings
from contextlib import ExitStack, suppress
from functools import cache, lru_cache
from typing import Any

import numpy as np

from regal_env._io.parent_process import exit_when_pipe_closes, on_parent_exit
from regal_env.benchmark.config.agents import StudyAgent
from regal_env.benchmark.config.problems import Instance, InstanceSet, StudyProblem
from regal_env.benchmark.execution.audit import audited
from regal_env.benchmark.execution.baseline import compute_baseline
from regal_env.benchmark.execution.timer import TimeoutTimer
from regal_env.benchmark.store import runs
from regal_env.benchmark.store.runs import UNUSED_FEATURES, Job, RunRecord, WorkerSession
from regal_env.benchmark.store.versions import versions_for
from regal_env.core.errors import MissingExtraError, RegalError
from regal_env.core.family import Family
from regal_env.core.problem import CannotContinue
from regal_env.core.solve import InfeasibleWarning, Result, UnusedFeatureWarning, solve

_MAX_MESSAGE = 4000

_timer: TimeoutTimer
_warmed_up: set[tuple[StudyProblem, StudyAgent]] = set()


def initialize(session: WorkerSession, semaphore: Any, parent: int, parent_pipe: Any) -> None:
    """Set up a new worker process, and arrange for it to exit when its parent does."""
    global _timer
    _timer = TimeoutTimer(semaphore)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The coordinator handles Ctrl-C.
    os.dup2(2, 1)  # Redirect agents' output to stderr, to keep it out of a command's result.
    on_parent_exit(parent, lambda: os._exit(1))
    exit_when_pipe_closes(parent_pipe.fileno())
    sys.path.extend(entry for entry in session.module_path if entry not in sys.path)
    with suppress(OSError):  # On another machine the folder may be missing, and unnecessary.
        os.chdir(session.folder)


def run_job(job: Job) -> RunRecord | None:
    """Make a run and return its record.

    The first time that this process sees an agent on a problem, it makes only a warm-up run and
    returns None. The caller then submits the job again.
    """
    instance = baseline = None
    try:
        instances = _instance_set(job.problem)
        # A live problem caches its builds, which would favour later agents, so it is never reused.
        is_live = job.problem.is_live
        instance = (
            instances.open(job.position) if is_live else _open_cached(instances, job.position)
        )
        is_cold = (job.problem, job.agent) not in _warmed_up
        if is_cold and job.warm_up and not is_live:
            _warmed_up.add((job.problem, job.agent))
            with suppress(Exception, SystemExit):  # The real run will report the error.
                _solve(job._replace(budget=min(job.budget or job.warm_up, job.warm_up)), instance)
            return None
        if job.needs_baseline:  # This comes first, as the agent may leave the problem in any state.
            baseline = compute_baseline(instances.family, instance)
        with ExitStack() as stack:
            if is_live:
                stack.enter_context(instances.loader.reserve(instance.problem))
                stack.enter_context(instance.problem)
            result, messages = _solve(job, instance)
        if write_error := getattr(instance.problem, "write_error", None):
            messages.insert(0, f"{runs.WRITE_ERROR_PREFIX}{write_error}")
        record = _record(job, instances.family, instance, result, "\n".join(messages))
    except BaseException as error:
        _open_cached.cache_clear()  # The agent may have left the problem in any state.
        is_refusal = job.is_trial and isinstance(error, RegalError | OSError)
        is_refusal &= not isinstance(error, CannotContinue)  # Other instances may succeed.
        if is_refusal or isinstance(error, MissingExtraError):
            raise
        digest, bound = instance[1:] if instance else (None, None)
        record = RunRecord(
            runs.RAISED, _describe_error(error), digest, bound, versions=versions_for(job.agent)
        )
    return record._replace(baseline=baseline)


_load_agent = cache(StudyAgent.load)


@lru_cache(maxsize=2)
def _instance_set(problem: StudyProblem) -> InstanceSet:
    problem.register_family()
    instances = InstanceSet(problem)
    if instances.family.uses_numba:
        _pause_for_numba()
    return instances


@lru_cache(maxsize=1)
def _open_cached(instances: InstanceSet, position: int) -> Instance:
    with warnings.catch_warnings(action="ignore"):  # Loading the study has shown these.
        return instances.open(position)


@cache
def _pause_for_numba() -> None:
    _timer.pause_for_numba()


def _solve(job: Job, instance: Instance) -> tuple[Result[Any], list[str]]:
    """Run the job's agent, and return its result and the distinct warnings that it caused."""
    agent = audited(_load_agent(job.agent))
    # Seed the global generators, so that an agent that ignores `rng` is reproducible too.
    random.seed(job.seed)
    np.random.seed(job.seed % 2**32)  # noqa: NPY002
    with _timer.running(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore", InfeasibleWarning)
        warnings.simplefilter("ignore", UnusedFeatureWarning)  # Reports have a mark for it.
        result = solve(
            instance.problem,
            agent,
            budget=job.budget,
            seed=job.seed,
            progress=_stop_trial if job.is_trial else None,
            **{"max_seconds": job.max_seconds} | job.agent.options,
        )
    return result, list(dict.fromkeys(str(each.message) for each in caught))


class _TrialOver(BaseException):
    """Ends a trial run. `SearchOver` can't be used, because some agents catch it and continue."""


def _stop_trial(spent: int) -> None:
    raise _TrialOver


def _record(
    job: Job, family: Family, instance: Instance, result: Result[Any], message: str
) -> RunRecord:
    details = {k: v for k, v in result.details.items() if k not in family.unstored_details}
    notes = dict(result.notes)
    if lacking := notes.pop(UNUSED_FEATURES, ()):
        # A plain function declares no features, even if it uses them.
        used = instance.problem.features_of(result.solution)
        if unused := [feature for feature in lacking if feature not in used]:
            notes[UNUSED_FEATURES] = unused
    return RunRecord(
        status=runs.OK,
        message=_sanitize(message),
        digest=instance.digest,
        bound=instance.bound,
        cost=float(result.cost),
        score=float(result.score),
        feasible=bool(result.feasible),
        evaluations=result.evaluations,
        seconds=result.seconds,
        versions=versions_for(job.agent),
        details=runs.to_json(details),
        notes=runs.to_json(notes),
        solution=runs.pack_solution(family, result.solution),
        trace=runs.pack_trace(result.trace),
    )


def _describe_error(error: BaseException) -> str:
    """Format an exception as one line with its cause, followed by the end of its traceback."""
    frames = "".join(traceback.format_tb(error.__traceback__, limit=-5))
    return _sanitize(f"{type(error).__name__}: {error}\n{frames}")


def _sanitize(text: str) -> str:
    """Truncate a message, and escape the characters that UTF-8 can't encode."""
    return text[:_MAX_MESSAGE].encode(errors="backslashreplace").decode()
