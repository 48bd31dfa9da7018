"""The functions that users give as `graphs=` and `hardware=`, and the checks of their results."""

import inspect
import pickle
from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any, Generic, Self, TypeVar

import cloudpickle
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector.utils import CloudpickleWrapper

from regal_env.core.errors import InputError, prefix_errors
from regal_env.graph.graph import Graph
from regal_env.graph.hardware import Hardware, merge_hardware

GraphSampler = Callable[[np.random.Generator], Graph]
"""A function that returns an episode's graph, given the environment's generator."""
HardwareSampler = Callable[[np.random.Generator, Graph], Hardware | Mapping[str, Any]]
"""A function that returns an episode's hardware, given the generator and the episode's graph."""

_Value = TypeVar("_Value")
_PARAMETERS = {"graph": ("rng",), "hardware": ("rng", "graph")}


class Cloudpickled(Generic[_Value]):
    """Holds a value that can be pickled even if it has lambdas or closures.

    Unlike with Gymnasium's `CloudpickleWrapper`, a deep copy is an ordinary one, so the copy of a
    closure still reads the user's variables.
    """

    def __init__(self, value: _Value) -> None:
        self.value = value

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return type(self)(deepcopy(self.value, memo))

    def __getstate__(self) -> bytes:
        return bytes(cloudpickle.dumps(self.value))

    def __setstate__(self, state: bytes) -> None:
        self.value = pickle.loads(state)


class SpecWithSamplers:
    """The `spec` attribute of an environment, whose `kwargs` may hold samplers."""

    def __get__(self, env: object, owner: type | None = None) -> EnvSpec | None:
        spec = None if env is None else vars(env).get("spec")
        return spec.value if isinstance(spec, Cloudpickled) else spec

    def __set__(self, env: object, spec: EnvSpec | None) -> None:
        has_sampler = spec is not None and any(map(callable, spec.kwargs.values()))
        vars(env)["spec"] = Cloudpickled(spec) if has_sampler else spec


class Sampler:
    """A user's sampler, with checks of its arguments and results.

    Args:
        function: The sampler, which may be in one of Gymnasium's `CloudpickleWrapper`s.
        kind: `"graph"` or `"hardware"`.

    Raises:
        InputError: If the function doesn't take the arguments of that kind of sampler.
    """

    def __init__(self, function: Callable[..., Any], kind: str) -> None:
        is_wrapped = isinstance(function, CloudpickleWrapper)
        self._function = Cloudpickled(vars(function)["fn"] if is_wrapped else function)
        name = getattr(self.function, "__name__", type(self.function).__name__)
        self.description = f"the {kind} sampler {name}"
        try:
            signature = inspect.signature(self.function)
        except (TypeError, ValueError):  # Some compiled functions have no signature.
            return
        try:
            signature.bind(*_PARAMETERS[kind])
        except TypeError:
            raise InputError(
                f"{self.description} must take the arguments ({', '.join(_PARAMETERS[kind])}), "
                f"but it takes ({', '.join(signature.parameters)})"
            ) from None

    @property
    def function(self) -> Callable[..., Any]:
        """The user's function."""
        function: Callable[..., Any] = self._function.value
        return function

    def graph(self, rng: np.random.Generator) -> Graph:
        """Sample a graph."""
        graph = self._call(rng)
        if not isinstance(graph, Graph):
            raise InputError(f"{self.description} must return a Graph, not {graph!r:.80}")
        return graph

    def hardware(self, rng: np.random.Generator, graph: Graph) -> dict[str, Any]:
        """Sample hardware keywords for a graph."""
        hardware = self._call(rng, graph)
        if not isinstance(hardware, Hardware | Mapping):
            raise InputError(
                f"{self.description} must return a Hardware or a mapping of its keywords, "
                f"not {hardware!r:.80}"
            )
        with prefix_errors(self.description):
            return merge_hardware(hardware, {})

    def _call(self, *arguments: Any) -> object:
        try:
            return self.function(*arguments)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise InputError(f"{self.description} raised {cause}") from error
