import copy
import pickle
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

from regal_env import Evaluator, Graph, GraphProblem, InputError, Op, Tensor, load_suite, make_env
from regal_env.envs.wrappers import GraphObservation
from regal_env.toolkit.envs import (
    RECOMPUTE_STATE_FEATURES,
    RECOMPUTE_TENSOR_FEATURES,
    EpisodeBatch,
    greedy_eviction_action,
)
from tests import cases, oracle

RECOMPUTE = "regal/GraphRecompute-v0"


def column(observation, name):
    return observation["tensor_features"][:, RECOMPUTE_TENSOR_FEATURES.index(name)]


def legal(observation):
    return np.flatnonzero(observation["action_mask"]).tolist()


def random_policy(seed):
    rng = np.random.default_rng(seed)
    return lambda observation: rng.choice(legal(observation))


def finish(env, observation, policy):
    """Return the rewards and the last `info` of the rest of an episode."""
    rewards, terminated = [], False
    while not terminated:
        observation, reward, terminated, truncated, info = env.step(policy(observation))
        assert not truncated
        assert observation["action_mask"].any()
        rewards.append(reward)
    return rewards, info


def ops_run(info):
    return [step.op for step in info["plan"].steps]


def test_a_worked_example():
    # Ops 1 to 4 cost 10, and ops 5 to 8 cost 20 and read tensors 3, 2, 1 and 0. Four tensors fit.
    env = gym.make(RECOMPUTE, graphs=cases.training_chain(4), memory_limit=400)
    observation, _ = env.reset()
    assert legal(observation) == [1, 2]  # Op 4 reads tensor 3, and the input can't be recomputed.
    assert column(observation, "distance")[1:3] == pytest.approx([4 / 9, 3 / 9])
    assert np.expm1(column(observation, "recompute_cost")[1:3]) == pytest.approx([0.7, 0.7])
    assert np.expm1(column(observation, "size")[1:3]) == pytest.approx([1, 1])
    assert greedy_eviction_action(observation) == 1

    observation, reward, *_ = env.step(1)
    assert reward == pytest.approx(-1 - 10 / 120)
    assert legal(observation) == [2]
    # Recomputing tensor 2 needs the evicted tensor 1, whose cost has been charged already.
    assert np.expm1(column(observation, "recompute_cost")[2]) == pytest.approx(1.4)
    assert np.expm1(column(observation, "added_cost")[2]) == pytest.approx(0.7)
    state = dict(zip(RECOMPUTE_STATE_FEATURES, observation["state_features"], strict=True))
    assert (state["progress"], state["memory"]) == pytest.approx((5 / 9, 1))

    observation, reward, *_ = env.step(2)
    assert reward == pytest.approx(-10 / 120)
    assert legal(observation) == [1]  # It has been recomputed, but op 6 needs room for its output.
    _, reward, terminated, _, info = env.step(1)
    assert (reward, terminated) == (pytest.approx(-10 / 120), True)
    assert ops_run(info) == [0, 1, 2, 3, 4, 5, 1, 2, 6, 1, 7, 8]
    assert (info["runtime"], info["peak_memory"], info["feasible"]) == (150, 400, True)


def varied_graph(rng):
    """Return a random graph in which some ops forbid or force recomputation."""
    choices = [None, None, None, True, False]
    ops = cases.random_graph(rng, 25).ops
    return Graph([replace(op, recomputable=choices[rng.integers(5)]) for op in ops])


def test_rewards_sum_to_minus_the_score_of_a_plan_that_the_oracle_agrees_on():
    rng, seen = np.random.default_rng(0), set()
    graphs = [varied_graph(rng) for _ in range(60)] + load_suite("training-v1")[:5]
    for limit in ("90%", "60%", "30%"):
        env = gym.make(RECOMPUTE, graphs=graphs, memory_limit=limit)
        for index, graph in enumerate(graphs):
            observation, _ = env.reset(options={"graph": index})
            rewards, info = finish(env, observation, lambda _: rng.integers(60))
            problem = GraphProblem(graph, devices=1, memory_limit=limit, recompute=True)
            assert sum(rewards) == pytest.approx(-problem.evaluate(info["plan"]).score, abs=1e-9)
            runtime, peaks = oracle.cost_with_recomputation(graph, info["plan"])
            assert (info["runtime"], info["peak_memory"]) == (pytest.approx(runtime), peaks[0])
            assert list(dict.fromkeys(ops_run(info))) == [
                graph.ops[op].id for op in graph.program_order
            ]
            state = env.set_state(env.get_state())["state_features"]
            assert info["feasible"] or state[RECOMPUTE_STATE_FEATURES.index("peak_memory")] > 1
            seen.add((info["feasible"], info["plan"].recomputes))
    assert len(seen) == 4


