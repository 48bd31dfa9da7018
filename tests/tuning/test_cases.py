"""Kernels that have several cases, and kernels that are too short to time by one launch."""

import dataclasses
import math
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

import regal_env
from regal_env import InOut, InputError, Kernel, KernelProblem, ParameterSpace, Store
from regal_env.envs.replay import ReplayEnv
from regal_env.envs.tuning import TuningEnv
from tests import cases


def sized(size=64, groups=(8,)):
    return dataclasses.replace(
        cases.twice(groups=groups, size=size),
        case={"size": size, "below zero": -3},
        cases=[{"size": 64}, {"size": 128}, {"size": 256}],
    )


def sizes(env, resets=12):
    return [env.reset(seed=seed)[1]["case"]["size"] for seed in range(resets)]


def test_resets_draw_the_kernels_cases_on_one_worker_and_replay_as_they_were(device, tmp_path):
    with TuningEnv(sized, device=device, store=tmp_path / "s.db") as env:
        env.reset()
        workers = psutil.Process().children()
        assert set(sizes(env)) == {64, 128, 256}
        assert psutil.Process().children() == workers
        assert env.reset(options={"case": 1})[1]["case"]["size"] == 128
        observation, _ = env.reset(options={"case": {"size": 1024}})
        assert observation["case"] == pytest.approx([math.log2(1025), -2])
        assert env.problem.kernel.make_arguments()[0].shape == (1024,)
        for wanted, message in [
            (3, "there are 3 cases"),
            ("big", "a case that isn't a dict"),
            ({"sise": 8}, "Did you mean 'size'"),
            ({"groups": (4,)}, "other parameters, values"),
        ]:
            with pytest.raises(InputError, match=message):
                env.reset(options={"case": wanted})
    assert len(Store(tmp_path / "s.db").contents()) == 4
    recording = regal_env.load_recording(tmp_path / "s.db", size=1024)
    regal_env.save_t4(recording, tmp_path / "t4.json")
    replay = ReplayEnv(tmp_path / "t4.json", kernel=sized)
    assert replay.observation_space == env.observation_space
    assert (replay.reset()[0]["case"] == observation["case"]).all()


@pytest.mark.slow
def test_a_case_that_is_named_stays_and_a_list_replaces_the_kernels(device):
    with TuningEnv(sized, size=32, device=device) as env:
        assert env.reset(options={"case": {"size": 8}})[1]["case"]["size"] == 8
        assert set(sizes(env)) == {32}
    with TuningEnv(sized, cases=[{"size": 8}, {"size": 16}], device=device) as env:
        assert set(sizes(env)) == {8, 16}


def test_a_kernel_that_describes_no_case_has_none_in_its_observation(quick_kernel):
    observation, info = TuningEnv(quick_kernel).reset()
    assert (set(observation), "case" in info) == ({"history", "best", "progress"}, False)
    with pytest.raises(InputError, match="already made"):
        quick_kernel.change_case(size=8)
    with pytest.raises(InputError, match="takes no cases"):
        TuningEnv(quick_kernel, cases=[])


@pytest.mark.parametrize(
    "field", [{"case": {"n": "big"}}, {"case": {"n": math.inf}}, {"cases": [8]}, {"sample_ms": -1}]
)
def test_a_bad_description_is_refused(field):
    with pytest.raises(InputError, match=f"^{next(iter(field))} "):
        dataclasses.replace(cases.twice(), **field)


@pytest.mark.slow
def test_a_sample_of_many_launches_gives_the_time_of_one(device, tmp_path):
    kernel = cases.twice(groups=(8,), size=64)
    settings = {"device": device, "store": tmp_path / "s.db", "rounds": 1}
    with KernelProblem(kernel, sample_ms=1000, **settings) as problem:
        samples = problem.measure(kernel.reference).samples
        ended = time.time()
    # It is too short to fill a second, so each sample has the most launches that one may.
    spans_ms = 1000 * np.diff([*(sample.at for sample in samples), ended])
    assert all(0 < 1000 * s.time_ms < span for s, span in zip(samples, spans_ms, strict=True))
    with KernelProblem(kernel, **settings) as problem:
        assert regal_env.solve(problem, "random", budget=1).details["resumed"] == 0


def test_an_inout_is_set_back_between_the_launches_of_a_sample(device):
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
from regal_env.tuning.untimed import enqueue_untimed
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
