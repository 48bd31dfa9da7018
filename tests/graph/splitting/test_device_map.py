"""Module-level device maps, checked against accelerate's own hooks and checks."""

import copy
from functools import cache

import numpy as np
import pytest
import torch
from torch import nn
from torch._subclasses import FakeTensorMode

from regal_env import GraphProblem, InputError, ModuleGroups, Plan, from_torch, to_device_map
from tests.graph.splitting.models import FAMILIES, NAMES, example, tiny

accelerate = pytest.importorskip("accelerate")
pytestmark = pytest.mark.filterwarnings("ignore:The following device_map keys")


@cache
def imported(name):
    model, inputs = example(name)
    return model, from_torch(model, inputs, backward=True)


def placed(problem, device_of):
    return problem.plan_from_placement([int(device_of(op.name)) for op in problem.graph.ops])


def keys_of(device_map, name):
    return [key for key in device_map if not key or f"{name}.".startswith(f"{key}.")]


@pytest.fixture
def run_on_fake_gpus(monkeypatch):
    """Run a model under accelerate's hooks, on fake tensors, which refuse to mix devices."""

    def move(module, name, device, **_):  # accelerate's own function rejects fake tensors.
        owner, _, key = name.rpartition(".")
        owner = module.get_submodule(owner)
        tensors = owner._buffers if key in owner._buffers else owner._parameters
        moved = tensors[key].to(device)
        tensors[key] = moved if key in owner._buffers else nn.Parameter(moved)

    monkeypatch.setattr(accelerate.hooks, "set_module_tensor_to_device", move)
    monkeypatch.setattr(accelerate.big_modeling, "check_cuda_p2p_ib_support", lambda: True)
    # This initializer reads its tensor's values.
    monkeypatch.setattr(nn.init, "_no_grad_trunc_normal_", lambda tensor, *_, **__: tensor)

    def run(name, device_map):
        with FakeTensorMode(), torch.no_grad():
            model, inputs = example(name)
            devices = {key: f"lazy:{device}" for key, device in device_map.items()}
            hooked = {"main_device": min(devices.values()), "force_hooks": True}
            accelerate.dispatch_model(model, devices, **hooked)(*inputs)

    return run


@pytest.mark.filterwarnings("ignore:Accessing the data pointer")
@pytest.mark.parametrize(
    "name", [*NAMES, *(pytest.param(name, marks=pytest.mark.slow) for name in FAMILIES)]
)
@pytest.mark.parametrize("no_split", [None, []])
def test_every_plan_under_module_groups_runs_under_accelerate(name, no_split, run_on_fake_gpus):
    model, graph = imported(name)
    problem = GraphProblem(graph, devices=3, groups=ModuleGroups(model, no_split=no_split))
    rng, used = np.random.default_rng(0), set()
    for _ in range(4):
        plan = problem.decode(rng.random(problem.num_keys))
        device_map, planned = to_device_map(problem, plan, model), plan.device_map()
        accelerate.utils.check_device_map(model, device_map)
        for tensor, _ in (*model.named_parameters(remove_duplicate=False), *model.named_buffers()):
            [key] = keys_of(device_map, tensor)
            assert planned.get(tensor, device_map[key]) == device_map[key]
        run_on_fake_gpus(name, device_map)
        used.add(len(set(device_map.values())))
    assert max(used) > 1


@pytest.mark.filterwarnings("ignore:Accessing the data pointer")
def test_a_map_that_accelerate_fails_on_is_refused(run_on_fake_gpus):
    model, graph = imported("branched")
    with pytest.raises(RuntimeError, match=r"lazy:0.*lazy:1|lazy:1.*lazy:0"):
        run_on_fake_gpus(
            "branched", {"stem": 0, "head": 0} | {f"branches.{at}": at % 2 for at in range(3)}
        )
    problem = GraphProblem(graph)
    with pytest.raises(
        InputError, match=r"'cat' on device 0 reads 'branches.1.1.add'.*ModuleGroups"
    ):
        to_device_map(problem, placed(problem, lambda op: op.startswith("branches.1")), model)


def test_the_map_names_the_largest_modules_and_the_given_devices():
    model, graph = imported("tied")
    problem = GraphProblem(graph, devices=3, cpus=1)
    plan = placed(problem, lambda op: 2 * op.startswith("layers"))
    assert to_device_map(problem, plan, model) == {"embed": 0, "layers": "cpu", "head": 0}
    assert to_device_map(problem, plan, devices=[5, 6, 7]) == {"embed": 5, "layers": 7, "head": 5}
    assert to_device_map(problem, placed(problem, lambda op: 1), model) == {"": 1}