def test_each_reward_is_the_added_cost_in_the_observation():
    env, policy = gym.make(RECOMPUTE), random_policy(0)
    for seed in range(5):
        (observation, _), first_runs, terminated = env.reset(seed=seed), 1, False
        ops = env.problem.graph.ops
        unit = np.mean([op.cost for op in ops if op.may_repeat]) / sum(op.cost for op in ops)
        while not terminated:
            assert observation in env.observation_space
            action = policy(observation)
            added = np.expm1(column(observation, "added_cost")[action]) * unit
            observation, reward, terminated, _, info = env.step(action)
            assert reward == pytest.approx(-first_runs - added, abs=1e-6)
            first_runs = 0
        assert info["feasible"]


def test_costs_and_distances_are_those_of_a_direct_computation():
    env, policy = gym.make(RECOMPUTE, graphs="synthetic-v1", memory_limit="60%"), random_policy(1)
    observation, _ = env.reset(seed=0)
    graph = env.problem.graph
    unit = np.mean([op.cost for op in graph.ops if op.may_repeat and op.cost])
    position = {graph.ops[op].id: at for at, op in enumerate(graph.program_order)}
    for _ in range(30):
        now = round(observation["state_features"][0] * len(graph.ops))
        resident = {t for t, flag in zip(graph.tensors, column(observation, "resident")) if flag}  # noqa: B905

        def needed_ops(tensor, resident=resident):
            found, queue = set(), [tensor.producer]
            while queue:
                if (op := queue.pop()) not in found:
                    found.add(op)
                    queue += [t.producer for t in graph.op(op).inputs if t not in resident]
            return found

        next_use = {}
        for op in sorted(graph.ops, key=lambda op: position[op.id])[now:]:
            missing = [t for t in op.inputs if t not in resident and position[t.producer] < now]
            for reader in {op.id}.union(*map(needed_ops, missing)):
                for tensor in graph.op(reader).inputs:
                    next_use.setdefault(tensor, position[op.id])
        for index in legal(observation):
            tensor = graph.tensors[index]
            cost = sum(graph.op(op).cost for op in needed_ops(tensor)) / unit
            distance = (next_use[tensor] - now + 1) / len(graph.ops)
            assert np.expm1(column(observation, "recompute_cost")[index]) == pytest.approx(
                cost, 1e-5
            )
            assert column(observation, "distance")[index] == pytest.approx(distance)
        observation = env.step(policy(observation))[0]


def test_observations_dont_depend_on_the_units_of_time_and_memory():
    def observations(size, cost):
        graph = cases.training_chain(12, size=size, cost=cost)
        env = gym.make(RECOMPUTE, graphs=graph, memory_limit=6 * size)
        return [env.reset()[0], *(env.step(0)[0] for _ in range(4))]

    assert data_equivalence(observations(100, 10), observations(2**30, 0.004))


def test_an_illegal_action_is_replaced_by_the_next_legal_one():
    env = gym.make(RECOMPUTE, graphs=cases.training_chain(4), memory_limit=400)
    for action, taken in [(0, 1), (1, 1), (2, 2), (3, 1), (env.max_tensors - 1, 1)]:
        env.reset()
        info = env.step(action)[4]
        assert (info["action"], info["action_replaced"]) == (taken, action != taken)


@pytest.mark.parametrize(
    ("graph", "limit"),
    [
        (cases.training_chain(6), "100%"),
        (cases.training_chain(6), None),
        (cases.diamond(), "100%"),
        (Graph([Op(0)]), "50%"),
    ],
)
def test_a_graph_that_needs_no_eviction_takes_one_step(graph, limit):
    env = gym.make(RECOMPUTE, graphs=graph, memory_limit=limit)
    observation, _ = env.reset()
    assert legal(observation) == [0]
    rewards, info = finish(env, observation, greedy_eviction_action)
    assert (rewards, info["feasible"], info["recomputed_ops"]) == ([-1], True, 0)
    with pytest.raises(gym.error.ResetNeeded):
        env.step(0)


def test_thrashing_under_a_limit_that_nothing_meets_is_cut_off():
    graph = cases.training_chain(150)  # Recomputing from the input every time takes 11,000 runs.
    env = gym.make(RECOMPUTE, graphs=graph, memory_limit=1, observation="compact", copy=False)
    rewards, info = finish(env, env.reset()[0], lambda _: 0)
    assert 19 * len(graph.ops) < len(info["plan"].steps) <= 21 * len(graph.ops)
    assert not info["feasible"]
    assert sum(rewards) == pytest.approx(-info["score"])


