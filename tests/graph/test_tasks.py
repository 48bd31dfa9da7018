"""Tests of the tasks: their instances, their feasible and best-known plans, and their samplers."""

import hashlib
import json
import pickle
import subprocess
import sys

import numpy as np
import pytest

from regal_env import GraphProblem, InputError, generate_graph, load_suite, load_task
from regal_env.graph.sim.steps import Steps
from regal_env.graph.tasks import TASK_ALIASES, TASKS, best_known_cost, data_files
from regal_env.graph.tasks.distribution import MemoryScale
from regal_env.graph.tasks.packed_plans import pack_steps, unpack_steps
from tests import oracle

DIGESTS = {
    "slow-links-v1": "c2d7ebb3fc50dc87",
    "tight-memory-v1": "cddc3a277be59476",
    "cluster-v1": "9e95f9338e7feb3c",
    "recompute-v1": "306d74650e1b2940",
}
LIMITED = ["tight-memory", "cluster", "recompute"]


def smallest(task, split):
    entries = task.suite(split).entries
    return min(range(len(entries)), key=lambda index: entries[index]["ops"])


def by_oracle(graph, plan, settings):
    """Return a plan's runtime and peak memory, from the independent simulator."""
    if settings.get("recompute"):
        runtime, peaks = oracle.cost_with_recomputation(graph, plan)
        return runtime, peaks[0]
    hardware = {key: value for key, value in settings.items() if key != "memory_limit"}
    return oracle.cost(graph, oracle.steps_of(plan), **hardware)


@pytest.mark.parametrize("name", TASKS)
def test_the_instances_are_those_that_were_published(name):
    task, digest = load_task(name), hashlib.sha256()
    for split in task.splits:
        for index, entry in enumerate(task.suite(split).entries):
            variants = [task.settings(split, index, v) for v in range(task.num_variants(split))]
            digest.update(json.dumps([entry["digest"], variants], sort_keys=True).encode())
    if (plans := data_files.FOLDER / name / data_files.FEASIBLE_PLANS).exists():
        digest.update(json.dumps(data_files.read_entries(plans)).encode())
    assert digest.hexdigest()[:16] == DIGESTS[name]


def test_short_names_stand_for_the_first_versions():
    devices = {"slow-links": 4, "tight-memory": 2, "cluster": 8, "recompute": 1}
    assert {name: load_task(name).devices for name in TASK_ALIASES} == devices
    assert [load_task(name).name for name in devices] == [f"{name}-v1" for name in devices]


