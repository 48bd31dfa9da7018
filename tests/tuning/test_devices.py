import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from regal_env import DeviceError
from regal_env.tuning.backends.opencl import devices
from regal_env.tuning.backends.protocol import Device
from regal_env.tuning.worker.locks import device_lock


@pytest.fixture
def machine(monkeypatch):
    """Simulate a machine with three devices, and return the set of the broken ones' names."""
    kinds = {"Xeon": "cpu", "Old Radeon": "gpu", "GeForce": "gpu"}
    listed = [
        Device(index, name, kind, "Maker", "1.0", 256, (256,) * 3, 2**15, 2**30)
        for index, (name, kind) in enumerate(kinds.items())
    ]
    broken = {"Old Radeon"}
    monkeypatch.setattr(devices, "list_devices", lambda: listed)
    monkeypatch.setattr(devices, "_probe", lambda d: "no linker" if d.name in broken else 1.0)
    return broken


@pytest.mark.parametrize(
    ("wanted", "name"),
    [
        (None, "GeForce"),
        ("GPU", "GeForce"),
        ("cpu", "Xeon"),
        (0, "Xeon"),
        ("2", "GeForce"),
        ("xeo", "Xeon"),
    ],
)
def test_a_working_gpu_is_preferred_unless_another_is_asked_for(machine, wanted, name):
    assert devices.choose_device(wanted).name == name


def test_the_cpu_is_chosen_when_no_gpu_works(machine):
    machine.add("GeForce")
    assert devices.choose_device().name == "Xeon"
    with pytest.raises(DeviceError, match=r"(?s)GeForce.*no linker.*apt install pocl-opencl-icd"):
        devices.choose_device("gpu")


def test_a_device_that_is_passed_as_listed_is_probed_too(machine):
    _, broken, working = devices.list_devices()
    assert devices.choose_device(working).timer_scale == 1
    with pytest.raises(DeviceError, match=r"Old Radeon.*no linker"):
        devices.choose_device(broken)


def test_an_unknown_device_lists_the_known(machine):
    with pytest.raises(DeviceError, match=r"(?s)'fpga'.*0: Xeon"):
        devices.choose_device("fpga")


def test_threads_share_a_device_lock_unless_one_holds_it_exclusively():
    gpu = Device(0, f"card of {os.getpid()}", "gpu", "Maker", "1.0", 256, (256,) * 3, 2**15, 2**30)

    def give_up():
        raise TimeoutError

    def acquires_lock(exclusive):
        with suppress(TimeoutError), device_lock(gpu, exclusive=exclusive, on_wait=give_up):
            return True
        return False

    with ThreadPoolExecutor(1) as other:
        with device_lock(gpu, exclusive=False):
            assert list(other.map(acquires_lock, (True, False))) == [False, True]
        with device_lock(gpu, exclusive=True):
            assert list(other.map(acquires_lock, (True, False))) == [False, False]
        assert list(other.map(acquires_lock, (True, False))) == [True, True]
