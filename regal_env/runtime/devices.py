"""The torch devices that a plan runs on, and the worker threads that drive them."""

import statistics
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from numbers import Integral
from typing import Any, TypeVar

import torch

from regal_env.core.errors import InputError, whole_number

T = TypeVar("T")
_TYPES = ("cpu", "cuda")
_LINK_TEST_BYTES = 2**22


def resolve_devices(devices: Any, home: torch.device) -> list[torch.device]:
    """Convert the `devices` argument to torch devices, for a model that is on the device `home`."""
    if home.type not in _TYPES:
        raise InputError(f"the model is on the device {home}, but plans run only on cpu and cuda")
    if isinstance(devices, Integral):
        count = whole_number("devices", devices, maximum=256)
        others = [index for index in range(count) if index != home.index][: count - 1]
        devices = [home, *(home if home.type == "cpu" else f"cuda:{index}" for index in others)]
    elif isinstance(devices, str):
        devices = [part.strip() for part in devices.split(",")]
    try:
        found = [torch.device(d) for d in (devices if isinstance(devices, Sequence) else [devices])]
    except (RuntimeError, TypeError) as error:
        raise InputError(f"devices is a number or a list of torch devices: {error}") from None
    if not found:
        raise InputError("devices is empty")
    if other := next((device for device in found if device.type != home.type), None):
        raise InputError(
            f"the model is on {home}, so its plan can't use {other}: kernels differ between types "
            "of device. Move the model and its inputs with `to`, or change `devices`"
        )
    if home.type == "cpu":
        return [home] * len(found)
    found = [home if device.index is None else device for device in found]
    if missing := [device for device in found if device.index >= torch.cuda.device_count()]:
        raise InputError(f"there is no device {missing[0]}")
    if home not in found or len(set(found)) < len(found):
        raise InputError(f"devices must list each GPU once, and include the model's, {home}")
    return found


def synchronize(device: torch.device) -> None:
    """Wait until a device has finished the kernels that were launched on it."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def start_worker(device: torch.device, threads: int) -> ThreadPoolExecutor:
    """Start a thread whose kernels use `threads` intra-op threads. It ends with its executor."""

    def configure() -> None:
        torch.get_num_threads()  # PyTorch's lazy initialization would otherwise undo the setting.
        torch.set_num_threads(threads)
        torch.set_grad_enabled(False)
        if device.type == "cuda":
            torch.cuda.set_device(device)

    callers = torch.get_num_threads()
    worker = ThreadPoolExecutor(1, thread_name_prefix="regal-env-device")
    worker.submit(configure).result()
    if threads != callers:  # The setting also became the default of threads that start later.
        torch.set_num_threads(callers)
    return worker


class DevicePool:
    """The devices of a plan. One device uses the calling thread, and several use a worker each.

    Attributes:
        devices: The torch devices.
        workers: The single-thread executor of each device, if there are several devices.
        lock: Held while work is submitted, so that all workers get it in the same order.
    """

    def __init__(self, devices: list[torch.device]) -> None:
        self.devices = devices
        self._share = max(1, torch.get_num_threads() // len(devices))
        self.workers = [start_worker(d, self._share) for d in devices] if len(devices) > 1 else []
        self.lock = threading.Lock()

    @property
    def threads(self) -> int:
        """The number of intra-op threads of each device."""
        return self._share if self.workers else torch.get_num_threads()

    def on_each(self, function: Callable[[int], T]) -> list[T]:
        """Call a function with each device's index, one after another, on that device's thread."""
        if not self.workers:
            return [function(0)]
        return [worker.submit(function, at).result() for at, worker in enumerate(self.workers)]

    @cached_property
    def links(self) -> dict[str, Any]:
        """The measured latency and bandwidth of a send, as hardware keywords in microseconds."""
        if not self.workers:
            return {}
        latency = self._time_send(1)
        transfer = max(self._time_send(_LINK_TEST_BYTES) - latency, 1.0)
        return {"latency": latency, "bandwidth": _LINK_TEST_BYTES / transfer}

    def _time_send(self, size: int) -> float:
        # The copy is allocated once. Page faults on new memory would take many times as long as
        # copying, while the steps of a training loop reuse their memory.
        tensor, copy = (torch.ones(size, dtype=torch.uint8, device=d) for d in self.devices[:2])

        def receive() -> None:
            copy.copy_(tensor)
            synchronize(copy.device)

        seconds = []
        for _ in range(9):
            start = time.perf_counter()
            self.workers[1].submit(receive).result()
            seconds.append(time.perf_counter() - start)
        return 1e6 * statistics.median(seconds)
