"""Agents that run the RL algorithms of Stable-Baselines3 (SB3) and sb3-contrib."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from regal_agents.training import make_train_function, require_rl_extra
from regal_env import Agent, Evaluator, InputError
from regal_env.toolkit.files import PathLike, load_policy

_LEARNER = "regal_agents.learned.sb3.learner:Sb3Learner"
# Learning within a search's budget allows few updates. On validation graphs at 500 evaluations,
# this rate matched Stable-Baselines3's default on GraphPlacement, and did far better on
# GraphSchedule.
_SEARCH_LEARNING_RATE = 2e-3
_NO_OTHER_OPTION = "a trained policy runs as it was trained, and takes no other option"


def _features_in_use(evaluator: Evaluator[Any], options: Mapping[str, Any]) -> Collection[str]:
    """Return `("recompute",)` if these options make an agent act in GraphRecompute."""
    if not getattr(evaluator.problem, "recompute", False):
        return ()
    require_rl_extra()
    from regal_agents.learned.sb3.recomputation import RECOMPUTE_ENV, choose_env
    from regal_agents.learned.sb3.saved import env_of_saved_model

    env_id = choose_env(evaluator, options.get("env"), None)
    if options.get("model") is not None:
        env_id = env_of_saved_model(evaluator, options)
    elif options.get("policy") is not None:
        env_id = load_policy(str(options["policy"]))[0].env
    return ("recompute",) if env_id == RECOMPUTE_ENV else ()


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
        """{summary}

        Without `policy`, it learns from scratch on the given problem. Every episode is charged to
        the budget, and the best solution found is the result.

        Args:
            evaluator: The evaluator of the problem, which enforces the budget.
            rng: The source of all randomness.
            policy: A folder written by `train`. If given, that policy runs without learning, and
                no other option is allowed.
            env: The id of the environment to learn in. For `maskable-ppo` the default is
                GraphSchedule. For `ppo` it is GraphPlacement for a graph, and Sgemm for a kernel.
                For a runtime problem with recomputation on one device, it is GraphRecompute, and
                for throughput it is GraphPlacement. GraphDispatch is the fastest on large graphs.
            network: `"dense"` for an MLP, or `"graph"` for `GraphPolicy`.
            learning_rate: The optimizer's learning rate.
            ent_coef: The weight of the entropy bonus.
        """
        require_rl_extra()
        from regal_agents.learned.sb3.recomputation import choose_env
        from regal_agents.learned.sb3.search import learn_on_budget, run_trained_policy

        settings = {"learning_rate": learning_rate, "ent_coef": ent_coef}
        if policy is None:
            env_id = choose_env(evaluator, env, default_env)
            learn_on_budget(name, network, evaluator, rng, env_id, settings)
        elif env or (network, learning_rate, ent_coef) != ("dense", _SEARCH_LEARNING_RATE, 0):
            raise InputError(_NO_OTHER_OPTION)
        else:
            run_trained_policy(name, name, evaluator, rng, str(policy))

    search.__name__, search.__doc__ = name, (search.__doc__ or "").format(summary=summary)
    train = make_train_function(name, _LEARNER, algorithm=name)
    return Agent(search, families, train, features_for=_features_in_use)


ppo = _make_ppo("ppo", "Run Stable-Baselines3's PPO, from scratch or trained.", ("graph", "kernel"))
maskable_ppo = _make_ppo(
    "maskable-ppo", "Run PPO with illegal actions masked out.", ("graph",), "regal/GraphSchedule-v0"
)


def _search_any_algorithm(
    evaluator: Evaluator[Any],
    rng: np.random.Generator,
    *,
    algorithm: str = "PPO",
    policy: PathLike | None = None,
    env: str | None = None,
    network: str = "dense",
    **settings: Any,
) -> None:
    """Run any algorithm of Stable-Baselines3 or sb3-contrib, chosen by name.

    Without `policy`, it learns from scratch on the given problem. Every episode is charged to the
    budget, and the best solution found is the result.

    Args:
        evaluator: The evaluator of the problem, which enforces the budget.
        rng: The source of all randomness.
        algorithm: The name of the algorithm's class, such as `"DQN"` or `"MaskablePPO"`. Case,
            hyphens and underscores are ignored.
        policy: A folder written by `train`. If given, that policy runs without learning, and no
            other option is allowed.
        env: The id of the environment to learn in. The default is GraphPlacement for a graph, and
            Sgemm for a kernel. For a runtime problem with recomputation on one device, it is
            GraphRecompute.
        network: `"dense"` for an MLP, or `"graph"` for `GraphPolicy`.
        **settings: Hyperparameters for the algorithm's constructor.
    """
    require_rl_extra()
    from regal_agents.learned.sb3.recomputation import choose_env
    from regal_agents.learned.sb3.search import learn_on_budget, run_trained_policy

    if policy is None:
        learn_on_budget(
            algorithm, network, evaluator, rng, choose_env(evaluator, env, None), settings
        )
    elif env or settings or (algorithm, network) != ("PPO", "dense"):
        raise InputError(_NO_OTHER_OPTION)
    else:
        run_trained_policy("sb3", algorithm, evaluator, rng, str(policy))


any_algorithm = Agent(
    _search_any_algorithm,
    ("graph", "kernel"),
    make_train_function("sb3", _LEARNER),
    features_for=_features_in_use,
)


def _search_saved_model(
    evaluator: Evaluator[Any],
    rng: np.random.Generator,
    *,
    model: PathLike,
    env: str | None = None,
    env_options: Mapping[str, Any] | None = None,
    vec_normalize: PathLike | None = None,
) -> None:
    """Run a model from a Stable-Baselines3 zip file. Loading the file can execute code.

    The first episode takes the most likely actions, and later episodes sample them.

    Args:
        evaluator: The evaluator of the problem, which enforces the budget.
        rng: The source of all randomness.
        model: The zip file that the model's `save` method wrote.
        env: The id of the environment that the model was trained on. The default is the environment
            whose spaces match the model's.
        env_options: Environment arguments that determine the spaces, such as `max_ops` or
            `observation`. They are needed only if the model's spaces don't reveal them, as with
            `FlattenObservation`.
        vec_normalize: The file that `VecNormalize.save` wrote, if the model was trained on
            normalised observations. It is a pickle, so loading it can execute code too.
    """
    require_rl_extra()
    from regal_agents.learned.sb3.saved import run_saved_model

    options = {} if env_options is None else env_options
    run_saved_model(evaluator, rng, model, env, options, vec_normalize)


saved_model = Agent(_search_saved_model, features_for=_features_in_use)
