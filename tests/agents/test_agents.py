import numpy as np
import pytest

from regal_env import Evaluator, GraphProblem, InputError, ReplayProblem, generate_graph, solve
from regal_env.core.agent import find_agent
from tests import cases, oracle

AGENTS = ["random", "brkga", "optuna", "annealing", "ppo", "maskable-ppo"]
KERNEL_AGENTS = ["random", "brkga", "optuna", "ppo", "annealing", "bayes"]


@pytest.mark.parametrize("agent", cases.with_slow_marks(AGENTS))
@pytest.mark.parametrize("objective", ["runtime", "peak_memory"])
def test_an_agent_spends_its_budget_on_a_graph_the_same_way_each_time(agent, objective):
    problem = GraphProblem(cases.chains(), devices=3, objective=objective, latency=1)
    result = solve(problem, agent, budget=23, seed=1)
    assert result.evaluations == 23
    runtime, peak = oracle.cost(problem.graph, oracle.steps_of(result.solution), latency=1)
    assert result.cost == (runtime if objective == "runtime" else peak)
    assert solve(problem, agent, budget=23, seed=1) == result
    assert solve(problem, agent, budget=23, seed=2).solution != result.solution


@pytest.mark.parametrize("agent", AGENTS)
def test_a_budget_of_one_is_enough(agent):
    assert solve(GraphProblem(cases.diamond()), agent, budget=1).evaluations == 1


@pytest.mark.parametrize("agent", KERNEL_AGENTS)
def test_an_agent_spends_its_budget_on_a_kernel(quick_kernel, agent):
    result = solve(quick_kernel, agent, budget=3)
    assert (result.evaluations, result.feasible) == (3, True)
    assert quick_kernel.is_valid(result.solution)
    assert min(result.details["samples_ms"]) <= result.cost <= max(result.details["samples_ms"])


@pytest.mark.parametrize("agent", ["brkga", "optuna", "annealing"])
def test_a_kernels_search_can_start_from_a_configuration(agent):
    times = cases.recording(
        lambda c: 1 + abs(c["A"] - 70) + c["B"], {"A": range(99), "B": range(99)}
    )
    result = solve(ReplayProblem(times), agent, budget=30, start={"A": 70, "B": 0})
    assert (result.cost, result.trace[0].evaluation, result.evaluations) == (1, 1, 30)


@pytest.mark.filterwarnings("error:.* was stopped")
@pytest.mark.parametrize("agent", KERNEL_AGENTS)
def test_a_run_ends_when_every_configuration_is_tried(agent):
    problem = ReplayProblem(cases.recording(lambda c: 1, {"A": (1,), "B": range(6)}))
    assert solve(problem, agent, budget=50).evaluations == 6


def test_brkga_has_the_specified_elites_mutants_and_crossover_bias():
    batches = []

    class Spy(Evaluator):
        def evaluate_keys(self, keys):
            batches.append((keys.copy(), super().evaluate_keys(keys)))
            return batches[-1][1]

    find_agent("brkga")(Spy(GraphProblem(generate_graph(0)), 420), np.random.default_rng(0))
    assert [len(keys) for keys, _ in batches] == [100, 80, 80, 80, 80]
    (first_generation, scores), (second_generation, _) = batches[:2]
    ranked = first_generation[np.argsort(scores, kind="stable")]
    shares = (second_generation[:, None] == ranked[None]).mean(axis=2)  # [individual, parent]
    children = shares[shares.sum(axis=1) > 0]
    assert len(children) == 65
    assert children.sum(axis=1) == pytest.approx(1)
    assert ((children[:, :20] > 0).sum(axis=1) == 1).all()
    assert ((children[:, 20:] > 0).sum(axis=1) == 1).all()
    assert children[:, :20].sum(axis=1).mean() == pytest.approx(0.7, abs=0.01)


def test_brkga_matches_an_independent_implementation(data):
    problem = GraphProblem(data / "regal" / "validation_graph.pbtxt")
    costs = [solve(problem, "brkga", budget=5000, seed=seed).cost for seed in range(32)]
    assert np.mean(costs) == pytest.approx(12_090, rel=0.025)


def test_brkga_beats_random_search():
    problem = GraphProblem(generate_graph(1))
    assert (
        solve(problem, "brkga", budget=3000).cost
        < 0.95 * solve(problem, "random", budget=3000).cost
    )


def test_optunas_sampler_is_chosen_by_name_or_given():
    import optuna

    problem = GraphProblem(cases.chains())
    plans = [solve(problem, "optuna", budget=60, sampler=s).solution for s in ("tpe", "nsga2")]
    assert plans[0] != plans[1]
    fixed = {f"device {op}": 1 for op in range(12)}
    sampler = optuna.samplers.PartialFixedSampler(fixed, optuna.samplers.RandomSampler(0))
    assert solve(problem, "optuna", budget=3, sampler=sampler).cost == 120
    with pytest.raises(InputError, match="Did you mean 'tpe'"):
        solve(problem, "optuna", budget=3, sampler="tpee")
