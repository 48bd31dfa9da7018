"""The choice of the modules that stay whole."""

import gymnasium
import pytest

from regal_env import Graph, GraphProblem, InputError, ModuleGroups, Op, from_torch
from tests.graph.splitting.models import Residual, example


@pytest.fixture(scope="module")
def branched():
    model, inputs = example("branched")
    return model, from_torch(model, inputs)


def count_stages(graph, groups):
    return len(GraphProblem(graph, objective="throughput", contiguous=True, groups=groups).free_ops)


# There are a stem, a head, and three branches of two blocks, each of three leaves.
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 2 + 6),
        ({"no_split": []}, 2 + 18),
        ({"no_split": Residual}, 2 + 6),
        ({"no_split": iter(["Sequential"])}, 2 + 3),
        ({"no_split": "branches.[01]"}, 2 + 2 + 6),
        ({"depth": 1}, 2 + 1),
        ({"depth": 2}, 2 + 3),
    ],
)
def test_the_selected_modules_stay_whole(branched, options, expected):
    model, graph = branched
    assert count_stages(graph, ModuleGroups(model, **options)) == expected


def test_module_groups_combine_with_other_groups(branched):
    graph = branched[1]
    assert count_stages(graph, [ModuleGroups(), "branches.0.*"]) == 2 + 5
    grouped = GraphProblem(graph, groups=ModuleGroups()).graph
    assert [(op.id, op.name) for op in grouped.ops] == [(op.id, op.name) for op in graph.ops]


def test_an_environment_takes_module_groups(branched):
    env = gymnasium.make(
        "regal/GraphPlacement-v0", graphs=branched[1], groups=ModuleGroups(depth=1)
    )
    env.reset(seed=0)
    assert len(env.unwrapped.problem.free_ops) == 3


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"no_split": "branchs"}, "Did you mean 'branches'"),
        ({"no_split": Residual}, "only if the model is given"),
        ({"no_split": [3]}, "not 3"),
        ({"depth": 0}, "depth"),
        ({"model": "gpt2"}, "torch.nn.Module"),
    ],
)
def test_bad_options_are_refused(branched, options, cause):
    with pytest.raises(InputError, match=cause):
        GraphProblem(branched[1], groups=ModuleGroups(**options))


@pytest.mark.parametrize("name", ["", "matmul", "/encoder/layer.0/Add"])
def test_a_graph_without_modules_is_refused(name):
    with pytest.raises(InputError, match="aren't named after submodules"):
        GraphProblem(Graph([Op(0, name, 1)]), groups=ModuleGroups())
