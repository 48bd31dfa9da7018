"""A tunable OpenCL kernel."""

import copy
import hashlib
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from numbers import Real
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from regal_env.core.errors import InputError
from regal_env.tuning.arguments import Argument, checked_arguments
from regal_env.tuning.backends.opencl.includes import HeaderCache, expand_includes, has_includes
from regal_env.tuning.space.config_functions import Config, Rule, ask
from regal_env.tuning.space.parameter_space import ParameterSpace


class Launch(NamedTuple):
    """Work-items in each dimension: in all, and in a work-group. None leaves that to the driver."""

    global_size: tuple[int, ...]
    local_size: tuple[int, ...] | None


class Program(NamedTuple):
    """One configuration of a kernel, ready to build and launch."""

    name: str
    source: str
    """With the parameters and the macros defined at its top, and its headers expanded."""
    options: tuple[str, ...]
    launch: Launch
    sample_ms: float = 0.0


@dataclass(frozen=True, eq=False)
class Kernel:
    """OpenCL source at one problem size, with what is needed to build, launch and check it.

    Each parameter reaches the source as a macro. For a kernel to pickle, its functions must.
    """

    name: str
    """The name of the `__kernel` function."""
    source: str = field(repr=False)
    space: ParameterSpace = field(repr=False)
    _: KW_ONLY
    launch: Rule = field(repr=False)
    """A configuration's global and local size, each one number or a tuple."""
    arguments: Sequence[Argument] | Callable[[np.random.Generator], Sequence[Argument]] = field(
        repr=False
    )
    """Inputs and the outputs that they should give, in the kernel's order; or a function of a
    random generator that makes them, when they are first needed."""
    reference: Mapping[str, Any] = field(default_factory=dict)
    """The configuration that gains are measured against. By default the space's first."""
    macros: Mapping[str, Any] = field(default_factory=dict)
    """Macros that are the same in every configuration."""
    options: Sequence[str] | Rule = field(default=(), repr=False)
    """The compiler's options, or a function that gives a configuration's."""
    local_memory: Rule | None = field(default=None, repr=False)
    """The bytes of local memory that a configuration uses. Those that don't fit are never run."""
    features: Mapping[str, Rule] = field(default_factory=dict, repr=False)
    """Numbers that help to predict a configuration's time, for agents that model it."""
    size: str | None = None
    """The problem size, as stores show it. By default the arguments' shapes."""
    flops: float | None = None
    """Floating-point operations in a launch, for reporting throughput."""
    sample_ms: float = 0.0
    """The least that a sample lasts. A shorter kernel is launched many times in each."""
    case: Mapping[str, float] = field(default_factory=dict)
    """Numbers that tell this case of the kernel from others, which an environment observes."""
    cases: Sequence[Mapping[str, Any]] = field(default=(), repr=False)
    """Keywords for the function that made this kernel. An environment draws a set at each reset."""

    # Not a field: only the copies that `with_fixed_headers` makes have their own.
    _headers: ClassVar[HeaderCache | None] = None

    def __post_init__(self) -> None:
        if not isinstance(self.source, str) or "{" not in self.source:
            raise InputError(f"a kernel's source is OpenCL text, not {self.source!r}")
        if not isinstance(self.space, ParameterSpace):
            raise InputError("a kernel's space is a ParameterSpace(values, constraints)")
        if not callable(self.launch):
            raise InputError("launch is a function from a configuration to (global, local) sizes")
        if not isinstance(self.reference, Mapping):
            raise InputError(
                "reference is the configuration that gains are measured against. The right answer "
                "goes among the arguments, as Output(expected)"
            )
        if not (isinstance(self.features, Mapping) and all(map(callable, self.features.values()))):
            raise InputError("features is a dict from names to functions of a configuration")
        if callable(self.arguments) and not inspect.signature(self.arguments).parameters:
            raise InputError("a function that makes the arguments takes one: a random generator")
        if not (_is_finite(self.sample_ms) and self.sample_ms >= 0):
            raise InputError(f"sample_ms must be a number, 0 or more, not {self.sample_ms!r}")
        if not (isinstance(self.case, Mapping) and all(map(_is_finite, self.case.values()))):
            raise InputError(f"case is a dict from names to finite numbers, not {self.case!r}")
        object.__setattr__(self, "case", {n: np.asarray(v).item() for n, v in self.case.items()})
        object.__setattr__(self, "cases", checked_cases(self.cases))
        macros = {name: (value,) for name, value in self.macros.items()}
        for name, values in (*macros.items(), *self.space.values.items()):
            if not (name.isidentifier() and name.isascii()):
                raise InputError(f"{name!r} can't be the name of a macro")
            if any("\n" in str(value) for value in values):
                raise InputError(f"the macro {name} can't hold a line break")
        for name in macros.keys() & self.space.values.keys():
            raise InputError(f"{name} is both a parameter and a fixed macro")
        object.__setattr__(self, "reference", self.reference or self.space[0])
        self.launch_sizes(self.space.repair(self.reference))

    @property
    def digest(self) -> str:
        """Of the source and the headers that the reference includes, whatever their line ends."""
        text = self.source
        if has_includes(text):
            reference = self.space.repair(self.reference)
            text = self._expanded_source(self._macros(reference), self._options(reference))
        return hashlib.sha256("\n".join(text.splitlines()).encode()).hexdigest()[:32]

    def with_fixed_headers(self) -> Self:
        """Return a kernel that reads each header only once, so that edits can't affect a run."""
        if "include" not in self.source:
            return self
        fixed = copy.copy(self)
        object.__setattr__(fixed, "_headers", {})
        return fixed

    def make_arguments(self) -> tuple[Argument, ...]:
        """The arguments, the same at every call."""
        if callable(self.arguments):
            return checked_arguments(self.arguments(np.random.default_rng(0)))
        return checked_arguments(self.arguments)

    def launch_sizes(self, config: Config) -> Launch:
        sizes = ask(self.launch, config)
        try:
            whole, group = sizes
            launch = Launch(_sizes(whole), None if group is None else _sizes(group))
        except (TypeError, ValueError):
            raise InputError(
                f"launch must give (global size, local size), each up to three whole numbers; "
                f"for {config} it gives {sizes!r}"
            ) from None
        if launch.local_size and len(launch.local_size) != len(launch.global_size):
            raise InputError(f"the global and the local size differ in dimensions: {sizes!r}")
        return launch

    def program(self, config: Config) -> Program:
        macros, options = self._macros(config), self._options(config)
        defines = "".join(f"#define {name} {text}\n" for name, text in macros.items())
        return Program(
            self.name,
            # The line directive keeps the compiler's messages true to the user's text.
            f"{defines}#line 1\n{self._expanded_source(macros, options)}",
            options,
            self.launch_sizes(config),
            float(self.sample_ms),
        )

    def _macros(self, config: Config) -> dict[str, str]:
        values = {**self.macros, **config}
        return {name: f"{int(v) if isinstance(v, bool) else v}" for name, v in values.items()}

    def _options(self, config: Config) -> tuple[str, ...]:
        options = ask(self.options, config) if callable(self.options) else self.options
        return tuple(filter(None, [options] if isinstance(options, str) else options or ()))

    def _expanded_source(self, macros: Mapping[str, str], options: Sequence[str]) -> str:
        source = self.source.removeprefix(chr(0xFEFF))
        headers = {} if self._headers is None else self._headers
        return expand_includes(self.name, source, options, macros, headers)


def checked_cases(cases: Any) -> tuple[Mapping[str, Any], ...]:
    if not (isinstance(cases, list | tuple) and all(isinstance(each, Mapping) for each in cases)):
        raise InputError(f"cases is a list of dicts of the kernel's keywords, not {cases!r}")
    return tuple(cases)


def _is_finite(value: object) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


def _sizes(sizes: Any) -> tuple[int, ...]:
    numbers = np.atleast_1d(sizes)
    if numbers.ndim > 1 or not 1 <= len(numbers) <= 3 or (numbers % 1).any() or numbers.min() < 0:
        raise ValueError(sizes)
    return tuple(map(int, numbers))
