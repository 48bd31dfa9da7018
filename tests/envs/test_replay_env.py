import math

import gymnasium as gym
import numpy as np
import pytest

from regal_env import Evaluator, InputError, ReplayProblem, Status, load_recording, make_env, solve
from regal_env.core.agent import find_agent
from regal_env.tuning.replay.recording import Row, from_rows
from regal_kernels.sgemm import REFERENCE, VALUES, sgemm
from tests import cases

VALUES_AB = {"A": (1, 2, 4), "B": (0, 1)}


def small_recording(name="falling", scale=1, **more):
    """Return a recording in which A=1, B=0 fails, and the best is A=4, B=0, at 2 ms."""
    return cases.recording(
        lambda c: None if c == {"A": 1, "B": 0} else scale * (8 / c["A"] + c["B"]),
        VALUES_AB,
        name,
        **more,
    )


def sgemm_rows(*changes):
    rows = [Row(REFERENCE | each, Status.OK, time, [time]) for time, each in enumerate(changes, 1)]
    return from_rows("rows", rows)


def test_rewards_sum_to_the_gain_over_the_first_configuration_that_works():
    env = gym.make("regal/KernelReplay-v0", recordings=small_recording(), episode_steps=4)
    assert env.reset()[1] == {
        "recording": "falling",
        "reference": {"A": 1, "B": 1},
        "reference_time_ms": 9,
    }
    steps = [env.step(action) for action in ([1, 0], [0, 0], [2, 0], [2, 1])]
    assert [step[1] for step in steps] == pytest.approx([math.log(9 / 4), 0, math.log(2), 0])
    observation, _, terminated, _, info = steps[-1]
    assert (terminated, info["winner"], info["winner_time_ms"]) == (True, {"A": 4, "B": 0}, 2)
    assert observation["best"] == pytest.approx([1, 0, math.log(9 / 2), 1])
    assert (observation["history"][1].tolist(), steps[1][4]["status"]) == (
        [0, 0, 0, -1],
        "launch_failed",
    )


def test_noise_is_a_recorded_run_and_the_winner_has_its_mean():
    recording = small_recording(runs=(0.5, 1.5))
    env = gym.make("regal/KernelReplay-v0", recordings=recording, noise=True, episode_steps=1)

    def episode(seed):
        env.reset(seed=seed)
        info = env.step([2, 0])[4]
        return info["time_ms"], info["winner_time_ms"]

    episodes = list(map(episode, range(20)))
    assert set(episodes) == {(1, 2), (3, 2)}
    assert list(map(episode, range(20))) == episodes
    problem = ReplayProblem(recording, noise=True)
    results = [solve(problem, "random", budget=6, seed=seed) for seed in (0, 1, 0)]
    assert results[0] == results[2] != results[1]
    assert results[0].cost == 8 / results[0].solution["A"] + results[0].solution["B"]
    assert ReplayProblem(recording, statistic="min").optimum_ms == 1
    with pytest.raises(InputError, match="no noise"):
        ReplayProblem(small_recording(), noise=True)


def test_each_reset_samples_another_recording_in_the_same_spaces():
    wider = cases.recording(lambda c: 1, {"b": (0,), "a": (3, 8)}, "wider")
    env = gym.make(
        "regal/KernelReplay-v0", recordings=[small_recording(), small_recording("slow", 2), wider]
    )
    assert env.action_space.nvec.tolist() == [5, 2]

    def sampled_names():
        return [env.reset(seed=seed)[1]["recording"] for seed in (0, *[None] * 19)]

    names = sampled_names()
    assert (set(names), sampled_names()) == ({"falling", "slow", "wider"}, names)
    assert all(map(str.__ne__, names, names[1:]))
    env.reset(options={"recording": 2})
    assert env.step([0, 1])[4]["config"] == {"A": 3, "B": 0}


