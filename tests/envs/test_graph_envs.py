import pickle
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

import regal_env
from regal_env import Evaluator, GraphProblem, Hardware, InputError, Plan, Run, Send
from regal_env.envs.graph.spaces import DEVICE_FEATURES, OP_FEATURES
from regal_env.graph.objective import PEAK_MEMORY
from tests import cases, oracle

SCHEDULE, PLACEMENT = "regal/GraphSchedule-v0", "regal/GraphPlacement-v0"
PROPOSAL = "regal/GraphProposal-v0"
both_envs = pytest.mark.parametrize("env_id", [SCHEDULE, PLACEMENT])


def take_actions(env, actions):
    """Take actions until they run out or the episode ends, and return each step's result."""
    results = []
    for action in actions:
        results.append(env.step(action))
        if results[-1][2]:
            break
    return results


def random_actions(env, rng):
    return rng.integers(env.action_space.n, size=3000)


@both_envs
@pytest.mark.parametrize("seed", range(5))
def test_any_actions_end_in_a_plan_whose_score_is_minus_the_return(env_id, seed):
    rng = np.random.default_rng(seed)
    for _ in range(20):
        devices = int(rng.integers(1, 5))
        graph = cases.with_device_costs(rng, cases.random_graph(rng), devices)
        links, constraints = (
            cases.random_hardware(rng, devices),
            cases.random_ties(rng, graph, devices),
        )
        settings = {
            "devices": devices,
            **(constraints if rng.random() < 0.5 else {"pins": {}, "groups": []}),
            "objective": str(rng.choice(["runtime", "peak_memory"])),
            "memory_limit": ["auto", None, 150][rng.integers(3)],
            **links,
        }
        env = gym.make(env_id, graphs=graph, max_ops=16, max_tensors=45, max_edges=99, **settings)
        env.reset()
        results = take_actions(env, random_actions(env, rng))
        observation, _, terminated, _, info = results[-1]
        assert terminated
        assert cases.obeys(info["plan"], pins=settings["pins"], groups=settings["groups"])
        assert all(result[0] in env.observation_space for result in results)
        expected_costs = oracle.cost(graph, oracle.steps_of(info["plan"]), **links)
        assert (info["runtime"], info["peak_memory"]) == expected_costs
        outcome = GraphProblem(graph, **settings).evaluate(info["plan"])
        assert (info["cost"], info["feasible"]) == (outcome.cost, outcome.feasible)
        assert sum(result[1] for result in results) == pytest.approx(-outcome.score)

        if links["transfers"] == "overlapped":
            continue
        # The last observation has the exact time, and an upper estimate of the memory.
        features = dict(
            zip(DEVICE_FEATURES, observation["device_features"].max(axis=0), strict=True)
        )
        assert features["clock"] * (env.problem.runtime_bound or 1) == pytest.approx(
            expected_costs[0]
        )
        assert features["peak_memory"] * (env.problem.memory_bound or 1) >= expected_costs[1] - 0.01


@pytest.mark.parametrize("seed", range(5))
def test_schedule_reaches_every_plan_without_a_needless_send(seed):
    rng = np.random.default_rng(seed)
    for _ in range(20):
        graph, devices = cases.random_graph(rng), int(rng.integers(1, 5))
        plan = cases.random_plan(rng, graph, devices)
        env = gym.make(SCHEDULE, graphs=graph, devices=devices)
        env.reset()
        for action in env.plan_to_actions(plan):
            assert env.action_masks()[action]
            *_, info = env.step(action)
            assert not info["action_replaced"]
        assert info["plan"] == plan


