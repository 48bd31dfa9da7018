"""Finding plug-ins by name, and checking the options that users give them."""

import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from importlib.metadata import EntryPoints, entry_points
from numbers import Integral, Real
from typing import Any

from regal_env._io.files import user_path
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
def _cached_entry_points(group: str, *path: str) -> EntryPoints:
    """Return a group's entry points, cached for each value of `sys.path`.

    Scanning reads a file of every installed package, which takes longer than a short search.
    """
    return entry_points(group=group)


class Registry:
    """Finds the plug-ins of one kind, such as agents, by name.

    Args:
        kind: What error messages call a plug-in.
        group: The entry-point group in which packages install plug-ins.
        instance_type: A type whose instances are accepted as plug-ins, in addition to callables.
        built_in: `"module:name"` for each plug-in that is found without an entry point.

    Attributes:
        registered: The plug-ins that were registered in this process, by name.
    """

    def __init__(
        self,
        kind: str,
        group: str,
        instance_type: type | tuple[()] = (),
        built_in: Mapping[str, str] | None = None,
    ) -> None:
        self._kind, self._group, self._instance_type = kind, group, instance_type
        self._built_in = built_in or {}
        self.registered: dict[str, Callable[..., Any]] = {}

    def installed(self) -> EntryPoints:
        """Scan the installed packages for the group's entry points."""
        return entry_points(group=self._group)

    def names(self, *, rescan: bool = True) -> list[str]:
        """Return the built-in names, and then the others in alphabetical order."""
        installed = self.installed() if rescan else _cached_entry_points(self._group, *sys.path)
        return list(dict.fromkeys((*self._built_in, *sorted({*self.registered, *installed.names}))))

    def register(self, name: str, plugin: Callable[..., Any]) -> None:
        """Add a plug-in. An installed one can't be replaced, as published results cite its name."""
        if name in self._built_in or name in self.installed().names:
            raise InputError(f"the {self._kind} {name!r} is already installed; choose another name")
        self.registered[name] = plugin

    def find(self, name: str) -> Callable[..., Any]:
        """Return the plug-in with a name, or import one that is given as `"module:callable"`."""
        if name in self.registered:
            return self.registered[name]
        if name in self._built_in:
            return self._load(name, self._built_in[name])
        installed = _cached_entry_points(self._group, *sys.path)
        if name not in installed.names:  # It may have been installed since the cached scan.
            installed = self.installed()
        if name not in installed.names and ":" not in name:
            raise unknown_name(self._kind, name, self.names())
        return self._load(name, installed[name].value if name in installed.names else name)

    def _load(self, name: str, target: str) -> Callable[..., Any]:
        try:
            plugin: Callable[..., Any] = pkgutil.resolve_name(target)
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(f"can't load the {self._kind} {name!r}: {error}") from error
        if not (callable(plugin) or isinstance(plugin, self._instance_type)):
            raise InputError(f"the {self._kind} {name!r} isn't callable")
        return plugin


def summary_line(documented: object) -> str:
    """Return the first line of an object's docstring, which `regal-env list` shows."""
    return (inspect.getdoc(documented) or "").partition("\n")[0]


def expand_home(value: Any) -> Any:
    """Expand a leading `~` in a path or a list of paths, and return other values unchanged."""
    if isinstance(value, list):
        return [expand_home(each) for each in value]
    return str(user_path(value)) if isinstance(value, str) and value.startswith("~") else value


def keyword_options(function: Callable[..., Any], skip: int = 0) -> dict[str, inspect.Parameter]:
    """Find the parameters of a callable that can be passed by keyword.

    Args:
        function: A function or a class.
        skip: The number of leading parameters to ignore, such as 2 for `(evaluator, rng)`.

    Returns:
        The parameters by name, in the order of the signature.
    """
    parameters = list(inspect.signature(function).parameters.values())[skip:]
    return {p.name: p for p in parameters if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD)}


def unknown_options(function: Callable[..., Any], names: Iterable[str], skip: int = 0) -> list[str]:
    """Return the `names` that a callable doesn't accept as keyword arguments.

    Its first `skip` parameters don't count.
    """
    if any(p.kind is p.VAR_KEYWORD for p in inspect.signature(function).parameters.values()):
        return []
    known = keyword_options(function, skip)
    return [name for name in names if name not in known]


def check_options(
    owner: str, function: Callable[..., Any], options: Mapping[str, Any], skip: int = 0
) -> None:
    """Raise `InputError` if an option is unknown to `function`, missing or of the wrong type.

    Types are checked only for parameters that are annotated as int, float, bool or str.

    Args:
        owner: What the options belong to, such as an agent's name, for error messages.
        function: The function or class that will be called with the options.
        options: The keyword arguments to check.
        skip: The number of leading parameters that are passed by position, and aren't options.
    """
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
