"""GraphDispatch's interface: observations, arguments, states, evaluators and batches."""

import copy
import gc
import math
import pickle
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers.vector import DictInfoToList
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO

import regal_env
from regal_env import Graph, InputError, Op, Tensor
from regal_env.envs.sb3 import make_vec_env
from tests import cases, oracle
from tests.envs.dispatch.problems import DISPATCH, feature, finish, make, random_action

CLONES = [copy.copy, copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))]


def small_graphs():
    rng = np.random.default_rng(0)
    return [replace(cases.random_graph(rng, 30), name=f"g{number}") for number in range(6)]


def any_hardware(rng, graph):
    transfers = str(rng.choice(["blocking", "overlapped", "queued", "staged"]))
    return cases.random_topology(rng, int(rng.integers(2, 7)), transfers)


def test_the_features_of_a_diamond_are_those_worked_out_by_hand():
    env, _ = make(cases.diamond(), latency=2, bandwidth=10, memory_limit=200)
    observation = env.step(0)[0]  # `split` ran on device 0, from time 0 to 10.
    rows = [[1, -1, 0], [1, -1, 1], [2, -1, 0], [2, -1, 1], [0, 0, 1]]
    assert env.candidate_indices()[:6].tolist() == [*rows, [-1, -1, -1]]
    assert observation["action_mask"].tolist() == [1] * 5 + [0] * 19
    time, size, send = 70 / 4, 168 / 4, 2 + 100 / 10  # The mean op, and a send of the tensor.
    times = {
        "start": [0, send, 0, send, 0],
        "wait": [0, 10 + send, 0, 10 + send, 10],
        "sender_delay": [0, send, 0, send, send],
        "transfer_time": [0, send, 0, send, send],
        "shared_transfer_time": [0, send, 0, send, send],
        "duration": [30, 30, 25, 25, 0],
        "finish_gap": [0, send, 0, send, 0],
        "runtime_change": [30, 30 + send, 25, 25 + send, send],
        "slack": [0, -send, 5, 5 - send, -send],
        "path_gap": [0, 0, 5, 5, 0],
        "output_transfer_time": [4, 4, 6, 6, send],
    }
    sizes = {
        "memory_change": [20, 120, 40, 140, 100],
        "memory_change_elsewhere": [0, 0, 0, 0, -100],
        "peak_headroom": [80, 80, 60, 60, 100],
    }
    expected = {
        **{name: np.array(values) / time for name, values in times.items()},
        **{name: np.array(values) / size for name, values in sizes.items()},
        "is_run": [1, 1, 1, 1, 0],
        "is_send": [0, 0, 0, 0, 1],
        "path_after": np.array([5, 5, 5, 5, 35]) / 45,
        "input_affinity": [1, -1, 1, -1, 0],
        "successor_waiting": [2, 2, 2, 2, 0],
        "age": [0, 0, 1, 1, 0],
        "lifetime": [2 / 4, 2 / 4, 1 / 4, 1 / 4, 0],
        "is_last_device": [1, 0, 1, 0, 0],
        "speed": [1] * 5,
        "utilization": [1, 0, 1, 0, 0],
        "headroom": [0.4, 0.4, 0.3, 0.3, 0.5],
        "reserved_headroom": [0.4, 0.4, 0.3, 0.3, 0.5],
    }
    for name in env.CANDIDATE_FEATURES:
        found = feature(env, observation, name)
        assert found[:5] == pytest.approx(expected.get(name, [0] * 5), abs=1e-5), name
        assert not found[5:].any()
    assert dict(zip(env.GLOBAL_FEATURES, observation["globals"], strict=True)) == pytest.approx(
        dict.fromkeys(env.GLOBAL_FEATURES, 0)
        | {"progress": 1 / 4, "remaining_work": 60 / 70, "runtime": 10 / 45, "runtime_estimate": 1}
        | {"parallelism": 60 / (2 * 35), "ready_ops": 1.5, "devices": 1.5, "minimizes_runtime": 1}
        | {"memory_use": 0.5, "free_memory": 0.75, "transfer_ratio": (2 + size / 10) / time},
        abs=1e-5,
    )
    observation = env.step(1)[0]  # `left` ran on device 1, which keeps a copy for `right`.
    assert env.candidate_indices()[:2].tolist() == [[2, -1, 0], [2, -1, 1]]
    assert feature(env, observation, "neighbour_affinity")[:2] * time == pytest.approx(
        [-4, 4], 1e-5
    )
    assert feature(env, observation, "duplicated_memory")[:2].tolist() == [0.5, 0]


