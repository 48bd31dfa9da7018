"""Building, checking and timing on an OpenCL device. Only the worker process imports this."""

import math
import time
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from regal_env.core.errors import DeviceError
from regal_env.tuning.arguments import InOut, Output
from regal_env.tuning.backends.opencl.buffers import GuardedBuffer
from regal_env.tuning.backends.opencl.conditions import Conditions
from regal_env.tuning.backends.opencl.eventless_launch import enqueue_untimed
from regal_env.tuning.backends.opencl.identity import read_pci_address, read_uuid
from regal_env.tuning.backends.opencl.timer import LaunchStamps, find_timer_scale
from regal_env.tuning.kernel import Launch, Program
from regal_env.tuning.measure.measurement import Measurement, Sample, Status
from regal_env.tuning.worker.messages import Call, Device, Load, Time

_KEPT_BUILDS = 256
_MOST_LAUNCHES = 1000
"""In a sample. A driver's queue holds about as many."""


class Failure(Exception):
    """A configuration's fault. Its arguments are a `Status` and a message."""


def _all_devices() -> list[cl.Device]:
    try:
        platforms = cl.get_platforms()
    except cl.Error:  # How the loader says that no driver is installed.
        return []
    return [device for platform in platforms for device in platform.get_devices()]


def _kind(device: cl.Device) -> str:
    if device.type & cl.device_type.GPU:
        return "gpu"
    return "cpu" if device.type & cl.device_type.CPU else "other"


def list_devices() -> list[Device]:
    return [
        Device(
            index=index,
            name=device.name.strip(),
            kind=_kind(device),
            platform=device.platform.name.strip(),
            driver=device.driver_version.strip(),
            max_group_size=device.max_work_group_size,
            max_group_shape=tuple(device.max_work_item_sizes),
            local_memory=device.local_mem_size,
            max_buffer=device.max_mem_alloc_size,
            global_memory=device.global_mem_size,
            cache=device.global_mem_cache_size,
            compute_units=device.max_compute_units,
            max_clock_mhz=device.max_clock_frequency,
            timer_tick_ns=device.profiling_timer_resolution,
            vendor=device.vendor.strip(),
            version=device.version.strip(),
            uuid=read_uuid(device),
            pci_address=read_pci_address(device),
        )
        for index, device in enumerate(_all_devices())
    ]


def _locate(device: Device) -> cl.Device:
    """Find a device that may have been listed by a process that sees other devices."""
    if not (device.uuid or device.pci_address):
        return _all_devices()[device.index]
    same = [
        each.index
        for each in list_devices()
        if (each.uuid, each.pci_address) == (device.uuid, device.pci_address)
        and each.platform == device.platform
    ]
    if not same:
        place = device.pci_address or device.uuid
        raise Failure(Status.LAUNCH_FAILED, f"this process doesn't see the device at {place}")
    return _all_devices()[device.index if device.index in same else same[0]]


@cache
def _open(device: Device) -> tuple[cl.CommandQueue, Conditions]:
    """Once, so that builds outlive a change of arguments."""
    profiling = cl.command_queue_properties.PROFILING_ENABLE
    return cl.CommandQueue(cl.Context([_locate(device)]), properties=profiling), Conditions(device)


@lru_cache(_KEPT_BUILDS)
def _compiled(context: cl.Context, name: str, source: str, options: tuple[str, ...]) -> cl.Kernel:
    try:
        return cl.Kernel(cl.Program(context, source).build(list(options)), name)
    except cl.Error as error:
        # The copy of the source that pyopencl points to goes when the worker does.
        log = str(error).partition("\n(source saved as")[0]
        if "INVALID_KERNEL_NAME" in log:
            log = f"the source has no __kernel function named {name}"
        raise Failure(Status.BUILD_FAILED, log) from None


