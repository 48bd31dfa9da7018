"""The order in which environments with `evaluate=True` run each graph of a split once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from regal_env.core.errors import InputError, whole_number

Evaluate = bool | Sequence[int]
"""What `evaluate=` accepts: a flag, or `(i, n)` for the share of environment `i` of `n`."""

FINISHED = "evaluation_finished"
"""The key in `info` that is true when an environment has no graph left."""
FINISHED_MESSAGE = (
    "the evaluation has finished, as every graph has had its episode: stop when "
    f"info[{FINISHED!r}] is true, or call reset() to start again"
)


@dataclass
class EvaluationPass:
    """One environment's progress through its share of a split.

    Environment `i` of `n` gets the graphs `i`, `i + n` and so on. The graphs of a last, incomplete
    round go to the last environments, because Stable-Baselines3's `evaluate_policy` waits for
    `(episodes + i) // n` episodes from environment `i`.

    Attributes:
        part: The environment's position in its batch.
        parts: The number of environments in the batch.
        started: The number of episodes that it has started.
        finished: Whether its last reset found no graph left.
    """

    part: int = 0
    parts: int = 1
    started: int = 0
    finished: bool = False

    @classmethod
    def from_argument(cls, evaluate: Evaluate) -> Self | None:
        """Return the pass that `evaluate=` describes, or None if it is false."""
        if isinstance(evaluate, bool | np.bool_):
            return cls() if evaluate else None
        if not (isinstance(evaluate, list | tuple) and len(evaluate) == 2):
            raise InputError(
                f"evaluate is True, False, or (i, n) for environment i of n, not {evaluate!r}"
            )
        parts = whole_number("n in evaluate=(i, n)", evaluate[1])
        part = whole_number("i in evaluate=(i, n)", evaluate[0], minimum=0, maximum=parts - 1)
        return cls(part, parts)

    def divide(self, num_envs: int) -> list[Self]:
        """Return a pass for each environment of a batch, which together cover this one's share."""
        if self.parts > 1:
            raise InputError("a vector environment divides the split itself: pass evaluate=True")
        return [type(self)(env, num_envs) for env in range(num_envs)]

    def restart(self) -> None:
        """Make the next reset start from this environment's first graph."""
        self.started = 0

    def next_index(self, num_graphs: int) -> int | None:
        """Return the index of the next episode's graph, or None if there is none left."""
        rounds, remainder = divmod(num_graphs, self.parts)
        index = self.started * self.parts + self.part
        if self.started < rounds:
            return index
        without_graph = self.parts - remainder
        is_in_last_round = self.started == rounds and self.part >= without_graph
        return index - without_graph if is_in_last_round else None

    def advance(self, index: int | None) -> None:
        """Record a successful reset to `next_index`. The reset after a finished pass restarts."""
        self.finished = index is None
        self.started = 0 if self.finished else self.started + 1
