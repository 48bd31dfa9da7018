"""Reading a GPU's UUID and PCI address. Only the worker process imports this.

Unlike a device's index, they don't depend on which devices a process is allowed to see.
"""

import ctypes
import struct
from contextlib import suppress
from uuid import UUID

import pyopencl as cl

from regal_env.tuning.backends.opencl.eventless_launch import opencl_library

# pyopencl's `get_info` rejects these two queries, so they go to the OpenCL library directly.
_DEVICE_UUID_KHR = 0x106A
_DEVICE_PCI_BUS_INFO_KHR = 0x410F
_ANSWER_BYTES = 16
_TOPOLOGY_TYPE_PCIE_AMD = 1


def read_uuid(device: cl.Device) -> str:
    """Return the device's UUID, or an empty string if its driver reports none."""
    answer = _query(device, "cl_khr_device_uuid", _DEVICE_UUID_KHR)
    return str(UUID(bytes=answer)) if any(answer) else ""


def read_pci_address(device: cl.Device) -> str:
    """Return an address such as `0000:3b:00.0`, or an empty string if the driver reports none."""
    if answer := _query(device, "cl_khr_pci_bus_info", _DEVICE_PCI_BUS_INFO_KHR):
        return _address(*struct.unpack("4I", answer))
    extensions = device.extensions.split()
    with suppress(cl.Error):
        if "cl_nv_device_attribute_query" in extensions:
            domain = 0
            with suppress(cl.Error):  # Older drivers lack this query.
                domain = device.pci_domain_id_nv
            return _address(domain, device.pci_bus_id_nv, *divmod(device.pci_slot_id_nv, 8))
        if "cl_amd_device_attribute_query" in extensions:
            place = device.topology_amd
            if place.type == _TOPOLOGY_TYPE_PCIE_AMD:
                # The bus is a signed char in AMD's structure, which has no domain.
                return _address(0, place.bus & 0xFF, place.device, place.function)
    return ""


def _address(domain: int, bus: int, device: int, function: int) -> str:
    return f"{domain:04x}:{bus:02x}:{device:02x}.{function:x}"


def _query(device: cl.Device, extension: str, name: int) -> bytes:
    if extension not in device.extensions.split():
        return b""
    answer = ctypes.create_string_buffer(_ANSWER_BYTES)
    status = opencl_library().clGetDeviceInfo(
        ctypes.c_void_p(device.int_ptr),
        ctypes.c_uint(name),
        ctypes.c_size_t(_ANSWER_BYTES),
        answer,
        None,
    )
    return b"" if status else answer.raw
