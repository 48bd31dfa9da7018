"""The two sources of an imported op's cost: a roofline estimate, or a measurement."""

import math
import timeit
from collections.abc import Callable
from typing import Literal

from regal_env.core.errors import InputError
from regal_env.graph.importers.machine_load import record_timing
from regal_env.graph.importers.roofline import Roofline

Costs = Roofline | Literal["timed"]
DEFAULT_COSTS = Roofline()
_TIMED_RUNS = 5


def check_costs(costs: object) -> None:
    """Raise an `InputError` unless `costs` is a `Roofline` or `"timed"`."""
    if not (isinstance(costs, Roofline) or costs == "timed"):
        raise InputError(f'costs must be a Roofline or "timed", not {costs!r}')


def time_op(run: Callable[[], object]) -> int:
    """Return the fastest of five runs after a warm-up, in microseconds, rounded up.

    Call this inside `machine_load.warn_if_busy`, which warns about unreliable timings.
    """
    with record_timing() as seconds:
        run()
        seconds += timeit.repeat(run, number=1, repeat=_TIMED_RUNS)
    return math.ceil(1e6 * min(seconds))
