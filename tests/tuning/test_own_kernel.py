"""Describing a user's kernel, and exporting and calling its tuned configuration."""

import dataclasses
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest

from regal_env import (
    DeviceError,
    InOut,
    InputError,
    Kernel,
    KernelProblem,
    Output,
    ParameterSpace,
    Store,
    Winner,
)
from regal_env.tuning.kernel_registry import make_kernel
from tests import cases
from tests.tuning.stored import case, entry

N = 256
SOURCE = """
__kernel void mixed(float a, const __global float* x, __global float* y, __global uint* index,
                    __global float* offset) {
  const TYPE i = get_global_id(0);
  y[i] += a * x[i];
  index[i] = i;
  offset[i] = x[i] + OFFSET;
}
"""


def mixed(**changes):
    x, y = np.random.default_rng(0).random((2, N), dtype=np.float32)
    described = {
        "space": ParameterSpace(
            {
                "GROUP": np.array([8, 16, 24]),
                "TYPE": ["unsigned int", "long"],
                "FLAG": ["-DOFFSET=1", "-DOFFSET=2"],
            },
            [lambda c: N % c["GROUP"] == 0 and c["GROUP"] > 4],
        ),
        "launch": lambda c: (N, np.array([min(c["GROUP"], 64)])),
        "options": lambda c: [c["FLAG"]],
        "arguments": [
            np.float32(3),
            x,
            InOut(y, y + 3.0 * x, relative=1e-6),
            Output(np.arange(N, dtype=np.uint32)),
            Output(x + 1.0, 1e-6),
        ],
    }
    return Kernel("mixed", SOURCE, **described | changes)


def test_a_kernel_may_have_scalars_several_outputs_an_inout_and_build_options(device):
    with gym.make("regal/Kernel-v0", kernel=mixed(), device=device) as env:
        assert env.reset()[1]["reference"] == {
            "GROUP": 8,
            "TYPE": "unsigned int",
            "FLAG": "-DOFFSET=1",
        }
        # The result is checked after the last of six launches too.
        info = env.step([2, 1, 0])[4]
        assert (info["config"]["GROUP"], info["status"]) == (16, "ok")
        assert "argument 4" in env.step([0, 0, 1])[4]["message"]


def test_a_winner_runs_on_other_arrays(device, tmp_path):
    Winner(mixed(), {"GROUP": 16, "TYPE": "long", "FLAG": "-DOFFSET=1"}).save(tmp_path / "w.json")
    x, y = np.arange(N, dtype=np.float32), np.ones(N, dtype=np.float32)
    with Winner(mixed(), tmp_path / "w.json", device=device) as winner:
        for a in (2, -0.5):
            added, index, offset = winner(a, x, y)
            assert np.array_equal(added, 1 + a * x)
        assert np.array_equal([index, offset - 1, y], [x, x, np.ones(N)])
        with ThreadPoolExecutor(4) as threads:
            firsts = threads.map(lambda a: winner(a, y, y)[0][0], range(60))
            assert list(firsts) == list(range(1, 61))
        with pytest.raises(InputError, match=r"argument 1 must have the shape \(256,\)"):
            winner(2, x[1:], y)


def test_a_winner_that_is_invalid_or_wrong_is_refused(device):
    with pytest.raises(InputError, match="breaks the constraints"):
        Winner(mixed(), {"GROUP": 24, "TYPE": "long", "FLAG": "-DOFFSET=1"})
    wrong = Winner(cases.twice(("inexact",)), cases.twice_config("inexact"), device=device)
    with pytest.raises(DeviceError, match="wrong_result"):
        wrong(np.ones(4096))


def test_a_winners_source_builds_and_runs_without_this_package(device, tmp_path):
    Winner(cases.twice(), cases.twice_config("none", 16)).save_source(tmp_path / "twice.cl")
    code = f"""
import json, numpy as np, pyopencl as cl, pyopencl.array as ca
source = open("twice.cl").read()
head = source.partition("\\n\\n")[0].splitlines()
facts = {{key: json.loads(value) for key, value in (line[3:].split(": ") for line in head)}}
device = [d for platform in cl.get_platforms() for d in platform.get_devices()][{device.index}]
queue = cl.CommandQueue(cl.Context([device]))
x = ca.to_device(queue, np.arange(4096, dtype=np.float32))
kernel = cl.Kernel(cl.Program(queue.context, source).build(facts["options"]), facts["kernel"])
kernel(queue, facts["global_size"], facts["local_size"], x.data, x.data)
print(facts["local_size"], x.get()[-1])
"""
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout == "[16] 8190.0\n", done.stderr


def test_the_sample_winners_open():
    assert Winner("sgemm", cases.SAMPLES / "winner-v1.json").config["MWG"] == 64
    assert Winner(cases.twice(), cases.SAMPLES / "winner-v2.json").config["GROUP"] == 16


def test_a_winner_file_describes_the_arguments_in_order(tmp_path):
    Winner(mixed(), {"GROUP": 16, "TYPE": "long", "FLAG": "-DOFFSET=1"}).save(tmp_path / "w.json")
    assert json.loads((tmp_path / "w.json").read_text())["arguments"] == [
        "float32 3.0",
        "in float32[256]",
        "inout float32[256]",
        "out uint32[256]",
        "out float32[256]",
    ]


