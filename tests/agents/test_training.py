"""Tests of the training loop that all learners share."""

import shutil

import pytest
import safetensors.torch
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from regal_agents.learned.graph_policy.learner import GraphPolicyLearner
from regal_agents.training.config import SHIPPED_POLICIES
from regal_env import GraphProblem, InputError, load_suite, solve
from regal_env._io.policy import load_policy
from regal_env.core.agent import find_agent
from tests import cases

SAMPLE = cases.SAMPLES / "policy-v2"
SCHEDULE, PROPOSAL = "regal/GraphSchedule-v0", "regal/GraphProposal-v0"
TOY = {"graphs": "synthetic-v1/train/0", "memory_limit": None}
RUNS = {
    "graph-policy": (SCHEDULE, {"steps": 1500, "envs": 2, "env_options": TOY, "width": 4}),
    "regal": (PROPOSAL, {"steps": 16, "env_options": TOY | {"budget": 50}, "width": 4}),
    "learned-tuner": ("regal/SgemmReplay-v0", {"steps": 1024, "width": 4}),
    "ppo": ("regal/SgemmReplay-v0", {"steps": 128}),
}


def train(agent, out, **changes):
    env_id, options = RUNS[agent]
    return find_agent(agent).train(env_id, out, **options | changes)


def weights(folder):
    return load_policy(folder)[1]


def interrupt_halfway(agent, out):
    def progress(steps):
        if steps > RUNS[agent][1]["steps"] / 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(agent, out, progress=progress)


def logged(folder, tag):
    events = EventAccumulator(str(folder / "logs")).Reload()
    return [(event.step, event.value) for event in events.Scalars(tag)]


@pytest.mark.parametrize("agent", RUNS)
@pytest.mark.slow
def test_a_seed_determines_the_weights_and_torchs_global_generator_is_unchanged(agent, tmp_path):
    before = torch.get_rng_state()
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        train(agent, tmp_path / name, seed=seed, torch_device="cpu")
    assert weights(tmp_path / "a") == weights(tmp_path / "b") != weights(tmp_path / "c")
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize("agent", cases.with_slow_marks(RUNS))
@pytest.mark.slow
def test_an_interrupted_run_resumes_from_its_checkpoint(agent, tmp_path):
    uninterrupted, reported = train(agent, tmp_path / "uninterrupted"), []
    interrupt_halfway(agent, tmp_path / "resumed")
    assert weights(tmp_path / "resumed") != weights(tmp_path / "uninterrupted")
    resumed = train(agent, tmp_path / "resumed", resume=True, progress=reported.append)
    assert reported[0] > uninterrupted["steps"] / 2
    assert resumed["steps"] == uninterrupted["steps"]
    # PPO restarts its unfinished episodes when it resumes, so its weights differ.
    if agent != "ppo" and uninterrupted["torch_device"] == "cpu":
        assert weights(tmp_path / "resumed") == weights(tmp_path / "uninterrupted")


def test_resuming_with_other_settings_or_no_checkpoint_is_refused(tmp_path):
    interrupt_halfway("regal", tmp_path)
    kept = weights(tmp_path)
    with pytest.raises(InputError, match="began with seed 0"):
        train("regal", tmp_path, resume=True, seed=1)
    (tmp_path / "checkpoint.safetensors").write_bytes(b"junk")
    with pytest.raises(InputError, match="damaged"):
        train("regal", tmp_path, resume=True)
    (tmp_path / "checkpoint.safetensors").unlink()
    with pytest.raises(InputError, match="no checkpoint"):
        train("regal", tmp_path, resume=True)
    assert weights(tmp_path) == kept


def test_a_policy_is_replaced_only_on_request_and_its_checkpoint_goes_with_it(tmp_path):
    train("regal", tmp_path)
    kept = weights(tmp_path)
    with pytest.raises(InputError, match="already holds a policy"):
        train("learned-tuner", tmp_path)

    def stop(steps):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train("regal", tmp_path, overwrite=True, seed=1, checkpoints=1, progress=stop)
    assert weights(tmp_path) == kept
    assert not (tmp_path / "checkpoint.safetensors").exists()


def test_resuming_from_nothing_warns_and_starts_from_scratch(tmp_path):
    with pytest.warns(UserWarning, match="starts from scratch"):
        assert train("regal", tmp_path / "mistyped", resume=True)["steps"] == 16


