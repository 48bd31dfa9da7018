import hashlib
import pickle
import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from regal_env import Graph, InputError, Op, Tensor, load_suite, solve
from regal_env.graph.suites import model_families, packed
from regal_env.graph.suites.sources import resolve_graphs
from regal_env.graph.suites.suite import Size
from tests import cases

SPLITS = ("train", "validation", "test")
KINDS = {
    "convolutional",
    "multi-branch",
    "vision-transformer",
    "encoder",
    "decoder",
    "encoder-decoder",
    "speech",
    "diffusion",
    "mixture-of-experts",
    "recurrent",
    "recommender",
}
FAMILIES_OF_MODELS_V1 = {"resnet", "squeezenet", "inception", "bert", "vit", "gpt2", "t5", "llama"}
FAMILIES_OF_MODELS_V1 |= {"lstm-lm", "lstm-seq2seq", "ddpm-unet", "latent-unet"}


def entries(*splits):
    return [entry for split in splits or SPLITS for entry in load_suite("models-v2", split).entries]


def test_the_suite_is_frozen():
    """Each graph is checked against its listed hashes as it loads, and this pins the lists."""
    listed = " ".join(entry["name"] + entry["digest"] + entry["sha256"] for entry in entries())
    assert hashlib.sha256(listed.encode()).hexdigest()[:16] == "e909286d82a678eb"
    assert [len(load_suite("models-v2", split)) for split in SPLITS] == [250, 36, 36]


def test_no_family_is_in_two_splits_and_no_graph_occurs_twice():
    families = [{entry["family"] for entry in entries(split)} for split in SPLITS]
    assert sum(map(len, families)) == len(set().union(*families)) >= 25
    assert families[0] >= FAMILIES_OF_MODELS_V1
    for key in ("name", "digest"):
        assert len({entry[key] for entry in entries()}) == len(entries()) >= 300
    assert {entry["kind"] for entry in entries("train")} == KINDS


@pytest.mark.parametrize("split", SPLITS)
def test_each_split_spans_the_sizes_modes_and_kinds(split):
    listed = entries(split)
    ops = np.array([entry["ops"] for entry in listed])
    assert 100 <= ops.min() < 120
    assert 4500 < ops.max() <= 5000
    assert 600 < np.median(ops) < 850
    modes = Counter(entry["mode"] for entry in listed)
    assert modes == {"inference": len(listed) / 2, "training": len(listed) / 2}
    kinds = {entry["kind"] for entry in listed}
    assert len(kinds) >= 9
    assert kinds >= {"recurrent", "multi-branch"}
    assert {entry["settings"].get("cache") for entry in listed} == {None, 0, 1}


def test_the_folder_has_only_the_listed_files_and_is_under_ten_megabytes():
    files = [file for file in model_families.FOLDER.rglob("*") if file.is_file()]
    listed = {f"{split}/{entry['name']}.npz" for split in SPLITS for entry in entries(split)}
    found = {file.relative_to(model_families.FOLDER).as_posix() for file in files}
    assert found == listed | {"index.json"}
    assert sum(file.stat().st_size for file in files) < 10e6


def test_a_drawn_graph_builds_its_ops_only_when_they_are_read():
    suite = load_suite("models-v2", "validation")
    graph = suite.draw(suite.names.index("dcn-0-train"))
    known = graph.arrays, graph.digest, graph.num_edges
    assert graph.name == "models-v2/validation/dcn-0-train"
    assert "ops" not in vars(graph)
    rebuilt = Graph(graph.ops)
    assert known[1:] == (rebuilt.digest, rebuilt.num_edges)
    for drawn, expected in zip(known[0], rebuilt.arrays, strict=True):
        assert np.array_equal(drawn, expected)
        if isinstance(expected, np.ndarray):
            assert (drawn.dtype, drawn.flags.c_contiguous) == (expected.dtype, True)
    assert pickle.loads(pickle.dumps(suite)).draw(0) == pickle.loads(pickle.dumps(suite.draw(0)))


def test_weights_are_those_of_the_published_architecture():
    """Two GPT-NeoX layers of width 2,560, with separate input and output embeddings."""
    graph = load_suite("models-v2", "validation")["gpt-neox-0-infer"]
    width, words = 2560, 50_432
    parameters = 2 * (12 * width**2 + 13 * width) + 2 * width + 2 * words * width
    assert sum(op.persistent_memory for op in graph.ops) == pytest.approx(4 * parameters, abs=100)
    # The keys and values of both layers, for 16 sequences of 512 tokens.
    cached = [op.output_sizes for op in graph.ops if op.name.startswith("past_key_values")]
    assert cached == [(16 * 512 * width * 4,)] * 4


