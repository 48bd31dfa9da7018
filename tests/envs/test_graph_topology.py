"""The graph environments on link topologies, and on graphs that have their own hardware."""

import copy
import json
import pickle
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence

from regal_env import Evaluator, Graph, GraphProblem, Hardware, InputError, Op, Tensor, save_graph
from regal_env.envs.wrappers import GraphObservation
from regal_env.graph.hardware import TRANSFERS
from regal_env.graph.suites import folder
from regal_env.toolkit.envs import LINK_FEATURES, EpisodeBatch, resolve_graphs
from tests import cases, oracle

SCHEDULE, PLACEMENT = "regal/GraphSchedule-v0", "regal/GraphPlacement-v0"
PROPOSAL, RECOMPUTE = "regal/GraphProposal-v0", "regal/GraphRecompute-v0"
SMALL = {"max_ops": 40, "max_tensors": 60, "max_edges": 120}
CLUSTER = {
    "hosts": "2x2",
    "bandwidth": 10,
    "latency": 1,
    "network_bandwidth": 2,
    "network_latency": 5,
    "transfers": "queued",
}
LINK_KEYS = {"link_features", "link_clocks", "send_times"}


def finish(env, actions):
    """Take the actions until the episode ends, and return every step's results."""
    results = []
    for action in actions:
        results.append(env.step(action))
        if results[-1][2]:
            return results
    raise AssertionError("the episode didn't end")


def random_actions(rng, env):
    return rng.integers(env.action_space.n, size=500).tolist()


def pair():
    """Two ops that take 10 each, with 100 bytes between them, so the memory bound is 100."""
    return Graph([Op(0, cost=10, output_sizes=(100,)), Op(1, cost=10, inputs=(Tensor(0),))])


@pytest.mark.parametrize("transfers", TRANSFERS)
@pytest.mark.parametrize("env_id", [SCHEDULE, PLACEMENT])
def test_episodes_agree_with_the_oracle_and_survive_snapshots_and_copies(env_id, transfers):
    rng = np.random.default_rng(0)
    for _ in range(15):
        graphs = [cases.with_transfer_costs(rng, cases.random_graph(rng)) for _ in range(2)]
        hardware = cases.random_topology(rng, int(rng.integers(1, 6)), transfers)
        env = gym.make(env_id, graphs=graphs, memory_limit=None, **SMALL, **hardware)
        for index, graph in enumerate(graphs):
            first, actions = env.reset(options={"graph": index})[0], random_actions(rng, env)
            results = finish(env, actions)
            info = results[-1][4]
            runtime, peak = oracle.cost(graph, oracle.steps_of(info["plan"]), **hardware)
            assert (info["runtime"], info["peak_memory"]) == (pytest.approx(runtime), peak)
            assert sum(result[1] for result in results) == pytest.approx(-info["score"])
            observations = [first, *(result[0] for result in results)]
            assert all(each in env.observation_space for each in observations)

            middle = len(results) // 2
            env.reset(options={"graph": index})
            for action in actions[:middle]:
                env.step(action)
            state, twin = env.get_state(), pickle.loads(pickle.dumps(env))
            env.reset(options={"graph": 1 - index})
            assert data_equivalence(env.set_state(state), observations[middle], exact=True)
            for each in (env, twin):
                rest = finish(each, actions[middle:])
                expected = [result[:2] for result in results[middle:]]
                assert data_equivalence([result[:2] for result in rest], expected, exact=True)


@pytest.mark.parametrize(
    ("hardware", "keys"),
    [
        ({}, set()),
        ({"bandwidth": [[0, 3], [3, 0]], "transfers": "overlapped"}, set()),
        ({"bandwidth": [[0, 3], [4, 0]]}, {"link_features", "send_times"}),
        ({"transfers": "staged"}, {"link_features", "send_times"}),
        (CLUSTER, LINK_KEYS),
    ],
)
def test_only_hardware_that_needs_them_adds_the_keys_for_links(hardware, keys):
    def link_keys(env_id, **options):
        env = gym.make(env_id, graphs=pair(), **hardware, **options)
        return LINK_KEYS.intersection(env.observation_space.keys())

    assert link_keys(SCHEDULE) == link_keys(PLACEMENT, observation="compact") == keys
    assert link_keys(PLACEMENT, observation="local") == keys - {"send_times"}
    assert link_keys(PROPOSAL) == keys - {"link_clocks"}