def test_env_variants_may_differ_in_their_observations(tmp_path):
    variants = [{"speeds": (1, 2)}, {}, {"devices": 4}, {"max_ops": 300}]
    assert train("regal", tmp_path, env_variants=variants)["steps"] == 16


def test_the_policy_that_validates_best_is_kept_and_logged(tmp_path, monkeypatch):
    returns, kept = iter([-3.0, -1.0, -2.0]), []
    monkeypatch.setattr(GraphPolicyLearner, "validate", lambda learner: next(returns))

    def progress(steps):
        if (tmp_path / "policy.json").exists():
            kept.append(weights(tmp_path))

    record = train("graph-policy", tmp_path, steps=3000, checkpoints=3, progress=progress)
    steps, values = zip(*logged(tmp_path, "validation/return"), strict=True)
    assert values == (-3, -1, -2)
    assert len(set(kept)) == 2
    assert (record["validation_return"], record["kept_at_steps"]) == (-1, steps[1])
    assert logged(tmp_path, "train/return")[-1][0] == record["steps"]


@pytest.mark.parametrize("agent", ["graph-policy", "maskable-ppo"])
@pytest.mark.slow
def test_validation_uses_the_first_graphs_of_the_validation_split(agent, tmp_path):
    options = {"steps": 8, "envs": 2, "checkpoints": 1, "validation_episodes": 2}
    graphs = {"graphs": "synthetic-v1/train"} if agent == "graph-policy" else {}
    record = find_agent(agent).train(
        SCHEDULE, tmp_path, env_options={"memory_limit": None} | graphs, **options
    )
    problems = map(load_suite("synthetic-v1", "validation").problem, range(2))
    scores = [solve(problem, agent, budget=1, policy=tmp_path).score for problem in problems]
    assert record["validation_return"] == pytest.approx(-sum(scores) / 2)


@pytest.mark.slow
def test_a_training_starts_from_a_policy(tmp_path):
    train("regal", tmp_path / "first")
    train("regal", tmp_path / "second", start=tmp_path / "first", seed=1, learning_rate=0)
    assert weights(tmp_path / "second") == weights(tmp_path / "first")


def test_a_training_starts_from_a_shipped_policy_by_its_name(tmp_path):
    train("regal", tmp_path, start="regal/runtime", width=32, learning_rate=0)
    assert weights(tmp_path) == weights(SHIPPED_POLICIES / "regal/runtime")


def test_a_tuner_that_starts_from_a_policy_describes_its_own_recordings(tmp_path):
    train("learned-tuner", tmp_path / "fresh", width=128, learning_rate=0)
    shipped = "learned-tuner/sgemm"
    train("learned-tuner", tmp_path / "started", width=128, learning_rate=0, start=shipped)
    fresh, started, first = (
        safetensors.torch.load(weights(each))
        for each in (tmp_path / "fresh", tmp_path / "started", SHIPPED_POLICIES / shipped)
    )
    assert started["deviation"] == fresh["deviation"] != first["deviation"]
    assert torch.equal(started["varies"], fresh["varies"])
    assert torch.equal(started["log_times.0.weight"], first["log_times.0.weight"])


def test_a_version_2_policy_runs_and_its_version_1_checkpoint_resumes(tmp_path):
    assert solve(GraphProblem(cases.diamond()), "graph-policy", budget=1, policy=SAMPLE).cost == 70
    folder, reported = shutil.copytree(SAMPLE, tmp_path / "policy"), []
    train("graph-policy", folder, steps=2500, resume=True, progress=reported.append)
    assert reported[0] > load_policy(SAMPLE)[0].training["steps"] >= 1500


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"torch_device": "abacus"}, "abacus"),
        ({"envs": 0}, "envs"),
        ({"learning_rat": 1}, "'learning_rate'"),
        ({"turns": {"bandwidth": 1}}, r"turns\) is a list"),
        ({"env_variants": [{"bandwith": 1}]}, "'bandwidth'"),
        ({"gae_lambda": 95}, "from 0 to 1"),
        ({"validation_episodes": 2}, "splits"),
        ({"env_options": {"observation": "compact"}}, "full"),
    ],
)
def test_bad_options_are_named_before_anything_is_written(changes, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        train("graph-policy", tmp_path / "out", **changes)
    assert not (tmp_path / "out").exists()
