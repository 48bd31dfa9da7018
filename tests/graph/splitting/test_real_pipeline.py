"""Exported splits train in real processes, which communicate by gloo over the loopback device."""

import os
import subprocess
import sys

import pytest
import torch

from regal_env import GraphProblem, ModuleGroups, from_torch, solve, to_pipeline_split
from tests import cases
from tests.graph.splitting.models import example, loss_of, whole_batch

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="needs 'lo'")]


@pytest.mark.parametrize(
    ("name", "stages", "how"),
    [
        ("tied", 2, "split_spec"),
        ("llama", 2, "split_spec"),
        ("llama", 3, "split_policy"),
        ("gated", 3, "split_spec"),
        ("gpt2", 3, "split_spec"),
        ("masked", 3, "split_policy"),
    ],
)
def test_a_pipeline_gives_the_loss_and_gradients_of_eager(name, stages, how, tmp_path):
    model, microbatch = example(name)
    problem = GraphProblem(
        from_torch(model, microbatch, backward=True),
        objective="throughput",
        devices=stages,
        contiguous=True,
        groups=ModuleGroups(model),
    )
    split = to_pipeline_split(problem, solve(problem, "auto", budget=200).solution, model)
    assert len(split.devices) == stages
    split.save(tmp_path / "split.json")
    command = [sys.executable, "-m", "tests.graph.splitting.run_stage", tmp_path, name]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    ranks = [
        subprocess.Popen([*command, str(rank), how], cwd=cases.ROOT, env=environment)
        for rank in range(stages)
    ]
    try:
        assert [rank.wait(300) for rank in ranks] == [0] * stages
    finally:
        for rank in ranks:
            rank.kill()

    inputs, target = whole_batch(name)
    loss = loss_of(model(*inputs), target)
    loss.backward()
    results = [torch.load(tmp_path / f"{rank}.pt") for rank in range(stages)]
    torch.testing.assert_close(torch.stack(results[-1]["losses"]).mean(), loss)
    found = [pair for result in results for pair in result["gradients"].items()]
    assert {model.get_parameter(key) for key, _ in found} == set(model.parameters())
    for key, gradient in found:
        torch.testing.assert_close(gradient, model.get_parameter(key).grad)
