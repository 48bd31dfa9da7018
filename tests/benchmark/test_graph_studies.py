"""Studies of graphs with link topologies, hardware files and the throughput objective."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from regal_env import (
    Graph,
    Hardware,
    InputError,
    Report,
    load_results,
    load_study,
    run_study,
    save_graph,
    validate_runs,
)
from regal_env.benchmark.config import expansion
from regal_env.benchmark.config.problems import InstanceSet, StudyProblem
from tests import cases

GRAPHS = {"graphs": "synthetic-v1/validation", "count": 1}
MATRIX, OTHER_MATRIX = [[0, 1], [2, 0]], [[0, "3MB/s"], [4, 0]]


def write_chain(path, accelerators=2, capacity=10):
    """Write a dnn-partitioning file of two ops that take 4 each, with a transfer cost of 0.5."""
    node = {"fpgaLatency": 4, "cpuLatency": 100, "size": 1, "supportedOnFpga": True}
    document = {
        **{"maxFPGAs": accelerators, "maxCPUs": 1, "maxSizePerFPGA": capacity},
        "nodes": [node | {"id": index, "isBackwardNode": False} for index in (1, 2)],
        "edges": [{"sourceId": 1, "destId": 2, "cost": 0.5}],
    }
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(json.dumps(document))


@pytest.mark.parametrize(
    ("key", "value", "values"),
    [
        ("bandwidth", MATRIX, [MATRIX]),
        ("bandwidth", [MATRIX, OTHER_MATRIX], [MATRIX, OTHER_MATRIX]),
        ("latency", [5, MATRIX], [5, MATRIX]),
        ("latency", [1, 2], [1, 2]),
        ("hosts", [4, 2], [[4, 2]]),
        ("hosts", ["2x4", "4x2"], ["2x4", "4x2"]),
        ("hosts", [[4, 2], [2, 4], 2], [[4, 2], [2, 4], 2]),
    ],
)
def test_a_matrix_or_a_list_of_hosts_is_one_value_and_a_list_of_them_expands(key, value, values):
    inline, nested = GRAPHS | {key: value}, GRAPHS | {"hardware": [{key: value}]}
    assert [each[key] for each in expansion.expand(inline)] == values
    assert [each["hardware"][key] for each in expansion.expand(nested)] == values
    assert expansion.count(inline) == expansion.count(nested) == len(values)


def test_options_of_the_same_names_expand_as_before():
    assert expansion.count({"name": "mine", "options": {"hosts": [4, 2], "latency": MATRIX}}) == 4


def test_new_settings_with_their_defaults_leave_a_problems_identity_as_released():
    table = GRAPHS | {"hardware": Hardware(latency=2), "contiguous": False, "schedule": "1f1b"}
    assert StudyProblem.parse(table)[0].definition == (
        '{"bandwidth": null, "devices": 2, "graphs": "synthetic-v1/validation", "latency": 2.0, '
        '"memory_limit": null, "speeds": null}'
    )


def test_matrices_get_short_and_distinct_labels(write_study):
    study = load_study(write_study(problem=GRAPHS | {"bandwidth": [MATRIX, OTHER_MATRIX]}))
    labels = {case.problem.label for case in study.cases}
    assert len(labels) == 2
    assert all("(bandwidth=2 × 2 matrix " in label for label in labels)


@pytest.mark.slow
def test_a_hardware_files_content_identifies_the_runs(write_study):
    Path("sub").mkdir()
    Path("sub/cluster.toml").write_text("hosts = [2, 1]\nnetwork_latency = 9")
    study = write_study("sub/study.json", problem=GRAPHS | {"hardware": "cluster.toml"})
    assert run_study(study, "runs.db", workers=1).made == 1
    inline = write_study(problem=GRAPHS | {"network_latency": 9, "hosts": [2, 1]})
    assert load_study(inline).cases == load_study(study).cases
    Path("sub/cluster.toml").write_text("hosts = [2, 1]\nnetwork_latency = 8")
    (changed,) = load_study(study).instances
    assert InstanceSet(changed).open(0).problem.hardware.network_latency == 8
    assert changed not in load_study(inline).instances
    Path("sub/cluster.toml").unlink()
    assert validate_runs("runs.db").valid == 1
    with pytest.raises(InputError, match=r"main\.problem: hardware: .*cluster\.toml"):
        load_study(study)


@pytest.mark.slow
def test_a_folder_of_files_with_their_own_hardware_is_run_validated_and_reported(write_study):
    write_chain("nets/one.json", accelerators=1)
    write_chain("nets/two.json", accelerators=2)
    problem = {"graphs": "nets", "objective": "throughput", "contiguous": True}
    study = write_study(problem=problem, budget=200)
    run_study(study, "runs.db", workers=1)
    results = load_results("runs.db", full=True)
    assert [each["device_loads"] for each in results["details"]] == [[8, 0], [4.5, 4.5, 0]]
    assert results["uncharged_evaluations"].tolist() == [0, 0]
    assert validate_runs("runs.db").valid == 2
    assert "Throughput on nets (contiguous: yes)" in Report("runs.db").markdown()
    (stored,) = load_study(study).instances
    assert stored.loader().cost_description.startswith("time per sample")
    write_chain("nets/two.json", capacity=11)
    assert "has changed" in validate_runs("runs.db").wrong[0]


def test_a_default_that_overrides_a_files_own_hardware_is_kept(write_study):
    write_chain("chain.json")
    study = load_study(write_study(problem={"graphs": "chain.json", "transfers": "blocking"}))
    instance = InstanceSet(study.cases[0].problem).open(0)
    assert instance.problem.hardware.transfers == "blocking"
    assert study.digests[study.cases[0].problem] == {"chain.json": instance.digest}


def test_a_setting_that_fits_only_the_first_file_is_refused_by_the_other_files_name(write_study):
    write_chain("nets/a.json", accelerators=1)
    write_chain("nets/b.json", accelerators=2)
    with pytest.raises(InputError, match=r"b\.json: there are 3 devices, and 2 speeds"):
        load_study(write_study(problem={"graphs": "nets", "speeds": [1, 2]}))


@pytest.mark.parametrize(("objective", "count"), [("runtime", 1), ("throughput", 2)])
def test_names_that_mark_backward_ops_change_the_digest_only_for_throughput(objective, count):
    *forward, last = cases.diamond().ops
    problem, _ = StudyProblem.parse({"graphs": "graph.pbtxt", "objective": objective})
    digests = set()
    for name in ("join", "renamed", "gradients/join"):
        save_graph(Graph([*forward, replace(last, name=name)]), "graph.pbtxt")
        instances = InstanceSet(problem)
        digests |= {instances.open(0).digest, *instances.check(None).digests.values()}
    assert len(digests) == count


@pytest.mark.slow
def test_an_agent_that_refuses_a_problem_stops_the_study_before_any_run(write_study):
    problem = GRAPHS | {"transfers": "staged", "latency": 1}
    with pytest.raises(InputError, match=r"main\.agent: cp-sat: .*staged"):
        load_study(write_study(problem=problem, agent=["random", "cp-sat"]))