def test_the_observation_describes_each_pair_and_the_link_that_two_hosts_share():
    env = gym.make(PLACEMENT, graphs=pair(), **CLUSTER)
    observation = env.reset()[0]
    links = dict(zip(LINK_FEATURES, np.moveaxis(observation["link_features"], -1, 0), strict=True))
    assert links["latency"][0].tolist() == pytest.approx([0, 1 / 10, 5 / 10, 5 / 10])
    assert links["send_time"][3].tolist() == pytest.approx([50 / 10, 50 / 10, 10 / 10, 0])
    assert links["same_host"][2].tolist() == [0, 0, 0, 1]
    assert (links["occupies_link"] == 1 - np.eye(4)).all()
    assert not (links["occupies_source"] + links["occupies_target"]).any()
    # Each device has one neighbour on its host, and two on the other.
    assert observation["send_times"][:2, 0].tolist() == pytest.approx([(11 + 2 * 55) / 3 / 10, 0])
    assert observation["graph_features"][-2:].tolist() == pytest.approx([11 / 30, 110 / 30])
    env.step(1)
    expected = np.zeros((4, 4))
    expected[:2, 2:] = (10 + 55) / 20
    assert env.step(2)[0]["link_clocks"] == pytest.approx(expected)
    assert not env.reset()[0]["link_clocks"].any()


def test_a_staged_send_occupies_no_cpu():
    env = gym.make(SCHEDULE, graphs=pair(), devices=3, transfers="staged", cpus=1)
    occupies = env.reset()[0]["link_features"][..., LINK_FEATURES.index("occupies_source") :]
    assert occupies[[0, 0, 2], [1, 2, 0]].tolist() == [[1, 1, 0], [1, 0, 0], [0, 1, 0]]


@pytest.mark.parametrize("env_id", [SCHEDULE, PLACEMENT, PROPOSAL])
def test_a_hardware_file_passes_the_checker_and_stays_in_a_json_spec(env_id, tmp_path):
    path = tmp_path / "cluster.toml"
    path.write_text("\n".join(f"{key} = {json.dumps(value)}" for key, value in CLUSTER.items()))
    save_graph(cases.diamond(), graph := str(tmp_path / "diamond.pbtxt"))
    options = {"budget": 50} if env_id == PROPOSAL else {}
    env = gym.make(env_id, graphs=graph, hardware=str(path), **SMALL, **options)
    check_env(env, skip_render_check=True)
    again = gym.make(type(env.spec).from_json(env.spec.to_json()))
    again.reset(seed=0)
    assert replace(again.problem.hardware, memory_limit=None) == Hardware(**CLUSTER)
    wrapped = GraphObservation(again)
    assert wrapped.reset()[0] in wrapped.observation_space


@pytest.mark.parametrize("transfers", ["queued", "staged"])
def test_a_partial_plan_renders(transfers):
    hardware = CLUSTER | {"transfers": transfers}
    env = gym.make(PLACEMENT, graphs=cases.diamond(), render_mode="rgb_array", **hardware)
    env.reset()
    empty = env.render()
    for device in (0, 2):
        env.step(device)
    assert not np.array_equal(env.render(), empty)


@pytest.mark.parametrize("transfers", ["queued", "staged"])
@pytest.mark.parametrize("env_id", [SCHEDULE, PLACEMENT])
def test_a_native_vector_environment_equals_single_ones(env_id, transfers):
    rng = np.random.default_rng(1)
    graphs = [cases.random_graph(rng) for _ in range(4)]
    options = {"graphs": graphs, "info": "numeric", **SMALL, **CLUSTER, "transfers": transfers}
    native = gym.make_vec(env_id, 3, **options)
    single = gym.make_vec(env_id, 3, vectorization_mode="sync", **options)
    assert data_equivalence(native.reset(seed=0), single.reset(seed=0), exact=True)
    for step in range(60):
        native = copy.deepcopy(native) if step == 25 else native
        actions = rng.integers(native.single_action_space.n, size=3)
        assert data_equivalence(native.step(actions), single.step(actions), exact=True)


def test_an_episode_batch_runs_on_the_evaluator_s_topology():
    evaluator = Evaluator(GraphProblem(pair(), **CLUSTER), budget=2)
    batch = EpisodeBatch(evaluator, size=2)
    assert batch.reset()["link_features"][:, 0, 2, 0].tolist() == [0.5, 0.5]
    rewards = batch.step([0, 0])[0] + batch.step([1, 2])[0]
    assert rewards.tolist() == pytest.approx([-(20 + 11) / 20, -(20 + 55) / 20])


