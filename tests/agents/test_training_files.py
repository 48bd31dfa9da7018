"""Tests that training replaces only an earlier run's files, and names a file it can't write."""

import errno
import os
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch

from regal_agents.training.event_log import EventLog
from regal_env import GraphProblem, InputError, solve
from regal_env._io.policy import load_policy, save_policy
from tests import cases
from tests.agents.test_training import SAMPLE, logged, train

OTHER_WEIGHTS = safetensors.torch.save({"embedding": torch.zeros(2)})


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("policy.json", b'{"Statement": []}'),
        ("weights.safetensors", OTHER_WEIGHTS),
        ("checkpoint.safetensors", OTHER_WEIGHTS),
        ("logs", b"notes"),
    ],
    ids=["description", "weights", "checkpoint", "logs"],
)
def test_a_file_of_another_kind_is_never_replaced(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}: "):
        train("regal", tmp_path, overwrite=True)
    assert contents(tmp_path) == {name: content}


def test_the_policy_to_start_from_is_never_replaced(tmp_path):
    folder = shutil.copytree(SAMPLE, tmp_path / "policy")
    with pytest.raises(InputError, match="starts from"):
        train("graph-policy", folder, start=folder / "policy.json", overwrite=True)
    assert contents(folder) == contents(SAMPLE)


def test_a_full_disk_names_the_file_and_leaves_the_old_policy_intact(tmp_path, monkeypatch):
    folder, write = shutil.copytree(SAMPLE, tmp_path / "policy"), Path.write_bytes

    def write_only_weights(path, content):
        if content != OTHER_WEIGHTS:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(path, content)

    monkeypatch.setattr(Path, "write_bytes", write_only_weights)
    with pytest.raises(OSError, match=r"No space.*policy\.json"):
        save_policy(folder, load_policy(SAMPLE)[0], OTHER_WEIGHTS)
    assert contents(folder) == contents(SAMPLE)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_names_the_log_file(tmp_path):
    log = EventLog(tmp_path, first_step=1)
    (file,) = tmp_path.iterdir()
    file.unlink()
    file.symlink_to("/dev/full")
    with pytest.raises(OSError, match=f"No space.*{file.name}"):
        log.add_scalars({"return": 1.0}, 1)


def test_a_resumed_log_drops_what_was_logged_after_the_checkpoint(tmp_path):
    killed = EventLog(tmp_path / "logs", first_step=1)
    for step in (10, 20, 30):
        killed.add_scalars({"return": 1.0}, step)
    EventLog(tmp_path / "logs", first_step=11).add_scalars({"return": 2.0}, 20)
    assert logged(tmp_path, "return") == [(10, 1.0), (20, 2.0)]


@pytest.mark.parametrize("device", ["meta", "hpu", "vulkan", "gpu"])
def test_an_unusable_torch_device_gets_a_short_error_before_any_file_is_written(device, tmp_path):
    with pytest.raises(InputError, match=f"^torch can't use the device '{device}': .{{1,250}}$"):
        train("graph-policy", tmp_path / "policy", torch_device=device)
    assert not (tmp_path / "policy").exists()


def test_paths_may_begin_with_a_tilde(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    shutil.copytree(SAMPLE, tmp_path / "home/first")
    train("graph-policy", "~/second", start="~/first", steps=1, learning_rate=0)
    assert load_policy(tmp_path / "home/second")[1] == load_policy(SAMPLE)[1]
    assert not (tmp_path / "~").exists()
    problem = GraphProblem(cases.diamond())
    assert solve(problem, "graph-policy", budget=1, policy="~/second").cost == 70
