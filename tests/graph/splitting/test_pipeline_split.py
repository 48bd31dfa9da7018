"""Split points, checked against the stages that `torch.distributed.pipelining` builds."""

import copy
import json
from functools import cache

import numpy as np
import pytest
import torch
from torch import nn
from torch.distributed.pipelining import pipeline

from regal_env import (
    GraphProblem,
    InputError,
    ModuleGroups,
    PipelineSplit,
    from_torch,
    solve,
    to_pipeline_split,
)
from tests.graph.splitting.models import NAMES, ROWS, WIDTH, example

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


@cache
def imported(name):
    model, inputs = example(name)
    return model, inputs, from_torch(model, inputs, backward=True)


def staged(graph, groups, **settings):
    return GraphProblem(graph, objective="throughput", contiguous=True, groups=groups, **settings)


def placed(problem, device_of):
    return problem.plan_from_placement([int(device_of(op.name)) for op in problem.graph.ops])


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("no_split", [None, []])
@pytest.mark.parametrize("knows_model", [True, False])
def test_every_valid_plan_under_module_groups_can_be_exported(name, no_split, knows_model):
    model, _, graph = imported(name)
    model = model if knows_model else None
    problem = staged(graph, ModuleGroups(model, no_split=no_split), devices=3)
    rng, leader = np.random.default_rng(0), problem.tables.leader
    plans = [problem.decode(rng.random(problem.num_keys)) for _ in range(10)]
    # Moving one group elsewhere is what parallel branches would allow without the control edges.
    moved = (problem.plan_from_placement(1 * (leader == group)) for group in problem.free_ops)
    valid = [plan for plan in moved if problem.is_valid(plan)]
    assert len(valid) == 2
    counts = {len(to_pipeline_split(problem, plan, model).devices) for plan in (*plans, *valid)}
    assert 3 in counts


@pytest.mark.filterwarnings("ignore:later stages read")
@pytest.mark.parametrize(
    ("name", "how"),
    [("branched", "split_spec"), ("masked", "split_policy"), ("irregular", "split_policy")],
)
def test_each_stage_holds_the_weights_that_the_plan_gives_its_device(name, how):
    model, inputs, graph = imported(name)
    problem = staged(graph, ModuleGroups(model), devices=3, pins={graph.ops[-1].id: 2})
    plan = solve(problem, "auto", budget=100).solution
    split, planned = to_pipeline_split(problem, plan, model), plan.device_map()
    pipe = pipeline(copy.deepcopy(model), inputs, **{how: getattr(split, how)})
    assert pipe.num_stages == len(split.devices) > 1
    for stage, device in enumerate(split.devices):
        held = dict(pipe.get_stage_module(stage).named_parameters())
        own = held.keys() & planned.keys() - split.shared_weights.keys()
        assert {planned[key] for key in own} == {device}
    torch.testing.assert_close(pipe(*inputs)[0], model(*inputs))


def test_tied_weights_are_held_by_both_stages_and_never_sent():
    model, _, graph = imported("tied")
    problem = staged(graph, ModuleGroups(model), pins={"layers.0.*": 0, "layers.1.*": 1})
    outcome = problem.confirm([problem.evaluate(problem.greedy_plan())])
    split = to_pipeline_split(problem, outcome.solution, model)
    shared = {"embed.weight": ((0, "embed.weight"), (1, "head.weight"))}
    assert split == PipelineSplit({"layers.1": "BEGINNING"}, (0, 1), shared)
    assert (
        outcome.details["bytes_sent"] == 2 * ROWS * 5 * WIDTH * 4
    )  # An activation and a gradient.
    parameters = dict(model.named_parameters(remove_duplicate=False)).values()
    held = sum(op.persistent_memory for op in problem.graph.ops)
    assert held == sum(each.nbytes for each in parameters)


@pytest.mark.parametrize(
    ("name", "devices"),
    [
        ("tied", 2),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [("gpt2", 4), ("bert", 2), ("t5", 2), ("t5", 4)]
        ),
    ],
)
@pytest.mark.parametrize("knows_model", [True, False])
def test_the_named_copies_of_a_shared_weight_hold_all_of_its_gradient(name, devices, knows_model):
    model, inputs, graph = imported(name)
    given = model if knows_model else None
    problem = staged(graph, ModuleGroups(given), devices=devices)
    split = to_pipeline_split(problem, problem.greedy_plan(), given)
    pipe = pipeline(copy.deepcopy(model), inputs, split_policy=split.split_policy)
    pipe.split_gm.graph.set_codegen(torch.fx.graph.CodeGen())
    output = torch.fx.Interpreter(pipe.split_gm).run(*inputs)[0]  # `pipe` detaches the stages.
    output.square().sum().backward()
    assert split.shared_weights
    for key, copies in split.shared_weights.items():
        held = {pipe.get_stage_module(stage).get_parameter(own) for stage, own in copies}
        [expected] = torch.autograd.grad(model(*inputs).square().sum(), model.get_parameter(key))
        torch.testing.assert_close(sum(each.grad for each in held), expected, rtol=1e-4, atol=1e-4)


