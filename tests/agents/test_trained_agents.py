"""Tests that the learning agents learn, and that their pretrained policies work."""

import json
import math
import shutil
from dataclasses import replace

import numpy as np
import pytest

from regal_agents.training.config import SHIPPED_POLICIES
from regal_env import GraphProblem, InputError, KernelProblem, ReplayProblem, load_suite, solve
from regal_env._io.policy import load_policy
from regal_env.core.agent import find_agent
from regal_env.graph.builders import PEAK_MEMORY
from tests import cases

TOY = {"graphs": cases.chains(), "memory_limit": None}
VALUES = dict.fromkeys("ABCD", (1, 2, 4, 8, 16, 32))


def mean_over_seeds(field, problem, agent, budget, **options):
    results = [solve(problem, agent, budget=budget, seed=seed, **options) for seed in range(8)]
    return np.mean([getattr(result, field) for result in results])


@pytest.mark.slow
def test_regal_learns_to_guide_brkga(tmp_path):
    graph = cases.chains(8, 6)
    options = {"graphs": graph, "objective": "peak_memory", "memory_limit": None, "budget": 50}
    problem, train = GraphProblem(graph, objective="peak_memory"), find_agent("regal").train
    costs = []
    for steps in (1, 240):
        out = tmp_path / str(steps)
        train("regal/GraphProposal-v0", out, steps=steps, env_options=options, rounds=1)
        costs.append(mean_over_seeds("cost", problem, "regal", 50, policy=out))
    assert costs[1] < 0.85 * min(costs[0], mean_over_seeds("cost", problem, "brkga", 50))


@pytest.mark.slow
def test_reinforce_learns_from_the_rewards_of_whole_searches(tmp_path):
    graph, agent = cases.chains(8, 6), "regal-reinforce"
    options = {"graphs": graph, "objective": "peak_memory", "memory_limit": None, "budget": 50}
    problem, costs = GraphProblem(graph, objective="peak_memory"), []
    for steps in (1, 1600):
        settings = {"steps": steps, "envs": 2, "rounds": 1, "learning_rate": 0.003}
        out = tmp_path / str(steps)
        find_agent(agent).train("regal/GraphProposal-v0", out, env_options=options, **settings)
        costs.append(mean_over_seeds("cost", problem, agent, 50, policy=out))
    assert costs[1] < 0.9 * min(costs[0], mean_over_seeds("cost", problem, "brkga", 50))


def test_the_shipped_reinforce_policy_doesnt_use_the_smoothing_rule(monkeypatch):
    monkeypatch.setattr("regal_agents.learned.graph_network.proposals.placement_priors", None)
    problem = GraphProblem(cases.chains())
    assert solve(problem, "regal-reinforce", budget=50).evaluations == 50
    with pytest.raises(TypeError, match="not callable"):
        solve(problem, "regal", budget=50)


@pytest.mark.parametrize("name", [cases.slow("Schedule"), "Placement"])
@pytest.mark.slow
def test_graph_policy_learns_to_reach_the_bound(name, tmp_path):
    problem, train = GraphProblem(cases.chains()), find_agent("graph-policy").train
    record = train(f"regal/Graph{name}-v0", tmp_path, steps=6000, envs=16, env_options=TOY)
    assert mean_over_seeds("score", problem, "random", 1) > 1.3
    assert record["recent_mean_return"] > -1.1
    assert solve(problem, "graph-policy", budget=2, policy=tmp_path).score == 1


@pytest.mark.parametrize("agent", ["regal", "graph-policy"])
def test_a_graph_agent_rejects_an_objective_that_it_has_no_features_for(agent):
    problem = GraphProblem(cases.diamond(), objective=replace(PEAK_MEMORY, name="custom"))
    with pytest.raises(InputError, match="only runtime, peak_memory"):
        solve(problem, agent, budget=1)


def test_graph_policy_traces_its_batch_from_the_first_evaluation():
    problem = load_suite("synthetic-v1", "validation").problem(0)
    result = solve(problem, "graph-policy", budget=8)
    numbers = [point.evaluation for point in result.trace]
    assert numbers == sorted(set(numbers))
    assert (numbers[0], result.trace[-1].cost, result.evaluations) == (1, result.cost, 8)
    assert result.trace[0].cost == solve(problem, "graph-policy", budget=1).cost


