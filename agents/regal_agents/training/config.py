"""The training options that all learning agents share. This module doesn't import torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from regal_env import InputError
from regal_env.toolkit import whole_number
from regal_env.toolkit.files import PathLike

SHIPPED_POLICIES = Path(__file__).parents[1] / "trained"
"""The folder of the pretrained policies that come with the package, with a subfolder per agent."""

GRAPH_OBJECTIVES = ("runtime", "peak_memory")
"""The objectives that the graph networks have input features and pretrained policies for."""

RENAMED_OPTIONS = {"turns": "env_variants", "greed": "rank_exponent"}
"""The former names of training options. They remain as aliases, and as the keys in saved files."""


def refuse_test_split(env_options: Mapping[str, Any]) -> None:
    """Raise `InputError` if an environment's options select the test split of a task."""
    if env_options.get("task") is not None and env_options.get("split") == "test":
        raise InputError("a task's test split is held out, so it can't be trained on")


@dataclass(frozen=True)
class TrainConfig:
    """The options of a training run that don't depend on the agent.

    Attributes:
        env_id: The id of the environment to train on.
        steps: The number of steps to train for, rounded up to whole iterations.
        seed: The random seed. On a CPU, the same seed gives the same weights.
        env_options: Keyword arguments for the environment, such as the graphs and the hardware.
        envs: The number of parallel environments. None means the agent's default.
        checkpoints: How many times during the run to validate the policy and save a checkpoint.
        validation_episodes: The number of validation graphs, or 0 for no validation. None means the
            agent's default.
        start: A policy to take the initial weights from: a folder, or the name of a pretrained
            policy, such as `"regal/runtime"`.
        resume: Whether to continue from the checkpoint in the output folder.
        overwrite: Whether to replace a policy that is already in the output folder.
        torch_device: The device to train on. `"auto"` selects a GPU if torch has one.
        threads: The number of CPU threads that torch uses.
    """

    env_id: str
    steps: int
    seed: int = 0
    env_options: Mapping[str, Any] = field(default_factory=dict)
    envs: int | None = None
    checkpoints: int = 10
    validation_episodes: int | None = None
    start: PathLike | None = None
    resume: bool = False
    overwrite: bool = False
    torch_device: str = "auto"
    threads: int = 1

    def __post_init__(self) -> None:
        for name in ("steps", "envs", "checkpoints", "threads"):
            if getattr(self, name) is not None:
                whole_number(name, getattr(self, name))
        refuse_test_split(self.env_options)
        if self.resume and self.overwrite:
            raise InputError("ask to resume or to overwrite, not both")
        whole_number("seed", self.seed, minimum=0)
        whole_number("validation_episodes", self.validation_episodes or 0, minimum=0)
