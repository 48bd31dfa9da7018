"""Sharing a batch out among threads, for compiled code that releases the GIL."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache


def run_in_parts(work: Callable[[int, int], object], count: int, threads: int) -> None:
    """Call `work(first, end)` on even parts of `range(count)`. The caller's thread takes one."""
    parts = min(threads, count)
    if parts < 2:
        work(0, count)
        return
    cuts = [count * part // parts for part in range(parts + 1)]
    pool = _pool(os.getpid(), threads - 1)
    others = []
    try:
        for part in range(1, parts):
            others.append(pool.submit(work, cuts[part], cuts[part + 1]))
        work(0, cuts[1])
        for other in others:
            other.result()
    except BaseException:
        wait(others)  # They write to arrays that the caller may now drop or reuse.
        raise


@cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """One for each process, since a fork inherits a pool without its threads."""
    return ThreadPoolExecutor(threads, "regal-env")
