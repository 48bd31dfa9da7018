"""The places in a forward pass at which `torch.distributed.pipelining` can start a new stage.

A split point is the beginning or the end of a module, and it takes effect in every call of that
module. Only a module that is called exactly once can therefore mark a boundary between two stages.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal

from regal_env.graph.splitting.modules import ModuleTree

Side = Literal["BEGINNING", "END"]


def choose_split_points(
    tree: ModuleTree, boundaries: Iterable[Iterable[int]]
) -> dict[int, tuple[str, Side]]:
    """Choose a different module to mark each boundary between stages.

    Args:
        tree: The model's modules.
        boundaries: For each boundary, in execution order, the positions in `tree.forward` at which
            the later stage may start, best first.

    Returns:
        The chosen positions in increasing order, each with its module and side. A boundary that no
        module can mark is left out.
    """
    starting, ending = defaultdict(list), defaultdict(list)
    for path in sorted(_called_once(tree), key=len):
        starting[tree.positions[path][0]].append(path)
        ending[tree.positions[path][-1] + 1].append(path)
    points: dict[int, tuple[str, Side]] = {}
    ended: set[str] = set()
    # A split_spec has one entry per module. In reverse order, a beginning never takes a module that
    # another boundary needs.
    for positions in reversed(list(boundaries)):
        for position in positions:
            if free := [path for path in starting[position] if path not in ended]:
                points[position] = free[0], "BEGINNING"
                break
            if ending[position]:
                points[position] = ending[position][0], "END"
                ended.add(ending[position][0])
                break
    return dict(sorted(points.items()))


def _called_once(tree: ModuleTree) -> Iterator[str]:
    """Yield the modules whose ops show no sign of a second call.

    A module without ops of its own may be a list that is never called at all, unless it is a
    declared block. Without the model, one without weights may be an alias of another module.
    """
    aliases = Counter(map(id, tree.modules.values()))
    for path in (tree.called | tree.declared) & tree.positions.keys():
        positions = tree.positions[path]
        ops = [tree.forward[position] for position in positions]
        read = {producer for op in ops for producer in tree.producers[op]}
        uses = [len(tree.readers[op]) for op in read if op in tree.readers and _is_weight(tree, op)]
        may_be_alias = aliases[id(tree.modules[path])] > 1 if tree.modules else not uses
        if not (
            may_be_alias
            or positions[-1] - positions[0] >= len(positions)
            or min(uses, default=1) > 1
            or _repeats([re.sub(r"_\d+$", "", tree.graph.ops[op].name) for op in ops])
        ):
            yield path


def _is_weight(tree: ModuleTree, op: int) -> bool:
    return tree.graph.ops[op].persistent_memory > 0


def _repeats(names: list[str]) -> bool:
    """Return whether a list consists of several copies of a shorter one."""
    periods = (size for size in range(1, len(names) // 2 + 1) if len(names) % size == 0)
    return any(names[period:] == names[:-period] for period in periods)
