"""The flags with which `train` and `collect` set an environment's arguments."""

from pathlib import Path
from typing import Annotated, Any, NamedTuple

from typer import Option

from regal_env.cli import flags, graph_flags
from regal_env.cli.hardware_flags import HardwareFlags, hardware_flags


class EnvFlags(NamedTuple):
    """An environment's task, its split and its other arguments, and the `--hardware` file."""

    task: str | None
    split: str | None
    options: dict[str, Any]
    hardware_file: Path | None


@flags.flag_groups(
    objective_settings=graph_flags.objective_flags,
    hardware=hardware_flags,
    constraints=graph_flags.constraint_flags,
)
def env_flags(
    *,
    task: Annotated[
        str | None,
        Option(help="A task from `regal-env list`, which sets the graphs and the hardware."),
    ] = None,
    split: Annotated[str | None, Option(help="The split of the graphs. [default: train]")] = None,
    graphs: Annotated[
        str | None, Option(help="A suite, a graph file or a folder. [default: the environment's]")
    ] = None,
    objective_settings: dict[str, Any],
    hardware: HardwareFlags,
    constraints: dict[str, Any],
    size: flags.Size = None,
    device: flags.Device = None,
    replay: Annotated[
        list[str] | None,
        Option(metavar="RECORDING", help="A recording of a kernel's times. Repeatable."),
    ] = None,
    env_option: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="Any other argument of the environment. Repeatable."),
    ] = None,
) -> EnvFlags:
    """Return the arguments of the environment that the user set."""
    options = flags.parse_options(env_option) | hardware.keywords() | constraints
    options |= objective_settings | flags.given(
        graphs=graphs, size=flags.parse_size(size), device=device, recordings=replay
    )
    return EnvFlags(task, split, options, hardware.file)
