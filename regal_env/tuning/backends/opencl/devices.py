"""Finding an OpenCL device that really works."""

import warnings
from contextlib import closing
from dataclasses import replace
from functools import cache
from importlib.resources import files

import numpy as np

from regal_env.core.errors import DeviceError
from regal_env.tuning.arguments import Output
from regal_env.tuning.kernel import Launch, Program
from regal_env.tuning.measure.measurement import Measurement
from regal_env.tuning.measure.runner import START_TIMEOUT, Failed, Runner
from regal_env.tuning.worker.messages import Device, ListDevices
from regal_env.tuning.worker.process import Worker, WorkerLost

INSTALL_ADVICE = """\
For a GPU, install its maker's OpenCL driver. For the CPU, install PoCL:
  Debian, Ubuntu:  sudo apt install pocl-opencl-icd
  conda:           conda install -c conda-forge pocl
  Linux x86-64:    pip install 'pyopencl[pocl]', which needs a linker and the C library's
                   development files (sudo apt install gcc) and a CPU that its LLVM knows"""

_KINDS = ("gpu", "cpu", "other")
_PROBE_ITEMS = 4096


@cache
def list_devices() -> tuple[Device, ...]:
    """The devices that the installed drivers offer, working or not."""
    try:
        with Worker() as worker:
            reply = worker.ask(ListDevices(), START_TIMEOUT)
    except WorkerLost as loss:
        reply = Measurement(loss.status, message=str(loss))
    if isinstance(reply, Measurement):
        raise DeviceError(f"can't list OpenCL devices: {reply.message}\n{INSTALL_ADVICE}")
    return tuple(reply)


def find_fault(device: Device) -> str | None:
    """Why a device can't run or time a test kernel, or None if it can."""
    found = _probe(device)
    return found if isinstance(found, str) else None


@cache
def _probe(device: Device) -> float | str:
    """Run a test kernel, and return the device's `timer_scale` or the reason for a failure."""
    source = files(__package__).joinpath("probe.cl").read_text()
    x = np.random.default_rng(0).random(_PROBE_ITEMS, dtype=np.float32)
    arguments = x, Output(2 * x.astype(np.float64) + 1, 1e-6)
    try:
        with closing(Runner(arguments, device, START_TIMEOUT)) as runner:
            runner.prepare(Program("probe", source, (), Launch((_PROBE_ITEMS,), (1,))))
            return runner.check_timer()
    except (DeviceError, Failed) as error:
        return str(error)


def _with_checked_timer(device: Device) -> Device:
    scale = _probe(device)
    if isinstance(scale, str):
        raise DeviceError(f"{device} could not run a test kernel: {scale}")
    if scale != 1:
        warnings.warn(
            f"the profiling timer of {device} runs {scale:.4g} times slower than the host's clock, "
            "so its times are multiplied by that factor",
            stacklevel=3,
        )
    return replace(device, timer_scale=scale)


def choose_device(wanted: Device | int | str | None = None) -> Device:
    """The first working device that matches, GPUs before CPUs, with its timer checked.

    Args:
        wanted: an index from `regal-env devices`, `"gpu"`, `"cpu"`, part of a device's or a
            platform's name, or None for any.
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
