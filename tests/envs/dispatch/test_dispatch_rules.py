"""GraphDispatch's times, memory and candidates, against the oracle and the definition of a plan."""

import json
import math
import os
import subprocess
import sys

import numpy as np
import pytest

from regal_env import Graph, Op, Plan, Run, Send, Tensor
from tests import cases, oracle
from tests.envs.dispatch import seeded_episodes
from tests.envs.dispatch.problems import (
    TRANSFERS,
    feature,
    finish,
    make,
    pages,
    random_action,
    random_setup,
)

pytestmark = pytest.mark.slow


def random_options(rng, graph, devices):
    options = {
        "objective": str(rng.choice(["runtime", "peak_memory"])),
        "memory_limit": [None, "auto", rng.integers(50, 400, devices).tolist()][rng.integers(3)],
    }
    return options | (cases.random_ties(rng, graph, devices) if rng.random() < 0.4 else {})


@pytest.mark.parametrize("transfers", TRANSFERS)
def test_random_episodes_cost_what_the_oracle_says(transfers):
    rng = np.random.default_rng(0)
    for _ in range(150):
        graph, hardware = random_setup(rng, transfers, max_ops=25)
        options = random_options(rng, graph, hardware["devices"])
        reward = str(rng.choice(["score", "log-score"]))
        env, observation = make(graph, reward=reward, **hardware, **options)
        total, info = finish(env, observation, rng)
        runtime, peak = oracle.cost(graph, oracle.steps_of(env.last_plan), **hardware)
        assert (info["runtime"], info["peak_memory"]) == (pytest.approx(runtime), peak)
        outcome = env.problem.evaluate(env.last_plan)  # This also checks pins and groups.
        assert (info["cost"], info["score"]) == (outcome.cost, outcome.score)
        assert (info["feasible"], info["lower_bound"]) == (
            outcome.feasible,
            env.problem.lower_bound,
        )
        starts = [[step.start for step in plan.steps] for plan in (env.last_plan, outcome.solution)]
        assert starts[0] == starts[1]
        expected = outcome.score if reward == "score" else math.log(outcome.score)
        assert total == pytest.approx(-expected, abs=1e-9)


def legal_steps(graph, plan, deferred, hardware):
    """Return what may follow a partial plan, as (op, tensor, device), by the manual's rules."""
    ran = {step.op: step.device for step in plan if isinstance(step, Run)}
    devices, found = range(hardware["devices"]), set()
    available = {op.id for op in deferred if set(op.control_inputs) <= ran.keys()} | ran.keys()
    for index, op in enumerate(graph.ops):
        if op.id not in ran and set(op.predecessors) <= available:
            tensor = graph.tensor_index_of[Tensor(op.id)] if op in deferred else -1
            if tensor < 0 or len(devices) > 1:
                found |= {(index, tensor, device) for device in devices}
        for tensor in op.inputs if op.id not in ran else ():
            if tensor.producer in ran and hardware["transfers"] != "overlapped":
                found |= {
                    (graph.index_of[tensor.producer], graph.tensor_index_of[tensor], device)
                    for device in devices
                    if device != ran[tensor.producer] and Send(tensor, device) not in plan
                }
    return found


def partial_plan(env):
    graph, (items, devices) = env.problem.graph, env.get_state().steps
    return [
        Run(graph.ops[item].id, device)
        if item < len(graph.ops)
        else Send(graph.tensors[item - len(graph.ops)], device)
        for item, device in zip(items.tolist(), devices.tolist(), strict=True)
    ]


@pytest.mark.parametrize("transfers", TRANSFERS)
def test_the_pages_show_every_legal_step_once(transfers):
    rng, most_pages = np.random.default_rng(1), 0
    for _ in range(12):
        graph, hardware = random_setup(rng, transfers, max_ops=40)
        env, observation = make(graph, **hardware)
        deferred = [graph.ops[at] for at in np.flatnonzero(env.graph_structure().is_deferred)]
        while observation["action_mask"].any():
            state, shown = env.get_state(), []
            for count, page in enumerate(pages(env), 1):
                rows = env.candidate_indices()[:22][page["action_mask"][:22] > 0]
                assert len(rows) > 0
                shown, most_pages = [*shown, *map(tuple, rows.tolist())], max(most_pages, count)
            assert sorted(shown) == sorted(
                legal_steps(graph, partial_plan(env), deferred, hardware)
            )
            mask = env.set_state(state)["action_mask"][:22]
            observation = env.step(random_action(rng, {"action_mask": mask}))[0]
    assert most_pages >= 3


@pytest.mark.parametrize("transfers", TRANSFERS)
def test_a_candidates_times_are_those_of_its_step(transfers):
    rng = np.random.default_rng(2)
    for _ in range(60):
        graph, hardware = random_setup(rng, transfers)
        env, observation = make(graph, **hardware)
        cheapest = [min(op.costs) for op in graph.ops]
        decided = np.count_nonzero(~env.graph_structure().is_deferred)
        unit = sum(cheapest) / decided / max(hardware.get("speeds") or [1]) or 1.0
        runtime = 0.0
        while observation["action_mask"].any():
            action = random_action(rng, {"action_mask": observation["action_mask"][:22]})
            promised = runtime + unit * feature(env, observation, "runtime_change")[action]
            observation = env.step(action)[0]
            profile = env.problem.profile_steps(env.get_state().steps)
            assert promised == pytest.approx(min(profile.ends[-1], runtime + 255 * unit), abs=0.02)
            runtime = profile.runtime


