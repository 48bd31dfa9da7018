"""Tests of `GraphPolicy`, the GNN policy for Stable-Baselines3."""

import base64
import json
import pickletools
import zipfile
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3 import A2C, PPO

from regal_agents.sb3.graph_policy import GraphPolicy
from regal_env import Graph, GraphProblem, InputError, Op, generate_graph, solve
from tests import cases

IDS = [f"regal/Graph{name}-v0" for name in ("Schedule", "Placement", "Proposal")]
GRAPH = generate_graph(3)


def make_policy(env, weights_from=None):
    """Return a policy whose weights are large enough that every input affects the output."""
    torch.manual_seed(0)
    policy = GraphPolicy(env.observation_space, env.action_space, lambda _: 0.0)
    for weights in policy.parameters():
        weights.data += 0.05 * torch.randn_like(weights)
    if weights_from:
        policy.load_state_dict(weights_from.state_dict())
    return policy


def policy_outputs(policy, observation):
    with torch.no_grad():
        obs = policy.obs_to_tensor(observation)[0]
        distribution = policy.get_distribution(obs)
        greedy = distribution.get_actions(deterministic=True)
        outputs = policy.evaluate_actions(obs, greedy)
    return distribution.distribution.probs[0].numpy(), [output.item() for output in outputs]


def mid_episode_observation(env, policy):
    observation = env.reset(seed=0)[0]
    for _ in range(0 if "op_survey" in observation else 30):
        observation = env.step(policy.predict(observation, deterministic=True)[0])[0]
    return observation


@pytest.mark.parametrize("env_id", IDS)
def test_padding_changes_neither_value_nor_log_probability_nor_entropy(env_id):
    tight = gym.make(env_id, graphs=GRAPH, bandwidth=2)
    loose = gym.make(
        env_id, graphs=GRAPH, bandwidth=2, max_ops=333, max_tensors=444, max_edges=3000
    )
    small = make_policy(tight)
    large = make_policy(loose, weights_from=small)
    (few, outputs), (many, same) = (
        policy_outputs(policy, mid_episode_observation(env, policy))
        for env, policy in ((tight, small), (loose, large))
    )
    assert same == pytest.approx(outputs, rel=1e-4)
    if env_id != IDS[2]:
        assert many[many > 0] == pytest.approx(few[few > 0], abs=1e-6)


@pytest.mark.parametrize("env_id", IDS)
def test_relabelling_ops_tensors_edges_and_devices_only_relabels_the_output(env_id):
    env, rng = (
        gym.make(env_id, graphs=GRAPH, bandwidth=2, speeds=[1, 2, 3]),
        np.random.default_rng(0),
    )
    policy = make_policy(env)
    obs = mid_episode_observation(env, policy)
    ops, tensors, devices = rng.permutation(201), rng.permutation(400), np.array([2, 0, 1])
    orders = {
        "op_features": (ops,),
        "next_op": (ops,),
        "op_costs": (ops, devices),
        "op_devices": (ops, devices),
        "op_survey": (ops, [*devices, 3]),
        "tensor_features": (tensors,),
        "tensor_devices": (tensors, devices),
        "device_features": (devices,),
        "preview": (devices,),
    }
    permuted = obs | {name: obs[name][np.ix_(*orders[name])] for name in orders.keys() & obs}
    source, target, tensor = rng.permutation(obs["edges"][: GRAPH.num_edges]).T
    tensor = np.where(tensor < 0, -1, tensors.argsort()[tensor])
    permuted["edges"] = obs["edges"].copy()
    permuted["edges"][: GRAPH.num_edges] = np.c_[
        ops.argsort()[source], ops.argsort()[target], tensor
    ]

    def relabel(by_action):
        if env_id == IDS[1]:
            return by_action.ravel()[devices]
        if env_id == IDS[0]:
            return by_action.reshape(-1, 3)[np.ix_([*ops, *201 + tensors], devices)].ravel()
        return by_action.reshape(201, 5, -1)[np.ix_(ops, [*devices, 3, 4])].ravel()

    if "action_mask" in obs:
        permuted["action_mask"] = relabel(obs["action_mask"])
    (before, outputs), (after, same) = policy_outputs(policy, obs), policy_outputs(policy, permuted)
    assert same == pytest.approx(outputs, rel=1e-3)
    assert after.ravel() == pytest.approx(relabel(before), abs=1e-4)
    assert after.ravel() != pytest.approx(before.ravel(), abs=1e-4)


