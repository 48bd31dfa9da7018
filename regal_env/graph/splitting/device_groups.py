"""The grouping under which every plan is one that accelerate can follow.

accelerate moves the inputs of each module in a device map to that module's device, and nothing
else. An op that a parent runs between its children therefore runs wherever its inputs are, and
fails if they are on different devices. The model's own code may move them, but a trace on one
device doesn't show that, and `_no_split_modules` doesn't imply it, so no model is assumed to.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace

from regal_env.graph.graph import Graph
from regal_env.graph.splitting.modules import ModuleTree, parent_of, prefixes


def group_for_device_map(tree: ModuleTree, whole: Collection[str]) -> Graph:
    """Return the graph with a group for each set of modules that must share a device.

    Args:
        tree: The model's modules.
        whole: The modules that mustn't be split.

    Returns:
        A graph with the same ops.
    """
    from networkx.utils import UnionFind  # Importing it is slow.

    stacks = {outer for path in whole for outer in prefixes(parent_of(path))}
    # dispatch_model doesn't move a tensor that a split module holds directly.
    holders = {parent_of(name) for name, weight in tree.tensors.items() if weight is not None}
    holders = (holders & tree.positions.keys()) - stacks
    whole = {*whole, *holders, *_residual_modules(tree, whole, stacks)}

    def block_of(path: str) -> str | None:
        """A leaf without weights needs no entry in the map: it runs where its inputs are."""
        found = tree.block(path, whole)
        return found if found in whole or found in tree.stateful else None

    block = {op: block_of(tree.scope[op]) for op in (*tree.weights, *tree.forward, *tree.backward)}
    # The members are ops, the paths of blocks, and "" for the device of the model's inputs.
    sets: UnionFind[int | str] = UnionFind()
    sets.union("", *tree.inputs)
    for op in (*tree.weights, *tree.forward):
        if (path := block[op]) is not None:
            sets.union(op, path)
    for name, weight in tree.tensors.items():
        if weight is not None:
            sets.union(weight, *tree.readers[weight])
            if (path := block_of(parent_of(name)) if "." in name else "") is not None:
                sets.union(weight, path)
    between = [op for op in tree.forward if block[op] is None]
    for op in between:
        sets.union(op, *tree.producers[op])
    for weight in tree.weights:
        sets.union(weight, *tree.readers[weight])

    # What is left, such as a mask that is made from nothing, goes with the op that precedes it.
    blocks = {path for path in block.values() if path is not None}
    previous = dict(zip(tree.forward[1:], tree.forward, strict=False))
    first = next((op for op in tree.forward if block[op] is not None), tree.forward[0])
    placed = {sets[path] for path in ("", *blocks)}
    for op in between:
        if sets[op] not in placed:
            sets.union(op, previous.get(op, first))
            placed.add(sets[op])
    for op, match in tree.match_backward(block).items():
        sets.union(op, match if block[op] is None else block[op] or match)
    for op in tree.keeps:
        sets.union(op, *tree.producers[op])

    graph, groups = tree.graph, defaultdict(list)
    for index, each in enumerate(graph.ops):
        groups[sets[index]].append(each.id)
    # dispatch_model puts the inputs and the root's own tensors on its `main_device`. The user must
    # make that the first device, since the default is an arbitrary one of the map's.
    pins = [(op_id, 0) for op_id in groups.get(sets[""], [])[:1]]
    return replace(
        graph, groups=(*graph.groups, *map(tuple, groups.values())), pins=(*pins, *graph.pins)
    )


def _depends_on_weights(tree: ModuleTree) -> list[bool]:
    """`[op]` Whether the op is a weight or is computed from one, unlike a mask or a label."""
    found = [False] * len(tree.graph.ops)
    for op in tree.weights:
        found[op] = True
    for op in tree.forward:
        found[op] = any(found[each] for each in tree.producers[op])
    return found


def _residual_modules(
    tree: ModuleTree, whole: Collection[str], stacks: Collection[str]
) -> Iterator[str]:
    """Yield the modules that combine an activation that they are given with one of their own.

    Keeping such a module whole gives it an entry in the map, so that its input is moved for it.
    Otherwise a chain of residual blocks would have to be on one device. One of the `stacks`, which
    contain `whole` modules, forms no such chain if it only feeds the result to them, as a decoder
    does with its embeddings.
    """
    learned = _depends_on_weights(tree)
    consumers = defaultdict(list)
    for op in tree.forward:
        for producer in tree.producers[op]:
            consumers[producer].append(op)

    def is_returned(op: int, path: str) -> bool:
        """Whether the result leaves the module without passing through a layer or a weight."""
        pending, seen = [op], {op}
        while pending:
            for each in set(consumers[pending.pop()]) - seen:
                if path not in prefixes(tree.scope[each]):
                    return True
                seen.add(each)
                block = tree.block(tree.scope[each], whole)
                if block not in whole and block not in tree.stateful:
                    pending.append(each)
        return False

    for op in tree.forward:
        path = tree.scope[op]
        computed = [at for at in tree.producers[op] if learned[at] and at not in tree.readers]
        combines = len({path in prefixes(tree.scope[at]) for at in computed}) == 2
        if combines and (path not in stacks or is_returned(op, path)):
            yield path
