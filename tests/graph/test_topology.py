"""Link matrices, hosts, hardware files, and queued and staged transfers."""

import json
import pickle

import numpy as np
import pytest

from regal_env import (
    Graph,
    GraphProblem,
    Hardware,
    InputError,
    Op,
    Plan,
    Run,
    Send,
    Tensor,
    load_hardware,
    load_plan,
)
from regal_env.graph import episode as episodes
from regal_env.graph import rules
from regal_env.graph.builders import bounds
from regal_env.graph.hardware import TRANSFERS
from tests import oracle
from tests.cases import (
    SAMPLES,
    diamond,
    diamond_plan,
    random_graph,
    random_plan,
    random_topology,
    with_transfer_costs,
)


def random_problem(rng, transfers):
    hardware = random_topology(rng, int(rng.integers(1, 6)), transfers)
    return GraphProblem(with_transfer_costs(rng, random_graph(rng)), **hardware), hardware


@pytest.mark.parametrize("transfers", TRANSFERS)
def test_the_simulator_agrees_with_the_oracle_on_random_topologies(transfers):
    rng = np.random.default_rng(0)
    for _ in range(250):
        problem, hardware = random_problem(rng, transfers)
        plan = random_plan(rng, problem.graph, hardware["devices"], needless=0.1)
        runtime, peaks = oracle.cost_by_device(problem.graph, oracle.steps_of(plan), **hardware)
        profile = problem.profile(plan)
        assert profile.runtime == runtime
        assert {d: profile.peaks[d] for d in peaks} == peaks
        assert problem.lower_bound * (1 - 1e-12) <= runtime
        assert runtime <= bounds.worst_runtime(problem.tables) * (1 + 1e-12)
        assert (np.diff(profile.memory(0)[0]) >= 0).all()


@pytest.mark.parametrize("transfers", TRANSFERS)
def test_a_batch_of_keys_agrees_with_the_oracle_on_random_topologies(transfers):
    rng = np.random.default_rng(1)
    for _ in range(40):
        problem, hardware = random_problem(rng, transfers)
        rows = rng.random((4, problem.num_keys))
        plans = [oracle.decode(problem.graph, row, hardware["devices"]) for row in rows]
        expected = [oracle.cost(problem.graph, steps, **hardware)[0] for steps in plans]
        assert problem.evaluate_keys(rows).costs.tolist() == expected


@pytest.mark.parametrize("transfers", TRANSFERS)
def test_a_preview_gives_the_finish_time_and_leaves_the_episode_unchanged(transfers):
    rng = np.random.default_rng(2)
    for _ in range(25):
        problem, hardware = random_problem(rng, transfers)
        tables, devices = problem.tables, hardware["devices"]
        episode = episodes.new_episode(tables)
        episodes.restart(tables, episode)
        (clock, finish), incoming = np.zeros((2, devices)), np.zeros(devices, dtype=np.int64)
        for op in problem.graph.program_order:
            episodes.preview_placement(tables, episode, op, clock, finish, incoming)
            episodes.place_op(tables, episode, op, device := int(rng.integers(devices)))
            assert episode.machine.finish[op] == finish[device]
        plan = problem.evaluate_steps(episodes.steps_taken(episode)).solution
        runtime, _ = oracle.cost(problem.graph, oracle.steps_of(plan), **hardware)
        assert rules.runtime_of(episode.machine) == runtime


def two_sends(first, second):
    """Two tensors of 10 bytes, each sent along a pair of devices to an op that costs nothing."""
    ops = [Op(0, output_sizes=(10,)), Op(1, output_sizes=(10,))]
    graph = Graph([*ops, Op(2, inputs=(Tensor(0),)), Op(3, inputs=(Tensor(1),))])
    sends = [Send((0, 0), first[1]), Send((1, 0), second[1])]
    runs = [Run(2, first[1]), Run(3, second[1])]
    return graph, Plan([Run(0, first[0]), Run(1, second[0]), *sends, *runs])


@pytest.mark.parametrize(
    ("first", "second", "runtime"),
    [
        ((0, 1), (0, 1), 2 + 2),
        ((0, 1), (1, 0), 2),
        ((0, 2), (1, 3), 10 + 10),
        ((0, 2), (3, 1), 10),
    ],
)
def test_queued_sends_wait_only_for_a_link_that_they_share(first, second, runtime):
    graph, plan = two_sends(first, second)
    problem = GraphProblem(graph, hosts="2x2", bandwidth=5, network_bandwidth=1, transfers="queued")
    assert problem.evaluate(plan).cost == runtime


def test_a_pair_without_a_link_is_routed_through_other_devices():
    line = [[0, 5, 0], [5, 0, 2], [0, 2, 0]]
    graph, plan = two_sends((0, 2), (0, 1))
    problem = GraphProblem(graph, bandwidth=line, latency=1, transfers="queued")
    assert problem.evaluate(plan).cost == (1 + 1 + 10 / 2) + (1 + 10 / 5)


@pytest.mark.parametrize(("cpus", "runtime"), [(0, 3 + 10 + 10), (2, 3 + 10), (3, 3)])
def test_a_staged_tensor_is_written_once_and_cpus_spend_no_time_on_it(cpus, runtime):
    readers = [Op(op, inputs=(Tensor(0),)) for op in (1, 2)]
    graph = Graph([Op(0, cost=3, output_sizes=(10,)), *readers])
    problem = GraphProblem(graph, devices=3, bandwidth=1, transfers="staged", cpus=cpus)
    assert problem.evaluate(problem.plan_from_placement([0, 1, 2])).cost == runtime


