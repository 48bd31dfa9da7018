"""`regal-env generate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from regal_env.cli import flags
from regal_env.cli.output import format_result, progress_bar
from regal_env.core.errors import unknown_name, whole_number


def command(
    out: Annotated[Path, Argument(help="The folder to write to.")],
    count: Annotated[int, Option(help="How many graphs.")] = 10,
    seed: flags.Seed = 0,
    suffix: Annotated[str, Option("--format", help="pbtxt, pb, pbtxt.gz or pb.gz.")] = "pbtxt",
    as_json: flags.Json = False,
) -> str:
    """Write synthetic graphs, by REGAL's recipe, each named after its digest."""
    from regal_env.graph.generator import generate_graph
    from regal_env.graph.graph_file import GRAPH_SUFFIXES, save_graph

    formats = [known[1:] for known in GRAPH_SUFFIXES]
    if suffix not in formats:
        raise unknown_name("format", suffix, formats)
    whole_number("seed", seed, minimum=0)
    with progress_bar("generating", whole_number("count", count)) as progress:
        for index in range(count):
            graph = generate_graph((seed, index))
            save_graph(graph, out / f"graph_{graph.digest[:16]}.{suffix}")
            progress(index + 1)
    return format_result({"folder": str(out), "graphs": count}, as_json=as_json)
