import inspect
import math
from dataclasses import fields

import numpy as np
import pytest

from regal_env import Graph, GraphProblem, Hardware, InputError, Op, load_suite
from regal_env.graph.hardware import HardwareKeywords
from regal_env.graph.suite_hardware import SuiteHardwareWarning
from tests import cases


@pytest.mark.parametrize(
    ("limit", "count"),
    [
        ("16GiB", 16 * 2**30),
        (" 1.5 gb ", 1_500_000_000),
        ("4.1MB", 4_100_000),
        ("2kB", 2000),
        ("1e3", 1000),
        (16e9, 16 * 10**9),
        (np.int64(77), 77),
        (None, None),
        ("None", None),
        (math.inf, None),
        ("2kB, 500 B", (2000, 500)),
        (["1KiB", None], (1024, None)),
        (np.array([7, 7]), 7),
    ],
)
def test_memory_limits_are_read_as_bytes(limit, count):
    assert GraphProblem(cases.diamond(), memory_limit=limit).memory_limit == count


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("bandwidth", "16GB/s", 16_000),
        ("bandwidth", " 1 GiB/s", 2**30 / 1e6),
        ("bandwidth", "100Gbit/s", 12_500),
        ("bandwidth", "100Gbps", 12_500),
        ("bandwidth", "3MBps", 3),
        ("bandwidth", "2.5", 2.5),
        ("bandwidth", "none", None),
        ("latency", "5us", 5),
        ("latency", "5 \N{MICRO SIGN}s", 5),
        ("latency", "1.5ms", 1500),
        ("latency", "700ns", 0.7),
        ("latency", 1e-7, 1e-7),
        ("speeds", "1, 2.5", (1, 2.5)),
        ("speeds", [1, 1], None),
    ],
)
def test_units_are_read_as_bytes_and_microseconds(name, text, value):
    assert getattr(Hardware(**{name: text}), name) == value


def test_lists_say_how_many_devices_there_are():
    assert Hardware(speeds=(1, 2, 3)).devices == Hardware(memory_limit=[5, 5, 5]).devices == 3
    graph = Graph([Op(0), Op(1, cost=(1, 2, 3, 4))])
    assert GraphProblem(graph).hardware.devices == 4
    with pytest.raises(InputError, match="op 1 has a cost for each of 4 devices, and there are 2"):
        GraphProblem(graph, devices=2)
    with pytest.raises(InputError, match="2 devices, and 3 memory limits"):
        Hardware(2, [5, 6, 7])
    with pytest.raises(InputError, match="3 devices, and 2 speeds"):
        Hardware(3, speeds="1,2")


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("memory_limit", "16G", "GiB"),
        ("memory_limit", "1,5GB", "a point for decimals"),
        ("memory_limit", -5, "negative"),
        ("memory_limit", 0, "from 1"),
        ("memory_limit", math.nan, "nan"),
        ("memory_limit", "1e30", r"2\*\*63"),
        ("devices", 0, "devices"),
        ("devices", 2.5, "devices"),
        ("bandwidth", 0, "bandwidth"),
        ("bandwidth", math.nan, "bandwidth"),
        ("bandwidth", "16GB", "GB/s"),
        ("bandwidth", "10Gb/s", "Gbit/s for bits"),
        ("memory_limit", "16,000", "ambiguous"),
        ("speeds", (1, 0), "speeds"),
        ("latency", "5 min", "ns, us, ms, s"),
        ("latency", math.inf, "finite"),
        ("latency", -1, "latency"),
        ("objective", "peak-memory", "Did you mean 'peak_memory'"),
        ("transfers", "async", "blocking"),
    ],
)
def test_bad_settings_are_refused_by_name(name, value, cause):
    with pytest.raises(InputError, match=cause):
        GraphProblem(cases.diamond(), **{name: value})


def test_individual_keywords_override_the_hardware_argument():
    hardware = Hardware(3, "1KiB", latency=2, speeds=(1, 2, 3))
    assert GraphProblem(cases.diamond(), hardware=hardware).hardware == hardware
    problem = GraphProblem(cases.diamond(), hardware=hardware, memory_limit=None, latency=0)
    assert problem.hardware == Hardware(3, speeds=(1, 2, 3))


def test_a_hardware_mapping_may_have_an_auto_limit_and_is_not_modified():
    hardware = {"memory_limit": "auto", "devices": 1}
    assert GraphProblem(Graph([Op(0, output_sizes=(9,))]), hardware=hardware).memory_limit == 9
    assert hardware == {"memory_limit": "auto", "devices": 1}


def test_hardware_keywords_are_in_the_signature_and_misspellings_are_refused():
    names = [field.name for field in fields(Hardware)]
    assert list(HardwareKeywords.__annotations__) == names
    assert set(names) < set(inspect.signature(GraphProblem).parameters)
    with pytest.raises(TypeError, match=r"unexpected keyword argument 'latancy'.*'latency'"):
        GraphProblem(cases.diamond(), latancy=1)
    with pytest.raises(InputError, match="Did you mean 'latency'"):
        GraphProblem(cases.diamond(), hardware={"latancy": 1})
    with pytest.raises(InputError, match="a Hardware, a mapping"):
        GraphProblem(cases.diamond(), hardware=4)


@pytest.mark.filterwarnings("error")
def test_a_suites_hardware_is_overridden_by_the_hardware_argument_and_then_by_keywords():
    suite, name = load_suite("models-v1"), "squeezenet-infer"
    problem = suite.problem(name, hardware={"latency": 1, "memory_limit": 7}, memory_limit=None)
    assert problem.hardware == Hardware(bandwidth="150GB/s", latency=1)
    assert suite.problem(name, hardware=Hardware(3)).hardware == Hardware(3)


@pytest.mark.filterwarnings("error")
def test_a_suites_graph_warns_if_it_gets_no_links():
    graph = load_suite("models-v1")["squeezenet-infer"]
    with pytest.warns(SuiteHardwareWarning, match="Set bandwidth and latency to") as caught:
        assert GraphProblem(graph).hardware == Hardware()
    assert caught[0].filename == __file__
    for explicit in ({"bandwidth": None}, {"latency": 0}, {"hardware": {}}):
        GraphProblem(graph, **explicit)
    GraphProblem(load_suite("synthetic-v1")[0])
