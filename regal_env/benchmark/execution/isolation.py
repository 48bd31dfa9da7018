"""Keeping each run in a process that may hang or crash without taking anything else with it.

No executor does that: a dead process breaks a whole pool, and a dead rank ends a whole MPI job. So
a task, in whichever thread, process or rank it lands, hands its run to a worker process of its
own, which is kept for the next.

`tuning.worker` can't serve here. It passes plain data to a process that holds a driver, where this
sends agents' closures, and gives back their exceptions.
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
from regal_env.benchmark.execution.clock import Clock
from regal_env.benchmark.store import runs
from regal_env.benchmark.store.runs import Job, Origin, Record

_TICK_SECONDS = 0.1
_DEAD_PIPE = (errno.EPIPE, errno.EINVAL)
"""What a write to a dead process's pipe fails with. The second is Windows's."""
# There is a worker for each core, so more threads would only disturb the others' times.
_ENVIRONMENT = {
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    "LOKY_MAX_MEMORY_LEAK_SIZE": "4e9",  # By default, importing torch would look like a leak.
}


class _Worker:
    def __init__(self, origin: Origin) -> None:
        self.origin, self.owner, self.is_busy, self.is_closed = origin, os.getpid(), False, False
        # Dask's workers are daemons, which may have no children lest they be orphaned. Ours end.
        multiprocessing.current_process().daemon = False
        context = get_context("loky")
        semaphore = context.Semaphore(0)
        self._clock = Clock(semaphore)
        self._lifeline = context.Pipe(duplex=False)
        self._executor = loky.ProcessPoolExecutor(
            1,
            context=context,
            initializer=worker.begin,
            initargs=(origin, semaphore, self.owner, self._lifeline[0]),
            env={name: os.environ.get(name, value) for name, value in _ENVIRONMENT.items()},
        )
        # A process of someone else's pool waits for its children when it ends, before loky's hook.
        self._kill = multiprocessing.util.Finalize(
            self, self._executor.shutdown, kwargs={"kill_workers": True}, exitpriority=30
        )

    def run(self, job: Job) -> Record:
        record: Record | None = None
        while record is None:
            future, ticks = self._submit(job), 0
            # Counting ticks leaves out any time for which the whole study is suspended.
            while not wait([future], _TICK_SECONDS).done:
                ticks += self._clock.is_ticking
                if ticks * _TICK_SECONDS > job.timeout:
                    self.close()
                    return Record(runs.TIMED_OUT, f"no result within {job.timeout:g} s")
            record = future.result()
        return record

    def _submit(self, job: Job) -> Future[Record | None]:
        """The first call starts the process, and writes to its pipe from this thread."""
        try:
            future: Future[Record | None] = self._executor.submit(worker.step, job)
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
_ended: set[str] = set()


def run_isolated(origin: Origin, job: Job) -> Record:
    """Make one run. This is the task that executors are given."""
    # A crash gets a second try in a new process. The first may be the fault of an earlier agent, or
    # of a signal that is about to end the study, which then mustn't record it.
    for _ in range(2):
        chosen = _take(origin)
        try:
            return chosen.run(job)
        except BrokenExecutor as error:
            chosen.close()
            cause = re.search(r"\{(.+)\}", str(error))
        finally:
            chosen.is_busy = False
    return Record(runs.CRASHED, f"its process ended{f' with {cause[1]}' if cause else ''}")


def _take(origin: Origin) -> _Worker:
    with _lock:
        if origin.token in _ended:
            raise CancelledError
        _workers[:] = [w for w in _workers if w.owner == os.getpid() and not w.is_closed]
        idle = [each for each in _workers if not each.is_busy]
        chosen = next((each for each in idle if each.origin == origin), None)
        if chosen is None:
            if idle:  # An earlier study's, in a pool that has outlived it.
                idle[0].close()
            _workers.append(chosen := _Worker(origin))
        chosen.is_busy = True
        return chosen


def end_workers(origin: Origin) -> None:
    """End this process's workers for a study, even in the middle of a run."""
    with _lock:
        _ended.add(origin.token)
        for each in _workers:
            if each.origin == origin:
                each.close()
