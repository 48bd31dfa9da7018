"""The libraries that block_sparse.py compares with, timed as our kernels are.

A sample is a run of calls in a row, over their number. Each library gets X and gives Y in the
layout that suits it, and is charged for no conversion and no copy between the host and a GPU.
"""

import math
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from regal_env import Measurement, Output, Sample, Status

_MOST_CALLS = 200
_BLAS_SPINS_SECONDS = 0.05
_WAIT_CYCLES = 50_000
"""About as long as Python takes to queue a call."""


@dataclass
class Routine:
    """One library's way to work out Yᵀ."""

    call: Callable[[], Any]
    run_ms: Callable[[Callable[[], Any], int], float]
    """The time of so many calls in a row."""
    rest_seconds: float = 0.0

    def mismatch(self, y: Output) -> str | None:
        found = self.call()
        found = found if isinstance(found, np.ndarray) else found.cpu().numpy()
        return y.mismatch(found.reshape(y.expected.T.shape).T)

    def measure(self, repeats: int, sample_ms: float) -> Measurement:
        self.run_ms(self.call, 1)
        calls = min(math.ceil(1.25 * sample_ms / (self.run_ms(self.call, 4) / 4)), _MOST_CALLS)
        times = [self.run_ms(self.call, calls) / calls for _ in range(repeats)]
        time.sleep(self.rest_seconds)
        return Measurement(Status.OK, tuple(Sample(each, time.time()) for each in times))


def host_routines(x: NDArray[np.float32], w: Any, *, dense: bool) -> dict[str, Routine]:
    """By the host's clock, so with Python's call and the making of Y."""
    xt = x[0] if len(x) == 1 else np.ascontiguousarray(x.T)
    routines = {"SciPy": Routine(partial(w.__matmul__, xt), _on_host_ms)}
    if dense:
        whole, out = w.toarray(), w @ xt
        call = partial(np.matmul, whole, xt, out=out)
        # Its threads spin for a while afterwards, and would slow whatever is timed next.
        routines["dense threaded"] = Routine(call, _on_host_ms, _BLAS_SPINS_SECONDS)
        routines["dense on one thread"] = Routine(
            call, partial(_unthreaded_ms, ThreadpoolController())
        )
    return routines


def _on_host_ms(call: Callable[[], Any], count: int) -> float:
    began = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - began) * 1000


def _unthreaded_ms(pools: Any, call: Callable[[], Any], count: int) -> float:
    with pools.limit(limits=1):
        return _on_host_ms(call, count)


def cuda_routines(x: NDArray[np.float32], w: Any, device_name: str) -> dict[str, Routine]:
    """cuBLAS, and cuSPARSE on BSR and on CSR, each by its fastest call and layout, in float32."""
    try:
        import torch
    except ImportError:
        warnings.warn("without PyTorch there are no times for cuSPARSE", stacklevel=1)
        return {}
    names = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    if device_name not in names:
        warnings.warn(f"PyTorch has no CUDA device named {device_name}", stacklevel=1)
        return {}
    torch.cuda.set_device(names.index(device_name))
    torch.set_float32_matmul_precision("highest")

    def on_gpu(array: NDArray[Any]) -> Any:
        return torch.from_numpy(np.ascontiguousarray(array)).cuda()

    def arrays(matrix: Any) -> tuple[Any, Any, Any]:
        """With 32-bit indices, which PyTorch would otherwise convert to at every call."""
        indptr, indices = matrix.indptr.astype(np.int32), matrix.indices.astype(np.int32)
        return on_gpu(indptr), on_gpu(indices), on_gpu(matrix.data)

    with warnings.catch_warnings(action="ignore", category=UserWarning):  # That they are in beta.
        matrices = {
            "cuSPARSE BSR": torch.sparse_bsr_tensor(*arrays(w), w.shape),
            "cuSPARSE CSR": torch.sparse_csr_tensor(*arrays(w.tocsr()), w.shape),
            "dense": on_gpu(w.toarray()),
        }
    y = np.zeros((len(x), w.shape[0]), np.float32)
    fastest = {}
    for name, matrix in matrices.items():
        layouts = {"columns": (on_gpu(x).T, on_gpu(y).T), "rows": (on_gpu(x.T), on_gpu(y.T))}
        calls = {
            f"{name} mm by {layout}": partial(torch.addmm, out, matrix, xt, beta=0, out=out)
            for layout, (xt, out) in layouts.items()
        }
        if len(x) == 1:
            out = on_gpu(y[0])
            calls[f"{name} mv"] = partial(torch.addmv, out, matrix, on_gpu(x[0]), beta=0, out=out)
        trials = {form: _trial_ms(form, call) for form, call in calls.items()}
        form = min(trials, key=trials.__getitem__)
        fastest[form] = Routine(calls[form], _on_cuda_ms)
    return fastest


def _trial_ms(form: str, call: Callable[[], Any]) -> float:
    try:
        call()
        return min(_on_cuda_ms(call, 20) for _ in range(3))
    except RuntimeError as error:
        warnings.warn(f"{form} is left out: {error}", stacklevel=1)
        return math.inf


def _on_cuda_ms(call: Callable[[], Any], count: int) -> float:
    """By the GPU's clock. It is kept waiting until all are queued, so Python's time is left out."""
    import torch

    cuda: Any = torch.cuda
    start, end = cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)
    for doubling in range(10):
        cuda._sleep(_WAIT_CYCLES * (count + 4) * 2**doubling)
        start.record()
        for _ in range(count):
            call()
        end.record()
        in_time = not start.query()
        end.synchronize()
        if in_time:
            return float(start.elapsed_time(end))
    raise RuntimeError("a call waits for the GPU, so its launches can't be queued ahead")
