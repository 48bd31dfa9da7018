"""Parameter spaces: the configurations that a kernel can be built in."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from regal_env.core.errors import InputError, unknown_name
from regal_env.core.problem import Bools, Ints

Config = dict[str, Any]
"""A value for each parameter."""
Rule = Callable[[Mapping[str, Any]], Any]
"""A function of a configuration. It is given an array for each parameter, to answer for every
configuration at once, so it is written with `&` and `|`, not `and` and `or`."""

MAX_COMBINATIONS = 50_000_000


class ParameterSpace:
    """The combinations of parameter values that meet every constraint.

    They are numbered in the order of the product, the last parameter changing fastest. A
    *position* is a configuration written as the index of each value in its parameter's list.

    Args:
        values: each parameter's values, in order: neighbours should be alike.
        constraints: rules that a valid configuration meets.
        active: for a parameter that matters only sometimes, the rule for when it does. Otherwise
            it has its first value, so that it makes no new configurations.
    """

    def __init__(
        self,
        values: Mapping[str, Sequence[Any]],
        constraints: Sequence[Rule] = (),
        active: Mapping[str, Rule] | None = None,
    ) -> None:
        self.values = {name: tuple(choices) for name, choices in values.items()}
        self.constraints = tuple(constraints)
        self.active = dict(active or {})
        self.shape = tuple(map(len, self.values.values()))
        for name, choices in self.values.items():
            if not choices or len(set(choices)) < len(choices):
                raise InputError(f"the parameter {name} needs distinct values, not {choices}")
        for name in self.active.keys() - self.values.keys():
            raise unknown_name("parameter", name, self.values)
        if not self.shape or math.prod(self.shape) > MAX_COMBINATIONS:
            raise InputError(
                f"a space needs a parameter, and at most {MAX_COMBINATIONS:,} combinations of "
                f"values; this has {len(self.shape)} and {math.prod(self.shape):,}"
            )
        self._valid = self._check_every_combination()
        self._cells = np.flatnonzero(self._valid)
        if not len(self._cells):
            raise InputError("no configuration meets the constraints")

    def _check_every_combination(self) -> Bools:
        axes = np.meshgrid(*self.values.values(), indexing="ij", sparse=True)
        columns = dict(zip(self.values, axes, strict=True))
        valid = np.ones(self.shape, dtype=np.bool_)
        for constraint in self.constraints:
            valid &= constraint(columns)
        for name, is_active in self.active.items():
            valid &= is_active(columns) | (columns[name] == self.values[name][0])
        return valid

    def restricted(self, *constraints: Rule) -> "ParameterSpace":
        """The same parameters under further constraints."""
        return ParameterSpace(self.values, (*self.constraints, *constraints), self.active)

    def __len__(self) -> int:
        return len(self._cells)

    def __getitem__(self, number: int) -> Config:
        return self.config_at(self.positions(number))

    def __iter__(self) -> Iterator[Config]:
        return (self[number] for number in range(len(self)))

    def __contains__(self, config: Mapping[str, Any]) -> bool:
        try:
            return bool(self._valid[tuple(self.position_of(config))])
        except InputError:
            return False

    def positions(self, numbers: ArrayLike) -> Ints:
        """The positions, [..., parameter], of the valid configurations with these numbers."""
        return np.stack(np.unravel_index(self._cells[np.asarray(numbers)], self.shape), axis=-1)

    def config_at(self, position: Ints) -> Config:
        """The configuration at a position, valid or not."""
        pairs = zip(self.values.items(), position, strict=True)
        return {name: choices[index] for (name, choices), index in pairs}

    def position_of(self, config: Mapping[str, Any]) -> Ints:
        """The position of a configuration, valid or not, whose values are all in the lists."""
        for name in config.keys() - self.values.keys():
            raise unknown_name("parameter", name, self.values)
        for name, choices in self.values.items():
            if name not in config:
                raise InputError(f"the configuration has no value for {name}")
            if config[name] not in choices:
                raise InputError(f"{name} must be one of {choices}, not {config[name]!r}")
        return np.array([choices.index(config[name]) for name, choices in self.values.items()])

    def repair(self, config: Mapping[str, Any]) -> Config:
        """The valid configuration nearest to `config`: itself, if it is valid.

        Inactive parameters first take their first values. Distance is then the sum, over the
        parameters, of places moved along their lists. Ties go to the lowest number.
        """
        position = self.position_of(config)
        for axis, name in enumerate(self.values):
            if name in self.active and not self.active[name](config):
                position[axis] = 0
        if self._valid[tuple(position)]:
            return self.config_at(position)
        return self[self._nearest[tuple(position)]]

    @cached_property
    def _nearest(self) -> Ints:
        """For every position, the number of the nearest valid configuration.

        This distance separates by axis, so a sweep each way along each axis finds it. Holding
        distance × count + number in one integer lets `minimum` break the ties too.
        """
        count = len(self)
        nearest = np.full(self.shape, (sum(self.shape) + 1) * count, dtype=np.int64)
        nearest.flat[self._cells] = np.arange(count)
        for axis in range(nearest.ndim):
            forwards = np.moveaxis(nearest, axis, 0)
            for lines in (forwards, forwards[::-1]):
                for index in range(1, len(lines)):
                    lines[index] = np.minimum(lines[index], lines[index - 1] + count)
        return nearest % count

    def __reduce__(self) -> tuple[Any, ...]:
        # The tables take megabytes to send, and milliseconds to make again.
        return type(self), (self.values, self.constraints, self.active)
