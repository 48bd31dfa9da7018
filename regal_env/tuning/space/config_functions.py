"""Functions of a configuration, evaluated for many configurations with plain Python's results."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from regal_env._jit.arrays import Bools, Ints
from regal_env.core.errors import InputError, unknown_name
from regal_env.tuning.space.read_tracking import TrackedConfig, UntrackedRead

Config = dict[str, Any]
"""A value for each parameter."""
Rule = Callable[[Mapping[str, Any]], Any]
"""A function of one configuration, whose result depends on nothing else. It is always given the
parameters' own Python values, and one call serves all configurations that agree in those it
reads."""

_CHUNK = 1 << 16


class Batch(NamedTuple):
    """Many configurations of one space."""

    values: Mapping[str, Sequence[Any]]
    """Each parameter's values."""
    indices: Mapping[str, NDArray[Any]]
    """Each parameter's indices into its values. The arrays have the same number of dimensions, and
    broadcast to one shape, which has a configuration at each element."""

    @classmethod
    def at(cls, values: Mapping[str, Sequence[Any]], positions: NDArray[Any]) -> "Batch":
        """The configurations at these positions, [..., parameter]."""
        return cls(values, {name: positions[..., axis] for axis, name in enumerate(values)})

    def first(self, where: Bools) -> Config:
        """The first configuration at which `where`, broadcast to the batch's shape, is true."""
        place = np.unravel_index(where.argmax(), where.shape)
        return {
            name: self.values[name][indices[tuple(map(np.mod, place, indices.shape))]]
            for name, indices in self.indices.items()
        }


class Columns(dict[str, NDArray[Any]]):
    """An array of each parameter's values in a batch of configurations."""

    def __init__(self, batch: Batch) -> None:
        super().__init__({n: column(batch.values[n])[i] for n, i in batch.indices.items()})
        self.batch = batch


def column(values: Sequence[Any]) -> NDArray[Any]:
    """A parameter's values as an array that gives them back as they are."""
    types = {*map(type, values)}
    is_int64 = types == {int} and -(2**63) <= min(values) <= max(values) < 2**63
    return np.array(values, dtype=None if is_int64 or types in ({float}, {bool}) else object)


class _Results(NamedTuple):
    """A rule's results so far, by the combination of the values that it may have read."""

    values: Mapping[str, Sequence[Any]]
    names: tuple[str, ...] = ()
    """The parameters that the rule has read in any call."""
    keys: Ints = np.empty(0, dtype=np.int64)
    """Sorted. A key is a combination's place in the product of the values of `names`."""
    answers: NDArray[Any] = np.empty(0, dtype=np.bool_)


