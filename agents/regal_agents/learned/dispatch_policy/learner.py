"""Training of the dispatch policy on whole compiled episodes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np
import torch

from regal_agents.learned.dispatch_policy.constants import ENV_ID, NAME
from regal_agents.learned.dispatch_policy.features import CONTEXT_FEATURES, FEATURES
from regal_agents.learned.dispatch_policy.instances import (
    InstanceStream,
    TrainingInstance,
    first_instances,
)
from regal_agents.learned.dispatch_policy.rollout import Deviations, relative_noise
from regal_agents.learned.scorer.evolution import estimate_gradient
from regal_agents.learned.scorer.network import ScorerNetwork
from regal_agents.learned.scorer.weights import ScorerWeights, flatten, unflatten
from regal_agents.training.config import TrainConfig
from regal_agents.training.data_record import VALIDATION_DIGESTS, graph_digests
from regal_agents.training.graphs import (
    default_graphs,
    require_env,
    validation_setup,
    variant_options,
)
from regal_agents.training.learner import IterationResult, Learner
from regal_env import InputError
from regal_env.graph.builders import Steps
from regal_env.toolkit import Floats, whole_number
from regal_env.toolkit.jit import Floats32, new_rng_state

METHODS = ("parameter-noise", "action-noise", "evolution")
# Training starts from a list scheduler that follows the reference order and avoids overflows.
_INITIAL_WEIGHTS = {"finish_gap": -1, "transfer_time": -1, "input_affinity": 0.5}
_INITIAL_WEIGHTS |= {"is_next_in_order": 1, "overflow": -4, "total_risk": -1, "largest_op_risk": -1}
_TEMPERATURE, _SAMPLED_INSTANCES = 0.3, 48
_WEIGHT_DECAY, _MIN_LOSS_STD, _MAX_DIFFERENCE = 0.03, 0.05, 0.1


class DispatchLearner(Learner):
    """Trains the scorer from the losses of whole episodes. One training step is one episode.

    Each iteration plays `samples` episodes on each of `envs` instances (24 by default), and takes
    one gradient step. docs/dispatch-policy.md describes the methods.

    Args:
        config: The options that all agents share.
        learning_rate: Adam's peak learning rate, which warms up and then follows a cosine decay.
        width: The size of the two hidden layers, a multiple of 32. With 0 the policy is linear.
        method: One of `METHODS`.
        samples: The number of episodes on each instance, which is even.
        noise_std: The standard deviation of the noise on the weights.
        augment: The share of instances that get perturbed costs and random hardware.
        wide_graphs: The share of instances whose graph is a random network with many branches.
        typical_ops: Graphs with more ops than this are drawn less often, as they take longer.
        env_variants: Overrides of the environment's options, for training on several kinds of
            problems, such as `[{"task": "slow-links"}, {"task": "cluster"}]`. Each is drawn equally
            often, and is validated on its own validation split.
    """

    network: ScorerNetwork
    default_envs = 24

    def __init__(
        self,
        config: TrainConfig,
        *,
        learning_rate: float = 0.005,
        width: int = 32,
        method: str = METHODS[0],
        samples: int = 4,
        noise_std: float = 0.1,
        augment: float = 0.0,
        wide_graphs: float = 0.0,
        typical_ops: int = 250,
        env_variants: Sequence[Mapping[str, Any]] = (),
    ) -> None:
        super().__init__(config)
        require_env(NAME, config, ENV_ID)
        _check_options(method, samples, noise_std, augment=augment, wide_graphs=wide_graphs)
        self._method, self._samples = method, samples
        self.spaces, self.architecture = {}, {"width": width}
        self.network = ScorerNetwork(len(FEATURES), len(CONTEXT_FEATURES), width)
        self.set_up_optimizer(learning_rate, _WEIGHT_DECAY)
        self._noise_std = float(noise_std) * relative_noise(self.network.to_weights())
        variants = variant_options(config, env_variants)
        typical_ops = whole_number("typical_ops", typical_ops)
        self._stream = InstanceStream(variants, config.seed, typical_ops, augment, wide_graphs)
        self._set_up_validation(variants)
        self._initialize_network()

    def _set_up_validation(self, variants: Sequence[Mapping[str, Any]]) -> None:
        self._validation: list[tuple[int, list[TrainingInstance]]] = []
        digests = self.extra_record[VALIDATION_DIGESTS] = []
        for position, variant in enumerate(variants):
            config = replace(self.config, env_options=variant)
            options, count = validation_setup(config, self.default_validation_episodes)
            if count and variants.index(variant) == position:
                self._validation.append((variants.count(variant), first_instances(options, count)))
                digests += graph_digests({"graphs": default_graphs(ENV_ID)} | options, count)

    @torch.no_grad()
    def _initialize_network(self) -> None:
        """Make the network the initial rule, and standardise the features that this rule meets."""
        network, rng = self.network, np.random.default_rng(self.config.seed)
        network.linear += network.linear.new_tensor([_INITIAL_WEIGHTS.get(x, 0) for x in FEATURES])
        weights = network.to_weights()
        weights = weights._replace(output=np.zeros_like(weights.output))
        # With the opposite rule as the reference, every decision's worst candidate is recorded too.
        opposite = weights._replace(linear=-weights.linear)
        sampled = [
            each.player.explore(weights, opposite, _TEMPERATURE, new_rng_state(rng))[1]
            for each in self._stream.sample(rng, min(_SAMPLED_INSTANCES, 2 * self.num_envs), 0)
        ]
        rows, context = map(np.concatenate, zip(*sampled, strict=True))
        if len(rows):
            network.fit_standardization(rows.reshape(-1, len(FEATURES)), context)
            network.linear /= network.get_buffer("scale")

    def learn(self, rng: np.random.Generator, steps_done: int) -> IterationResult:
        weights = self.network.to_weights()
        instances = self._stream.sample(rng, self.num_envs, steps_done)
        if self._method == "evolution":
            pairs = instances * (self._samples // 2)
            gradient, losses = estimate_gradient(
                weights, pairs, lambda w, x: x.loss(w), self._noise_std, _MAX_DIFFERENCE, rng
            )
            loss = self.network.loss_with_gradient(gradient)
        else:
            played = [(x, *each) for x in instances for each in self._explore(x, weights, rng)]
            losses = np.array([instance.loss_of(steps) for instance, steps, _ in played])
            advantages = self._advantages(losses.reshape(-1, self._samples)).ravel()
            loss = self._preference_loss([deviations for *_, deviations in played], advantages)
        self.gradient_step(loss, steps_done)
        return IterationResult(losses.size, {"return": -float(losses.mean())})

    def _explore(
        self, instance: TrainingInstance, weights: ScorerWeights, rng: np.random.Generator
    ) -> list[tuple[Steps, Deviations]]:
        explore = instance.player.explore
        if self._method == "action-noise":
            state = new_rng_state(rng)
            return [explore(weights, weights, _TEMPERATURE, state) for _ in range(self._samples)]
        centre = flatten(weights)
        noise = self._noise_std * rng.standard_normal((self._samples // 2, len(centre)), np.float32)
        vectors: Floats32 = np.concatenate((centre + noise, centre - noise))
        return [explore(unflatten(vector, weights), weights) for vector in vectors]

    def _advantages(self, losses: Floats) -> Floats:
        """Compare the `[instance, sample]` losses with the others on the same instance."""
        gains = losses.mean(axis=1, keepdims=True) - losses
        advantages: Floats = gains / (losses.std(axis=1, keepdims=True) + _MIN_LOSS_STD)
        return advantages

    def _preference_loss(self, episodes: Sequence[Deviations], advantages: Floats) -> torch.Tensor:
        """Raise the score of each deviation over the network's own choice, by its advantage."""
        counts = np.array([len(each.rows) for each in episodes])
        factors = (advantages / np.sqrt(counts.clip(min=1))).repeat(counts)
        as_tensor = self.network.linear.new_tensor
        rows, context = (as_tensor(np.concatenate(each)) for each in zip(*episodes, strict=True))
        decisions = torch.arange(2 * len(rows), device=self.device) // 2
        taken, preferred = self.network(rows.flatten(0, 1), context, decisions).view(-1, 2).T
        loss: torch.Tensor = (preferred - taken) @ as_tensor(factors)
        return loss

    def validate(self) -> float | None:
        if not self._validation:
            return None
        weights = self.network.to_weights()
        means = [fmean(x.loss(weights) for x in instances) for _, instances in self._validation]
        return -fmean(means, [share for share, _ in self._validation])


def _check_options(method: str, samples: int, noise_std: float, **shares: float) -> None:
    if method not in METHODS:
        raise InputError(f"method is one of {', '.join(METHODS)}, not {method!r}")
    if whole_number("samples", samples, minimum=2) % 2:
        raise InputError(f"samples must be even, as the noise comes in pairs, not {samples}")
    if not 0 < noise_std < math.inf:
        raise InputError(f"noise_std must be a finite number above 0, not {noise_std}")
    for name, share in shares.items():
        if not 0 <= share <= 1:
            raise InputError(f"{name} is a share from 0 to 1, not {share}")
