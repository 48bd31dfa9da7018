"""From a file's bytes to a CostGraphDef message, or to an error that says what the file is."""

import gzip
import io
import re
import zlib
from pathlib import Path
from typing import Any

from google.protobuf import empty_pb2, text_format
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from regal_env.core.errors import InputError, did_you_mean
from regal_env.graph.schema import CostGraphDef, field_names

_GRAPH_DEF = "a TensorFlow GraphDef, which has no costs or sizes"
_RUN_METADATA = "a TensorFlow RunMetadata: save its cost_graph field alone"
_SAVED_MODEL = "a TensorFlow SavedModel"
_ONNX = "an ONNX model"
_KIND_BY_FIELD_NAME = {
    "op": _GRAPH_DEF,
    "cost_graph": _RUN_METADATA,
    "step_stats": _RUN_METADATA,
    "saved_model_schema_version": _SAVED_MODEL,
    "ir_version": _ONNX,
}
_CONTROL_CHARACTER = re.compile(rb"[\x00-\x08\x0e-\x19\x1b-\x1f]")
_VARINT, _LENGTH_DELIMITED = 0, 2


def read_message(path: Path) -> Any:
    """The message in a file. Compression and encoding go by content, so any name will do."""
    content = path.read_bytes()
    if content.startswith(b"\x1f\x8b"):
        try:
            content = gzip.decompress(content)
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"{path}: the gzip data are damaged: {error}") from None
    # Every binary node but the first has an id, whose tag is a control character.
    if _CONTROL_CHARACTER.search(content) or (".pb" in path.suffixes and b"{" not in content):
        return _parse_binary(path, content)
    return _parse_text(path, content)


def _parse_text(path: Path, content: bytes) -> Any:
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: this isn't UTF-8 text; save the file as UTF-8") from None
    if text.lstrip().startswith(("{", "[")):
        raise InputError(f"{path}: not a CostGraphDef; it seems to be JSON")
    try:
        # Strictly: were unknown fields allowed, a misspelt cost would silently become zero.
        return text_format.Parse(text, CostGraphDef())
    except text_format.ParseError as error:
        lines = text.split("\n")
        line = error.GetLine() or len(lines)
        place = f"{line}:{error.GetColumn()}" if error.GetColumn() else line
        raise InputError(f"{path}:{place}: {_cause(str(error), lines[line - 1])}") from None


def _cause(report: str, line: str) -> str:
    """The parser's report, less its position and its quotation of a line of any length."""
    cause = re.sub(r"^\d+:\d+ : ", "", report).replace(f"'{line}': ", "", 1)
    unknown = re.fullmatch(r'Message type "(\w+)" has no field named "(.{0,80})"\.', cause)
    if not unknown:
        return f"syntax error: {cause[:200]}"
    message, name = unknown.groups()
    if name in _KIND_BY_FIELD_NAME:
        return (
            f"not a CostGraphDef; by its field {name!r} it seems to be {_KIND_BY_FIELD_NAME[name]}"
        )
    return f"{message} has no field {name!r}.{did_you_mean(name, field_names(message))}"


def _parse_binary(path: Path, content: bytes) -> Any:
    # Protobuf's wire format names no type, so other messages often parse, as nonsense.
    kind = _other_kind(content)
    if kind:
        raise InputError(f"{path}: not a CostGraphDef; it seems to be {kind}")
    try:
        return CostGraphDef.FromString(content)
    except DecodeError:
        raise InputError(
            f"{path}: neither a binary CostGraphDef nor UTF-8 text. It may be cut short, "
            "another kind of file, or text in another encoding, such as UTF-16"
        ) from None


def _other_kind(content: bytes) -> str | None:
    """What a binary message seems to be, if its fields aren't a CostGraphDef's."""
    fields = _wire_fields(content)
    if (1, _VARINT) in fields:
        return _ONNX if (7, _LENGTH_DELIMITED) in fields else _SAVED_MODEL
    # A GraphDef's node has text in field 3, its inputs, where ours has its id. Its attributes are
    # in field 5 and begin with text, where our outputs begin with a size.
    for node in fields.get((1, _LENGTH_DELIMITED), [])[:20]:
        node_fields = _wire_fields(node)
        outputs = node_fields.get((5, _LENGTH_DELIMITED), [])
        if (3, _LENGTH_DELIMITED) in node_fields or any(o.startswith(b"\n") for o in outputs):
            return _GRAPH_DEF
    # Field 2 holds a RunMetadata's cost graph, whose first field is a node and not our float.
    if any(cost.startswith(b"\n") for cost in fields.get((2, _LENGTH_DELIMITED), [])):
        return _RUN_METADATA
    if fields and (1, _LENGTH_DELIMITED) not in fields:
        return "another kind of protobuf message"
    if (4, _LENGTH_DELIMITED) in fields:  # Its versions, which even the barest has.
        return _GRAPH_DEF
    return None


def _wire_fields(content: bytes) -> dict[tuple[int, int], list[Any]]:
    """A message's values by field number and wire type; none if it isn't a message."""
    try:
        message = empty_pb2.Empty.FromString(content)
    except DecodeError:
        return {}
    fields: dict[tuple[int, int], list[Any]] = {}
    unknown: Any = UnknownFieldSet(message)
    for field in unknown:
        fields.setdefault((field.field_number, field.wire_type), []).append(field.data)
    return fields
