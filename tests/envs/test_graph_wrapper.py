import gymnasium as gym
import numpy as np
import pytest

from regal_env import InputError, generate_graph, to_networkx
from regal_env.envs.wrappers import GraphObservation


@pytest.mark.parametrize("name", ["Schedule", "Placement", "Proposal"])
def test_the_graph_is_the_problems_without_padding(name):
    graph = generate_graph(0)
    env = GraphObservation(gym.make(f"regal/Graph{name}-v0", graphs=graph, speeds=[1, 2]))
    env.action_space.seed(0)
    env.reset(seed=0)
    observation = env.step(env.action_space.sample())[0]
    assert observation in env.observation_space
    nodes, edges, links = observation["graph"]
    ids = np.array([op.id for op in graph.ops])
    assert len(nodes) == len(graph.ops)
    assert len(links) == graph.num_edges
    assert set(map(tuple, ids[links].tolist())) == set(to_networkx(graph).edges())
    tables, is_data = env.unwrapped.problem.tables, edges[:, -1] >= 0
    tensors = edges[is_data, -1].astype(int)
    assert (tables.producer[tensors] == links[is_data, 0]).all()
    assert edges[is_data, 1] * env.unwrapped.problem.memory_bound == pytest.approx(
        tables.sent_size[tensors]
    )
    assert not edges[~is_data, :-1].any()
    assert not is_data.all()


def test_an_observation_without_edges_is_refused():
    with pytest.raises(InputError, match="full"):
        GraphObservation(gym.make("regal/GraphSchedule-v0", observation="compact"))
