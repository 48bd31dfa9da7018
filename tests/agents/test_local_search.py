"""The incremental evaluation of `local-search` against the oracle, and the agent's results."""

import numpy as np
import pytest

from regal_agents.schedulers.local_search import annealer
from regal_agents.schedulers.local_search.device_swaps import device_swaps
from regal_agents.schedulers.local_search.edit import new_edit
from regal_agents.schedulers.local_search.metropolis import Energy, MoveStatistics, anneal
from regal_agents.schedulers.local_search.model import build_model, is_supported
from regal_agents.schedulers.local_search.moves import NUM_MOVES
from regal_agents.schedulers.local_search.sequence import load_plan, new_sequence, plan_steps
from regal_agents.schedulers.local_search.span import new_span
from regal_agents.schedulers.reduced_graph import reduce_graph
from regal_env import Graph, GraphProblem, Op, Tensor, generate_graph, load_suite, load_task, solve
from regal_env.graph.sim.plan_steps import to_plan
from regal_env.toolkit.jit import new_rng_state
from tests import cases, oracle

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::regal_env.InfeasibleWarning")]


class Walk:
    """A sequence that is loaded once, so that an error in any update stays in it."""

    def __init__(self, problem, rng):
        self.problem, self.tables, self.rng = problem, problem.tables, rng
        self.model = build_model(problem, reduce_graph(problem))
        self.sequence = new_sequence(self.tables, self.model)
        self.scratch = new_edit(self.sequence), new_span(self.sequence)
        order = np.array(problem.graph.topological_order)
        self.static = order[self.model.is_static[order]]
        steps = problem.steps_of_keys(rng.random(problem.num_keys))
        load_plan(self.tables, self.model, steps, self.sequence)

    def move(self, energy, capacity, temperature, work):
        probs = np.arange(1, NUM_MOVES + 1) / NUM_MOVES
        statistics = MoveStatistics(probs, *np.zeros((3, NUM_MOVES)))
        focus = self.rng.random() * self.sequence.length[0]
        anneal(
            *(self.tables, self.model, self.sequence, *self.scratch, statistics),
            *(new_rng_state(self.rng), energy, capacity, temperature, focus, 0.0, work),
        )

    def plan(self):
        steps = plan_steps(self.tables, self.sequence, self.static)
        return to_plan(self.problem.graph, self.problem.hardware, steps)


def random_walks(transfers, count):
    for seed in range(count):
        rng = np.random.default_rng(seed)
        devices = int(rng.integers(2, 6))
        graph = cases.random_graph(rng, 90 if seed % 3 == 0 else 14)
        hardware = cases.random_topology(rng, devices, transfers)
        ties = cases.random_ties(rng, graph, devices) if seed % 2 else {}
        problem = GraphProblem(graph, **hardware, **ties)
        if is_supported(problem.tables) and len(reduce_graph(problem).active):
            yield Walk(problem, rng), hardware


@pytest.mark.parametrize("transfers", ["blocking", "overlapped", "queued"])
def test_after_any_moves_the_plan_is_valid_and_its_heads_and_tails_are_the_oracles(transfers):
    plans = set()
    for walk, hardware in random_walks(transfers, 60):
        sequence, capacity = walk.sequence, np.full(hardware["devices"], 200.0)
        for _ in range(8):
            energy = Energy(1.0, 9.0, 1.0, bool(walk.rng.integers(2)))
            walk.move(energy, capacity, 30.0, 5000)
            plan = walk.plan()
            walk.problem.evaluate(plan)  # This checks dependencies, pins and groups.
            plans.add(plan.steps)
            runtime, peaks = oracle.cost_by_device(
                walk.problem.graph, oracle.steps_of(plan), **hardware
            )
            before, after = np.split(sequence.order[: sequence.length[0]], sequence.cursor)
            if transfers == "blocking":
                highest = np.maximum(sequence.peak, sequence.held + sequence.rise)
                expected = [peaks.get(device, 0) for device in range(len(highest))]
                assert (highest + sequence.persistent).tolist() == expected
            starts = dict(zip(plan.steps, walk.problem.profile(plan).starts, strict=True))
            heads = list(starts.values())[len(walk.static) :][: len(before)]
            found = sequence.steps[before]
            assert found["finish"] - found["duration"] == pytest.approx(heads, abs=1e-6)
            tails = sequence.steps["tail"][after]
            ends = np.array(list(starts.values())[len(walk.static) + len(before) :]) + tails
            assert max([*ends, *found["finish"]]) == pytest.approx(runtime)
    assert len(plans) > 300


