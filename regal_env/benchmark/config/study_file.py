"""A study's file, JSON or TOML: its parameter sets, templates and includes."""

import json
import math
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

from regal_env._io.documents import check_version, parse_json, parse_number
from regal_env._io.files import PathLike, decode, user_path
from regal_env.benchmark.config import expansion
from regal_env.core.errors import InputError, did_you_mean, unknown_name

VERSION = 1
MAX_BYTES = 16 * 2**20
MAX_DEPTH = 32
"""Of tables and lists inside each other, and of files that include each other."""
CASE_KEYS = ("problem", "agent", "budget", "seed", "bench", "data")

_FILE_KEYS = ("VERSION", "DESCRIPTION", "INCLUDE", "PARAMETERS_SETS", "TEMPLATES")
_STANDARD = Path(__file__).with_name("studies")

Keys = Sequence[str | int]


class Layer(NamedTuple):
    """A parameter set or a template's own values, and where they are written."""

    file: str
    keys: Keys
    values: Any


class Mistake(InputError):
    """A wrong value of a case's, at these keys."""

    def __init__(self, message: object, *keys: str | int) -> None:
        super().__init__(str(message))
        self.keys = keys


@dataclass(frozen=True)
class Template:
    """The sets that a template names, and then its own values."""

    layers: Sequence[Layer]

    def merged(self) -> list[dict[str, Any]]:
        """One table, or several if a set is a list of tables."""
        return expansion.as_list(reduce(expansion.merge, (each.values for each in self.layers)))

    @contextmanager
    def locating(self, *section: str) -> Iterator[None]:
        """Reports a mistake at the key that was written last, in whichever set that is."""
        try:
            yield
        except InputError as error:
            keys = (*section, *getattr(error, "keys", ()))
            layers = reversed(self.layers)
            layer = next((each for each in layers if _has(each.values, keys)), self.layers[-1])
            raise _error_at(layer.file, (*layer.keys, *keys), error) from None


def standard_studies() -> dict[str, str]:
    """The names of the studies that ship with the package, and what each is."""
    files = sorted(_STANDARD.glob("*.toml"), key=lambda file: file.stem)
    documents = {file.stem: _read(file) for file in files}
    return {name: each["DESCRIPTION"] for name, each in documents.items() if "TEMPLATES" in each}


def find_study(name: PathLike, folder: Path = Path()) -> Path:
    """The file of that name, or else the standard study."""
    if (file := folder / user_path(name)).is_file():
        return file
    if str(name) in (each.stem for each in _STANDARD.glob("*.toml")):
        return _STANDARD / f"{name}.toml"
    suggestion = did_you_mean(name, standard_studies())
    raise InputError(f"{name}: there is no such file, and no such standard study.{suggestion}")


def is_standard(file: Path) -> bool:
    return file.parent == _STANDARD


def read_study(source: Path | Mapping[str, Any]) -> tuple[str, list[Template]]:
    """The title and the templates of a study's file, or of the same structure made in Python.

    The title is the first line of the description, and is empty if there is none.
    """
    if isinstance(source, Path):
        name, folder, document = _shown(source), source.parent, _read(source)
    else:
        name, folder, document = "the study", Path(), _checked("the study", source)
    sets = _gather_sets(name, folder, document, {}, 0)
    if not document.get("TEMPLATES"):
        raise _error_at(name, ["TEMPLATES"], "a study needs at least one template")
    templates = []
    for title, values in document["TEMPLATES"].items():
        keys = ("TEMPLATES", title)
        _check_case_keys(name, keys, values, "SETS")
        names = _names(name, (*keys, "SETS"), values.get("SETS", []))
        for wanted in names:
            if wanted not in sets:
                raise _error_at(name, (*keys, "SETS"), unknown_name("set", wanted, sets))
            layer = sets[wanted]
            for table in expansion.as_list(layer.values):
                _check_case_keys(layer.file, layer.keys, table)
        own = {key: value for key, value in values.items() if key != "SETS"}
        templates.append(Template([*(sets[each] for each in names), Layer(name, keys, own)]))
    description = document.get("DESCRIPTION")
    title = description.strip().partition("\n")[0] if isinstance(description, str) else ""
    return title.strip().encode(errors="replace").decode(), templates


