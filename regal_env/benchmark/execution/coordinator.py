"""Running a study: submitting its runs to executors, and storing their results."""

import itertools
import subprocess
import time
import warnings
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue

import loky

from regal_env._io.files import PathLike, user_path
from regal_env.benchmark.config.mpi_launch import MpiLaunch
from regal_env.benchmark.config.study import Study, StudyLike, load_study, worker_session
from regal_env.benchmark.execution.isolation import run_isolated
from regal_env.benchmark.execution.mpi import Pools, rank_pools, require_mpi4py
from regal_env.benchmark.store.run_store import RunStore, open_run_store
from regal_env.benchmark.store.runs import WRITE_ERROR_PREFIX, Job, RunRecord, WorkerSession
from regal_env.core.errors import InputError, RegalError, pluralize, unknown_name, whole_number

MAX_RUNS = 100_000_000

# With a single executor, enough runs are queued to keep it busy while the store is written.
_QUEUED_PER_WORKER = 64
_UNKNOWN_WORKERS = 64

Progress = Callable[[int, int], None]


class LaunchError(RegalError, RuntimeError):
    """An `mpirun` that a study started exited before finishing its runs."""


@dataclass(frozen=True)
class StudySummary:
    """The counts that `run_study` returns.

    Attributes:
        runs: The total number of runs in the study.
        made: How many runs this call made. The others were already in the store.
        failed: How many of the study's runs raised an exception, timed out or crashed.
    """

    runs: int
    made: int
    failed: int


def run_study(
    study: StudyLike,
    store: PathLike,
    *,
    workers: int | None = None,
    executor: Executor | None = None,
    retry: bool = False,
    redo: Collection[str] = (),
    progress: Progress | None = None,
) -> StudySummary:
    """Run a study in parallel, and store each run's result as it finishes.

    Runs that the store already has are skipped, so calling this again resumes an interrupted study.
    An agent that raises, hangs or crashes fails only its own run.

    Args:
        study: A `Study`, or anything that `load_study` accepts.
        store: The SQLite file for the results. It is created if it doesn't exist.
        workers: The number of local worker processes, by default one for each core. With an
            executor, this is its number of workers, which needs stating only if it has thousands.
        executor: Any `concurrent.futures.Executor`, such as Dask's, to use instead of local
            workers.
        retry: Whether to repeat the stored runs that failed.
        redo: The labels of agents whose stored runs are discarded and repeated.
        progress: A function that is called with the number of runs made and the number to make.

    Returns:
        A summary with the counts `runs` (in the study), `made` (by this call) and `failed`.

    Raises:
        InputError: If the study is wrong, an instance has changed since its runs were stored, or
            the store is in use or can't be written.

    Examples:
        >>> template = {"problem": {"recording": "sgemm-cpu-v1"}, "agent": "random", "budget": 10}
        >>> summary = run_study({"TEMPLATES": {"main": template}}, "example.db", workers=1)
        >>> summary.runs, summary.failed
        (1, 0)
    """
    default = _UNKNOWN_WORKERS if executor else loky.cpu_count()
    count = default if workers is None else whole_number("workers", workers)
    loaded, path = load_study(study), user_path(store)
    launches = {launch: _command(loaded, launch, path) for launch in loaded.by_launch() if launch}
    with ExitStack() as stack:
        pool = executor or stack.enter_context(ThreadPoolExecutor(count))
        session = stack.enter_context(worker_session(loaded.folder))
        run_store = stack.enter_context(open_run_store(path, loaded))
        remaining = _prepare_runs(loaded, run_store, retry, redo)
        if remaining.get(None):
            _execute_runs(
                loaded, None, run_store, session, [(pool, count)], remaining[None], progress
            )
    for launch, command in launches.items():
        if remaining[launch]:
            _run_mpirun(loaded, launch, command, path)
    with open_run_store(path, loaded) as run_store:
        return StudySummary(loaded.runs, sum(remaining.values()), run_store.count_failed())


def run_on_ranks(
    study: StudyLike,
    store: PathLike,
    *,
    launch_id: str | None = None,
    check: Callable[[Study], None] | None = None,
    retry: bool = False,
    redo: Collection[str] = (),
    progress: Progress | None = None,
) -> StudySummary | None:
    """Run a study on the ranks of the current MPI job. Every rank must call this.

    Args:
        study: A `Study`, or anything that `load_study` accepts.
        store: The SQLite file for the results, which only rank 0 writes.
        launch_id: The `MpiLaunch.id` of this job, if the study started `mpirun` itself.
        check: A function that rank 0 calls before any run. It can raise to prevent the study.
        retry: Whether to repeat the stored runs that failed.
        redo: The labels of agents whose stored runs are discarded and repeated.
        progress: A function that is called with the number of runs made and the number to make.

    Returns:
        The summary on rank 0, and None on the other ranks.
    """
    with rank_pools() as pools:
        if pools is None:
            return None
        loaded, path = load_study(study), user_path(store)
        if check:
            check(loaded)
        known = {launch.id: launch for launch in loaded.by_launch() if launch}
        if launch_id is None and known:
            raise InputError("this study has mpi_params, and starts mpirun itself: leave out --mpi")
        if launch_id is not None and launch_id not in known:
            raise unknown_name("launch", launch_id, known)
        launch, ranks = known.get(launch_id or ""), sum(count for _, count in pools)
        if launch and launch.ranks != ranks:
            raise InputError(
                f"this launch is for {launch.ranks} ranks, and MPI sees {ranks}. Is mpirun from "
                "the MPI library that mpi4py has loaded?"
            )
        with worker_session(loaded.folder) as session, open_run_store(path, loaded) as run_store:
            if total := _prepare_runs(loaded, run_store, retry, redo)[launch]:
                _execute_runs(loaded, launch, run_store, session, pools, total, progress)
            return StudySummary(loaded.runs, total, run_store.count_failed())


