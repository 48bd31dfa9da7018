"""Measuring one kernel's configurations on one device."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from regal_env.core.errors import DeviceError
from regal_env.tuning.kernel import Kernel, Launch
from regal_env.tuning.messages import Device, Load, Measure, Measurement
from regal_env.tuning.worker import Worker, WorkerLost

START_TIMEOUT = 120.0
"""Seconds for a worker to start and load its driver, which no configuration is to blame for."""


class Runner:
    """Keeps a worker with the kernel's arguments loaded, and starts another when one is lost."""

    def __init__(self, kernel: Kernel, device: Device, *, repeats: int, timeout: float) -> None:
        self.kernel = kernel
        self.device = device
        self.repeats = repeats
        self.timeout = timeout
        self._worker: Worker | None = None

    def measure(self, config: Mapping[str, Any]) -> Measurement:
        """Build, check and time a configuration. Its failure is a status, not an exception."""
        if not (self._worker and self._worker.usable):
            self._worker = self._start_worker()
        launch = Launch(*(tuple(map(int, sizes)) for sizes in self.kernel.launch(config)))
        request = Measure(self.kernel.build_options(config), launch, self.repeats)
        try:
            measurement: Measurement = self._worker.ask(request, self.timeout)
        except WorkerLost as loss:
            return Measurement(loss.status, message=str(loss))
        if not measurement.samples_ms:
            # A kernel that failed may have damaged the driver's state or the inputs.
            self.close()
        return measurement

    def _start_worker(self) -> Worker:
        arguments = tuple(self.kernel.arguments(np.random.default_rng(0)))
        largest = max((argument.nbytes for argument in arguments), default=0)
        if largest > self.device.max_buffer:
            raise DeviceError(
                f"{self.kernel.name} needs a buffer of {largest:,} bytes, and {self.device} "
                f"allows {self.device.max_buffer:,}"
            )
        worker = Worker()
        load = Load(self.device.index, self.kernel.name, self.kernel.source, arguments)
        try:
            error = worker.ask(load, START_TIMEOUT)
        except WorkerLost as loss:
            error = str(loss)
        if error:
            worker.close()
            raise DeviceError(f"can't load {self.kernel.name} on {self.device}: {error}")
        return worker

    def close(self) -> None:
        if self._worker:
            self._worker.close()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_worker": None}
