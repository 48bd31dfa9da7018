"""Samplers as `graphs=` and `hardware=`, and assigning them during training."""

import copy
import pickle
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import CloudpickleWrapper
from gymnasium.wrappers.vector import DictInfoToList

from regal_env import Evaluator, GraphProblem, Hardware, InputError, load_suite, make_env
from regal_env.envs.graph.problem_source import ProblemSource
from regal_env.envs.sb3 import make_vec_env
from tests import cases
from tests.envs.test_vector_envs import assert_same_results

SCHEDULE, PLACEMENT = "regal/GraphSchedule-v0", "regal/GraphPlacement-v0"
RECOMPUTE, PROPOSAL = "regal/GraphRecompute-v0", "regal/GraphProposal-v0"
SIZES = {"max_ops": 14, "max_tensors": 50, "max_edges": 200}
HARDWARE_KEYS = {"op_costs", "link_features", "send_times", "link_clocks"}


def any_hardware(rng, graph):
    transfers = str(rng.choice(["blocking", "overlapped", "queued", "staged"]))
    return cases.random_topology(rng, 3, transfers)


def any_limit(rng, graph):
    return {"memory_limit": f"{rng.integers(60, 100)}%"}


def finish(env):
    while not (result := env.step(0))[2]:
        pass
    return result[4]


def test_samplers_get_the_environments_generator():
    env = gym.make(PLACEMENT, graphs=cases.random_graph, hardware=any_hardware, **SIZES)
    rng = np.random.default_rng(7)
    for seed in (7, None, None):
        env.reset(seed=seed)
        graph = cases.random_graph(rng)
        expected = GraphProblem(graph, **any_hardware(rng, graph), memory_limit="auto")
        assert (env.problem.graph, env.problem.hardware) == (graph, expected.hardware)
        assert env.graph_index is None


@pytest.mark.parametrize(
    ("env_id", "objective"),
    [(SCHEDULE, "runtime"), (PLACEMENT, "runtime"), cases.slow(PLACEMENT, "throughput")],
)
def test_an_episode_is_that_of_an_environment_made_for_its_sample(env_id, objective):
    options = {"objective": objective, **SIZES}
    env = gym.make(env_id, graphs=cases.random_graph, hardware=any_hardware, **options)
    env.action_space.seed(0)
    kinds = set()
    for seed in range(20):
        ours = env.reset(seed=seed)
        graph, hardware = env.problem.graph, env.problem.hardware
        kinds.add(hardware.transfers)
        fixed = gym.make(env_id, graphs=graph, hardware=hardware, hardware_features=True, **options)
        assert_same_results(ours, fixed.reset())
        while len(ours) == 2 or not ours[2]:
            ours = env.step(action := env.action_space.sample())
            assert_same_results(ours, fixed.step(action))
            assert ours[0] in env.observation_space
    assert len(kinds) == 4


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(
    ("env_id", "hardware"), [(PLACEMENT, any_hardware), (RECOMPUTE, any_limit)]
)
def test_a_native_batch_samples_as_single_environments_do(env_id, hardware, mode):
    options = {"graphs": cases.random_graph, "hardware": hardware, **SIZES}
    ours = DictInfoToList(gym.make_vec(env_id, 3, autoreset_mode=mode, **options))
    theirs = DictInfoToList(gym.make_vec(env_id, 3, "sync", {"autoreset_mode": mode}, **options))
    ours.action_space.seed(0)
    assert_same_results(ours.reset(seed=1), theirs.reset(seed=1))
    for step in range(40):
        if step == 20:
            for envs in (ours, theirs):
                envs.unwrapped.set_attr("graphs", lambda rng: cases.chains(2, rng.integers(1, 4)))
        result = ours.step(actions := ours.action_space.sample())
        assert_same_results(result, theirs.step(actions))
        if mode is AutoresetMode.DISABLED and (ended := result[2]).any():
            assert_same_results(*(e.reset(options={"reset_mask": ended}) for e in (ours, theirs)))
    assert {len(problem.graph.ops) for problem in ours.unwrapped.get_attr("problem")} <= {2, 4, 6}


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_lambdas_survive_copying(clone):
    longest = 5
    envs = gym.make_vec(
        PLACEMENT,
        2,
        graphs=lambda rng: cases.chains(1, rng.integers(2, longest)),
        hardware=lambda rng, graph: {"latency": rng.random()},
    )
    envs.reset(seed=0)
    other = clone(envs)
    for _ in range(12):
        assert data_equivalence(envs.step([0, 1])[:4], other.step([0, 1])[:4], exact=True)


