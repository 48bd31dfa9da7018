"""Training of the `regal` network with REINFORCE on individual samples of random keys.

An episode of GraphProposal takes 5,000 evaluations, and gives a single reward for hundreds of
decisions. The same evaluations are far more informative if each sampled key vector is scored on its
own, so training does that. Whole episodes are used only for validation.
"""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
import torch
from scipy.stats import rankdata

from regal_agents.learned.regal.base_learner import ProposalLearner
from regal_agents.learned.regal.constants import NAME
from regal_agents.training.config import TrainConfig
from regal_agents.training.learner import IterationResult, check_nonnegative
from regal_env import GraphProblem
from regal_env.toolkit import Floats, Ints, whole_number
from regal_env.toolkit.brkga import KeySampler, beta_parameters, proposal_indices

_EPSILON = 1e-7


class RegalLearner(ProposalLearner):
    """The REINFORCE trainer of the `regal` agent. One training step is one graph.

    Each iteration takes one gradient step on `envs` graphs (2 by default).

    Args:
        config: The options that all agents share.
        learning_rate: Adam's peak learning rate, which warms up and then follows a cosine decay.
        samples: The number of key vectors that are sampled and evaluated for each graph.
        rank_exponent: A sample's reward is its rank, scaled from 0 (worst) to 1 (best), raised to
            this power. That approximates the gradient of the best of this many samples. The former
            name, `greed`, is also accepted.
        ent_coef: The weight of the entropy bonus of each key. Without it, the distributions become
            too narrow for a search of thousands of evaluations.
        width: The size of a node's embedding.
        rounds: The number of message-passing layers.
        env_variants: Overrides of the environment's options, for training on several kinds of
            hardware, such as `[{}, {"bandwidth": 1}]`. Successive graphs cycle through them. The
            former name, `turns`, is also accepted.
    """

    default_envs = 2

    def __init__(
        self,
        config: TrainConfig,
        *,
        learning_rate: float = 1e-3,
        samples: int = 1024,
        rank_exponent: float = 3.0,
        ent_coef: float = 0.003,
        width: int = 32,
        rounds: int = 3,
        env_variants: Sequence[Mapping[str, Any]] = (),
    ) -> None:
        super().__init__(NAME, config, env_variants, width=width, rounds=rounds)
        check_nonnegative(rank_exponent=rank_exponent, ent_coef=ent_coef)
        self._rank_exponent, self._ent_coef = rank_exponent, ent_coef
        self._samples = whole_number("samples", samples, minimum=2)
        self.set_up_optimizer(learning_rate)

    def learn(self, rng: np.random.Generator, steps_done: int) -> IterationResult:
        count, proposed, sampled = self.num_envs, [], []
        # The graphs aren't batched, because the variants' observations may differ in shape.
        for step in range(steps_done, steps_done + count):
            env = self._envs[step % len(self._envs)]
            obs, _ = env.reset(seed=int(rng.integers(2**63)))
            proposed.append(self.network({name: each[None] for name, each in obs.items()}).centres)
            proposal = proposed[-1].detach().round().long().cpu().numpy()
            sampled.append(self._sample_and_score(env.problem, proposal, rng))
        centres = torch.cat([each.flatten(0, 1) for each in proposed])
        # The advantages sum to zero, so the beta distribution's normalising constant cancels.
        sums = centres.new_tensor(np.concatenate([sums for sums, _ in sampled], axis=1))
        mean_levels, variance_levels = centres.T
        alpha, beta = beta_parameters(mean_levels, variance_levels, self.network.levels)
        entropy = torch.distributions.Beta(alpha, beta).entropy()  # type: ignore[no-untyped-call]
        objective = alpha * sums[0] + beta * sums[1] + self._ent_coef * entropy
        self.gradient_step(-objective.sum() / count, steps_done)
        best_score = fmean(best for _, best in sampled)
        metrics = {"best_sample_score": best_score, "entropy": entropy.mean().item()}
        return IterationResult(count, metrics)

    def _sample_and_score(
        self, problem: GraphProblem, proposal: Ints, rng: np.random.Generator
    ) -> tuple[Floats, float]:
        """Sample key vectors from a proposal, and evaluate them.

        Returns:
            The advantage-weighted sums of `log(x)` and `log(1 - x)` over the samples `x` of each
            distribution, which determine the policy gradient, and the best score.
        """
        keys = KeySampler(problem.tables, proposal, self.network.levels)(rng, self._samples)
        scores = problem.evaluate_keys(keys).scores
        advantages = (rankdata(-scores) / len(scores)) ** self._rank_exponent
        advantages = ((advantages - advantages.mean()) / len(scores)).astype(np.float32)
        owners, samples = proposal_indices(problem.tables), keys.astype(np.float32)
        sums = [
            np.bincount(owners, advantages @ np.log(each + _EPSILON), proposal.size // 2)
            for each in (samples, 1 - samples)
        ]
        return np.array(sums), float(scores.min())
