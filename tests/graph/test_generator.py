import csv

import numpy as np
import pytest

from regal_env import Graph, InputError, generate_graph
from regal_env.graph.suites import synthetic
from regal_env.graph.suites.suite import Size


@pytest.fixture(scope="module")
def graphs():
    return [generate_graph(seed) for seed in range(200)]


def test_a_seed_gives_one_graph():
    assert generate_graph(3) == generate_graph(3) != generate_graph(4)


def test_a_numpy_generator_gives_a_repeatable_stream_of_graphs():
    streams = [np.random.default_rng(5), np.random.default_rng(5)]
    first, second = ([generate_graph(rng, size=20) for _ in range(2)] for rng in streams)
    assert first == second
    assert first[0] != first[1]


def test_edges_go_to_higher_ids_and_the_source_precedes_ops_without_other_inputs(graphs):
    for graph in graphs:
        source, *ops = graph.ops
        assert (source.name, source.id, source.cost) == ("_SOURCE", 0, 0)
        assert all(op.predecessors and max(op.predecessors) < op.id for op in ops)
        assert all(op.predecessors == [0] for op in ops if 0 in op.predecessors)


def test_ops_follow_the_recipes_distributions(graphs):
    counts = [len(graph.ops) - 1 for graph in graphs]
    assert 50 <= min(counts) < 55
    assert 195 < max(counts) <= 200
    ops = [(graph, op) for graph in graphs for op in graph.ops[1:]]
    shares = np.bincount([len(op.output_sizes) for _, op in ops]) / len(ops)
    assert shares == pytest.approx([0.1, 0.8, 0.1], abs=0.01)
    sizes = [size for _, op in ops for size in op.output_sizes]
    assert (np.mean(sizes), np.std(sizes)) == pytest.approx((50, 10), abs=0.3)

    controls = sum(bool(g.op(other).output_sizes) for g, op in ops for other in op.control_inputs)
    assert controls / (controls + sum(len(op.inputs) for _, op in ops)) == pytest.approx(
        0.2, abs=0.01
    )
    touched = [
        (
            op.cost,
            sum(op.output_sizes) + sum(g.op(t.producer).output_sizes[t.port] for t in op.inputs),
        )
        for g, op in ops
    ]
    ratios = [cost / size for cost, size in touched if size]
    assert (np.mean(ratios), np.std(ratios)) == pytest.approx((1, 0.1), abs=0.005)


def test_every_graph_fits_the_default_spaces(graphs):
    needed = Size.of(graphs)
    assert np.less_equal(needed, synthetic.SIZE).all()
    assert 1400 < needed.edges < 1800


def test_density_spans_that_of_regals_own_graphs(data, graphs):
    with (data / "regal" / "validation_sizes.csv").open() as file:
        theirs = [int(row[1]) / int(row[0]) for row in list(csv.reader(file))[1:]]
    ours = [graph.num_edges / len(graph.ops) for graph in graphs]
    assert min(ours) * 0.9 < min(theirs)
    assert max(theirs) < max(ours) * 1.1


@pytest.mark.parametrize("size", [10, 11, 50, 201, 202, 700])
def test_a_size_is_the_exact_number_of_ops_of_a_valid_graph(size):
    for seed in range(12):
        graph = generate_graph(seed, size=size)
        assert len(graph.ops) == size
        assert all(op.predecessors and max(op.predecessors) < op.id for op in graph.ops[1:])
        for drawn, rebuilt in zip(graph.arrays, Graph(graph.ops).arrays, strict=True):
            assert np.array_equal(drawn, rebuilt)


def test_a_seed_gives_the_same_graph_with_and_without_its_own_size(graphs):
    for seed, graph in enumerate(graphs[:8]):
        assert generate_graph(seed, size=len(graph.ops)) == graph


def test_large_graphs_have_the_edges_per_op_of_the_largest_default_ones():
    arrays = [generate_graph(seed, size=5000).arrays for seed in range(12)]
    densities = [(len(each.inputs) + len(each.controls)) / 5000 for each in arrays]
    expected = [2, 0.05 * 199 / 2, (0.3 / 4 + 0.01 * 3 / 4) * 199 / 2]
    matches = np.isclose(np.array(densities)[:, None], expected, rtol=0.05)
    assert matches.any(axis=1).all()
    assert matches.any(axis=0).all()


def test_the_smallest_size_ends_for_every_seed():
    assert {len(generate_graph(seed, size=10).arrays.cost) for seed in range(1000)} == {10}


@pytest.mark.parametrize("size", [9, -1, 100.0, True, "100", 2_000_001])
def test_an_invalid_size_is_refused(size):
    with pytest.raises(InputError, match="size must be"):
        generate_graph(0, size=size)
