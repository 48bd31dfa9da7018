"""Logging of training metrics in TensorBoard's event file format."""

import io
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog  # type: ignore[import-untyped]
from tensorboard.compat.proto.summary_pb2 import Summary  # type: ignore[import-untyped]
from tensorboard.summary.writer.record_writer import RecordWriter  # type: ignore[import-untyped]


class EventLog:
    """A writer that appends scalars to a new TensorBoard event file.

    It replaces torch's `SummaryWriter`, which writes on a background thread. There, a full disk
    prints a traceback and raises an error that doesn't name the file.

    Args:
        folder: The folder for the file. It is created if necessary.
        first_step: TensorBoard discards what earlier files logged from this step on.
    """

    def __init__(self, folder: Path, first_step: int) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        # TensorBoard reads the files in the order of their names.
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)
        self._path = folder / f"events.out.tfevents.{seconds:010}.{nanoseconds:09}"
        self._append(step=first_step, file_version="brain.Event:2")
        self._append(step=first_step, session_log=SessionLog(status=SessionLog.START))

    def add_scalars(self, scalars: Mapping[str, float], step: int) -> None:
        """Log a value for each tag.

        Args:
            scalars: The values, by tag.
            step: The environment steps so far.
        """
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        self._append(step=step, summary=Summary(value=values))

    def _append(self, **fields: Any) -> None:
        record = io.BytesIO()
        RecordWriter(record).write(Event(wall_time=time.time(), **fields).SerializeToString())
        try:
            with self._path.open("ab") as file:
                file.write(record.getvalue())
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self._path)) from None