def test_kernel_files_winners_stores_and_exports_expand_a_tilde(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    (tmp_path / "mine.py").write_text("from tests.cases import twice as kernel")
    Winner("~/mine.py", cases.twice_config("none", 16)).save("~/w.json")
    Winner("~/mine.py:kernel", "~/w.json").save_source("~/w.cl")
    Store("~/a.db", create=True).add([(case(), [entry(1, 5.0)])])
    Store("~/a.db").export("~/a.json")
    assert Store("~/b.db", create=True).merge("~/a.json", "~/a.db") == 1
    written = {"mine.py", "w.json", "w.cl", "a.db", "a.json", "b.db"}
    assert {path.name for path in tmp_path.iterdir()} == written


def test_measure_warns_when_it_times_a_repair(device, monkeypatch):
    monkeypatch.setattr(
        "regal_env.tuning.measure.measurer.Measurer.measure_fully", lambda self, number: number
    )
    problem = KernelProblem(mixed(), device=device)
    with pytest.warns(UserWarning, match="breaks the constraints of mixed.*measured instead"):
        measured = problem.measure({**problem.reference, "GROUP": 24})
    assert problem.space[measured]["GROUP"] == 16


def test_check_does_not_replace_an_invalid_configuration_by_its_repair(device):
    kernel = mixed()
    with KernelProblem(kernel, device=dataclasses.replace(device, max_group_size=8)) as problem:
        for group, cause in ((24, "breaks the constraints of mixed"), (16, "exceeds the limits")):
            found = problem.check({**kernel.reference, "GROUP": group})
            assert (found.status, found.samples) == ("invalid", ())
            assert cause in found.message


def test_the_value_of_an_inactive_parameter_does_not_make_a_configuration_invalid(
    device, monkeypatch
):
    monkeypatch.setattr("regal_env.tuning.measure.runner.Runner.prepare", lambda *_: None)
    values = {"FAULT": [0], "GROUP": [8], "UNUSED": [1, 2]}
    space = ParameterSpace(values, active={"UNUSED": lambda c: c["GROUP"] > 8})
    problem = KernelProblem(
        dataclasses.replace(cases.twice(), space=space, reference={}), device=device
    )
    assert problem.check({"FAULT": 0, "GROUP": 8, "UNUSED": 2}).status == "ok"


@pytest.mark.slow
def test_a_missing_argument_and_a_wrong_name_are_named(device):
    kernel = mixed()
    for changes, message in (
        ({"arguments": kernel.arguments[1:]}, "takes 5 arguments, and is given 4"),
        ({"name": "mixd"}, "no __kernel function named mixd"),
    ):
        with KernelProblem(dataclasses.replace(kernel, **changes), device=device) as problem:
            assert message in problem.check(problem.reference).message


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"arguments": [3, Output(np.ones(3))]}, r"argument 0 is a Python int.*np\.int32"),
        ({"arguments": [np.ones(3)]}, "no argument is an Output"),
        ({"launch": lambda c: (N / 3, 1)}, "integers"),
        ({"launch": lambda c: ((N, 1), 8)}, "differ in dimensions"),
        ({"launch": lambda c: (N, c["GRUOP"])}, "Did you mean 'GROUP'"),
        ({"space": {"GROUP": [1]}}, "ParameterSpace"),
        ({"macros": {"GROUP": 1}}, "both a parameter and"),
        ({"macros": {"A B": 1}}, "name of a macro"),
        ({"reference": np.add}, r"as Output\(expected\)"),
        ({"arguments": lambda: []}, "a random generator"),
        ({"features": [len]}, "features is a dict"),
        ({"reference": {"GROUP": 8}}, "no value for TYPE"),
    ],
)
def test_a_mistake_in_the_description_is_named(changes, message):
    with pytest.raises(InputError, match=message):
        mixed(**changes).make_arguments()


@pytest.mark.parametrize(
    ("output", "right", "wrong"),
    [
        (Output(np.array([100.0]), 0.1, relative=0.01), 101.09, 101.11),
        (Output(np.array([np.nan])), np.nan, 0),
        (Output(np.array([np.inf]), relative=0.1), np.inf, 1e30),
        (Output(np.array([5], dtype=np.uint8), 1), 4, 255),
        (Output(np.array([-128], dtype=np.int8), 1), -127, 127),
        (Output(np.array([2**62 + 1])), 2**62 + 1, 2**62),
        (Output(np.array([2**63 + 1], dtype=np.uint64)), 2**63 + 1, 2**63),
        (Output(np.array([7]), dtype=np.int32), 7, 8),
    ],
)
def test_an_output_applies_its_tolerance_and_rejects_unwritten_elements(output, right, wrong):
    assert output.mismatch(np.array([right], output.dtype)) is None
    assert output.mismatch(np.array([wrong], output.dtype))
    assert output.mismatch(output.before())


def test_a_kernel_is_found_in_a_file_or_a_module(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "beside_it.py").write_text("from tests.cases import twice")
    path = tmp_path / "my kernel.py"
    path.write_text("from beside_it import twice\nmade = twice(size=64)\n")
    assert make_kernel(path).launch_sizes(cases.twice_config("none")).global_size == (64,)
    assert make_kernel(f"{path}:twice", groups=[4]).reference["GROUP"] == 4
    assert make_kernel("tests.cases:twice").name == "twice"
    with pytest.raises(InputError, match="Did you mean 'made'"):
        make_kernel(f"{path}:maed")
    with pytest.raises(InputError, match="already made, and takes no size"):
        make_kernel(path, size=3)
