"""What a training may change when it resumes, and which graphs validate it."""

import pytest

from regal_agents.training import Course
from regal_agents.training.graphs import held_out
from regal_env import InputError
from regal_env.core.agent import find_agent

PROPOSAL = "regal/GraphProposal-v0"
TOY = {"graphs": "synthetic-v1/train/0", "budget": 50}
SPELLED_OUT = {
    "envs": 2,
    "learning_rate": 0.001,
    "turns": [],
    "env_options": TOY | {"devices": 2, "levels": 47, "objective": "runtime", "split": "train"},
}


def train_regal(out, steps, **options):
    small = {"env_options": TOY, "width": 4, "samples": 8, "checkpoints": 1}
    return find_agent("regal").train(PROPOSAL, out, steps=steps, **small | options)


@pytest.mark.parametrize(("first", "second"), [({}, SPELLED_OUT), (SPELLED_OUT, {})])
def test_a_training_resumes_whether_or_not_defaults_are_spelled_out(first, second, tmp_path):
    train_regal(tmp_path, 2, **first)
    reported = []
    train_regal(tmp_path, 4, resume=True, progress=reported.append, **second)
    assert reported == [4]


def test_the_defaults_of_an_sb3_algorithm_may_be_spelled_out_too(tmp_path):
    train, env_id = find_agent("ppo").train, "regal/SgemmReplay-v0"
    train(env_id, tmp_path, steps=32, checkpoints=1)
    options = {"clip_range": 0.2, "gamma": 1, "envs": 8, "env_options": {"episode_steps": 16}}
    assert train(env_id, tmp_path, steps=64, resume=True, **options)["steps"] == 64
    with pytest.raises(InputError, match="began with settings"):
        train(env_id, tmp_path, steps=96, resume=True, gamma=0.99)  # Its default, but not ours.


@pytest.mark.parametrize(
    "change", [{"learning_rate": 0.01}, {"envs": 1}, {"env_options": TOY | {"devices": 3}}]
)
def test_leaving_out_an_option_that_was_no_default_is_refused(change, tmp_path):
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
    assert held_out(Course(PROPOSAL, 1, env_options={"graphs": graphs}), 7)[1] == count


def test_validation_without_splits_is_refused_before_sb3_trains(tmp_path):
    options = {"validation_episodes": 2, "env_options": {"graphs": TOY["graphs"]}}
    with pytest.raises(InputError, match="splits"):
        find_agent("ppo").train("regal/GraphPlacement-v0", tmp_path / "out", steps=8, **options)
    assert not (tmp_path / "out").exists()
