"""Kernels with several cases (problem instances), which an environment switches between."""

import dataclasses
import math

import psutil
import pytest

import regal_env
from regal_env import InputError, Store
from regal_env.envs.tuning.live import TuningEnv
from regal_env.envs.tuning.replay import ReplayEnv
from tests import cases
from tests.cases import sized


def sizes(env, resets=12):
    return [env.reset(seed=seed)[1]["case"]["size"] for seed in range(resets)]


@pytest.mark.slow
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
def test_an_explicit_case_stays_fixed_and_a_list_overrides_the_kernels_cases(device):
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
