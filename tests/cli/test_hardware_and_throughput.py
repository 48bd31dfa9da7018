"""The flags for topologies and pipelines. Expected values are worked out on the diamond graph.

Its ops cost 10, 30, 25 and 5. The sample plans send split's 100 bytes to device 1, which runs
right and sends 40 bytes back.
"""

import json
import shutil
from pathlib import Path

import pytest

from regal_env import Graph, Op, Plan, Run, Send, Tensor, save_graph
from regal_env.cli import train
from tests import cases

PLAN = "diamond.pbtxt SAMPLES/plan-v1.json"
HOSTS_PLAN = "diamond.pbtxt SAMPLES/plan-v4.json"


def test_released_hardware_keeps_its_keys(answer):
    assert list(answer(f"evaluate {PLAN}")) == [
        *("runtime", "peak_memory", "memory_limit", "bytes_sent", "weight_bytes_sent"),
        *("device_peaks", "peak_device", "peak_time"),
        *("peak_tensors", "feasible", "devices", "bandwidth", "latency", "transfers", "speeds"),
    ]


def test_hosts_and_matrices_reach_the_simulator(run, answer):
    network = "--hosts 2x1 --network-bandwidth 10MB/s --network-latency 1us --transfers queued"
    found = answer(f"evaluate {PLAN} {network}")
    assert (found["runtime"], found["hosts"]) == (10 + (1 + 10) + 25 + (1 + 4) + 5, [1, 1])
    matrices = '--bandwidth [[0,"10MB/s"],[20,0]] --latency [[0,1],[3,0]] --transfers overlapped'
    assert answer(f"evaluate {PLAN} {matrices}")["runtime"] == 10 + (1 + 10) + 25 + (3 + 2) + 5
    lines = [line.split() for line in run(f"evaluate {PLAN} {matrices}")[1].splitlines()]
    assert lines[lines.index(["bandwidth", "-", "10"]) + 1] == ["20", "-"]


def test_flags_override_the_hardware_file_which_overrides_the_plan(answer):
    Path("cluster.toml").write_text('network_bandwidth = "20MB/s"\ntransfers = "overlapped"')
    found = answer(f"evaluate {HOSTS_PLAN} --hardware cluster.toml --transfers blocking")
    settings = [found[key] for key in ("transfers", "network_bandwidth", "hosts", "latency")]
    assert settings == ["blocking", 20, [1, 1], [[0, 1], [2, 0]]]


def test_links_from_a_file_or_a_matrix_replace_the_network_that_a_plan_records(answer):
    Path("cluster.toml").write_text("bandwidth = 20")
    for flag in ("--hardware cluster.toml", "--bandwidth [[0,20],[20,0]]"):
        assert answer(f"evaluate {HOSTS_PLAN} {flag}")["runtime"] == 10 + (1 + 5) + 25 + (2 + 2) + 5


def test_a_hardware_file_overrides_only_its_own_settings_of_a_suite(answer):
    Path("cluster.json").write_text('{"hosts": "2x2", "network_latency": "1ms"}')
    answer("solve models-v1/squeezenet-infer --hardware cluster.json --budget 1 --out plan.json")
    hardware = json.loads(Path("plan.json").read_text())["hardware"]
    assert [hardware[key] for key in ("devices", "latency", "network_latency")] == [4, 5, 1000]


def test_hosts_or_a_file_change_the_number_of_devices_that_a_plan_records(answer):
    assert answer(f"evaluate {PLAN} --hosts 2x4")["devices"] == 8
    assert answer(f"evaluate {HOSTS_PLAN} --hosts 2,1 --latency 0")["devices"] == 3
    assert "hosts" not in answer(f"evaluate {HOSTS_PLAN} --hosts 1")
    Path("three.toml").write_text("latency = [[0, 1, 1], [2, 0, 1], [1, 1, 0]]")
    assert answer(f"evaluate {PLAN} --hardware three.toml")["devices"] == 3


@pytest.mark.parametrize(
    ("flags", "causes"),
    [
        (
            f"{HOSTS_PLAN} --devices 4",
            ["--devices gives 4 devices, but 'latency' in", "give --latency and --hosts too"],
        ),
        (f"{HOSTS_PLAN} --hosts 2x2", ["plan-v4.json is for 2", "give --latency too"]),
        (f"{PLAN} --latency [[0,1,1],[1,0,1],[1,1,0]]", ["--latency is for 3", "--devices too"]),
        (f"{PLAN} --hosts 2x2 --devices 3", ["there are 3 devices, and the hosts have 4"]),
        (f"{PLAN} --bandwidth [[0,1],[1]]", ["must be square"]),
        (f"{PLAN} --bandwidth [[0,1],[0,0]]", ["disconnected", "from device 1 to device 0"]),
        (f"{PLAN} --bandwidth [[0,1GB/s],[1,0]]", ["--bandwidth isn't JSON", "double quotes"]),
        (f"{PLAN} --network-latency 5us", ["need hosts"]),
        (f"{PLAN} --hardware absent.toml", ["absent.toml"]),
        (f"{PLAN} --hardware slow.toml", ["slow.toml: can't read the bandwidth 'slow'"]),
        (f"{PLAN} --contiguous", ["--objective throughput"]),
        (f"{PLAN} --objective throughput --schedule gpipe", ["set microbatches"]),
        (f"{PLAN} --objective throughput --contiguous", ["plan-v1.json", "contiguous"]),
    ],
)
def test_wrong_settings_are_named(run, flags, causes):
    Path("slow.toml").write_text('memory_limit = "auto"\nbandwidth = "slow"')
    status, out, err = run(f"evaluate {flags}")
    assert (status, out) == (2, "")
    assert all(cause in err for cause in causes), err