@pytest.mark.parametrize("transfers", ["queued", "staged"])
def test_transfers_have_no_effect_on_graph_recompute(transfers):
    def rewards(**hardware):
        env = gym.make(RECOMPUTE, graphs=cases.training_chain(12), **hardware)
        env.reset()
        return [result[1] for result in finish(env, [1] * 500)]

    assert rewards(transfers=transfers, bandwidth=[[0]], hosts=1) == rewards()


OWN = Hardware(devices=3, memory_limit=[500, 500, None], bandwidth=4, transfers="staged", cpus=1)


def with_hardware(hardware=OWN, name="own"):
    return replace(pair(), name=name, hardware=hardware)


@pytest.mark.parametrize("env_id", [SCHEDULE, PLACEMENT, PROPOSAL])
def test_a_graph_s_own_hardware_overrides_the_defaults_but_not_the_user(env_id):
    def hardware(**keywords):
        env = gym.make(env_id, graphs=with_hardware(), **keywords)
        env.reset(seed=0)
        return env.problem.hardware

    assert hardware() == hardware(devices=None, hardware={"devices": None}) == OWN
    assert hardware(bandwidth="none") == replace(OWN, bandwidth=None)
    assert hardware(hardware={"memory_limit": "auto"}) == replace(
        OWN, memory_limit=(100, 100, None)
    )
    assert hardware(hardware=Hardware()) == Hardware()


def test_graph_recompute_takes_a_graph_s_own_limit_and_refuses_several_devices():
    env = gym.make(RECOMPUTE, graphs=with_hardware(Hardware(devices=1, memory_limit=777)))
    assert env.reset()[1]["memory_limit"] == 777
    with pytest.raises(InputError, match="one device"):
        gym.make(RECOMPUTE, graphs=with_hardware())


def test_in_a_list_each_graph_gets_its_own_hardware_or_else_the_defaults():
    graphs = ["models-v1/squeezenet-infer", with_hardware()]
    env = gym.make(PLACEMENT, graphs=graphs)
    assert "link_features" in env.observation_space.spaces
    env.reset(options={"graph": 0})
    assert (env.problem.hardware.devices, env.problem.hardware.latency) == (3, 5)
    env.reset(options={"graph": 1})
    assert env.problem.hardware == resolve_graphs(graphs).problem(1).hardware == OWN
    assert resolve_graphs(graphs).problem("own", latency=2).hardware == replace(OWN, latency=2)


def test_graphs_with_different_numbers_of_devices_are_refused(tmp_path, monkeypatch):
    graphs = {"a": with_hardware(name="a"), "b": with_hardware(Hardware(devices=4), "b")}
    for name in graphs:
        (tmp_path / f"{name}.json").touch()
    monkeypatch.setattr(folder, "load_graph", lambda path: graphs[path.stem])
    for mixed in ([pair(), *graphs.values()], tmp_path):
        with pytest.raises(InputError, match="hardware of a has 3, and that of b has 4"):
            gym.make(PLACEMENT, graphs=mixed)
    env = gym.make(PLACEMENT, graphs=graphs["a"])
    with pytest.raises(InputError, match="b has 4 devices, and the spaces are for 3"):
        env.graphs = graphs["b"]
    with pytest.raises(InputError, match="b has 4 devices, and the spaces are for 3"):
        env.reset(options={"graph": graphs["b"]})


@pytest.mark.parametrize("env_id", [SCHEDULE, PLACEMENT])
def test_one_environment_runs_every_kind_of_transfers_in_any_order(env_id):
    rng = np.random.default_rng(2)
    for first in TRANSFERS:
        env = gym.make(env_id, graphs=pair(), devices=3, transfers=first, **SMALL)
        env.reset()
        source = gym.make(env_id, graphs=pair(), devices=3, **SMALL)
        layout = env.get_state().layout
        for transfers in rng.choice(TRANSFERS, 8).tolist():
            hardware = cases.random_topology(rng, 3, transfers)
            graph = replace(cases.random_graph(rng), hardware=Hardware(**hardware))
            source.reset(options={"graph": graph})
            assert (
                env.set_state(replace(source.get_state(), layout=layout)) in env.observation_space
            )
            actions = random_actions(rng, env)
            for each in (env, source):
                results = finish(each, actions)
                info = results[-1][4]
                runtime, _ = oracle.cost(graph, oracle.steps_of(info["plan"]), **hardware)
                assert info["runtime"] == pytest.approx(runtime)
