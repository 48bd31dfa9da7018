"""The export of a plan as split points for `torch.distributed.pipelining`."""

import json
import re
import warnings
from dataclasses import asdict, dataclass, field
from itertools import pairwise
from typing import TYPE_CHECKING

from regal_env._io.files import PathLike, write_atomic
from regal_env.core.errors import InputError, require_extra
from regal_env.graph.plan import Plan
from regal_env.graph.problem import GraphProblem
from regal_env.graph.splitting.modules import ModuleTree, parent_of, prefixes
from regal_env.graph.splitting.placement import (
    check_backward,
    placement_to_export,
    warn_if_reordered,
)
from regal_env.graph.splitting.split_points import Side, choose_split_points

if TYPE_CHECKING:
    import torch
    from torch.distributed.pipelining import SplitPoint

_ADVICE = (
    "Solve the problem for throughput with contiguous=True and groups=ModuleGroups(model), or "
    "with --contiguous and --group-by-module"
)
_NEVER_FLOATING = re.compile(
    r"(eq|ne|lt|le|gt|ge|all|any|argmax|argmin|isnan|isinf|isin"
    r"|logical_[a-z]+|bitwise_[a-z_]+)(_\d+)?"
)
"""The kernels that give booleans or integers. A graph doesn't record the types of its tensors."""


@dataclass(frozen=True)
class PipelineSplit:
    """The stages of a pipeline, in the terms of `torch.distributed.pipelining`.

    Attributes:
        points: For each stage after the first, the path of a module, and whether the stage starts
            at that module's `"BEGINNING"` or `"END"`.
        devices: The plan's device for each stage, in execution order. Idle devices are left out.
        shared_weights: For each weight that several stages read, its copies, as pairs of a stage
            and the copy's name in that stage's module. In training you must add up their gradients.
        relayed: The ops whose outputs `split_spec` may fail to deliver, and `split_policy` does:
            inputs that a later stage reads and, in training, floating-point tensors that several
            stages receive. A tensor counts as one unless its kernel, such as `le`, rules that out.
    """

    points: dict[str, Side]
    devices: tuple[int, ...]
    shared_weights: dict[str, tuple[tuple[int, str], ...]] = field(default_factory=dict)
    relayed: tuple[str, ...] = ()

    @property
    def split_spec(self) -> "dict[str, SplitPoint]":
        """The `split_spec` argument of `pipeline`. It warns if any tensor must be `relayed`."""
        require_extra("split_spec", "torch", "torch")
        from torch.distributed.pipelining import SplitPoint

        if self.relayed:
            warnings.warn(
                f"later stages read {', '.join(map(repr, self.relayed))}, but a pipeline gives the "
                "inputs only to its first stage, and can't train if it sends a floating-point "
                "tensor to several stages. Pass split_policy=split.split_policy instead of "
                "split_spec",
                stacklevel=2,
            )
        return {path: SplitPoint[side] for path, side in self.points.items()}

    def split_policy(self, traced: "torch.fx.GraphModule") -> "torch.fx.GraphModule":
        """Split a traced model. Pass this method as the `split_policy` argument of `pipeline`.

        The stages are those of `split_spec`, but each one passes on the tensors that later stages
        need, and the model itself isn't modified.

        Args:
            traced: The model as `pipeline` traced it, which is changed in place.

        Returns:
            The same module.

        Raises:
            InputError: If the trace has no call of a module in `points`.
        """
        from regal_env.graph.splitting.fx_split import insert_split_points

        return insert_split_points(traced, self.points)

    def save(self, path: PathLike) -> None:
        """Write the attributes as a JSON object, whose entries are this class's arguments.

        Args:
            path: The file to write.
        """
        write_atomic(path, f"{json.dumps(asdict(self), ensure_ascii=False, indent=1)}\n".encode())


