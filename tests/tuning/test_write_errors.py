"""Writes that fail during a search: to a full disk, and to a worker that has died."""

import errno
import re
import shutil
import sqlite3
import tempfile
from types import SimpleNamespace

import pytest

from regal_env import KernelProblem, Measurement, Status, solve
from regal_env.core.errors import RegalError
from regal_env.tuning.store.writer import StoreWriteWarning
from regal_env.tuning.worker.process import Worker, WorkerLost
from tests import cases
from tests.tuning.stored import fake_measurements


@pytest.fixture
def problem(device, tmp_path):
    kernel = cases.twice(groups=(1, 2, 4, 8))
    return KernelProblem(kernel, device=device, store=tmp_path / "my.db", rounds=1, workers=1)


def largest_first(evaluator, rng):
    for config in reversed(list(evaluator.problem.space)):
        evaluator.evaluate(config)


def group_size(program):
    return float(*program.launch.local_size)


def stored_count(problem):
    return sum(len(entries) for _, entries in problem.store.contents())


def test_a_search_survives_a_full_store_and_writes_later_when_there_is_space(problem, monkeypatch):
    connect = sqlite3.connect

    def without_space(*arguments, **keywords):
        db = connect(*arguments, **keywords)
        db.execute("PRAGMA max_page_count = 1")  # SQLite then reports a full disk on any growth.
        return db

    # A long log needs new pages, so the second measurement is the first that doesn't fit.
    wrong = Measurement(Status.WRONG_RESULT, message="log " * 10_000)
    fake_measurements(monkeypatch, lambda p: wrong if group_size(p) == 4 else group_size(p))
    with monkeypatch.context() as full:
        full.setattr(sqlite3, "connect", without_space)
        with pytest.warns(StoreWriteWarning, match=r"my\.db.*disk is full") as caught:
            result = solve(problem, largest_first, budget=4)
    assert (len(caught), result.evaluations, result.cost) == (1, 4, 1)
    assert isinstance(problem.write_error, RegalError)
    assert "my.db" in str(problem.write_error)
    assert stored_count(problem) == 1
    problem.close()
    assert (problem.write_error, stored_count(problem)) == (None, 4 + 3)  # Three were re-timed.


@pytest.mark.parametrize("symptom", [Measurement(Status.BUILD_FAILED), OSError(errno.ENOSPC, "")])
def test_a_full_temporary_folder_ends_the_search_with_its_result(problem, monkeypatch, symptom):
    def time_of(program):
        if len(programs) <= 2:
            return group_size(program)
        monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=0))
        if isinstance(symptom, OSError):
            raise symptom
        return symptom

    programs = fake_measurements(monkeypatch, time_of)
    with pytest.warns(UserWarning, match=re.escape(tempfile.gettempdir())):
        result = solve(problem, largest_first, budget=4)
    assert (result.cost, result.details["status_counts"], stored_count(problem)) == (
        4,
        {"ok": 2},
        2,
    )
    assert "no space is left" in str(problem.write_error)


class ClosedPipe:
    """The standard input of a dead process, on which every write fails with one error number."""

    def __init__(self, number):
        self.number = number

    def write(self, *content):
        raise OSError(self.number, "from the pipe")

    flush = close = write


@pytest.mark.parametrize("number", [errno.EPIPE, errno.EINVAL])
def test_a_write_to_a_dead_worker_is_a_crash_on_posix_and_on_windows(number):
    worker = Worker()
    worker.kill()
    with worker._process.stdin:
        worker._process.stdin = ClosedPipe(number)
        with pytest.raises(WorkerLost, match="the worker process ended") as lost:
            worker.request("anything", 60)
    assert (lost.value.status, worker.usable) == (Status.CRASHED, False)
