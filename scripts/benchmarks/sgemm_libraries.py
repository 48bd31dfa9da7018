"""Our SGEMM and the libraries that sgemm.py compares it with, behind one interface."""

import ctypes
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from regal_env import Winner
from regal_env.cli.printing import eprint
from regal_env.tuning.worker.messages import Device

# Enum values from clblast_c.h, which match those of CBLAS.
COLUMN_MAJOR, NO_TRANSPOSE, TRANSPOSE = 102, 111, 112

Matrix = NDArray[np.float32]


class GemmImplementation(NamedTuple):
    """One implementation of `C[n][m] = sum over k of A[k][m] * B[k][n]`.

    `enqueue` starts one product, `finish` waits for the device, and `result` returns C. The
    benchmark sleeps for `pause_seconds` after each sample.
    """

    enqueue: Callable[[], object]
    finish: Callable[[], object]
    result: Callable[[], Matrix]
    pause_seconds: float = 0.0

    def seconds_per_call(self, calls: int) -> float:
        began = time.perf_counter()
        for _ in range(calls):
            self.enqueue()
        self.finish()
        return (time.perf_counter() - began) / calls


def on_opencl(
    queue: cl.CommandQueue, enqueue: Callable[..., object], a: Matrix, b: Matrix, c: Matrix
) -> GemmImplementation:
    """Upload A, B and C, and wrap `enqueue`, which is called with their three buffers."""
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    buffers = [cl.Buffer(queue.context, flags, hostbuf=each) for each in (a, b, c)]

    def result() -> Matrix:
        product = np.empty_like(c)
        cl.enqueue_copy(queue, product, buffers[2])
        return product

    return GemmImplementation(lambda: enqueue(*buffers), queue.finish, result)


def ours(
    queue: cl.CommandQueue, winner: Winner, a: Matrix, b: Matrix, c: Matrix
) -> GemmImplementation:
    program = winner.program
    built = cl.Program(queue.context, winner.source).build(list(program.options))
    kernel = cl.Kernel(built, program.name)
    return on_opencl(queue, lambda *buffers: kernel(queue, *program.launch, *buffers), a, b, c)


def clblast(queue: cl.CommandQueue, a: Matrix, b: Matrix, c: Matrix) -> GemmImplementation | None:
    """Return CLBlast's SGEMM, or None if the library isn't installed.

    It is called as column-major A Bᵀ, the layout that its main kernel reads without transposing.
    """
    try:
        gemm = ctypes.CDLL("libclblast.so.1").CLBlastSgemm
    except OSError as error:
        eprint(f"CLBlast is skipped: {error}")
        return None
    size, real, pointer = ctypes.c_size_t, ctypes.c_float, ctypes.c_void_p
    matrix = (pointer, size, size)
    gemm.argtypes = (
        *[ctypes.c_int] * 3,
        *[size] * 3,
        real,
        *matrix * 2,
        real,
        *matrix,
        *[pointer] * 2,
    )
    (k, m), n = a.shape, b.shape[1]
    handle = ctypes.pointer(pointer(queue.int_ptr))

    def enqueue(*buffers: cl.Buffer) -> None:
        in_a, in_b, in_c = (
            (x.int_ptr, 0, rows) for x, rows in zip(buffers, (m, n, m), strict=True)
        )
        shape = COLUMN_MAJOR, NO_TRANSPOSE, TRANSPOSE, m, n, k
        if status := gemm(*shape, 1, *in_a, *in_b, 0, *in_c, handle, None):
            raise SystemExit(f"CLBlast failed with status {status}")

    return on_opencl(queue, enqueue, a, b, c)


def cublas(device: Device, a: Matrix, b: Matrix, c: Matrix) -> GemmImplementation | None:
    try:
        import torch
    except ImportError:
        eprint("cuBLAS is skipped: torch isn't installed")
        return None
    names = [torch.cuda.get_device_name(each) for each in range(torch.cuda.device_count())]
    if device.name not in names:
        eprint(f"cuBLAS is skipped: torch doesn't see {device.name}")
        return None
    gpu = torch.device("cuda", names.index(device.name))
    torch.set_float32_matmul_precision("highest")  # Disables TF32, which would fail the check.
    on_a, on_b, on_c = (torch.from_numpy(each).to(gpu) for each in (a, b, c))
    return GemmImplementation(
        lambda: torch.mm(on_b.T, on_a, out=on_c),
        lambda: torch.cuda.synchronize(gpu),
        lambda: on_c.cpu().numpy(),
    )


def make_implementations(
    device: Device, winner: Winner, a: Matrix, b: Matrix
) -> dict[str, GemmImplementation]:
    devices = [each for platform in cl.get_platforms() for each in platform.get_devices()]
    queue = cl.CommandQueue(cl.Context([devices[device.index]]))
    # C starts with wrong but finite values, since NaN would survive a library's multiplication by a
    # beta of 0.
    c = np.full((b.shape[1], a.shape[1]), 1e30, np.float32)
    implementations = {"Ours": ours(queue, winner, a, b, c), "CLBlast": clblast(queue, a, b, c)}
    if device.kind == "cpu":
        # BLAS threads busy-wait for a while after a call, which would slow the next measurement.
        implementations["NumPy"] = GemmImplementation(
            lambda: np.matmul(b.T, a, out=c), lambda: None, lambda: c, 0.1
        )
    else:
        implementations["cuBLAS"] = cublas(device, a, b, c)
    return {name: each for name, each in implementations.items() if each}
