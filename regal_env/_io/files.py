"""Atomic file writes, and file reads with gzip support and size limits."""

import gzip
import io
import os
import secrets
import zlib
from pathlib import Path

from regal_env._exceptions import InputError

PathLike = str | os.PathLike[str]
"""A file system path, as a string or a path object."""

MAX_BYTES = 2**31
"""The size limit of a file, both before and after decompression. It is protobuf's own limit."""
MAX_VALUES = 100_000_000
"""The most values in a JSON file or a table. Each takes far more space in memory than on disk."""
_CHUNK = 2**26
_SQLITE_HEADER = b"SQLite format 3\0"


def user_path(path: PathLike) -> Path:
    """Expand a leading `~` in a path, as a shell would.

    Args:
        path: A path that a user gave.

    Returns:
        The expanded path.
    """
    # `Path.expanduser` raises for a name such as `~temporary.json`, which a shell leaves as it is.
    return Path(os.path.expanduser(path))  # noqa: PTH111


def is_sqlite(path: PathLike) -> bool:
    """Return whether the path is an SQLite database, such as a store of measurements or runs."""
    if not user_path(path).is_file():  # Reading the header would consume bytes from a pipe.
        return False
    with user_path(path).open("rb") as file:
        return file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER


def write_atomic(path: PathLike, content: bytes) -> None:
    """Write a file atomically, creating its folder if necessary.

    Args:
        path: The file to write. A leading `~` is expanded.
        content: The file's new content.

    Raises:
        InputError: The file exists and is an SQLite store, which must not be overwritten.
        OSError: The write failed. The error names `path`, and an existing file is unchanged.
    """
    target = user_path(path)
    try:
        if is_sqlite(target):
            raise InputError(f"{path}: writing there would replace a store")
        if target.exists() and not target.is_file():
            target.write_bytes(content)  # A pipe or a device, which renaming would destroy.
        else:
            _replace(target.resolve(), content)
    except OSError as error:
        # A failed `write` names no file, and the other calls name the temporary one.
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def _replace(target: Path, content: bytes) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        temporary.write_bytes(content)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def write_or_gzip(path: PathLike, content: bytes) -> None:
    """Write a file atomically, compressing it with gzip if its name ends in `.gz`."""
    is_gzipped = Path(path).suffix.lower() == ".gz"
    write_atomic(path, gzip.compress(content, mtime=0) if is_gzipped else content)


def check_json_name(path: PathLike) -> None:
    """Require a JSON file name, so that swapped arguments can't overwrite a store or a table."""
    if not Path(path).name.lower().endswith((".json", ".json.gz")):
        raise InputError(f"{path}: the name of the file to write ends in .json or .json.gz")


def check_size(name: PathLike, size: int, verb: str = "is") -> None:
    """Raise an `InputError` if a file's size in bytes exceeds `MAX_BYTES`."""
    if size > MAX_BYTES:
        raise InputError(f"{name}: this {verb} more than {MAX_BYTES:,} bytes, which is the limit")


def check_values(name: PathLike, count: int) -> None:
    """Raise an `InputError` if the number of values in a file exceeds `MAX_VALUES`."""
    if count > MAX_VALUES:
        raise InputError(f"{name}: this has more than {MAX_VALUES:,} values, which is the limit")


def read_file(path: PathLike, name: PathLike | None = None) -> bytes:
    """Read an entire file, decompressing it if it is gzipped.

    Args:
        path: The file to read. A leading `~` is expanded.
        name: The name to use for the file in error messages. The default is `path`.

    Returns:
        The decompressed content.

    Raises:
        InputError: The content is larger than 2 GiB, or the gzip data are damaged.
        OSError: The file can't be read.
    """
    name = name or path
    file = user_path(path)
    check_size(name, file.stat().st_size)
    content = file.read_bytes()
    try:
        return _gunzip(name, content) if content.startswith(b"\x1f\x8b") else content
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{name}: the gzip data are damaged: {error}") from None


def _gunzip(name: PathLike, content: bytes) -> bytes:
    """Decompress gzip data. Large data are measured first, as gzip's size field can be wrong."""
    with gzip.GzipFile(fileobj=io.BytesIO(content)) as stream:
        if len(first := stream.read(_CHUNK)) < _CHUNK:
            return first
        while stream.read(_CHUNK):
            check_size(name, stream.tell(), "unpacks to")
        size = stream.tell()
        stream.seek(0)
        return stream.read(size)  # Without a size, `read` would need twice the memory.


def decode(name: PathLike, content: bytes) -> str:
    """Decode a file's content as UTF-8, dropping any byte order mark."""
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{name}: byte {error.start} isn't UTF-8 text; save it as UTF-8") from None
