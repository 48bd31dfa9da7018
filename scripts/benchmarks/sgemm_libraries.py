"""Our SGEMM and the libraries that sgemm.py compares it with, behind one interface."""

import ctypes
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from regal_env import Winner
from regal_env.cli.printing import say
from regal_env.tuning.worker.messages import Device

# From clblast_c.h, which has the numbers of CBLAS.
COLUMN_MAJOR, PLAIN, TRANSPOSED = 102, 111, 112

Matrix = NDArray[np.float32]


class Contender(NamedTuple):
    """One way to compute C[n][m] = sum over k of A[k][m] B[k][n]."""

    start: Callable[[], object]
    finish: Callable[[], object]
    result: Callable[[], Matrix]
    rest_seconds: float = 0.0

    def seconds_a_call(self, calls: int) -> float:
        began = time.perf_counter()
        for _ in range(calls):
            self.start()
        self.finish()
        return (time.perf_counter() - began) / calls


def on_opencl(
    queue: cl.CommandQueue, start: Callable[..., object], a: Matrix, b: Matrix, c: Matrix
) -> Contender:
    """`start` is given a buffer for each matrix."""
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    buffers = [cl.Buffer(queue.context, flags, hostbuf=each) for each in (a, b, c)]

    def result() -> Matrix:
        found = np.empty_like(c)
        cl.enqueue_copy(queue, found, buffers[2])
        return found

    return Contender(lambda: start(*buffers), queue.finish, result)


def ours(queue: cl.CommandQueue, winner: Winner, a: Matrix, b: Matrix, c: Matrix) -> Contender:
    program = winner.program
    built = cl.Program(queue.context, winner.source).build(list(program.options))
    kernel = cl.Kernel(built, program.name)
    return on_opencl(queue, lambda *buffers: kernel(queue, *program.launch, *buffers), a, b, c)


def clblast(queue: cl.CommandQueue, a: Matrix, b: Matrix, c: Matrix) -> Contender | None:
    """Column-major A Bᵀ, which is the layout that CLBlast's main kernel takes as it is."""
    try:
        gemm = ctypes.CDLL("libclblast.so.1").CLBlastSgemm
    except OSError as error:
        say(f"CLBlast is left out: {error}")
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

    def start(*buffers: cl.Buffer) -> None:
        in_a, in_b, in_c = (
            (x.int_ptr, 0, rows) for x, rows in zip(buffers, (m, n, m), strict=True)
        )
        shape = COLUMN_MAJOR, PLAIN, TRANSPOSED, m, n, k
        if status := gemm(*shape, 1, *in_a, *in_b, 0, *in_c, handle, None):
            raise SystemExit(f"CLBlast failed with status {status}")

    return on_opencl(queue, start, a, b, c)


def cublas(device: Device, a: Matrix, b: Matrix, c: Matrix) -> Contender | None:
    try:
        import torch
    except ImportError:
        say("cuBLAS is left out: torch isn't installed")
        return None
    names = [torch.cuda.get_device_name(each) for each in range(torch.cuda.device_count())]
    if device.name not in names:
        say(f"cuBLAS is left out: torch doesn't see {device.name}")
        return None
    card = torch.device("cuda", names.index(device.name))
    torch.set_float32_matmul_precision("highest")  # No TF32, which the check would also refuse.
    on_a, on_b, on_c = (torch.from_numpy(each).to(card) for each in (a, b, c))
    return Contender(
        lambda: torch.mm(on_b.T, on_a, out=on_c),
        lambda: torch.cuda.synchronize(card),
        lambda: on_c.cpu().numpy(),
    )


def contenders(device: Device, winner: Winner, a: Matrix, b: Matrix) -> dict[str, Contender]:
    listed = [each for platform in cl.get_platforms() for each in platform.get_devices()]
    queue = cl.CommandQueue(cl.Context([listed[device.index]]))
    # Wrong, but not NaN, which a library may multiply by a beta of 0.
    c = np.full((b.shape[1], a.shape[1]), 1e30, np.float32)
    found = {"Ours": ours(queue, winner, a, b, c), "CLBlast": clblast(queue, a, b, c)}
    if device.kind == "cpu":
        # Its threads spin for a while afterwards, and would slow whatever is timed next.
        found["NumPy"] = Contender(lambda: np.matmul(b.T, a, out=c), lambda: None, lambda: c, 0.1)
    else:
        found["cuBLAS"] = cublas(device, a, b, c)
    return {name: each for name, each in found.items() if each}