def test_a_partial_recording_has_the_live_spaces_and_repairs_to_recorded_configurations(device):
    recording = sgemm_rows({"MWG": 64, "PRECISION": 32}, {"NWG": 128, "PRECISION": 32})
    replay, live = (
        gym.make("regal/KernelReplay-v0", recordings=recording),
        gym.make("regal/Sgemm-v0"),
    )
    assert (replay.action_space, replay.observation_space) == (
        live.action_space,
        live.observation_space,
    )
    assert replay.reset()[1]["reference"] == REFERENCE | {"MWG": 64}
    info = replay.step(replay.config_to_action(REFERENCE | {"NWG": 64}))[4]
    assert (info["config"], info["action_replaced"]) == (REFERENCE | {"NWG": 128}, True)


def test_a_policy_trained_on_a_replay_runs_live(quick_kernel, tmp_path):
    recording = cases.recording(lambda c: c["GROUP"], {"GROUP": (2, 4)})
    options = {"recordings": recording, "kernel": quick_kernel.kernel}
    find_agent("ppo").train("regal/KernelReplay-v0", tmp_path, steps=32, env_options=options)
    assert solve(quick_kernel, "ppo", budget=2, policy=tmp_path).feasible


@pytest.mark.parametrize(
    ("recording", "message"),
    [
        (sgemm_rows({"MWG": 256}), r"MWG must be one of \(16, 32, 64, 128\), not 256"),
        (sgemm_rows({"PRECISION": 32}, {"PRECISION": 64}), "PRECISION varies"),
    ],
)
def test_a_recording_of_another_space_is_not_accepted_as_sgemms(recording, message):
    with pytest.raises(InputError, match=message):
        gym.make("regal/SgemmReplay-v0", recordings=recording)
    with pytest.warns(UserWarning, match=message):
        assert len(ReplayProblem(recording).space) == len(recording)


def test_a_sparse_table_of_many_parameters_repairs_to_its_nearest_row():
    rng = np.random.default_rng(0)
    table = rng.integers(8, size=(50, 18))
    names = [f"P{axis}" for axis in range(18)]
    rows = [Row(dict(zip(names, row, strict=True)), Status.OK, 1) for row in table.tolist()]
    problem = ReplayProblem(from_rows("sparse", rows, dict.fromkeys(names, range(8))))
    for wanted in rng.integers(8, size=(20, 18)):
        found = problem.evaluate(problem.space.config_at(wanted)).solution
        assert np.abs(wanted - [*found.values()]).sum() == np.abs(wanted - table).sum(axis=1).min()


def test_the_bundled_recording_is_a_complete_sub_space_that_says_how_it_was_made():
    recording = load_recording("sgemm-cpu-v1")
    measured = {name: recording.measured_values(name) for name in VALUES}
    subspace = sgemm().space.restricted(
        *(lambda c, n=n: np.isin(c[n], measured[n]) for n in VALUES)
    )
    assert len(recording) == len(subspace) >= 1000
    assert all(recording.config(row) in subspace for row in range(len(recording)))
    assert (recording.failures, set(np.diff(recording.run_starts))) == (0, {4})
    assert {"kernel", "size", "device", "method"} <= recording.about.keys()


def test_a_vector_environment_keeps_fractions_in_a_configuration():
    recording = cases.recording(lambda c: 1, {"A": (1, 1.5)})
    envs = gym.make_vec("regal/KernelReplay-v0", 2, recordings=recording)
    envs.reset()
    assert envs.step(np.array([[0], [1]]))[4]["config"]["A"].tolist() == [1, 1.5]


@pytest.mark.parametrize("make", [gym.make, gym.make_vec])
def test_a_tables_parameter_columns_can_be_named(make, tmp_path):
    table = tmp_path / "times.csv"
    table.write_text("a,b,time_ms\n1,1,3\n2,1,2\n4,2,1\n")
    env = make("regal/KernelReplay-v0", recordings=table, parameters=["a"], objective="time")
    assert list(env.problems[0].space.values) == ["a"]


def test_a_search_space_that_is_not_enumerated_is_refused():
    problem = ReplayProblem(small_recording())
    problem.space = object()
    with pytest.raises(InputError, match="needs an enumerated ParameterSpace"):
        make_env(Evaluator(problem, 1))
