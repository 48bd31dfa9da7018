import math
from contextlib import closing

import gymnasium as gym
import pytest

import regal_env
from regal_env.envs.tuning.live import TuningEnv
from tests import cases


def test_rewards_sum_to_the_log_gain_over_the_reference(quick_kernel):
    env = TuningEnv(quick_kernel, episode_steps=5)
    reference = env.reset()[1]["reference_time_ms"]
    results = [env.step([0, group]) for group in (5, 3, 5, 2, 4)]
    times = [result[4]["time_ms"] for result in results]
    assert [result[2] for result in results] == [False] * 4 + [True]
    assert sum(result[1] for result in results) == pytest.approx(
        math.log(reference / min(reference, *times))
    )
    assert (times[2], results[2][1]) == (times[0], 0)
    last = results[-1][0]
    assert last["history"][1] == pytest.approx([0, 3 / 5, math.log(reference / times[1]), 1])
    assert last["progress"] == [1]
    with pytest.raises(gym.error.ResetNeeded):
        env.step([0, 0])


def test_choosing_the_reference_earns_nothing(quick_kernel):
    env = TuningEnv(quick_kernel)
    for _ in range(5):
        reference = env.reset()[1]
        _, reward, _, _, info = env.step(env.config_to_action(reference["reference"]))
        assert (reward, info["time_ms"]) == (0, reference["reference_time_ms"])


def test_the_winner_is_timed_again(quick_kernel):
    env = TuningEnv(quick_kernel, episode_steps=1)
    reference = env.reset()[1]
    info = env.step([0, 4])[4]
    assert info["winner"] in (reference["reference"], info["config"])
    assert info["winner_time_ms"] not in (reference["reference_time_ms"], info["time_ms"], math.inf)


def test_a_failure_earns_nothing(device):
    with TuningEnv(cases.twice(("none", "unwritten")), device=device) as env:
        env.reset()
        observation, reward, _, _, info = env.step([1, 0])
    assert (reward, info["status"], info["time_ms"]) == (0, "wrong_result", math.inf)
    assert observation["history"][0, -1] == -1


def test_a_reference_that_fails_is_an_error(device):
    env = TuningEnv(cases.twice(("syntax",)), device=device)
    with env, pytest.raises(regal_env.DeviceError, match="reference configuration"):
        env.reset()


@pytest.mark.slow
def test_an_invalid_action_runs_the_nearest_valid_configuration(device):
    with gym.make("regal/Sgemm-v0", size=(20, 30, 10)) as env:
        reference = env.reset()[1]["reference"]
        info = env.step(env.config_to_action(reference | {"VWM": 4}))[4]
        assert (info["action_replaced"], info["status"]) == (True, "ok")
        assert info["config"] == reference | {"VWM": 2}
        assert not env.step(info["action"])[4]["action_replaced"]


def test_with_an_evaluator_the_reference_and_repeats_are_free(quick_kernel):
    evaluator = regal_env.Evaluator(quick_kernel, 2)
    env = regal_env.make_env(evaluator, episode_steps=2)
    for _ in range(2):
        env.reset()
        env.step([0, 1])
        env.step([0, 1])
    assert evaluator.spent == 1


@pytest.mark.slow
def test_parallel_environments_never_time_at_the_same_moment(device, tmp_path):
    kernel = cases.twice(("slow",), size=1024)
    settings = {"kernel": kernel, "device": device, "store": tmp_path / "shared"}
    with closing(gym.make_vec("regal/Kernel-v0", 2, "async", **settings)) as envs:
        for _ in range(2):  # By the second reset, neither has to wait for a build.
            envs.reset()
    ((_, entries),) = regal_env.Store(tmp_path / "shared").contents()
    spans = sorted((entry.samples[0].at, entry.at) for entry in entries)
    moments = [moment for span in spans for moment in span]
    assert (len(spans), moments) == (4, sorted(moments))
