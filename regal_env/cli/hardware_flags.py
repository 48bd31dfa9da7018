"""The hardware flags of the graph commands, and how they combine with hardware from files."""

import json
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from typer import Option

from regal_env.cli import flags
from regal_env.core.errors import InputError, pluralize, prefix_errors

if TYPE_CHECKING:
    from regal_env.graph.plan import Plan
    from regal_env.graph.problem import GraphProblem


class _Source(NamedTuple):
    """Hardware keywords and the file that they come from, which is None for the flags."""

    file: str | Path | None
    settings: Mapping[str, Any]

    def describe(self, name: str) -> str:
        return _flag(name) if self.file is None else f"{name!r} in {self.file}"


@dataclass(frozen=True)
class HardwareFlags:
    """The hardware that the user asked for: the `--hardware` file, and the individual flags."""

    file: Path | None
    given: Mapping[str, Any]

    def keywords(self, *defaults: _Source) -> dict[str, Any]:
        """Combine the flags, the hardware file and the defaults, in that order of precedence."""
        from regal_env.graph.hardware import merge_hardware

        from_file = _Source(self.file, merge_hardware(self.file, {}))
        return _combine([_Source(None, self.given), from_file, *defaults])

    def overriding(self, origin: str, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Return these settings with the user's applied. Errors say that they are from `origin`."""
        return self.keywords(_Source(origin, settings))

    def open_problem(
        self, graph: str, plan: "Plan | None", plan_file: Path | None, **settings: Any
    ) -> "GraphProblem":
        """Create a graph's problem, with any hardware that isn't given taken from the plan."""
        from regal_env.graph.hardware import merge_hardware
        from regal_env.graph.suites.sources import resolve_graph

        suite = resolve_graph(graph)
        of_plan = merge_hardware(plan.hardware if plan else None, {})
        for name in ("bandwidth", "latency"):
            # The recorded network would override the links that a file or a matrix describes.
            if name in merge_hardware(self.file, {}) or isinstance(self.given.get(name), list):
                of_plan.pop(f"network_{name}", None)
        recorded = _Source(plan_file, of_plan)
        own = suite[0].hardware
        if own and max(suite[0].arrays.cost_counts) > 1:
            _check_fixed_devices(graph, own.devices, self.keywords(recorded))
        keywords = self.keywords(recorded, _Source(graph, merge_hardware(own, {})))
        try:
            return suite.problem(0, **keywords, **settings)
        except InputError as error:
            self._blame_file(error)
            raise

    def _blame_file(self, error: InputError) -> None:
        """Raise the error with the hardware file's name, if that file alone causes it."""
        from regal_env.graph.hardware import Hardware, merge_hardware

        settings = merge_hardware(self.file, {})
        # A limit such as "auto" is valid in a problem, but not in a `Hardware`.
        for keywords in (settings, settings | {"memory_limit": None}):
            try:
                Hardware(**keywords)
            except InputError as alone:
                if str(alone) == str(error):
                    raise InputError(f"{self.file}: {error}") from None


def hardware_flags(
    hardware_file: Annotated[
        Path | None,
        Option(
            "--hardware",
            metavar="FILE",
            help="A .toml or .json file of the settings below. Flags override it.",
        ),
    ] = None,
    devices: Annotated[
        int | None,
        Option(help="The number of devices. [default: 2, or as the other settings imply]"),
    ] = None,
    memory_limit: Annotated[
        str | None,
        Option(help="Per device: bytes, a size such as 16GiB, 50%, auto, none, or 16GiB,8GiB."),
    ] = None,
    bandwidth: Annotated[
        str | None,
        Option(
            help="Such as 16GB/s, bytes per unit of the graph's time, or a JSON matrix with a row "
            "for each sender. [default: unlimited]"
        ),
    ] = None,
    latency: Annotated[
        str | None,
        Option(help="The fixed time of a transfer, such as 5us, or a JSON matrix. [default: 0]"),
    ] = None,
    transfers: Annotated[
        str | None, Option(help="blocking, overlapped, queued or staged. [default: blocking]")
    ] = None,
    speeds: Annotated[
        str | None, Option(help="Each device's relative speed, as in 1,2.5. [default: all 1]")
    ] = None,
    hosts: Annotated[
        str | None,
        Option(
            help="2x4 for two hosts of four devices, or each host's devices, as in 4,2. Their "
            "shared link is contended only with --transfers queued. [default: 1]"
        ),
    ] = None,
    network_bandwidth: Annotated[
        str | None, Option(help="Between hosts, such as 100Gbit/s. [default: --bandwidth]")
    ] = None,
    network_latency: Annotated[
        str | None, Option(help="Between hosts, such as 20us. [default: --latency]")
    ] = None,
    cpus: Annotated[
        int | None,
        Option(help="How many of the last devices are CPUs, for staged transfers. [default: 0]"),
    ] = None,
) -> HardwareFlags:
    """Return the hardware that the user asked for. Every graph command has these flags."""
    given = flags.given(**locals())
    given.pop("hardware_file", None)
    for name in given.keys() & {"bandwidth", "latency"}:
        given[name] = _parse_matrix(name, given[name])
    return HardwareFlags(hardware_file, given)


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _parse_matrix(name: str, text: str) -> Any:
    """Parse a flag's value if it is a JSON array, and otherwise leave it to `Hardware`."""
    if not text.lstrip().startswith("["):
        return text
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        entry = "16GB/s" if name == "bandwidth" else "5us"
        raise InputError(
            f"the matrix of --{name} isn't JSON: {error}. Put values with units in double quotes, "
            f"""and quote the whole for the shell, as in '[[0, "{entry}"], ["{entry}", 0]]'"""
        ) from None


def _combine(sources: Sequence[_Source]) -> dict[str, Any]:
    """Take each setting from the first source that has it, and reconcile the numbers of devices.

    The first source that implies a number of devices decides it. A matrix or a list of limits in a
    flag must fit the number that a file gives, since a wrong length there is probably a mistake.
    """
    origins: dict[str, _Source] = {}
    for source in sources:
        for name in source.settings:
            origins.setdefault(name, source)
    merged = {name: source.settings[name] for name, source in origins.items()}
    counts = {}
    for name, source in origins.items():
        with prefix_errors(source.file) if source.file else nullcontext():
            if count := _devices_implied(name, merged[name]):
                counts[name] = count
    deciding = [n for n in counts if origins[n].file or n in ("devices", "hosts", "speeds")]
    if not deciding:
        return merged
    first = origins[deciding[0]]
    decider = "devices" if origins.get("devices") is first and "devices" in counts else deciding[0]
    if origins.get("devices", first) is not first:
        merged["devices"] = counts["devices"] = counts[decider]
    # `Hardware` reports the settings of one source that contradict each other.
    if misfits := [n for n in counts if counts[n] != counts[decider] and origins[n] is not first]:
        others = " and ".join(f"{origins[n].describe(n)} is for {counts[n]}" for n in misfits)
        fixes = [name for name in misfits if origins[name].file] or [decider]
        raise InputError(
            f"{first.describe(decider)} gives {pluralize(counts[decider], 'device')}, but "
            f"{others}. To override the file, give {' and '.join(map(_flag, fixes))} too"
        )
    return merged


def _check_fixed_devices(graph: str, devices: int, settings: Mapping[str, Any]) -> None:
    """Refuse settings for another number of devices than a graph's file has costs for."""
    for name, value in settings.items():
        if (count := _devices_implied(name, value) or devices) != devices:
            raise InputError(
                f"{graph} gives its ops' costs on its own {devices} devices, but {name!r} is for "
                f"{count}. To change the number of devices, edit that file"
            )


def _devices_implied(name: str, value: Any) -> int | None:
    """Return the number of devices that a setting is for, or None if it suits any number."""
    from regal_env.graph.hardware import MAX_DEVICES, list_entries
    from regal_env.graph.links import matrix_rows, parse_hosts

    if value is None:
        return None
    match name:
        case "devices":
            return value if type(value) is int and value > 0 else None
        case "hosts":
            sizes = parse_hosts(value, MAX_DEVICES)
            return sum(sizes) if isinstance(sizes, tuple) else None
        case "speeds":
            return len(list_entries(value))
        case "memory_limit":
            return count if (count := len(list_entries(value))) > 1 else None
        case "bandwidth" | "latency":
            return len(matrix_rows(name, value) or ())
    return None
