"""Finding plug-ins by name, and checking the options that users give them."""

import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from importlib.metadata import EntryPoints, entry_points
from numbers import Integral, Real
from typing import Any

from regal_env.core.errors import InputError, unknown_name

_OPTION_TYPES: dict[object, tuple[type, str]] = {
    int: (Integral, "a whole number"),
    int | None: (Integral, "a whole number"),
    float: (Real, "a number"),
    float | None: (Real, "a number"),
    bool: (bool, "true or false"),
    str: (str, "text"),
}


@lru_cache(16)
def _scanned(group: str, *path: str) -> EntryPoints:
    """A scan reads a file of every installed package, and takes longer than a short search."""
    return entry_points(group=group)


class Registry:
    """The plug-ins of one kind: those registered in this process, then the entry points.

    Each is a callable, or an instance of `also`.
    """

    def __init__(self, kind: str, group: str, also: type | tuple[()] = ()) -> None:
        self._also = also
        self._kind = kind
        self._group = group
        self._registered: dict[str, Callable[..., Any]] = {}

    def installed(self) -> EntryPoints:
        return entry_points(group=self._group)

    def names(self) -> list[str]:
        return sorted({*self._registered, *self.installed().names})

    def register(self, name: str, plugin: Callable[..., Any]) -> None:
        """Add a plug-in. An installed one can't be shadowed: figures are quoted by its name."""
        if name in self.installed().names:
            raise InputError(f"the {self._kind} {name!r} is already installed; choose another name")
        self._registered[name] = plugin

    def find(self, name: str) -> Callable[..., Any]:
        """The plug-in of a name, or of `"module:callable"`."""
        if name in self._registered:
            return self._registered[name]
        installed = _scanned(self._group, *sys.path)
        if name not in installed.names:  # It may have been installed since.
            installed = self.installed()
        if name not in installed.names and ":" not in name:
            raise unknown_name(self._kind, name, self.names())
        target = installed[name].value if name in installed.names else name
        try:
            plugin: Callable[..., Any] = pkgutil.resolve_name(target)
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(f"can't load the {self._kind} {name!r}: {error}") from error
        if not (callable(plugin) or isinstance(plugin, self._also)):
            raise InputError(f"the {self._kind} {name!r} isn't callable")
        return plugin


def keyword_options(function: Callable[..., Any], skip: int = 0) -> dict[str, inspect.Parameter]:
    """The options that a callable names, after its first `skip` arguments."""
    parameters = list(inspect.signature(function).parameters.values())[skip:]
    return {p.name: p for p in parameters if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD)}


def unknown_options(function: Callable[..., Any], names: Iterable[str], skip: int = 0) -> list[str]:
    """Those of `names` that a callable doesn't take, after its first `skip` arguments."""
    if any(p.kind is p.VAR_KEYWORD for p in inspect.signature(function).parameters.values()):
        return []
    known = keyword_options(function, skip)
    return [name for name in names if name not in known]


def check_options(
    owner: str, function: Callable[..., Any], options: Mapping[str, Any], skip: int = 0
) -> None:
    """Refuse an option that `function` doesn't take, lacks, or annotates as another plain type."""
    known, unknown = keyword_options(function, skip), unknown_options(function, options, skip)
    for name, value in options.items():
        if name in unknown:
            raise unknown_name(f"{owner} option", name, known)
        if name not in known:
            continue
        expected, description = _OPTION_TYPES.get(known[name].annotation, (object, ""))
        if not isinstance(value, expected) and value is not known[name].default:
            raise InputError(f"{owner}'s option {name} must be {description}, not {value!r}")
    for name, parameter in known.items():
        if parameter.default is parameter.empty and name not in options:
            raise InputError(f"{owner} needs the option {name}")
