"""A tunable OpenCL kernel, and the registry of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from regal_env.core.errors import InputError
from regal_env.core.registry import Registry, check_options
from regal_env.tuning.space import ParameterSpace, Rule

_KERNELS = Registry("kernel", "regal_env.kernels")


@dataclass(frozen=True)
class Output:
    """An argument that the kernel writes. Its buffer is filled with NaN before a checked launch."""

    expected: NDArray[np.float64]
    tolerance: NDArray[np.float64] | float
    """The largest error allowed, for each element or for all."""
    dtype: type[np.floating[Any]] = np.float32

    @property
    def nbytes(self) -> int:
        return self.expected.size * np.dtype(self.dtype).itemsize


Argument = NDArray[Any] | np.generic | Output
"""An input array, a NumPy scalar, or an output."""


class Launch(NamedTuple):
    """Work-items in each dimension: in all, and in a work-group."""

    global_size: tuple[int, ...]
    local_size: tuple[int, ...]


@dataclass(frozen=True)
class Kernel:
    """OpenCL source at one problem size, with what is needed to build, launch and check it.

    Each parameter reaches the source as a macro. For a kernel to pickle, its functions must.
    """

    name: str
    """The name of the `__kernel` function."""
    source: str = field(repr=False)
    space: ParameterSpace = field(repr=False)
    reference: Mapping[str, Any]
    """The configuration that episodes measure their gain against."""
    launch: Callable[[Mapping[str, Any]], Launch] = field(repr=False)
    """A configuration's launch sizes. Like a `Rule`, it is also given arrays."""
    arguments: Callable[[np.random.Generator], Sequence[Argument]] = field(repr=False)
    """Random inputs, and the outputs that they should give, in the kernel's order."""
    macros: Mapping[str, Any] = field(default_factory=dict)
    """Macros that are the same in every configuration, such as the problem size."""
    local_memory: Rule | None = field(default=None, repr=False)
    """The bytes of local memory that a configuration uses."""
    flops: float | None = None
    """Floating-point operations in a launch, for reporting throughput."""

    def build_options(self, config: Mapping[str, Any]) -> list[str]:
        return [f"-D{name}={value}" for name, value in {**self.macros, **config}.items()]


def make_kernel(name: str, **options: Any) -> Kernel:
    """Call a kernel factory with its options."""
    factory = find_kernel(name)
    check_options(name, factory, options)
    kernel = factory(**options)
    if not isinstance(kernel, Kernel):
        raise InputError(f"{name} returned a {type(kernel).__name__}, not a Kernel")
    return kernel


def find_kernel(name: str) -> Callable[..., Any]:
    """The kernel factory of a name, or of `"module:callable"`."""
    return _KERNELS.find(name)


def kernel_names() -> list[str]:
    """The names of the installed kernels."""
    return _KERNELS.names()
