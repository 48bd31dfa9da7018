"""The count of the weights that a plan sends, its warning, and the groups that avoid it."""

import warnings

import pytest

from regal_env import (
    Graph,
    GraphProblem,
    ModuleGroups,
    Op,
    Tensor,
    WeightGroups,
    WeightTransferWarning,
    load_suite,
    solve,
)

MIB = 2**20


def two_readers(weight, activation):
    return Graph(
        [
            Op(0, "weight", output_sizes=(0,), persistent_memory=weight),
            Op(1, "input", output_sizes=(activation,)),
            Op(2, "left", 10, (Tensor(0), Tensor(1))),
            Op(3, "right", 10, (Tensor(0),)),
        ]
    )


@pytest.mark.parametrize(
    ("weight", "activation", "warns"),
    [(50 * MIB, 99 * MIB, True), (50 * MIB, 100 * MIB, False), (49 * MIB, 1, False)],
)
def test_sent_weights_are_counted_and_warned_of_if_they_dominate(weight, activation, warns):
    problem = GraphProblem(two_readers(weight, activation), devices=3)
    outcome = problem.evaluate(problem.plan_from_placement([0, 0, 1, 2]))
    with warnings.catch_warnings(record=True, action="always") as caught:
        details = problem.confirm([outcome]).details
    assert details["weight_bytes_sent"] == 2 * weight
    assert details["bytes_sent"] == 2 * weight + activation
    assert [each.category for each in caught] == [WeightTransferWarning] * warns


@pytest.mark.filterwarnings("error")
def test_the_remedy_in_the_warning_works():
    graph = two_readers(200 * MIB, 1)
    with pytest.warns(WeightTransferWarning, match=r"200 MiB.*groups=WeightGroups\(\)") as caught:
        assert solve(GraphProblem(graph), "brkga", budget=200).cost == 10
    assert caught[0].filename == __file__
    result = solve(GraphProblem(graph, groups=WeightGroups()), "brkga", budget=200)
    assert (result.cost, result.details["weight_bytes_sent"]) == (20, 0)


@pytest.mark.slow
@pytest.mark.filterwarnings("error::regal_env.WeightTransferWarning")
@pytest.mark.parametrize("groups", [WeightGroups(), ModuleGroups()])
def test_groups_stop_a_language_model_from_sending_half_of_its_weights(groups):
    suite = load_suite("models-v1")
    with pytest.warns(WeightTransferWarning):
        solve(suite.problem("tinyllama-infer"), "list-search", budget=300)
    result = solve(suite.problem("tinyllama-infer", groups=groups), "list-search", budget=300)
    assert result.feasible
    assert result.details["weight_bytes_sent"] == 0
