"""Reports on a plan: its memory peak, device map, trace and plot."""

import itertools
import json
from collections import defaultdict

import numpy as np
import pytest

from regal_env import Graph, GraphProblem, InputError, Op, Plan, Run, Send, Tensor, solve
from regal_env.graph.hardware import TRANSFERS
from regal_env.graph.sim.steps import Steps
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


def slices_by_track(events):
    """Each track's slices, by the names of its process and thread."""
    names = {(e["pid"], e.get("tid")): e["args"]["name"] for e in events if e["ph"] == "M"}
    tracks = defaultdict(list)
    for e in sorted((e for e in events if e["ph"] == "X"), key=lambda e: (e["ts"], e["dur"])):
        track = names[e["pid"], None], names[e["pid"], e["tid"]]
        tracks[track].append((e["name"], e["ts"], e["ts"] + e["dur"]))
    return tracks


def bars_in_row(axes, row):
    """The start and end of each bar in a row of a Gantt chart."""
    bars = (each for each in axes.collections if not hasattr(each, "get_segments"))
    boxes = (path.get_extents() for each in bars for path in each.get_paths())
    return sorted((box.x0, box.x1) for box in boxes if box.y0 < row < box.y1 and box.width)


def row_labels(axes):
    return [label.get_text() for label in axes.get_yticklabels()]


def fanned_out(**settings):
    """The diamond on three devices. Device 0 sends 100 bytes to both, and gets 20 and 40 back."""
    problem = GraphProblem(cases.diamond(), devices=3, bandwidth=20, **settings)
    return problem, problem.plan_from_placement([0, 1, 2, 0])


def test_staged_sends_are_shown_as_one_write_and_a_read_on_each_accelerator(tmp_path):
    problem, plan = fanned_out(transfers="staged", cpus=1)
    tracks = slices_by_track(trace_of(problem, plan, tmp_path))
    assert tracks["device 0", "steps"] == [
        ("split", 0, 10),
        ("write split:0", 10, 15),
        ("read left:0", 51, 52),
        ("read right:0", 52, 54),
        ("join", 54, 59),
    ]
    assert tracks["device 2 (CPU)", "steps"] == [("read split:0", 15, 15), ("right", 15, 40)]
    timeline, _ = plot_steps(problem, problem.steps_of(plan)).axes
    assert bars_in_row(timeline, 0) == [(0, 10), (10, 15), (51, 52), (52, 54), (54, 59)]
    assert bars_in_row(timeline, 1) == [(15, 20), (20, 50), (50, 51)]
    assert bars_in_row(timeline, 2) == [(15, 40)]
    (sends,) = (each for each in timeline.collections if hasattr(each, "get_segments"))
    lines = [line[:, 0].tolist() for line in sends.get_segments()]
    assert lines == [[10, 20], [10, 15], [50, 52], [40, 54]]


def test_queued_sends_are_shown_on_the_link_that_they_share(tmp_path):
    problem, plan = fanned_out(transfers="queued", hosts=[1, 2])
    tracks = slices_by_track(trace_of(problem, plan, tmp_path))
    assert tracks["links", "host 0 to host 1"] == [("split:0", 10, 15), ("split:0", 15, 20)]
    assert tracks["device 2 (host 1)", "steps"] == [("right", 20, 45)]
    timeline, _ = plot_steps(problem, problem.steps_of(plan)).axes
    assert row_labels(timeline)[2:] == ["device 2 (host 1)", "host 0 to host 1", "host 1 to host 0"]
    assert bars_in_row(timeline, 3) == [(10, 15), (15, 20)]
    assert bars_in_row(timeline, 4) == [(45, 46), (46, 48)]


@pytest.mark.parametrize("transfers", TRANSFERS)
def test_on_random_topologies_the_busiest_track_is_the_reference_load(transfers, tmp_path):
    rng = np.random.default_rng(0)
    for _ in range(40):
        graph, hardware = cases.random_graph(rng), cases.random_topology(rng, 4, transfers)
        plan = cases.random_plan(rng, graph, 4, needless=0.1)
        events = trace_of(GraphProblem(graph, **hardware), plan, tmp_path)
        tracks = [spans for key, spans in slices_by_track(events).items() if key[1] != "arriving"]
        for spans in tracks:
            assert all(one[2] <= other[1] + 1e-9 for one, other in itertools.pairwise(spans))
        busiest = max(sum(end - start for _, start, end in spans) for spans in tracks)
        expected = oracle.time_per_sample(graph, oracle.steps_of(plan), **hardware)
        assert busiest == pytest.approx(expected, abs=0.02)


def widths(axes):
    return {bars.get_label(): [bar.get_width() for bar in bars] for bars in axes.containers}


def test_a_pipelines_plot_splits_each_load_and_marks_the_bottleneck_and_the_bound():
    problem, plan = fanned_out(objective="throughput")
    loads, _ = plot_steps(problem, problem.steps_of(plan)).axes
    assert widths(loads)["compute"] == [15, 30, 25]
    assert widths(loads)["transfers"] == [5 + 5 + 1 + 2, 5 + 1, 5 + 2]
    (bottleneck,) = loads.containers[-1]
    assert (bottleneck.get_center()[1], bottleneck.get_width()) == (1, 36)
    assert loads.lines[0].get_xdata()[0] == 30

    network = {"transfers": "queued", "hosts": [1, 2], "network_bandwidth": 2}
    problem, plan = fanned_out(objective="throughput", **network)
    loads, _ = plot_steps(problem, problem.steps_of(plan)).axes
    assert row_labels(loads)[3:] == ["host 0 to host 1", "host 1 to host 0"]
    assert widths(loads)["transfers"] == [0, 0, 0, 200 / 2, 60 / 2]
    assert loads.containers[-1][0].get_center()[1] == 3


def test_a_pipelines_plot_shows_the_microbatches_in_flight_beside_the_limits(tmp_path):
    ops = [
        Op(0, "first", 1, output_sizes=(100,), persistent_memory=7),
        Op(1, "second", 1, (Tensor(0, 0),), output_sizes=(10,)),
        Op(2, "gradients/first", 1, (Tensor(0), Tensor(1))),
    ]
    settings = {"objective": "throughput", "microbatches": 3, "schedule": "gpipe"}
    problem = GraphProblem(Graph(ops, r"$\name{$"), memory_limit=[400, None], **settings)
    plan = problem.plan_from_placement([0, 1, 0])
    _, memory = plot_steps(problem, problem.steps_of(plan)).axes
    on_first = [parts[0] for parts in widths(memory).values()]
    assert on_first == [7, 100 + 10, 2 * 100]
    assert [line[0, 0] for line in memory.collections[0].get_segments()] == [400]
    problem.save_plot(plan, tmp_path / "stages.svg")
    assert r"\name{" in (tmp_path / "stages.svg").read_text()


@pytest.mark.parametrize("objective", ["runtime", "throughput"])
@pytest.mark.parametrize("transfers", ["queued", "staged"])
def test_every_prefix_of_a_plan_is_plotted_in_the_same_size(objective, transfers):
    problem, plan = fanned_out(objective=objective, transfers=transfers)
    items, devices = problem.steps_of(plan)
    figures = [plot_steps(problem, Steps(items[:end], devices[:end])) for end in (0, 2, 8)]
    assert len({tuple(figure.get_size_inches()) for figure in figures}) == 1
