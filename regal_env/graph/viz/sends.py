"""The sends of a simulated plan, and the links that they occupy."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from regal_env._jit.arrays import Floats, Ints
from regal_env.graph.sim.profile import Profile
from regal_env.graph.sim.steps import is_run, sent_tensor


class Sends(NamedTuple):
    """A plan's send steps, in order. Each field is an array with one entry per send.

    A staged send's start and end are those of the receiver's read.
    """

    tensor: Ints
    source: Ints
    target: Ints
    start: Floats
    end: Floats


def sends_of(profile: Profile) -> Sends:
    tables, steps = profile.tables, profile.steps
    is_send = ~is_run(tables, steps.item)
    tensors = sent_tensor(tables, steps.item[is_send])
    sources = profile.placement[tables.producer[tensors]]
    times = profile.starts[is_send], profile.ends[is_send]
    return Sends(tensors, sources, steps.device[is_send], *times)


def count_links(profile: Profile) -> int:
    """Count the links that any plan could occupy.

    Plots take their height from this, so that all frames of an episode have the same size.
    """
    routes = profile.tables.routes
    between_devices = routes[~np.eye(len(routes), dtype=np.bool_)]
    return len(np.unique(between_devices[between_devices >= 0]))


def sends_by_link(profile: Profile) -> dict[int, Sends]:
    """Return the sends over each link that has any. Only queued transfers occupy links."""
    if not profile.tables.queued:
        return {}
    sends, positions = sends_of(profile), defaultdict(list)
    for position, route in enumerate(profile.tables.routes[sends.source, sends.target].tolist()):
        for link in route:
            if link >= 0:
                positions[link].append(position)
    return {
        link: Sends._make(column[positions[link]] for column in sends) for link in sorted(positions)
    }
