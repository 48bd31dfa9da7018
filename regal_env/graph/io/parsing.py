"""The parsing of CostGraphDef files, with errors that identify other kinds of file."""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf import empty_pb2, text_format
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from regal_env.core.errors import InputError, did_you_mean, prefix_errors
from regal_env.graph.graph import check_ops_in
from regal_env.graph.io.schema import CostGraphDef, field_names

READABLE_FORMATS = (
    "The readable formats are CostGraphDef (.pb or .pbtxt), node-link JSON (.json) and ONNX "
    "(.onnx), as well as dnn-partitioning's JSON"
)
_GRAPH_DEF = "a TensorFlow GraphDef, which has no costs or sizes"
_RUN_METADATA = "a TensorFlow RunMetadata: save its cost_graph field alone"
_SAVED_MODEL = "a TensorFlow SavedModel"
_META_GRAPH = "a TensorFlow MetaGraphDef"
_ONNX = "an ONNX model, which is read from a binary file whose name ends in .onnx"
_KIND_BY_FIELD_NAME = {
    "op": _GRAPH_DEF,
    "cost_graph": _RUN_METADATA,
    "step_stats": _RUN_METADATA,
    "saved_model_schema_version": _SAVED_MODEL,
    "meta_info_def": _META_GRAPH,
    "ir_version": _ONNX,
}
_CONTROL_CHARACTER = re.compile(rb"[\x00-\x08\x0e-\x19\x1b-\x1f]")
_JSON_START = re.compile(rb"(\xef\xbb\xbf)?\s*[{\[]")
# The start of a node in the text format, and in the binary format (a tag and a length).
_TEXT_NODE = re.compile(rb"node\s*+:?\s*+[{<]")
_BINARY_NODE = re.compile(rb"\n([\x80-\xff]{0,4}[\x00-\x7f])")
_VARINT, _LENGTH_DELIMITED = 0, 2
_Fields = dict[tuple[int, int], list[Any]]


def parse_message(path: Path, content: bytes) -> Any:
    """Parse a CostGraphDef, telling the text and binary formats apart by the file's content."""
    is_binary = _is_binary(path, content)
    with prefix_errors(path):
        check_ops_in(_binary_nodes(content) if is_binary else _TEXT_NODE.finditer(content))
    try:
        return (_parse_binary if is_binary else _parse_text)(path, content)
    except InputError as error:
        if not is_binary and _TEXT_NODE.search(content):
            raise  # The file is a text CostGraphDef, but has a syntax error.
        raise InputError(f"{error}\n{READABLE_FORMATS}") from None


def _binary_nodes(content: bytes) -> Iterator[int]:
    """Yield each node's end offset, so that the nodes can be counted before they are parsed."""
    end = 0
    while head := _BINARY_NODE.match(content, end):
        length = 0
        for byte in reversed(head[1]):
            length = length << 7 | byte & 0x7F
        yield (end := head.end() + length)


def is_json(path: Path, content: bytes) -> bool:
    """Return whether a file's content starts like JSON and isn't a binary CostGraphDef."""
    # A binary message begins with a line feed and a length, which may be the code of a bracket.
    return bool(_JSON_START.match(content)) and not _is_binary(path, content)


def _is_binary(path: Path, content: bytes) -> bool:
    # Every binary node but the first has an id, whose tag is a control character.
    has_control_character = bool(_CONTROL_CHARACTER.search(content))
    return has_control_character or (".pb" in path.suffixes and b"{" not in content)


def _parse_text(path: Path, content: bytes) -> Any:
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: this isn't UTF-8 text; save the file as UTF-8") from None
    try:
        # Unknown fields are rejected, or else a misspelt cost would silently become zero.
        return text_format.Parse(text, CostGraphDef())
    except text_format.ParseError as error:
        lines = text.split("\n")
        line = error.GetLine() or len(lines)
        place = f"{line}:{error.GetColumn()}" if error.GetColumn() else line
        raise InputError(f"{path}:{place}: {_explain(str(error), lines[line - 1])}") from None


def _explain(report: str, line: str) -> str:
    """Reword the text parser's error, without its position or its possibly long quoted line."""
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
    if kind := _identify_other_message(content):
        raise InputError(f"{path}: not a CostGraphDef; it seems to be {kind}")
    try:
        message: Any = CostGraphDef.FromString(content)
    except DecodeError:
        raise InputError(
            f"{path}: neither a binary CostGraphDef nor UTF-8 text. It may be cut short, "
            "another kind of file, or text in another encoding, such as UTF-16"
        ) from None
    # Unknown fields alone prove nothing: a later TensorFlow may add some.
    if not any(node.id for node in message.node) and (
        len(UnknownFieldSet(message))
        or any(len(UnknownFieldSet(node)) or not node.name.isprintable() for node in message.node)
    ):
        raise InputError(f"{path}: not a CostGraphDef; it seems to be another kind of protobuf")
    return message


def _identify_other_message(content: bytes) -> str | None:
    """Describe a binary message that is commonly mistaken for a CostGraphDef, or return None."""
    fields = _wire_fields(content)
    if (1, _VARINT) in fields:
        return _ONNX if (7, _LENGTH_DELIMITED) in fields else _SAVED_MODEL
    if _is_graph_def(fields):
        return _GRAPH_DEF
    for second in fields.get((2, _LENGTH_DELIMITED), []):
        # In a CostGraphDef this field starts with a float, but a nested graph starts with a node.
        if second.startswith(b"\n"):
            return _META_GRAPH if _is_graph_def(_wire_fields(second)) else _RUN_METADATA
    return None


def _is_graph_def(fields: _Fields) -> bool:
    """Return whether a binary message looks like a GraphDef rather than a CostGraphDef.

    In field 3, a GraphDef's nodes have strings (inputs) instead of an integer id. In field 5, they
    have attributes, which start with a string, instead of outputs, which start with a size.
    """
    for node in map(_wire_fields, fields.get((1, _LENGTH_DELIMITED), [])[:20]):
        attributes = node.get((5, _LENGTH_DELIMITED), [])
        if (3, _LENGTH_DELIMITED) in node or any(each.startswith(b"\n") for each in attributes):
            return True
    return False


def _wire_fields(content: bytes) -> _Fields:
    """Return a message's values by field number and wire type, or `{}` if it doesn't parse."""
    try:
        message = empty_pb2.Empty.FromString(content)
    except DecodeError:
        return {}
    fields: _Fields = {}
    unknown: Any = UnknownFieldSet(message)
    for field in unknown:
        fields.setdefault((field.field_number, field.wire_type), []).append(field.data)
    return fields
