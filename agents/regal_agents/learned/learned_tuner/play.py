"""Tuning with a trained prior."""

import warnings
from typing import Any

import numpy as np
import torch

from regal_agents.learned.learned_tuner import DIGEST_LENGTH, NAME, TRAINED_ON
from regal_agents.learned.learned_tuner.belief import Belief
from regal_agents.learned.learned_tuner.network import USUAL_LENGTH, PriorNetwork
from regal_agents.training import SHIPPED
from regal_agents.training.learner import torch_threads
from regal_agents.training.policies import open_network, training_note
from regal_agents.tuners.bayes import bayes
from regal_agents.tuners.bayes.loop import follow
from regal_env import Evaluator, InputError, ReplayProblem, TuningProblem
from regal_env.toolkit import Floats, Ints
from regal_env.toolkit.files import PathLike

_SURVEYED, _FAVOURITES = 30_000, 100


def play(evaluator: Evaluator[Any], rng: np.random.Generator, policy: PathLike | None) -> None:
    problem = evaluator.problem
    assert isinstance(problem, TuningProblem)
    path = SHIPPED / NAME / "sgemm" if policy is None else policy
    description, network = open_network(path, NAME, PriorNetwork)
    if not network.fits(problem):
        if policy is not None:
            raise InputError(
                f"{path}: this policy was trained for another kernel, with the parameters "
                f"{network.values} and the features {network.features}"
            )
        evaluator.notes["untrained"] = "no shipped policy is for this kernel, so this was `bayes`"
        bayes(evaluator, rng)
        return
    evaluator.notes["trained_beforehand"] = training_note(description)
    digests = description.training.get(TRAINED_ON, ())
    if isinstance(problem, ReplayProblem) and problem.recording.digest[:DIGEST_LENGTH] in digests:
        evaluator.notes["trained_on_this"] = problem.recording.name
        warnings.warn(f"{NAME} was trained on this recording, so this is no test", stacklevel=2)

    @torch.no_grad()
    def encode(numbers: Ints) -> Floats:
        inputs = network.inputs(problem, numbers)
        known = network(torch.tensor(inputs, dtype=torch.float32)) / network.deviation
        return np.column_stack((inputs, known.numpy()))

    lengths = USUAL_LENGTH * network.log_lengths.detach().exp().numpy()
    with torch_threads():
        sample = rng.choice(len(problem.space), min(len(problem.space), _SURVEYED), replace=False)
        known = encode(sample)[:, len(lengths) :]
        favourites = np.unique(sample[known.argsort(axis=0)[:_FAVOURITES]])
        first = int(sample[known.mean(axis=1).argmin()])
        belief = Belief(lengths, known.shape[1], network.deviation.item())
        follow(evaluator, rng, encode, belief, [first], favourites)
