"""Training a registered agent on a registered environment."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from regal_env._io.files import PathLike
from regal_env.core.agent import find_agent
from regal_env.core.errors import InputError
from regal_env.core.registry import check_options
from regal_env.envs.factory import env_class, env_ids, is_live

if TYPE_CHECKING:
    from regal_env.graph.tasks import Task


def default_steps(env_id: str) -> int:
    """Return the default length of a training, which is short if every step times a kernel."""
    env_class(env_id)  # This refuses an unknown id, and suggests the nearest.
    return 256 if is_live(env_id) else 100_000


def train(
    env_id: str,
    out: PathLike,
    *,
    agent: str = "ppo",
    steps: int | None = None,
    seed: int = 0,
    env_options: Mapping[str, Any] | None = None,
    task: "str | Task | None" = None,
    split: str | None = None,
    progress: Callable[[int], None] | None = None,
    **options: Any,
) -> Mapping[str, Any]:
    """Train an agent's policy on an environment, and save it for `solve(..., policy=out)`.

    Args:
        env_id: The id of one of the package's environments.
        out: The folder in which to save the policy, its checkpoint and its TensorBoard log.
        agent: The name of an agent that can be trained. `regal-env list` shows which can.
        steps: The number of environment steps. The default is 100,000, or 256 for an environment
            that times kernels on a device.
        seed: The seed of the network's initialization and of the environments.
        env_options: The environment's arguments, as for `gym.make`.
        task: A task, such as `"slow-links"`, which sets the graphs and the hardware. The policy is
            selected on its validation split, and can't be trained on its test split.
        split: The split to train on, `"train"` by default. Only that one has validation.
        progress: A function that is called with the number of steps done so far.
        **options: The agent's training options. All of the package's agents take `envs`,
            `checkpoints`, `validation_episodes`, `start`, `torch_device`, `resume` and `overwrite`.

    Returns:
        A record of the training, with its settings, `steps` and `validation_return`.

    Raises:
        InputError: The agent can't be trained on this environment, or an option is wrong.

    Examples:
        >>> import regal_env
        >>> record = regal_env.train("regal/SgemmReplay-v0", "policy", agent="ppo", steps=64)
        >>> problem = regal_env.ReplayProblem("sgemm-cpu-v1")
        >>> regal_env.solve(problem, "ppo", policy="policy", budget=5).evaluations
        5
    """
    found, family = find_agent(agent), env_class(env_id).family
    if found.train is None:
        raise InputError(f"the agent {agent!r} doesn't learn; `regal-env list` shows which do")
    if not found.supports(family):
        raise InputError(f"the agent {agent!r} doesn't support {family} problems")
    options |= {
        "steps": default_steps(env_id) if steps is None else steps,
        "seed": seed,
        "env_options": _with_task(env_id, env_options or {}, task=task, split=split),
        "progress": progress,
    }
    check_options(agent, found.train, options, skip=2)
    return found.train(env_id, out, **options)


def _with_task(env_id: str, env_options: Mapping[str, Any], **given: Any) -> dict[str, Any]:
    """Add `task` and `split` to an environment's arguments, with the task's versioned name."""
    options = dict(env_options)
    for name, value in given.items():
        if value is not None and options.setdefault(name, value) != value:
            raise InputError(f"{name} is given twice, as {value!r} and as {options[name]!r}")
    if options.get("task") is None or env_id not in env_ids():
        return options
    from regal_env.graph.tasks import load_task

    name = load_task(options["task"]).name
    if env_class(env_id).family != "graph":
        raise InputError(f"the task {name} is a set of graph problems, and {env_id} has no graphs")
    if options.get("split") == "test":
        raise InputError(f"the test split of {name} is held out, so it can't be trained on")
    return options | {"task": name}
