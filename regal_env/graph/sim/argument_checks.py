"""What the functions of `rules` and `episode` check when they are called from Python."""

from collections.abc import Mapping
from operator import index
from typing import TYPE_CHECKING, Any

from regal_env._jit.decorators import F, building_block
from regal_env.core.errors import InputError, counted

if TYPE_CHECKING:
    from regal_env.graph.sim.episode import Episode
    from regal_env.graph.sim.rules import Machine

_PER_DEVICE = ("clock", "finish", "incoming")


def checked(function: F) -> F:
    """Make a building block whose arguments are validated, by name, in a call from Python.

    Args:
        function: its arguments `op`, `tensor` and `device` must be in range for its `tables`, and
            its `machine`, `episode`, `clock`, `finish` and `incoming` must fit them.

    Returns:
        The building block.
    """
    return building_block(function, _check)


def _check(arguments: Mapping[str, Any]) -> None:
    if "tables" not in arguments:
        if machine := arguments.get("machine"):
            _check_machine(machine, len(machine.placement), len(machine.clock))
        return
    (ops, devices), tensors = arguments["tables"].cost.shape, len(arguments["tables"].size)
    counts = {"op": ops, "tensor": tensors, "device": devices}
    for name, value in arguments.items():
        if name in counts and not 0 <= index(value) < counts[name]:
            raise InputError(
                f"{name} {value} is out of range: the problem has {counted(counts[name], name)}, "
                "numbered from 0"
            )
        if name == "machine":
            _check_machine(value, ops, devices)
        elif name == "episode":
            _check_episode(value, ops, tensors, devices)
        elif name in _PER_DEVICE and value.shape != (devices,):
            raise InputError(f"{name} must have the shape ({devices},), not {value.shape}")


def _check_machine(machine: "Machine", ops: int, devices: int) -> None:
    placement, finish, clock, held, most_held, persistent = machine
    if not (
        min(len(placement), len(finish)) >= ops
        and clock.shape == held.shape == most_held.shape == persistent.shape == (devices,)
    ):
        raise InputError(
            f"the machine's arrays don't fit {counted(ops, 'op')} on "
            f"{counted(devices, 'device')}; make it with new_machine(tables)"
        )


def _check_episode(episode: "Episode", ops: int, tensors: int, devices: int) -> None:
    """An episode may have room for more ops and tensors, but not for other devices."""
    lacking, can_run = episode.lacking, episode.can_run
    holds, can_send = episode.holds, episode.can_send
    if not (
        min(len(episode.waiting), len(episode.required), len(lacking), len(can_run)) >= ops
        and min(len(episode.unread), len(holds), len(can_send)) >= tensors
        and lacking.shape[1] == can_run.shape[1] == holds.shape[1] == can_send.shape[1] == devices
    ):
        raise InputError(
            f"the episode's arrays don't fit {counted(ops, 'op')} and {counted(tensors, 'tensor')} "
            f"on {counted(devices, 'device')}; make it with new_episode(tables)"
        )
    _check_machine(episode.machine, ops, devices)
