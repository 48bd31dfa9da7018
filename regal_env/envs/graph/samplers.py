"""The functions that users give as `graphs=` and `hardware=`, and the checks of their results."""

import inspect
import pickle
from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

import cloudpickle
import numpy as np
from gymnasium.vector.utils import CloudpickleWrapper

from regal_env.core.errors import InputError, prefix_errors
from regal_env.graph.graph import Graph
from regal_env.graph.hardware import Hardware, merge_hardware

GraphSampler = Callable[[np.random.Generator], Graph]
"""A function that returns an episode's graph, given the environment's generator."""
HardwareSampler = Callable[[np.random.Generator, Graph], Hardware | Mapping[str, Any]]
"""A function that returns an episode's hardware, given the generator and the episode's graph."""

_PARAMETERS = {"graph": ("rng",), "hardware": ("rng", "graph")}


class Sampler:
    """A user's sampler, which can be pickled even if it is a lambda or a closure.

    Args:
        function: The sampler, which may be in one of Gymnasium's `CloudpickleWrapper`s.
        kind: `"graph"` or `"hardware"`.

    Raises:
        InputError: If the function doesn't take the arguments of that kind of sampler.
    """

    def __init__(self, function: Callable[..., Any], kind: str) -> None:
        self.function: Callable[..., Any] = (
            function.fn if isinstance(function, CloudpickleWrapper) else function
        )
        self.kind = kind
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

    def __deepcopy__(self, memo: dict[int, Any]) -> "Sampler":
        """Copy as usual, so that the copy of a closure still reads the user's variables."""
        return Sampler(deepcopy(self.function, memo), self.kind)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (cloudpickle.dumps(self.function), self.kind)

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


def _unpickle(data: bytes, kind: str) -> Sampler:
    return Sampler(pickle.loads(data), kind)
