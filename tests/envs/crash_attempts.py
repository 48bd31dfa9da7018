"""Misuse that could make compiled code access memory out of bounds. It runs in a subprocess."""

import contextlib
import copy
import faulthandler
import gc
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest import mock

import gymnasium as gym
import numpy as np
import pytest

from regal_env import GraphProblem, Hardware, InputError
from regal_env.envs.graph.step_batch import StepBatch
from tests import cases

SCHEDULE, PLACEMENT = "regal/GraphSchedule-v0", "regal/GraphPlacement-v0"
RECOMPUTE, REPLAY = "regal/GraphRecompute-v0", "regal/SgemmReplay-v0"
# Without a cache, every reset frees the tables of the last episode.
GRAPHS = {"graphs": [cases.diamond(), cases.chains(3, 9)], "cache": 0, "memory_limit": None}
HUGE = 2**40
CLUSTER = {"hosts": "2x2", "network_bandwidth": 3, "transfers": "queued"}
PIPELINE = {"objective": "throughput", "contiguous": True, **CLUSTER}


def in_threads(*jobs, rounds):
    def repeat(job):
        for _ in range(rounds):
            with contextlib.suppress(gym.error.ResetNeeded):
                job()

    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(len(jobs)) as pool:
        list(pool.map(repeat, jobs))


def share_a_single_environment(env_id):
    env = gym.make(env_id, **GRAPHS)
    env.reset(seed=0)

    def finish():
        while not (result := env.step(1))[2]:
            pass
        plan = result[4]["plan"]
        graph = GRAPHS["graphs"][plan.graph_digest != cases.diamond().digest]
        assert GraphProblem(graph).evaluate(plan).cost == result[4]["runtime"]

    def restore():
        env.set_state(env.get_state())
        copy.copy(env).step(0)
        env.close()

    in_threads(finish, finish, env.reset, restore, rounds=60)


def share_a_vector_environment(env_id, **options):
    envs = gym.make_vec(env_id, 4, threads=2, **options)
    envs.reset(seed=0)
    actions = np.ones(envs.action_space.shape, dtype=int)
    member = envs.envs[0].reset if env_id != REPLAY else lambda: copy.copy(envs).step(actions)

    def steps():
        for _ in range(8):
            envs.step(actions)

    in_threads(steps, steps, envs.reset, member, rounds=10)


def forge_states(env_id):
    env = gym.make(env_id, graphs=cases.diamond(), memory_limit=None)
    env.reset()
    env.step(0)
    for field in ("item", "device"):
        for value in (HUGE, -HUGE, 3):
            state = env.get_state()
            getattr(state.episode.steps, field)[0] = value
            with pytest.raises(InputError, match="aren't legal"):
                env.set_state(state)
    state = env.get_state()
    with pytest.raises(InputError, match="3 devices"):
        env.set_state(replace(state, problem=GraphProblem(cases.diamond(), devices=3)))
    with pytest.raises(InputError, match="a result of get_state"):
        env.set_state(state.episode)
    with pytest.raises(InputError, match="hasn't ended"):
        env.finish_episode()
    for array in (state.episode.num_run, state.episode.required, state.episode.machine.placement):
        array[:] = HUGE
    env.set_state(state)  # Only the steps are read.
    assert [env.step(0)[4] for _ in range(3)][-1]["runtime"] == 70


def change_the_order_of_ops():
    env = gym.make(PLACEMENT, graphs=cases.diamond())
    env.reset()
    state = env.get_state()
    env.problem.greedy_order[:] = HUGE
    assert [env.step(0)[4] for _ in range(4)][-1]["runtime"] == 70
    env.problem.greedy_order[:] = [3, 2, 1, 0]
    with pytest.raises(InputError, match="topological"):
        gym.make(PLACEMENT).set_state(state)


def interrupt_a_reset():
    env = gym.make(SCHEDULE, render_mode="rgb_array", **GRAPHS)
    env.reset(options={"graph": 1})
    env.step(0)
    interrupt = mock.patch.object(type(env), "_write_observation", side_effect=KeyboardInterrupt)
    with interrupt, pytest.raises(KeyboardInterrupt):
        env.reset(options={"graph": 0})
    for call in (env.get_state, env.render, lambda: env.step(0), lambda: copy.copy(env).step(0)):
        with pytest.raises(gym.error.ResetNeeded):
            call()
    env.reset(options={"graph": 0})
    assert [env.step(0)[4] for _ in range(4)][-1]["runtime"] == 70


def overwrite_public_attributes(env_id, **options):
    envs, control = (gym.make_vec(env_id, 2, copy=False, **options) for _ in range(2))
    observations, actions = envs.reset(seed=0)[0], np.ones(envs.action_space.shape, dtype=int)
    control.reset(seed=0)
    if env_id == REPLAY:
        envs.single_action_space.nvec[:] = HUGE
        envs.problems.clear()
        observations["history"].shape = (2, -1, 1)
    for wrong in (actions * HUGE, -actions, (-actions).astype(np.uint64), actions * np.nan):
        with pytest.raises(InputError):
            envs.step(wrong)
    for _ in range(40):
        for array in observations.values():
            array[:] = 127
        assert envs.step(actions)[1].tolist() == control.step(actions)[1].tolist()
    envs.num_envs = 10**6
    with contextlib.suppress(ValueError, IndexError):
        envs.step(actions)


