"""The ranks of an MPI job as executors."""

from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from typing import cast

from regal_env.core.errors import InputError, require_extra

Pools = list[tuple[Executor, int]]
"""Executors, each with its number of workers."""


def require_mpi4py() -> None:
    require_extra("MPI", "mpi", "mpi4py")


@contextmanager
def rank_pools() -> Iterator[Pools | None]:
    """On rank 0, executors that span the job. The others serve them, and get None at the end.

    mpi4py's executor leaves out rank 0. Coordinating is little work, so it makes runs too, and n
    ranks are n workers.
    """
    require_mpi4py()
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{cause}: load your cluster's MPI, or pip install mpich") from None
    from mpi4py.futures import MPICommExecutor
    from mpi4py.run import set_abort_status

    ranks = MPI.COMM_WORLD.Get_size()
    try:
        with ThreadPoolExecutor(1) as own, MPICommExecutor(MPI.COMM_WORLD) as others:
            if others is None:
                yield None
            else:
                yield [(own, 1), (cast(Executor, others), ranks - 1)]
    except KeyboardInterrupt:
        set_abort_status(130)  # Or the ranks would wait for each other to finish MPI.
        raise
