import numpy as np
import pytest

from regal_env import Agent, InputError, check_agent
from regal_env.benchmark.conformance import checks_for, run_checks, skipped_checks
from regal_env.core.agent import AGENTS
from tests.cases import slow, with_slow_marks

OURS = [each.name for each in AGENTS.installed() if each.module.startswith("regal_agents")]
# These compile the annealers again for each kind of hardware.
COMPILE_LONG = (
    *("auto", "list-search", "local-search", "one-pass"),
    *("dispatch-policy", "guided-search", "eviction-policy"),
    *("recompute-search", "recompute-exact"),
)


# A saved model suits the problems that it was trained for, and no others.
@pytest.mark.parametrize(
    "name",
    [*with_slow_marks(sorted(set(OURS) - {"sb3-model", *COMPILE_LONG})), *map(slow, COMPILE_LONG)],
)
@pytest.mark.filterwarnings("error:the agent can't be used with")
def test_our_agents_conform(name):
    check_agent(name, budget=2 if "ppo" in name else 14)


def sample(evaluator, rng):
    evaluator.evaluate_keys(evaluator.problem.sample_keys(rng, evaluator.remaining))


def unseeded(evaluator, rng):
    sample(evaluator, np.random.default_rng(np.random.randint(2**31)))  # noqa: NPY002


def bypasses_evaluator(evaluator, rng):
    evaluator.problem.evaluate_keys(evaluator.problem.sample_keys(rng, 50))
    sample(evaluator, rng)


def modifies_problem(evaluator, rng):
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
        (bypasses_evaluator, "graph", "pays for each evaluation"),
        (bypasses_evaluator, "kernel", "pays for each evaluation"),
        (modifies_problem, "graph", "leaves the problem as it was"),
        (needs_ten, "kernel", "works on any budget"),
    ],
)
def test_each_kind_of_misbehaviour_fails_only_its_check(search, family, check):
    failures = run_checks(Agent(search, [family]))
    assert [name for name, failure in failures.items() if failure] == [f"{family}: {check}"]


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
    failures = run_checks(Agent(bypasses_evaluator, ["kernel"], reads_costs=True))
    assert "kernel: pays for each evaluation" not in failures
    assert set(failures.values()) == {None}


def test_only_the_objectives_that_an_agent_declares_are_checked():
    objectives = set()

    def search(evaluator, rng):
        objectives.add(evaluator.problem.objective)
        sample(evaluator, rng)

    agent = Agent(search, objectives=["peak_memory"])
    check_agent(agent)
    assert objectives == {"peak_memory"}
    assert {name.partition(":")[0] for name in skipped_checks(agent)} == {"kernel"}
    with pytest.raises(InputError, match="no check can be run"):
        check_agent(Agent(search, objectives=["run_time"]))


def older_agent(evaluator, rng):
    """It knows only the first two objectives and kinds of transfers."""
    problem = evaluator.problem
    assert problem.objective in ("runtime", "peak_memory")
    assert problem.hardware.transfers in ("blocking", "overlapped")
    sample(evaluator, rng)


def test_an_agent_from_before_pipelines_and_topologies_passes_with_warnings():
    with pytest.warns(UserWarning, match="can't be used with") as caught:
        check_agent(Agent(older_agent, ["graph"], features=["recompute"]))
    subjects = {str(each.message).split(":")[0].split(" with ")[1] for each in caught}
    assert {"throughput", "contiguous splits", "staged transfers"} <= subjects


@pytest.mark.filterwarnings("error")
def test_a_refusal_passes_and_a_crash_fails_an_agent_that_declares_throughput():
    def agent_that_raises(error):
        def search(evaluator, rng):
            if evaluator.problem.contiguous or evaluator.problem.tables.queued:
                raise error
            sample(evaluator, rng)

        return Agent(search, ["graph"], objectives=["throughput"])

    check_agent(agent_that_raises(InputError("this agent can't do that")))
    failures = run_checks(agent_that_raises(KeyError("queued")))
    assert [name for name, why in failures.items() if why] == [
        "graph: handles or refuses topologies",
        "graph: handles or refuses pipelines",
    ]


def test_a_start_is_checked_even_on_a_budget_of_one():
    def refuses_a_start(evaluator, rng):
        if evaluator.start:
            raise AssertionError
        sample(evaluator, rng)

    failures = run_checks(Agent(refuses_a_start, ["kernel"]), budget=1)
    assert failures["kernel: accepts a start"] == "AssertionError"


def test_an_agent_that_declares_recomputation_must_accept_a_start_with_repeats():
    def encodes_its_start(evaluator, rng):
        if evaluator.start:
            evaluator.problem.encode(evaluator.start.solution)
        sample(evaluator, rng)

    assert not any(run_checks(Agent(encodes_its_start, ["graph"])).values())
    failures = run_checks(Agent(encodes_its_start, ["graph"], features=["recompute"]))
    assert [name for name, why in failures.items() if why] == ["graph: handles recomputation"]
