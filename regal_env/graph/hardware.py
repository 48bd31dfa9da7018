"""The devices that a graph runs on, and the `hardware=` argument that describes them.

To add a hardware setting, add it to `Hardware` and `HardwareKeywords`. Everything that takes its
keywords through `merge_hardware` then accepts it.
"""

import inspect
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict, TypeVar

from regal_env._io.files import PathLike
from regal_env.core.errors import (
    InputError,
    did_you_mean,
    prefix_errors,
    unknown_name,
    whole_number,
)
from regal_env.graph import links
from regal_env.graph.hardware_file import read_hardware_file
from regal_env.graph.units import (
    MAX_BYTES,
    is_unlimited,
    parse_bandwidth,
    parse_bytes,
    parse_latency,
    split_amount,
)

MAX_DEVICES = 4096
TRANSFERS = ("blocking", "overlapped", "queued", "staged")

Limits = float | str | Sequence[float | str | None] | None
Speeds = str | Sequence[float] | None
Bandwidths = float | str | Iterable[Iterable[float | str | None]] | None
Latencies = float | str | Iterable[Iterable[float | str]]
Hosts = int | str | Sequence[int] | None
_OPTIONAL = ("hosts", "network_bandwidth", "network_latency", "cpus")
_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True, init=False)
class Hardware:
    """A set of devices, and the links between them.

    Arguments may be strings with units. The attributes of the same names hold plain numbers, in
    bytes and in the graph's unit of time, which units such as `"us"` assume to be microseconds.

    Args:
        devices: The number of devices. By default it follows from `hosts`, a matrix, or speeds or
            memory limits that are listed per device, and is otherwise 2.
        memory_limit: Each device's memory: bytes, a string such as `"16GiB"`, None for no limit, or
            a list of those with one entry per device.
        bandwidth: Each link's bandwidth: bytes per unit of time, or a string such as `"16GB/s"`.
            None means that a send's size doesn't affect its duration. In a `[source][target]`
            matrix of such values, the diagonal is ignored, and 0 means no direct link.
        latency: The fixed time that every send takes, as a number or a string such as `"5us"`, or a
            `[source][target]` matrix of those.
        transfers: `"blocking"` if a send occupies both devices, `"overlapped"` if it runs
            concurrently with their computation, `"queued"` if it also waits until its link is free,
            or `"staged"` if the sender writes it to host memory, from where the receiver reads it.
        speeds: Each device's relative speed. An op's time is its cost divided by this.
        hosts: `"2x4"` for two hosts of four devices, a number of equal hosts, or a list with the
            number of devices on each host. Devices are numbered host by host. Under queued
            transfers, all sends from one host to another share one link.
        network_bandwidth: The bandwidth between hosts. By default it is `bandwidth`.
        network_latency: The latency between hosts. By default it is `latency`.
        cpus: How many of the devices, counting from the last, are CPUs. Under staged transfers, a
            CPU spends no time on sends, because it works in host memory.

    Raises:
        InputError: If a value can't be parsed, a list or a matrix doesn't match the number of
            devices, or some device can't reach another.

    Examples:
        >>> hardware = Hardware(devices=4, memory_limit="1KiB", bandwidth="16GB/s")
        >>> hardware.limits, hardware.bandwidth
        ((1024, 1024, 1024, 1024), 16000.0)
        >>> Hardware(hosts="2x4", bandwidth="150GB/s", network_bandwidth="100Gbit/s").host_of
        (0, 0, 0, 0, 1, 1, 1, 1)
    """

    devices: int
    memory_limit: int | tuple[int | None, ...] | None
    """Bytes per device, or None for no limit. It is a tuple only if the devices' limits differ."""
    bandwidth: float | links.Matrix[float | None] | None
    """Bytes per unit of time, or None for infinite. It is a matrix only if the pairs differ."""
    latency: float | links.Matrix[float]
    """The fixed time of a send, in the graph's unit. It is a matrix only if the pairs differ."""
    transfers: str
    speeds: tuple[float, ...] | None
    """Each device's relative speed, or None if all are 1."""
    hosts: tuple[int, ...] | None = None
    """The number of devices on each host, or None for a single host."""
    network_bandwidth: float | None = None
    network_latency: float | None = None
    cpus: int = 0

    def __init__(
        self,
        devices: int | None = None,
        memory_limit: Limits = None,
        bandwidth: Bandwidths = None,
        latency: Latencies = 0.0,
        transfers: str = "blocking",
        speeds: Speeds = None,
        hosts: Hosts = None,
        network_bandwidth: float | str | None = None,
        network_latency: float | str | None = None,
        cpus: int = 0,
    ) -> None:
        if transfers not in TRANSFERS:
            raise unknown_name("kind of transfers", transfers, TRANSFERS)
        limits = _parse_limits(memory_limit)
        factors = () if speeds is None else tuple(map(_parse_speed, list_entries(speeds)))
        bandwidths = links.matrix_rows("bandwidth", bandwidth)
        latencies = links.matrix_rows("latency", latency)
        sizes = None if hosts is None else links.parse_hosts(hosts, MAX_DEVICES)
        if devices is None:
            listed = factors or (limits if len(limits) > 1 else bandwidths or latencies)
            devices = sum(sizes) if isinstance(sizes, tuple) else len(listed) if listed else 2
        count = whole_number("devices", devices, maximum=MAX_DEVICES)
        if len(limits) not in (1, count):
            raise InputError(f"there are {count} devices, and {len(limits)} memory limits")
        if speeds is not None and len(factors) != count:
            raise InputError(f"there are {count} devices, and {len(factors)} speeds")
        vars(self)["devices"] = count
        if sizes is None and not (network_bandwidth is None and network_latency is None):
            raise InputError("network_bandwidth and network_latency need hosts, such as '2x4'")
        if sizes is not None:
            self._set_hosts(links.devices_by_host(sizes, count), network_bandwidth, network_latency)
        if cpus != 0:
            vars(self)["cpus"] = whole_number("cpus", cpus, minimum=0, maximum=count)
        if self.cpus and self.hosts and transfers == "staged":
            raise InputError("CPUs share one host memory, so cpus can't be combined with hosts")
        # The fields are plain Python numbers, so that equal hardware compares equal and can be
        # written as JSON.
        vars(self).update(
            memory_limit=limits[0] if len(set(limits)) == 1 else limits,
            bandwidth=(
                links.parse_bandwidth_matrix(bandwidths, self.host_of, bool(self.network_bandwidth))
                if bandwidths
                else parse_bandwidth(bandwidth)
            ),
            latency=(
                links.parse_latency_matrix(latencies, count)
                if latencies
                else parse_latency(latency)
            ),
            transfers=transfers,
            speeds=factors if set(factors) - {1} else None,
        )

    def _set_hosts(self, hosts: tuple[int, ...] | None, bandwidth: object, latency: object) -> None:
        parsed = {"network_bandwidth": links.parse_network_bandwidth(bandwidth)}
        with prefix_errors("network_latency"):
            parsed["network_latency"] = None if latency is None else parse_latency(latency)
        if hosts:
            vars(self).update(parsed, hosts=hosts)

    def __repr__(self) -> str:
        return f"Hardware({', '.join(f'{key}={value!r}' for key, value in self.to_dict().items())})"

    def to_dict(self) -> dict[str, Any]:
        """Return the keywords that describe this hardware.

        Returns:
            Values that can be written as JSON. `hosts`, `cpus` and the network's settings are
            included only if they are set.
        """
        settings = {name: getattr(self, name) for name in HARDWARE_KEYWORDS}
        return {
            name: value
            for name, value in settings.items()
            if name not in _OPTIONAL or value != _PARAMETERS[name].default
        }

    @property
    def has_uniform_links(self) -> bool:
        """Whether every pair of devices has the same bandwidth and latency."""
        return not (
            isinstance(self.bandwidth, tuple)
            or isinstance(self.latency, tuple)
            or self.network_bandwidth not in (None, self.bandwidth)
            or self.network_latency not in (None, self.latency)
        )

    @property
    def host_of(self) -> tuple[int, ...]:
        """The index of each device's host."""
        sizes = self.hosts or (self.devices,)
        return tuple(host for host, size in enumerate(sizes) for _ in range(size))

    @property
    def limits(self) -> tuple[int | None, ...]:
        """Each device's memory limit in bytes, or None for a device without one."""
        limit = self.memory_limit
        return limit if isinstance(limit, tuple) else (limit,) * self.devices