def test_the_network_connects_hosts_that_a_matrix_does_not():
    graph, plan = two_sends((0, 1), (1, 2))
    within_hosts = np.kron(np.eye(2), np.full((2, 2), 5))
    problem = GraphProblem(graph, hosts="2x2", bandwidth=within_hosts, network_bandwidth=1)
    assert problem.evaluate(plan).cost == 10 / 5 + 10 / 1


def test_equivalent_descriptions_give_equal_hardware():
    assert Hardware(bandwidth=np.full((3, 3), 4.0), latency=1 - np.eye(3)) == Hardware(
        3, None, 4, 1
    )
    spellings = [
        {"hosts": "2x4"},
        {"hosts": " 2 × 4"},
        {"hosts": 2, "devices": 8},
        {"hosts": "4,4"},
    ]
    assert {Hardware(**each) for each in spellings} == {Hardware(hosts=[4, 4])}
    assert Hardware(hosts="1x4", network_latency=3) == Hardware(devices=4)


@pytest.mark.parametrize(
    ("hardware", "message"),
    [
        ({"devices": 4, "bandwidth": np.ones((3, 3))}, "is 3 × 3, and must be 4 × 4"),
        ({"latency": [[0, 1], [1, 0, 1]]}, "must be square.* row 1 has 3 columns"),
        ({"bandwidth": [1, 2]}, "flat list"),
        ({"bandwidth": [[0, "fast"], [1, 0]]}, r"bandwidth\[0\]\[1\]: can't read"),
        ({"latency": [[0, 1], [-1, 0]]}, r"latency\[1\]\[0\]: can't read"),
        ({"bandwidth": [[0, 1], [0, 0]]}, "disconnected: no route leads from device 1 to device 0"),
        ({"bandwidth": np.kron(np.eye(2), np.ones((2, 2)))}, "from device 0 to device 2"),
        ({"hosts": 3, "devices": 8}, "8 devices can't be divided equally among 3 hosts"),
        ({"hosts": "2x4", "devices": 4}, "4 devices, and the hosts have 8"),
        ({"hosts": "two"}, "write 2x4"),
        ({"network_bandwidth": "1GB/s"}, "need hosts"),
        ({"hosts": {1: 4, 2: 4}}, "hosts must be a whole number"),
        ({"hosts": "2x2", "cpus": 1, "transfers": "staged"}, "can't be combined with hosts"),
        ({"cpus": 3}, "cpus must be at most 2"),
    ],
)
def test_an_invalid_topology_gets_a_message_that_names_the_cause(hardware, message):
    with pytest.raises(InputError, match=message):
        Hardware(**hardware)


CLUSTER = {"hosts": "2x1", "latency": [[0, "1us"], ["2us", 0]], "transfers": "queued"}


def test_hardware_files_in_toml_and_json_give_the_same_hardware(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(CLUSTER))
    lines = [f"{key} = {json.dumps(value)}" for key, value in CLUSTER.items()]
    (tmp_path / "a.toml").write_text("\r\n".join(lines), encoding="utf-8-sig")
    for name in ("a.json", "a.toml"):
        assert load_hardware(tmp_path / name) == Hardware(**CLUSTER)
    problem = GraphProblem(diamond(), hardware=tmp_path / "a.toml", transfers="blocking")
    assert problem.evaluate(diamond_plan()).cost == 10 + 1 + 30 + 2 + 5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("bandwith = 3", "a.toml: .*Did you mean 'bandwidth'"),
        ("hosts = 2x4", "a.toml: not TOML"),
        ("version = 2\ndevices = 2", "up to version 1"),
        ("devices = 0", "a.toml: devices must be"),
        ("", "sets nothing"),
    ],
)
def test_a_bad_hardware_file_is_refused_by_name(tmp_path, text, message):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_hardware(tmp_path / "a.toml")


def test_the_stored_samples_of_a_hardware_file_and_a_version_4_plan_open():
    hardware = load_hardware(SAMPLES / "hardware-v1.toml")
    plan = load_plan(SAMPLES / "plan-v4.json")
    assert plan.hardware == hardware
    assert (hardware.hosts, hardware.network_bandwidth) == ((1, 1), 10)
    # The sends take 1 + 100 / 10 and 2 + 40 / 10, and both overlap with the op `left`.
    assert GraphProblem(diamond(), hardware=hardware).evaluate(plan).cost == 10 + 11 + 25 + 6 + 5


@pytest.mark.parametrize("transfers", TRANSFERS)
def test_a_plan_file_and_a_pickle_keep_the_topology(tmp_path, transfers):
    rng = np.random.default_rng(3)
    for _ in range(15):
        problem, _ = random_problem(rng, transfers)
        (plan := problem.greedy_plan()).save(tmp_path / "plan.json")
        assert load_plan(tmp_path / "plan.json").hardware == problem.hardware
        assert pickle.loads(pickle.dumps(problem)).evaluate(plan) == problem.evaluate(plan)


def test_a_machine_for_other_transfers_is_refused():
    machine = rules.new_machine(GraphProblem(diamond()).tables)
    with pytest.raises(InputError, match="another kind of transfers"):
        rules.time_send(GraphProblem(diamond(), transfers="queued").tables, machine, 0, 1)
