import numpy as np
import pytest

from regal_env import Graph, GraphProblem, InputError, Op, Plan, Run
from tests import cases

NAMED = Graph(
    Op(op, name, 10)
    for op, name in enumerate(["embed", "layer.0.a", "layer.0.b", "layer.1.a", "head[0]", "0"])
)


def placements(problem):
    keys = np.random.default_rng(0).random((200, problem.num_keys))
    return {
        tuple(step.device for step in sorted(problem.decode(row).steps, key=lambda step: step.op))
        for row in keys
    }


def test_ops_are_selected_by_id_name_or_pattern():
    problem = GraphProblem(NAMED, pins={0: 0, "layer.0.*": 1, "3": 0, "head[0]": 1, "0": 1})
    assert placements(problem) == {(0, 1, 1, 0, 1, 1)}


def test_groups_that_share_an_op_are_merged_and_a_pin_applies_to_all_members():
    groups = ["layer.0.*", ["layer.0.b", "embed"], [3, 4]]
    assert placements(GraphProblem(NAMED, groups=groups, pins={2: 1, 5: 0})) == {
        (1, 1, 1, 0, 0, 0),
        (1, 1, 1, 1, 1, 0),
    }


def test_only_free_devices_are_parameters():
    problem = GraphProblem(NAMED, groups=["layer.*"], pins={"embed": 1})
    assert [p.name for p in problem.parameters if p.values] == ["device 1", "device 4", "device 5"]


def test_a_plan_that_breaks_a_group_is_invalid():
    problem = GraphProblem(cases.diamond(), groups=[["left", "right"]])
    with pytest.raises(InputError, match=r"steps\[3\].*'left'\) of its group ran on device 0"):
        problem.evaluate(cases.diamond_plan())


def test_the_bound_counts_a_pinned_op_at_its_devices_cost():
    problem = GraphProblem(Graph([Op(0, cost=(1, 50))]), pins={0: 1})
    assert problem.lower_bound == problem.evaluate(Plan([Run(0, 1)])).cost == 50


@pytest.mark.parametrize(
    ("constraints", "cause"),
    [
        ({"pins": {"embde": 0}}, "Did you mean 'embed'"),
        ({"pins": {99: 0}}, "id or name 99"),
        ({"pins": {"embed": 2}}, "devices are 0 to 1"),
        ({"pins": {"embed": "gpu"}}, "device 'gpu'"),
        ({"pins": ["embed"]}, "maps ops to devices"),
        ({"pins": {"layer.*": 0, "layer.1.a": 1}}, r"'layer.1.a'\) is pinned to devices 0 and 1"),
        ({"pins": {1: 0, 2: 1}, "groups": ["layer.*"]}, "in one group"),
        ({"groups": ["embed", "layer.1.a"]}, "is one op"),
        ({"groups": [1, 2]}, "a group is a list"),
        ({"groups": "layer.*"}, "list of groups"),
    ],
)
def test_mistakes_are_refused_by_name(constraints, cause):
    with pytest.raises(InputError, match=cause):
        GraphProblem(NAMED, **constraints)