def test_a_copy_of_a_closure_reads_the_same_variables():
    level = {"ops": 2}
    env = copy.deepcopy(gym.make(PLACEMENT, graphs=lambda rng: cases.chains(1, level["ops"])))
    level["ops"] = 5
    env.reset()
    assert len(env.problem.graph.ops) == 5


@pytest.mark.slow
def test_worker_processes_take_lambdas():
    options = {"vector_kwargs": {"context": "spawn"}, "graphs": lambda rng: cases.chains(1, 2)}
    envs = gym.make_vec(f"regal_env:{PLACEMENT}", 1, "async", **options)
    try:
        assert envs.reset(seed=0)[1]["lower_bound"].tolist() == [20]
        envs.set_attr("graphs", CloudpickleWrapper(lambda rng: cases.chains(1, 3)))
        assert envs.reset(seed=0)[1]["lower_bound"].tolist() == [30]
    finally:
        envs.close()


@pytest.mark.parametrize(
    ("name", "result", "message"),
    [
        ("graphs", "diamond", "graph sampler faulty must return a Graph, not 'diamond'"),
        ("graphs", KeyError("size"), "graph sampler faulty raised KeyError: 'size'"),
        ("graphs", cases.chains(1, 15), "max_ops is 14, and must be 15 or more"),
        ("graphs", replace(cases.diamond(), hardware=Hardware(3)), "has 3 devices, and the spaces"),
        ("graphs", replace(cases.diamond(), hardware=Hardware(speeds=(1, 2))), "hardware_features"),
        ("hardware", None, "must return a Hardware or a mapping of its keywords, not None"),
        ("hardware", {"bandwith": 1}, "hardware sampler faulty: .*Did you mean 'bandwidth'"),
        ("hardware", {"latency": "soon"}, "hardware sampler faulty returned {'latency': 'soon'}"),
        ("hardware", {"devices": 3}, "has 3 devices, and the spaces are for 2"),
    ],
)
def test_a_faulty_sample_is_explained_and_leaves_the_episode_running(name, result, message):
    results = [cases.diamond() if name == "graphs" else {}]

    def faulty(rng, graph=None):
        if isinstance(results[-1], Exception):
            raise results[-1]
        return results[-1]

    env = gym.make(PLACEMENT, **{"graphs": cases.diamond(), name: faulty}, **SIZES)
    env.reset()
    results.append(result)
    with pytest.raises(InputError, match=message):
        env.reset()
    assert finish(env)["runtime"] == 70
    results.pop()
    assert env.reset()[1]["graph"] == "diamond"


@pytest.mark.parametrize("mode", ["next-step", "same-step"])
def test_a_batch_continues_after_a_sampler_fails_in_an_autoreset(mode):
    graphs = [cases.chains(1, 2)]
    envs = gym.make_vec(PLACEMENT, 2, graphs=lambda rng: graphs[0], autoreset_mode=mode)
    envs.reset()
    graphs.clear()
    with pytest.raises(InputError, match="raised IndexError"):
        [envs.step([0, 0]) for _ in range(3)]
    graphs.append(cases.diamond())
    assert envs.step([0, 0])[4]["graph"].tolist() == ["diamond"] * 2
    assert [envs.step([0, 0])[2].all() for _ in range(4)] == [False, False, False, True]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"graphs": lambda: None}, r"must take the arguments \(rng\), but it takes \(\)"),
        ({"hardware": lambda rng: {}}, r"must take the arguments \(rng, graph\)"),
        ({"graphs": cases.random_graph, "split": "test"}, "has no splits"),
        ({"graphs": lambda rng: cases.chains(1, 300)}, "max_ops is 201, and must be 300"),
        ({"hardware_features": "all"}, "hardware_features is True, False or None"),
    ],
)
def test_a_wrong_sampler_is_refused_at_construction(options, message):
    with pytest.raises(InputError, match=message):
        gym.make(PLACEMENT, **options)


def test_the_other_sizes_follow_max_ops_for_a_sampler():
    env = gym.make(PLACEMENT, graphs=cases.random_graph, max_ops=603)
    assert env.capacity == (603, 3 * 400, 3 * 2048)
    with pytest.raises(InputError, match="no indices"):
        env.reset(options={"graph": 0})
    assert env.reset(options={"graph": cases.diamond()})[1]["graph"] == "diamond"


def test_sampled_hardware_is_observed_even_if_the_first_sample_is_plain():
    sampled = gym.make(PLACEMENT, hardware=lambda rng, graph: {})
    plain = gym.make(PLACEMENT).observation_space
    assert sampled.observation_space.keys() - plain.keys() == HARDWARE_KEYS
    blind = gym.make(PLACEMENT, hardware=any_hardware, hardware_features=False)
    assert blind.reset(seed=0)[0].keys() == plain.keys()
    env = make_env(Evaluator(GraphProblem(cases.diamond()), 1), PLACEMENT, hardware_features=True)
    assert env.observation_space.keys() == sampled.observation_space.keys()


