"""Spending a budget on a trained policy's plans."""

from collections import deque
from typing import Any

import numpy as np
from gymnasium.vector.utils import create_empty_array

from regal_agents.learned.graph_network.choices import ChoiceNetwork
from regal_agents.learned.graph_policy import ENV_IDS, NAME
from regal_agents.learned.graph_policy.episodes import play_episodes
from regal_agents.training.graphs import shipped_for
from regal_agents.training.learner import torch_threads
from regal_agents.training.policies import open_network, training_note
from regal_env import Evaluator, GraphProblem, InputError, make_env
from regal_env.toolkit import Bools, Floats, Ints
from regal_env.toolkit.envs import Moves
from regal_env.toolkit.files import PathLike

_MOST_AT_ONCE, _OPS_AT_ONCE = 64, 100_000


def play(evaluator: Evaluator[Any], rng: np.random.Generator, policy: PathLike | None) -> None:
    problem = evaluator.problem
    assert isinstance(problem, GraphProblem)
    path = shipped_for(NAME, problem) if policy is None else policy
    description, network = open_network(path, NAME, ChoiceNetwork)
    if description.env not in ENV_IDS:
        raise InputError(f"{path}: {NAME} doesn't play {description.env}")
    evaluator.notes["trained_beforehand"] = training_note(description)
    most = min(evaluator.remaining, _MOST_AT_ONCE, _OPS_AT_ONCE // len(problem.tables.cost) or 1)
    envs: list[Any] = [make_env(evaluator, description.env) for _ in range(most)]

    def step(actions: Ints, live: Bools) -> tuple[Floats, Bools]:
        rewards, ended = np.zeros(len(live)), ~live
        for place in live.nonzero()[0]:
            _, rewards[place], ended[place], _, _ = envs[place].step(actions[place])
        return rewards, ended

    is_first = True
    while count := min(most, evaluator.remaining):
        moves, seen = Moves.new(count), create_empty_array(envs[0].observation_space, count)
        assert isinstance(seen, dict)
        for place, env in enumerate(envs[:count]):
            env.copy = False
            env.attach(moves, seen, place)
            env.reset()
        noise = np.ones(count)
        if is_first:
            noise[0], is_first = 0, False  # The likeliest plan, before any sample.
        with torch_threads():
            deque(play_episodes(network, seen, step, rng, noise), maxlen=0)
