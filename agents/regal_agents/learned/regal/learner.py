"""Teaching the network to propose distributions whose best samples are good plans.

An episode of GraphProposal costs 5,000 evaluations and gives one number, for hundreds of choices.
The same evaluations give far more as single rows of keys, each with its own score. So this is
REINFORCE on the rows, and whole episodes serve to validate.
"""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from scipy.stats import rankdata

from regal_agents.learned.graph_network.proposals import ProposalNetwork
from regal_agents.learned.regal import ENV_ID, NAME
from regal_agents.training import Course
from regal_agents.training.graphs import held_out, in_turn, require_env
from regal_agents.training.learner import Learner, Round, check_rates
from regal_env import GraphProblem
from regal_env.toolkit import Floats, Ints, whole_number
from regal_env.toolkit.brkga import KeySampler, owners_of_keys, shapes

_TINY = 1e-7


class RegalLearner(Learner):
    """A step is one graph.

    Args:
        samples: rows of keys that are costed for each graph.
        greed: a row's worth is its rank, from 0 to 1, to this power. That is the gradient of the
            best of about so many rows.
        ent_coef: the bonus for each key's entropy. Without it, the best proposal for a few rows
            is too narrow for a search of thousands.
        turns: changes to the environment's options, which the graphs take in turn.
    """

    network: ProposalNetwork
    default_envs = 2

    def __init__(
        self,
        course: Course,
        *,
        learning_rate: float = 1e-3,
        samples: int = 1024,
        greed: float = 3.0,
        ent_coef: float = 0.003,
        width: int = 32,
        rounds: int = 3,
        turns: Sequence[Mapping[str, Any]] = (),
    ) -> None:
        super().__init__(course)
        require_env(NAME, course, ENV_ID)
        check_rates(learning_rate=learning_rate, greed=greed, ent_coef=ent_coef)
        self._rate, self._greed, self._ent_coef = learning_rate, greed, ent_coef
        self._samples = whole_number("samples", samples, minimum=2)
        self._envs: list[Any] = [gym.make(ENV_ID, **each) for each in in_turn(course, turns)]
        options, self._num_held_out = held_out(course, self.default_validation_episodes)
        self._held_out = gym.make(ENV_ID, **options)
        self.spaces = {"levels": self._held_out.get_wrapper_attr("levels")}
        self.architecture = {**self.spaces, "width": width, "rounds": rounds}
        self.network = ProposalNetwork(**self.architecture).to(self.device)
        self.optimizers = [torch.optim.Adam(self.network.parameters())]

    def learn(self, rng: np.random.Generator, steps_done: int) -> Round:
        count, proposed, tried = self.num_envs, [], []
        for turn in range(steps_done, steps_done + count):  # Turns may differ in their shapes.
            env = self._envs[turn % len(self._envs)]
            seen, _ = env.reset(seed=int(rng.integers(2**63)))
            proposed.append(self.network({name: own[None] for name, own in seen.items()}).centres)
            proposal = proposed[-1].detach().round().long().cpu().numpy()
            tried.append(self._try(env.problem, proposal, rng))
        centres = torch.cat([each.flatten(0, 1) for each in proposed])
        # The worths sum to zero, so the beta function drops out of the log-likelihood.
        sums = centres.new_tensor(np.concatenate([sums for sums, _ in tried], axis=1))
        mean_levels, variance_levels = centres.T
        alpha, beta = shapes(mean_levels, variance_levels, self.network.levels)
        entropy = torch.distributions.Beta(alpha, beta).entropy()  # type: ignore[no-untyped-call]
        gain = alpha * sums[0] + beta * sums[1] + self._ent_coef * entropy
        self.descend(-gain.sum() / count, self._rate, steps_done)
        return Round(
            count,
            {
                "best_sample_score": fmean(best for _, best in tried),
                "entropy": entropy.mean().item(),
            },
        )

    def _try(
        self, problem: GraphProblem, proposal: Ints, rng: np.random.Generator
    ) -> tuple[Floats, float]:
        """Sums of log x and of log(1 - x) by worth, for each op's keys; and the best score."""
        keys = KeySampler(problem.tables, proposal, self.network.levels)(rng, self._samples)
        scores = problem.evaluate_keys(keys).scores
        worth = (rankdata(-scores) / len(scores)) ** self._greed
        worth = ((worth - worth.mean()) / len(scores)).astype(np.float32)
        owners, drawn = owners_of_keys(problem.tables), keys.astype(np.float32)
        sums = [
            np.bincount(owners, worth @ np.log(each + _TINY), proposal.size // 2)
            for each in (drawn, 1 - drawn)
        ]
        return np.array(sums), float(scores.min())

    def validate(self) -> float | None:
        returns = []
        for graph in range(self._num_held_out):
            observation, _ = self._held_out.reset(seed=graph, options={"graph": graph})
            returns.append(float(self._held_out.step(self.network.likeliest(observation))[1]))
        return fmean(returns) if returns else None
