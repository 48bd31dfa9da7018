"""Kernels that are too short to time by one launch."""

import subprocess
import sys
import time

import numpy as np
import pytest

import regal_env
from regal_env import InOut, Kernel, KernelProblem, ParameterSpace
from tests import cases


@pytest.mark.slow
def test_a_sample_of_many_launches_gives_the_time_of_one(device, tmp_path):
    kernel = cases.twice(groups=(8,), size=64)
    settings = {"device": device, "store": tmp_path / "s.db", "rounds": 1}
    with KernelProblem(kernel, sample_ms=1000, **settings) as problem:
        samples = problem.measure(kernel.reference).samples
        ended = time.time()
    # It is too short to fill a second, so each sample has the maximum number of launches.
    spans_ms = 1000 * np.diff([*(sample.at for sample in samples), ended])
    assert all(0 < 1000 * s.time_ms < span for s, span in zip(samples, spans_ms, strict=True))
    with KernelProblem(kernel, **settings) as problem:
        assert regal_env.solve(problem, "random", budget=1).details["resumed"] == 0


def test_an_inout_is_reset_between_the_launches_of_a_sample(device):
    kernel = Kernel(
        "count",
        "__kernel void count(__global int* n) { ++n[get_global_id(0)]; }",
        ParameterSpace({"GROUP": [1]}),
        launch=lambda c: (4, 1),
        arguments=[InOut(np.zeros(4, np.int32), np.ones(4, np.int32))],
        sample_ms=0.1,
    )
    with KernelProblem(kernel, device=device) as problem:
        assert problem.measure({"GROUP": 1}).status == "ok"


def test_launches_without_events_all_run_at_their_sizes(device):
    script = f"""
import numpy as np, pyopencl as cl, pyopencl.array
from regal_env.tuning.backends.opencl.eventless_launch import enqueue_untimed
found = [each for platform in cl.get_platforms() for each in platform.get_devices()]
queue = cl.CommandQueue(cl.Context([found[{device.index}]]))
source = "kernel void add(global int* n) {{ n[get_global_id(0)] += get_local_size(0); }}"
kernel = cl.Kernel(cl.Program(queue.context, source).build(), "add")
sums = cl.array.to_device(queue, np.zeros(6, np.int32))
kernel.set_arg(0, sums.data)
enqueue_untimed(queue, kernel, ((4,), (2,)), 5)
enqueue_untimed(queue, kernel, ((1,), None), 3)
print(*sums.get())
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed == "13 10 10 10 0 0\n"