class LoadedKernel:
    """A kernel's arguments on a device, and the program that was last built for them."""

    _kernel: cl.Kernel
    _launch: Launch
    _sample_ms: float

    def __init__(self, load: Load) -> None:
        self._device = load.device
        self._queue, self._conditions = _open(load.device)
        self._values = [
            each if isinstance(each, np.generic) else GuardedBuffer(self._queue, each, position)
            for position, each in enumerate(load.arguments)
        ]
        self._buffers = [value for value in self._values if isinstance(value, GuardedBuffer)]
        self._checked_ms = math.inf

    def build(self, program: Program) -> None:
        self._kernel = _compiled(self._queue.context, program.name, program.source, program.options)
        self._launch, self._sample_ms = program.launch, program.sample_ms
        if self._kernel.num_args != len(self._values):
            raise Failure(
                Status.LAUNCH_FAILED,
                f"{program.name} takes {self._kernel.num_args} arguments, "
                f"and is given {len(self._values)}",
            )
        for position, value in enumerate(self._values):
            self._set_argument(
                position, value.buffer if isinstance(value, GuardedBuffer) else value
            )

    def _set_argument(self, position: int, value: Any) -> None:
        try:
            self._kernel.set_arg(position, value)
        except cl.Error as error:
            given = value.dtype if isinstance(value, np.generic) else "an array"
            raise Failure(
                Status.LAUNCH_FAILED, f"argument {position} can't be {given}: {error}"
            ) from None

    def check(self, limit_ms: float) -> None:
        event = self._start(outputs_too=True)
        if math.isfinite(limit_ms):
            self._watch(event, limit_ms)
        self._checked_ms = self._elapsed_ms(event, event)
        self._verify()

    def check_timer(self) -> float:
        """Return the device's `timer_scale`, from launches of the program that was last built."""

        def launch() -> LaunchStamps:
            before = time.perf_counter_ns()
            event = self._start()
            event.wait()
            after = time.perf_counter_ns()
            return LaunchStamps(before, after, event.profile.start, event.profile.end)

        try:
            return find_timer_scale(launch, self._device.timer_tick_ns)
        except DeviceError as error:
            raise Failure(Status.FAILED, str(error)) from None

    def _watch(self, event: cl.Event, limit_ms: float) -> None:
        """Fail once the launch has surely run for longer than the limit.

        The count starts when the driver says that it is running: PoCL compiles before that. On a
        CPU it is of this process's own work, so that other builds can't make a launch seem slow.
        """
        states = cl.command_execution_status
        on_cpu = self._device.kind == "cpu"
        clock, units = (
            (time.process_time, self._device.compute_units) if on_cpu else (time.monotonic, 1)
        )
        self._queue.flush()
        began, pause = clock(), 1e-4
        while (state := event.command_execution_status) > states.COMPLETE:
            if state != states.RUNNING:
                began = clock()
            elif (clock() - began) / units * 1000 > limit_ms:
                raise Failure(Status.TOO_SLOW, f"a launch was stopped after {limit_ms:,.0f} ms")
            time.sleep(pause)
            pause = min(2 * pause, 0.01)

    def time(self, request: Time) -> Measurement:
        # It takes two slow launches to be cut short, since one may be the machine's doing.
        slow = self._checked_ms > request.slow_ms
        if not slow:
            self._start(outputs_too=True).wait()  # The wait for a turn has cooled the device.
        samples: list[Sample] = []
        launches, tick_ms = 1, max(self._device.timer_tick_ns, 1) * 1e-6
        shortest_ms = math.inf
        while len(samples) < request.repeats and not (slow and samples):
            conditions, at = self._conditions.read(), time.time()
            took_ms = self._launches_ms(launches)
            if took_ms < self._sample_ms and launches < _MOST_LAUNCHES:
                # With a margin, so that a faster moment doesn't lose another sample.
                wanted = 1.25 * launches * self._sample_ms / max(took_ms, tick_ms)
                launches = min(max(math.ceil(wanted), launches + 1), _MOST_LAUNCHES)
                continue
            shortest_ms = min(shortest_ms, took_ms)
            samples.append(Sample(took_ms / launches, at, *conditions))
            slow = slow and samples[-1].time_ms > request.slow_ms
        self._verify()  # Again, as a race needn't show at the first launch.
        if shortest_ms < tick_ms:
            raise Failure(Status.ZERO_TIME, "a launch took less than a tick of the device's timer")
        cut_short = len(samples) < request.repeats
        return Measurement(
            Status.OK,
            tuple(samples),
            "cut short, as far slower than the best" if cut_short else "",
            cut_short,
            self._kernel.get_work_group_info(
                cl.kernel_work_group_info.LOCAL_MEM_SIZE, self._queue.device
            ),
        )

    def _launches_ms(self, count: int) -> float:
        """From the start of the first launch to the end of the last, by the device's clock."""
        if count == 1 or any(isinstance(buffer.argument, InOut) for buffer in self._buffers):
            # An InOut is set back between launches, and that is no part of their time.
            events = (self._start() for _ in range(count))
            return sum(self._elapsed_ms(event, event) for event in events)
        # None starts until all are queued, so that Python's speed doesn't decide.
        gate = cl.UserEvent(self._queue.context)
        launch = partial(cl.enqueue_nd_range_kernel, self._queue, self._kernel, *self._launch)
        try:
            first = launch(wait_for=[gate])
            enqueue_untimed(self._queue, self._kernel, self._launch, count - 2)
            last = launch()
        finally:
            gate.set_status(cl.command_execution_status.COMPLETE)
        return self._elapsed_ms(first, last)

    def _elapsed_ms(self, first: cl.Event, last: cl.Event) -> float:
        """Wait for `last`, and return the time from the start of `first` to the end of `last`."""
        last.wait()
        return (last.profile.end - first.profile.start) * 1e-6 * (self._device.timer_scale or 1.0)

    def call(self, request: Call) -> list[NDArray[Any]]:
        for position, (value, given) in enumerate(zip(self._values, request.inputs, strict=True)):
            if not isinstance(value, GuardedBuffer):
                self._set_argument(position, given)
            elif isinstance(given, np.ndarray):
                value.write(given)
        cl.enqueue_nd_range_kernel(self._queue, self._kernel, *self._launch).wait()
        for buffer in self._buffers:
            if overrun := buffer.overrun():
                raise Failure(Status.WRONG_RESULT, overrun)
        return [buffer.read() for buffer in self._buffers if isinstance(buffer.argument, Output)]

    def _start(self, *, outputs_too: bool = False) -> cl.Event:
        for buffer in self._buffers:
            buffer.restore(outputs_too=outputs_too)
        return cl.enqueue_nd_range_kernel(self._queue, self._kernel, *self._launch)

    def _verify(self) -> None:
        for buffer in self._buffers:
            if fault := buffer.fault():
                raise Failure(Status.WRONG_RESULT, fault)
