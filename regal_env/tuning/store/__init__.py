"""An SQLite store of measurements, for resuming runs, sharing results and querying them."""

from typing import Any

from regal_env._io.files import PathLike, is_sqlite
from regal_env.tuning.store import exchange, queries
from regal_env.tuning.store.database import Database
from regal_env.tuning.store.queries import ConfigSummary, Transfer
from regal_env.tuning.store.selection import Selection


class Store(Database):
    """An SQLite file of measurements, as written by `KernelProblem(store=...)`.

    Measurements are grouped into cases. A case is one kernel source at one problem size, on one
    device with one driver. Queries combine all the samples of a configuration within a case.
    Several processes may write to one store at once.

    Args:
        path: The SQLite file.
        create: Whether to create the file if it doesn't exist.

    Raises:
        InputError: The file is missing, isn't a store, or has a newer format.

    Examples:
        ```python
        with KernelProblem("sgemm", size=256, store="sgemm.db") as problem:
            solve(problem, "random", budget=20)
        store = Store("sgemm.db")
        for best in store.best(kernel="sgemm"):
            print(best.case.device, best.config, best.time_ms)
        store.export("sgemm.json.gz")
        ```
    """

    def best(self, *, statistic: str = "min", **selection: Any) -> list[ConfigSummary]:
        """Find the fastest configuration of each kernel, problem size and device.

        Args:
            statistic: How the samples of a configuration are reduced to a time: `"min"`, `"mean"`,
                `"median"` or `"expected"`, which is the mode of their estimated density.
            **selection: Filters: a `kernel` name, a problem `size`, part of a `device` name, or the
                start of a `case` id. A case is one kernel, problem size and device.

        Returns:
            A summary, with `case`, `config` and `time_ms`, for each case in which a configuration
                worked.

        Raises:
            InputError: No case matches the filters.
        """
        return [ranking[0] for ranking in self._rankings(statistic, selection)]

    def transfer(self, *, statistic: str = "min", **selection: Any) -> list[Transfer]:
        """Look up how each device's best configuration performs on the other devices.

        Args:
            statistic: How the samples of a configuration are reduced to a time: `"min"`, `"mean"`,
                `"median"` or `"expected"`, which is the mode of their estimated density.
            **selection: Filters: a `kernel` name, a problem `size`, part of a `device` name, or the
                start of a `case` id. A case is one kernel, problem size and device.

        Returns:
            A comparison for each ordered pair of devices that ran the same kernel at the same size.

        Raises:
            InputError: No case matches the filters.
        """
        return queries.transfers(self._rankings(statistic, selection))

    def pareto(self, *, statistic: str = "min", **selection: Any) -> list[ConfigSummary]:
        """Find the Pareto-optimal configurations in time, timing spread and local memory.

        Args:
            statistic: How the samples of a configuration are reduced to a time: `"min"`, `"mean"`,
                `"median"` or `"expected"`, which is the mode of their estimated density.
            **selection: Filters: a `kernel` name, a problem `size`, part of a `device` name, or the
                start of a `case` id. A case is one kernel, problem size and device.

        Returns:
            A summary of each configuration on each case's Pareto front, fastest first within a
                case.

        Raises:
            InputError: No case matches the filters.
        """
        rankings = self._rankings(statistic, selection)
        return [summary for ranking in rankings for summary in queries.pareto_front(ranking)]

    def export(self, path: PathLike, **selection: Any) -> int:
        """Write measurements as JSON for others to merge, without compiler logs or source code.

        Args:
            path: The `.json` or `.json.gz` file to write.
            **selection: Filters: a `kernel` name, a problem `size`, part of a `device` name, or the
                start of a `case` id. A case is one kernel, problem size and device.

        Returns:
            The number of measurements written.
        """
        return exchange.write_export(path, self.contents(Selection.of(**selection)))

    def merge(self, *paths: PathLike) -> int:
        """Add the measurements of exports or other stores, in one transaction, skipping duplicates.

        Args:
            *paths: The exports or stores to read.

        Returns:
            The number of measurements that were new.

        Raises:
            InputError: A file is missing or damaged. Nothing is added then.
        """
        loaded = [
            Database(p).contents() if is_sqlite(p) else exchange.load_export(p) for p in paths
        ]
        return self.add(each for contents in loaded for each in contents)

    def _rankings(self, statistic: str, selection: dict[str, Any]) -> list[list[ConfigSummary]]:
        contents = self.contents(Selection.of(**selection))
        rankings = (queries.rank(case, entries, statistic) for case, entries in contents)
        return [ranking for ranking in rankings if ranking[0].samples]
