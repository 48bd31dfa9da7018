"""Tests of the script that records the tasks' best-known plans."""

import runpy
import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest

from regal_env import load_task, run_study
from regal_env.graph.tasks import data_files
from tests import cases

TASK, GRAPH = load_task("slow-links"), "gpt-neox-0-infer"
KEY = f"validation/{GRAPH}"


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(cases.ROOT / "scripts" / "data" / "find_best_known.py"))


@pytest.fixture
def find(script, tmp_path):
    def run(options, folder=tmp_path):
        script["main"]([*shlex.split(options), "--folder", str(folder)])
        return data_files.read_entries(folder / TASK.name / data_files.BEST_KNOWN)

    return run


def on_one_graph(options):
    return f"slow-links --split validation --graph {GRAPH} {options}"


def test_an_entry_only_improves_and_its_command_repeats_it(find, tmp_path):
    serial = sum(op.cost for op in TASK.suite("validation")[GRAPH].ops)
    alone = on_one_graph("--agent one-device --budget 1")
    assert find(alone)[KEY]["cost"] == pytest.approx(serial)
    better = find(on_one_graph("--agent heft --budget 2"))
    assert better[KEY]["cost"] < serial
    assert find(alone) == better
    assert find(better[KEY]["command"].partition(".py ")[2], tmp_path / "again") == better


def test_a_resumed_search_starts_from_the_entry_and_keeps_its_command(find):
    first = find(on_one_graph("--agent one-device --budget 1"))[KEY]
    second = find(on_one_graph("--agent heft --budget 3 --resume"))[KEY]
    assert second["command"].startswith(f"{first['command']} && ")
    assert second["command"].endswith("--resume")


def test_shards_divide_the_graphs(find):
    names = ["dcn-0-infer", "ple-0-infer", GRAPH]
    options = (
        f"slow-links --split validation --budget 1 --agent heft --graph {' --graph '.join(names)}"
    )
    assert list(find(f"{options} --shard 1/2")) == ["validation/ple-0-infer"]
    assert len(find(f"{options} --shard 0/2")) == 3


def test_writers_that_run_at_once_lose_no_entry(script, tmp_path):
    problem, plan = TASK.problem(GRAPH, "validation"), TASK.feasible_plan("validation", GRAPH)
    file = script["BestKnownFile"](TASK, tmp_path)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda key: file.offer(str(key), problem, plan, ""), range(40)))
    assert len(file.entries()) == 40


def test_an_infeasible_plan_is_not_recorded(script, tmp_path):
    problem = TASK.problem(GRAPH, "validation", memory_limit=1)
    file = script["BestKnownFile"](TASK, tmp_path)
    file.offer(KEY, problem, problem.greedy_plan(), "")
    assert file.entries() == {}


@pytest.mark.slow
def test_plans_are_taken_from_a_store_only_if_they_ran_on_the_instance(find, tmp_path):
    problem = {"task": "slow-links", "split": "validation", "graphs": [GRAPH]}
    templates = {
        "instance": {"problem": problem, "agent": "one-device", "budget": 1},
        "faster-links": {"problem": problem | {"latency": 0}, "agent": "heft", "budget": 2},
    }
    run_study({"TEMPLATES": templates}, tmp_path / "runs.db", workers=1)
    entry = find(on_one_graph(f"--from-store {tmp_path / 'runs.db'}"))[KEY]
    assert "--agent one-device --budget 1 --seed 0" in entry["command"]