def test_the_output_depends_on_the_edges():
    env = gym.make(IDS[2], graphs=GRAPH, budget=100)
    policy, obs = make_policy(env), env.reset(seed=0)[0]
    rewired = obs | {"edges": obs["edges"].copy()}
    is_data = (obs["edges"][:, 2] >= 0) & (obs["edge_mask"] > 0)
    rewired["edges"][is_data, 0] = np.roll(obs["edges"][is_data, 0], 7)  # Keeps the degrees.
    assert policy_outputs(policy, rewired)[0] != pytest.approx(
        policy_outputs(policy, obs)[0], abs=1e-3
    )


@pytest.mark.parametrize("algorithm", [PPO, MaskablePPO])
@pytest.mark.slow
def test_it_learns_a_small_problem_with_only_legal_actions_and_can_be_saved(algorithm, tmp_path):
    sizes = {"max_ops": 12, "max_tensors": 12, "max_edges": 8}
    env = gym.make(IDS[0], graphs=cases.chains(), memory_limit=None, **sizes)
    model = algorithm(
        GraphPolicy, env, n_steps=128, n_epochs=3, gamma=1, learning_rate=3e-3, seed=0
    )

    def mean_score():
        scores, observation = [], env.reset(seed=0)[0]
        while len(scores) < 12:
            observation, _, ended, _, info = env.step(model.predict(observation)[0])
            assert not info["action_replaced"]
            if ended:
                scores.append(info["score"])
                observation = env.reset()[0]
        return np.mean(scores)

    before = mean_score()
    model.learn(1024)
    assert mean_score() - 1 < (before - 1) / 2
    model.save(tmp_path / "model.zip")
    wider = Graph((*cases.chains().ops, *(replace(Op(0), id=i) for i in range(100, 130))))
    result = solve(GraphProblem(wider), "sb3-model", budget=2, model=tmp_path / "model.zip")
    assert result.evaluations == 2


@pytest.mark.parametrize("env_id", IDS[1:])
def test_an_update_changes_the_message_passing_weights(env_id):
    env = gym.make(env_id, graphs=GRAPH, **{"budget": 50} if env_id == IDS[2] else {})
    model = A2C(GraphPolicy, env, n_steps=4, seed=0)
    weights = model.policy.network.encoder.rounds[0].of_edges.weight
    before = weights.clone()
    model.learn(4)
    assert weights.isfinite().all()
    assert (weights != before).any()


def test_a_saved_zip_names_the_policy_class_by_its_documented_path(tmp_path):
    env = gym.make(IDS[1], graphs=cases.diamond())
    PPO(GraphPolicy, env, policy_kwargs={"width": 4, "rounds": 1}).save(tmp_path / "model.zip")
    with zipfile.ZipFile(tmp_path / "model.zip") as archive:
        entry = json.loads(archive.read("data"))["policy_class"]
    assert entry["__module__"] == "regal_agents.sb3.graph_policy"
    # Loading uses the pickle, which must refer to the class by that path and not contain its code.
    pickled = base64.b64decode(entry[":serialized:"])
    strings = [value for _, value, _ in pickletools.genops(pickled) if isinstance(value, str)]
    assert strings == ["regal_agents.sb3.graph_policy", "GraphPolicy"]


def test_an_observation_without_edges_is_refused():
    with pytest.raises(InputError, match="full"):
        PPO(GraphPolicy, gym.make(IDS[0], observation="compact"))
