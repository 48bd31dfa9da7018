"""The description of a tunable kernel."""

import copy
import hashlib
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np

from regal_env.core.errors import InputError
from regal_env.tuning.arguments import Argument, checked_arguments
from regal_env.tuning.backends.opencl.backend import OpenCLBackend
from regal_env.tuning.backends.protocol import Backend, HeaderCache
from regal_env.tuning.backends.protocol import Launch as Launch
from regal_env.tuning.backends.protocol import Program as Program
from regal_env.tuning.space.config_functions import Config, Rule, call_rule
from regal_env.tuning.space.parameter_space import ParameterSpace


@dataclass(frozen=True, eq=False)
class Kernel:
    """A kernel's source at one problem size, with what is needed to build, launch and check it.

    With the default backend the source is OpenCL C, and each parameter is defined as a macro. A
    kernel can be pickled if the functions that it is given can be.

    Args:
        name: The name of the function to launch.
        source: The source text.
        space: The tunable parameters, their values and their constraints.
        launch: A function from a configuration to `(global size, local size)`, each an integer or a
            tuple of up to three. A local size of None lets the driver choose. OpenCL kernels
            require this. It is called for every combination of the parameters that it reads, so
            `config["NAME"]` is far faster than `f(**config)`, which reads them all.
        arguments: The kernel's arguments in order: NumPy arrays and scalars for inputs, and
            `Output` or `InOut` for results. It may also be a function that creates them from a
            random generator, which is called when they are first needed.
        reference: The configuration that speed-ups are measured against. The default is the first
            in the space.
        macros: Macros that have the same value in every configuration.
        options: The compiler's options, or a function from a configuration to them.
        local_memory: A function from a configuration to the bytes of local memory that it uses.
            Configurations that exceed the device's limit are never run.
        features: Named functions of a configuration that help to predict its time, for agents with
            a surrogate model.
        size: The label of the problem size in a store. The default lists the arguments' shapes.
        flops: The number of floating-point operations in a launch, for reporting GFLOPS.
        sample_ms: The minimum duration of a timing sample. A shorter kernel is launched repeatedly
            within each sample.
        case: Named numbers that describe this instance of the kernel, such as its matrix sizes. An
            environment includes them in its observations.
        cases: Sets of keyword arguments for the function that created this kernel. An environment
            picks one at random at each reset.
        backend: What builds and runs the kernel. The default is OpenCL.

    Raises:
        InputError: The description is inconsistent, or doesn't suit the backend.

    Examples:
        >>> import numpy as np
        >>> from regal_env import Output, ParameterSpace
        >>> x = np.arange(64, dtype=np.float32)
        >>> kernel = Kernel(
        ...     "twice",
        ...     "__kernel void twice(__global float* x, __global float* y) {"
        ...     "  y[get_global_id(0)] = 2 * x[get_global_id(0)]; }",
        ...     ParameterSpace({"GROUP": [8, 16, 32]}),
        ...     launch=lambda config: (64, config["GROUP"]),
        ...     arguments=[x, Output(2 * x)],
        ... )
        >>> kernel.launch_sizes({"GROUP": 16})
        Launch(global_size=(64,), local_size=(16,))
    """

    name: str
    source: str = field(repr=False)
    space: ParameterSpace = field(repr=False)
    _: KW_ONLY
    launch: Rule | None = field(default=None, repr=False)
    arguments: Sequence[Argument] | Callable[[np.random.Generator], Sequence[Argument]] = field(
        repr=False
    )
    reference: Mapping[str, Any] = field(default_factory=dict)
    macros: Mapping[str, Any] = field(default_factory=dict)
    options: Sequence[str] | Rule = field(default=(), repr=False)
    local_memory: Rule | None = field(default=None, repr=False)
    features: Mapping[str, Rule] = field(default_factory=dict, repr=False)
    size: str | None = None
    flops: float | None = None
    sample_ms: float = 0.0
    case: Mapping[str, float] = field(default_factory=dict)
    cases: Sequence[Mapping[str, Any]] = field(default=(), repr=False)
    backend: Backend = field(default_factory=OpenCLBackend, repr=False)

    # This isn't a dataclass field. Only the copies from `with_fixed_headers` set it.
    _headers: ClassVar[HeaderCache | None] = None

    def __post_init__(self) -> None:
        if not isinstance(self.space, ParameterSpace):
            raise InputError("a kernel's space is a ParameterSpace(values, constraints)")
        macros = {name: (value,) for name, value in self.macros.items()}
        self.backend.validate(self.source, {**macros, **self.space.values}, callable(self.launch))
        if not isinstance(self.reference, Mapping):
            raise InputError(
                "reference is the configuration that speed-ups are measured against. The correct "
                "result goes among the arguments, as Output(expected)"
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
        for name in macros.keys() & self.space.values.keys():
            raise InputError(f"{name} is both a parameter and a fixed macro")
        object.__setattr__(self, "reference", self.reference or self.space[0])
        self.launch_sizes(self.space.repair(self.reference))

    @property
    def digest(self) -> str:
        """A hash that identifies the source in a store.

        It covers the headers that the reference configuration includes, and ignores the style of
        line endings.
        """
        text = self.expanded_source(self.space.repair(self.reference))
        return hashlib.sha256("\n".join(text.splitlines()).encode()).hexdigest()[:32]

    def with_fixed_headers(self) -> Self:
        """Make a copy that reads each header only once, so that editing one can't affect a run.

        Returns:
            The copy, or this kernel if it includes nothing.
        """
        if self.expanded_source(self.space.repair(self.reference)) == self.source:
            return self
        fixed = copy.copy(self)
        object.__setattr__(fixed, "_headers", {})
        return fixed

    def make_arguments(self) -> tuple[Argument, ...]:
        """Create and validate the kernel's arguments, which are the same at every call.

        Returns:
            The inputs and expected outputs, in the kernel's order.

        Raises:
            InputError: An argument has an unsupported type, or none is an output.
        """
        if callable(self.arguments):
            return checked_arguments(self.arguments(np.random.default_rng(0)))
        return checked_arguments(self.arguments)

    def launch_sizes(self, config: Config) -> Launch:
        """Work out the grid that a configuration is launched on.

        Args:
            config: A value for each parameter.

        Returns:
            The global and the local size. A kernel without `launch` has a single work-item.

        Raises:
            InputError: The `launch` function returns anything but two valid sizes.
        """
        sizes = call_rule(self.launch, config) if self.launch else (1, None)
        try:
            grid, group = sizes
            launch = Launch(_sizes(grid), None if group is None else _sizes(group))
        except (TypeError, ValueError):
            raise InputError(
                f"launch must give (global size, local size), each up to three integers; "
                f"for {config} it gives {sizes!r}"
            ) from None
        if launch.local_size and len(launch.local_size) != len(launch.global_size):
            raise InputError(f"the global and the local size differ in dimensions: {sizes!r}")
        return launch

    def program(self, config: Config) -> Program:
        """Specialise the kernel for one configuration.

        Args:
            config: A value for each parameter.

        Returns:
            The source text, compiler options and launch sizes of that configuration.
        """
        source = self.backend.specialize(self.expanded_source(config), {**self.macros, **config})
        launch = self.launch_sizes(config)
        return Program(self.name, source, self._options(config), launch, float(self.sample_ms))

    def expanded_source(self, config: Config) -> str:
        """Inline the headers that a configuration includes.

        Args:
            config: A value for each parameter.

        Returns:
            The source with its headers' text, but without the definitions of the parameters.
        """
        values, options = {**self.macros, **config}, self._options(config)
        headers = {} if self._headers is None else self._headers
        return self.backend.expand_includes(self.name, self.source, options, values, headers)

    def _options(self, config: Config) -> tuple[str, ...]:
        options = call_rule(self.options, config) if callable(self.options) else self.options
        return tuple(filter(None, [options] if isinstance(options, str) else options or ()))


def checked_cases(cases: Any) -> tuple[Mapping[str, Any], ...]:
    """Return a list of keyword dicts as a tuple, or raise `InputError` if it is anything else."""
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
