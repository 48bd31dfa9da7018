"""The grouping under which every contiguous plan is one that pipelining can follow."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import groupby, pairwise

from regal_env.graph.graph import Graph, Op
from regal_env.graph.splitting.modules import ModuleTree
from regal_env.graph.splitting.split_points import choose_split_points


def group_for_stages(tree: ModuleTree, whole: Collection[str]) -> Graph:
    """Return the graph with a group for each segment of the forward pass between split points.

    A control edge joins each segment to the next, so that contiguous stages follow the order of
    execution even if the model has parallel branches.

    Args:
        tree: The model's modules.
        whole: The modules that mustn't be split.

    Returns:
        A graph with the same op ids and names.
    """
    block = {op: tree.block(tree.scope[op], whole) for op in (*tree.forward, *tree.backward)}
    runs = groupby(range(len(tree.forward)), lambda position: block[tree.forward[position]])
    calls = [list(run) for path, run in runs if path is not None]
    gaps = (range(later[0], earlier[-1], -1) for earlier, later in pairwise(calls))
    starts = [0, *choose_split_points(tree, gaps)]

    segment = dict.fromkeys(tree.inputs, 0)
    for number, (start, end) in enumerate(pairwise([*starts, len(tree.forward)])):
        segment |= dict.fromkeys(tree.forward[start:end], number)
    segment |= {op: segment[match] for op, match in tree.match_backward(block).items()}
    for weight in tree.weights:
        segment[weight] = min((segment[op] for op in tree.readers[weight]), default=0)
    for op in tree.keeps:
        segment[op] = segment[tree.producers[op][0]]

    ops = list(tree.graph.ops)
    for earlier, later in pairwise(tree.forward[start] for start in starts):
        if ops[earlier].id not in ops[later].predecessors:
            ops[later] = _after(ops[later], ops[earlier])
    for weight in tree.weights:
        _replicate(tree, weight, segment, ops)
    groups = defaultdict(list)
    for index, each in enumerate(ops):
        groups[segment[index]].append(each.id)
    return replace(
        tree.graph, ops=tuple(ops), groups=(*tree.graph.groups, *map(tuple, groups.values()))
    )


def _after(op: Op, earlier: Op) -> Op:
    return replace(op, control_inputs=(*op.control_inputs, earlier.id))


def _replicate(tree: ModuleTree, weight: int, segment: Mapping[int, int], ops: list[Op]) -> None:
    """Give each segment that reads a weight its own copy and gradient, as `pipeline` does."""
    first_reader = {segment[op]: op for op in reversed(tree.readers[weight])}
    size = ops[weight].persistent_memory
    if len(first_reader) < 2 or ops[weight].transfer_cost is not None:
        return
    ops[weight] = replace(ops[weight], transfer_cost=0.0)  # Its memory is then never sent.
    for number, op in first_reader.items():
        if number != segment[weight]:
            ops[op] = replace(ops[op], persistent_memory=ops[op].persistent_memory + size)
    # Autograd adds up the partial gradients in ops of the weight's size. The last is final.
    sums = [op for op in tree.backward if ops[op].is_final]
    while sums:
        op = sums.pop()
        is_sum = ops[op].name.rpartition(".")[2].partition("_")[0] == "add"
        if not (is_sum and ops[op].output_sizes == (size,) and segment[op] in first_reader):
            continue
        for part in tree.producers[op]:
            sums.append(part)
            inputs = tuple(each for each in ops[op].inputs if each.producer != ops[part].id)
            is_remote = segment[part] != segment[op] and segment[part] in first_reader
            if is_remote and inputs != ops[op].inputs:
                ops[op] = _after(replace(ops[op], inputs=inputs), ops[part])
                ops[part] = replace(ops[part], is_final=True)
