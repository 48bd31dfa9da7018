"""Tuning a user-defined search space that is far too large to enumerate."""

import numpy as np
import pytest

from regal_env import Evaluator, InputError, Outcome, ParameterSpace, TuningProblem, solve

AGENTS = ["random", "brkga", "optuna", "annealing"]


class AscendingSpace:
    """Six parameters whose values must not decrease. By default there are 10^12 combinations."""

    size = None

    def __init__(self, count=100):
        self.count, self.values = count, dict.fromkeys("ABCDEF", range(count))

    def __contains__(self, config):
        return config == self.repair(config)

    def sample(self, rng, count):
        rows = np.sort(rng.integers(self.count, size=(count, 6))).tolist()
        return [dict(zip(self.values, row, strict=True)) for row in rows]

    def repair(self, config):
        return dict(zip(self.values, sorted(config.values()), strict=True))

    def neighbours(self, config):
        moves = [config | {name: config[name] + step} for name in config for step in (-3, 3)]
        return [m for m in moves if m in self and m["A"] >= 0 and m["F"] < self.count]


class Bowl(TuningProblem):
    """The optimum is 1 ms. Every configuration with A above 40 fails."""

    def __init__(self, space):
        self.space, self.reference, self.calls = space, dict.fromkeys(space.values, 0), []

    def evaluate(self, solution):
        config = self.space.repair(solution)
        self.calls.append(tuple(config.values()))
        distance = sum(abs(value - 8 * index) for index, value in enumerate(config.values()))
        time_ms = np.inf if config["A"] > 40 else 1.0 + distance
        return Outcome(config, time_ms, time_ms, time_ms < np.inf)


@pytest.mark.parametrize("agent", AGENTS)
def test_an_agent_tunes_a_space_of_a_trillion_combinations(agent):
    problem, budget = Bowl(AscendingSpace()), 40 if agent == "optuna" else 300
    result = solve(problem, agent, budget=budget, start=dict.fromkeys("ABCDEF", 50))
    assert len(set(problem.calls)) == len(problem.calls) == result.evaluations == budget
    assert all(list(call) == sorted(call) and set(call) <= {*range(100)} for call in problem.calls)
    assert result.history["status"].tolist() == [
        "failed" if call[0] > 40 else "ok" for call in problem.calls
    ]
    # A random configuration takes about 190 ms.
    assert result.cost < {"annealing": 15, "brkga": 40}.get(agent, 90)


def test_repeats_are_not_charged_although_the_size_is_unknown():
    problem = Bowl(AscendingSpace())
    evaluator = Evaluator(problem, 5)
    assert evaluator.evaluate(dict(zip("FEDCBA", range(0, 48, 8), strict=True))) == 1
    assert evaluator.evaluate_keys([np.arange(0.5, 48, 8) / 100]).tolist() == [1]
    assert (evaluator.spent, len(problem.calls)) == (1, 1)


@pytest.mark.parametrize("agent", ["random", "annealing"])
def test_a_run_ends_when_a_space_of_unknown_size_is_exhausted(agent):
    with pytest.warns(UserWarning, match="stopped after 7 of 50"):
        solve(Bowl(AscendingSpace(2)), agent, budget=50)


def test_bayes_refuses_a_space_that_is_not_enumerated():
    with pytest.raises(InputError, match="bayes needs an enumerated ParameterSpace"):
        solve(Bowl(AscendingSpace()), "bayes", budget=5)


def test_a_parameter_space_samples_and_gives_neighbours():
    space = ParameterSpace({"A": range(3), "B": range(3)}, [lambda c: c["A"] <= c["B"]])
    drawn = {(c["A"], c["B"]) for c in space.sample(np.random.default_rng(0), 100)}
    assert drawn == {(0, 0), (0, 1), (0, 2), (1, 1), (1, 2), (2, 2)}
    assert space.size == 6
    # Changing B to 0 gives (1, 0), which is repaired to (0, 0).
    neighbours = [(c["A"], c["B"]) for c in space.neighbours({"A": 1, "B": 1})]
    assert neighbours == [(0, 0), (0, 1), (1, 2)]


def test_annealing_refuses_a_family_that_it_has_no_moves_for():
    problem = Bowl(AscendingSpace())
    problem.family = "routing"
    with pytest.raises(InputError, match="routing"):
        solve(problem, "annealing", budget=5)
