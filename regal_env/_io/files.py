"""Reading and writing files whole, within limits."""

import gzip
import io
import os
import secrets
import zlib
from pathlib import Path

from regal_env._exceptions import InputError

PathLike = str | os.PathLike[str]

MAX_BYTES = 2**31
"""Of a file that is read whole, and of what it unpacks to. It is protobuf's own limit."""
MAX_VALUES = 100_000_000
"""Of a JSON file or a table. Each takes far more memory than it does of the file."""
_CHUNK = 2**26
_SQLITE_HEADER = b"SQLite format 3\0"


def user_path(path: PathLike) -> Path:
    """The path with a leading `~` expanded, as a shell would expand it."""
    # `Path.expanduser` raises for a name such as `~draft.json`, which a shell leaves as it is.
    return Path(os.path.expanduser(path))  # noqa: PTH111


def is_sqlite(path: PathLike) -> bool:
    """Whether the path names an SQLite database, as every store is."""
    if not user_path(path).is_file():  # Reading would take bytes from a pipe.
        return False
    with user_path(path).open("rb") as file:
        return file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER


def write_whole(path: PathLike, content: bytes) -> None:
    """Write a file atomically, creating its folder if necessary.

    Raises:
        InputError: The file exists and is a store.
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
    draft = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        draft.write_bytes(content)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write_packed(path: PathLike, content: bytes) -> None:
    """`write_whole`, gzipped if the name ends in `.gz`."""
    is_packed = Path(path).suffix.lower() == ".gz"
    write_whole(path, gzip.compress(content, mtime=0) if is_packed else content)


def check_json_name(path: PathLike) -> None:
    """So that arguments in the wrong order can't replace a store or a table."""
    if not Path(path).name.lower().endswith((".json", ".json.gz")):
        raise InputError(f"{path}: the name of the file to write ends in .json or .json.gz")


def check_size(name: PathLike, size: int, verb: str = "is") -> None:
    if size > MAX_BYTES:
        raise InputError(f"{name}: this {verb} more than {MAX_BYTES:,} bytes, which is the limit")


def check_values(name: PathLike, count: int) -> None:
    if count > MAX_VALUES:
        raise InputError(f"{name}: this has more than {MAX_VALUES:,} values, which is the limit")


def read_whole(path: PathLike, name: PathLike | None = None) -> bytes:
    """A file's content, gunzipped if it is gzipped. Errors call it `name`, if that is given."""
    name = name or path
    file = user_path(path)
    check_size(name, file.stat().st_size)
    content = file.read_bytes()
    try:
        return _gunzip(name, content) if content.startswith(b"\x1f\x8b") else content
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{name}: the gzip data are damaged: {error}") from None


def _gunzip(name: PathLike, content: bytes) -> bytes:
    """What is large is measured first, since gzip's own record of the size can be wrong."""
    with gzip.GzipFile(fileobj=io.BytesIO(content)) as stream:
        if len(first := stream.read(_CHUNK)) < _CHUNK:
            return first
        while stream.read(_CHUNK):
            check_size(name, stream.tell(), "unpacks to")
        size = stream.tell()
        stream.seek(0)
        return stream.read(size)  # Unsized, it would hold everything twice.


def decode(name: PathLike, content: bytes) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{name}: byte {error.start} isn't UTF-8 text; save it as UTF-8") from None
