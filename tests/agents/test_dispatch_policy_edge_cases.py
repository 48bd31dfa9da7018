"""The agent `dispatch-policy` on unusual problems and with unusual options."""

from dataclasses import replace

import numpy as np
import pytest

from regal_env import Graph, GraphProblem, Op, solve, train
from tests import cases, oracle

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::regal_env.InfeasibleWarning"),
    pytest.mark.filterwarnings("ignore::regal_env.WeightTransferWarning"),
]
AGENT = "dispatch-policy"


def without_memory(op):
    sizes = (0,) * len(op.output_sizes)
    return replace(op, output_sizes=sizes, temporary_memory=0, persistent_memory=0)


@pytest.mark.parametrize("devices", [1, 9, 70])
@pytest.mark.parametrize(
    "change", [lambda op: replace(op, cost=0), without_memory, lambda op: replace(op, inputs=())]
)
def test_degenerate_graphs_under_unequal_limits_match_the_oracle(change, devices):
    rng = np.random.default_rng(devices)
    for transfers in ("blocking", "overlapped", "queued", "staged"):
        graph = Graph([change(op) for op in cases.random_graph(rng).ops])
        hardware = cases.random_topology(rng, devices, transfers)
        limits = rng.integers(1, 400, devices).tolist()
        result = solve(GraphProblem(graph, memory_limit=limits, **hardware), AGENT, budget=3)
        runtime, _ = oracle.cost(graph, oracle.steps_of(result.solution), **hardware)
        assert result.cost == pytest.approx(runtime)


def test_the_search_stops_at_the_lower_bound():
    result = solve(GraphProblem(Graph([Op(0, cost=3)])), AGENT, budget=50)
    assert (result.cost, result.evaluations) == (3, 1)


def test_a_numpy_float_trains_the_same_weights_as_a_python_float(tmp_path):
    options = {"agent": AGENT, "env_options": {"graphs": cases.diamond()}, "steps": 8, "envs": 2}
    weights = []
    for name, noise_std in (("python", 0.1), ("numpy", np.float64(0.1))):
        train("regal/GraphDispatch-v0", tmp_path / name, noise_std=noise_std, **options)
        weights.append((tmp_path / name / "weights.safetensors").read_bytes())
    assert weights[0] == weights[1]
