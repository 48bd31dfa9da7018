"""Reports on a plan: its memory peak, device map, trace and plot."""

import itertools
import json
from collections import defaultdict

import numpy as np
import pytest

from regal_env import Graph, GraphProblem, InputError, Op, Plan, Run, Send, Tensor, solve
from regal_env.graph.viz.plot import plot_steps
from tests import cases, oracle


def random_cases(count):
    rng = np.random.default_rng(0)
    for _ in range(count):
        graph, devices = cases.random_graph(rng), int(rng.integers(1, 4))
        hardware = cases.random_hardware(rng, devices)
        plan = cases.random_plan(rng, graph, devices, needless=0.1)
        truth = oracle.cost_by_device(graph, oracle.steps_of(plan), **hardware)
        yield GraphProblem(graph, devices=devices, **hardware), plan, *truth


def test_the_peak_lists_the_live_allocations():
    graph = Graph(
        [
            Op(0, "w", output_sizes=(0,), persistent_memory=100),
            Op(1, "x", 5, output_sizes=(8, 9)),
            Op(2, "y", 5, (Tensor(0), Tensor(1, 1)), output_sizes=(30,), temporary_memory=20),
            Op(3, "state", persistent_memory=3),
        ]
    )
    plan = Plan([Run(0, 0), Run(1, 1), Send((0, 0), 1), Run(2, 1), Run(3, 1)])
    details = solve(GraphProblem(graph, latency=2), budget=1, start=plan).details
    assert (details["device_peaks"], details["peak_device"]) == ([100, 162], 1)
    assert details["peak_time"] == 5 + 2
    assert [tuple(each.values()) for each in details["peak_tensors"]] == [
        (0, "w", "copy", 0, 100),
        (2, "y", "output", 0, 30),
        (2, "y", "temporary", None, 20),
        (1, "x", "output", 1, 9),
        (3, "state", "persistent", None, 3),
    ]


def test_where_limits_differ_the_peak_is_that_of_the_device_nearest_its_own():
    graph = Graph([Op(0, output_sizes=(1000,)), Op(1, output_sizes=(200,))])
    plan = Plan([Run(0, 0), Run(1, 1)])
    limits = ([5000, 300], [None, 300], 5000, None)
    assert [GraphProblem(graph, memory_limit=each).peak(plan).device for each in limits] == [
        1,
        1,
        0,
        0,
    ]


def test_live_allocations_add_up_to_the_reference_peak_on_each_device():
    for problem, plan, _, peaks in random_cases(150):
        for device in range(problem.hardware.devices):
            peak = problem.peak(plan, device)
            assert sum(each.size for each in peak.holdings) == peak.size == peaks.get(device, 0)


def test_a_device_map_loses_no_op_whose_name_is_empty_or_repeated(tmp_path):
    graph = Graph([Op(0, "größe"), Op(1, "twin"), Op(2, "twin"), Op(3)])
    plan = GraphProblem(graph).evaluate(Plan(Run(op, op % 2) for op in range(4))).solution
    plan.save_device_map(tmp_path / "map.json")
    expected = {"größe": 0, "twin#1": 1, "twin#2": 0, "#3": 1}
    assert json.loads((tmp_path / "map.json").read_bytes()) == expected


def trace_of(problem, plan, folder):
    problem.save_trace(plan, folder / "trace.json")
    return json.loads((folder / "trace.json").read_bytes())["traceEvents"]


def test_a_trace_has_each_devices_steps(tmp_path):
    events = trace_of(GraphProblem(cases.diamond(), latency=2), cases.diamond_plan(), tmp_path)
    devices = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
    slices = [(devices[e["pid"]], e["name"], e["ts"], e["dur"]) for e in events if e["ph"] == "X"]
    assert [each[1:] for each in slices if each[0] == "device 1"] == [
        ("receive split:0", 10, 2),
        ("right", 12, 25),
        ("send right:0", 42, 2),
    ]


def test_a_traces_tracks_never_overlap_and_its_counters_reach_the_peaks(tmp_path):
    for problem, plan, runtime, peaks in random_cases(60):
        tracks, highest = defaultdict(list), defaultdict(int)
        for event in trace_of(problem, plan, tmp_path):
            if event["ph"] == "X":
                tracks[event["pid"], event["tid"]].append((event["ts"], event["ts"] + event["dur"]))
            elif event["ph"] == "C":
                highest[event["pid"] - 1] = max(highest[event["pid"] - 1], event["args"]["bytes"])
        assert {device: highest[device] for device in peaks} == peaks
        assert max(spans[-1][1] for spans in tracks.values()) == pytest.approx(runtime, abs=1e-3)
        for spans in tracks.values():
            assert all(one[1] <= other[0] + 1e-9 for one, other in itertools.pairwise(spans))


def test_a_plot_shows_ops_sends_memory_and_limits():
    problem = GraphProblem(cases.diamond(), latency=2, memory_limit=[150, 200])
    timeline, memory = plot_steps(problem, problem.steps_of(cases.diamond_plan())).axes
    assert {text.get_text(): text.get_position() for text in timeline.texts} == {
        "split": (5, 0),
        "left": (27, 0),
        "right": (24.5, 1),
        "join": (46.5, 0),
    }
    (sends,) = (each for each in timeline.collections if hasattr(each, "get_segments"))
    assert [line[:, 0].tolist() for line in sends.get_segments()] == [[10, 12], [42, 44]]
    assert [max(line.get_ydata()) for line in memory.lines] == [120, 150, 140, 200, 120]


def test_names_are_drawn_as_text(tmp_path):
    problem = GraphProblem(Graph([Op(0, r"$\nonsense{$", 5)], r"$\more{$"))
    problem.save_plot(Plan([Run(0, 0)]), tmp_path / "plan.svg")
    assert r"\nonsense{" in (tmp_path / "plan.svg").read_text()
    with pytest.raises(InputError, match=r"\.png, \.svg or \.pdf"):
        problem.save_plot(Plan([Run(0, 0)]), tmp_path / "plan.doc")
