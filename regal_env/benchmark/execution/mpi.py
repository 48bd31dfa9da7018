"""Using the ranks of an MPI job as `concurrent.futures` executors."""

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
    """Yield executors that span the MPI job on rank 0, and None on the other ranks.

    The other ranks execute tasks until rank 0 leaves the block. mpi4py's executor excludes rank 0,
    but coordinating is little work, so rank 0 gets an executor too, and n ranks are n workers.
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
        with ThreadPoolExecutor(1) as local, MPICommExecutor(MPI.COMM_WORLD) as others:
            if others is None:
                yield None
            else:
                yield [(local, 1), (cast(Executor, others), ranks - 1)]
    except KeyboardInterrupt:
        set_abort_status(130)  # Otherwise the ranks would block while finalizing MPI.
        raise
