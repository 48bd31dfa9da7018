"""Getting a live problem's measurements, from worker processes or from its store."""

import math
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import loky

from regal_env.core.errors import DeviceError, RegalError
from regal_env.core.problem import CannotContinue
from regal_env.tuning.arguments import size_in_bytes
from regal_env.tuning.backends.protocol import Device
from regal_env.tuning.kernel import Kernel
from regal_env.tuning.measure.measurement import ExecutionError, Measurement, Status
from regal_env.tuning.measure.prefetch import measure_in_background
from regal_env.tuning.measure.runner import Runner
from regal_env.tuning.measure.settings import MeasurementSettings
from regal_env.tuning.space.config_functions import call_rule
from regal_env.tuning.space.parameter_space import ParameterSpace
from regal_env.tuning.store.cache import MeasurementCache
from regal_env.tuning.store.writer import StoreWriter
from regal_env.tuning.worker.messages import Load

_MAX_WORKERS = 4
_CONTEXT_BYTES = 2**29  # An estimate of the device memory that a worker's driver context takes.
_BUILD_BYTES = 2**23  # With less free temporary space than this, the disk is blamed for a failure.


class Measurer:
    """Measures configurations, given their numbers in the space. Workers are started on demand.

    Attributes:
        resumed: The number of this run's evaluations that were answered from the store.
    """

    def __init__(
        self,
        kernel: Kernel,
        space: ParameterSpace,
        device: Device,
        settings: MeasurementSettings,
        store: StoreWriter | None,
    ) -> None:
        self._kernel, self._space, self._device = kernel, space, device
        self._settings, self._store = settings, store
        self._runners: list[Runner] = []
        self._inherited: list[Runner] = []
        self._prefetched: dict[int, Future[Measurement]] = {}
        self.begin_run()

    def for_kernel(self, kernel: Kernel, space: ParameterSpace) -> "Measurer":
        """Return a measurer for another kernel, which takes over these workers and their builds."""
        measurer = Measurer(kernel, space, self._device, self._settings, self._store)
        measurer._inherited = [*self._runners, *self._inherited]
        self._runners, self._inherited = [], []
        return measurer

    def begin_run(self) -> None:
        self._best_ms = math.inf
        self.resumed = 0
        self._disk_error: CannotContinue | None = None

    @property
    def write_error(self) -> RegalError | None:
        """The write failure that left the store incomplete or ended the run early, if any."""
        return (self._store.error if self._store else None) or self._disk_error

    def flush(self) -> None:
        """Retry writing the measurements that couldn't be written to the store."""
        if self._store:
            self._store.flush()

    def measure_candidate(self, number: int) -> Measurement:
        """Return a measurement for the search, which may be from the store or stopped early."""
        if number in self._prefetched:
            return self._prefetched.pop(number).result()
        if stored := self._find_stored(number):
            self.resumed += 1
            return self._track_best(stored)
        return self._measure(self._get_runners(1)[0], number)

    def measure_fully(self, number: int) -> Measurement:
        """Take a new measurement with all its samples, whatever the store has."""
        return self._measure(self._get_runners(1)[0], number, stop_early=False)

    def check(self, number: int) -> Measurement:
        """Build a configuration and check its result, without timing or storing it."""
        try:
            self._get_runners(1)[0].prepare(self._kernel.program(self._space[number]))
        except ExecutionError as error:
            return error.measurement
        return Measurement(Status.OK)

    @contextmanager
    def prefetching(self, numbers: Sequence[int]) -> Iterator[None]:
        """Measure, in the background, configurations that `measure_candidate` will be asked for."""
        new = [number for number in dict.fromkeys(numbers) if not self._find_stored(number)]
        workers = min(len(new), self._max_workers)
        if workers < 2:
            yield
            return
        try:
            with measure_in_background(
                self._get_runners(workers), self._measure, new
            ) as self._prefetched:
                yield
        except BaseException:
            self.close()
            raise
        finally:
            self._prefetched = {}

    def _measure(self, runner: Runner, number: int, *, stop_early: bool = True) -> Measurement:
        config = self._space[number]
        program = self._kernel.program(config)
        cutoff = (stop_early and self._settings.cutoff) or math.inf

        def record(measurement: Measurement) -> Measurement:
            if measurement.status in (Status.BUILD_FAILED, Status.LAUNCH_FAILED, Status.CRASHED):
                self._require_disk_space()
            if self._kernel.local_memory:
                declared = int(call_rule(self._kernel.local_memory, config))
                measurement = replace(measurement, local_memory=declared)
            if self._cache:
                self._cache.add(config, program, measurement)
            return self._track_best(measurement)

        try:
            return runner.measure(
                program, self._settings.repeats, lambda: cutoff * self._best_ms, record
            )
        except (OSError, sqlite3.Error, DeviceError):  # Workers and device locks need files too.
            self._require_disk_space()
            raise

    def _require_disk_space(self) -> None:
        """Raise if the disk is full, so that the failure isn't blamed on a configuration."""
        folder = tempfile.gettempdir()
        if shutil.disk_usage(folder).free < _BUILD_BYTES:
            self._disk_error = CannotContinue(
                f"{folder}: no space is left for building kernels. Free some, or set TMPDIR"
            )
            raise self._disk_error

    def _track_best(self, measurement: Measurement) -> Measurement:
        self._best_ms = min(self._best_ms, self._settings.time_ms(measurement))
        return measurement

    def _find_stored(self, number: int) -> Measurement | None:
        if not (self._cache and self._settings.resume):
            return None
        config = self._space[number]
        return self._cache.find(config, self._kernel.program(config))

    @cached_property
    def _load(self) -> Load:
        return Load(self._kernel.backend.load, self._device, self._kernel.make_arguments())

    @cached_property
    def _cache(self) -> MeasurementCache | None:
        if self._store is None:
            return None
        return MeasurementCache(
            self._store, self._kernel, self._load.arguments, self._device, self._settings
        )

    @property
    def _max_workers(self) -> int:
        """The number of workers. By default they use at most half of the device's memory."""
        each = sum(map(size_in_bytes, self._load.arguments)) + _CONTEXT_BYTES
        capacity = self._device.global_memory // 2 // each
        return self._settings.workers or min(_MAX_WORKERS, loky.cpu_count(), capacity)

    def _get_runners(self, count: int) -> list[Runner]:
        while len(self._runners) < count:
            if self._inherited:
                self._inherited[0].load(self._load)
                self._runners.append(self._inherited.pop(0))
            else:
                self._runners.append(Runner(self._load, self._settings.timeout))
        return self._runners[:count]

    def close(self) -> None:
        for runners in (self._runners, self._inherited):
            while runners:
                runners.pop().close()
        self.flush()

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name != "_load"}
        return state | {"_runners": [], "_inherited": [], "_prefetched": {}}
