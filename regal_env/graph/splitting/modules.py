"""The module hierarchy of an imported PyTorch model, recovered from the names of its ops.

`from_torch` names a weight by its qualified name, a forward op `<module>.<kernel>` and a backward
op `<module>.backward.<kernel>`, and it lists ops in execution order. A saved graph therefore needs
no model. The model adds classes, aliases, and tensors that no op reads.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from itertools import accumulate, chain, groupby
from typing import TYPE_CHECKING

from regal_env.core.errors import InputError
from regal_env.graph.graph import Graph

if TYPE_CHECKING:
    import torch

_KEEP = re.compile(r"\.keep(_\d+)?$")


def parent_of(path: str) -> str:
    """Return the path of the module that holds a module, a tensor or an op."""
    return path.rpartition(".")[0]


def prefixes(path: str) -> Iterator[str]:
    """Yield the paths from the outermost submodule down to `path`. The root, `""`, isn't one."""
    return accumulate(path.split(".") if path else (), lambda outer, name: f"{outer}.{name}")


def check_model(model: object) -> None:
    """Raise an `InputError` unless `model` is a PyTorch module or None."""
    if model is not None and not hasattr(model, "named_modules"):
        raise InputError(f"model is a torch.nn.Module, not {type(model).__name__}")


class ModuleTree:
    """The ops of a graph by module and by role. Ops are indices into `Graph.ops`.

    Attributes:
        graph: The graph.
        modules: The model's modules under each of their paths. It is empty without a model.
        scope: `[op]` The path of the innermost module that runs the op or holds the weight.
        producers: `[op]` The ops whose outputs the op reads.
        weights: The parameters, buffers and constants.
        inputs: The model's inputs.
        forward: The forward ops that compute something, in execution order.
        backward: The backward ops, in execution order.
        keeps: The ops that only keep some of their producer's outputs in memory.
        readers: The forward ops that read each weight and each input.
        called: The modules that run a forward op of their own.
    """

    def __init__(self, graph: Graph, model: "torch.nn.Module | None") -> None:
        check_model(model)
        self.graph, self._model = graph, model
        self.modules: dict[str, torch.nn.Module] = (
            {} if model is None else dict(model.named_modules(remove_duplicate=False))
        )
        self.scope = [parent_of(op.name) for op in graph.ops]
        self.producers = [[graph.index_of[each] for each, _ in op.inputs] for op in graph.ops]
        self.weights: list[int] = []
        self.inputs: list[int] = []
        self.forward: list[int] = []
        self.backward: list[int] = []
        self.keeps: list[int] = []
        for index in graph.program_order:
            self._role_of(index).append(index)
        for index in self.backward:
            self.scope[index] = self.scope[index].removesuffix("backward").removesuffix(".")
        self.readers: dict[int, list[int]] = {op: [] for op in (*self.weights, *self.inputs)}
        for index in self.forward:
            for source in self.readers.keys() & self.producers[index]:
                self.readers[source].append(index)
        self.called = {self.scope[op] for op in self.forward} - {""}
        self._parents = {outer for path in self.called for outer in prefixes(parent_of(path))}
        self._check_names()

    def _role_of(self, index: int) -> list[int]:
        op = self.graph.ops[index]
        if not any(op.costs) and not op.inputs:
            return self.weights if op.persistent_memory > 0 or "." in op.name else self.inputs
        if not any(op.costs) and _KEEP.search(op.name):
            return self.keeps
        return self.backward if self.graph.is_backward[index] else self.forward

    def _check_names(self) -> None:
        name = self.graph.name or "the graph"
        if not self.called or any("/" in path for path in self.called):
            raise InputError(
                f"the ops of {name} aren't named after submodules, as in 'encoder.linear.addmm'. "
                "Modules are known only for a model with submodules that from_torch imported"
            )
        if self.modules and (missing := sorted(self.called - self.modules.keys())):
            raise InputError(
                f"{name} has ops of the module {missing[0]!r}, which {type(self._model).__name__} "
                "doesn't have. Pass the model that the graph was imported from"
            )

    def is_leaf(self, path: str) -> bool:
        """Return whether no submodule of this module runs a forward op."""
        return bool(path) and path not in self._parents

    @cached_property
    def positions(self) -> Mapping[str, list[int]]:
        """For each module that runs any, the positions in `forward` of all the ops inside it."""
        found = defaultdict(list)
        for position, op in enumerate(self.forward):
            for path in prefixes(self.scope[op]):
                found[path].append(position)
        return dict(found)

    @cached_property
    def declared(self) -> set[str]:
        """The modules whose classes are listed in a `_no_split_modules` attribute of the model."""
        listed = (getattr(each, "_no_split_modules", None) or () for each in self.modules.values())
        classes = set(chain.from_iterable(listed))
        return {path for path, each in self.modules.items() if type(each).__name__ in classes}

    @cached_property
    def tensors(self) -> Mapping[str, int | None]:
        """Every name of every parameter and buffer, with its op, or None if the graph lacks it."""
        by_name = {self.graph.ops[op].name: op for op in self.weights}
        if self._model is None:  # Constants that `forward` creates aren't attributes of the model.
            return {name: op for name, op in by_name.items() if "lifted_tensor" not in name}
        named = [
            *self._model.named_parameters(remove_duplicate=False),
            *self._model.named_buffers(remove_duplicate=False),
        ]
        by_tensor = {id(tensor): by_name[name] for name, tensor in named if name in by_name}
        return {name: by_tensor.get(id(tensor)) for name, tensor in named}

    @cached_property
    def stateful(self) -> set[str]:
        """The modules that hold a parameter or a buffer, or whose forward ops read one."""
        weights = set(self.tensors.values())
        users = (op for op in self.weights if op in weights for op in self.readers[op])
        paths = chain(map(parent_of, self.tensors), (self.scope[op] for op in users))
        return {outer for path in paths for outer in prefixes(path)}

    def indivisible(self, path: str) -> str | None:
        """Return the outermost declared module or leaf with weights that contains a module."""
        for outer in prefixes(path):
            if outer in self.declared or (self.is_leaf(outer) and outer in self.stateful):
                return outer
        return None

    def block(self, path: str, whole: Collection[str]) -> str | None:
        """Return the outermost module around a module that is in `whole` or is a leaf."""
        return next((at for at in prefixes(path) if at in whole or self.is_leaf(at)), None)

    def match_backward(self, block: Mapping[int, str | None]) -> dict[int, int]:
        """Find a forward op of the call that each backward op differentiates.

        Autograd visits the calls in reverse order, which tells apart the calls of one module.

        Args:
            block: The module that is kept whole around each op, or None for an op between those.

        Returns:
            A forward op for each backward op.
        """
        calls: dict[str | None, list[list[int]]] = defaultdict(list)
        for path, run in groupby(range(len(self.forward)), lambda at: block[self.forward[at]]):
            calls[path].append(list(run))
        match: dict[int, int] = {}
        pending: list[int] = []
        current = [len(self.forward)]

        def match_pending(last: int) -> None:
            """Match the ops that lie between the call that ends at `last` and the current call."""
            between = self.forward[last + 1 : current[0]]
            by_scope = {self.scope[op]: op for op in between if block[op] is None}
            for op in pending:
                match[op] = by_scope.get(self.scope[op], self.forward[max(last, 0)])
            pending.clear()

        for op in self.backward:
            if block[op] is None or block[op] not in calls:
                pending.append(op)
                continue
            runs = calls[block[op]]
            # An op between the calls can't belong to one of them, so it also ends the current call.
            latest = current[0] - bool(pending)
            call = next((run for run in reversed(runs) if run[0] <= latest), runs[0])
            match_pending(call[-1])
            match[op], current = self.forward[call[0]], call
        match_pending(-1)
        return match
