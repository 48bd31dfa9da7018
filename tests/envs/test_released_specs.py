"""Minari data sets store an `EnvSpec`, whose entry points must still resolve."""

import gymnasium as gym
import pytest
from gymnasium.envs.registration import EnvSpec, load_env_creator

import regal_env  # noqa: F401
from tests import cases

LINES = (cases.SAMPLES / "env-specs.jsonl").read_text().splitlines()


@pytest.mark.parametrize("spec", [*map(EnvSpec.from_json, LINES)], ids=lambda spec: spec.id)
def test_a_released_spec_names_todays_classes(spec):
    for name in ("entry_point", "vector_entry_point"):
        if stored := getattr(spec, name):
            assert load_env_creator(stored) is load_env_creator(getattr(gym.spec(spec.id), name))
