"""`task=` in the graph environments."""

import json
import math
import pickle
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

from regal_env import Hardware, InputError, evaluate_policy, load_task
from regal_env.envs.graph.problem_source import ProblemSource
from regal_env.envs.sb3 import make_vec_env
from regal_env.graph.problem import GraphProblem
from regal_env.graph.tasks import TASKS
from tests import cases

SCHEDULE, PLACEMENT = "regal/GraphSchedule-v0", "regal/GraphPlacement-v0"
RECOMPUTE, PROPOSAL = "regal/GraphRecompute-v0", "regal/GraphProposal-v0"


def smallest(task, split, count=2):
    entries = sorted(load_task(task).suite(split).entries, key=lambda entry: entry["ops"])
    return [entry["name"] for entry in entries[:count]]


@pytest.mark.parametrize(
    ("env_id", "task", "options"),
    [
        (SCHEDULE, "slow-links", {}),
        (PLACEMENT, "cluster", {"devices": 8}),
        (PROPOSAL, "tight-memory", {"budget": 25}),
        (RECOMPUTE, "recompute", {}),
    ],
)
def test_an_episode_is_an_instance_of_the_task(env_id, task, options):
    env = gym.make(env_id, task=task, split="validation", **options)
    [name] = smallest(task, "validation", 1)
    observation, _ = env.reset(options={"graph": name})
    expected = load_task(task).problem(name, "validation")
    assert (env.problem.graph.digest, env.problem.hardware, env.problem.recompute) == (
        expected.graph.digest,
        expected.hardware,
        task == "recompute",
    )
    assert observation in env.observation_space
    assert env.observation_space == gym.make(env_id, task=task, **options).observation_space
    assert json.loads(env.spec.to_json())["kwargs"]["task"] == task


@pytest.mark.parametrize("name", TASKS)
def test_the_first_instance_needs_the_same_observations_as_all_others(name):
    task = load_task(name)
    instances = (
        task.settings(split, index)
        for split in task.splits
        for index in range(len(task.suite(split)))
    )
    kinds = {(each["transfers"], bool(each["speeds"]), "hosts" in each) for each in instances}
    assert len(kinds) == 1


def test_training_draws_cover_the_variants_without_creating_problems(monkeypatch):
    task, rng, [name] = (
        load_task("cluster"),
        np.random.default_rng(0),
        smallest("cluster", "train", 1),
    )
    source = ProblemSource(name, task=task)
    monkeypatch.delattr(GraphProblem, "__init__")
    draws = {draw.key: draw.settings for draw in (source.draw(rng) for _ in range(1000))}
    variants = [task.settings("train", name, each) for each in range(task.num_variants("train"))]
    assert sorted(map(repr, draws.values())) == sorted(map(repr, variants))
    fixed = ProblemSource(name, task=task, evaluate=True)
    assert [fixed.draw(rng, 0).settings for _ in range(5)] == variants[:1] * 5


def test_graphs_select_among_the_tasks_own():
    task, names = load_task("slow-links"), smallest("slow-links", "validation", 3)
    suite = task.suite("validation")
    env = gym.make(PLACEMENT, task=task, split="validation", observation="local")
    selections = [names[:1], f"models-v2/validation/{names[1]}", lambda rng: suite[names[2]]]
    for name, env.graphs in zip(names, selections, strict=True):
        assert env.reset()[1]["graph"] == f"models-v2/validation/{name}"
        assert env.problem.hardware == Hardware(**task.settings("validation", name))
    for env.graphs in (None, "models-v2", suite):
        assert env.graphs.names == suite.names
    impostor = replace(cases.diamond(), name=suite[names[0]].name)
    for graphs in (impostor, "synthetic-v1", smallest("slow-links", "train"), cases.random_graph):
        with pytest.raises(InputError, match="only for the graphs of its validation split"):
            env.graphs = graphs