def test_listing_tasks_and_reading_their_settings_loads_no_compiled_code():
    code = (
        "import sys; from regal_env.graph.tasks import TASKS\n"
        "[task.settings('test', 0) for task in TASKS.values()]\n"
        "assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("split", ["train", "validation", "test"])
def test_a_task_has_its_suites_graphs_and_recompute_has_only_training_steps(split):
    suite = load_suite("models-v2", split)
    for name in ("slow-links", "tight-memory", "cluster"):
        assert list(load_task(name).suite(split).names) == list(suite.names)
    assert {entry["mode"] for entry in load_task("recompute").suite(split).entries} == {"training"}


@pytest.mark.parametrize("name", TASKS)
def test_a_train_graphs_variants_differ(name):
    task = load_task(name)
    variants = {repr(task.settings("train", 0, each)) for each in range(task.num_variants("train"))}
    assert len(variants) >= 3


@pytest.mark.parametrize("name", LIMITED)
@pytest.mark.parametrize(("split", "variant"), [("validation", 0), ("train", 17)])
def test_the_oracle_confirms_that_a_feasible_plan_fits(name, split, variant):
    index = smallest(task := load_task(name), split)
    settings, plan = task.settings(split, index, variant), task.feasible_plan(split, index, variant)
    assert task.problem(index, split, variant).is_valid(plan)
    assert by_oracle(task.suite(split)[index], plan, settings)[1] <= settings["memory_limit"]


@pytest.mark.slow
@pytest.mark.parametrize("name", LIMITED)
def test_every_instance_has_a_feasible_plan(name):
    task = load_task(name)
    plans = data_files.read_entries(data_files.FOLDER / task.name / data_files.FEASIBLE_PLANS)
    for split in task.splits:
        suite = task.suite(split)
        for index, graph_name in enumerate(suite.names):
            variants = [task.settings(split, index, v) for v in range(task.num_variants(split))]
            # Only under queued transfers does the peak depend on more than the plan.
            variants.sort(key=lambda settings: settings["memory_limit"])
            checked = [each for each in variants if each["transfers"] == "queued"] or variants[:1]
            steps, graph = unpack_steps(plans[f"{split}/{graph_name}"]["plan"]), suite.draw(index)
            for settings in checked:
                assert GraphProblem(graph, **settings).evaluate_steps(steps).feasible, graph_name


@pytest.mark.slow
@pytest.mark.parametrize("name", TASKS)
def test_every_best_known_cost_is_that_of_a_feasible_plan(name):
    task = load_task(name)
    for key in data_files.read_entries(data_files.FOLDER / name / data_files.BEST_KNOWN):
        split, graph = key.split("/")
        problem = task.problem(graph, split)
        outcome = problem.evaluate(task.best_known_plan(split, graph))
        assert (outcome.cost, outcome.feasible) == (task.best_known(split, graph), True), key
        assert f"--graph {graph} " in task.best_known_command(split, graph)


@pytest.mark.parametrize("name", TASKS)
def test_the_oracle_confirms_a_best_known_cost(name):
    index = smallest(task := load_task(name), "validation")
    graph, settings = task.suite("validation")[index], task.settings("validation", index)
    runtime, peak = by_oracle(graph, task.best_known_plan("validation", index), settings)
    assert runtime == pytest.approx(task.best_known("validation", index))
    assert peak <= (settings["memory_limit"] or peak)


def test_without_a_limit_the_feasible_plan_uses_one_device():
    index = smallest(task := load_task("slow-links"), "train")
    outcome = task.problem(index, "train").evaluate(task.feasible_plan("train", index))
    assert outcome.cost == pytest.approx(sum(op.cost for op in task.suite("train")[index].ops))
    assert (task.best_known("train", index), task.best_known_plan("train", index)) == (None, None)


@pytest.mark.parametrize("name", TASKS)
def test_an_instance_is_recognised_and_a_changed_one_is_not(name):
    index = smallest(task := load_task(name), "validation")
    suite = task.suite("validation")
    problem = GraphProblem(suite[index], **task.settings("validation", index))
    assert problem.hardware == suite.problem(suite.names[index]).hardware
    assert task.find_instance(problem) == ("validation", index)
    assert best_known_cost(problem) == task.best_known("validation", index) > 0
    changes = {
        "objective": "peak_memory",
        "memory_limit": 2**50,
        "hardware": {"latency": 99},
        "recompute": not task.recompute,
        "pins": {0: 0},
        "groups": [[0, 1]],
    }
    for keyword, value in changes.items():
        assert best_known_cost(suite.problem(index, **{keyword: value})) is None, keyword
    assert best_known_cost(GraphProblem(generate_graph(0), hardware=problem.hardware)) is None


@pytest.mark.parametrize("name", LIMITED)
def test_sampled_hardware_has_a_limit_that_a_known_plan_meets(name):
    index = smallest(task := load_task(name), "train")
    graph, plan = task.suite("train")[index], task.feasible_plan("train", index)
    rng = np.random.default_rng(0)
    sampled = [task.sample_hardware(rng, graph) for _ in range(8)]
    assert sampled[0] == task.sample_hardware(np.random.default_rng(0), graph)
    assert len({hardware["memory_limit"] for hardware in sampled}) > 1
    for hardware in sampled:
        problem = GraphProblem(graph, hardware=hardware, recompute=task.recompute)
        assert problem.evaluate(plan).feasible


@pytest.mark.parametrize("name", ["slow-links", "tight-memory", "cluster"])
def test_hardware_that_is_sampled_for_another_graph_suits_a_greedy_plan(name):
    task, rng = load_task(name), np.random.default_rng(0)
    for graph in map(generate_graph, range(3)):
        problem = GraphProblem(graph, hardware=task.sample_hardware(rng, graph))
        assert problem.hardware.devices == task.devices
        assert problem.evaluate_steps(problem.greedy_steps()).feasible


def test_a_limit_is_rounded_up_to_four_significant_digits():
    scale = MemoryScale(peak=1_000_001, span=2_000_000)
    assert [scale.limit(each) for each in (0, 0.5, 10)] == [1_001_000, 1_011_000, 1_201_000]
    assert MemoryScale(0, 0).limit(0) == 1


def test_packing_keeps_any_steps():
    rng = np.random.default_rng(0)
    for ops in (1, 300, 2_000_000):
        steps = Steps(rng.integers(3 * ops, size=500), rng.integers(128, size=500))
        np.testing.assert_array_equal(unpack_steps(pack_steps(steps, ops)), steps)


def test_a_task_and_its_suites_pickle_without_their_data():
    suite = load_task("cluster").suite("validation")
    pickled = pickle.dumps(suite)
    assert len(pickled) < 4000
    copy = pickle.loads(pickled)
    assert (copy.task, copy.names) == (suite.task, suite.names)
    assert copy.task.settings("validation", -1) == suite.task.settings("validation", len(suite) - 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda task: load_task("slow-link"),
            "unknown task 'slow-link'. Did you mean 'slow-links'",
        ),
        (lambda task: load_task(["cluster"]), "unknown task"),
        (lambda task: task.suite("valid"), "unknown split 'valid'"),
        (lambda task: task.num_variants("all"), "unknown split 'all'"),
        (lambda task: task.settings("test", 10_000), "cluster-v1/test has graphs 0 to"),
        (lambda task: task.settings("test", 1.0), "no graph 1.0"),
        (lambda task: task.problem("swin-0-infer"), "cluster-v1/test has no graph 'swin-0-infer'"),
        (lambda task: task.settings("test", 0, 1), "variants 0 to 0, not 1"),
        (lambda task: task.feasible_plan("train", 0, -1), "variants 0 to 63, not -1"),
    ],
)
def test_a_wrong_argument_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call(load_task("cluster"))