def to_pipeline_split(
    problem: GraphProblem, plan: Plan, model: "torch.nn.Module | None" = None
) -> PipelineSplit:
    """Export a plan as split points for `torch.distributed.pipelining.pipeline`.

    Every valid plan can be exported if the problem has `contiguous=True` and
    `groups=ModuleGroups(model)`. A warning is issued if the plan meets its memory limit only by
    reordering ops, which split points can't express.

    Args:
        problem: A problem whose graph `from_torch` imported from one microbatch.
        plan: A valid plan for it.
        model: The module that the graph was imported from, if `ModuleGroups` was given it.

    Returns:
        The split points, and the device of each stage.

    Raises:
        InputError: If the plan's devices aren't stages that start and end at modules. The message
            names the ops at fault.

    Examples:
        >>> import torch
        >>> from regal_env import GraphProblem, ModuleGroups, from_torch
        >>> model = torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(4)))
        >>> graph = from_torch(model, torch.ones(1, 8))
        >>> problem = GraphProblem(
        ...     graph, objective="throughput", contiguous=True, groups=ModuleGroups(model)
        ... )
        >>> split = to_pipeline_split(problem, problem.greedy_plan(), model)
        >>> split.split_spec, split.devices
        ({'2': <SplitPoint.BEGINNING: 1>}, (0, 1))
    """
    placement = placement_to_export(problem, plan)
    tree = ModuleTree(problem.graph, model)
    names = [tree.graph.ops[op].name for op in tree.forward]
    order = [placement[op] for op in tree.forward]
    starts = [at for at, (one, other) in enumerate(pairwise(order), 1) if one != other]
    devices = [order[0]]
    for start in starts:
        if order[start] in devices:
            raise _refusal(
                f"the model runs {names[start - 1]!r} on device {order[start - 1]} and then "
                f"returns to device {order[start]} for {names[start]!r}, but each stage must be "
                "one uninterrupted part of the forward pass, in the order of execution"
            )
        devices.append(order[start])
    points = choose_split_points(tree, ([start] for start in starts))
    for start in (start for start in starts if start not in points):
        raise _refusal(
            f"a stage starts between {names[start - 1]!r} and {names[start]!r}, which isn't the "
            "beginning or the end of a module that is called only once"
        )
    check_backward(tree, placement, _ADVICE)
    stage_of = {device: stage for stage, device in enumerate(devices)}
    stages = [stage_of.get(device, 0) for device in placement]
    shared = _shared_weights(tree, placement, stages)
    warn_if_reordered(problem, plan, placement)
    return PipelineSplit(dict(points.values()), tuple(devices), shared, _relayed(tree, stages))


def _refusal(cause: str) -> InputError:
    return InputError(f"split points can't express this plan: {cause}. {_ADVICE}")


def _shared_weights(
    tree: ModuleTree, placement: list[int], stages: list[int]
) -> dict[str, tuple[tuple[int, str], ...]]:
    """Return the copies of the weights that several read. Refuse a weight that is only sent."""
    shared = {}
    for weight in tree.weights:
        name, readers = tree.graph.ops[weight].name, tree.readers[weight]
        if readers and all(placement[op] != placement[weight] for op in readers):
            raise _refusal(
                f"the weight {name!r} is on device {placement[weight]} and is read on device "
                f"{placement[readers[0]]}, but a stage holds the weights that it reads"
            )
        if len({stages[op] for op in readers}) > 1 and name in tree.tensors:
            copies = {(stages[op], _name_in_stage(tree, weight, op)) for op in readers}
            shared[name] = tuple(sorted(copies))
    return shared


def _name_in_stage(tree: ModuleTree, weight: int, reader: int) -> str:
    """Return the name by which an op reads a weight: the one in the closest module around it."""
    name, scope = tree.graph.ops[weight].name, tree.scope[reader]
    names = [name, *(each for each, op in tree.tensors.items() if op == weight)]
    if not tree.modules and tree.is_leaf(scope):  # A leaf is taken to hold the weights it reads.
        names.append(f"{scope}.{name.rpartition('.')[2]}")
    around = set(prefixes(scope))
    return max(names, key=lambda each: len(around.intersection(prefixes(parent_of(each)))))


def _relayed(tree: ModuleTree, stages: list[int]) -> tuple[str, ...]:
    ops, targets = tree.graph.ops, dict[tuple[int, int], set[int]]()
    found = [op for op in tree.inputs if any(stages[each] for each in tree.readers[op])]
    for op in tree.forward if tree.backward else ():
        for producer, (_, port) in zip(tree.producers[op], ops[op].inputs, strict=True):
            if producer not in tree.readers and stages[producer] != stages[op]:
                targets.setdefault((producer, port), set()).add(stages[op])
    several = (producer for (producer, _), reading in targets.items() if len(reading) > 1)
    found += [op for op in several if not _NEVER_FLOATING.fullmatch(ops[op].name.split(".")[-1])]
    return tuple(ops[op].name for op in dict.fromkeys(found))
