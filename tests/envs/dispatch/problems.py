"""Random problems and episodes for the tests of GraphDispatch."""

from dataclasses import replace

import gymnasium as gym
import numpy as np

from regal_env import Graph
from tests import cases

DISPATCH = "regal/GraphDispatch-v0"
TRANSFERS = ("blocking", "overlapped", "queued", "staged")


def with_free_sources(rng, graph):
    """The graph, in which most ops without inputs cost nothing, as imported weights do."""

    def free(op):
        is_free = not op.inputs and rng.random() < 0.7
        return replace(op, cost=0, control_inputs=(), temporary_memory=0) if is_free else op

    return Graph(map(free, graph.ops))


def random_setup(rng, transfers, max_ops=14):
    """Return a graph, and hardware that the oracle takes too."""
    devices = int(rng.choice([1, 2, 2, 3, 4, 6]))
    graph = with_free_sources(rng, cases.random_graph(rng, max_ops))
    if rng.random() < 0.3:
        graph = cases.with_transfer_costs(rng, graph)
    if rng.random() < 0.3:
        graph = cases.with_device_costs(rng, graph, devices)
    if devices == 1:
        return graph, {"devices": 1, "transfers": transfers}
    return graph, cases.random_topology(rng, devices, transfers)


def make(graph, **options):
    """Return an environment, by default without a limit, and its first observation."""
    env = gym.make(DISPATCH, graphs=graph, **{"memory_limit": None} | options)
    return env, env.reset(seed=0)[0]


def random_action(rng, observation):
    return int(rng.choice(np.flatnonzero(observation["action_mask"])))


def finish(env, observation, rng):
    """Take random legal actions to the end, and return their total reward and the last `info`."""
    total, terminated = 0.0, False
    while not terminated:
        assert observation in env.observation_space
        observation, reward, terminated, _, info = env.step(random_action(rng, observation))
        assert not info["action_replaced"]
        total += reward
    assert observation in env.observation_space
    return total, info


def pages(env):
    """Yield the observation of each page in turn, while the environment shows that page."""
    state = env.get_state()
    while True:
        observation = env.set_state(state)
        yield observation
        while observation["action_mask"][env.OTHER_DEVICES]:
            env.set_state(replace(state, device_page=(shown := env.get_state().device_page)))
            observation = env.step(env.OTHER_DEVICES)[0]
            assert env.get_state().device_page == shown + 1
            yield observation
        if not observation["action_mask"][env.NEXT_PAGE]:
            return
        state = replace(state, page=state.page + 1)


def feature(env, observation, name):
    """Return a column of the candidates' features, with the logarithmic scale undone."""
    values = observation["candidates"][:, env.CANDIDATE_FEATURES.index(name)].astype(float)
    fraction, power = np.modf(abs(values))
    return np.sign(values) * (2**power * (1 + fraction) - 1)