def test_weights_to_come_count_against_the_headroom():
    weight = Op(1, output_sizes=(0,), persistent_memory=60)
    graph = Graph(
        [Op(0, cost=1, output_sizes=(10,)), weight, Op(2, "use", 1, (Tensor(0), Tensor(1)))]
    )
    env, observation = make(graph, memory_limit=100)
    assert feature(env, observation, "reserved_headroom")[0] == pytest.approx(
        1 - (10 + 60 / 2) / 100
    )
    observation = env.step(0)[0]
    assert feature(env, observation, "headroom")[:2] == pytest.approx([0.3, 0.3])
    assert feature(env, observation, "persistent_change")[0] == pytest.approx(60 / 35)


def test_features_dont_depend_on_the_units_of_time_and_memory():
    graph, rng = small_graphs()[0], np.random.default_rng(0)
    scaled = Graph(
        replace(
            op,
            cost=op.cost * 8,
            output_sizes=tuple(1024 * size for size in op.output_sizes),
            temporary_memory=1024 * op.temporary_memory,
            persistent_memory=1024 * op.persistent_memory,
        )
        for op in graph.ops
    )
    env, observation = make(graph, latency=3, bandwidth=2, memory_limit=300)
    other, same = make(scaled, latency=3 * 8, bandwidth=2 * 1024 / 8, memory_limit=300 * 1024)
    while observation["action_mask"].any():
        assert data_equivalence(observation, same)
        action = random_action(rng, observation)
        observation, same = env.step(action)[0], other.step(action)[0]


def test_a_step_that_delays_the_critical_path_is_penalised_at_once():
    env, _ = make(cases.diamond(), latency=9)
    rewards = [env.step(action)[1] for action in (0, 1)]
    assert rewards == pytest.approx([-1 + 1 / 4, -math.log((45 + 9) / 45) + 1 / 4])


def test_turning_a_page_postpones_no_penalty():
    env, _ = make(cases.chains(count=20, length=1))
    rewards = [env.step(action)[1] for action in (env.NEXT_PAGE, env.NEXT_PAGE, 0)]
    assert rewards == pytest.approx([-1, 0, 1 / 20])


def test_an_illegal_action_is_replaced_and_info_keeps_its_keys():
    env, _ = make(cases.diamond())
    infos = [env.reset()[1], *(env.step(action)[-1] for action in (23, 0, 0, 0))]
    assert (infos[1]["action"], infos[1]["action_replaced"]) == (23 % 2, True)
    assert all(info.keys() == infos[0].keys() for info in infos)
    assert all(type(value) in (int, float, bool) for info in infos for value in info.values())
    assert not env.action_masks().any()
    with pytest.raises(gym.error.ResetNeeded):
        env.step(0)


def test_the_structure_describes_the_graph_that_the_indices_refer_to():
    env, observation = make(cases.diamond(), indices=True, speeds=(1, 2), latency=35 / 8)
    assert observation["indices"][:2].tolist() == [[0, -1, 1], [0, -1, 0]]
    structure = env.graph_structure()
    assert sorted(structure.edges.tolist()) == [[0, 1, 0], [0, 2, 0], [1, 3, 1], [2, 3, 2]]
    assert structure.op_costs[3] == pytest.approx([5 / 8.75, 2.5 / 8.75])
    assert structure.device_features.tolist() == [[0.5, 8], [1, 8]]
    assert structure.link_features[..., 0].tolist() == [[0, 0.5], [0.5, 0]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reward": "scores"}, "reward"),
        ({"indices": "yes"}, "true or false"),
        ({"cache": "big"}, "cache must be"),
        ({"objective": "throughput"}, "GraphPlacement"),
        ({"max_ops": 5}, "max_ops"),
    ],
)
def test_a_bad_argument_is_named(options, message):
    with pytest.raises(InputError, match=message):
        make(cases.diamond(), **options)