def test_the_mask_and_the_replacement_are_as_documented():
    rng = np.random.default_rng(0)
    for _ in range(30):
        graph = cases.random_graph(rng)
        env = gym.make(SCHEDULE, graphs=graph, devices=3, max_ops=15, max_tensors=45)
        observation, _ = env.reset()
        ran, present = set(), set()
        while len(ran) < len(graph.ops):
            legal = np.zeros((60, 3), dtype=bool)
            for device in range(3):
                for index, op in enumerate(graph.ops):
                    inputs_present = all((tensor, device) in present for tensor in op.inputs)
                    legal[index, device] = (
                        op.id not in ran and set(op.control_inputs) <= ran and inputs_present
                    )
                for index, tensor in enumerate(graph.tensors):
                    wanted = any(tensor in op.inputs for op in graph.ops if op.id not in ran)
                    legal[15 + index, device] = (
                        wanted and tensor.producer in ran and (tensor, device) not in present
                    )
            assert env.action_masks().tolist() == legal.ravel().tolist()
            assert observation["action_mask"].tolist() == legal.ravel().tolist()
            ready = [op.id not in ran and set(op.predecessors) <= ran for op in graph.ops]
            assert (
                observation["op_features"][: len(ready), OP_FEATURES.index("ready")].tolist()
                == ready
            )

            requested, device = rng.integers(60), rng.integers(3)
            item = next(i % 60 for i in range(requested, requested + 60) if legal[i % 60, device])
            observation, *_, info = env.step(requested * 3 + device)
            assert (info["action"], info["action_replaced"]) == (
                item * 3 + device,
                item != requested,
            )
            if item < 15:
                ran.add(graph.ops[item].id)
                present |= {(t, device) for t in graph.tensors if t.producer == graph.ops[item].id}
            else:
                present.add((graph.tensors[item - 15], device))


@both_envs
def test_masks_leave_a_pinned_or_grouped_op_one_device(env_id):
    env = gym.make(
        env_id,
        graphs=cases.diamond(),
        pins={"split": 1},
        groups=zip(["left"], ["right"], strict=True),
    )
    env.reset()
    assert env.action_masks().nonzero()[0].tolist() == [1]
    assert env.step(0)[4] == {"action": 1, "action_replaced": True}
    for action in [env.max_ops * 2, 2] if env_id == SCHEDULE else [0]:  # "left" on device 0.
        assert not env.step(action)[4]["action_replaced"]
    legal = env.action_masks()[: env.max_ops * 2].nonzero()[0].tolist()
    assert legal == ([2 * 2] if env_id == SCHEDULE else [0])


@both_envs
def test_costs_by_device_are_shown_only_where_devices_differ(env_id):
    assert "op_costs" not in gym.make(env_id, graphs=cases.diamond()).reset()[0]
    features, _ = gym.make(env_id, graphs=cases.diamond(), speeds=(1, 2)).reset()
    assert features["op_costs"][:2].ravel() == pytest.approx([10 / 30, 5 / 30, 30 / 30, 15 / 30])


def test_a_suite_sets_the_links_and_its_graphs_can_be_selected_by_name():
    env = gym.make(PLACEMENT, graphs="models-v1", latency="1ms")
    assert env.reset(options={"graph": "seq2seq-infer"})[1]["graph"] == "models-v1/seq2seq-infer"
    assert (env.problem.hardware.bandwidth, env.problem.hardware.latency) == (150_000, 1000)
    env.reset(options={"graph": cases.diamond()})
    assert env.problem.hardware.bandwidth == 150_000


def test_a_send_after_the_last_consumer_has_no_action():
    env = gym.make(SCHEDULE, graphs=cases.diamond())
    env.reset()
    with pytest.raises(InputError, match=r"steps\[3\] is a needless send"):
        env.plan_to_actions(Plan([Run(1, 0), Run(2, 0), Run(3, 0), Send((1, 0), 1), Run(4, 0)]))


def test_observations_describe_the_graph_and_the_devices():
    env = gym.make(SCHEDULE, graphs=cases.diamond(), memory_limit=280, max_ops=5, max_edges=5)
    env.reset()
    features = take_actions(env, env.plan_to_actions(cases.diamond_plan())[:3])[-1][0]
    assert features["edges"].tolist() == [[0, 1, 0], [0, 2, 0], [1, 3, 1], [2, 3, 2], [0, 0, 0]]
    assert features["edge_mask"].tolist() == [1, 1, 1, 1, 0]
    assert features["op_devices"].tolist() == [[1, 0], [1, 0], [0, 0], [0, 0], [0, 0]]
    assert features["tensor_devices"][:3].tolist() == [[1, 1], [1, 0], [0, 0]]
    assert features["tensor_features"][0] == pytest.approx([1, 100 / 140, 1 / 2])
    left = [1, 30 / 30, 100 / 140, 20 / 140, 0, 0, 0, 10 / 45, 35 / 45, 0, 1, 40 / 45]
    assert features["op_features"][1] == pytest.approx(left)
    assert not features["op_features"][4].any()
    assert features["device_features"][0] == pytest.approx([40 / 45, 0, 120 / 140, 120 / 140, 2])
    assert features["device_features"][1] == pytest.approx([10 / 45, 1, 100 / 140, 100 / 140, 2])


