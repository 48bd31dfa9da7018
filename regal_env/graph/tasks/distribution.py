"""A distribution of hardware, which is a few independent choices among listed alternatives."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

_LIMIT_DIGITS = 4


class MemoryScale(NamedTuple):
    """The sizes in bytes from which one graph's memory limits are derived.

    Attributes:
        peak: A limit that the graph's known feasible plan meets on every variant's hardware.
        span: The amount of which a limit adds a percentage to `peak`.
    """

    peak: int
    span: int

    def limit(self, percent: float) -> int:
        """Return the limit with this much headroom, rounded up to four significant digits."""
        exact = max(self.peak + int(self.span * percent) // 100, 1)
        unit: int = 10 ** max(len(str(exact)) - _LIMIT_DIGITS, 0)
        return -(-exact // unit) * unit


class HardwareDraw(NamedTuple):
    """One outcome of a `HardwareDistribution`, whose memory limit still depends on the graph.

    Attributes:
        keywords: The hardware keywords other than `memory_limit`.
        headroom: The percentage for `MemoryScale.limit`, or None for no limit.
    """

    keywords: dict[str, Any]
    headroom: float | None


@dataclass(frozen=True)
class HardwareDistribution:
    """Hardware of which each part is chosen uniformly and independently from its alternatives.

    Attributes:
        fixed: The hardware keywords that never vary.
        parts: For each part of the hardware, the keywords of each alternative.
        headrooms: The alternatives for `HardwareDraw.headroom`.
    """

    fixed: Mapping[str, Any]
    parts: Sequence[Sequence[Mapping[str, Any]]] = ()
    headrooms: Sequence[float | None] = (None,)

    def hashed(self, key: str) -> HardwareDraw:
        """Return the outcome for a key. It is the same on every platform and in every release."""
        digest = hashlib.sha256(key.encode()).digest()
        return self._outcome(int.from_bytes(digest[:8], "big"))

    def sample(self, rng: np.random.Generator) -> HardwareDraw:
        """Return a random outcome."""
        return self._outcome(int(rng.integers(2**62)))

    def _outcome(self, number: int) -> HardwareDraw:
        """Read a number's digits in a mixed radix, as one choice for each part."""
        keywords = dict(self.fixed)
        for alternatives in self.parts:
            number, choice = divmod(number, len(alternatives))
            keywords.update(alternatives[choice])
        return HardwareDraw(keywords, self.headrooms[number % len(self.headrooms)])