class HardwareKeywords(TypedDict, total=False):
    """The arguments of `Hardware`, as the type of `**keywords` in functions that accept them."""

    devices: int | None
    memory_limit: Limits
    bandwidth: Bandwidths
    latency: Latencies
    transfers: str
    speeds: Speeds
    hosts: Hosts
    network_bandwidth: float | str | None
    network_latency: float | str | None
    cpus: int


HardwareLike = Hardware | Mapping[str, Any] | PathLike | None
"""What `hardware=` accepts: a `Hardware`, or a mapping or a file with some of its arguments."""
_PARAMETERS = inspect.signature(Hardware).parameters
HARDWARE_KEYWORDS = tuple(_PARAMETERS)


def merge_hardware(hardware: HardwareLike, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Combine a `hardware=` argument with individual hardware keywords, which take precedence.

    Args:
        hardware: A `Hardware`, which sets every keyword, a mapping or a hardware file that sets
            some, or None.
        keywords: The hardware keywords that were passed individually.

    Returns:
        The keywords that were set. Their values aren't parsed, so a limit may still be `"auto"`.

    Raises:
        TypeError: If `keywords` has an unknown name, as in any Python call.
        InputError: If `hardware` has an unknown key or the wrong type.
    """
    stated: object = hardware
    if isinstance(hardware, Hardware):
        stated = {name: getattr(hardware, name) for name in HARDWARE_KEYWORDS}
    elif isinstance(hardware, str | os.PathLike):
        table = read_hardware_file(hardware)
        with prefix_errors(hardware):
            stated = merge_hardware(table, {})
    if not (stated is None or isinstance(stated, Mapping)):
        raise InputError(
            f"hardware is a Hardware, a mapping of its keywords or a file, not {hardware!r}"
        )
    merged = {**(stated or {}), **keywords}
    for name in merged:
        if name not in HARDWARE_KEYWORDS:
            if name not in keywords:
                raise unknown_name("hardware keyword", name, HARDWARE_KEYWORDS)
            suggestion = did_you_mean(name, HARDWARE_KEYWORDS)
            raise TypeError(f"got an unexpected keyword argument {name!r}.{suggestion}")
    return merged


def load_hardware(path: PathLike) -> Hardware:
    """Read a hardware file.

    Args:
        path: A `.toml` or `.json` file whose keys are the arguments of `Hardware`.

    Returns:
        The hardware.

    Raises:
        InputError: If the file is malformed, or has an unknown key or an invalid value.
        OSError: If the file can't be read.

    Examples:
        >>> from pathlib import Path
        >>> _ = Path("cluster.toml").write_text('hosts = "2x4"\\nnetwork_bandwidth = "100Gbit/s"')
        >>> load_hardware("cluster.toml").devices
        8
    """
    settings = merge_hardware(path, {})
    with prefix_errors(path):
        return Hardware(**settings)


def shows_hardware_keywords(function: _Function, **defaults: Any) -> _Function:
    """List the hardware keywords in place of `**keywords` in the signature that `help()` shows.

    Args:
        function: A function whose last parameter collects hardware keywords.
        **defaults: The function's defaults, where they differ from those of `Hardware`.

    Returns:
        The same function, so that calls cost nothing extra.
    """
    signature = inspect.signature(function)
    *declared, _ = signature.parameters.values()
    added = [
        parameter.replace(
            kind=parameter.KEYWORD_ONLY, default=defaults.get(name, parameter.default)
        )
        for name, parameter in _PARAMETERS.items()
        if name not in signature.parameters
    ]
    vars(function)["__signature__"] = signature.replace(parameters=declared + added)
    return function


def list_entries(value: object) -> list[object]:
    """Split a per-device setting: a comma-separated string, an iterable or a single value."""
    if isinstance(value, str):
        return [*value.split(",")]
    return list(value) if isinstance(value, Iterable) else [value]


def _parse_limits(value: Limits) -> tuple[int | None, ...]:
    # Environments that don't cache their problems parse these two cases at every reset.
    if value is None or (type(value) is int and 1 <= value <= MAX_BYTES):
        return (value,)
    entries = list_entries(value)
    bare = [parts for parts in map(split_amount, entries) if parts and not parts[1]]
    if isinstance(value, str) and len(entries) > 1 and bare:
        raise InputError(
            f"the memory limit {value!r} is ambiguous: write one number with a point for decimals "
            "and no commas, or a limit for each device, each with its unit, as in 8GiB,500B"
        )
    return tuple(None if is_unlimited(entry) else parse_bytes(entry) for entry in entries)


def _parse_speed(value: object) -> float:
    number, unit = split_amount(value) or (0, "")
    if unit or not 0 < float(number) < math.inf:
        raise InputError(f"each of the speeds must be a finite number above 0, not {value!r}")
    return float(number)
