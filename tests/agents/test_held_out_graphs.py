"""The shipped policies saw no held-out graph, by the records that their training wrote."""

import gzip
import json
import shutil
from dataclasses import replace
from functools import cache
from itertools import combinations

import pytest

from regal_agents.training.config import SHIPPED_POLICIES
from regal_agents.training.data_record import (
    TRAINING_DIGESTS,
    UNRECORDED,
    VALIDATION_DIGESTS,
    graph_digests,
    listed_graphs,
    merge_digests,
)
from regal_agents.training.graphs import default_graphs
from regal_env import GraphProblem, generate_graph, load_suite, save_graph, solve, train
from regal_env._io.policy import load_policy, save_policy
from regal_env.graph.suites import synthetic
from regal_env.graph.tasks import TASKS
from regal_env.toolkit.envs import env_class
from tests import cases

GENERATED = ("synthetic-v1", "training-v1")
PLACEMENT = "regal/GraphPlacement-v0"
FOLDERS = sorted(file.parent for file in SHIPPED_POLICIES.rglob("policy.json"))


@cache
def digests_of(name, split):
    """The starts of a split's digests. The index of synthetic-v1 has 8 digits of each."""
    if name == "synthetic-v1":
        return set(json.loads(gzip.decompress(synthetic.INDEX_FILE.read_bytes()))[split]["digests"])
    suite = TASKS[name].suite(split) if name in TASKS else load_suite(name, split)
    if name == "training-v1":
        return {graph.digest[:16] for graph in suite}
    return {entry["digest"][:16] for entry in suite.entries}


def split_of(entry):
    """Find the split that an entry of a record names, or that has the graph with that digest."""
    if entry.partition("/")[0] in GENERATED:
        return entry
    if entry in digests_of("models-v1", "train"):
        return "models-v1"
    for name in ("models-v2", *GENERATED):  # The slowest to list is last.
        for split in reversed(load_suite(name).splits):
            if {entry, entry[:8]} & digests_of(name, split):
                return f"{name}/{split}"
    return "graphs of no bundled suite"


def by_the_options(metadata, key):
    """The graphs of a training that listed none, which did record its options and its start."""
    record = metadata.training
    settings = record.get("settings", {})
    options = {"graphs": default_graphs(metadata.env), **record.get("env_options", {})}
    if key == VALIDATION_DIGESTS:
        variants = [{"graphs": options["graphs"].removesuffix("/train"), "split": "validation"}]
    else:
        variants = settings.get("turns") or [{}]
    for variant in variants:
        graphs = (options | variant)["graphs"]
        is_generated = isinstance(graphs, str) and graphs.partition("/")[0] in GENERATED
        # A file or a sampler may have changed since, so its name proves nothing.
        yield from graph_digests(options | variant) if is_generated else [UNRECORDED]
    if start := record.get("start"):
        is_shipped = SHIPPED_POLICIES / start in FOLDERS
        yield from graphs_seen(SHIPPED_POLICIES / start, key) if is_shipped else [UNRECORDED]


def graphs_seen(folder, key):
    metadata = load_policy(folder)[0]
    entries = set(listed_graphs(metadata.training, key))
    if UNRECORDED in entries or (key == TRAINING_DIGESTS and not entries):
        return entries - {UNRECORDED} | set(by_the_options(metadata, key))
    return entries


def violations(folder):
    """List a policy's uses of graphs that aren't known to be in a split for that purpose.

    A graph from elsewhere counts too, since it could be a changed copy of a test graph.
    """
    found = set()
    for key, use, allowed in (
        (TRAINING_DIGESTS, "trained", ("/train",)),
        (VALIDATION_DIGESTS, "selected", ("/train", "/validation")),
    ):
        for entry in graphs_seen(folder, key):
            origin = "unrecorded graphs" if entry == UNRECORDED else split_of(entry)
            if not origin.endswith(allowed):
                found.add(f"{use} on {origin}")
    return sorted(found)


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_shipped_policy_was_trained_on_train_splits_and_selected_on_no_test_split(folder):
    metadata = load_policy(folder)[0]
    if env_class(metadata.env).family == "graph":
        assert violations(folder) == []
    else:
        assert metadata.training["recording_digests"]


def test_the_shipped_policies_take_under_five_megabytes_together():
    files = [file for file in SHIPPED_POLICIES.rglob("*") if file.is_file()]
    assert {file.parent for file in files} == set(FOLDERS) != set()
    assert sum(file.stat().st_size for file in files) < 5_000_000


def test_no_graph_or_family_of_the_real_models_is_in_two_splits():
    def values(split, field):
        suites = [load_suite("models-v2", split), *(task.suite(split) for task in TASKS.values())]
        return {entry[field] for suite in suites for entry in suite.entries}

    for field in ("digest", "family"):
        for first, second in combinations(("train", "validation", "test"), 2):
            assert not values(first, field) & values(second, field)


@pytest.mark.parametrize("name", ["synthetic-v1", cases.slow("training-v1")])
def test_no_graph_of_a_generated_suite_is_in_two_splits(name):
    """A record can therefore name a split in place of its graphs."""
    for first, second in combinations(load_suite(name).splits, 2):
        assert not digests_of(name, first) & digests_of(name, second)


def first_digest(name, split):
    return min(digests_of(name, split))


