"""The rules on which module may import which. Imports inside functions and for types count too."""

import ast
from importlib.util import find_spec
from pathlib import Path

import networkx as nx
import pytest

LOWEST = {"_exceptions", "_jit", "_io"}
MAY_IMPORT = {
    "_exceptions": set(),
    "_jit": {"_exceptions"},
    "_io": {"_exceptions"},
    "core": LOWEST,
    "graph": {*LOWEST, "core"},
    "tuning": {*LOWEST, "core"},
    "runtime": {*LOWEST, "core", "graph"},
    "envs": {*LOWEST, "core", "graph", "tuning"},
    "benchmark": {*LOWEST, "core", "graph", "tuning"},
    "toolkit": {*LOWEST, "core", "graph", "tuning", "envs"},
    "cli": {*LOWEST, "core", "graph", "tuning", "envs", "benchmark", "runtime"},
    "__main__": {"cli"},
}
PUBLIC_MODULES = {
    "regal_env",
    "regal_env.envs.sb3",
    "regal_env.graph.builders",
    "regal_env.graph.episode",
    "regal_env.graph.keys",
    "regal_env.graph.rules",
}


def modules_of(package):
    root = Path(find_spec(package).origin).parent
    for file in root.rglob("*.py"):
        name = ".".join(file.relative_to(root.parent).with_suffix("").parts)
        yield name.removesuffix(".__init__"), file


def imported_by(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from ((alias.name, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{file} has a relative import"
            yield from ((f"{node.module}.{alias.name}", node.module) for alias in node.names)


@pytest.fixture(scope="module")
def imports():
    """A graph with an edge from each of our modules to each of ours that it imports."""
    packages = ("regal_env", "regal_agents", "regal_kernels")
    files = {name: file for package in packages for name, file in modules_of(package)}
    graph = nx.DiGraph()
    for name, file in files.items():
        for submodule, module in imported_by(file):
            if module in files:
                graph.add_edge(name, submodule if submodule in files else module)
    return graph


def test_the_library_imports_only_lower_layers_and_never_the_plug_ins(imports):
    wrong = []
    for importer, imported in imports.edges:
        if importer.startswith("regal_env."):
            layer = importer.split(".")[1]
            allowed = tuple(f"regal_env.{each}." for each in (layer, *MAY_IMPORT[layer]))
            wrong += [(importer, imported)] * (not f"{imported}.".startswith(allowed))
    assert wrong == []


def test_agents_and_kernels_import_only_what_a_third_party_may(imports):
    wrong = [
        (importer, imported)
        for importer, imported in imports.edges
        if not importer.startswith("regal_env")
        and imported.startswith("regal_env")
        and not (imported in PUBLIC_MODULES or imported.startswith("regal_env.toolkit"))
    ]
    assert wrong == []


def test_there_are_no_import_cycles(imports):
    components = nx.strongly_connected_components(imports)
    assert [sorted(modules) for modules in components if len(modules) > 1] == []