def _command(study: Study, launch: MpiLaunch, store: Path) -> list[str]:
    assert study.file
    require_mpi4py()
    return launch.command(study.file, store)


def _run_mpirun(study: Study, launch: MpiLaunch, command: list[str], store: Path) -> None:
    """Run `mpirun`, whose rank 0 writes to the store, and check that it finished its runs."""
    code = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=2, check=False).returncode
    with open_run_store(store, study) as run_store:
        remaining_runs = sum(
            1 for _ in run_store.pending(launch, study.jobs(study.by_launch()[launch]))
        )
    if remaining_runs:
        raise LaunchError(
            f"mpirun -n {launch.ranks} ended with status {code}, and "
            f"{pluralize(remaining_runs, 'run')} to go. "
            "Those that it finished are stored, and the same command resumes the study"
        )


def _prepare_runs(
    study: Study, run_store: RunStore, retry: bool, redo: Collection[str]
) -> dict[MpiLaunch | None, int]:
    if study.runs > MAX_RUNS:
        raise InputError(f"this study has {study.runs:,} runs, and the most is {MAX_RUNS:,}")
    labels = [agent.label for agent in study.agents]
    redo = [redo] if isinstance(redo, str) else redo
    for label in redo:
        if label not in labels:
            raise unknown_name("agent", label, labels)
    return run_store.prepare_runs(retry=retry, redo=redo)


def _execute_runs(
    study: Study,
    launch: MpiLaunch | None,
    run_store: RunStore,
    session: WorkerSession,
    pools: Pools,
    total: int,
    progress: Progress | None,
) -> None:
    run_store.record_launch_start(launch)
    cases, made, stored_at = study.by_launch()[launch], 0, time.perf_counter()
    if progress:
        progress(made, total)
    # Live problems run last and separately, because other runs would disturb their timings.
    for is_live in (False, True):
        jobs = study.jobs([case for case in cases if case.problem.is_live == is_live])
        jobs = run_store.pending(launch, jobs)
        if launch is None:  # In a scaling study, baselines would add to the first launch's time.
            jobs = run_store.requesting_baselines(jobs)
        for finished in _stream(session, jobs, pools):
            now = time.perf_counter()
            run_store.add(launch, finished, now - stored_at)
            made, stored_at = made + len(finished), now
            for job, record in finished:
                if record.message.startswith(WRITE_ERROR_PREFIX):
                    cause = record.message.partition("\n")[0]
                    warnings.warn(f"on {job.problem.label}, {cause}", stacklevel=3)
            if progress:
                progress(made, total)


def _stream(
    session: WorkerSession, jobs: Iterator[Job], pools: Pools
) -> Iterator[list[tuple[Job, RunRecord]]]:
    """Submit jobs, with a bounded number in flight, and yield batches of finished runs.

    The executors do the scheduling. If there are two, each gets a new job for each one that it
    finishes, and their queues are kept short, so that neither has a backlog while the other idles.
    """
    done: SimpleQueue[Future[RunRecord]] = SimpleQueue()
    in_flight: dict[Future[RunRecord], tuple[Executor, Job]] = {}

    def submit(pool: Executor, count: int) -> None:
        for job in itertools.islice(jobs, count):
            future = pool.submit(run_isolated, session, job)
            in_flight[future] = pool, job
            future.add_done_callback(done.put)

    try:
        for _ in range(_QUEUED_PER_WORKER if len(pools) == 1 else 2):
            for pool, workers in pools:
                submit(pool, workers)
        while in_flight:
            futures = [done.get(), *(done.get() for _ in range(done.qsize()))]
            broken = [future for future in futures if future.cancelled() or future.exception()]
            finished = [(*in_flight.pop(f), f.result()) for f in futures if f not in broken]
            yield [(job, record) for _, job, record in finished]
            for future in broken:  # Raise executor failures. An agent's failure is a record.
                future.result()
            for pool, _, _ in finished:
                submit(pool, 1)
    finally:
        for future in in_flight:
            future.cancel()
