"""Measuring one kernel's configurations through one worker."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager
from typing import Any

from regal_env.core.errors import DeviceError
from regal_env.tuning.arguments import Argument, size_in_bytes
from regal_env.tuning.kernel import Program
from regal_env.tuning.measure.measurement import Measurement, Status
from regal_env.tuning.worker.locks import turn
from regal_env.tuning.worker.messages import Build, Call, Check, CheckTimer, Device, Load, Time
from regal_env.tuning.worker.process import Worker, WorkerLost

START_TIMEOUT = 120.0
"""Seconds for a worker to start and load its driver, which no configuration is to blame for."""

# Under these, cutting a configuration short saves less than it risks: fewer samples, or for a
# launch that is stopped, no time at all and a new worker.
_SHORTEST_CUT_MS = 20.0
_SHORTEST_STOP_MS = 1000.0

_STAGES = {
    Build: "the build",
    Check: "the first launch",
    CheckTimer: "the check of the timer",
    Time: "timing",
    Call: "the launch",
}


class Failed(Exception):
    """A request failed, and the worker is gone."""

    def __init__(self, measurement: Measurement) -> None:
        super().__init__(f"{measurement.status}: {measurement.message}")
        self.measurement = measurement


class Runner:
    """Keeps a worker with the kernel's arguments loaded, and starts another after any failure.

    Args:
        timeout: seconds for a configuration's build and launches together, less waiting for turns.
    """

    def __init__(self, arguments: Sequence[Argument], device: Device, timeout: float) -> None:
        self._device = device
        self._timeout = self._seconds_left = timeout
        self._worker: Worker | None = None
        self._aborted = False
        self.load(arguments)

    def load(self, arguments: Sequence[Argument]) -> None:
        """Use these arguments from now on. A running worker is kept, with its builds."""
        largest = max(map(size_in_bytes, arguments))
        if largest > self._device.max_buffer:
            raise DeviceError(
                f"the kernel needs a buffer of {largest:,} bytes, and {self._device} allows "
                f"{self._device.max_buffer:,}"
            )
        self._load = Load(self._device, tuple(arguments))
        if self.is_loaded:
            with self._turn(self._device, alone=False):
                self._send_arguments()

    def measure(
        self,
        program: Program,
        repeats: int,
        slow_ms: Callable[[], float] = lambda: math.inf,
        keep: Callable[[Measurement], Measurement] = lambda measurement: measurement,
    ) -> Measurement:
        """Build, check and time a program. Its failure is a status, not an exception.

        Args:
            slow_ms: gives the time over which a launch is far slower than the best so far.
            keep: takes the measurement before any other timing can start, and gives the result.
        """
        try:
            self._build(program)
            # A GPU's first launch needs a turn alone too, and one turn costs less than two.
            if on_cpu := self._device.kind == "cpu":
                with self._turn(self._device, alone=False):
                    self._check(slow_ms())
            with self._turn(self._device, alone=True):
                if not on_cpu:
                    self._check(slow_ms())
                return keep(self._ask(Time(repeats, max(slow_ms(), _SHORTEST_CUT_MS))))
        except Failed as failed:
            return keep(failed.measurement)

    def prepare(self, program: Program) -> None:
        """Build a program and check its result, or raise `Failed`."""
        self._build(program)
        # On a CPU the first launch is mostly more compiling.
        with self._turn(self._device, alone=self._device.kind != "cpu"):
            self._check(math.inf)

    def check_timer(self) -> float:
        """Return the device's `timer_scale`, using the prepared program, or raise `Failed`."""
        self._seconds_left = self._timeout
        with self._turn(self._device, alone=False):
            return float(self._ask(CheckTimer()))

    def _build(self, program: Program) -> None:
        if not self.is_loaded:
            with self._turn(self._device, alone=False):
                self._start_worker()
        self._seconds_left = self._timeout
        with self._turn(None, alone=False):
            self._ask(Build(program))

    def _check(self, slow_ms: float) -> None:
        self._ask(Check(max(slow_ms, _SHORTEST_STOP_MS)))

    def call(self, inputs: Sequence[Argument | None]) -> Any:
        """The prepared program's outputs for other inputs, or raise `Failed`."""
        self._seconds_left = self._timeout
        with self._turn(self._device, alone=False):
            return self._ask(Call(tuple(inputs)))

    @property
    def is_loaded(self) -> bool:
        return bool(self._worker and self._worker.usable)

    def _turn(self, device: Device | None, *, alone: bool) -> AbstractContextManager[None]:
        return turn(device, alone=alone, meanwhile=self._raise_if_aborted)

    def _start_worker(self) -> None:
        self._raise_if_aborted()
        self._worker = Worker()
        self._send_arguments()

    def _send_arguments(self) -> None:
        assert self._worker
        try:
            failure = self._worker.ask(self._load, START_TIMEOUT)
        except WorkerLost as loss:
            failure = Measurement(loss.status, message=str(loss))
        if failure:
            self.close()
            raise DeviceError(f"can't load the arguments on {self._device}: {failure.message}")

    def _ask(self, request: Build | Check | CheckTimer | Time | Call) -> Any:
        assert self._worker
        self._raise_if_aborted()
        try:
            reply = self._worker.ask(request, max(self._seconds_left, 0))
        except WorkerLost as loss:
            self._raise_if_aborted()
            late = loss.status is Status.TIMED_OUT
            cause = f"the limit of {self._timeout:g} s passed" if late else loss
            reply = Measurement(loss.status, message=f"during {_STAGES[type(request)]}, {cause}")
        self._seconds_left -= self._worker.waited
        if isinstance(reply, Measurement) and reply.status is not Status.OK:
            self.close()  # A kernel that failed may have damaged the driver's state or the inputs.
            raise Failed(reply)
        return reply

    def abort(self) -> None:
        """From another thread: end the work at hand, and all later, with `CancelledError`."""
        self._aborted = True
        if self._worker:
            self._worker.kill()

    def _raise_if_aborted(self) -> None:
        if self._aborted:
            raise CancelledError

    def close(self) -> None:
        if self._worker:
            self._worker.close()
