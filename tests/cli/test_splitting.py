"""The flags that group by module and export plans to other tools."""

import json
from pathlib import Path

import pytest

from regal_env import Graph, Op, Tensor, save_graph

MIB = 2**20


@pytest.fixture(autouse=True)
def layers(run):
    """Write four layers as `from_torch` names them. The first takes as long as the other three."""
    ops = [Op(0, "x", output_sizes=(100,))]
    for layer, cost in enumerate((30, 10, 10, 10)):
        at, name = len(ops), f"layers.{layer}"
        ops += [
            Op(at, f"{name}.weight", output_sizes=(0,), persistent_memory=100 * MIB),
            Op(at + 1, f"{name}.mm", cost, (Tensor(at - 1), Tensor(at)), output_sizes=(100,)),
            Op(at + 2, f"{name}.relu", cost, (Tensor(at + 1),), output_sizes=(100,)),
        ]
    save_graph(Graph(ops), "layers.pb")


def read(name):
    return json.loads(Path(name).read_text())


def test_a_pipeline_is_written_as_split_points_by_solve_and_evaluate(answer):
    flags = "--objective throughput --contiguous --group-by-module --split-points split.json"
    for line in ("solve layers.pb --budget 50 --out plan.json", "evaluate layers.pb plan.json"):
        assert answer(f"{line} {flags}")["time_per_sample"] == 60
        assert read("split.json")["points"] == {"layers.1": "BEGINNING"}


@pytest.mark.parametrize("line", ["evaluate layers.pb", "solve layers.pb --budget 20 --start"])
def test_a_plan_that_is_read_without_its_grouping_flags_gets_a_warning_that_names_them(run, line):
    flags = "--objective throughput --contiguous --group-by-module"
    assert run(f"solve layers.pb --budget 20 --out plan.json {flags}")[0] == 0
    warning = run(f"{line} plan.json")[2]
    assert all(flag in warning for flag in flags.split())
    status, _, err = run(f"{line} plan.json {flags}")
    assert (status, "another graph" in err) == (0, False)


@pytest.mark.parametrize("flag", ["--group-by-module", "--no-split layers.*", "--module-depth 2"])
def test_a_plan_is_written_as_a_map_of_modules(answer, flag):
    line = f"solve layers.pb {flag} --memory-limit 350MiB,150MiB --latency 1 --pin layers.0.mm=0"
    for _ in range(2):  # The second run replaces the file.
        result = answer(f"{line} --budget 100 --module-map map.json --device-names 3,cpu")
    assert (result["bytes_sent"], result["weight_bytes_sent"]) == (100, 0)
    assert read("map.json") == {"layers.0": 3, "layers.1": 3, "layers.2": 3, "layers.3": "cpu"}


def test_sent_weights_are_reported_and_refused_by_exports(run):
    line = "solve layers.pb --budget 20 --pin *.weight=0 --pin *.mm=1"
    status, out, err = run(f"{line} --json --module-map map.json --split-points split.json")
    assert (status, json.loads(out)["weight_bytes_sent"]) == (2, 400 * MIB)
    assert "warning: the plan sends 400 MiB of weights" in err
    assert err.count("error: ") == 2
    assert not Path("map.json").exists()
    assert "of which weights 419,430,400 B" in run(line)[1]
    assert "are in one group" in run(f"{line} --group-weights")[2]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("layers.pb --device-names 0,1", "add that flag"),
        ("layers.pb --module-map layers.pb", "would replace"),
        ("layers.pb --split-points a.json --device-map a.json", "would replace"),
        ("layers.pb --no-split layer", "Did you mean 'layers'"),
        ("layers.pb --module-depth 0", "depth"),
        ("diamond.pbtxt --group-by-module", "aren't named after submodules"),
    ],
)
def test_bad_flags_are_refused(run, line, cause):
    status, _, err = run(f"solve {line}")
    assert (status, cause in err) == (2, True), err
