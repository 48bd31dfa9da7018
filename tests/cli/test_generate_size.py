from pathlib import Path

from regal_env import load_graph
from regal_env.graph.suites.sources import resolve_graphs
from regal_env.graph.suites.suite import Size


def test_generate_makes_a_suite_of_one_size_whose_graphs_fit_its_spaces(answer):
    result = answer("generate data --size 500 --count 4 --split train --format pb")
    assert (result["graphs"], result["size"], result["seed"]) == (4, 500, 0)
    graphs = [load_graph(file) for file in Path("data", "train").iterdir()]
    assert [len(graph.ops) for graph in graphs] == [500] * 4
    assert resolve_graphs("data").largest == Size.of(graphs)


def test_generate_refuses_an_invalid_size_before_writing(run):
    status, _, error = run("generate data --size 3")
    assert status != 0
    assert "size must be a whole number of at least 10" in error
    assert not Path("data").exists()