@pytest.mark.parametrize(
    ("env_id", "options", "message"),
    [
        (PLACEMENT, {"task": "slow-link"}, "Did you mean 'slow-links'"),
        (PLACEMENT, {"task": 4}, "task is a Task or its name"),
        (PLACEMENT, {"task": "cluster", "split": "test-unfiltered"}, "split"),
        (PLACEMENT, {"task": "recompute"}, "use regal/GraphRecompute-v0"),
        (RECOMPUTE, {"task": "cluster"}, "doesn't recompute ops"),
        (SCHEDULE, {"task": "cluster", "graphs": "synthetic-v1"}, "synthetic-v1 isn't one of them"),
        (SCHEDULE, {"task": "cluster", "devices": 2}, "can't be combined with devices"),
        (SCHEDULE, {"task": "cluster", "memory_limit": None}, "combined with memory_limit"),
        (PROPOSAL, {"task": "cluster", "hardware": {"latency": 1}}, "combined with hardware"),
        (PLACEMENT, {"task": "cluster", "objective": "throughput"}, "has objective='runtime'"),
        (PLACEMENT, {"task": "cluster", "pins": {0: 0}}, "has pins=None"),
    ],
)
def test_a_conflict_with_the_task_is_explained(env_id, options, message):
    with pytest.raises(InputError, match=message):
        gym.make(env_id, **options)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("make", [gym.make_vec, make_vec_env])
def test_a_curriculum_moves_to_a_task_and_back(make):
    spaces = {"devices": 4, "observation": "local", "hardware_features": True}
    envs = make(PLACEMENT, 1, graphs=cases.random_graph, latency=77, **spaces)
    task, [name] = load_task("slow-links"), smallest("slow-links", "train", 1)
    envs.set_attr("task", "slow-links")
    assert envs.get_attr("graphs")[0].names == task.suite().names
    envs.set_attr("graphs", name)
    with pytest.raises(InputError, match="has 8 devices, and the spaces are for 4"):
        envs.set_attr("task", "cluster")
    with pytest.raises(InputError, match="chooses the hardware"):
        envs.set_attr("hardware", {"latency": 1})
    envs.reset()
    variants = [task.settings("train", name, each) for each in range(task.num_variants("train"))]
    assert envs.get_attr("problem")[0].hardware in [Hardware(**each) for each in variants]
    envs.set_attr("task", None)
    envs.reset()
    [problem] = envs.get_attr("problem")
    assert (problem.graph.name, problem.hardware.latency) == (f"models-v2/train/{name}", 77)


def test_a_pickled_environment_continues_on_the_same_instances():
    env = gym.make(PLACEMENT, task="tight-memory", graphs=smallest("tight-memory", "train"))
    env.reset(seed=0)
    other = pickle.loads(pickle.dumps(env))
    assert [env.reset()[1] for _ in range(3)] == [other.reset()[1] for _ in range(3)]


def test_the_table_compares_feasible_plans_with_the_best_known(monkeypatch):
    def one_device(observations):
        return np.zeros(len(observations["action_mask"]), dtype=np.int64)

    for name, is_feasible in (("slow-links", True), ("tight-memory", False)):
        task, graphs = load_task(name), smallest(name, "validation")
        best = {task.suite("validation").names.index(graph): 8.0 * len(graph) for graph in graphs}
        monkeypatch.setattr(task, "best_known", lambda split, index, best=best: best[index])
        table = evaluate_policy(
            one_device, PLACEMENT, task=name, graphs=graphs, observation="local"
        )
        totals = [sum(op.cost for op in task.suite("validation")[graph].ops) for graph in graphs]
        assert table["cost"].tolist() == pytest.approx(totals)
        assert table["feasible"].tolist() == [is_feasible] * 2
        ratios = np.divide(totals, [*best.values()]) if is_feasible else [math.inf] * 2
        assert table["ratio_to_best_known"].tolist() == pytest.approx(ratios)
