"""The export of a plan as a module-level `device_map` for accelerate and transformers."""

from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from regal_env.core.errors import InputError, pluralize
from regal_env.graph.plan import Plan
from regal_env.graph.problem import GraphProblem
from regal_env.graph.splitting.modules import ModuleTree, parent_of, prefixes
from regal_env.graph.splitting.placement import (
    check_backward,
    placement_to_export,
    warn_if_reordered,
)

if TYPE_CHECKING:
    import torch

_ADVICE = (
    "Solve the problem with groups=ModuleGroups(model), or --group-by-module, and without "
    "contiguous"
)


def to_device_map(
    problem: GraphProblem,
    plan: Plan,
    model: "torch.nn.Module | None" = None,
    *,
    devices: "Iterable[int | str | torch.device] | None" = None,
) -> dict[str, Any]:
    """Export a plan as a `device_map` for `accelerate.dispatch_model` and `from_pretrained`.

    Every valid plan can be exported if the problem has `groups=ModuleGroups(model)` and isn't
    contiguous. Pass the first of `devices` to `dispatch_model` as its `main_device`. A warning is
    issued if the plan meets its memory limit only by reordering ops, which a map can't express.

    Args:
        problem: A problem whose graph came from `from_torch`.
        plan: A valid plan for it.
        model: The module that the graph was imported from. It may be on the meta device. Without
            it, the map may lack buffers that no op reads, and further names of tied weights.
        devices: What to call each of the problem's devices, such as `[0, 1, "cpu"]`. By default
            they are their indices, and the last `Hardware.cpus` of them are `"cpu"`.

    Returns:
        The device of each of the largest modules that are on one device, and of each tensor that a
        split module holds directly. No key contains another.

    Raises:
        InputError: If accelerate can't follow the plan. The message names the module or the op.

    Examples:
        >>> import torch
        >>> from regal_env import GraphProblem, ModuleGroups, from_torch
        >>> model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Linear(8, 8))
        >>> graph = from_torch(model, torch.ones(1, 8))
        >>> problem = GraphProblem(graph, groups=ModuleGroups(model), pins={"0.*": 0, "1.*": 1})
        >>> to_device_map(problem, problem.greedy_plan(), model, devices=["cuda:2", "cuda:3"])
        {'0': 'cuda:2', '1': 'cuda:3'}
    """
    placement = placement_to_export(problem, plan)
    names = _device_names(problem, devices)
    tree = ModuleTree(problem.graph, model)
    # Each module's devices, with the name of an op or a tensor that is on each one.
    found: dict[str, dict[int, str]] = defaultdict(dict)
    items = [(tree.graph.ops[op].name, op) for op in tree.forward]
    items += [(name, op) for name, op in tree.tensors.items() if op is not None]
    for name, op in items:
        for path in ("", *prefixes(parent_of(name))):
            found[path].setdefault(placement[op], name)
    _check_modules(tree, placement, found)
    _check_ops_between_modules(tree, placement, found)
    check_backward(tree, placement, _ADVICE)
    warn_if_reordered(problem, plan, placement)

    device_map: dict[str, int] = {}
    for name, weight in (*items, *((name, None) for name in tree.tensors)):
        paths = ("", *prefixes(parent_of(name)))
        key = next((path for path in paths if len(found.get(path, ())) < 2), None)
        if key is None and name not in tree.tensors:
            continue  # The op runs wherever its inputs are.
        if key is not None and key in found:
            [device] = found[key]
        else:  # Any device will do for a tensor that the graph lacks, so it is its module's first.
            outer = next(path for path in reversed(paths) if path in found)
            device = next(iter(found[outer])) if weight is None else placement[weight]
        device_map.setdefault(name if key is None else key, device)
    return {key: names[device] for key, device in device_map.items()}


def _device_names(problem: GraphProblem, devices: Iterable[Any] | None) -> list[Any]:
    count, cpus = problem.hardware.devices, problem.hardware.cpus
    if devices is None:
        return [*range(count - cpus), *["cpu"] * cpus]
    names = list(devices) if isinstance(devices, Iterable) and not isinstance(devices, str) else []
    if len(names) != count:
        raise InputError(
            f"the problem has {pluralize(count, 'device')}, so the map needs a list with a name "
            f"for each, such as 0, 'cuda:1' or 'cpu', not {names or devices!r}"
        )
    return names


def _refusal(cause: str) -> InputError:
    return InputError(f"a device map can't express this plan: {cause}. {_ADVICE}")


def _check_modules(
    tree: ModuleTree, placement: list[int], found: dict[str, dict[int, str]]
) -> None:
    """Refuse a plan that sends a weight, or splits a module that accelerate can't split."""
    ops = tree.graph.ops
    for name, weight in tree.tensors.items():
        for op in () if weight is None else tree.readers[weight]:
            if weight is not None and placement[op] != placement[weight]:
                tied = ", as it is for tied weights" * (tree.scope[op] != tree.scope[weight])
                raise _refusal(
                    f"the weight {name!r} is on device {placement[weight]} and {ops[op].name!r} "
                    f"reads it on device {placement[op]}, but one device is needed{tied}"
                )
    for path, devices in found.items():
        if len(devices) > 1 and tree.indivisible(path) == path:
            (one, first), (other, second), *_ = devices.items()
            raise _refusal(
                f"it splits the module {path!r}, with {first!r} on device {one} and {second!r} on "
                f"device {other}"
            )


def _check_ops_between_modules(
    tree: ModuleTree, placement: list[int], found: dict[str, dict[int, str]]
) -> None:
    """Refuse a plan in which a split module's own op reads a tensor from another device."""
    ops = tree.graph.ops
    for op in tree.forward:
        for producer in tree.producers[op] if len(found[tree.scope[op]]) > 1 else ():
            if placement[producer] != placement[op]:
                raise _refusal(
                    f"{ops[op].name!r} on device {placement[op]} reads {ops[producer].name!r} from "
                    f"device {placement[producer]}, but accelerate moves a tensor only when it is "
                    "passed to a module that is entirely on one device"
                )
