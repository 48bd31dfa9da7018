"""`regal-env generate`."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from regal_env.cli import flags, output_files
from regal_env.cli.printing import format_result, progress_bar
from regal_env.core.errors import InputError, unknown_name, whole_number

if TYPE_CHECKING:
    from regal_env.graph.graph import Graph


def command(
    out: Annotated[Path, Argument(help="The folder to write to.")],
    seed: Annotated[
        int | None, Option(help="Make a new suite from this seed. [default: write synthetic-v1]")
    ] = None,
    split: Annotated[
        list[str] | None,
        Option(help="train, validation, test or test-unfiltered. Repeatable. [default: all]"),
    ] = None,
    count: Annotated[
        int | None, Option(help="Graphs in each split. [default: 10,000 in train, else 1,000]")
    ] = None,
    size: Annotated[
        int | None,
        Option(help="Ops in each graph of a new, unfiltered suite. [default: 51 to 201]"),
    ] = None,
    suffix: Annotated[str, Option("--format", help="pbtxt, pb or json; .gz may follow.")] = "pbtxt",
    workers: Annotated[
        int | None, Option(help="Processes that filter a new suite. [default: one a core]")
    ] = None,
    as_json: flags.Json = False,
) -> str:
    """Write synthetic-v1, or a new suite like it, as the folders and files of REGAL's data set."""
    from regal_env.graph.io.graph_file import GRAPH_SUFFIXES, save_graph
    from regal_env.graph.suites.folder import data_set_file, split_folder
    from regal_env.graph.suites.generator import check_size
    from regal_env.graph.suites.selection import topology_hash
    from regal_env.graph.suites.synthetic import NAME, SPLIT_SIZES

    formats = [known[1:] for known in GRAPH_SUFFIXES]
    if suffix not in formats:
        raise unknown_name("format", suffix, formats)
    for name in set(split or ()) - SPLIT_SIZES.keys():
        raise unknown_name("split", name, SPLIT_SIZES)
    if size is not None:
        size, seed = check_size(size), seed or 0
    sizes = {
        name: default if count is None else whole_number("count", count)
        for name, default in SPLIT_SIZES.items()
        if name in (split or SPLIT_SIZES)
    }
    for name, wanted in sizes.items():
        if seed is None and wanted > SPLIT_SIZES[name]:
            raise InputError(
                f"{NAME} has {SPLIT_SIZES[name]} {name} graphs; --seed makes a new suite"
            )
        folder = out / split_folder(name)
        if folder.is_dir() and any(folder.iterdir()):
            raise InputError(f"{folder} isn't empty, and its graphs would mix with the new ones")
        output_files.check_output(folder / "graph", None)

    graphs = _released_graphs(sizes) if seed is None else _new_graphs(seed, sizes, workers, size)
    # A folder with only the data set's file names is assumed to have graphs as small as its own.
    prefix = "" if size is None else f"{size}_ops_"
    with progress_bar("generating", sum(sizes.values())) as progress:
        for done, (name, graph) in enumerate(graphs, start=1):
            file = prefix + data_set_file(topology_hash(graph), suffix)
            save_graph(graph, out / split_folder(name) / file)
            progress(done)
    record = {"folder": str(out), "suite": NAME if seed is None else None, "seed": seed}
    record |= {} if size is None else {"size": size}
    return format_result(record | {"graphs": sum(sizes.values()), "splits": sizes}, as_json=as_json)


def _released_graphs(sizes: dict[str, int]) -> Iterator[tuple[str, "Graph"]]:
    from regal_env.graph.suites.synthetic import SyntheticSuite

    for split, size in sizes.items():
        suite = SyntheticSuite(split)
        yield from ((split, suite[index]) for index in range(size))


def _new_graphs(
    seed: int, sizes: dict[str, int], workers: int | None, ops: int | None
) -> Iterator[tuple[str, "Graph"]]:
    from regal_env.graph.suites.selection import passes_filter, select
    from regal_env.graph.suites.synthetic import FAMILY, Seed

    family = FAMILY + 1 + whole_number("seed", seed, minimum=0)
    count = None if workers is None else whole_number("workers", workers)
    with ProcessPoolExecutor(count, get_context("spawn")) as pool:

        def apply_filter(seeds: Sequence[Seed]) -> Iterator[bool]:
            if ops is not None:  # The filter's budgets suit only the default sizes.
                return (True for _ in seeds)
            return map(passes_filter, seeds) if count == 1 else pool.map(passes_filter, seeds)

        selected = select(family, sizes, apply_filter, ops)
        yield from ((split, graph) for split, _, graph in selected)
