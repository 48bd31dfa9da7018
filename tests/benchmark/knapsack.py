"""The 0/1 knapsack problem as a third-party problem family, using only the public API."""

import hashlib
import json
from pathlib import Path

import gymnasium as gym
import numpy as np

import regal_env


class Knapsack(regal_env.Problem):
    """Choose a frozenset of items within the capacity. The cost is the value left behind."""

    family = "knapsack"

    def __init__(self, weights, values, capacity):
        self.weights, self.values, self.capacity = weights, values, capacity

    @property
    def num_keys(self):
        return len(self.weights)

    @property
    def parameters(self):
        return [regal_env.Parameter(str(item), (0, 1)) for item in range(self.num_keys)]

    def decode(self, keys):
        return frozenset(np.flatnonzero(np.asarray(keys) > 0.5).tolist())

    def from_parameters(self, values):
        return self.decode([values[each.name] for each in self.parameters])

    def is_valid(self, solution):
        return solution <= set(range(self.num_keys))

    def evaluate(self, solution):
        cost = sum(self.values) - sum(self.values[item] for item in solution)
        excess = max(sum(self.weights[item] for item in solution) - self.capacity, 0)
        score = sum(self.values) + excess if excess else cost
        return regal_env.Outcome(solution, score, cost, feasible=not excess)


class KnapsackEnv(gym.Env):
    """Take or leave each item in turn. The last step's reward is minus the score."""

    family = "knapsack"
    space_arguments = ()

    def __init__(self, evaluator):
        self.evaluator = evaluator
        self.action_space = gym.spaces.Discrete(2)
        self.observation_space = gym.spaces.Discrete(evaluator.problem.num_keys + 1)

    @classmethod
    def from_evaluator(cls, evaluator):
        return cls(evaluator)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.actions = []
        return 0, {}

    def step(self, action):
        self.actions.append(action)
        problem = self.evaluator.problem
        is_last = len(self.actions) == problem.num_keys
        reward = -self.evaluator.evaluate(problem.decode(self.actions)) if is_last else 0
        return len(self.actions), reward, is_last, False, {}


gym.register("tests/Knapsack-v0", KnapsackEnv)


class KnapsackLoader(regal_env.ProblemLoader):
    """Reads JSON files of weights and values. The setting `capacity` is required."""

    key = "items"
    accepts_list = True
    bound_name = "the value of the oversized items"
    cost_description = "value left behind, in euros"

    def open(self, position, /, *, capacity):
        return Knapsack(**json.loads(Path(self.names[position]).read_text()), capacity=capacity)


def handles_zero_capacity(agent):
    agent.solve(Knapsack([1], [1], capacity=0))


class KnapsackFamily(regal_env.Family):
    """Packing the most value into a knapsack."""

    name = "knapsack"
    loaders = (KnapsackLoader,)
    default_env = "tests/Knapsack-v0"

    def digest(self, problem):
        return hashlib.sha256(repr((problem.weights, problem.values)).encode()).hexdigest()

    def bound(self, problem):
        items = zip(problem.weights, problem.values, strict=True)
        return sum(value for weight, value in items if weight > problem.capacity)

    def encode_solution(self, solution):
        return sorted(solution)

    def decode_solution(self, stored):
        return frozenset(stored)

    def example_problem(self, objective):
        return Knapsack([2, 3, 4], [3, 4, 5], capacity=5)

    def checks(self):
        return [handles_zero_capacity]


def random_policy(evaluator, rng):
    """Take random actions in the family's default environment."""
    env = regal_env.make_env(evaluator)
    while evaluator.remaining:
        env.reset()
        while not env.step(rng.integers(2))[2]:
            pass
