"""The flag `--task`, and the flags that shape a report."""

import pytest

from regal_env import GraphProblem, load_task, save_graph

SOLVE = "solve --agent random --budget 2 --task"


def test_list_shows_the_tasks_and_their_suite(answer):
    listed = answer("list")
    assert [task["aliases"] for task in listed["tasks"]] == [
        [name] for name in ("slow-links", "tight-memory", "cluster", "recompute")
    ]
    assert "models-v2" in [suite["name"] for suite in listed["suites"]]


@pytest.mark.slow
def test_every_way_to_name_a_graph_gives_its_instance(answer, monkeypatch):
    task = load_task("tight-memory")
    monkeypatch.setattr(type(task), "best_known", lambda *_: 7.0)
    problem = task.problem(1, "validation")
    name = task.suite("validation").names[1]
    save_graph(problem.graph, "copy.json")
    for graph in (
        name,
        f"validation/{name}",
        problem.graph.name,
        "1 --split validation",
        "copy.json",
    ):
        found = answer(f"{SOLVE} tight-memory {graph} --out plan.json")
        assert (found["memory_limit"], found["best_known"]) == (problem.memory_limit, 7)
    assert found["tight_lower_bound"] == problem.tight_lower_bound
    again = answer(f"evaluate {name} plan.json --task tight-memory")
    assert (again["runtime"], again["task"]) == (found["runtime"], "tight-memory-v1")
    changed = answer(f"evaluate {name} plan.json --task tight-memory --memory-limit none")
    assert (changed["feasible"], changed["best_known"]) == (True, None)


@pytest.mark.slow
def test_another_graph_gets_a_fixed_draw_of_the_hardware(run, answer):
    status, _, err = run(f"{SOLVE} cluster diamond.pbtxt --out plan.json")
    assert (status, "isn't a graph of cluster-v1" in err) == (0, True)
    recorded = answer("evaluate diamond.pbtxt plan.json")
    drawn = answer("evaluate diamond.pbtxt plan.json --task cluster")
    assert recorded["devices"] == 8
    assert recorded.items() <= drawn.items()


def test_the_tight_bound_is_computed_only_on_request(answer, monkeypatch):
    calls = []
    monkeypatch.setattr(GraphProblem, "tight_lower_bound", property(lambda _: calls.append(1) or 7))
    for line in (
        "solve diamond.pbtxt --agent random --budget 2 --out plan.json",
        "evaluate diamond.pbtxt plan.json",
    ):
        calls.clear()
        assert "tight_lower_bound" not in answer(line)
        assert not calls
        assert answer(f"{line} --tight-bound")["tight_lower_bound"] == 7


def test_a_compact_report_has_only_the_gaps(run, answer):
    status, out, _ = run("report SAMPLES/runs-v3.db --compact")
    assert (status, out.count("| Agent |"), "| one-pass |" in out) == (0, 1, True)
    found = answer("report SAMPLES/runs-v3.db --at-evaluations 2,3 --at-seconds 0.5")
    assert [row["at"] for row in found["anytime"] if row["agent"] == "random"] == [2, 3, 0.5]
    assert (len(found["summary"]), len(found["gaps"])) == (1, 2)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{SOLVE} clutser 0", "Did you mean 'cluster'"),
        (f"{SOLVE} cluster dcn-0-infr", "Did you mean 'dcn-0-infer'"),
        (f"{SOLVE} cluster validation/999", "and no graph 999"),
        (f"{SOLVE} cluster validation/0 --split train", "isn't in the train split"),
        (f"{SOLVE} cluster validation/0 --devices 2", "the task cluster-v1"),
        ("solve diamond.pbtxt --split test", "add --task"),
        ("train --out policy", "or a --task"),
        ("train --task cluster --split test --out policy", "is held out"),
        ("bench quick --store new.db --at-seconds soon", "at_seconds must be"),
    ],
)
def test_wrong_input_exits_2_with_its_cause(run, line, message):
    status, out, err = run(line)
    assert (status, out) == (2, "")
    assert message in err