def test_an_input_stays_in_memory_for_recomputation_until_the_agent_drops_it():
    graph = Graph(
        [
            Op(0, "input", output_sizes=(10,)),
            Op(1, "early", 1, (Tensor(0),), output_sizes=(100,)),
            Op(2, "scratch", 1, temporary_memory=100),
            Op(3, "late", 1, (Tensor(1),)),
        ]
    )
    env = gym.make(RECOMPUTE, graphs=graph, memory_limit=110)
    observation, _ = env.reset()
    assert legal(observation) == [0, 1]
    _, info = finish(env, observation, greedy_eviction_action)
    assert (ops_run(info), info["feasible"]) == ([0, 1, 2, 1, 3], True)
    env.reset()
    *_, terminated, _, info = env.step(0)  # Without the input, the other tensor can't be evicted.
    assert (terminated, ops_run(info), info["feasible"]) == (True, [0, 1, 2, 3], False)


def test_snapshots_and_copies_continue_the_episode():
    env = gym.make(RECOMPUTE)
    env.reset(seed=0)
    observation = [env.step(9)[0] for _ in range(3)][-1]
    state, copies = env.get_state(), [copy.copy(env), pickle.loads(pickle.dumps(env))]
    expected = finish(env, observation, random_policy(0))[0]
    ended = env.get_state()
    for other in copies:
        assert finish(other, observation, random_policy(0))[0] == expected
    for other in (env, gym.make(RECOMPUTE)):
        restored = other.set_state(pickle.loads(pickle.dumps(state)))
        assert data_equivalence(restored, observation, exact=True)
        assert finish(other, restored, random_policy(0))[0] == expected
        other.set_state(ended)
        with pytest.raises(gym.error.ResetNeeded):
            other.step(0)


def test_an_illegal_snapshot_is_refused_and_the_episode_goes_on():
    env = gym.make(RECOMPUTE, graphs=cases.training_chain(4), memory_limit=400)
    env.reset()
    env.step(1)
    state = env.get_state()
    for actions in ([0], [-1], [2**40], [1, 2, 1, 0]):
        with pytest.raises(InputError, match="aren't legal"):
            env.set_state(replace(state, steps=state.steps._replace(item=np.array(actions))))
    with pytest.raises(InputError, match="a result of get_state"):
        gym.make("regal/GraphSchedule-v0", devices=1).set_state(state)
    with pytest.raises(InputError, match="hasn't ended"):
        env.finish_episode()
    assert [env.step(0)[4] for _ in range(2)][-1]["runtime"] == 150


def test_the_edges_are_the_graphs():
    env = GraphObservation(gym.make(RECOMPUTE))
    instance, graph = env.reset(seed=0)[0]["graph"], env.unwrapped.problem.graph
    assert len(instance.nodes) == len(graph.ops)
    expected = [[source, op.id] for op in graph.ops for source in op.predecessors]
    assert sorted(instance.edge_links.tolist()) == sorted(expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"devices": 2}, "devices=1"),
        ({"objective": "peak_memory"}, "objective='runtime'"),
        ({"observation": "local"}, "observation"),
        ({"memory_limt": "50%"}, "memory_limit"),
        ({"memory_limit": "0%"}, "percentage"),
        ({"split": "tset"}, "test"),
        ({"max_tensors": 5}, "max_tensors is 5"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        gym.make(RECOMPUTE, **options)


def test_episodes_spend_an_evaluators_budget():
    graph = cases.training_chain(4)
    evaluator = Evaluator(GraphProblem(graph, devices=1, memory_limit=400, recompute=True), 3)
    batch = EpisodeBatch(evaluator, RECOMPUTE, size=2)
    while evaluator.remaining:
        observations = batch.reset()
        while not batch.ended.all():
            batch.step(greedy_eviction_action(observations))
    assert (evaluator.spent, evaluator.ranked()[0].cost) == (3, 150)
    for options, message in [
        ({"devices": 1}, "recompute=True"),
        ({"recompute": True}, "devices=1"),
    ]:
        with pytest.raises(InputError, match=message):
            make_env(Evaluator(GraphProblem(graph, **options), 1), RECOMPUTE)


@pytest.mark.parametrize(
    ("name", "options", "limits"),
    [
        ("GraphRecompute", {}, [300, 500]),
        ("GraphSchedule", {"memory_limit": "50%"}, [150, 250]),
        ("GraphPlacement", {"memory_limit": "50%", "devices": 4}, [75, 125]),
        ("GraphPlacement", {"memory_limit": ["50%", None]}, [(150, None), (250, None)]),
        ("GraphProposal", {"hardware": {"memory_limit": "100%"}, "budget": 30}, [300, 500]),
    ],
)
def test_a_percentage_limit_is_resolved_for_each_graph(name, options, limits):
    graphs = [cases.training_chain(4), cases.training_chain(8)]  # Their peaks are 600 and 1000.
    env = gym.make(f"regal/{name}-v0", graphs=graphs, **options)
    assert [env.reset(options={"graph": at})[1]["memory_limit"] for at in range(2)] == limits
