import copy
import gc
import pickle
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers.vector import DictInfoToList, RecordEpisodeStatistics
from sb3_contrib import MaskablePPO
from stable_baselines3.common.vec_env import DummyVecEnv

from regal_env import InputError, ParameterSpace, Status
from regal_env.envs.sb3 import NativeVecEnv, make_vec_env
from regal_env.envs.vector import NativeVectorEnv
from regal_env.tuning.replay.recording import Row, from_rows
from tests import cases, oracle

SCHEDULE, PLACEMENT = "regal/GraphSchedule-v0", "regal/GraphPlacement-v0"
RECOMPUTE, REPLAY = "regal/GraphRecompute-v0", "regal/KernelReplay-v0"
COUNT = 5


def small_graphs(**more):
    rng = np.random.default_rng(0)
    graphs = [replace(cases.random_graph(rng), name=f"g{number}") for number in range(6)]
    return {"graphs": graphs, "max_ops": 14, "max_tensors": 50, "max_edges": 200} | more


def two_recordings():
    def time_of(config):
        return None if config["A"] == 2 else 8 / config["A"] + len(config["B"])

    values = {"A": (1, 2, 4.5, 8), "B": ("x", "yy")}
    first = cases.recording(time_of, values, "first", runs=(0.5, 1, 1.5))
    second = cases.recording(lambda c: c["A"], values | {"A": (1, 8, 16)}, "second", runs=(1, 2))
    return {"recordings": [first, second], "noise": True, "episode_steps": 4}


def sparse_recording():
    names, rng = [f"P{axis}" for axis in range(12)], np.random.default_rng(0)
    table = rng.integers(8, size=(30, 12)).tolist()
    rows = [Row(dict(zip(names, row, strict=True)), Status.OK, 1 + sum(row)) for row in table]
    return {"recordings": from_rows("sparse", rows, dict.fromkeys(names, range(8)))}


def with_inactive_parameters():
    values, active = {"MODE": (0, 1, 2), "WIDTH": (1, 2, 4)}, {"WIDTH": lambda c: c["MODE"] in (2,)}
    kernel = replace(
        cases.twice(),
        space=(space := ParameterSpace(values, active=active)),
        reference=space[0],
        launch=lambda config: (8, 8),
        case={"items": 7},
    )
    rows = [Row(config, Status.OK, 9 - number) for number, config in enumerate(space)]
    recording = from_rows("modes", rows, values, about={"case": '{"items": 7}'})
    return {"recordings": recording, "kernel": kernel, "episode_steps": 3}


SETUPS = {
    "schedule": (SCHEDULE, small_graphs),
    "suite": (SCHEDULE, lambda: {"observation": "compact", "objective": "peak_memory"}),
    "placement": (PLACEMENT, lambda: small_graphs(speeds=(1, 2, 3), transfers="overlapped")),
    "local": (PLACEMENT, lambda: small_graphs(observation="local", memory_limit=None)),
    "recompute": (RECOMPUTE, lambda: small_graphs(memory_limit="70%")),
    "training": (RECOMPUTE, lambda: {"observation": "compact"}),
    "sgemm": ("regal/SgemmReplay-v0", dict),
    "recordings": (REPLAY, two_recordings),
    "sparse": (REPLAY, sparse_recording),
    "inactive": (REPLAY, with_inactive_parameters),
}


@pytest.fixture(params=SETUPS)
def id_and_arguments(request):
    env_id, options = SETUPS[request.param]
    return env_id, options()


