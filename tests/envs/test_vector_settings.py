import copy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode
from stable_baselines3.common.vec_env import DummyVecEnv

from regal_env import InputError, load_suite, save_graph
from regal_env.envs.arguments import IgnoredAttributeWarning
from regal_env.envs.sb3 import make_vec_env
from tests import cases

PLACEMENT, REPLAY = "regal/GraphPlacement-v0", "regal/SgemmReplay-v0"
# With a limit of four steps, episodes end before it, at it and after it.
GRAPHS = [cases.chains(1, 2), cases.diamond(), cases.chains(1, 6)]
both_kinds = pytest.mark.parametrize("kind", ["vector_entry_point", "sync"])


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(
    ("env_id", "options"), [(PLACEMENT, {"graphs": GRAPHS, "observation": "local"}), (REPLAY, {})]
)
def test_episodes_are_truncated_as_by_time_limit(env_id, options, mode):
    options = options | {"max_episode_steps": 4, "disable_env_checker": True, "info": "numeric"}
    ours = gym.make_vec(env_id, 3, autoreset_mode=mode, **options)
    theirs = gym.make_vec(env_id, 3, "sync", {"autoreset_mode": mode}, **options)
    for envs in (ours, theirs):
        envs.reset(seed=0)
    ours.action_space.seed(0)
    truncations = 0
    for step in range(30):
        actions = ours.action_space.sample()
        result = ours.step(actions)
        assert data_equivalence(result, theirs.step(actions), exact=True)
        truncations += result[3].sum()
        if step == 6:
            ours = copy.deepcopy(ours)
        if mode is AutoresetMode.DISABLED and (ended := result[2] | result[3]).any():
            with pytest.raises(gym.error.ResetNeeded):
                ours.step(actions)
            for envs in (ours, theirs):
                envs.reset(options={"reset_mask": ended})
    assert truncations


def test_a_members_own_reset_restarts_its_time_limit():
    envs = gym.make_vec(PLACEMENT, 2, graphs=cases.diamond(), max_episode_steps=2)
    envs.reset()
    envs.step([0, 0])
    envs.envs[0].reset()
    assert envs.step([0, 0])[3].tolist() == [False, True]
    with pytest.raises(InputError, match="max_episode_steps"):
        gym.make_vec(REPLAY, 2, max_episode_steps=0)
    unlimited = gym.make_vec(REPLAY, 1, max_episode_steps=-1)
    unlimited.reset()
    assert not unlimited.step(unlimited.action_space.sample())[3].any()


def test_sb3_sees_truncation_as_with_dummy_vec_env():
    options = {"graphs": GRAPHS, "observation": "local", "max_episode_steps": 4}
    results = []
    for envs in (
        make_vec_env(PLACEMENT, 3, **options),
        DummyVecEnv([lambda: gym.make(PLACEMENT, **options)] * 3),
    ):
        envs.seed(0)
        envs.reset()
        steps = [envs.step(np.zeros(3, dtype=int)) for _ in range(20)]
        results.append(
            [
                (ended, info["TimeLimit.truncated"], "terminal_observation" in info)
                for _, _, dones, infos in steps
                for ended, info in zip(dones, infos, strict=True)
            ]
        )
    assert results[0] == results[1]
    assert {(True, True, True), (True, False, True)} <= set(results[0])


@both_kinds
def test_new_graphs_are_sampled_from_the_next_reset(kind):
    envs = gym.make_vec(PLACEMENT, 2, kind, graphs=cases.diamond(), max_ops=8, memory_limit=None)
    envs.reset(seed=0)
    envs.set_attr("graphs", [cases.chains(1, 2), [cases.chains(1, 6)]])
    assert [envs.step([0, 0])[4] for _ in range(4)][-1]["runtime"].tolist() == [70, 70]
    envs.reset()
    assert [len(problem.graph.ops) for problem in envs.get_attr("problem")] == [2, 6]
    with pytest.raises(InputError, match="max_ops is 8, and must be 9"):
        envs.set_attr("graphs", cases.chains(1, 9))
    assert [graphs[0] for graphs in envs.get_attr("graphs")][1] == cases.chains(1, 6)


def test_new_graphs_keep_the_split_and_use_their_suites_links(tmp_path, monkeypatch):
    envs = make_vec_env(PLACEMENT, 2, split="test", observation="local")
    envs.set_attr("graphs", "models-v1/squeezenet-infer", indices=0)
    envs.set_attr("graphs", "synthetic-v1", indices=1)
    envs.reset()
    first, second = envs.get_attr("problem")
    assert (first.graph, first.hardware.latency) == (load_suite("models-v1")[0], 5)
    assert second.graph.name.startswith("synthetic-v1/test/")
    monkeypatch.setenv("HOME", str(tmp_path))
    save_graph(cases.diamond(), tmp_path / "test" / "diamond.pbtxt")
    for path in ("~", "~/test/diamond.pbtxt"):
        envs.set_attr("graphs", path)
        assert envs.get_attr("graphs")[0][:] == [cases.diamond()]


def test_a_proposal_is_compared_with_brkga_on_the_new_graph():
    env = gym.make("regal/GraphProposal-v0", graphs=cases.diamond(), budget=30, max_ops=4)
    for graph in (cases.diamond(), cases.chains(1, 2)):
        env.set_wrapper_attr("graphs", graph)
        env.reset(seed=0)
        info = env.step(env.action_space.sample())[4]
    assert (info["runtime"], info["brkga_score"]) == (20, 1)


@both_kinds
@pytest.mark.parametrize("name", ["memory_limit", "objective", "split", "max_ops", "info"])
def test_a_setting_that_cannot_change_warns(kind, name):
    envs = gym.make_vec(PLACEMENT, 1, kind, graphs=cases.diamond())
    with pytest.warns(IgnoredAttributeWarning, match=name):
        envs.set_attr(name, 1)


@pytest.mark.filterwarnings("error")
def test_only_construction_settings_warn_in_graph_and_replay_environments():
    envs = gym.make_vec(PLACEMENT, 1, graphs=cases.diamond())
    envs.set_attr("label", "mine")
    assert envs.get_attr("label") == ("mine",)
    with pytest.warns(IgnoredAttributeWarning, match="recordings"):
        gym.make_vec(REPLAY, 1, "sync").set_attr("recordings", "sgemm-cpu-v1")