@pytest.mark.parametrize("transfers", ["blocking", "overlapped", "queued"])
def test_at_zero_temperature_no_move_raises_the_oracles_runtime(transfers):
    improved = 0
    for walk, hardware in random_walks(transfers, 20):
        runtimes = []
        for _ in range(60):
            walk.move(Energy(1.0, 0.0, 0.0, False), np.empty(0), 0.0, 1)
            steps = oracle.steps_of(walk.plan())
            runtimes.append(oracle.cost(walk.problem.graph, steps, **hardware)[0])
        assert np.diff(runtimes).max() <= 1e-9
        improved += runtimes[-1] < runtimes[0]
    assert improved >= 10


def test_it_finds_the_best_plan_of_a_fork_whose_sends_must_come_first():
    ops = [Op(0, cost=10, output_sizes=(4,))]
    ops += [Op(op, cost=30, inputs=(Tensor(0),), output_sizes=(2,)) for op in (1, 2, 3)]
    ops += [Op(4, cost=5, inputs=tuple(map(Tensor, (1, 2, 3))))]
    problem = GraphProblem(Graph(ops), devices=3, bandwidth=1)
    # The last branch starts after two blocking sends, and then two results come back to its device.
    assert solve(problem, "local-search", budget=500).cost <= 10 + 2 * 4 + 30 + 2 * 2 + 5


@pytest.mark.parametrize("task", ["slow-links", "tight-memory", "cluster"])
def test_on_real_models_it_beats_list_search_at_the_same_budget(task):
    names = ("dcn-1-train", "nasnet-0-train", "xlnet-0-train")
    problems = [load_task(task).problem(name, split="validation") for name in names]
    scores = [
        [solve(problem, agent, budget=1500).score for problem in problems]
        for agent in ("local-search", "list-search", "one-pass")
    ]
    ours, list_search, _ = np.log(scores).mean(axis=1)
    assert ours < list_search
    assert np.less_equal(scores[0], scores[2]).all()


@pytest.mark.parametrize("agent", ["local-search", "list-search"])
def test_a_limit_that_is_a_tenth_above_its_own_lowest_peak_is_met(agent):
    suite = load_suite("synthetic-v1", "validation")
    for index in range(4):
        lowest = solve(suite.problem(index, objective="peak_memory"), agent, budget=3000).cost
        assert solve(
            suite.problem(index, memory_limit=int(1.1 * lowest)), agent, budget=3000
        ).feasible


@pytest.mark.parametrize("budget", [1, 17, 333])
@pytest.mark.parametrize("settings", [{"memory_limit": "auto"}, {"objective": "peak_memory"}])
def test_it_spends_exactly_its_budget(budget, settings):
    problem = GraphProblem(generate_graph(0), bandwidth=0.5, **settings)
    assert solve(problem, "local-search", budget=budget).evaluations == budget


def test_it_adds_no_repeats_to_a_problem_that_allows_them():
    problem = GraphProblem(cases.training_chain(8), devices=1, memory_limit="60%", recompute=True)
    with pytest.warns(UserWarning, match="can't recompute"):
        assert not solve(problem, "local-search", budget=100).solution.recomputes


@pytest.mark.parametrize("limits", [(None, 10**6), (10**6, 2 * 10**6)])
def test_unequal_limits_that_dont_bind_barely_change_the_lowest_peak(limits):
    problems = (
        GraphProblem(generate_graph(0), objective="peak_memory", memory_limit=each)
        for each in (None, limits)
    )
    unlimited, limited = (solve(each, "local-search", budget=1500).cost for each in problems)
    assert limited < 1.15 * unlimited


def run_one_batch(has_time, work):
    problem, rng = GraphProblem(generate_graph(0), bandwidth=0.5), np.random.default_rng(0)
    search = annealer.PlanAnnealer(problem, reduce_graph(problem), rng, has_time)
    plan = search.simulate(problem.greedy_steps())
    search.reduce_runtime(chain := annealer.Chain(plan, plan), 1.0, work)
    return np.array(chain.plan.steps).tolist()


def test_a_batch_ends_when_the_time_is_up_and_checking_the_time_changes_no_move(monkeypatch):
    work = annealer._WORK_PER_CALL
    whole = run_one_batch(lambda: True, work)
    assert run_one_batch(iter([True, False]).__next__, 20 * work) == whole
    monkeypatch.setattr(annealer, "_WORK_PER_CALL", work // 37)
    assert run_one_batch(lambda: True, work) == whole


def test_only_unlike_devices_without_pins_are_exchanged():
    problem = GraphProblem(Graph([Op(0, cost=6)]), speeds=(1, 2, 1, 3), pins={0: 3})
    assert np.array(device_swaps(problem)).tolist() == [[1, 0, 2, 3], [0, 2, 1, 3]]


def test_under_staged_transfers_it_is_list_search():
    problem = GraphProblem(generate_graph(0), bandwidth=1, transfers="staged")
    ours, theirs = (solve(problem, agent, budget=50) for agent in ("local-search", "list-search"))
    assert ours.solution == theirs.solution