class BulkRule:
    """Evaluates a rule for many configurations, with the results of calling it on each.

    The rule is called once for each combination of the parameters that it has been seen to read.
    If a call needs another parameter, that one is added and the evaluation starts again. So every
    result comes from a call that could see only the values that it is stored under.

    Args:
        rule: the function to evaluate.
        as_condition: whether to give the truth value of each result, and not the result.
    """

    def __init__(self, rule: Rule, *, as_condition: bool = False) -> None:
        self._rule, self._as_condition = rule, as_condition
        self._results = _Results({})

    def __call__(self, columns: Columns) -> NDArray[Any]:
        """The result for each configuration of `ParameterSpace.columns`, in the columns' shape."""
        shape = np.broadcast_shapes(*(each.shape for each in columns.batch.indices.values()))
        return np.broadcast_to(self.evaluate(columns.batch), shape)

    def evaluate(self, batch: Batch, where: Bools | None = None) -> NDArray[Any]:
        """Evaluate the rule for a batch.

        Args:
            batch: the configurations.
            where: which of them to evaluate, with as many dimensions as the batch. The rule never
                sees the others, so it may divide by what an earlier one has shown not to be zero.

        Returns:
            An array that broadcasts to the batch's shape. Outside `where` it means nothing.
        """
        shape = np.broadcast_shapes(*(each.shape for each in batch.indices.values()))
        where = np.ones((1,) * len(shape), dtype=np.bool_) if where is None else where
        if 0 in shape or not where.any():
            return np.zeros(shape, dtype=np.bool_)
        results = self._results
        if results.values is not batch.values:
            results = _Results(batch.values, self._reads(batch.values, batch.first(where)))
        while True:
            keys = np.zeros((1,) * len(shape), dtype=np.int64)
            for name in results.names:
                keys = keys * len(batch.values[name]) + batch.indices[name]
            extended = self._extended(results, batch, keys, where)
            if extended.names == results.names:
                self._results = extended
                return np.asarray(
                    extended.answers.take(extended.keys.searchsorted(keys), mode="clip")
                )
            results = extended

    def _reads(self, values: Mapping[str, Sequence[Any]], config: Config) -> tuple[str, ...]:
        """The parameters that one call reads. Starting from these saves most restarts."""
        tracked = TrackedConfig(values)
        while len(tracked.known) < len(values):
            with suppress(UntrackedRead, Exception):  # `_extended` makes this call again.
                self._rule(tracked)
            if len(tracked.requested) == len(tracked.known):
                break
            tracked.known = {name: config[name] for name in tracked.requested}
        return tuple(name for name in values if name in tracked.requested)

    def _extended(self, results: _Results, batch: Batch, keys: Ints, where: Bools) -> _Results:
        """With answers for the keys in `where`; or with none, and the names that were lacking."""
        new = _distinct(keys, where)
        if len(results.keys):
            new = new[results.keys.take(results.keys.searchsorted(new), mode="clip") != new]
        if not len(new):
            return results
        tracked, answers = TrackedConfig(batch.values), []
        is_whole = len(results.names) == len(batch.values)
        for key, config in _combinations(results, new):
            if is_whole:
                answer = ask(self._rule, config)
            else:
                tracked.known = config
                try:
                    answer = self._rule(tracked)
                    if answer is tracked:
                        tracked.requested.update(batch.values)
                except UntrackedRead:
                    pass
                except Exception:
                    # Either the rule fails on a real dict too, or it needs to be given one.
                    ask(self._rule, batch.first(where & (keys == key)))
                    tracked.requested.update(batch.values)
                if tracked.requested:
                    names = tracked.requested.union(results.names)
                    return _Results(batch.values, tuple(n for n in batch.values if n in names))
            if not isinstance(answer, int | float | np.generic) and _is_several(answer):
                config = batch.first(where & (keys == key))
                answer = ask(self._rule, config)
                raise InputError(f"a rule must give one value, and for {config} gives {answer!r}")
            answers.append(answer or 0)
        if self._as_condition:
            _warn_of_inversion(self._rule, answers)
        found = np.array(list(map(bool, answers)) if self._as_condition else answers)
        if not len(results.keys):
            return results._replace(keys=new, answers=found)
        all_keys = np.concatenate((results.keys, new))
        order = all_keys.argsort(kind="stable")
        return results._replace(
            keys=all_keys[order], answers=np.concatenate((results.answers, found))[order]
        )


def _distinct(keys: Ints, where: Bools) -> Ints:
    """The sorted distinct keys that occur where the mask is true."""
    for axis, size in enumerate(keys.shape):
        if size == 1 < where.shape[axis]:
            where = np.asarray(where.any(axis=axis, keepdims=True))
    found = np.sort(keys[np.broadcast_to(where, keys.shape)])
    return found[np.diff(found, prepend=-1) > 0]


def _combinations(results: _Results, keys: Ints) -> Iterator[tuple[int, Config]]:
    """Each key, and the values that it stands for."""
    for start in range(0, len(keys), _CHUNK):
        rest = chunk = keys[start : start + _CHUNK]
        lists: list[list[Any]] = []
        for name in reversed(results.names):
            rest, indices = np.divmod(rest, len(results.values[name]))
            lists.insert(0, list(map(results.values[name].__getitem__, indices.tolist())))
        rows: Iterable[tuple[Any, ...]] = zip(*lists, strict=True) if lists else [()]
        configs = map(dict, map(zip, repeat(results.names), rows))
        yield from zip(chunk.tolist(), configs, strict=True)


def _is_several(answer: Any) -> bool:
    return type(answer) in (list, tuple) or bool(np.ndim(answer))


def _warn_of_inversion(rule: Rule, answers: Sequence[Any]) -> None:
    if all(type(answer) is int and answer in (-1, -2) for answer in answers) and -2 in answers:
        warnings.warn(
            f"{getattr(rule, '__name__', 'a rule')} gives only -1 or -2, which both count as true. "
            "That is what `~` makes of False and True: to negate a condition, write `not`",
            stacklevel=1,
        )


def ask(rule: Rule, config: Mapping[str, Any]) -> Any:
    """The rule's answer for one configuration."""
    try:
        return rule(config)
    except Exception as error:
        if isinstance(error, KeyError) and error.args and str(error.args[0]).isidentifier():
            raise unknown_name("parameter", error.args[0], config) from error
        name = getattr(rule, "__name__", "a rule")
        raise InputError(f"{name} raised {error!r} for the configuration {config}") from error