def test_a_split_and_a_graph_can_be_named_and_bring_the_suites_hardware():
    assert resolve_graphs("models-v2/test").names == load_suite("models-v2", "test").names
    assert resolve_graphs("models-v2", "validation").name == "models-v2/validation"
    one = resolve_graphs("models-v2/validation/dcn-0-infer")
    assert one[0].name == "models-v2/validation/dcn-0-infer"
    assert one.hardware == {"bandwidth": "150GB/s", "latency": "5us", "memory_limit": "auto"}
    with pytest.raises(InputError, match="Did you mean 'validation'"):
        load_suite("models-v2", "valid")
    with pytest.raises(InputError, match="Did you mean 'dcn-0-infer'"):
        resolve_graphs("models-v2/validation/dcn-0-infr")


def test_a_graph_that_is_named_without_its_split_or_in_another_gets_its_full_name():
    for wrong in ("models-v2/dcn-0-infer", "models-v2/train/dcn-0-infer"):
        with pytest.raises(InputError, match="models-v2/validation/dcn-0-infer"):
            resolve_graphs(wrong)


def test_a_damaged_or_missing_file_is_refused_when_it_is_drawn(monkeypatch, tmp_path):
    suite = load_suite("models-v2", "validation")
    (tmp_path / "validation").mkdir()
    first, second = (f"validation/{name}.npz" for name in suite.names[:2])
    shutil.copy(model_families.FOLDER / second, tmp_path / first)
    monkeypatch.setattr(model_families, "FOLDER", tmp_path)
    with pytest.raises(InputError, match="isn't the graph that was published"):
        suite.draw(0)
    with pytest.raises(InputError, match="can't be read"):
        suite.draw(1)


def test_ops_that_differ_from_the_listed_digest_are_refused():
    suite = load_suite("models-v2", "validation")
    suite.entries[0]["digest"] = "0" * 64
    with pytest.raises(InputError, match="isn't the graph that was published"):
        suite[0]
    assert load_suite("models-v2", "validation")[0].ops


def test_packing_keeps_a_graph_or_refuses_it():
    ops = [
        Op(0, "weight", output_sizes=(0,), persistent_memory=2**40),
        Op(1, "input", output_sizes=(8, 16)),
        Op(2, "product", 7, (Tensor(1, 1), Tensor(0)), (), (32,), temporary_memory=3),
        Op(3, "backward.sum", 2, (Tensor(2),), (1,), (4,), is_final=True),
    ]
    graph = packed.unpack(packed.pack(Graph(ops)))
    assert list(graph.ops) == ops
    assert [op.may_repeat for op in graph.ops] == [False, False, True, False]
    for change in ({"cost": 0.5}, {"recomputable": False}, {"cost": (1, 2)}, {"id": 9}):
        with pytest.raises(InputError, match="can't store"):
            packed.pack(Graph([*ops[:3], replace(ops[3], **change)]))


def test_a_file_of_version_1_still_opens():
    graph = packed.unpack((cases.SAMPLES / "suite-graph-v1.npz").read_bytes())
    assert (len(graph.ops), graph.digest[:16]) == (110, "d0874741d8488bdb")


@pytest.mark.slow
def test_recomputation_lowers_the_peak_memory_of_a_training_step():
    suite = load_suite("models-v2", "validation")
    settings = {"devices": 1, "memory_limit": None, "objective": "peak_memory"}
    plain = solve(suite.problem("shufflenet-1-train", **settings), "list-search", budget=20)
    problem = suite.problem("shufflenet-1-train", recompute=True, **settings)
    assert solve(problem, "sqrt-checkpointing", budget=20).cost < 0.7 * plain.cost


@pytest.mark.slow
@pytest.mark.parametrize("split", SPLITS)
def test_graphs_are_as_their_entries_say(split):
    suite = load_suite("models-v2", split)
    for index, entry in enumerate(suite.entries):
        arrays = suite.draw(index).arrays
        counts = len(arrays.cost), len(arrays.size), len(arrays.inputs) + len(arrays.controls)
        assert counts == tuple(entry[key] for key in Size._fields)
        assert arrays.cost.sum() == entry["total_cost"]
        assert arrays.persistent.sum() == entry["weight_bytes"] >= 4 * entry["parameters"]
        if entry["ops"] < 300:
            graph = suite[index]
            assert graph.is_backward.any() == (entry["mode"] == "training")
            assert graph.program_order == tuple(range(entry["ops"]))
