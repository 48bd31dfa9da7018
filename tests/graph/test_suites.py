import csv
import gzip
import hashlib
import json

import gymnasium as gym
import numpy as np
import pytest
from scipy.stats import ks_2samp

from regal_env import (
    Evaluator,
    Graph,
    GraphProblem,
    InputError,
    Op,
    SearchOver,
    load_suite,
    save_graph,
    solve,
)
from regal_env.core.agent import find_agent
from regal_env.graph.suites import folder, selection, sources, synthetic
from regal_env.graph.suites.generator import generate_graph
from regal_env.graph.suites.suite import Size
from tests import cases

SPLITS = {"train": 10_000, "validation": 1_000, "test": 1_000, "test-unfiltered": 1_000}


def digest_of(digests):
    return hashlib.sha256(" ".join(digests).encode()).hexdigest()[:16]


def test_the_suites_are_frozen():
    """Each graph is checked against its listed digest as it loads, and these pin the lists."""
    index = json.loads(gzip.decompress(synthetic.INDEX_FILE.read_bytes()))
    assert {split: len(index[split]["candidates"]) for split in index} == SPLITS
    assert (
        digest_of(each for split in SPLITS for each in index[split]["digests"])
        == "ebb2610f41700743"
    )
    assert digest_of(graph.digest for graph in load_suite("models-v1")) == "7bf30a17d6aaeac4"


@pytest.mark.parametrize("split", SPLITS)
def test_a_sample_of_each_split_is_rebuilt_with_its_digest_and_no_topology_twice(split):
    suite = load_suite("synthetic-v1", split)
    assert len(suite) == SPLITS[split]
    assert len({selection.topology_hash(graph) for graph in suite[:: len(suite) // 40]}) == 40


def test_a_graph_that_comes_out_differently_is_refused(monkeypatch):
    monkeypatch.setattr(synthetic, "FAMILY", 1)
    with pytest.raises(InputError, match="synthetic-v1/test/0 isn't the graph that was published"):
        load_suite("synthetic-v1", "test")[0]


def test_the_suites_sizes_are_like_those_of_regals_own(data):
    with (data / "regal" / "validation_sizes.csv").open() as file:
        theirs = np.array(list(csv.reader(file))[1:], dtype=float)
    ours = np.array([Size.of([graph]) for graph in load_suite("synthetic-v1", "validation")[:300]])
    assert ks_2samp(ours[:, 0], theirs[:, 0]).pvalue > 0.05
    assert ks_2samp(ours[:, 2], theirs[:, 1]).pvalue > 0.05


@pytest.mark.slow
def test_the_filter_keeps_a_graph_if_ten_times_the_budget_cuts_runtime_by_a_fifth():
    results = []
    for number in range(8):
        seed = synthetic.candidate_seed(1, "train", number)
        problem, costs = GraphProblem(generate_graph(seed)), []
        for budget in (1_000, 10_000):
            evaluator = Evaluator(problem, budget)
            with pytest.raises(SearchOver):
                find_agent("brkga")(evaluator, np.random.default_rng((*seed, 1)))
            costs.append(evaluator.best.cost)
        results.append(selection.passes_filter(seed))
        assert results[-1] == (costs[1] <= 0.8 * costs[0])
    assert set(results) == {True, False}


def test_selection_skips_what_fails_and_any_topology_that_is_taken(monkeypatch):
    monkeypatch.setattr(
        selection, "generate_graph", lambda seed, size: cases.chains(1 + seed[0] // 4)
    )
    chosen = selection.select(1, {"test": 2, "train": 1}, lambda seeds: [s[0] % 2 for s in seeds])
    assert [(split, seed[0]) for split, seed, _ in chosen] == [
        ("test", 1),
        ("test", 5),
        ("train", 9),
    ]


def test_the_topology_hash_ignores_ids_sizes_and_costs():
    def graph(*edges):
        ids = dict.fromkeys(op for edge in edges for op in edge)
        return Graph(Op(op, control_inputs=tuple(a for a, b in edges if b == op)) for op in ids)

    diamond = selection.topology_hash(cases.diamond())
    assert selection.topology_hash(graph((7, 0), (5, 0), (9, 5), (9, 7))) == diamond
    assert selection.topology_hash(graph((7, 0), (5, 0), (9, 5), (5, 7))) != diamond


@pytest.mark.slow
def test_the_models_are_of_every_kind_and_as_their_list_says():
    suite = load_suite("models-v1")
    kinds = {(entry["kind"], entry["mode"]) for entry in suite.entries}
    assert len(kinds) == 3 * 2
    assert len(suite) >= 10
    assert suite.largest == Size.of(suite)
    problem = suite.problem("seq2seq-infer", memory_limit=None)
    assert solve(problem, "list-search", budget=50).cost < 0.8 * problem.tables.cost[:, 0].sum()


@pytest.fixture
def data_set(tmp_path):
    for split, seeds in {"train": range(6), "valid": [6], "test": [7, 8]}.items():
        for seed in seeds:
            save_graph(generate_graph(seed), tmp_path / split / f"graph_{seed - 3}1234567.pbtxt")
    return tmp_path


def test_the_data_sets_folder_is_read_lazily_and_each_file_parsed_once(data_set, monkeypatch):
    read, load = [], folder.load_graph
    monkeypatch.setattr(folder, "load_graph", lambda path: read.append(path.name) or load(path))
    env = gym.make("regal/GraphPlacement-v0", graphs=data_set)
    assert len(read) <= 2
    seen = {env.reset(seed=seed)[1]["graph"] for seed in range(40)}
    assert sorted(read) == sorted(seen) == sorted(f.name for f in (data_set / "train").iterdir())
    assert env.graphs["graph_-31234567.pbtxt"] == generate_graph(0)


def test_a_split_chooses_among_the_data_sets_folders(data_set):
    counts = [len(sources.resolve_graphs(data_set, split)) for split in ("validation", "test")]
    assert counts == [1, 2]
    assert len(sources.resolve_graphs(data_set / "test")) == 2
    with pytest.raises(InputError, match="Did you mean 'test'"):
        sources.resolve_graphs(data_set, "tests")
    with pytest.raises(InputError, match="has no folder 'valid'"):
        sources.resolve_graphs(data_set / "test", "validation")


@pytest.mark.parametrize("name", ["graph_9876543210.pbtxt", "graph_1.pb.gz"])
def test_the_largest_graph_of_a_folder_fits_the_spaces(data_set, name):
    large = cases.chains(1, 999)
    save_graph(large, data_set / "test" / name)
    assert gym.make("regal/GraphSchedule-v0", graphs=data_set, split="test").max_ops == 999


def test_a_suites_splits_and_graphs_can_be_named():
    assert sources.resolve_graphs("synthetic-v1/test").name == "synthetic-v1/test"
    assert sources.resolve_graph("synthetic-v1/test/3")[0] == load_suite("synthetic-v1", "test")[3]
    pair = sources.resolve_graphs(["models-v1/unet-train", "models-v1/squeezenet-infer"])
    assert (len(pair), pair.hardware) == (2, load_suite("models-v1").hardware)
    with pytest.raises(InputError, match="no splits"):
        load_suite("models-v1", "test")