@pytest.mark.parametrize("transfers", ["blocking", "staged"])
def test_the_memory_shown_is_never_too_low_and_is_exact_without_sends(transfers):
    rng = np.random.default_rng(3)
    for _ in range(150):
        graph, hardware = random_setup(rng, transfers, max_ops=25)
        ties = cases.random_ties(rng, graph, hardware["devices"]) if rng.random() < 0.5 else {}
        env, observation = make(graph, memory_limit=4096, **hardware, **ties)
        info = finish(env, observation, rng)[1]
        last = env.set_state(env.get_state())["globals"]
        shown = round(4096 * last[env.GLOBAL_FEATURES.index("memory_use")])
        assert shown >= info["peak_memory"]
        assert shown == info["peak_memory"] or len(env.last_plan.steps) > len(graph.ops)


def test_a_copy_is_freed_once_pins_keep_every_consumer_from_it():
    graph = Graph(
        [
            Op(0, cost=1, output_sizes=(100,)),
            Op(1, cost=1, inputs=(Tensor(0),), output_sizes=(0,)),
            Op(2, cost=5, inputs=(Tensor(1),), temporary_memory=120),
            Op(3, cost=1, inputs=(Tensor(0),), control_inputs=(2,)),
        ]
    )
    env, observation = make(graph, pins={0: 0, 1: 1, 2: 0, 3: 1}, memory_limit=200)
    env.step(0)
    observation = env.step(0)[0]
    assert env.candidate_indices()[0].tolist() == [2, -1, 0]
    assert feature(env, observation, "headroom")[0] == pytest.approx((200 - 120) / 200)


def test_a_wide_graph_is_listed_across_the_blocks_of_its_bitset():
    count = 9000
    env, _ = make(Graph(Op(op, cost=count - op) for op in range(count)), devices=1)
    for op in range(count):
        assert env.candidate_indices()[0, 0] == op
        info = env.step(0)[-1]
    assert info["runtime"] == count * (count + 1) / 2


def replay(env, plan):
    actions = env.plan_to_actions(plan)
    for count, action in enumerate(actions, 1):
        _, _, terminated, _, info = env.step(action)
        assert (terminated, info["action_replaced"]) == (count == len(actions), False)
    return actions


@pytest.mark.parametrize("transfers", TRANSFERS)
def test_any_plan_is_replayed_without_loss(transfers):
    rng = np.random.default_rng(4)
    for _ in range(200):
        graph, hardware = random_setup(rng, transfers, max_ops=22)
        plan = cases.random_plan(rng, graph, hardware["devices"])
        where = {step.op: step.device for step in plan.steps if isinstance(step, Run)}
        ties = {}
        if rng.random() < 0.4:
            ties["pins"] = {op: device for op, device in where.items() if rng.random() < 0.3}
            ties["groups"] = [[op for op in where if where[op] == 0 and rng.random() < 0.5]]
            ties["groups"] = [group for group in ties["groups"] if group]
        env, _ = make(graph, **hardware, **ties)
        replay(env, plan)
        runtime, peaks = oracle.cost_by_device(graph, oracle.steps_of(plan), **hardware)
        ours, our_peaks = oracle.cost_by_device(graph, oracle.steps_of(env.last_plan), **hardware)
        assert set(env.last_plan.steps) == set(plan.steps)
        assert ours == pytest.approx(runtime)
        assert all(our_peaks[device] <= peaks[device] for device in peaks)


def test_a_send_that_no_op_needs_is_left_out_of_a_replay():
    env, _ = make(cases.diamond())
    steps = cases.diamond_plan().steps
    replay(env, Plan([*steps, Send((2, 0), 1)]))
    assert set(env.last_plan.steps) == set(steps)


def test_a_weight_costs_an_action_only_if_it_is_stored_elsewhere():
    weight = Op(0, output_sizes=(0,), persistent_memory=64)
    graph = Graph([weight, Op(1, cost=3, inputs=(Tensor(0),))])
    assert len(replay(make(graph)[0], Plan([Run(0, 1), Run(1, 1)]))) == 1
    assert len(replay(make(graph)[0], Plan([Run(0, 0), Send((0, 0), 1), Run(1, 1)]))) == 2


def test_plain_python_gives_the_results_of_compiled_code():
    """NumPy then checks every index too."""
    printed = subprocess.run(
        [sys.executable, "-m", seeded_episodes.__name__],
        env=os.environ | {"NUMBA_DISABLE_JIT": "1"},
        cwd=cases.ROOT,
        capture_output=True,
        text=True,
    )
    assert printed.returncode == 0, printed.stderr
    assert json.loads(printed.stdout) == pytest.approx(seeded_episodes.results(), abs=1e-4)
