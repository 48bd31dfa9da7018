"""The occupancy of links under queued transfers, with insertion of sends into idle periods.

A list scheduler decides on a send only when it places the consumer, which may be long after the
tensor was produced. The send can then often use a period in which its link was idle. The plan lists
sends in order of their start times, so the simulator starts none of them later than is found here.
"""

import numpy as np

from regal_env.graph.builders import Tables
from regal_env.graph.rules import Machine
from regal_env.toolkit import Floats
from regal_env.toolkit.jit import inner

_GAPS_PER_LINK = 6
_OPENS, _CLOSES = 0, 1


def new_link_gaps(tables: Tables) -> Floats:
    """Allocate `[link, gap, 2]` the start and end of the longest idle periods of each link."""
    return np.zeros((tables.cost.shape[1] ** 2 * tables.queued, _GAPS_PER_LINK, 2))


@inner
def clear_gaps(gaps: Floats) -> None:
    """Forget all idle periods."""
    for link in range(len(gaps)):
        for gap in range(_GAPS_PER_LINK):
            gaps[link, gap, _OPENS] = gaps[link, gap, _CLOSES] = 0.0


@inner
def find_slot(
    tables: Tables,
    machine: Machine,
    gaps: Floats,
    source: int,
    target: int,
    ready: float,
    duration: float,
) -> tuple[float, int]:
    """Return a send's earliest start, and the gap that it fits in or -1 if it goes last.

    A send over several links always goes last on each.
    """
    start, hops = ready, 0
    for hop in range(tables.routes.shape[2]):
        if tables.routes[source, target, hop] >= 0:
            start = max(start, machine.link_clock[tables.routes[source, target, hop]])
            hops += 1
    chosen, link = -1, tables.routes[source, target, 0]
    if hops == 1 and start > ready:
        for gap in range(_GAPS_PER_LINK):
            begin = max(ready, gaps[link, gap, _OPENS])
            if begin < start and begin + duration < gaps[link, gap, _CLOSES]:
                start, chosen = begin, gap
    return start, chosen


@inner
def reserve_slot(
    tables: Tables,
    machine: Machine,
    gaps: Floats,
    source: int,
    target: int,
    ready: float,
    duration: float,
) -> float:
    """Occupy the links of a send at the time that `find_slot` gives, and return that time."""
    start, gap = find_slot(tables, machine, gaps, source, target, ready, duration)
    for hop in range(tables.routes.shape[2]):
        link = tables.routes[source, target, hop]
        if link >= 0 and gap >= 0:
            closes, gaps[link, gap, _CLOSES] = gaps[link, gap, _CLOSES], start
            _add_gap(gaps, link, start + duration, closes)
        elif link >= 0:
            _add_gap(gaps, link, machine.link_clock[link], start)
            machine.link_clock[link] = start + duration
    return start


@inner
def _add_gap(gaps: Floats, link: int, opens: float, closes: float) -> None:
    """Record an idle period in place of the link's shortest, if it is longer."""
    shortest, length = -1, closes - opens
    for gap in range(_GAPS_PER_LINK):
        if gaps[link, gap, _CLOSES] - gaps[link, gap, _OPENS] < length:
            shortest, length = gap, gaps[link, gap, _CLOSES] - gaps[link, gap, _OPENS]
    if shortest >= 0:
        gaps[link, shortest, _OPENS], gaps[link, shortest, _CLOSES] = opens, closes
