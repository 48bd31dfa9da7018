import warnings
from collections import namedtuple
from itertools import cycle
from types import SimpleNamespace

import pytest

from regal_env import EstimateWarning, from_onnx, from_torch
from regal_env.graph.importers import costs, machine_load
from regal_env.graph.importers.costs import time_op
from regal_env.graph.importers.machine_load import warn_if_busy

CpuTimes = namedtuple("CpuTimes", "user system idle steal")


class FakeMachine:
    """Simulated clocks, on which this process keeps CPU 0 busy and `others` loads each CPU."""

    def __init__(self):
        self.now, self.allowed = 0.0, [0, 1, 2, 3]
        self.others, self.stolen = [0.0] * 8, 0.0
        self.run_seconds = cycle([1 / 64])
        self._used, self._steal = [0.0] * 8, 0.0

    def advance(self, seconds):
        self.now += seconds
        self._used = [u + seconds * load for u, load in zip(self._used, self.others, strict=True)]
        self._used[0] += seconds
        self._steal += seconds * self.stolen

    def repeat(self, run, number, repeat):
        seconds = [next(self.run_seconds) for _ in range(repeat)]
        self.advance(sum(seconds))
        return seconds

    def cpu_times(self, percpu):
        return [CpuTimes(u / 2, u / 2, self.now - u, self._steal) for u in self._used]


@pytest.fixture
def machine(monkeypatch):
    fake = FakeMachine()
    process = SimpleNamespace(cpu_affinity=lambda: fake.allowed)
    psutil = SimpleNamespace(Process=lambda: process, cpu_times=fake.cpu_times)
    time = SimpleNamespace(
        perf_counter=lambda: fake.now, process_time=lambda: fake.now, sleep=fake.advance
    )
    monkeypatch.setattr(machine_load, "psutil", psutil)
    monkeypatch.setattr(machine_load, "time", time)
    monkeypatch.setattr(costs, "timeit", fake)
    return fake


def time_ops(count):
    return [time_op(lambda: None) for _ in range(count)]


def collect_warnings(work):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with warn_if_busy("net"):
            work()
    assert all(each.category is EstimateWarning for each in caught)
    return [str(each.message) for each in caught]


def test_a_cost_is_the_fastest_run_in_microseconds(machine):
    machine.run_seconds = cycle([3 / 64, 1 / 64, 2 / 64])
    assert time_ops(1) == [1_000_000 // 64]


@pytest.mark.parametrize("ops", [1, 100])
def test_other_processes_cause_one_warning_however_short_the_import(machine, ops):
    machine.others[1:4] = [1.0] * 3
    [message] = collect_warnings(lambda: time_ops(ops))
    assert message.startswith("net: the machine was busy")
    assert "75% of the CPUs" in message


def test_hypervisor_steal_time_counts_as_load(machine):
    machine.stolen = 0.5
    [message] = collect_warnings(lambda: time_ops(10))
    assert "50% of the CPUs" in message


@pytest.mark.parametrize(
    "others", [[0] * 8, [0, 0.3, 0, 0, 0, 0, 0, 0], [0, 0, 0, 0, 1, 1, 1, 1]], ids=str
)
def test_own_load_light_load_and_load_on_other_cpus_give_no_warning(machine, others):
    machine.others = others
    assert collect_warnings(lambda: time_ops(100)) == []


@pytest.mark.parametrize(("busy_ops", "count"), [(4, 0), (40, 1)])
def test_a_burst_of_load_matters_if_it_affects_enough_of_the_costs(machine, busy_ops, count):
    def work():
        machine.others[1] = 1.0
        time_ops(busy_ops)
        machine.others[1] = 0.0
        time_ops(100 - busy_ops)

    assert len(collect_warnings(work)) == count


@pytest.mark.parametrize(("runs", "count"), [([1, 9, 9, 1, 9], 1), ([9, 1, 1, 1, 1], 0)])
def test_uneven_runs_cause_a_warning_but_one_outlier_does_not(machine, runs, count):
    machine.run_seconds = cycle(runs)
    messages = collect_warnings(lambda: time_ops(10))
    assert ["repeated runs" in message for message in messages] == [True] * count


def test_an_import_that_times_nothing_neither_waits_nor_warns(machine):
    machine.others = [1.0] * 8
    assert (collect_warnings(lambda: None), machine.now) == ([], 0)


def test_the_onnx_importer_warns_once_at_its_caller(machine):
    pytest.importorskip("onnxruntime")
    from tests.graph.importers.onnx_text import model

    machine.others[1] = 1.0
    with pytest.warns(EstimateWarning, match="the machine was busy") as caught:
        from_onnx(model("(float[4] x) => (float[4] y) { h = Relu(x) y = Neg(h) }"), costs="timed")
    assert [each.filename for each in caught] == [__file__]


def test_the_pytorch_importer_warns_once_at_its_caller(machine):
    torch = pytest.importorskip("torch")
    machine.others[1] = 1.0
    layers = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.ReLU())
    with pytest.warns(EstimateWarning, match="the machine was busy") as caught:
        from_torch(layers, torch.ones(1, 2), costs="timed")
    assert [each.filename for each in caught if each.category is EstimateWarning] == [__file__]


def test_the_real_clocks_can_be_read():
    first, second = machine_load.sample_cpus(), machine_load.sample_cpus()
    assert second.wall >= first.wall
    assert second.cpus == first.cpus >= 1
