"""Checks, before a training starts, that it will replace nothing but an earlier training."""

from pathlib import Path

from regal_agents.training import checkpoint
from regal_env import InputError
from regal_env.toolkit.files import (
    DESCRIPTION_FILE,
    WEIGHTS_FILE,
    PathLike,
    policy_folder,
    read_description,
)

LOGS = "logs"


def check_output_folder(folder: Path, start: PathLike | None, *, resumes: bool) -> None:
    """Refuse a folder in which a training would replace an input or a file of another kind.

    Args:
        folder: Where the policy, the checkpoint and the logs will be written.
        start: The policy that the training starts from, if any.
        resumes: Whether it resumes. It then checks the checkpoint itself, and doesn't read `start`.
    """
    for each in (folder, folder / LOGS):
        if each.exists() and not each.is_dir():
            raise InputError(f"{each}: this is a file, and the training needs a folder there")
    description, weights = folder / DESCRIPTION_FILE, folder / WEIGHTS_FILE
    if description.exists():
        try:
            read_description(folder)
        except InputError as error:
            raise _refusal(description, f"isn't a policy's description ({error})") from None
    elif weights.exists():
        raise _refusal(weights, f"isn't a policy's weights, as it has no {DESCRIPTION_FILE}")
    if resumes:
        return
    if (saved := folder / checkpoint.FILE).exists() and not checkpoint.is_checkpoint(saved):
        raise _refusal(saved, "isn't a training's checkpoint")
    if start and (policy_folder(start) / WEIGHTS_FILE).resolve() == weights.resolve():
        raise InputError(
            f"{folder} holds the policy that this training starts from, which it would replace. "
            "Write to another folder"
        )


def _refusal(file: Path, reason: str) -> InputError:
    return InputError(
        f"{file}: training would replace this file, which {reason}. "
        "Move it, or write to another folder"
    )
