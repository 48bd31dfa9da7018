import numpy as np
import pytest

from regal_env import Agent, InputError, check_agent
from regal_env.benchmark.conformance import checks_for, run_checks
from regal_env.core.agent import installed_agents
from tests.cases import with_slow_marks

OURS = [each.name for each in installed_agents() if each.module.startswith("regal_agents")]


# A saved model suits the problems that it was trained for, and no others.
@pytest.mark.parametrize("name", with_slow_marks(name for name in OURS if name != "sb3-model"))
def test_our_agents_conform(name):
    check_agent(name, budget=2 if "ppo" in name else 14)


def sample(evaluator, rng):
    evaluator.evaluate_keys(evaluator.problem.sample_keys(rng, evaluator.remaining))


def unseeded(evaluator, rng):
    sample(evaluator, np.random.default_rng(np.random.randint(2**31)))  # noqa: NPY002


def peeks(evaluator, rng):
    evaluator.problem.evaluate_keys(evaluator.problem.sample_keys(rng, 50))
    sample(evaluator, rng)


def meddles(evaluator, rng):
    evaluator.problem.tables.cost[0] += 1
    sample(evaluator, rng)


def needs_ten(evaluator, rng):
    if evaluator.budget >= 10:
        sample(evaluator, rng)


def repeats(evaluator, rng):
    while True:
        evaluator.evaluate(evaluator.problem.reference)


@pytest.mark.parametrize(
    ("search", "family", "check"),
    [
        (unseeded, "graph", "repeats itself for a seed"),
        (peeks, "graph", "pays for each evaluation"),
        (peeks, "kernel", "pays for each evaluation"),
        (meddles, "graph", "leaves the problem as it was"),
        (needs_ten, "kernel", "works on any budget"),
    ],
)
def test_each_fault_fails_its_own_check(search, family, check):
    faults = run_checks(Agent(search, [family]))
    assert [name for name, fault in faults.items() if fault] == [f"{family}: {check}"]


def test_an_agent_that_only_repeats_itself_is_caught():
    with pytest.raises(AssertionError, match=r"stops when nothing is left to try: .* was stopped"):
        check_agent(Agent(repeats, ["kernel"]))


@pytest.mark.parametrize(
    ("families", "message"),
    [
        (["graphs"], "Did you mean 'graph'"),
        ("Kernel", "Did you mean 'kernel'"),
        (["graph", "kernal"], "Did you mean 'kernel'"),
        (["tuning"], "no check can be run"),
        ([], "no check can be run"),
    ],
)
@pytest.mark.parametrize("function", [check_agent, checks_for])
def test_a_misspelt_family_or_an_agent_without_checks_is_refused(function, families, message):
    with pytest.raises(InputError, match=message):
        function(Agent(sample, families))


def test_a_string_is_one_family_and_a_family_without_checks_gets_a_warning():
    assert {check.family for check in checks_for(Agent(sample, "kernel"))} == {"kernel"}
    assert not Agent(sample, "hypergraph").supports("graph")
    with pytest.warns(UserWarning, match="no checks for the agent's family 'hypergraph'"):
        assert {c.family for c in checks_for(Agent(sample, ["kernel", "hypergraph"]))} == {"kernel"}


def test_a_check_that_does_not_apply_is_not_reported_as_passed():
    faults = run_checks(Agent(peeks, ["kernel"], reads_costs=True))
    assert "kernel: pays for each evaluation" not in faults
    assert set(faults.values()) == {None}


def test_a_start_is_checked_even_on_a_budget_of_one():
    def refuses_a_start(evaluator, rng):
        if evaluator.start:
            raise AssertionError
        sample(evaluator, rng)

    faults = run_checks(Agent(refuses_a_start, ["kernel"]), budget=1)
    assert faults["kernel: accepts a start"] == "AssertionError"
