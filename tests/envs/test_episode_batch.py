import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

from regal_env import Evaluator, GraphProblem, InputError, SearchOver, make_env
from regal_env.toolkit.envs import EpisodeBatch
from tests import cases


@pytest.mark.parametrize("env_id", ["regal/GraphSchedule-v0", "regal/GraphPlacement-v0"])
def test_a_batch_matches_single_environments_and_spends_exactly_the_budget(env_id):
    problem, rng = GraphProblem(cases.diamond(), latency=3), np.random.default_rng(0)
    evaluator, control = Evaluator(problem, 5), Evaluator(problem, 5)
    batch = EpisodeBatch(evaluator, env_id, size=3)
    for count in (3, 2):
        observations, envs = batch.reset(), [make_env(control, env_id) for _ in range(count)]
        expected, ended = [env.reset()[0] for env in envs], np.zeros(count, dtype=bool)
        while not ended.all():
            actions, rewards = rng.integers(envs[0].action_space.n, size=count), np.zeros(count)
            for i in np.flatnonzero(~ended):
                expected[i], rewards[i], ended[i], _, _ = envs[i].step(actions[i])
            assert data_equivalence(batch.step(actions), (rewards, ended), exact=True)
            for name, array in observations.items():
                assert (array == [each[name] for each in expected]).all()
    assert (evaluator.spent, evaluator.unfinished, evaluator.trace) == (5, 0, control.trace)
    with pytest.raises(SearchOver):
        batch.reset()


def test_misuse_of_a_batch_raises_a_clear_error():
    evaluator = Evaluator(GraphProblem(cases.diamond()), 5)
    with pytest.raises(InputError, match="GraphPlacement or GraphSchedule"):
        EpisodeBatch(evaluator, "regal/GraphProposal-v0", size=1)
    batch = EpisodeBatch(evaluator, size=2)
    with pytest.raises(gym.error.ResetNeeded):
        batch.step([0, 0])
    batch.reset()
    with pytest.raises(InputError, match=r"shape \(2,\)"):
        batch.step([0])
    with pytest.raises(InputError, match="isn't in"):
        batch.step([2, 0])
    assert evaluator.spent == 0
