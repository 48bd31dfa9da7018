"""Splitting a batch across a thread pool, for compiled code that releases the GIL."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache


def run_in_parts(work: Callable[[int, int], object], count: int, threads: int) -> None:
    """Split `range(count)` into nearly equal parts, run them in parallel, and wait for them all.

    Args:
        work: Called as `work(first, end)` for each part, where `end` is exclusive.
        count: The number of items.
        threads: The maximum number of threads, including the caller's, which takes the first part.
    """
    parts = min(threads, count)
    if parts < 2:
        work(0, count)
        return
    bounds = [count * part // parts for part in range(parts + 1)]
    pool = _pool(os.getpid(), threads - 1)
    futures = []
    try:
        for part in range(1, parts):
            futures.append(pool.submit(work, bounds[part], bounds[part + 1]))
        work(0, bounds[1])
        for future in futures:
            future.result()
    except BaseException:
        wait(futures)  # The threads write to arrays that the caller may free or reuse.
        raise


@cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """Return a thread pool for a process ID. A forked child can't use its parent's pool."""
    return ThreadPoolExecutor(threads, "regal-env")