def test_placement_previews_the_next_op_and_sends_just_in_time():
    env = gym.make(PLACEMENT, graphs=cases.diamond(), memory_limit=None, latency=6)
    env.reset()
    features = env.step(0)[0]
    assert features["next_op"].nonzero()[0].tolist() == [1]
    assert features["preview"].ravel() == pytest.approx([0, 0, 6 / 30, 100 / 140])
    expected = [Run(1, 0), Run(2, 0), Send((1, 0), 1), Run(3, 1), Send((3, 0), 0), Run(4, 0)]
    assert take_actions(env, [0, 1, 0])[-1][4]["plan"] == Plan(expected)
    assert env.plan_to_actions(cases.diamond_plan()) == [0, 0, 1, 0]


@pytest.mark.parametrize("objective", ["runtime", "peak_memory"])
@pytest.mark.parametrize("devices", [1, 2])
def test_placement_can_always_meet_the_auto_limit(objective, devices):
    env = gym.make(PLACEMENT, objective=objective, devices=devices)
    for index in range(20):
        env.reset(options={"graph": index})
        plans = [
            env.problem.greedy_plan(planner) for planner in (objective, "runtime", "peak_memory")
        ]
        plan = next(plan for plan in plans if env.problem.evaluate(plan).feasible)
        assert take_actions(env, env.plan_to_actions(plan))[-1][4]["plan"] == plan


@both_envs
def test_a_saved_state_replays_many_times_and_in_another_environment(env_id):
    env, other, rng = gym.make(env_id), gym.make(env_id), np.random.default_rng(0)
    env.reset(seed=0)
    features = take_actions(env, random_actions(env, rng)[:20])[-1][0]
    state, actions = env.get_state(), random_actions(env, rng)
    expected = take_actions(env, actions)
    env.reset()
    for target, saved in ((env, state), (env, state), (other, pickle.loads(pickle.dumps(state)))):
        assert data_equivalence(target.set_state(saved), features, exact=True)
        assert data_equivalence(tuple(take_actions(target, actions)), tuple(expected), exact=True)
    with pytest.raises(InputError, match="other spaces"):
        gym.make(env_id, devices=3).set_state(state)


@both_envs
def test_each_reset_samples_a_graph_unless_one_is_selected(env_id, diamond_file):
    env = gym.make(env_id, split="validation")
    names = [env.reset(seed=0)[1]["graph"], *(env.reset()[1]["graph"] for _ in range(4))]
    assert len(set(names)) == 5
    assert env.reset(seed=0)[1]["graph"] == names[0]
    assert env.reset(options={"graph": 7})[1]["graph"] == "synthetic-v1/validation/7"
    assert env.reset(options={"graph": cases.diamond()})[1]["lower_bound"] == 45
    assert env.reset(options={"graph": diamond_file})[1]["graph"] == "diamond.pbtxt"


def test_graphs_come_from_files_and_folders(diamond_file):
    regal_env.save_graph(cases.chains(), diamond_file.parent / "chains.pb.gz")
    (diamond_file.parent / "notes.txt").write_text("not a graph")
    (diamond_file.parent / "._diamond.pbtxt").write_bytes(b"\x00\x05")
    assert gym.make(SCHEDULE, graphs=str(diamond_file)).graphs[:] == [cases.diamond()]
    assert gym.make(SCHEDULE, graphs=diamond_file.parent).graphs[:] == [
        cases.chains(),
        cases.diamond(),
    ]