def normalized(value):
    """Convert an `info` to types that are the same whether or not it was stacked."""
    if isinstance(value, dict):
        return {key: normalized(entry) for key, entry in value.items()}
    if isinstance(value, np.ndarray) and value.ndim > 1:
        return value.shape, value.dtype, value.tobytes()
    if isinstance(value, list | tuple):
        return [normalized(entry) for entry in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def assert_same_results(ours, theirs):
    assert data_equivalence(ours[:-1], theirs[:-1], exact=True)
    assert normalized(ours[-1]) == normalized(theirs[-1])


@pytest.mark.parametrize(
    ("mode", "threads"),
    [(AutoresetMode.NEXT_STEP, 1), (AutoresetMode.SAME_STEP, 3), (AutoresetMode.DISABLED, 8)],
)
def test_trajectories_are_those_of_single_environments(id_and_arguments, mode, threads):
    env_id, options = id_and_arguments
    native = gym.make_vec(env_id, COUNT, autoreset_mode=mode, threads=threads, **options)
    singles = gym.make_vec(env_id, COUNT, "sync", {"autoreset_mode": mode}, **options)
    assert isinstance(native, NativeVectorEnv)
    assert native.observation_space == singles.observation_space
    assert native.action_space == singles.action_space
    native, singles = DictInfoToList(native), DictInfoToList(singles)
    native.action_space.seed(0)
    assert_same_results(native.reset(seed=3), singles.reset(seed=3))
    episodes = 0
    while episodes < 2 * COUNT:
        actions = native.action_space.sample()
        result = native.step(actions)
        assert_same_results(result, singles.step(actions))
        ended = result[2]
        episodes += ended.sum()
        if mode is AutoresetMode.DISABLED and ended.any():
            assert_same_results(
                *(e.reset(options={"reset_mask": ended}) for e in (native, singles))
            )


def test_sb3_gets_the_same_results_as_from_dummy_vec_env(id_and_arguments):
    env_id, options = id_and_arguments
    native = NativeVecEnv(gym.make_vec(env_id, COUNT, autoreset_mode="same-step", **options))
    singles = DummyVecEnv([lambda: gym.make(env_id, **options)] * COUNT)
    choice = {"graph": 1} if "Graph" in env_id else {"recording": 0}
    for envs in (native, singles):
        envs.seed(3)
        envs.set_options([{}, choice, {}, choice, choice])
    assert_same_results(*((dict(envs.reset()), envs.reset_infos) for envs in (native, singles)))
    native.action_space.seed(0)
    episodes = 0
    while episodes < COUNT + 1:
        actions = np.array([native.action_space.sample() for _ in range(COUNT)])
        ours, theirs = native.step(actions), singles.step(actions)
        assert_same_results(ours, (dict(theirs[0]), *theirs[1:]))
        assert normalized(native.reset_infos) == normalized(singles.reset_infos)
        episodes += ours[2].sum()


def test_each_return_is_minus_the_score_of_a_plan_that_the_oracle_agrees_with():
    options = small_graphs(memory_limit=None, latency=3)
    envs = RecordEpisodeStatistics(gym.make_vec(SCHEDULE, COUNT, **options))
    envs.action_space.seed(0)
    envs.reset(seed=0)
    checked = 0
    while checked < 20:
        _, _, ended, _, info = envs.step(envs.action_space.sample())
        for env in np.flatnonzero(ended):
            graph = envs.unwrapped.envs[env].problem.graph
            found = info["runtime"][env], info["peak_memory"][env]
            assert found == oracle.cost(graph, oracle.steps_of(info["plan"][env]), latency=3)
            assert info["episode"]["r"][env] == pytest.approx(-info["score"][env])
            checked += 1


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda envs: pickle.loads(pickle.dumps(envs))]
)
@pytest.mark.parametrize("setup", ["schedule", "local", "recordings"])
def test_a_copy_continues_independently_after_the_original_is_freed(setup, clone):
    env_id, options = SETUPS[setup]
    envs = gym.make_vec(env_id, COUNT, **options())
    envs.action_space.seed(0)
    envs.reset(seed=0)
    actions = [envs.action_space.sample() for _ in range(40)]
    for each in actions[:4]:
        envs.step(each)
    control = DictInfoToList(clone(envs))
    expected = list(map(DictInfoToList(envs).step, actions))
    del envs
    gc.collect()
    for each, result in zip(actions, expected, strict=True):
        assert_same_results(control.step(each), result)


