"""Random number generators, which tracing must leave unchanged and a repeated op must rewind."""

import pickle
import random
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from regal_env.core.errors import InputError

GENERATOR_LOCK = threading.RLock()
"""Held during each random op, so that none draws numbers while a generator is rewound."""


def default_generator(device: torch.device) -> torch.Generator:
    """Return the generator that a device's random ops use unless they are given one."""
    if device.type != "cuda":
        return torch.default_generator
    torch.cuda.init()  # type: ignore[no-untyped-call]
    index = torch.cuda.current_device() if device.index is None else device.index
    return torch.cuda.default_generators[index]


def generator_id(generator: Any) -> int:
    """Return a number that is equal for all Python objects that wrap the same generator."""
    return int(generator._cdata)


def generator_of(arguments: dict[str, Any], tensors: list[torch.Tensor]) -> torch.Generator:
    """Return the generator that a random call with these named arguments draws from."""
    device = arguments.get("device") or (tensors[0].device if tensors else "cpu")
    return arguments.get("generator") or default_generator(torch.device(device))


@contextmanager
def restoring(generators: Iterable[torch.Generator]) -> Iterator[None]:
    """Return generators to their current states at the end of the block."""
    saved = [(generator, generator.clone_state()) for generator in generators]
    try:
        yield
    finally:
        for generator, clone in reversed(saved):
            generator.set_state(clone.get_state())


class GeneratorMonitor:
    """A monitor that detects uses of random numbers that replaying a trace wouldn't reproduce.

    It advances a generator at each random call, as the real kernel would, and expects to find the
    generator in that state at the next one.
    """

    def __init__(self, device: torch.device) -> None:
        self._python_states = random.getstate(), np.random.get_state()  # noqa: NPY002
        self._initial: dict[int, tuple[torch.Generator, torch.Tensor]] = {}
        self._expected: dict[int, torch.Tensor] = {}
        for generator in (torch.default_generator, default_generator(device)):
            with self.drawing_from(generator):
                pass

    @contextmanager
    def drawing_from(self, generator: torch.Generator | None) -> Iterator[None]:
        """Account for a call that draws from a generator. None stands for a deterministic call."""
        if generator is None:
            yield
            return
        self._initial.setdefault(generator_id(generator), (generator, generator.get_state()))
        self._check_state(generator)
        yield
        torch.rand(1, generator=generator, device=generator.device)
        self._expected[generator_id(generator)] = generator.get_state()

    def check(self) -> None:
        """Raise an `InputError` if the model set a generator's state, or drew numbers in Python."""
        for generator, _ in self._initial.values():
            self._check_state(generator)
        states = random.getstate(), np.random.get_state()  # noqa: NPY002
        if pickle.dumps(states) != pickle.dumps(self._python_states):
            raise InputError(
                "it draws random numbers with NumPy or Python's `random`, and a plan would reuse "
                "the same ones in every call. Draw them with torch, or outside the model"
            )

    def restore(self) -> None:
        """Return every generator to its state before tracing."""
        for generator, state in self._initial.values():
            generator.set_state(state)
        random.setstate(self._python_states[0])
        np.random.set_state(self._python_states[1])  # noqa: NPY002

    def _check_state(self, generator: torch.Generator) -> None:
        expected = self._expected.get(generator_id(generator))
        if expected is not None and not torch.equal(expected, generator.get_state()):
            raise InputError(
                "it sets the state of a random number generator, as torch.manual_seed and "
                "torch.utils.checkpoint do. Seed outside the model, and turn off its gradient "
                "checkpointing, which the plan replaces"
            )