@pytest.mark.filterwarnings("error")
def test_a_sampled_graph_gets_the_links_of_its_suite():
    graph = load_suite("models-v1")["squeezenet-infer"]
    env = gym.make(PLACEMENT, graphs=lambda rng: graph, observation="local")
    env.reset()
    assert (env.problem.hardware.bandwidth, env.problem.hardware.latency) == (150_000, 5)


def test_keywords_override_a_sample_and_an_assignment_overrides_keywords():
    def sampler(rng, graph):
        return {"latency": 1, "bandwidth": 2}

    env = gym.make(PLACEMENT, graphs=cases.diamond(), hardware=sampler, latency=3)
    assert env.hardware is sampler
    links = []
    for hardware in ({"bandwidth": 5}, {"latency": 4}, sampler, None, None):
        env.reset()
        env.hardware = hardware  # The running episode keeps its own.
        links.append((env.problem.hardware.latency, env.problem.hardware.bandwidth))
    assert links == [(3, 2), (3, 5), (4, None), (1, 2), (3, None)]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["native", "sync", "sb3"])
def test_hardware_is_assigned_to_a_batch_from_the_next_reset(kind):
    options = {"graphs": cases.chains(1, 2), "memory_limit": None}
    if kind == "sb3":
        envs = make_vec_env(PLACEMENT, 2, **options)
    else:
        envs = gym.make_vec(PLACEMENT, 2, "sync" if kind == "sync" else None, **options)
    for hardware, latency in (({"latency": 7}, 7), (lambda rng, graph: {"latency": 9}, 9)):
        envs.set_attr("hardware", hardware)
        envs.reset()
        envs.step(np.array([0, 0]))
        info = envs.step(np.array([0, 1]))[-1]
        runtimes = [each["runtime"] for each in info] if kind == "sb3" else [*info["runtime"]]
        assert runtimes == [20, 20 + latency]


def test_an_assignment_that_does_not_fit_changes_no_environment():
    envs = gym.make_vec(PLACEMENT, 2, graphs=cases.diamond(), hardware={"latency": 1})
    for hardware, message in (
        ({"devices": 4}, "has 4 devices, and the spaces are for 2"),
        ({"transfers": "queued"}, "needs the observation 'link_features'"),
        (lambda rng, graph: 1 / 0, "raised ZeroDivisionError"),
    ):
        with pytest.raises(InputError, match=message):
            envs.set_attr("hardware", [{"latency": 2}, hardware])
    assert envs.get_attr("hardware") == ({"latency": 1},) * 2
    envs.set_attr("graphs", cases.random_graph)
    assert envs.get_attr("graphs") == (cases.random_graph,) * 2


def test_an_assigned_sampler_is_checked_at_every_sample():
    env, sample = gym.make(PLACEMENT, graphs=cases.diamond()), {}
    env.hardware = lambda rng, graph: sample
    sample["speeds"] = 1, 2
    with pytest.raises(InputError, match="needs the observation 'op_costs'"):
        env.reset()


def test_an_evaluators_environment_keeps_its_problem():
    env = make_env(Evaluator(GraphProblem(cases.diamond()), 1))
    with pytest.raises(InputError, match="evaluator's problem"):
        env.hardware = {"latency": 1}


def test_a_proposal_is_compared_with_brkga_on_each_sampled_hardware():
    limit = {"memory_limit": None}
    env = gym.make(PROPOSAL, graphs=cases.chains(1, 2), hardware=lambda *_: limit, budget=30)
    scores = []
    for limit["memory_limit"] in (None, 1):  # No plan fits in one byte.
        env.reset(seed=0)
        scores.append(env.step(env.action_space.sample())[4]["brkga_score"])
    assert scores[0] == 1 < scores[1]


def test_a_source_allows_any_number_of_devices_and_keys_only_equal_problems_alike():
    rng, graphs = np.random.default_rng(0), [cases.diamond(), cases.chains()]
    source = ProblemSource(graphs)
    sampled = source.replace("hardware", lambda rng, graph: {"devices": len(graph.ops)})
    assert [sampled.draw(rng, index).problem().hardware.devices for index in (0, 1)] == [4, 12]
    assert sampled.draw(rng, 0).key is None
    assert sampled.draw(rng, 0).graph_key == source.draw(rng, 0).graph_key
    others = source.replace("hardware", {"latency": 1}), source.replace("graphs", graphs[::-1])
    keys = [each.draw(rng, index).key for each in (source, source, *others) for index in (0, 1)]
    assert keys[:2] == keys[2:4]
    assert len(set(keys)) == 6