def fake_recording(best, scale):
    def time_of(config):
        pairs = zip("ABCD", best, strict=True)
        distance = sum(abs(math.log2(config[name]) - target) for name, target in pairs)
        return None if config["A"] == 32 else scale * (1 + distance)

    return cases.recording(time_of, VALUES)


@pytest.mark.slow
def test_the_tuner_transfers_to_similar_devices_and_recovers_on_dissimilar_ones(tmp_path):
    options = {"recordings": [fake_recording((1, 4, 2, 3), 1), fake_recording((1, 3, 2, 4), 5)]}
    train = find_agent("learned-tuner").train
    train("regal/KernelReplay-v0", tmp_path, steps=150_000, env_options=options, width=32)
    optima = (1, 4, 2, 4), (4, 0, 5, 0)
    similar, dissimilar = (ReplayProblem(fake_recording(best, 10)) for best in optima)
    assert mean_over_seeds("cost", similar, "learned-tuner", 8, policy=tmp_path) < 15
    assert mean_over_seeds("cost", similar, "bayes", 8) > 30
    assert solve(dissimilar, "learned-tuner", budget=45, policy=tmp_path).cost <= 20
    trained_on = ReplayProblem(options["recordings"][0])
    with pytest.warns(UserWarning, match="trained on this recording"):
        result = solve(trained_on, "learned-tuner", budget=1, policy=tmp_path)
    assert "trained_on_this" in result.notes
    with pytest.raises(InputError, match="trained for another kernel"):
        solve(ReplayProblem("sgemm-cpu-v1"), "learned-tuner", budget=2, policy=tmp_path)


def test_on_a_kernel_without_a_shipped_policy_the_tuner_says_that_it_is_bayes():
    problem = ReplayProblem(fake_recording((1, 1, 1, 1), 1))
    result = solve(problem, "learned-tuner", budget=9)
    assert result.trace == solve(problem, "bayes", budget=9).trace
    assert "bayes" in result.notes["untrained"]


def test_the_shipped_tuner_supports_sgemm_and_was_not_trained_on_the_bundled_recording():
    notes = solve(ReplayProblem("sgemm-cpu-v1"), "learned-tuner", budget=2).notes
    assert notes.keys() == {"trained_beforehand"}


@pytest.mark.slow
def test_the_shipped_tuner_tunes_sgemm_on_a_device(device):
    with KernelProblem("sgemm", size=32, device=device, finalists=1, rounds=1) as problem:
        result = solve(problem, "learned-tuner", budget=1)
    assert result.feasible
    assert "trained_beforehand" in result.notes


@pytest.mark.filterwarnings("ignore::regal_env.InfeasibleWarning")
@pytest.mark.parametrize(
    ("agent", "budget", "task", "settings"),
    [
        ("regal", 1000, "runtime", {}),
        ("regal", 1000, "peak-memory", {"objective": "peak_memory"}),
        ("regal", 1000, "memory-limit", {"memory_limit": "auto"}),
        ("regal", 1000, "runtime", {"speeds": (1, 3)}),
        ("graph-policy", 4, "runtime", {}),
    ],
)
def test_a_shipped_policy_beats_brkga_on_validation_graphs(agent, budget, task, settings):
    problems = [load_suite("synthetic-v1", "validation").problem(g, **settings) for g in range(5)]
    results = [solve(problem, agent, budget=budget) for problem in problems]
    plain = [solve(problem, "brkga", budget=1000).score for problem in problems]
    assert np.mean([result.score for result in results]) < 0.97 * np.mean(plain)
    record = load_policy(SHIPPED_POLICIES / agent / task)[0].training
    assert results[0].notes["trained_beforehand"].items() >= record.items()


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"width": 8}, "another network"), ({"widht": 8}, "'width'"), ({"width": 10**9}, "up to")],
)
def test_a_description_that_does_not_match_its_weights_is_refused(change, cause, tmp_path):
    file = shutil.copytree(SHIPPED_POLICIES / "regal/runtime", tmp_path / "policy") / "policy.json"
    record = json.loads(file.read_text())
    record["network"] |= change
    file.write_text(json.dumps(record))
    with pytest.raises(InputError, match=cause):
        solve(GraphProblem(cases.diamond()), "regal", budget=5, policy=file)