def write_policy(folder, **record):
    metadata, weights = load_policy(cases.SAMPLES / "policy-v2")
    save_policy(folder, replace(metadata, training={"steps": 1, **record}), weights)
    return folder


@pytest.mark.parametrize("task", TASKS)
def test_the_check_finds_a_test_graph_of_each_task(task, tmp_path):
    digests = [first_digest(task, "train"), first_digest(task, "test")]
    assert violations(write_policy(tmp_path, graph_digests=digests[:1])) == []
    write_policy(tmp_path, graph_digests=digests)
    assert violations(tmp_path) == ["trained on models-v2/test"]


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"graph_digests": ["training-v1/test"]}, "trained on training-v1/test"),
        ({"graph_digests": ["synthetic-v1/validation"]}, "trained on synthetic-v1/validation"),
        ({"graph_digests": [first_digest("models-v1", "train")]}, "trained on models-v1"),
        (
            {"validation_graph_digests": [first_digest("models-v2", "test")]},
            "selected on models-v2/test",
        ),
        # These are records from before generated suites were listed.
        ({"env_options": {"split": "test"}}, "trained on synthetic-v1/test"),
        ({"env_options": {"graphs": "synthetic-v1/test/3"}}, "trained on synthetic-v1/test"),
        (
            {"settings": {"turns": [{}, {"split": "test-unfiltered"}]}},
            "trained on synthetic-v1/test-unfiltered",
        ),
        ({"env_options": {"graphs": "my-folder"}}, "trained on unrecorded graphs"),
        ({"start": "my-policy"}, "trained on unrecorded graphs"),
    ],
)
def test_the_check_finds_each_other_misuse(record, expected, tmp_path):
    assert expected in violations(write_policy(tmp_path, **record))


@pytest.mark.slow
def test_the_check_finds_held_out_graphs_that_were_renamed_and_trained_on(tmp_path):
    smallest = min(load_suite("models-v2", "test").entries, key=lambda entry: entry["ops"])
    graphs = [
        load_suite("models-v2", "test")[smallest["name"]],
        load_suite("synthetic-v1", "validation")[5],
        load_suite("training-v1", "test")[7],
        cases.diamond(),
    ]
    for number, graph in enumerate(graphs):
        save_graph(replace(graph, name="mine"), tmp_path / f"graphs/{number}.json")
    options = {"agent": "graph-policy", "steps": 1, "envs": 1, "width": 4}
    train(PLACEMENT, tmp_path / "first", env_options={"graphs": tmp_path / "graphs"}, **options)
    # The graphs stay in the record of a policy that starts from those weights.
    shutil.rmtree(tmp_path / "graphs")
    options |= {"start": tmp_path / "first", "validation_episodes": 1}
    record = train(PLACEMENT, tmp_path / "second", **options)
    digests = {graph.digest[:16] for graph in graphs}
    assert set(record[TRAINING_DIGESTS]) == {*digests, "synthetic-v1/train"}
    assert record[VALIDATION_DIGESTS] == ["synthetic-v1/validation"]
    assert violations(tmp_path / "second") == [
        "trained on graphs of no bundled suite",
        "trained on models-v2/test",
        "trained on synthetic-v1/validation",
        "trained on training-v1/test",
    ]
    for graph, is_seen in (
        (cases.diamond(), True),
        (load_suite("synthetic-v1")[0], True),
        (load_suite("synthetic-v1", "validation")[0], False),
    ):
        result = solve(GraphProblem(graph), "graph-policy", policy=tmp_path / "second", budget=1)
        assert ("trained_on_this" in result.notes) == is_seen


def test_graphs_are_recorded_however_they_are_given(tmp_path):
    graphs = [generate_graph(seed) for seed in range(3)]
    digests = [graph.digest[:16] for graph in graphs]
    for graph, name in zip(graphs, ("train/a.json", "valid/a.pbtxt", "valid/b.pb"), strict=True):
        save_graph(graph, tmp_path / name)
    assert graph_digests({"graphs": str(tmp_path)}) == digests[:1]
    assert graph_digests({"graphs": tmp_path, "split": "validation"}) == digests[1:]
    assert graph_digests({"graphs": tmp_path, "split": "validation"}, 1) == digests[1:2]
    assert graph_digests({"graphs": "synthetic-v1"}, 0) == []
    mixed = [graphs[0], tmp_path / "valid/b.pb", "training-v1", load_suite("synthetic-v1", "test")]
    expected = [digests[0], digests[2], "training-v1/train", "synthetic-v1/test"]
    assert graph_digests({"graphs": mixed}) == expected
    assert graph_digests({"graphs": lambda rng: graphs[0]}) == [UNRECORDED]


@pytest.mark.parametrize("damaged", [{}, {TRAINING_DIGESTS: 3}, {TRAINING_DIGESTS: [[]]}])
def test_weights_without_a_list_of_graphs_leave_a_mark_in_later_records(damaged):
    earlier = {"steps": 5, "validation_return": -1.0, **damaged}
    assert merge_digests([earlier, {TRAINING_DIGESTS: ["training-v1/train"]}]) == {
        TRAINING_DIGESTS: ["training-v1/train", UNRECORDED],
        VALIDATION_DIGESTS: [UNRECORDED],
    }
