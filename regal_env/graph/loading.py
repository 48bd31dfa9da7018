"""Resolution of a problem's `graph` argument, which may be a graph or the path of a file."""

import os
from pathlib import Path

from regal_env.core.errors import InputError
from regal_env.graph.graph import Graph
from regal_env.graph.io.graph_file import load_graph
from regal_env.graph.suite_hardware import SUITE_HARDWARE


def as_graph(source: object) -> Graph:
    """Return a `Graph` unchanged or load one from a path. Anything else raises an `InputError`."""
    if isinstance(source, Graph):
        return source
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"a problem takes a Graph or a file, not a {type(source).__name__}. "
            "from_networkx, from_torch and from_onnx make a Graph"
        )
    if str(source).partition("/")[0] in SUITE_HARDWARE and not Path(source).exists():
        raise InputError(
            f"{source}: no such file. For a suite's graph, use load_suite(...).problem"
        )
    return load_graph(source)
