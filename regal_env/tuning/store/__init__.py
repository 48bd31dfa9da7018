"""Measurements kept in SQLite: to resume from, to share, and to ask questions of."""

from typing import Any

from regal_env._io.files import PathLike, is_sqlite
from regal_env.tuning.store import exchange, queries
from regal_env.tuning.store.database import Database
from regal_env.tuning.store.queries import Standing, Transfer
from regal_env.tuning.store.selection import Selection


class Store(Database):
    """The measurements that `KernelProblem(store=...)` keeps.

    A query pools all the samples of a configuration, and takes their `statistic` as its time. Its
    `selection` is a `kernel`, a `size`, part of a `device`'s name, or the start of a `case`'s id.

    Args:
        create: make the file if there is none.
    """

    def best(self, *, statistic: str = "min", **selection: Any) -> list[Standing]:
        """The fastest configuration of each kernel, size and device."""
        return [ranking[0] for ranking in self._rankings(statistic, selection)]

    def transfer(self, *, statistic: str = "min", **selection: Any) -> list[Transfer]:
        """How each device's best fares on the others that have the same kernel and size."""
        return queries.transfers(self._rankings(statistic, selection))

    def pareto(self, *, statistic: str = "min", **selection: Any) -> list[Standing]:
        """Each case's configurations that no other beats in time, spread and local memory."""
        rankings = self._rankings(statistic, selection)
        return [standing for ranking in rankings for standing in queries.pareto_front(ranking)]

    def export(self, path: PathLike, **selection: Any) -> int:
        """Write measurements for others to merge, without logs or source. Returns how many."""
        return exchange.write_export(path, self.contents(Selection.of(**selection)))

    def merge(self, *paths: PathLike) -> int:
        """Add other exports or stores, all or none. Returns how many measurements were new."""
        loaded = [
            Database(p).contents() if is_sqlite(p) else exchange.load_export(p) for p in paths
        ]
        return self.add(each for contents in loaded for each in contents)

    def _rankings(self, statistic: str, selection: dict[str, Any]) -> list[list[Standing]]:
        contents = self.contents(Selection.of(**selection))
        rankings = (queries.rank(case, entries, statistic) for case, entries in contents)
        return [ranking for ranking in rankings if ranking[0].samples]
