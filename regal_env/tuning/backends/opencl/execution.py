"""Building, checking, timing and calling OpenCL kernels. Only the worker process imports this."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from regal_env.core.errors import DeviceError
from regal_env.tuning.arguments import Argument, InOut, Output
from regal_env.tuning.backends.opencl.buffers import GuardedBuffer
from regal_env.tuning.backends.opencl.eventless_launch import enqueue_untimed
from regal_env.tuning.backends.opencl.identity import read_pci_address, read_uuid
from regal_env.tuning.backends.opencl.timer import LaunchStamps, find_timer_scale
from regal_env.tuning.backends.protocol import Device, Executor, Launch, Program
from regal_env.tuning.measure.measurement import ExecutionError, Status

_CACHED_BUILDS = 256


@contextmanager
def _reporting_driver_errors() -> Iterator[None]:
    try:
        yield
    except cl.Error as error:
        raise ExecutionError(Status.LAUNCH_FAILED, str(error)) from None


def _all_devices() -> list[cl.Device]:
    try:
        platforms = cl.get_platforms()
    except cl.Error:  # This is how the loader reports that no driver is installed.
        return []
    return [device for platform in platforms for device in platform.get_devices()]


def _kind(device: cl.Device) -> str:
    if device.type & cl.device_type.GPU:
        return "gpu"
    return "cpu" if device.type & cl.device_type.CPU else "other"


@_reporting_driver_errors()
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
    """Find a device that another process listed, although the two may see different devices."""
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
        raise ExecutionError(
            Status.LAUNCH_FAILED, f"this process doesn't see the device at {place}"
        )
    return _all_devices()[device.index if device.index in same else same[0]]


@cache
def _open_queue(device: Device) -> cl.CommandQueue:
    """Create a device's context and queue once, so that builds outlive a change of arguments."""
    profiling = cl.command_queue_properties.PROFILING_ENABLE
    return cl.CommandQueue(cl.Context([_locate(device)]), properties=profiling)


@lru_cache(_CACHED_BUILDS)
def _compile(context: cl.Context, name: str, source: str, options: tuple[str, ...]) -> cl.Kernel:
    try:
        return cl.Kernel(cl.Program(context, source).build(list(options)), name)
    except cl.Error as error:
        # Drop the note about pyopencl's copy of the source, which is deleted with the worker.
        log = str(error).partition("\n(source saved as")[0]
        if "INVALID_KERNEL_NAME" in log:
            log = f"the source has no __kernel function named {name}"
        raise ExecutionError(Status.BUILD_FAILED, log) from None


class OpenCLExecutor(Executor):
    """Keeps a kernel's arguments in guarded device buffers, and launches programs on them."""

    _kernel: cl.Kernel
    _launch: Launch

    @_reporting_driver_errors()
    def __init__(self, device: Device, arguments: Sequence[Argument]) -> None:
        self._device, self._queue = device, _open_queue(device)
        self._values = [
            each if isinstance(each, np.generic) else GuardedBuffer(self._queue, each, position)
            for position, each in enumerate(arguments)
        ]
        self._buffers = [value for value in self._values if isinstance(value, GuardedBuffer)]

    @_reporting_driver_errors()
    def build(self, program: Program) -> None:
        self._kernel = _compile(self._queue.context, program.name, program.source, program.options)
        self._launch = program.launch
        if self._kernel.num_args != len(self._values):
            raise ExecutionError(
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
            raise ExecutionError(
                Status.LAUNCH_FAILED, f"argument {position} can't be {given}: {error}"
            ) from None

    @_reporting_driver_errors()
    def run(self, limit_ms: float) -> float:
        event = self._reset_and_launch(outputs_too=True)
        if math.isfinite(limit_ms):
            self._enforce_limit(event, limit_ms)
        return self._elapsed_ms(event, event)

    @_reporting_driver_errors()
    def check(self) -> None:
        for buffer in self._buffers:
            if error := buffer.find_error():
                raise ExecutionError(Status.WRONG_RESULT, error)

    @_reporting_driver_errors()
    def check_timer(self) -> float:

        def launch() -> LaunchStamps:
            before = time.perf_counter_ns()
            event = self._reset_and_launch()
            event.wait()
            after = time.perf_counter_ns()
            return LaunchStamps(before, after, event.profile.start, event.profile.end)

        try:
            return find_timer_scale(launch, self._device.timer_tick_ns)
        except DeviceError as error:
            raise ExecutionError(Status.FAILED, str(error)) from None

    def _enforce_limit(self, event: cl.Event, limit_ms: float) -> None:
        """Wait for a launch, and raise as soon as it has certainly run for longer than the limit.

        The count starts when the driver reports that the kernel is running, since PoCL compiles
        before that. On a CPU it counts this process's CPU time, so that other workers' builds can't
        make a launch seem slow.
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
                raise ExecutionError(
                    Status.TOO_SLOW, f"a launch was stopped after {limit_ms:,.0f} ms"
                )
            time.sleep(pause)
            pause = min(2 * pause, 0.01)

    @_reporting_driver_errors()
    def local_memory(self) -> int:
        query = cl.kernel_work_group_info.LOCAL_MEM_SIZE
        size: Any = self._kernel.get_work_group_info(query, self._queue.device)
        return int(size)

    @_reporting_driver_errors()
    def time(self, launches: int) -> float:
        if launches == 1 or any(isinstance(buffer.argument, InOut) for buffer in self._buffers):
            # Each launch is timed separately, to exclude the resets of InOut arguments.
            events = (self._reset_and_launch() for _ in range(launches))
            return sum(self._elapsed_ms(event, event) for event in events)
        # No launch starts until all are queued, so that Python's overhead isn't timed.
        gate = cl.UserEvent(self._queue.context)
        launch = partial(cl.enqueue_nd_range_kernel, self._queue, self._kernel, *self._launch)
        try:
            first = launch(wait_for=[gate])
            enqueue_untimed(self._queue, self._kernel, self._launch, launches - 2)
            last = launch()
        finally:
            gate.set_status(cl.command_execution_status.COMPLETE)
        return self._elapsed_ms(first, last)

    def _elapsed_ms(self, first: cl.Event, last: cl.Event) -> float:
        """Wait for `last`, and return the time from the start of `first` to the end of `last`."""
        last.wait()
        return (last.profile.end - first.profile.start) * 1e-6 * (self._device.timer_scale or 1.0)

    @_reporting_driver_errors()
    def call(self, inputs: Sequence[Argument | None]) -> list[NDArray[Any]]:
        for position, (value, given) in enumerate(zip(self._values, inputs, strict=True)):
            if not isinstance(value, GuardedBuffer):
                self._set_argument(position, given)
            elif isinstance(given, np.ndarray):
                value.write(given)
        cl.enqueue_nd_range_kernel(self._queue, self._kernel, *self._launch).wait()
        for buffer in self._buffers:
            if overrun := buffer.find_overrun():
                raise ExecutionError(Status.WRONG_RESULT, overrun)
        return [buffer.read() for buffer in self._buffers if isinstance(buffer.argument, Output)]

    def _reset_and_launch(self, *, outputs_too: bool = False) -> cl.Event:
        for buffer in self._buffers:
            buffer.restore(outputs_too=outputs_too)
        return cl.enqueue_nd_range_kernel(self._queue, self._kernel, *self._launch)