def use_a_member_after_its_vector_env_is_freed():
    envs = gym.make_vec(PLACEMENT, 2, graphs=cases.diamond())
    envs.reset()
    member = envs.envs[1]
    envs.close()
    del envs
    gc.collect()
    member.max_ops, member.observation = 1, "local"
    for env in (pickle.loads(pickle.dumps(member)), member):
        assert [env.step(0)[4] for _ in range(4)][-1]["runtime"] == 70
    small = gym.make_vec(PLACEMENT, 1, graphs=cases.diamond(), max_ops=4).reset()[0]
    with pytest.raises(InputError, match="of the shape"):
        member.attach(StepBatch.new(1), small, 0)


def misuse_graph_recompute():
    options = {"graphs": [cases.training_chain(5), cases.training_chain(20)], "cache": 0}
    overwrite_public_attributes(RECOMPUTE, **options)
    share_a_vector_environment(RECOMPUTE, **options)
    env = gym.make(RECOMPUTE, **options)
    env.reset(seed=0)

    def restore():
        env.set_state(env.get_state())
        copy.copy(env).step(0)

    in_threads(lambda: env.step(1), lambda: env.step(7), env.reset, restore, rounds=60)
    env.reset(options={"graph": 1})
    state = env.get_state()
    env.problem.recomputable[:] = False
    env.problem.tables.size[::2] = 0
    while not env.step(0)[2]:
        pass
    vars(env.problem.graph)["program_order"] = (HUGE,) * len(env.problem.graph.ops)
    with pytest.raises(InputError, match="topological"):
        env.set_state(state)


def mix_hardware_and_sizes(env_id, **options):
    """Arrays that were allocated for small graphs and blocking transfers must grow in time."""
    rng = np.random.default_rng(0)
    envs = gym.make_vec(env_id, 2, graphs=cases.diamond(), devices=4, cache=0, **options)
    envs.reset(seed=0)
    length = 150 if options.get("observation") == "local" else 9
    for transfers in ("staged", "blocking", "queued", "overlapped", "queued"):
        hardware = Hardware(**cases.random_topology(rng, 4, transfers))
        graph = replace(cases.chains(3, int(rng.integers(length, 2 * length))), hardware=hardware)
        envs.envs[int(rng.integers(2))].reset(options={"graph": graph})
        for step in range(8 * length):
            envs.step(rng.integers(envs.single_action_space.n, size=2))
            if step == length:
                envs.envs[0].set_state(envs.envs[1].get_state())
                envs = pickle.loads(pickle.dumps(envs))


def forge_pipelines():
    env, plain = (
        gym.make(PLACEMENT, graphs=cases.diamond(), **each) for each in (PIPELINE, CLUSTER)
    )
    for each in (env, plain):
        each.reset()
        each.step(1)
    state = env.get_state()
    for target, source in ((env, plain), (plain, env)):
        with pytest.raises(InputError, match="other spaces"):
            target.set_state(source.get_state())
        with pytest.raises(InputError, match="spaces aren't those"):
            target.set_state(replace(target.get_state(), problem=source.problem))
    forged = env.get_state()
    forged.episode.steps.device[0] = HUGE
    with pytest.raises(InputError, match="aren't legal"):
        env.set_state(forged)
    for array in (*state.episode.machine, *env.problem.pipeline.contracted):
        array[...] = True if array.dtype == bool else HUGE
    env.set_state(state)  # Only the steps are read.
    assert env.problem.is_valid([env.step(device)[4] for device in (2, 3, 1)][-1]["plan"])

    # The stages were derived without these pins, which no chain of stages can follow.
    problem = GraphProblem(
        cases.diamond(), objective="throughput", **CLUSTER, pins={1: 0, 2: 1, 3: 1, 4: 0}
    )
    problem.greedy_plan()
    problem.pipeline.contiguous = True
    env.reset()
    env.set_state(replace(env.get_state(), problem=problem))
    with pytest.raises(InputError, match="isn't contiguous"):
        [env.step(3) for _ in range(4)]


if __name__ == "__main__":
    faulthandler.enable()
    for env_id in (SCHEDULE, PLACEMENT):
        forge_states(env_id)
        overwrite_public_attributes(env_id, **GRAPHS)
    overwrite_public_attributes(REPLAY)
    for env_id, options in ((SCHEDULE, CLUSTER), (PLACEMENT, PIPELINE)):
        overwrite_public_attributes(env_id, **GRAPHS, **options)
        share_a_vector_environment(env_id, **GRAPHS, **options)
    mix_hardware_and_sizes(SCHEDULE)
    mix_hardware_and_sizes(PLACEMENT, observation="local")
    mix_hardware_and_sizes(PLACEMENT, observation="local", objective="throughput", contiguous=True)
    forge_pipelines()
    misuse_graph_recompute()
    change_the_order_of_ops()
    interrupt_a_reset()
    use_a_member_after_its_vector_env_is_freed()
    for env_id in (SCHEDULE, PLACEMENT):
        share_a_single_environment(env_id)
        share_a_vector_environment(env_id, **GRAPHS)
    share_a_vector_environment(REPLAY)