@both_envs
def test_spaces_are_fixed_until_a_graph_outgrows_them(env_id):
    default = gym.make(env_id)
    assert gym.make(env_id, graphs=cases.diamond()).observation_space == default.observation_space
    large = cases.chains(1, 2100)
    grown = gym.make(env_id, graphs=[cases.diamond(), large])
    assert (grown.max_ops, grown.max_tensors, grown.max_edges) == (2100, 2100, 2099)
    assert grown.reset(options={"graph": 1})[0] in grown.observation_space
    with pytest.raises(InputError, match="max_ops is 201, and must be 2100"):
        default.reset(options={"graph": large})


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"max_ops": 100}, "201 or more for synthetic-v1/train"),
        ({"graphs": "synthetik"}, "no such file or folder. Did you mean 'synthetic-v1'"),
        ({"graphs": []}, "empty"),
        ({"graphs": 5}, "not 5"),
        ({"split": "valid"}, "Did you mean 'validation'"),
        ({"graphs": cases.diamond(), "split": "test"}, "within a suite or a folder"),
        ({"memory_limit": "lots"}, "memory limit"),
    ],
)
def test_bad_arguments_are_refused_when_the_environment_is_created(arguments, cause):
    with pytest.raises(InputError, match=cause):
        gym.make(SCHEDULE, **arguments)


def test_with_an_evaluator_each_started_or_restored_episode_is_charged():
    evaluator = Evaluator(GraphProblem(cases.diamond()), 3)
    env = regal_env.make_env(evaluator)
    env.reset()
    assert evaluator.spent == 0
    env.step(0)
    env.reset()
    take_actions(env, [0, 0, 0])
    state = env.get_state()
    env.step(0)
    assert (evaluator.spent, evaluator.best.cost, evaluator.trace[0].evaluation) == (2, 70, 2)
    env.set_state(state)
    env.step(1)
    env.reset()
    with pytest.raises(regal_env.SearchOver):
        env.step(0)


@pytest.mark.parametrize("env_id", [SCHEDULE, PLACEMENT, PROPOSAL])
def test_keywords_override_hardware_which_overrides_the_suite(env_id):
    def hardware_of(**arguments):
        small = {"budget": 30} if env_id == PROPOSAL else {}
        env = gym.make(env_id, graphs="models-v1/squeezenet-infer", **small, **arguments)
        env.reset(seed=0)
        return env.problem.hardware

    stated = Hardware(3, memory_limit="9GiB", transfers="overlapped")
    assert hardware_of(hardware=stated, bandwidth=None) == stated
    assert hardware_of(hardware=stated, latency=2) == replace(stated, latency=2)
    partial = hardware_of(hardware={"latency": 7, "memory_limit": None})
    assert partial == Hardware(2, None, bandwidth="150GB/s", latency=7)
    with pytest.raises(TypeError, match=r"Did you mean 'bandwidth'.*keyword argument 'bandwith'"):
        gym.make(env_id, bandwith=1)
    with pytest.raises(InputError, match="Did you mean 'latency'"):
        gym.make(env_id, hardware={"latncy": 1})


@pytest.mark.parametrize("env_id", [SCHEDULE, PLACEMENT, PROPOSAL])
def test_an_objective_that_the_rewards_do_not_implement_is_refused(env_id):
    objective = replace(PEAK_MEMORY, name="custom")
    with pytest.raises(InputError, match=r"objectives 'runtime'.* 'peak_memory'.*, not 'custom'"):
        gym.make(env_id, objective=objective)
    evaluator = Evaluator(GraphProblem(cases.diamond(), objective=objective), 1)
    with pytest.raises(InputError, match="not 'custom'"):
        regal_env.make_env(evaluator, env_id)


def test_restoring_a_state_keeps_the_graph_index_only_on_the_same_problem():
    env = gym.make(PLACEMENT, info="numeric")
    env.reset(options={"graph": 7})
    state = env.get_state()
    env.set_state(state)
    assert env.step(0)[4]["graph_index"] == 7
    env.reset(options={"graph": 8})
    env.set_state(state)
    assert env.step(0)[4]["graph_index"] == -1
