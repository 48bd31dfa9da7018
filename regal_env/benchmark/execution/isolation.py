"""Isolating each run in a process that can hang or crash without affecting other runs.

Executors don't provide this: a dead process breaks a whole pool, and a dead rank ends a whole MPI
job. So each executor task, whether it runs in a thread, a process or a rank, passes its run to a
dedicated worker process, which is reused for later runs.

`tuning.worker` isn't suitable here. It passes plain data to a process that holds a driver, whereas
this module sends agents' closures and returns their exceptions.
"""

import errno
import multiprocessing
import multiprocessing.util
import os
import re
import threading
from concurrent.futures import BrokenExecutor, CancelledError, Future, wait

import loky
from loky.backend import get_context

from regal_env.benchmark.execution import worker
from regal_env.benchmark.execution.timer import TimeoutTimer
from regal_env.benchmark.store import runs
from regal_env.benchmark.store.runs import Job, RunRecord, WorkerSession

_POLL_SECONDS = 0.1
_DEAD_PIPE = (errno.EPIPE, errno.EINVAL)
"""The error numbers for writing to a dead process's pipe. Windows gives `EINVAL`."""
# There is one worker for each core, so more threads would only distort other workers' times.
_ENVIRONMENT = {
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    "LOKY_MAX_MEMORY_LEAK_SIZE": "4e9",  # By default, importing torch would look like a leak.
}


class _Worker:
    def __init__(self, session: WorkerSession) -> None:
        self.session, self.parent_pid, self.is_busy, self.is_closed = (
            session,
            os.getpid(),
            False,
            False,
        )
        # Dask's workers are daemon processes, which may not have children because those could be
        # orphaned. Our workers exit with their parent, so the restriction can be lifted.
        multiprocessing.current_process().daemon = False
        context = get_context("loky")
        semaphore = context.Semaphore(0)
        self._timer = TimeoutTimer(semaphore)
        self._parent_pipe = context.Pipe(duplex=False)
        self._executor = loky.ProcessPoolExecutor(
            1,
            context=context,
            initializer=worker.initialize,
            initargs=(session, semaphore, self.parent_pid, self._parent_pipe[0]),
            env={name: os.environ.get(name, value) for name, value in _ENVIRONMENT.items()},
        )
        # In a process of another pool, multiprocessing joins children at exit before loky's exit
        # hook has stopped them, so they are killed by a finalizer that runs earlier.
        self._kill = multiprocessing.util.Finalize(
            self, self._executor.shutdown, kwargs={"kill_workers": True}, exitpriority=30
        )

    def run(self, job: Job) -> RunRecord:
        """Make a run, after a warm-up if needed, and kill the process if it exceeds the timeout."""
        record: RunRecord | None = None
        while record is None:
            future, polls = self._submit(job), 0
            # Counting polls, not wall time, excludes time for which the study is suspended.
            while not wait([future], _POLL_SECONDS).done:
                polls += self._timer.is_counting
                if polls * _POLL_SECONDS > job.timeout:
                    self.close()
                    return RunRecord(runs.TIMED_OUT, f"no result within {job.timeout:g} s")
            record = future.result()
        return record

    def _submit(self, job: Job) -> Future[RunRecord | None]:
        """Submit a job. The first call starts the process and writes to its pipe in this thread."""
        try:
            future: Future[RunRecord | None] = self._executor.submit(worker.run_job, job)
        except OSError as error:
            if error.errno not in _DEAD_PIPE:
                raise
            raise BrokenExecutor from error
        return future

    def close(self) -> None:
        self.is_closed = True
        self._kill()


_lock = threading.Lock()
_workers: list[_Worker] = []
_ended_sessions: set[str] = set()


def run_isolated(session: WorkerSession, job: Job) -> RunRecord:
    """Make one run in a worker process. This is the task that is submitted to executors."""
    # A run that crashes is retried once in a new process. The first crash may be caused by an
    # earlier agent, or by a signal that is about to end the study, and must not be recorded.
    for _ in range(2):
        chosen = _acquire_worker(session)
        try:
            return chosen.run(job)
        except BrokenExecutor as error:
            chosen.close()
            cause = re.search(r"\{(.+)\}", str(error))
        finally:
            chosen.is_busy = False
    return RunRecord(runs.CRASHED, f"its process ended{f' with {cause[1]}' if cause else ''}")


def _acquire_worker(session: WorkerSession) -> _Worker:
    with _lock:
        if session.token in _ended_sessions:
            raise CancelledError
        _workers[:] = [w for w in _workers if w.parent_pid == os.getpid() and not w.is_closed]
        idle = [each for each in _workers if not each.is_busy]
        chosen = next((each for each in idle if each.session == session), None)
        if chosen is None:
            if idle:  # This worker is left over from an earlier study.
                idle[0].close()
            _workers.append(chosen := _Worker(session))
        chosen.is_busy = True
        return chosen


def end_workers(session: WorkerSession) -> None:
    """Stop the workers that this process started for one study, even in the middle of a run."""
    with _lock:
        _ended_sessions.add(session.token)
        for each in _workers:
            if each.session == session:
                each.close()
