"""Grouping by module, and the choice of the modules that stay whole."""

from collections.abc import Iterable, Iterator
from dataclasses import KW_ONLY, dataclass, field
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from regal_env.core.errors import InputError, did_you_mean, whole_number
from regal_env.graph.constraints import GroupRule
from regal_env.graph.graph import Graph
from regal_env.graph.splitting.device_groups import group_for_device_map
from regal_env.graph.splitting.modules import ModuleTree, check_model, prefixes
from regal_env.graph.splitting.stage_groups import group_for_stages

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class ModuleGroups(GroupRule):
    """Groups that keep the modules of an imported PyTorch model whole. Pass them as `groups=`.

    With `contiguous=True`, every valid plan can then be exported by `to_pipeline_split`, and
    otherwise by `to_device_map`. Each module's weights and backward ops stay with its forward ops.

    The modules that stay whole are the leaves, those of the model's `_no_split_modules`, and those
    that `no_split` and `depth` select. If the last three are all absent, the numbered layers of
    each `ModuleList` and `Sequential` stay whole.

    Attributes:
        model: The module that the graph was imported from. It may be on the meta device. Without
            it, modules are known only by the names of the ops.
        no_split: The modules to keep whole, as classes, class names or glob patterns for paths.
            Classes and their names need `model`. An empty list allows a split between any leaves.
        depth: Keep whole the modules whose paths have this many parts, such as 3 for
            `model.layers.0`.

    Raises:
        InputError: If an argument is invalid.

    Examples:
        >>> from regal_env import ModuleGroups, load_suite
        >>> suite = load_suite("models-v1")
        >>> problem = suite.problem("tinyllama-infer", groups=ModuleGroups())
        >>> devices = problem.greedy_plan().device_map()
        >>> len({devices[name] for name in devices if name.startswith("model.layers.7.")})
        1
    """

    model: "torch.nn.Module | None" = field(default=None, repr=False)
    _: KW_ONLY
    no_split: Iterable[str | type] | str | type | None = None
    depth: int | None = None

    def __post_init__(self) -> None:
        check_model(self.model)
        if self.depth is not None:
            whole_number("depth", self.depth)
        if self.no_split is None:
            return
        is_list = isinstance(self.no_split, Iterable) and not isinstance(self.no_split, str)
        object.__setattr__(
            self, "no_split", tuple(self._selectors) if is_list else (self.no_split,)
        )
        for selector in self._selectors:
            if not isinstance(selector, str | type):
                raise InputError(
                    f"no_split lists classes, class names and patterns, not {selector!r}"
                )

    @property
    def _selectors(self) -> Iterable[str | type]:
        return self.no_split if isinstance(self.no_split, Iterable) else ()

    def apply(self, graph: Graph, *, contiguous: bool) -> Graph:
        """Add the groups to a graph. `GraphProblem` calls this, and the result is its `graph`.

        Args:
            graph: A graph from `from_torch`.
            contiguous: Whether the devices are pipeline stages. If so, control edges keep the
                groups in execution order, and each group that reads a tied weight holds a copy.

        Returns:
            A graph whose ops have the same ids and names.

        Raises:
            InputError: If the ops aren't named after the model's modules, or an entry of `no_split`
                matches none of them.
        """
        tree = ModuleTree(graph, self.model)
        whole = tree.declared.union(*(_matching(tree, each) for each in self._selectors))
        if self.depth is not None:
            whole |= {path for path in tree.positions if path.count(".") + 1 == self.depth}
        elif self.no_split is None and not whole:
            whole = set(_numbered_layers(tree))
        return (group_for_stages if contiguous else group_for_device_map)(tree, whole)


def _matching(tree: ModuleTree, selector: str | type) -> set[str]:
    """Return the paths of the modules that an entry of `no_split` selects."""
    paths = {*tree.positions, *tree.modules} - {""}
    classes = {path: type(module) for path, module in tree.modules.items() if path}
    if isinstance(selector, type):
        found = {path for path, each in classes.items() if issubclass(each, selector)}
    else:
        found = {path for path in paths if fnmatchcase(path, selector)}
        found |= {path for path, each in classes.items() if each.__name__ == selector}
    if found:
        return found
    name = selector if isinstance(selector, str) else selector.__name__
    hint = did_you_mean(name, [*paths, *(each.__name__ for each in classes.values())])
    raise InputError(
        f"no_split has {name!r}, which matches no module of {tree.graph.name or 'the graph'}."
        + hint
        + " A class can be matched only if the model is given." * (not classes)
    )


def _numbered_layers(tree: ModuleTree) -> Iterator[str]:
    """Yield the numbered modules, except those whose ops are all in numbered submodules."""
    for path in tree.called:
        numbered = [outer for outer in prefixes(path) if outer.rpartition(".")[2].isdecimal()]
        yield from numbered[-1:]