class Activated(nn.Module):
    """The parent applies an activation, and one module is called before every layer."""

    def __init__(self):
        super().__init__()
        self.layers, self.act = nn.ModuleList(nn.Linear(4, 4) for _ in range(3)), nn.Tanh()

    def forward(self, x):
        for layer in self.layers:
            x = layer(self.act(x)).sigmoid()
        return x


def test_a_backward_op_between_modules_is_in_the_stage_of_its_forward_op():
    model = Activated()
    graph = from_torch(model, torch.ones(2, 4), backward=True)
    problem = staged(
        graph, ModuleGroups(model), devices=3, pins={f"layers.{n}.*": n for n in range(3)}
    )
    devices = problem.greedy_plan().device_map()
    for kernel in ("sigmoid", "tanh"):
        forward = [devices[op] for op in devices if kernel in op and "backward" not in op]
        backward = [devices[op] for op in devices if f"{kernel}_backward" in op]
        assert backward == forward[::-1][: len(backward)]
        assert len(set(forward)) > 1


@pytest.mark.parametrize(
    ("name", "on_second_device", "cause"),
    [
        ("branched", ("branches.1",), "returns to device 0 for 'branches.2.0.norm"),
        ("branched", ("head.weight",), "the weight 'head.weight' is on device 1"),
        ("branched", ("head.backward",), "autograd runs each backward op"),
        ("masked", ("layers.3.add",), "starts between 'layers.3.mul' and 'layers.3.add'"),
    ],
)
def test_a_plan_that_is_not_a_pipeline_is_refused_with_the_cause(name, on_second_device, cause):
    model, _, graph = imported(name)
    problem = GraphProblem(graph)
    plan = placed(problem, lambda op: op.startswith(on_second_device))
    with pytest.raises(InputError, match=f"{cause}.*contiguous"):
        to_pipeline_split(problem, plan, model)


def test_a_stage_can_start_at_the_end_of_a_module():
    model, _, graph = imported("tied")
    problem = GraphProblem(graph)
    plan = placed(problem, lambda op: not op.startswith(("layers.2.add", "head")))
    split = to_pipeline_split(problem, plan, model)
    assert (split.points, split.devices) == ({"layers.2.down": "END"}, (1, 0))


def test_a_module_that_is_called_twice_in_a_row_is_not_a_split_point():
    model, _, graph = imported("irregular")
    problem = staged(graph, ModuleGroups(model, depth=1), devices=20)
    split = to_pipeline_split(problem, problem.greedy_plan(), model)
    assert split.points
    assert not {"twice", "act", "shared", "alias"} & split.points.keys()


def test_split_spec_warns_of_an_input_that_a_later_stage_reads():
    model, _, graph = imported("masked")
    problem = staged(graph, ModuleGroups(model))
    split = to_pipeline_split(problem, problem.greedy_plan(), model)
    with pytest.warns(UserWarning, match="later stages read 'mask'.*split_policy"):
        assert list(split.split_spec) == ["layers.2"]


@pytest.mark.parametrize(("name", "relayed"), [("gated", ("x",)), ("masked", ("x", "mask", "cos"))])
def test_only_a_floating_point_tensor_is_relayed_for_having_several_receivers(name, relayed):
    model, _, graph = imported(name)
    problem = GraphProblem(graph, devices=3)
    stages = {"layers.0": 1, "layers.1": 1, "layers.2": 2, "layers.3": 2}
    plan = placed(problem, lambda op: stages.get(op[:8], 0))
    assert to_pipeline_split(problem, plan, model).relayed == relayed


def test_a_saved_split_is_plain_json(tmp_path):
    PipelineSplit({"a.1": "END"}, (1, 0)).save(tmp_path / "split.json")
    expected = {"points": {"a.1": "END"}, "devices": [1, 0], "shared_weights": {}, "relayed": []}
    assert json.loads((tmp_path / "split.json").read_text()) == expected


def test_split_policy_names_a_module_that_the_model_lacks():
    policy = PipelineSplit({"layers.9": "BEGINNING"}, (0, 1)).split_policy
    with pytest.raises(InputError, match=r"doesn't call the module 'layers\.9'"):
        pipeline(nn.Linear(2, 2), (torch.ones(1, 2),), split_policy=policy)