def test_a_state_continues_in_any_environment():
    rng = np.random.default_rng(0)
    env, other = (gym.make(DISPATCH, graphs=small_graphs(), hardware=any_hardware) for _ in "ab")
    for seed in range(4):
        observation, terminated = env.reset(seed=seed)[0], False
        while not terminated:
            state = pickle.loads(pickle.dumps(env.get_state()))
            assert data_equivalence(other.set_state(state), observation, exact=True)
            action = random_action(rng, observation)
            observation, reward, terminated, _, info = env.step(action)
            assert other.step(action)[1:] == (reward, terminated, False, info | {"graph_index": -1})


def test_a_damaged_state_is_refused():
    env, _ = make(cases.diamond())
    env.step(0)
    state = env.get_state()
    for item, device in ((3, 0), (0, 2), (0, -1), (-1, 0), (99, 0), (4, 1)):
        with pytest.raises(InputError, match="aren't legal"):
            env.set_state(replace(state, steps=([item], [device])))
    with pytest.raises(InputError, match="aren't legal"):
        env.set_state(replace(state, page=10**9))
    with pytest.raises(InputError, match="result of get_state"):
        env.set_state(state.steps)


def test_an_agents_episodes_spend_its_budget_and_obey_the_problems_pins():
    def agent(evaluator, rng):
        env = regal_env.make_env(evaluator, DISPATCH)
        with pytest.raises(InputError, match="evaluator's problem"):
            env.reset(options={"graph": cases.chains()})
        while True:
            finish(env, env.reset()[0], rng)

    problem = regal_env.GraphProblem(cases.diamond(), pins={"join": 1})
    result = regal_env.solve(problem, agent, budget=30)
    assert (result.evaluations, result.cost) == (30, 45)
    assert result.solution.device_map()["join"] == 1


@pytest.mark.parametrize("cache", [0, "20kB", "1GiB"])
def test_episodes_dont_depend_on_the_cache(cache):
    env = gym.make(DISPATCH, graphs=small_graphs(), cache=cache, latency=2)
    rng = np.random.default_rng(0)
    for seed in range(12):
        info = finish(env, env.reset(seed=seed)[0], rng)[1]
        graph, steps = env.graphs[info["graph_index"]], oracle.steps_of(env.last_plan)
        assert (info["runtime"], info["peak_memory"]) == oracle.cost(graph, steps, latency=2)


