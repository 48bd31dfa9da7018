"""Bad input to an agent's compiled code raises an error, and never causes a segmentation fault."""

import subprocess
import sys
from dataclasses import replace

import pytest
import safetensors.torch

from regal_agents.training.config import SHIPPED_POLICIES
from regal_env import GraphProblem, InputError, solve
from regal_env._io.policy import load_policy, save_policy
from tests import cases


@pytest.mark.slow
def test_normalised_and_damaged_observations_are_refused():
    command = [sys.executable, "-X", "faulthandler", "-m", "tests.agents.bad_observations"]
    finished = subprocess.run(command, cwd=cases.ROOT, capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stderr


@pytest.mark.parametrize("agent", ["graph-policy", "regal"])
def test_weights_that_overflow_are_refused(agent, tmp_path):
    description, content = load_policy(SHIPPED_POLICIES / agent / "runtime")
    weights = {name: tensor * 1e30 for name, tensor in safetensors.torch.load(content).items()}
    save_policy(tmp_path, description, safetensors.torch.save(weights))
    with pytest.raises(InputError, match="far too large"):
        solve(GraphProblem(cases.diamond()), agent, budget=4, policy=tmp_path)


@pytest.mark.parametrize("levels", [-1, 2**40, 2.5])
def test_a_description_with_impossible_levels_is_refused(levels, tmp_path):
    description, weights = load_policy(SHIPPED_POLICIES / "regal/runtime")
    network = description.network | {"levels": levels}
    save_policy(tmp_path, replace(description, network=network), weights)
    with pytest.raises(InputError, match="levels"):
        solve(GraphProblem(cases.diamond()), "regal", budget=4, policy=tmp_path)