@pytest.mark.parametrize("setup", ["placement", "sgemm"])
def test_without_copying_the_next_step_overwrites_an_observation(setup):
    env_id, options = SETUPS[setup]
    copying, sharing = (gym.make_vec(env_id, 2, copy=flag, **options()) for flag in (True, False))
    copied, overwritten = copying.reset(seed=0)[0], sharing.reset(seed=0)[0]
    actions = np.ones(copying.action_space.shape, dtype=int)
    after = copying.step(actions)[0]
    sharing.step(actions)
    assert data_equivalence(overwritten, after, exact=True)
    assert not data_equivalence(copied, after, exact=True)


@pytest.mark.parametrize("setup", ["schedule", "sgemm"])
def test_misuse_raises_a_clear_error_and_changes_nothing(setup):
    env_id, options = SETUPS[setup]
    envs, control = (gym.make_vec(env_id, 2, **options()) for _ in range(2))
    valid = np.zeros(envs.action_space.shape, dtype=int)
    with pytest.raises(gym.error.ResetNeeded):
        envs.step(valid)
    for each in (envs, control):
        each.reset(seed=[4, 2])
    for actions, cause in [
        (valid + 10**6, "environment 0's action"),
        (valid - 1, "isn't in"),
        (valid + 0.5, "must be integers"),
        (valid[:1], "of the shape"),
    ]:
        with pytest.raises(InputError, match=cause):
            envs.step(actions)
    with pytest.raises(InputError, match="reset option"):
        envs.reset(options={"grpah": 0})
    with pytest.raises(InputError, match="2 environments, and 1 seeds"):
        envs.reset(seed=[1])
    assert data_equivalence(envs.step(valid)[:4], control.step(valid)[:4], exact=True)
    with pytest.raises(InputError, match="Did you mean 'same-step'"):
        gym.make_vec(env_id, 2, autoreset_mode="same_step", **options())
    with pytest.raises(InputError, match="threads"):
        gym.make_vec(env_id, 2, threads=0, **options())


def test_with_autoreset_disabled_an_ended_environment_must_be_reset():
    envs = gym.make_vec(PLACEMENT, 2, graphs=cases.diamond(), autoreset_mode="disabled")
    envs.reset()
    for _ in range(4):
        envs.step([0, 1])
    with pytest.raises(gym.error.ResetNeeded):
        envs.step([0, 1])


@pytest.mark.parametrize("setup", ["placement", "sgemm"])
def test_each_environment_is_rendered_as_a_single_one_is(setup):
    env_id, options = SETUPS[setup]
    envs = gym.make_vec(env_id, 2, render_mode="rgb_array", **options())
    single = gym.make(env_id, render_mode="rgb_array", **options())
    actions = np.ones(envs.action_space.shape, dtype=int)
    envs.reset(seed=0), envs.step(actions)
    single.reset(seed=1), single.step(actions[1])
    assert (envs.render()[1] == single.render()).all()


def test_maskable_ppo_takes_only_legal_actions_and_its_episodes_are_monitored():
    envs = make_vec_env(SCHEDULE, 4, seed=0, **small_graphs(observation="compact"))
    replaced = []

    def record(names, _):
        replaced.extend(info["action_replaced"] for info in names["infos"])
        return True

    model = MaskablePPO("MultiInputPolicy", envs, n_steps=32, n_epochs=1, seed=0).learn(128, record)
    assert (len(replaced), any(replaced)) == (128, False)
    assert len(model.ep_info_buffer) >= 4
    with pytest.raises(InputError, match="copy=True"):
        make_vec_env(PLACEMENT, 2, copy=False)
    with pytest.raises(InputError, match="no native vector environment"):
        make_vec_env("regal/Sgemm-v0", 2)


def test_members_can_be_called_and_restored_but_not_replaced():
    envs = gym.make_vec(SCHEDULE, 2, **small_graphs())
    masks = envs.reset(seed=0)[0]["action_mask"]
    states = envs.call("get_state")
    envs.step([0, 0])
    for env, state in zip(envs.envs, states, strict=True):
        env.set_state(state)
    assert (np.array(envs.call("action_masks")) == masks).all()
    with pytest.raises(TypeError):
        envs.envs[0] = copy.deepcopy(envs.envs[0])
    with pytest.raises(InputError, match="no object for each"):
        make_vec_env(REPLAY, 2).env_method("reset", indices=[0])
