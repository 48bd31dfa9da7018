"""Argument validation for the functions of `rules` and `episode`, when Python calls them."""

from collections.abc import Mapping
from operator import index
from typing import Any

from regal_env._jit.decorators import F, building_block
from regal_env.core.errors import InputError, pluralize

_PER_DEVICE = ("clock", "finish", "incoming")
_INDEX_KINDS = {"op": "op", "tensor": "tensor"} | dict.fromkeys(
    ("device", "source", "target"), "device"
)


def checked(function: F) -> F:
    """Compile a function, and validate its arguments by name whenever it is called from Python.

    Args:
        function: A function whose `op`, `tensor`, `device`, `source` and `target` arguments must be
            in range for its `tables`, and whose `machine`, `episode`, `clock`, `finish` and
            `incoming` arguments must have matching shapes.

    Returns:
        A function that numba code calls without checks, and Python calls with them.
    """
    return building_block(function, _check)


def _check(arguments: Mapping[str, Any]) -> None:
    if "tables" not in arguments:
        if machine := arguments.get("machine"):
            machine.check_shapes(len(machine.placement), len(machine.clock))
        return
    (ops, devices), tensors = arguments["tables"].cost.shape, len(arguments["tables"].size)
    counts = {"op": ops, "tensor": tensors, "device": devices}
    for name, value in arguments.items():
        if (kind := _INDEX_KINDS.get(name)) and not 0 <= index(value) < counts[kind]:
            raise InputError(
                f"{name} {value} is out of range: the problem has {pluralize(counts[kind], kind)}, "
                "numbered from 0"
            )
        if name == "machine":
            value.check_shapes(ops, devices)
            value.check_transfers(arguments["tables"])
        elif name == "episode":
            value.check_shapes(ops, tensors, devices)
            value.machine.check_transfers(arguments["tables"])
        elif name in _PER_DEVICE and value.shape != (devices,):
            raise InputError(f"{name} must have the shape ({devices},), not {value.shape}")
