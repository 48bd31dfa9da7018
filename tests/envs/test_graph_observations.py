import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence

from regal_env import GraphProblem, InputError, solve
from regal_env.core.agent import find_agent
from regal_env.envs.graph.context import EnvState
from tests import cases

SCHEDULE, PLACEMENT = "regal/GraphSchedule-v0", "regal/GraphPlacement-v0"


def random_setups(count):
    rng = np.random.default_rng(0)
    for _ in range(count):
        devices = int(rng.integers(1, 4))
        graph = cases.with_device_costs(rng, cases.random_graph(rng), devices)
        settings = cases.random_hardware(rng, devices) | cases.random_ties(rng, graph, devices)
        yield rng, {"graphs": graph, "devices": devices, **settings}


def step_together(envs, rng):
    """Take the same random actions in each environment, and yield their observations."""
    yield [env.reset()[0] for env in envs]
    ended = False
    while not ended:
        action = rng.integers(envs[0].action_space.n)
        results = [env.step(action) for env in envs]
        assert len({result[1:3] for result in results}) == 1
        ended = results[0][2]
        yield [result[0] for result in results]


@pytest.mark.parametrize("env_id", [SCHEDULE, PLACEMENT])
def test_an_incrementally_updated_observation_equals_one_written_in_full(env_id):
    for rng, settings in random_setups(30):
        env, fresh = gym.make(env_id, **settings), gym.make(env_id, **settings)
        for (observation,) in step_together([env], rng):
            assert data_equivalence(observation, fresh.set_state(env.get_state()), exact=True)


@pytest.mark.parametrize("env_id", [SCHEDULE, PLACEMENT])
def test_a_compact_observation_lacks_only_what_graph_networks_read(env_id):
    for rng, settings in random_setups(5):
        envs = [gym.make(env_id, **settings, observation=kind) for kind in ("full", "compact")]
        for full, compact in step_together(envs, rng):
            del full["edges"], full["edge_mask"], full["graph_features"]
            assert data_equivalence(full, compact, exact=True)


def test_a_local_observation_has_the_full_observations_rows_for_the_next_ops():
    for rng, settings in random_setups(20):
        envs = [gym.make(PLACEMENT, **settings, observation=kind) for kind in ("full", "local")]
        for placed, (full, local) in enumerate(step_together(envs, rng)):
            order = envs[0].problem.greedy_order
            upcoming = order[placed : placed + 8]
            assert local in envs[1].observation_space
            assert local.pop("progress") == np.float32(placed / len(order))
            for name in local.keys() & {"op_features", "op_costs"}:
                rows = local.pop(name)
                assert (rows[: len(upcoming)] == full[name][upcoming]).all()
                assert not rows[len(upcoming) :].any()
            assert local.keys() == {"device_features", "preview", "action_mask"}
            assert all((local[name] == full[name]).all() for name in local)


def test_a_policy_on_local_observations_runs_on_a_graph_of_any_size(tmp_path):
    options = {"graphs": cases.diamond(), "observation": "local"}
    find_agent("ppo").train(PLACEMENT, tmp_path, steps=32, env_options=options)
    assert solve(GraphProblem(cases.chains(1, 300)), "ppo", budget=1, policy=tmp_path).cost == 3000


@pytest.mark.filterwarnings("error")
def test_gymnasiums_checker_passes_on_the_other_observations():
    check_env(gym.make(SCHEDULE, observation="compact"))
    check_env(gym.make(PLACEMENT, observation="local"))
    with pytest.raises(InputError, match="unknown observation 'local'"):
        gym.make(SCHEDULE, observation="local")


def test_writing_to_a_shared_observation_does_not_affect_the_episode():
    sharing, copying = (gym.make(SCHEDULE, copy=flag) for flag in (False, True))
    observation, ended = sharing.reset(seed=0)[0], False
    copying.reset(seed=0)
    while not ended:
        for array in observation.values():
            array.fill(1)
        again, reward, ended, _, info = sharing.step(3)
        assert again["op_features"] is observation["op_features"]
        assert (reward, ended, False, info) == copying.step(3)[1:]


def test_a_graph_that_is_refused_leaves_the_episode_as_it_was():
    env, control = gym.make(SCHEDULE), gym.make(SCHEDULE)
    env.reset(seed=0), control.reset(seed=0)
    with pytest.raises(InputError, match="max_ops"):
        env.reset(options={"graph": cases.chains(1, 300)})
    assert data_equivalence(env.step(0), control.step(0), exact=True)


def test_cached_problems_are_not_created_again():
    for cache, is_same in [(0, False), ("1MB", True)]:
        env = gym.make(PLACEMENT, cache=cache)
        env.reset(options={"graph": 7})
        first = env.problem
        env.reset(options={"graph": 7})
        assert (env.problem is first) == is_same


def test_a_copy_has_an_empty_cache_and_ignores_edits_to_the_observation_space():
    env = gym.make(SCHEDULE)
    env.reset(seed=0)
    size = len(pickle.dumps(env))
    for seed in (*range(50), 0):
        env.reset(seed=seed)
    assert len(pickle.dumps(env)) < 1.1 * size
    del env.observation_space.spaces["op_features"]
    assert data_equivalence(copy.deepcopy(env).step(0), env.step(0), exact=True)


def test_a_state_with_read_only_arrays_is_restored():
    env, buffers = gym.make(PLACEMENT), []
    observation = env.reset(seed=0)[0]
    data = pickle.dumps(env.get_state(), 5, buffer_callback=buffers.append)
    state = pickle.loads(data, buffers=[bytes(each) for each in buffers])
    assert not state.problem.tables.cost.flags.writeable
    assert data_equivalence(gym.make(PLACEMENT).set_state(state), observation, exact=True)


def test_a_reset_that_is_interrupted_while_it_allocates_can_be_repeated(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    env, options = gym.make(PLACEMENT, observation="local"), {"graph": cases.chains(1, 3000)}
    with monkeypatch.context() as patch:
        patch.setattr(EnvState, "new", interrupt)
        with pytest.raises(KeyboardInterrupt):
            env.reset(options=options)
    env.reset(options=options)
    assert [env.step(0)[4] for _ in range(3000)][-1]["runtime"] == 30000
