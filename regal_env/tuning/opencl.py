"""Everything that touches OpenCL. Only the worker process imports this."""

import numpy as np
import pyopencl as cl

from regal_env.tuning.kernel import Argument, Launch, Output
from regal_env.tuning.messages import Device, Load, Measure, Measurement, Status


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
        )
        for index, device in enumerate(_all_devices())
    ]


class LoadedKernel:
    """A kernel's source, with its arguments on a device."""

    def __init__(self, load: Load) -> None:
        self._load = load
        self._context = cl.Context([_all_devices()[load.device]])
        profiling = cl.command_queue_properties.PROFILING_ENABLE
        self._queue = cl.CommandQueue(self._context, properties=profiling)
        self._values = [self._to_device(argument) for argument in load.arguments]
        self._outputs = [
            (position, argument, value)
            for position, (argument, value) in enumerate(
                zip(load.arguments, self._values, strict=True)
            )
            if isinstance(argument, Output) and isinstance(value, cl.Buffer)
        ]

    def _to_device(self, argument: Argument) -> cl.Buffer | np.generic:
        flags = cl.mem_flags
        if isinstance(argument, Output):
            return cl.Buffer(self._context, flags.READ_WRITE, argument.nbytes)
        if isinstance(argument, np.ndarray):
            host = np.ascontiguousarray(argument)
            return cl.Buffer(self._context, flags.READ_ONLY | flags.COPY_HOST_PTR, hostbuf=host)
        return argument

    def measure(self, request: Measure) -> Measurement:
        """Build, launch once to warm up and to check the result, then time the repeats."""
        try:
            program = cl.Program(self._context, self._load.source).build(request.options)
            kernel = cl.Kernel(program, self._load.name)
        except cl.Error as error:
            return Measurement(Status.BUILD_FAILED, message=str(error))
        try:
            kernel.set_args(*self._values)
            self._poison_outputs()
            self._launch(kernel, request.launch)
            if mismatch := self._first_mismatch():
                return Measurement(Status.WRONG_RESULT, message=mismatch)
            samples = tuple(self._launch(kernel, request.launch) for _ in range(request.repeats))
        except cl.Error as error:
            return Measurement(Status.LAUNCH_FAILED, message=str(error))
        if min(samples) <= 0:
            return Measurement(Status.ZERO_TIME, message="the device's clock gave a time of zero")
        return Measurement(Status.OK, samples)

    def _launch(self, kernel: cl.Kernel, launch: Launch) -> float:
        """One launch's milliseconds, by the device's profiling clock."""
        event = cl.enqueue_nd_range_kernel(self._queue, kernel, *launch)
        event.wait()
        return (event.profile.end - event.profile.start) * 1e-6

    def _poison_outputs(self) -> None:
        """Without this, an earlier configuration's right answer would pass for a later one's."""
        for _, output, buffer in self._outputs:
            nans = np.full(output.expected.shape, np.nan, output.dtype)
            cl.enqueue_copy(self._queue, buffer, nans)

    def _first_mismatch(self) -> str | None:
        for position, output, buffer in self._outputs:
            actual = np.empty(output.expected.shape, output.dtype)
            cl.enqueue_copy(self._queue, actual, buffer)
            # Negated, so that NaN counts as wrong.
            wrong = ~(np.abs(actual - output.expected) <= output.tolerance)
            if wrong.any():
                first = np.unravel_index(wrong.argmax(), wrong.shape)
                return (
                    f"{wrong.sum()} of {wrong.size} elements of argument {position} are wrong: "
                    f"{[int(i) for i in first]} is {actual[first]}, not {output.expected[first]}"
                )
        return None
