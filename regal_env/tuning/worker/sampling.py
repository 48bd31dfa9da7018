"""Taking the timing samples of one configuration, inside the worker process."""

import math
import time

from regal_env.tuning.backends.protocol import Device, Executor
from regal_env.tuning.measure.measurement import ExecutionError, Measurement, Sample, Status
from regal_env.tuning.worker.conditions import condition_reader
from regal_env.tuning.worker.messages import Time

_MAX_LAUNCHES_PER_SAMPLE = 1000  # A driver's queue holds about this many.


def take_samples(executor: Executor, device: Device, request: Time) -> Measurement:
    """Time the program that the executor built last, and then check its outputs again."""
    # Stopping early takes two slow launches, since the machine may have caused one.
    slow = request.checked_ms > request.slow_ms
    if not slow:
        executor.run(math.inf)  # A warm-up, since the device idled while we waited for its lock.
    samples: list[Sample] = []
    launches, tick_ms = 1, max(device.timer_tick_ns, 1) * 1e-6
    shortest_ms = math.inf
    while len(samples) < request.repeats and not (slow and samples):
        conditions, at = condition_reader(device).read(), time.time()
        took_ms = executor.time(launches)
        if took_ms < request.sample_ms and launches < _MAX_LAUNCHES_PER_SAMPLE:
            # The margin keeps a slightly faster sample from being discarded too.
            wanted = 1.25 * launches * request.sample_ms / max(took_ms, tick_ms)
            launches = min(max(math.ceil(wanted), launches + 1), _MAX_LAUNCHES_PER_SAMPLE)
            continue
        shortest_ms = min(shortest_ms, took_ms)
        samples.append(Sample(took_ms / launches, at, *conditions))
        slow = slow and samples[-1].time_ms > request.slow_ms
    executor.check()  # A data race may not show in the first launch.
    if shortest_ms < tick_ms:
        raise ExecutionError(
            Status.ZERO_TIME, "a launch took less than a tick of the device's timer"
        )
    cut_short = len(samples) < request.repeats
    message = "stopped early, because it is far slower than the best" if cut_short else ""
    return Measurement(Status.OK, tuple(samples), message, cut_short, executor.local_memory())
