"""Tests of which options may change when a run resumes, and of which graphs validate it."""

import pytest

from regal_agents.training.config import TrainConfig
from regal_agents.training.graphs import validation_setup
from regal_env import InputError
from regal_env.core.agent import find_agent
from regal_env.toolkit.files import load_policy

PROPOSAL = "regal/GraphProposal-v0"
TOY = {"graphs": "synthetic-v1/train/0", "budget": 50}
EXPLICIT_DEFAULTS = {
    "envs": 2,
    "learning_rate": 0.001,
    "env_variants": [],
    "env_options": TOY | {"devices": 2, "levels": 47, "objective": "runtime", "split": "train"},
}


def train_regal(out, steps, **options):
    small = {"env_options": TOY, "width": 4, "samples": 8, "checkpoints": 1}
    return find_agent("regal").train(PROPOSAL, out, steps=steps, **small | options)


@pytest.mark.parametrize(("first", "second"), [({}, EXPLICIT_DEFAULTS), (EXPLICIT_DEFAULTS, {})])
def test_a_run_resumes_whether_or_not_defaults_are_explicit(first, second, tmp_path):
    train_regal(tmp_path, 2, **first)
    reported = []
    train_regal(tmp_path, 4, resume=True, progress=reported.append, **second)
    assert reported == [4]


def test_the_defaults_of_an_sb3_algorithm_may_be_explicit_too(tmp_path):
    train, env_id = find_agent("ppo").train, "regal/SgemmReplay-v0"
    train(env_id, tmp_path, steps=32, checkpoints=1)
    options = {"clip_range": 0.2, "gamma": 1, "envs": 8, "env_options": {"episode_steps": 16}}
    assert train(env_id, tmp_path, steps=64, resume=True, **options)["steps"] == 64
    with pytest.raises(InputError, match="began with settings"):
        train(env_id, tmp_path, steps=96, resume=True, gamma=0.99)  # SB3's default, but not ours.


def test_a_keyword_that_overrides_hardware_is_not_taken_for_a_default(tmp_path):
    options = TOY | {"hardware": {"devices": 3}}
    train_regal(tmp_path, 2, env_options=options)
    with pytest.raises(InputError, match="began with env_options"):
        train_regal(tmp_path, 4, resume=True, env_options=options | {"devices": 2})
    assert train_regal(tmp_path, 4, resume=True, env_options=options | {"devices": 3})["steps"] == 4


def test_former_option_names_are_aliases_and_remain_the_saved_keys(tmp_path):
    former = {"turns": [{}, {"bandwidth": 1}], "greed": 2}
    current = {"env_variants": [{}, {"bandwidth": 1}], "rank_exponent": 2}
    for name, first, second in (("a", former, current), ("b", current, former)):
        train_regal(tmp_path / name, 2, **first)
        record = train_regal(tmp_path / name, 4, resume=True, **second)
        assert record["settings"] == {"width": 4, "samples": 8} | former
    assert load_policy(tmp_path / "a")[1] == load_policy(tmp_path / "b")[1]
    with pytest.raises(InputError, match="give only one"):
        train_regal(tmp_path / "c", 2, **former, **current)


@pytest.mark.parametrize(
    "change", [{"learning_rate": 0.01}, {"envs": 1}, {"env_options": TOY | {"devices": 3}}]
)
def test_omitting_an_option_that_was_not_the_default_is_refused(change, tmp_path):
    train_regal(tmp_path, 2, **change)
    with pytest.raises(InputError, match="began with"):
        train_regal(tmp_path, 4, resume=True)


@pytest.mark.parametrize(
    ("graphs", "count"),
    [
        ("synthetic-v1", 7),
        ("synthetic-v1/train", 7),
        ("synthetic-v1/train/", 7),
        ("synthetic-v1/validation", 0),
        ("models-v1", 0),
    ],
)
def test_only_a_training_split_has_held_out_graphs(graphs, count):
    assert validation_setup(TrainConfig(PROPOSAL, 1, env_options={"graphs": graphs}), 7)[1] == count


def test_validation_without_splits_is_refused_before_sb3_trains(tmp_path):
    options = {"validation_episodes": 2, "env_options": {"graphs": TOY["graphs"]}}
    with pytest.raises(InputError, match="splits"):
        find_agent("ppo").train("regal/GraphPlacement-v0", tmp_path / "out", steps=8, **options)
    assert not (tmp_path / "out").exists()
