"""Finding an OpenCL device that can build, run and time a test kernel."""

import warnings
from contextlib import closing
from dataclasses import replace
from functools import cache
from importlib.resources import files

import numpy as np

from regal_env.core.errors import DeviceError
from regal_env.tuning.arguments import Output
from regal_env.tuning.backends.opencl import worker_functions
from regal_env.tuning.backends.protocol import Device, Launch, Program
from regal_env.tuning.measure.measurement import ExecutionError
from regal_env.tuning.measure.runner import START_TIMEOUT, Runner
from regal_env.tuning.worker.messages import CheckTimer, Invoke, Load
from regal_env.tuning.worker.process import Worker

INSTALL_ADVICE = """\
For a GPU, install its vendor's OpenCL driver. For the CPU, install PoCL:
  Debian, Ubuntu:  sudo apt install pocl-opencl-icd
  conda:           conda install -c conda-forge pocl
  Linux x86-64:    pip install 'pyopencl[pocl]', which needs a linker and the C library's
                   development files (sudo apt install gcc) and a CPU that its LLVM knows"""

_KINDS = ("gpu", "cpu", "other")
_PROBE_ITEMS = 4096


@cache
def list_devices() -> tuple[Device, ...]:
    """Return the devices that the installed drivers offer, whether or not they work."""
    try:
        with closing(Worker()) as worker:
            return tuple(worker.request(Invoke(worker_functions.list_devices), START_TIMEOUT))
    except ExecutionError as error:
        raise DeviceError(f"can't list OpenCL devices: {error.message}\n{INSTALL_ADVICE}") from None


def find_fault(device: Device) -> str | None:
    """Return the reason why a device can't run or time a test kernel, or None if it can."""
    found = _probe(device)
    return found if isinstance(found, str) else None


@cache
def _probe(device: Device) -> float | str:
    """Run a test kernel, and return the device timer's correction factor, or an error message."""
    source = files(__package__).joinpath("probe.cl").read_text()
    x = np.random.default_rng(0).random(_PROBE_ITEMS, dtype=np.float32)
    expected = Output(2 * x.astype(np.float64) + 1, 1e-6)
    load = Load(worker_functions.load_executor, device, (x, expected))
    try:
        with closing(Runner(load, START_TIMEOUT)) as runner:
            runner.prepare(Program("probe", source, (), Launch((_PROBE_ITEMS,), (1,))))
            return float(runner.run_prepared(CheckTimer()))
    except (DeviceError, ExecutionError) as error:
        return str(error)


def _with_checked_timer(device: Device) -> Device:
    scale = _probe(device)
    if isinstance(scale, str):
        raise DeviceError(f"{device} could not run a test kernel: {scale}")
    if scale != 1:
        warnings.warn(
            f"the profiling timer of {device} runs {scale:.4g} times slower than the host's clock, "
            "so its times are multiplied by that factor",
            stacklevel=4,
        )
    return replace(device, timer_scale=scale)


def choose_device(wanted: Device | int | str | None = None) -> Device:
    """Return the first working device that matches, preferring GPUs, with its timer checked.

    Args:
        wanted: An index from `regal-env devices`, `"gpu"`, `"cpu"`, part of a device's or a
            platform's name, or None for any device.
    """
    if isinstance(wanted, Device):
        return wanted if wanted.timer_scale else _with_checked_timer(wanted)
    devices = list_devices()
    if not devices:
        raise DeviceError(f"there is no OpenCL device.\n{INSTALL_ADVICE}")
    matching = [device for device in devices if _matches(device, wanted)]
    if not matching:
        listing = "".join(f"\n  {device.index}: {device}" for device in devices)
        raise DeviceError(f"no OpenCL device matches {wanted!r}. There are:{listing}")
    for device in sorted(matching, key=lambda device: _KINDS.index(device.kind)):
        if find_fault(device) is None:
            return _with_checked_timer(device)
    faults = "".join(f"\n  {device.index}: {device}: {find_fault(device)}" for device in matching)
    raise DeviceError(f"no OpenCL device could run a test kernel:{faults}\n{INSTALL_ADVICE}")


def _matches(device: Device, wanted: int | str | None) -> bool:
    if wanted is None:
        return True
    word = str(wanted).strip().lower()
    if word.isdecimal():
        return device.index == int(word)
    return device.kind == word if word in _KINDS else word in str(device).lower()