@pytest.mark.parametrize(
    ("on_second_device", "cause"),
    [
        ("head", "'embed.weight' is on device 0 and 'head.mm' reads it on device 1.*tied"),
        ("layers.1.up.weight", "the weight 'layers.1.up.weight' is on device 1"),
        ("layers.1.up.backward", "autograd runs each backward op where its forward op ran"),
    ],
)
def test_a_plan_that_accelerate_cannot_follow_is_refused_with_the_cause(on_second_device, cause):
    model, graph = imported("tied")
    problem = GraphProblem(graph)
    with pytest.raises(InputError, match=f"{cause}.*ModuleGroups"):
        to_device_map(problem, placed(problem, lambda op: op.startswith(on_second_device)), model)


def test_a_declared_class_is_never_split():
    model, graph = imported("masked")
    model = copy.copy(model)
    model._no_split_modules = ["Residual"]
    problem = GraphProblem(graph)
    with pytest.raises(InputError, match=r"splits the module 'layers\.2'"):
        to_device_map(problem, placed(problem, lambda op: op.startswith("layers.2.up")), model)
    assert len(GraphProblem(graph, groups=ModuleGroups(model, no_split=[])).free_ops) == 4


@pytest.mark.filterwarnings("ignore:Accessing the data pointer")
def test_a_model_that_declares_classes_is_not_assumed_to_move_tensors(run_on_fake_gpus):
    model, graph = imported("tied")
    model = copy.copy(model)
    model._no_split_modules = ["Linear"]
    problem = GraphProblem(graph)
    with pytest.raises(InputError, match=r"'layers\.1\.add' on device 0 reads 'layers\.1\.down"):
        to_device_map(problem, placed(problem, lambda op: op.startswith("layers.1.down")), model)
    pins = {f"layers.{at}.down.*": at for at in range(3)}
    problem = GraphProblem(graph, devices=3, groups=ModuleGroups(model), pins=pins)
    run_on_fake_gpus("tied", to_device_map(problem, problem.greedy_plan(), model))


class Stack(nn.Module):
    """It adds its own embedding to the one that it is given, as a decoder does."""

    def __init__(self):
        super().__init__()
        self.positions = nn.Embedding(4, 4)
        self.layers = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))

    def forward(self, x):
        return self.layers(x + self.positions(torch.arange(4)))


def test_a_stack_of_layers_is_not_mistaken_for_a_residual_block():
    model = nn.Sequential(nn.Linear(4, 4), Stack())
    groups, pins = ModuleGroups(model, no_split="1.layers.*"), {"0.*": 0, "1.layers.0.*": 0}
    problem = GraphProblem(
        from_torch(model, torch.ones(4, 4)), groups=groups, pins=pins | {"1.layers.1.*": 1}
    )
    expected = {"0": 0, "1.positions": 0, "1.layers.0": 0, "1.layers.1": 1}
    assert to_device_map(problem, problem.greedy_plan(), model) == expected


def test_bad_arguments_are_refused():
    model, graph = imported("tied")
    problem = GraphProblem(graph)
    plan = placed(problem, lambda op: 0)
    for arguments, keywords, cause in [
        ((problem, plan), {"devices": [0]}, "has 2 devices"),
        ((problem, plan), {"devices": "01"}, "has 2 devices"),
        ((graph, plan), {}, "takes a GraphProblem and a Plan"),
        ((problem, plan, "gpt2"), {}, "torch.nn.Module, not str"),
        ((problem, plan, nn.Linear(1, 1)), {}, "Pass the model that the graph was imported from"),
        ((problem, Plan(plan.steps[:-1]), model), {}, "invalid plan"),
        ((problem, Plan((*plan.steps, plan.steps[-1]))), {}, "without recompute"),
    ]:
        with pytest.raises(InputError, match=cause):
            to_device_map(*arguments, **keywords)


@pytest.mark.slow
def test_transformers_loads_and_runs_a_model_with_the_map(tmp_path):
    pytest.importorskip("transformers")
    model, tokens = tiny("llama"), torch.arange(12).view(2, 6)
    model.save_pretrained(tmp_path / "model")
    with torch.device("meta"):
        empty = tiny("llama")
    graph = from_torch(empty, tokens.to("meta"), {"use_cache": False})
    pins = {"model.embed_tokens.*": 0, "model.layers.[01].*": 0, "model.layers.[23].*": 1}
    problem = GraphProblem(graph, groups=ModuleGroups(empty), pins=pins)
    # Without a GPU, only the disk makes accelerate treat two parts differently.
    device_map = to_device_map(problem, problem.greedy_plan(), empty, devices=["cpu", "disk"])
    loaded = type(model).from_pretrained(
        tmp_path / "model", device_map=device_map, offload_folder=tmp_path / "offload"
    )
    offloaded = [layer.mlp.up_proj.weight.is_meta for layer in loaded.model.layers]
    assert offloaded == [False, False, True, True]
    torch.testing.assert_close(loaded(tokens).logits, model(tokens).logits)
