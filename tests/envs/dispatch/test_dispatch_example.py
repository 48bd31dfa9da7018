"""The single-file PPO of `examples/` learns."""

import importlib.util
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

import regal_env
from tests import cases


@pytest.mark.slow
def test_the_example_learns_to_keep_each_chain_on_one_device(monkeypatch):
    spec = importlib.util.spec_from_file_location("ppo", cases.ROOT / "examples/dispatch_ppo.py")
    spec.loader.exec_module(example := importlib.util.module_from_spec(spec))
    # Each reading of this clock is a second later, so the number of rollouts is fixed.
    monkeypatch.setattr(example, "time", SimpleNamespace(process_time=count().__next__))
    options = {"graphs": cases.chains(4, 5), "latency": 30, "memory_limit": None}
    policy, rng = example.train(12, **options), np.random.default_rng(0)

    def random_actions(observations):
        return (rng.random((1, 24)) * observations["action_mask"]).argmax(1)

    def score(act):
        return regal_env.evaluate_policy(act, num_envs=1, **options)["score"].item()

    assert score(policy.best_actions) == 1
    assert score(random_actions) > 2
