"""Parameter spaces: the configurations that a kernel can be built in."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import product
from operator import getitem, mul
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from regal_env._jit.arrays import Bools, Ints
from regal_env.core.errors import InputError, unknown_name
from regal_env.tuning.space.config_functions import Batch, BulkRule, Columns, Config, Rule
from regal_env.tuning.space.repair import nearest_table

MAX_COMBINATIONS = 50_000_000
"""The most combinations of values that constraints are tried on."""

_LONGEST_PART = 512


class ParameterSpace:
    """The combinations of parameter values that meet every constraint.

    They are *numbered* in the order of the product, the last parameter changing fastest. A
    *position* is a configuration written as the index of each value in its parameter's list.

    Args:
        values: each parameter's numbers or strings, in order: neighbours should be alike.
        constraints: functions that are true of a valid configuration. They are applied in order,
            as by Python's `all`. Each is called once for every combination of the parameters that
            it reads, so several small constraints are faster than one that reads everything.
        active: for a parameter that matters only sometimes, the rule for when it does. Otherwise
            it has its first value, so that it makes no new configurations.
        among: positions, [configuration, parameter], outside which nothing is valid.
    """

    def __init__(
        self,
        values: Mapping[str, Iterable[Any]],
        constraints: Sequence[Rule] = (),
        active: Mapping[str, Rule] | None = None,
        among: ArrayLike | None = None,
    ) -> None:
        self.values = {name: _checked_values(name, choices) for name, choices in values.items()}
        self.constraints = (constraints,) if callable(constraints) else tuple(constraints)
        self.active = dict(active or {})
        self.shape = tuple(map(len, self.values.values()))
        for rule in (*self.constraints, *self.active.values()):
            if not callable(rule):
                raise InputError(f"a constraint is a function of a configuration, not {rule!r}")
        for name in self.active.keys() - self.values.keys():
            raise unknown_name("parameter", name, self.values)
        limit = MAX_COMBINATIONS if among is None else np.iinfo(np.int64).max
        if not self.shape or math.prod(self.shape) > limit:
            raise InputError(
                f"a space needs a parameter, and at most {limit:,} combinations of "
                f"values; this has {len(self.shape)} and {math.prod(self.shape):,}"
            )
        self._strides = [math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]
        self._indices = {
            name: {value: index for index, value in enumerate(choices)}
            for name, choices in self.values.items()
        }
        self._is_listed = among is not None
        self._cells = self._valid_cells(among)
        if not len(self._cells):
            raise InputError("no configuration meets the constraints")

    def _valid_cells(self, among: ArrayLike | None) -> Ints:
        """A *cell* is a combination's place in the product, valid or not."""
        if among is None:
            grid = dict(zip(self.values, np.indices(self.shape, sparse=True), strict=True))
            valid = self._meet_rules(Batch(self.values, grid), len(self.shape))
            return np.flatnonzero(np.broadcast_to(valid, self.shape))
        positions = np.asarray(among)
        if self.constraints or self.active:
            valid = self._meet_rules(Batch.at(self.values, positions), positions.ndim - 1)
            positions = positions[np.broadcast_to(valid, positions.shape[:-1])]
        cells = np.sort(self.cells_at(positions))
        return cells[np.diff(cells, prepend=-1) > 0]

    def _meet_rules(self, batch: Batch, dimensions: int) -> Bools:
        """The mask has length 1 along the axes that no rule reads, which keeps it small."""
        valid = np.ones((1,) * dimensions, dtype=np.bool_)
        for constraint in self.constraints:
            valid = valid & BulkRule(constraint, as_condition=True).evaluate(batch, valid)
        for name, is_active in self._activity.items():
            valid = valid & (is_active.evaluate(batch, valid) | (batch.indices[name] == 0))
        return valid

    def columns(self, positions: NDArray[Any]) -> Columns:
        """Each parameter's values at these positions."""
        return Columns(Batch.at(self.values, positions))

    def restricted(self, *constraints: Rule) -> "ParameterSpace":
        """The same parameters under further constraints."""
        among = self._all_positions if self._is_listed else None
        return ParameterSpace(self.values, (*self.constraints, *constraints), self.active, among)

    def __len__(self) -> int:
        return len(self._cells)

    def __getitem__(self, number: int) -> Config:
        cell = self._cells.item(number)
        config: Config = {}
        for stride, count, _, configs in self._parts:
            config |= configs[cell // stride % count]
        return config

    def __iter__(self) -> Iterator[Config]:
        return (self[number] for number in range(len(self)))

    def __contains__(self, config: Mapping[str, Any]) -> bool:
        try:
            return bool(self.numbers_at(self.position_of(config)) >= 0)
        except InputError:
            return False

    def position(self, number: int) -> list[int]:
        """The position of the valid configuration with this number."""
        cell = self._cells.item(number)
        position: list[int] = []
        for stride, count, positions, _ in self._parts:
            position += positions[cell // stride % count]
        return position

    def positions(self, numbers: ArrayLike) -> Ints:
        """The positions, [..., parameter], of the valid configurations with these numbers."""
        cells = self._cells[np.asarray(numbers)][..., None]
        return np.asarray(cells // np.array(self._strides) % self.shape)

    def cells_at(self, positions: Any) -> Ints:
        """Each position's place in the product of the values, valid or not."""
        return np.asarray(np.einsum("...i,i", positions, np.array(self._strides, dtype=np.int64)))

    def numbers_at(self, positions: ArrayLike) -> Ints:
        """The number of the configuration at each position, or -1 where it isn't valid."""
        cells = self.cells_at(positions)
        numbers = np.minimum(self._cells.searchsorted(cells), len(self) - 1)
        return np.where(self._cells[numbers] == cells, numbers, -1)

    def config_at(self, position: Iterable[int]) -> Config:
        """The configuration at a position, valid or not."""
        return dict(zip(self.values, map(getitem, self.values.values(), position), strict=True))

    def position_of(self, config: Mapping[str, Any]) -> Ints:
        """The position of a configuration, valid or not, whose values are all in the lists."""
        return np.array(self._indices_of(config))

    def _indices_of(self, config: Mapping[str, Any]) -> list[int]:
        for name in config.keys() - self.values.keys():
            raise unknown_name("parameter", name, self.values)
        try:
            return [indices[config[name]] for name, indices in self._indices.items()]
        except (KeyError, TypeError):
            for name, choices in self.values.items():
                if name not in config:
                    raise InputError(f"the configuration has no value for {name}") from None
                if config[name] not in choices:
                    raise InputError(
                        f"{name} must be one of {choices}, not {config[name]!r}"
                    ) from None
            raise

    def repair(self, config: Mapping[str, Any]) -> Config:
        """The valid configuration nearest to `config`: itself, if it is valid.

        Inactive parameters first take their first values. Distance is then the sum, over the
        parameters, of places moved along their lists. Ties go to the lowest number.
        """
        return self[self.nearest(config)]

    def nearest(self, config: Mapping[str, Any]) -> int:
        """The number of a configuration's repair."""
        return self.nearest_to(self._indices_of(config))

    def nearest_to(self, position: Sequence[int]) -> int:
        """The number of the repair of the configuration at a position."""
        if self.active:
            config = self.config_at(position)
            position = [
                0 if name in self.active and not self.active[name](config) else index
                for name, index in zip(self.values, position, strict=True)
            ]
        cell = sum(map(mul, position, self._strides))
        if vars(self).get("repairs") is None:  # The table isn't made until it is needed.
            number = int(self._cells.searchsorted(cell))
            if number < len(self._cells) and self._cells.item(number) == cell:
                return number
        if self.repairs is not None:
            return int(self.repairs.item(cell))
        offsets = self._all_positions - np.array(position, dtype=np.int32)
        return int(np.abs(offsets).sum(axis=1).argmin())

    def nearest_to_each(self, positions: Ints) -> Ints:
        """`nearest_to` for each row of [row, parameter]."""
        if self.repairs is None:
            return np.array([self.nearest_to(row) for row in positions.tolist()], dtype=np.int64)
        return self.repairs[self.cells_at(self.without_inactive(positions))].astype(np.int64)

    def without_inactive(self, positions: Ints) -> Ints:
        """Rows of [row, parameter], with their inactive parameters at their first values."""
        if not (self.active and len(positions)):
            return positions
        batch, kept = Batch.at(self.values, positions), positions.copy()
        for axis, name in enumerate(self.values):
            if name in self.active:
                kept[:, axis] *= self._activity[name].evaluate(batch)
        return kept

    @cached_property
    def _activity(self) -> dict[str, BulkRule]:
        return {name: BulkRule(rule, as_condition=True) for name, rule in self.active.items()}

    @cached_property
    def _parts(self) -> list[tuple[int, int, list[tuple[int, ...]], list[Config]]]:
        """Runs of parameters, each with its stride, and its count, positions and configurations.

        Joining a few of these is several times faster than going through the parameters.
        """
        runs: list[list[int]] = []
        for axis, size in enumerate(self.shape):
            if not runs or size * math.prod(self.shape[a] for a in runs[-1]) > _LONGEST_PART:
                runs.append([])
            runs[-1].append(axis)
        parts = []
        for run in runs:
            names = [list(self.values)[axis] for axis in run]
            positions = list(product(*(range(self.shape[axis]) for axis in run)))
            rows = product(*(self.values[name] for name in names))
            configs = [dict(zip(names, row, strict=True)) for row in rows]
            parts.append((self._strides[run[-1]], len(positions), positions, configs))
        return parts

    @cached_property
    def _all_positions(self) -> NDArray[np.int32]:
        return self.positions(np.arange(len(self))).astype(np.int32)

    @cached_property
    def repairs(self) -> NDArray[np.int32] | None:
        """The nearest number to each cell, or None where such a table would be too large."""
        return nearest_table(self.shape, self._cells)

    def __reduce__(self) -> tuple[Any, ...]:
        # The tables take megabytes to send, and milliseconds to make again.
        among = self._all_positions if self._is_listed else None
        return type(self), (self.values, self.constraints, self.active, among)


def _checked_values(name: str, choices: Iterable[Any]) -> tuple[Any, ...]:
    if isinstance(choices, str) or not isinstance(choices, Iterable):
        raise InputError(f"the parameter {name} needs a list of values, not {choices!r}")
    values = tuple(each.item() if isinstance(each, np.generic) else each for each in choices)
    for value in values:
        if not (
            isinstance(value, str) or (isinstance(value, int | float) and math.isfinite(value))
        ):
            raise InputError(f"the values of {name} must be numbers or strings, not {value!r}")
    if not values or len(set(values)) < len(values):
        raise InputError(f"the parameter {name} needs distinct values, not {values}")
    return values