def _gather_sets(
    name: str,
    folder: Path,
    document: Mapping[str, Any],
    known: dict[Path, dict[str, Layer] | None],
    depth: int,
) -> dict[str, Layer]:
    """Each included file's sets, a later one replacing an earlier, and then the file's own."""
    sets: dict[str, Layer] = {}
    for included in _names(name, ["INCLUDE"], document.get("INCLUDE", [])):
        try:
            file = find_study(included, folder)
        except InputError as error:
            raise _error_at(name, ["INCLUDE"], error) from None
        if depth >= MAX_DEPTH:
            raise _error_at(name, ["INCLUDE"], f"includes are nested more than {MAX_DEPTH} deep")
        if (path := file.resolve()) not in known:
            known[path] = None
            known[path] = _gather_sets(_shown(file), file.parent, _read(file), known, depth + 1)
        if (found := known[path]) is None:
            raise _error_at(name, ["INCLUDE"], f"{included} ends up including itself")
        sets |= found
    own = document.get("PARAMETERS_SETS", {})
    return sets | {key: Layer(name, ("PARAMETERS_SETS", key), each) for key, each in own.items()}


def _shown(file: Path) -> str:
    return file.stem if is_standard(file) else str(file)


def _read(file: Path) -> dict[str, Any]:
    name, suffix = _shown(file), file.suffix.lower()
    if suffix not in (".json", ".toml"):
        raise InputError(f"{name}: a study's name ends in .json or .toml")
    if file.stat().st_size > MAX_BYTES:
        raise InputError(f"{name}: a study may have at most {MAX_BYTES:,} bytes")
    text = decode(name, file.read_bytes())
    try:
        if suffix == ".json":
            document = parse_json(name, text, unique_keys=True)
        else:
            document = tomllib.loads(text, parse_float=parse_number)
    except InputError:
        raise
    except RecursionError:
        raise InputError(f"{name}: values are nested more than {MAX_DEPTH} deep") from None
    except ValueError as error:
        raise InputError(f"{name}: not {suffix[1:].upper()}: {error}") from None
    return _checked(name, document)


def _checked(name: str, document: object) -> dict[str, Any]:
    if not isinstance(document, Mapping):
        raise InputError(f"{name}: a study is a table, with TEMPLATES")
    check_version("studies", document.get("VERSION", VERSION), VERSION, f"{name}: VERSION")
    for key, value in document.items():
        if key in CASE_KEYS:
            raise _error_at(name, [key], "this belongs in a template, such as TEMPLATES.main")
        if key not in _FILE_KEYS:
            raise _error_at(name, [key], unknown_name("key", key, _FILE_KEYS))
        if key in ("PARAMETERS_SETS", "TEMPLATES") and not isinstance(value, Mapping):
            raise _error_at(name, [key], "this should be a table, with a name for each entry")
    return {key: _plain(name, (key,), value) for key, value in document.items()}


def _plain(name: str, keys: Keys, value: Any) -> Any:
    """As dicts and lists, and without what can't be expanded or stored."""
    if len(keys) > MAX_DEPTH:
        raise _error_at(name, keys[:4], f"values are nested more than {MAX_DEPTH} deep")
    if isinstance(value, Mapping):
        return {str(key): _plain(name, (*keys, str(key)), each) for key, each in value.items()}
    if isinstance(value, range):
        if len(value) > expansion.MAX_CASES:
            raise _error_at(name, keys, expansion.too_many(len(value)))
        value = list(value)
    if isinstance(value, list | tuple):
        if not value and keys[-1] not in ("INCLUDE", "SETS", *expansion.WHOLE_LISTS):
            raise _error_at(name, keys, "an empty list expands to no case")
        return [_plain(name, (*keys, index), each) for index, each in enumerate(value)]
    if isinstance(value, float) and not math.isfinite(value):
        raise _error_at(name, keys, f"a number must be finite, not {value}")
    if expansion.is_range(value):
        try:
            expansion.parse_range(value)
        except InputError as error:
            raise _error_at(name, keys, error) from None
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays.
        return _plain(name, keys, value.tolist())
    return str(value) if isinstance(value, Path) else value


def _names(name: str, keys: Keys, value: object) -> list[str]:
    names = expansion.as_list(value)
    if not all(isinstance(each, str) for each in names):
        raise _error_at(name, keys, "this should be a list of names")
    return names


def _check_case_keys(name: str, keys: Keys, table: object, *more: str) -> None:
    if not isinstance(table, dict):
        raise _error_at(name, keys, "this should be a table")
    for key in table:
        if key not in (known := (*more, *CASE_KEYS)):
            raise _error_at(name, (*keys, key), unknown_name("key", key, known))


def _has(value: Any, keys: Keys) -> bool:
    if isinstance(value, list):
        return any(_has(entry, keys) for entry in value)
    return not keys or (
        isinstance(value, dict) and keys[0] in value and _has(value[keys[0]], keys[1:])
    )


def _error_at(name: str, keys: Keys, cause: object) -> InputError:
    def spelt(key: str | int) -> str:
        if isinstance(key, int):
            return f"[{key}]"
        is_bare = re.fullmatch("[A-Za-z0-9_-]+", key)
        return f".{key if is_bare else json.dumps(key, ensure_ascii=False)}"

    return InputError(f"{name}: {''.join(map(spelt, keys))[1:]}: {cause}")
