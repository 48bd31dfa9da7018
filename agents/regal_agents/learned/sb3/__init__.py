"""The algorithms of Stable-Baselines3 and sb3-contrib. torch is loaded only when one runs."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from regal_agents.training import require_rl, trainer
from regal_env import Agent, Evaluator, InputError
from regal_env.toolkit.files import PathLike

_LEARNER = "regal_agents.learned.sb3.learner:Sb3Learner"
# A search has few updates to learn in. On validation graphs at 500 evaluations, this rate did as
# well as Stable-Baselines3's default on GraphPlacement, and far better on GraphSchedule.
_SEARCH_LEARNING_RATE = 2e-3
_NO_OTHER_OPTION = "a policy is played as it was trained, and takes no other option"


def _make_ppo(
    name: str, summary: str, families: Collection[str], default_env: str | None = None
) -> Agent:
    def search(
        evaluator: Evaluator[Any],
        rng: np.random.Generator,
        *,
        policy: PathLike | None = None,
        env: str | None = None,
        network: str = "dense",
        learning_rate: float = _SEARCH_LEARNING_RATE,
        ent_coef: float = 0.0,
    ) -> None:
        require_rl()
        from regal_agents.learned.sb3.model import Design
        from regal_agents.learned.sb3.search import learn_on_budget, play_policy

        settings = {"learning_rate": learning_rate, "ent_coef": ent_coef}
        if policy is None:
            learn_on_budget(Design(name, network), evaluator, rng, env or default_env, settings)
        elif env or (network, learning_rate, ent_coef) != ("dense", _SEARCH_LEARNING_RATE, 0):
            raise InputError(_NO_OTHER_OPTION)
        else:
            play_policy(name, name, evaluator, rng, str(policy))

    search.__name__, search.__doc__ = name, summary
    return Agent(search, families, trainer(name, _LEARNER, algorithm=name))


ppo = _make_ppo(
    "ppo",
    "Stable-Baselines3's PPO: learns within the budget, or plays a trained policy.",
    ("graph", "kernel"),
)
maskable_ppo = _make_ppo(
    "maskable-ppo",
    "PPO that chooses among the legal actions.",
    ("graph",),
    "regal/GraphSchedule-v0",
)


def _search_by_name(
    evaluator: Evaluator[Any],
    rng: np.random.Generator,
    *,
    algorithm: str = "PPO",
    policy: PathLike | None = None,
    env: str | None = None,
    network: str = "dense",
    **settings: Any,
) -> None:
    """Any algorithm of Stable-Baselines3 or sb3-contrib, by name. Other options go to it."""
    require_rl()
    from regal_agents.learned.sb3.model import Design
    from regal_agents.learned.sb3.search import learn_on_budget, play_policy

    if policy is None:
        learn_on_budget(Design(algorithm, network), evaluator, rng, env, settings)
    elif env or settings or (algorithm, network) != ("PPO", "dense"):
        raise InputError(_NO_OTHER_OPTION)
    else:
        play_policy("sb3", algorithm, evaluator, rng, str(policy))


any_algorithm = Agent(_search_by_name, ("graph", "kernel"), trainer("sb3", _LEARNER))


def saved_model(
    evaluator: Evaluator[Any],
    rng: np.random.Generator,
    *,
    model: PathLike,
    env: str | None = None,
    env_options: Mapping[str, Any] | None = None,
    vec_normalize: PathLike | None = None,
) -> None:
    """Plays a model that Stable-Baselines3 or sb3-contrib saved. Loading its zip can run code.

    Args:
        env: the id that it was trained on. By default the one whose spaces are the model's.
        env_options: arguments that shape the spaces, such as `max_ops` or `observation`, where
            the model's spaces don't show them, as behind `FlattenObservation`.
        vec_normalize: the file that `VecNormalize.save` wrote, if the model was trained on
            normalised observations. It is a pickle, so loading it can run code too.
    """
    require_rl()
    from regal_agents.learned.sb3.saved import play_model

    play_model(
        evaluator, rng, model, env, {} if env_options is None else env_options, vec_normalize
    )
