"""Checks that a training run will replace no files but those of an earlier run."""

import warnings
from pathlib import Path

from regal_agents.training import checkpoint
from regal_agents.training.config import TrainConfig
from regal_env import InputError
from regal_env.toolkit import files

LOGS = "logs"


def can_resume(folder: Path, config: TrainConfig) -> bool:
    """Return whether to resume from a checkpoint in the folder.

    Raises:
        InputError: A new run would replace a policy, and `overwrite` isn't set.
    """
    if config.resume and (folder / checkpoint.FILE).exists():
        return True
    if (folder / files.METADATA_FILE).exists() and not config.overwrite:
        raise InputError(
            f"{folder} has a policy, and no {checkpoint.FILE} to resume from. "
            "To continue from its weights, give it as the start of a new training run"
            if config.resume
            else f"{folder} already holds a policy; ask to overwrite it, or to resume"
        )
    if config.resume:
        warnings.warn(f"{folder} has no checkpoint, so this run starts from scratch", stacklevel=4)
    return False


def check_output_folder(folder: Path, start: files.PathLike | None, *, resumes: bool) -> None:
    """Raise `InputError` if training would replace its own input or an unrelated file.

    Args:
        folder: The folder to which the policy, the checkpoint and the logs will be written.
        start: The policy that provides the initial weights, if any.
        resumes: Whether the run resumes. A resumed run validates the checkpoint when it loads it,
            and doesn't read `start`.
    """
    for each in (folder, folder / LOGS):
        if each.exists() and not each.is_dir():
            raise InputError(f"{each}: this is a file, but training needs a folder there")
    description, weights = folder / files.METADATA_FILE, folder / files.WEIGHTS_FILE
    if description.exists():
        try:
            files.read_metadata(folder)
        except InputError as error:
            raise _would_replace(description, f"isn't a policy's description ({error})") from None
    elif weights.exists():
        raise _would_replace(weights, f"isn't a policy's weights, as it has no {description.name}")
    if resumes:
        return
    if (saved := folder / checkpoint.FILE).exists() and not checkpoint.is_checkpoint(saved):
        raise _would_replace(saved, "isn't a training checkpoint")
    if start and (files.policy_folder(start) / weights.name).resolve() == weights.resolve():
        raise InputError(
            f"{folder} holds the policy that this run starts from, which it would replace. "
            "Write to another folder"
        )


def _would_replace(file: Path, reason: str) -> InputError:
    return InputError(
        f"{file}: training would replace this file, which {reason}. "
        "Move it, or write to another folder"
    )
