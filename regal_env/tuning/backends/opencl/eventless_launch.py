"""Enqueuing launches without creating events, which pyopencl can't do.

NVIDIA's driver spends longer on an event's timestamps than on launching a short kernel.
"""

import ctypes
import sys
from ctypes import c_size_t, c_uint, c_void_p
from functools import cache
from typing import Any

import pyopencl as cl
from pyopencl import _cl

from regal_env.tuning.backends.protocol import Launch


def enqueue_untimed(queue: cl.CommandQueue, kernel: cl.Kernel, launch: Launch, count: int) -> None:
    items, group = (sizes and (c_size_t * len(sizes))(*sizes) for sizes in launch)
    arguments = queue.int_ptr, kernel.int_ptr, len(launch[0]), None, items, group, 0, None, None
    for _ in range(count):
        if status := _enqueue()(*arguments):
            raise cl.RuntimeError(f"clEnqueueNDRangeKernel failed with status {status}")


@cache
def opencl_library() -> ctypes.CDLL:
    """Return the OpenCL library that pyopencl has loaded."""
    return ctypes.CDLL("OpenCL" if sys.platform == "win32" else _cl.__file__)


@cache
def _enqueue() -> Any:
    function = opencl_library().clEnqueueNDRangeKernel
    function.argtypes = (c_void_p, c_void_p, c_uint, *[c_void_p] * 3, c_uint, c_void_p, c_void_p)
    return function
