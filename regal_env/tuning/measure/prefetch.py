"""Measuring a batch on several workers, so that their builds overlap."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from queue import SimpleQueue

from regal_env.tuning.measure.measurement import Measurement
from regal_env.tuning.measure.runner import Runner


@contextmanager
def measuring_ahead(
    runners: Sequence[Runner], measure: Callable[[Runner, int], Measurement], numbers: Iterable[int]
) -> Iterator[dict[int, Future[Measurement]]]:
    """Start measuring configurations, in order. The workers take turns to time, as any do.

    After an exception, work under way is dropped, and the runners are of no more use.
    """
    idle: SimpleQueue[Runner] = SimpleQueue()
    for runner in runners:
        idle.put(runner)

    def on_idle_runner(number: int) -> Measurement:
        runner = idle.get()
        try:
            return measure(runner, number)
        finally:
            idle.put(runner)

    threads = ThreadPoolExecutor(len(runners))
    try:
        yield {number: threads.submit(on_idle_runner, number) for number in numbers}
    except BaseException:
        for runner in runners:
            runner.abort()
        raise
    finally:
        threads.shutdown(cancel_futures=True)
