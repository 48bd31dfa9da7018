"""Where a live problem's measurements come from: its workers, or its store."""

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
from regal_env.tuning.arguments import Argument, size_in_bytes
from regal_env.tuning.kernel import Kernel
from regal_env.tuning.measure.measurement import Measurement, Status
from regal_env.tuning.measure.prefetch import measuring_ahead
from regal_env.tuning.measure.runner import Failed, Runner
from regal_env.tuning.measure.settings import Method
from regal_env.tuning.space.config_functions import ask
from regal_env.tuning.space.parameter_space import ParameterSpace
from regal_env.tuning.store.cache import Ledger
from regal_env.tuning.store.writer import StoreWriter
from regal_env.tuning.worker.messages import Device

_MAX_WORKERS = 4
_CONTEXT_BYTES = 2**29
_BUILD_BYTES = 2**23  # With less free in the temporary folder, a failure is put down to the disk.


class Bench:
    """Measures configurations by their numbers. Nothing is started until one is asked for.

    Attributes:
        resumed: how many of this run's candidates the store has answered.
    """

    def __init__(
        self,
        kernel: Kernel,
        space: ParameterSpace,
        device: Device,
        method: Method,
        store: StoreWriter | None,
    ) -> None:
        self._kernel, self._space, self._device = kernel, space, device
        self._method, self._store = method, store
        self._runners: list[Runner] = []
        self._inherited: list[Runner] = []
        self._ahead: dict[int, Future[Measurement]] = {}
        self.begin_run()

    def handed_to(self, kernel: Kernel, space: ParameterSpace) -> "Bench":
        """A bench for another kernel, which takes over this one's workers and their builds."""
        bench = Bench(kernel, space, self._device, self._method, self._store)
        bench._inherited = [*self._runners, *self._inherited]
        self._runners, self._inherited = [], []
        return bench

    def begin_run(self) -> None:
        self._best_ms = math.inf
        self.resumed = 0
        self._disk_error: CannotContinue | None = None

    @property
    def write_error(self) -> RegalError | None:
        """Why the store lacks measurements or the run ended early, if either happened."""
        return (self._store.error if self._store else None) or self._disk_error

    def flush(self) -> None:
        """Try again to write the measurements that the store refused."""
        if self._store:
            self._store.flush()

    def candidate(self, number: int) -> Measurement:
        """A measurement for the search, which may be a stored one, or be cut short."""
        if number in self._ahead:
            return self._ahead.pop(number).result()
        if stored := self._stored(number):
            self.resumed += 1
            return self._noting_best(stored)
        return self._measure(self._first_runners(1)[0], number)

    def afresh(self, number: int) -> Measurement:
        """A new and whole measurement."""
        return self._measure(self._first_runners(1)[0], number, whole=True)

    def check(self, number: int) -> Measurement:
        """Build and check, with no timing, and nothing stored."""
        try:
            self._first_runners(1)[0].prepare(self._kernel.program(self._space[number]))
        except Failed as failed:
            return failed.measurement
        return Measurement(Status.OK)

    @contextmanager
    def ahead(self, numbers: Sequence[int]) -> Iterator[None]:
        """Work on candidates that are all about to be asked for."""
        new = [number for number in dict.fromkeys(numbers) if not self._stored(number)]
        workers = min(len(new), self._workers)
        if workers < 2:
            yield
            return
        try:
            with measuring_ahead(self._first_runners(workers), self._measure, new) as self._ahead:
                yield
        except BaseException:
            self.close()
            raise
        finally:
            self._ahead = {}

    def _measure(self, runner: Runner, number: int, *, whole: bool = False) -> Measurement:
        config = self._space[number]
        program = self._kernel.program(config)
        cutoff = math.inf if whole else self._method.cutoff or math.inf

        def keep(measurement: Measurement) -> Measurement:
            if measurement.status in (Status.BUILD_FAILED, Status.LAUNCH_FAILED, Status.CRASHED):
                self._require_disk_space()
            if self._kernel.local_memory:
                declared = int(ask(self._kernel.local_memory, config))
                measurement = replace(measurement, local_memory=declared)
            if self._ledger:
                self._ledger.add(config, program, measurement)
            return self._noting_best(measurement)

        try:
            return runner.measure(
                program, self._method.repeats, lambda: cutoff * self._best_ms, keep
            )
        except (OSError, sqlite3.Error, DeviceError):  # Workers and device locks need files too.
            self._require_disk_space()
            raise

    def _require_disk_space(self) -> None:
        """Keep a full disk from being recorded as the fault of a configuration."""
        folder = tempfile.gettempdir()
        if shutil.disk_usage(folder).free < _BUILD_BYTES:
            self._disk_error = CannotContinue(
                f"{folder}: no space is left for building kernels. Free some, or set TMPDIR"
            )
            raise self._disk_error

    def _noting_best(self, measurement: Measurement) -> Measurement:
        self._best_ms = min(self._best_ms, self._method.time_ms(measurement))
        return measurement

    def _stored(self, number: int) -> Measurement | None:
        if not (self._ledger and self._method.resume):
            return None
        config = self._space[number]
        return self._ledger.find(config, self._kernel.program(config))

    @cached_property
    def _arguments(self) -> tuple[Argument, ...]:
        return self._kernel.make_arguments()

    @cached_property
    def _ledger(self) -> Ledger | None:
        if self._store is None:
            return None
        return Ledger(self._store, self._kernel, self._arguments, self._device, self._method)

    @property
    def _workers(self) -> int:
        """Each holds the arguments on the device, and half of its memory is left to others."""
        each = sum(map(size_in_bytes, self._arguments)) + _CONTEXT_BYTES
        room = self._device.global_memory // 2 // each
        return self._method.workers or min(_MAX_WORKERS, loky.cpu_count(), room)

    def _first_runners(self, count: int) -> list[Runner]:
        while len(self._runners) < count:
            if self._inherited:
                self._inherited[0].load(self._arguments)
                self._runners.append(self._inherited.pop(0))
            else:
                self._runners.append(Runner(self._arguments, self._device, self._method.timeout))
        return self._runners[:count]

    def close(self) -> None:
        for runners in (self._runners, self._inherited):
            while runners:
                runners.pop().close()
        self.flush()

    def __getstate__(self) -> dict[str, Any]:
        kept = {name: value for name, value in vars(self).items() if name != "_arguments"}
        return kept | {"_runners": [], "_inherited": [], "_ahead": {}}