@pytest.mark.parametrize(
    "line",
    [
        "solve diamond.pbtxt --out policy.json",
        "solve diamond.pbtxt --trace policy.json",
        f"evaluate {PLAN} --device-map policy.json",
        "train regal/GraphPlacement-v0 --overwrite --out .",
    ],
)
def test_no_output_replaces_the_hardware_file(run, line):
    content = '{\n "devices": 2\n}\n'  # This is also the layout of a device map.
    Path("policy.json").write_text(content)
    status, _, err = run(f"{line} --hardware policy.json")
    assert (status, "would replace another file" in err) == (2, True)
    assert Path("policy.json").read_text() == content


def test_evaluate_gives_the_loads_of_devices_and_links(run, answer):
    line = f"evaluate {PLAN} --objective throughput --bandwidth 10 --latency 0"
    staged = answer(f"{line} --transfers staged --cpus 1")
    assert (staged["time_per_sample"], staged["device_loads"]) == (45 + 10 + 4, [59, 25])
    line += " --hosts 2x1 --network-bandwidth 2 --transfers queued"
    assert answer(line)["time_per_sample"] == 100 / 2
    lines = [" ".join(each.split()) for each in run(line)[1].splitlines()]
    first = lines.index("loads total compute transfers")
    assert lines[first + 1 : first + 5] == [
        "device 0 (host 0) 45 45 0",
        "device 1 (host 1) 25 25 0",
        "host 0 to host 1 50 50 bottleneck",
        "host 1 to host 0 20 20",
    ]


def test_microbatches_and_the_schedule_set_the_activations_in_flight(run, answer):
    ops = [
        Op(0, "first", 1, output_sizes=(100,)),
        Op(1, "second", 1, (Tensor(0),), output_sizes=(10,)),
        Op(2, "gradients/first", 1, (Tensor(0), Tensor(1))),
    ]
    save_graph(Graph(ops), "step.json")
    Plan([Run(0, 0), Send((0, 0), 1), Run(1, 1), Send((1, 0), 0), Run(2, 0)]).save("plan.json")
    line = "evaluate step.json plan.json --objective throughput"
    assert answer(line)["microbatches_in_flight"] == [2, 1]
    assert answer(f"{line} --microbatches 1")["microbatches_in_flight"] == [1, 1]
    assert answer(f"{line} --microbatches 5 --schedule gpipe")["device_peaks"][0] == 5 * 100 + 10
    assert "microbatches in flight" in run(line)[1]


def test_the_default_agent_is_auto_for_throughput_only(answer):
    assert answer("solve diamond.pbtxt --budget 5")["agent"] == "brkga"
    solved = answer("solve diamond.pbtxt --objective throughput --contiguous --out plan.json")
    assert solved["agent"] == "auto"
    line = "evaluate diamond.pbtxt plan.json --objective throughput --contiguous"
    assert answer(line)["time_per_sample"] == solved["time_per_sample"]


def test_a_dnn_partitioning_file_brings_its_hardware(run, answer):
    node = {"fpgaLatency": 4, "cpuLatency": 100, "size": 1, "supportedOnFpga": True}
    document = {
        **{"maxFPGAs": 2, "maxCPUs": 1, "maxSizePerFPGA": 10},
        "nodes": [node | {"id": index, "isBackwardNode": False} for index in (1, 2)],
        "edges": [{"sourceId": 1, "destId": 2, "cost": 0.5}],
    }
    Path("chain.json").write_text(json.dumps(document))
    line = "solve chain.json --objective throughput --budget 200"
    solved = answer(line)
    assert (solved["device_loads"], solved["memory_limit"]) == ([4.5, 4.5, 0], [10, 10, None])
    assert answer(f"{line} --transfers overlapped")["time_per_sample"] == 4
    assert "its own 3 devices, but 'hosts' is for 4" in run(f"{line} --hosts 2x2")[2]


def test_train_passes_the_hardware_files_content_to_the_environment(answer, monkeypatch):
    monkeypatch.setattr(train, "train", lambda *_, env_options, **__: {"given": env_options})
    shutil.copy(cases.SAMPLES / "hardware-v1.toml", "cluster.toml")
    flags = "--hardware cluster.toml --latency 3 --objective throughput --contiguous"
    assert answer(f"train regal/GraphPlacement-v0 --out policy {flags}")["given"] == {
        "hosts": "2x1",
        "network_bandwidth": "10MB/s",
        "latency": "3",
        "transfers": "queued",
        "objective": "throughput",
        "contiguous": True,
    }
