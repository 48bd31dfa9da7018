"""The grouping of a trace's calls into ops, so that in-place calls take no memory of their own.

The cost model allocates an op's outputs while its inputs are still in memory, and so can't express
an in-place call. Instead, such a call joins the op that produces the tensor it overwrites, if it is
that tensor's only reader. Any other in-place call is an op of its own, and is modelled as a copy.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import torch

from regal_env.graph.importers.torch.workload import aten_name
from regal_env.runtime.trace import Call, Trace, View

# These calls become in-place where that saves a tensor. Eager PyTorch runs many of them in place
# too, such as the sums of gradients, but not while it is being traced.
_ARITHMETIC = ("add", "sub", "mul", "div")
_SCATTERING = ("index_add", "index_put", "masked_fill", "masked_scatter", "scatter", "scatter_add")
# Joining delays the producer, and so keeps its inputs in memory for longer.
_MAX_DELAY = 4


def fuse_calls(trace: Trace, *, join_branches: bool) -> list[list[Call]]:
    """Return the calls that matter to the step's results, as a list of calls for each op.

    Args:
        trace: The trace. The layouts of values that become in-place results are updated.
        join_branches: Whether a call that reads another op's output may join its producer. That
            makes the producer wait for the other op, which is harmful on several devices.
    """
    results = [view.value for view in (*trace.outputs, *trace.gradients.values())]
    calls = trace.calls_producing(results, with_effects=True)
    readers: dict[int, list[int]] = defaultdict(list)
    for index, call in enumerate(calls):
        for value in call.reads:
            readers[value].append(index)
    for value in results:
        readers[value].append(len(calls))
    modified = trace.modified_externals
    groups: dict[int, list[int]] = {}  # Each group has the position of its last call.
    group_of: dict[int, int] = {}

    def can_join(call: Call, index: int) -> bool:
        if len(call.overwrites) != 1 or call.updates:
            return False
        (target,) = call.overwrites
        if readers[target] != [index] or target not in group_of:
            return False
        members = groups[group_of[target]]
        group, skipped = [calls[at] for at in members], calls[members[-1] + 1 : index]
        produced = {value for each in group for value in each.writes}
        touched = modified.intersection(value for each in group for value in each.reads)
        draws = any(each.generator is not None for each in group)
        is_join = any(each.cost.bytes_moved for each in group) and not all(
            value in produced or value in trace.externals for value in call.reads
        )
        return (
            group[0].in_backward == call.in_backward
            and (join_branches or not is_join)
            and all(at in members or at >= index for value in produced for at in readers[value])
            and not any(touched.intersection(each.reads) for each in skipped)
            and not (draws and any(each.generator is not None for each in (*skipped, call)))
        )

    for index, call in enumerate(calls):
        for variant in _in_place_variants(trace, call):
            ((old, new),) = variant.overwrites.items()
            if index - group_of.get(old, -len(calls)) <= _MAX_DELAY and can_join(variant, index):
                call = calls[index] = variant
                trace.values[new] = trace.values[old]
                break
        earlier = groups.pop(group_of[min(call.overwrites)]) if can_join(call, index) else []
        groups[index] = [*earlier, index]
        group_of.update((value, index) for at in groups[index] for value in calls[at].writes)
    return [[calls[at] for at in members] for members in groups.values()]


def _in_place_variants(trace: Trace, call: Call) -> Iterator[Call]:
    """Yield the equivalent calls that write the result over one of the operands."""
    name = aten_name(call.func)
    if name not in (*_ARITHMETIC, *_SCATTERING) or len(call.results) != 1:
        return
    in_place = getattr(getattr(torch.ops.aten, f"{name}_"), call.func._overloadname, None)
    if in_place is None:
        return
    (new,) = call.results.values()
    result, size = trace.values[new]

    def can_hold_result(operand: object) -> bool:
        return (
            isinstance(operand, View)
            and operand.layout._replace(strides=result.strides) == result
            and operand.layout.has_strides(result.strides)
            and trace.values[operand.value].size == size
        )

    orders = [call.args]
    if name in ("add", "mul") and len(call.args) == 2 and not call.kwargs:
        orders += [call.args[::-1]] * all(map(can_hold_result, call.args))
    for target, *others in orders:
        if can_hold_result(target) and target.value not in replace(call, args=tuple(others)).reads:
            yield replace(
                call,
                func=in_place,
                args=(View(new, target.layout), *others),
                signature=(call.signature, "in place"),
                results={},
                overwrites={target.value: new},
            )
