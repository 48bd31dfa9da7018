"""Bounds on the highest load of any device, whether the load is time or persistent memory."""

from typing import NamedTuple

import numpy as np

from regal_env._jit.arrays import Floats, Ints


class Work(NamedTuple):
    """Costs in a unit that is common to heterogeneous devices.

    Give each device any weight up to 1, and let an op's work be the least product of its cost on a
    device and that device's weight. No device then does more work in unit time than its weight.

    Attributes:
        amounts: `[op]` The op's work.
        rate: The sum of the weights, which is the most work that can be done in unit time.
    """

    amounts: Floats
    rate: float


def measure_work(cost: Floats) -> Work:
    """Weight each device by its speed over the ops that can run anywhere, given `[op, device]`."""
    totals = cost[np.isfinite(cost).all(axis=1)].sum(axis=0)
    weights = totals.min() / totals if totals.min() > 0 else np.ones(len(totals))
    weights = np.maximum(weights, 1e-100)  # An infinite cost times 0 would be NaN.
    return Work((cost * weights).min(axis=1), float(weights.sum()))


def pigeonhole_bound(sizes: Floats | Ints, devices: int) -> float:
    """Bound the fullest device's load, given items that can't be divided.

    Of the `k * devices + 1` largest items, some `k + 1` share a device, and these are at least as
    large as the smallest `k + 1` of them.
    """
    totals = np.concatenate(([0], np.sort(sizes)[::-1].cumsum()))
    k = np.arange(-(-len(sizes) // devices))
    bound: float = (totals[k * devices + 1] - totals[k * (devices - 1)]).max().item()
    return bound


def compute_load_bound(cost: Floats, leader: Ints) -> float:
    """Bound the compute time of the busiest device, given `[op, device]` costs and the groups.

    It is the largest of the total work over the rate, the pigeonhole bound of the colocation
    groups, and the cost of the groups that have only one possible device.
    """
    group_cost = np.zeros_like(cost)
    np.add.at(group_cost, leader, cost)
    work, is_allowed = measure_work(group_cost), np.isfinite(group_cost)
    is_forced = is_allowed & (is_allowed.sum(axis=1) == 1)[:, None]
    return max(
        float(work.amounts.sum()) / work.rate,
        pigeonhole_bound(group_cost.min(axis=1), cost.shape[1]),
        float(group_cost.sum(axis=0, where=is_forced).max()),
    )
