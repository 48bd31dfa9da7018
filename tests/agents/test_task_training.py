"""Training on a task, and the Stable-Baselines3 agents in GraphDispatch."""

import gymnasium as gym
import numpy as np
import pytest
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO

from regal_agents.sb3.candidate_policy import CandidatePolicy
from regal_env import InputError, load_suite, load_task, solve, train
from regal_env.toolkit import CannotContinue

DISPATCH, SCHEDULE = "regal/GraphDispatch-v0", "regal/GraphSchedule-v0"


def digests(split):
    return {entry["digest"][:16] for entry in load_suite("models-v2", split).entries}


def smallest(task):
    return min(load_task(task).suite("train").entries, key=lambda entry: entry["ops"])["name"]


@pytest.mark.parametrize(
    ("env_id", "options", "message"),
    [
        (DISPATCH, {"split": "test"}, "test split .* is held out"),
        (DISPATCH, {"env_options": {"split": "test"}}, "test split .* is held out"),
        (SCHEDULE, {"agent": "graph-policy", "env_variants": [{"split": "test"}]}, "is held out"),
        (DISPATCH, {"env_options": {"task": "slow-links"}}, "task is given twice"),
        (DISPATCH, {"env_options": {"devices": 3}}, "chooses the hardware"),
        (DISPATCH, {"agent": "regal"}, "regal learns on regal/GraphProposal-v0"),
        ("regal/SgemmReplay-v0", {"agent": "learned-tuner"}, "has no graphs"),
    ],
)
def test_a_training_that_cannot_use_the_task_is_refused(tmp_path, env_id, options, message):
    with pytest.raises(InputError, match=message):
        train(env_id, tmp_path / "policy", task="cluster", steps=1, **options)
    assert not (tmp_path / "policy").exists()


@pytest.mark.slow
def test_a_policy_records_its_graphs_resumes_and_runs_on_other_hardware(tmp_path):
    options = {"agent": "maskable-ppo", "checkpoints": 1, "validation_episodes": 2}
    record = train(DISPATCH, tmp_path / "a", task="slow-links", steps=64, **options)
    validation = load_task("slow-links").suite("validation")
    assert record["task"] == "slow-links-v1"
    assert set(record["graph_digests"]) == digests("train")
    assert not digests("train") & digests("test")
    assert set(record["validation_graph_digests"]) == {each.digest[:16] for each in validation[:2]}

    # The validation return is that of the saved policy's greedy episodes.
    runs = [
        solve(validation.problem(index), "maskable-ppo", policy=tmp_path / "a", budget=1)
        for index in range(2)
    ]
    assert record["validation_return"] == pytest.approx(-np.log([r.score for r in runs]).mean())
    assert "graph_digests" not in runs[0].notes["trained_beforehand"]
    assert "trained_on_this" not in runs[0].notes
    seen = load_task("cluster").problem(smallest("cluster"), "train")
    assert "trained_on_this" in solve(seen, "maskable-ppo", policy=tmp_path / "a", budget=1).notes

    resumed = train(
        DISPATCH, tmp_path / "a", task="slow-links-v1", steps=96, resume=True, **options
    )
    assert resumed["steps"] >= 96
    options |= {"env_options": {"graphs": "synthetic-v1"}, "start": tmp_path / "a"}
    started = train(DISPATCH, tmp_path / "b", steps=32, **options)
    assert started["graph_digests"] == sorted({*digests("train"), "synthetic-v1/train"})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env_id", "task", "options"),
    [
        (SCHEDULE, "tight-memory", {"agent": "graph-policy", "envs": 1, "width": 4}),
        ("regal/GraphProposal-v0", "cluster", {"agent": "regal", "samples": 4, "width": 4}),
        ("regal/GraphRecompute-v0", "recompute", {"agent": "maskable-ppo", "network": "graph"}),
        (DISPATCH, "cluster", {"agent": "sb3", "algorithm": "DQN"}),
    ],
)
def test_each_learner_trains_and_validates_on_a_task(tmp_path, env_id, task, options):
    env_options = {"graphs": smallest(task)} | ({"budget": 20} if "Proposal" in env_id else {})
    record = train(
        env_id,
        tmp_path,
        task=task,
        steps=2,
        env_options=env_options,
        validation_episodes=1,
        **options,
    )
    assert record["validation_graph_digests"] == [
        load_task(task).suite("validation")[0].digest[:16]
    ]
    assert np.isfinite(record["validation_return"])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::regal_env.InfeasibleWarning")
@pytest.mark.parametrize(
    ("algorithm", "policy"), [(PPO, CandidatePolicy), (MaskablePPO, "MultiInputPolicy")]
)
def test_a_saved_model_from_graph_dispatch_is_an_agent(tmp_path, algorithm, policy):
    env = gym.make(DISPATCH, graphs="synthetic-v1")
    model = algorithm(policy, env, n_steps=8, batch_size=8, n_epochs=1, seed=0).learn(8)
    model.save(tmp_path / "model.zip")
    result = solve(
        load_task("cluster").problem(0, "validation"),
        "sb3-model",
        model=tmp_path / "model.zip",
        budget=1,
    )
    assert result.notes["trained_beforehand"] == {"env": DISPATCH, "steps": 8}


@pytest.mark.slow
def test_ppo_searches_in_graph_dispatch_within_its_budget():
    problem = load_task("slow-links").problem(0, "validation")
    assert solve(problem, "ppo", env=DISPATCH, budget=2).evaluations == 2
    with pytest.raises(InputError, match="no input features for GraphDispatch"):
        solve(problem, "ppo", env=DISPATCH, network="graph", budget=2)


@pytest.mark.slow
def test_graph_policy_gives_up_at_a_strict_time_limit_only():
    problem = load_suite("synthetic-v1", "validation").problem(0)
    assert solve(problem, "graph-policy", max_seconds=1e-9).evaluations == 1
    with pytest.raises(CannotContinue, match="finished no plan within its time limit"):
        solve(problem, "graph-policy", max_seconds=1e-9, strict_time_limit=True)
