"""Running a study: handing its runs to executors, and storing what comes back."""

import itertools
import subprocess
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue

import loky

from regal_env._io.files import PathLike, user_path
from regal_env.benchmark.config.launches import Launch
from regal_env.benchmark.config.study import Study, StudyLike, load_study, sitting
from regal_env.benchmark.execution.isolation import run_isolated
from regal_env.benchmark.execution.mpi import Pools, rank_pools, require_mpi4py
from regal_env.benchmark.store.run_store import Ledger, open_ledger
from regal_env.benchmark.store.runs import Job, Origin, Record
from regal_env.core.errors import InputError, RegalError, counted, unknown_name, whole_number

MAX_RUNS = 100_000_000

# Runs in flight for each worker of a lone executor: enough to cover the store's writes.
_QUEUED = 64
_UNKNOWN_WORKERS = 64

Progress = Callable[[int, int], None]


class LaunchError(RegalError, RuntimeError):
    """A study's `mpirun` ended early."""


@dataclass(frozen=True)
class Tally:
    """A study's runs: how many it has, how many were made just now, and how many are failures."""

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
) -> Tally:
    """Make those of a study's runs that the store lacks.

    Args:
        study: what `load_study` takes or gives.
        store: an SQLite file, which is made if there is none.
        workers: how many local processes make runs, by default one a core. With an executor, how
            many workers it has, if that is thousands.
        executor: any `concurrent.futures.Executor`, in place of the local processes.
        retry: make the failed runs again.
        redo: make these agents' runs again, by label.
        progress: called with the runs made so far, and the number to make.
    """
    default = _UNKNOWN_WORKERS if executor else loky.cpu_count()
    count = default if workers is None else whole_number("workers", workers)
    loaded, path = load_study(study), user_path(store)
    launches = {launch: _command(loaded, launch, path) for launch in loaded.by_launch() if launch}
    with ExitStack() as stack:
        pool = executor or stack.enter_context(ThreadPoolExecutor(count))
        origin = stack.enter_context(sitting(loaded.folder))
        ledger = stack.enter_context(open_ledger(path, loaded))
        remaining = _take_stock(loaded, ledger, retry, redo)
        if remaining.get(None):
            _make(loaded, None, ledger, origin, [(pool, count)], remaining[None], progress)
    for launch, command in launches.items():
        if remaining[launch]:
            _launch(loaded, launch, command, path)
    with open_ledger(path, loaded) as ledger:
        return Tally(loaded.runs, sum(remaining.values()), ledger.count_failed())


def run_on_ranks(
    study: StudyLike,
    store: PathLike,
    *,
    launch_id: str | None = None,
    check: Callable[[Study], None] | None = None,
    retry: bool = False,
    redo: Collection[str] = (),
    progress: Progress | None = None,
) -> Tally | None:
    """`run_study`, called by every rank of an MPI job. Rank 0 coordinates, and gets the tally.

    Args:
        launch_id: which of the study's own starts of `mpirun` this job is.
        check: called on rank 0 alone before any run, to raise if the work must not start.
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
        with sitting(loaded.folder) as origin, open_ledger(path, loaded) as ledger:
            if total := _take_stock(loaded, ledger, retry, redo)[launch]:
                _make(loaded, launch, ledger, origin, pools, total, progress)
            return Tally(loaded.runs, total, ledger.count_failed())


def _command(study: Study, launch: Launch, store: Path) -> list[str]:
    assert study.file
    require_mpi4py()
    return launch.command(study.file, store)


def _launch(study: Study, launch: Launch, command: list[str], store: Path) -> None:
    """Its rank 0 is the coordinator meanwhile."""
    code = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=2, check=False).returncode
    with open_ledger(store, study) as ledger:
        left = sum(1 for _ in ledger.pending(launch, study.jobs(study.by_launch()[launch])))
    if left:
        raise LaunchError(
            f"mpirun -n {launch.ranks} ended with status {code}, and {counted(left, 'run')} to go. "
            "Those that it finished are stored, and the same command resumes the study"
        )


def _take_stock(
    study: Study, ledger: Ledger, retry: bool, redo: Collection[str]
) -> dict[Launch | None, int]:
    if study.runs > MAX_RUNS:
        raise InputError(f"this study has {study.runs:,} runs, and the most is {MAX_RUNS:,}")
    labels = [agent.label for agent in study.agents]
    redo = [redo] if isinstance(redo, str) else redo
    for label in redo:
        if label not in labels:
            raise unknown_name("agent", label, labels)
    return ledger.take_stock(retry=retry, redo=redo)


def _make(
    study: Study,
    launch: Launch | None,
    ledger: Ledger,
    origin: Origin,
    pools: Pools,
    total: int,
    progress: Progress | None,
) -> None:
    ledger.begin_sitting(launch)
    cases, made, stored_at = study.by_launch()[launch], 0, time.perf_counter()
    if progress:
        progress(made, total)
    # Live timings come last and apart, since other runs would take the CPU from them.
    for is_live in (False, True):
        jobs = study.jobs([case for case in cases if case.problem.is_live == is_live])
        for finished in _stream(origin, ledger.pending(launch, jobs), pools):
            now = time.perf_counter()
            ledger.add(launch, finished, now - stored_at)
            made, stored_at = made + len(finished), now
            if progress:
                progress(made, total)


def _stream(
    origin: Origin, jobs: Iterator[Job], pools: Pools
) -> Iterator[list[tuple[Job, Record]]]:
    """The runs as they finish, with only so many submitted at a time.

    Executors do the scheduling. Where there are two, each gets a run for each that it finishes, and
    their queues are short, so that neither is left with work while the other idles.
    """
    done: SimpleQueue[Future[Record]] = SimpleQueue()
    flying: dict[Future[Record], tuple[Executor, Job]] = {}

    def submit(pool: Executor, count: int) -> None:
        for job in itertools.islice(jobs, count):
            future = pool.submit(run_isolated, origin, job)
            flying[future] = pool, job
            future.add_done_callback(done.put)

    try:
        for _ in range(_QUEUED if len(pools) == 1 else 2):
            for pool, workers in pools:
                submit(pool, workers)
        while flying:
            futures = [done.get(), *(done.get() for _ in range(done.qsize()))]
            broken = [future for future in futures if future.cancelled() or future.exception()]
            finished = [(*flying.pop(f), f.result()) for f in futures if f not in broken]
            yield [(job, record) for _, job, record in finished]
            for future in broken:  # Not an agent's fault, which a record would tell of.
                future.result()
            for pool, _, _ in finished:
                submit(pool, 1)
    finally:
        for future in flying:
            future.cancel()