def as_lists(value):
    if isinstance(value, dict):
        return {key: as_lists(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [as_lists(entry) for entry in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


@pytest.mark.parametrize(
    ("mode", "threads", "limit"),
    [
        (AutoresetMode.NEXT_STEP, 1, None),
        cases.slow(AutoresetMode.NEXT_STEP, 2, 9),
        cases.slow(AutoresetMode.SAME_STEP, 3, None),
        cases.slow(AutoresetMode.DISABLED, 8, 20),
    ],
)
def test_a_batchs_trajectories_are_those_of_single_environments(mode, threads, limit):
    options = {"graphs": small_graphs(), "hardware": any_hardware, "indices": True}
    options["max_episode_steps"] = limit
    native = gym.make_vec(DISPATCH, 7, autoreset_mode=mode, threads=threads, **options)
    singles = gym.make_vec(DISPATCH, 7, "sync", {"autoreset_mode": mode}, **options)
    native, singles = DictInfoToList(native), DictInfoToList(singles)
    native.action_space.seed(0)
    results, episodes = [(native.reset(seed=3), singles.reset(seed=3))], 0
    while episodes < 14:
        actions = native.action_space.sample()
        results.append((native.step(actions), singles.step(actions)))
        ended = results[-1][0][2] | results[-1][0][3]
        episodes += ended.sum()
        if mode is AutoresetMode.DISABLED and ended.any():
            results.append(
                [each.reset(options={"reset_mask": ended}) for each in (native, singles)]
            )
    for ours, theirs in results:  # No step has overwritten an earlier one's arrays.
        assert data_equivalence(ours[:-1], theirs[:-1], exact=True)
        assert as_lists(ours[-1]) == as_lists(theirs[-1])
    assert (native.unwrapped.action_masks() == results[-1][0][0]["action_mask"]).all()


def test_a_batch_refuses_bad_actions_and_survives_a_failed_reset():
    envs = gym.make_vec(DISPATCH, 2, graphs=cases.diamond())
    for call in (lambda: envs.step(np.zeros(2, int)), envs.action_masks, envs.candidate_indices):
        with pytest.raises(gym.error.ResetNeeded):
            call()
    envs.reset(seed=0)
    for actions in ([0, 24], [-1, 0], [0.5, 0], [0, 0, 0]):
        with pytest.raises(InputError, match="action"):
            envs.step(np.array(actions))
    with pytest.raises(InputError, match="no graph 5"):
        envs.reset(options={"graph": 5})
    assert envs.step([1, 0])[-1]["action"].tolist() == [1, 0]


@pytest.mark.parametrize("clone", CLONES)
def test_a_copy_of_a_batch_continues_after_the_original_is_freed(clone):
    envs = gym.make_vec(DISPATCH, 5, graphs=small_graphs(), devices=3)
    envs.action_space.seed(0)
    envs.reset(seed=0)
    actions = [envs.action_space.sample() for _ in range(60)]
    for each in actions[:15]:
        envs.step(each)
    control, expected = clone(envs), list(map(envs.step, actions))
    del envs
    gc.collect()
    assert data_equivalence(tuple(map(control.step, actions)), tuple(expected), exact=True)


def test_a_curriculum_can_change_the_graphs_and_the_number_of_devices():
    envs = gym.make_vec(DISPATCH, 2, graphs=cases.diamond())
    envs.reset(seed=0)
    envs.set_attr("graphs", lambda rng: cases.chains())
    envs.set_attr("hardware", [{"devices": 3}, {"devices": 5}])
    assert [problem.hardware.devices for problem in envs.get_attr("problem")] == [2, 2]
    for _ in range(5):
        envs.step(np.zeros(2, int))
    shapes = [problem.tables.cost.shape for problem in envs.get_attr("problem")]
    assert shapes == [(12, 3), (12, 5)]


def first_candidate(observations):
    return np.zeros(len(observations["globals"]), int)


@pytest.mark.parametrize("count", [1, 4, 9])
def test_an_evaluation_plays_each_graph_once(count):
    table = regal_env.evaluate_policy(first_candidate, graphs=small_graphs(), num_envs=count)
    assert table["graph"].tolist() == [f"g{number}" for number in range(6)]
    assert table["episode_return"].tolist() == pytest.approx(-np.log(table["score"].to_numpy()))


@pytest.mark.slow
@pytest.mark.parametrize("task", ["slow-links", "tight-memory", "cluster"])
def test_a_tasks_variants_are_scored_as_their_problems_are(task):
    env, rng = gym.make(DISPATCH, task=task), np.random.default_rng(0)
    index, bounds = np.argmin([entry["ops"] for entry in env.graphs.entries]), set()
    for seed in range(5):
        info = finish(env, env.reset(seed=seed, options={"graph": index})[0], rng)[1]
        assert info["score"] == env.problem.evaluate(env.last_plan).score
        bounds.add(env.problem.hardware)
    assert len(bounds) > 1


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", [PPO, MaskablePPO])
def test_sb3_trains_in_one_line_and_its_model_runs_as_an_agent(algorithm, tmp_path):
    model = algorithm("MultiInputPolicy", make_vec_env(DISPATCH, 4), n_steps=32).learn(128)
    model.save(tmp_path / "model.zip")
    problem = regal_env.GraphProblem(cases.diamond(), devices=3)
    assert regal_env.solve(problem, "sb3-model", model=tmp_path / "model.zip", budget=2).feasible


def test_compiled_code_relies_on_nothing_that_users_can_edit():
    envs, control = (gym.make_vec(DISPATCH, 2, graphs=cases.diamond(), copy=False) for _ in "ab")
    observations, _ = envs.reset(seed=0)
    control.reset(seed=0)
    envs.num_envs = 10**6
    for array in observations.values():
        array.shape = (1, -1)
    with pytest.raises(InputError, match="shape"):
        envs.step(np.zeros(10**6, int))
    ours, expected = (each.step(np.zeros(2, int))[0] for each in (envs, control))
    assert all((ours[key].ravel() == expected[key].ravel()).all() for key in expected)
    assert (len(envs.action_masks()), len(envs.candidate_indices())) == (2, 2)


def test_a_copy_has_its_own_progress_through_an_evaluation():
    env = gym.make(DISPATCH, graphs=small_graphs(), evaluate=True)
    env.reset(seed=0)
    assert [each.reset()[1]["graph_index"] for each in (copy.copy(env), env)] == [1, 1]
