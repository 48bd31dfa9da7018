"""Appending episodes to a Minari data set, so that it can be loaded whenever the writer stops.

Minari's own writer rewrites the data set's metadata in place, and measures every file of the data
set after each episode. So it writes each episode to an empty staging folder instead. The episode is
then moved into the data set, and counted by an atomic write of the metadata.
"""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium as gym
import minari
import numpy as np
from filelock import FileLock, Timeout
from gymnasium.envs.registration import EnvSpec
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_dataset import parse_dataset_id
from minari.dataset.minari_storage import METADATA_FILE_NAME, MinariStorage
from minari.namespace import create_namespace, list_local_namespaces
from minari.storage import get_dataset_path

from regal_env._io.documents import parse_json
from regal_env._io.files import decode, read_file, write_atomic
from regal_env.core.errors import InputError
from regal_env.envs.datasets.episodes import Episode


def dataset_folder(dataset_id: str) -> Path:
    """Return the folder from which `minari.load_dataset` reads a data set, which may not exist."""
    try:
        parse_dataset_id(dataset_id)
    except (ValueError, TypeError):  # Minari raises a `TypeError` if the version is missing.
        raise InputError(
            f"a data set's id is NAME-vN or NAMESPACE/NAME-vN, such as cluster/heft-v0, not "
            f"{dataset_id!r}. Its parts consist of letters, digits, - and _, and a namespace has "
            "at least two. The variable MINARI_DATASETS_PATH sets the folder for data sets"
        ) from None
    return Path(get_dataset_path(dataset_id)).absolute()


def read_metadata(folder: Path) -> dict[str, Any] | None:
    """Return the metadata of the data set in a folder, or None if nothing is there.

    Raises:
        InputError: Something else than a Minari data set is there.
    """
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return None
    file = folder / "data" / METADATA_FILE_NAME
    metadata = parse_json(file, decode(file, read_file(file))) if file.is_file() else None
    if not (isinstance(metadata, dict) and "total_episodes" in metadata):
        raise InputError(f"{folder} isn't a Minari data set, so it is never replaced")
    return metadata


@contextmanager
def exclusive_access(folder: Path) -> Iterator[Path]:
    """Lock a data set against other writers, and yield an empty staging folder beside it."""
    staging = folder.with_name(f".{folder.name}.staging")
    lock = FileLock(folder.with_name(f".{folder.name}.lock"))
    folder.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(f"another process is writing {folder}") from None
    try:
        shutil.rmtree(staging, ignore_errors=True)  # A writer that was killed left it.
        staging.mkdir()
        yield staging
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        lock.release()


class DatasetWriter:
    """Writes one data set. Unless it resumes, its first episode replaces what is in the folder.

    Args:
        dataset_id: The data set's id.
        staging: The folder from `exclusive_access`.
        env: An environment with the data set's spaces.
        spec: The specification from which `recover_environment` creates the environment.
        resumed: The metadata of the data set to append to, or None.
    """

    def __init__(
        self,
        dataset_id: str,
        staging: Path,
        env: gym.Env[Any, Any],
        spec: EnvSpec,
        resumed: Mapping[str, Any] | None,
    ) -> None:
        self._id, self._folder, self._staging = dataset_id, dataset_folder(dataset_id), staging
        self._storage = MinariStorage.new(
            staging / "episodes", env.observation_space, env.action_space, spec, "parquet"
        )
        self._exists = resumed is not None
        self._bytes = _size_of(self._folder) if self._exists else 0
        new = {"dataset_id": dataset_id, "minari_version": minari.__version__}
        self._metadata = dict(
            resumed or MinariStorage.read_raw_metadata(staging / "episodes") | new
        )

    def append(
        self, episode: Episode, facts: Mapping[str, Any], metadata: Mapping[str, Any]
    ) -> None:
        """Add an episode with its own metadata, `facts`, and update the data set's `metadata`."""
        number, steps = self._metadata["total_episodes"], len(episode.actions)
        is_last = np.arange(steps) == steps - 1
        buffer = EpisodeBuffer(
            id=number,
            seed=episode.reset.seed,
            options=episode.reset.options,
            observations=episode.observations,
            actions=list(episode.actions),
            rewards=episode.rewards,
            terminations=list(is_last & episode.terminated),
            truncations=list(is_last & (not episode.terminated)),
            infos=episode.infos,
        )
        try:
            self._storage.update_episodes([buffer])
            self._storage.update_episode_metadata([dict(facts)], [number])
        except OSError as error:  # pyarrow's errors name no file.
            raise OSError(error.errno, error.strerror or str(error), str(self._folder)) from None
        written = self._storage.data_path / str(number)
        self._bytes += _size_of(written)
        self._metadata |= {
            "total_episodes": number + 1,
            "total_steps": self._metadata["total_steps"] + steps,
            "dataset_size": round(self._bytes / 1e6, 1),
        }
        folder = self._folder if self._exists else self._staging / "new"
        (folder / "data").mkdir(parents=True, exist_ok=True)
        # A writer that was killed may have moved an episode here without counting it.
        shutil.rmtree(folder / "data" / written.name, ignore_errors=True)
        written.rename(folder / "data" / written.name)
        self._write_metadata(folder, metadata)
        if not self._exists:
            self._replace_with(folder)

    def update(self, metadata: Mapping[str, Any]) -> None:
        """Update the metadata, if the data set has an episode."""
        if self._exists:
            self._write_metadata(self._folder, metadata)

    def _write_metadata(self, folder: Path, metadata: Mapping[str, Any]) -> None:
        self._metadata |= metadata
        write_atomic(folder / "data" / METADATA_FILE_NAME, json.dumps(self._metadata).encode())

    def _replace_with(self, new: Path) -> None:
        namespace = parse_dataset_id(self._id)[0]
        if namespace and namespace not in list_local_namespaces():
            create_namespace(namespace)
        if self._folder.exists():
            self._folder.rename(self._staging / "old")
        new.rename(self._folder)
        self._exists = True
        shutil.rmtree(self._staging / "old", ignore_errors=True)


def _size_of(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
