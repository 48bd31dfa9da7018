"""The side effects of ATen calls: in-place writes and the use of random numbers."""

from collections.abc import Hashable, Iterable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

# These update their running statistics, although their schemas declare no mutation.
_UPDATING_STATISTICS = (
    "aten::native_batch_norm",
    "aten::cudnn_batch_norm",
    "aten::miopen_batch_norm",
    "aten::batch_norm_update_stats",
    "aten::batch_norm_gather_stats",
    "aten::batch_norm_gather_stats_with_counts",
)
# An op that PyTorch tags as random uses no random numbers if one of these is zero or false.
_ENABLING_RANDOMNESS = ("dropout", "dropout_p", "train", "training")


def tensors_in(tree: Any) -> list[torch.Tensor]:
    """Return the tensors in a pytree, in order."""
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def named_arguments(func: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    """Return a call's arguments by their names in the op's schema, with the defaults filled in."""
    return {
        each.name: args[index] if index < len(args) else kwargs.get(each.name, each.default_value)
        for index, each in enumerate(func._schema.arguments)
    }


def written_in_place(func: Any, arguments: dict[str, Any]) -> list[torch.Tensor]:
    """Return the tensors among a call's arguments that the call modifies."""
    names = [a.name for a in func._schema.arguments if a.alias_info and a.alias_info.is_write]
    if func._schema.name in _UPDATING_STATISTICS and arguments.get("training", True):
        names += ["running_mean", "running_var"]
    return tensors_in([arguments[name] for name in names])


def is_random(func: Any, arguments: dict[str, Any]) -> bool:
    """Return whether a call advances the random number generator."""
    return (
        torch.Tag.nondeterministic_seeded in func.tags
        and "backward" not in func._schema.name  # It reuses the forward op's saved seed.
        and all(arguments.get(name) != 0 for name in _ENABLING_RANDOMNESS)
    )


class HazardTracker:
    """A record of the ops that read and write each storage, used to find data hazards."""

    def __init__(self) -> None:
        self._last_writer: dict[Hashable, int] = {}
        self._readers: dict[Hashable, list[int]] = {}

    def copy(self) -> "HazardTracker":
        """Return an independent tracker with the same history."""
        other = HazardTracker()
        other._last_writer = dict(self._last_writer)
        other._readers = {storage: list(ops) for storage, ops in self._readers.items()}
        return other

    def access(self, op: int, read: Iterable[Hashable], written: Iterable[Hashable]) -> list[int]:
        """Record an op's accesses.

        Args:
            op: The op's id. Ops are recorded in program order.
            read: The storages that it reads.
            written: The storages that it writes.

        Returns:
            The earlier ops with which it has a read-after-write, write-after-read or
            write-after-write dependency.
        """
        read, written = list(read), list(written)
        earlier = [self._last_writer[each] for each in read + written if each in self._last_writer]
        for storage in written:
            earlier += self._readers.pop(storage, [])
            self._last_writer[storage] = op
        for storage in set(read).difference(written):
            self._readers.setdefault(storage, []).append(op)
        return earlier
