"""Sets of ops that are worth moving together."""

from typing import NamedTuple

import numpy as np

from regal_agents.schedulers.rng import Dice, below
from regal_env.graph.builders import Tables
from regal_env.toolkit import Bools, Ints
from regal_env.toolkit.jit import inner


class Region(NamedTuple):
    """Working arrays."""

    ops: Ints
    has_op: Bools  # [op] all false between calls, like the next
    has_tensor: Bools  # [tensor]


def new_region(tables: Tables) -> Region:
    ops, tensors = len(tables.cost), len(tables.size)
    return Region(np.zeros(ops, np.int64), np.zeros(ops, np.bool_), np.zeros(tensors, np.bool_))


@inner
def grow_region(tables: Tables, region: Region, dice: Dice, seed: int, most: int) -> int:
    """List up to `most` ops that tensors connect to `seed`, nearest first, and say how many.

    Tensors below a random size don't count, so the region's border is cheap to cross.
    """
    least = tables.sent_size[below(dice, len(tables.size))] if len(tables.size) else 0
    count, done = _add(region, 0, most, seed), 0
    while done < count < most:
        op = region.ops[done]
        done += 1
        for edge in range(tables.input_start[op], tables.input_start[op + 1]):
            count = _follow(tables, region, count, most, tables.inputs[edge], least)
        for tensor in range(tables.output_start[op], tables.output_start[op + 1]):
            count = _follow(tables, region, count, most, tensor, least)
    for op in region.ops[:count]:
        region.has_op[op] = False
    for tensor in range(len(tables.size)):
        region.has_tensor[tensor] = False
    return count


@inner
def _follow(tables: Tables, region: Region, count: int, most: int, tensor: int, least: int) -> int:
    if tables.sent_size[tensor] < least or region.has_tensor[tensor]:
        return count
    region.has_tensor[tensor] = True
    count = _add(region, count, most, tables.producer[tensor])
    for edge in range(tables.consumer_start[tensor], tables.consumer_start[tensor + 1]):
        count = _add(region, count, most, tables.consumers[edge])
    return count


@inner
def _add(region: Region, count: int, most: int, op: int) -> int:
    if count == most or region.has_op[op]:
        return count
    region.ops[count], region.has_op[op] = op, True
    return count + 1
