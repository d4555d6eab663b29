"""Parsing a file into a GraphDef, a MetaGraphDef or a SavedModel, whichever it holds."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from graphdsl.diagnostics import Origin, SpecError, file_origin, spec_error
from graphdsl.diagnostics.rendering import Span
from graphdsl.formats import kinds
from graphdsl.proto import pool
from graphdsl.support import files, limits

_ONNX_GRAPH_FIELD = 7


def read_message(path: Path) -> Any:
    data = files.read_bytes(path, limits.GRAPH_BYTES)
    if kinds.is_text(data) and (name := kinds.text_message(data)):
        return _from_text(pool.message(name)(), files.decode(data, "replace"), path)
    # The binary form does not name its type, and one message often parses as another.
    for name in ("GraphDef", "SavedModel", "MetaGraphDef"):
        try:
            message = pool.message(name).FromString(data)
        except DecodeError:
            continue
        if _is_plausible(message):
            return message
    raise _unreadable(data, path)


def _is_plausible(message: Any) -> bool:
    kind = message.DESCRIPTOR.name
    if kind == "SavedModel":
        return bool(message.meta_graphs) and all(map(_is_plausible, message.meta_graphs))
    if kind == "MetaGraphDef":
        return bool(message.HasField("graph_def")) and _is_plausible(message.graph_def)
    names = [node.op for node in message.node[:8]]
    names += [function.signature.name for function in message.library.function[:8]]
    if not names:
        return bool(message.versions.producer)
    return all(name and name.isprintable() for name in names)


class _Position(NamedTuple):
    span: Span

    def locate(self, path: object, key: bool) -> Span:
        return self.span


def _from_text(message: Any, text: str, path: Path) -> Any:
    from google.protobuf import text_format

    try:
        # Merge, unlike Parse, lets a field be written twice, as TensorFlow's own reader does.
        return text_format.Merge(text, message)
    except RecursionError:
        raise spec_error("limit", "the text is nested too deep", None, file_origin(path)) from None
    except text_format.ParseError as error:
        line, column = error.GetLine() or 0, error.GetColumn() or 0
        shown = text.split("\n")[line - 1].rstrip("\r") if line else ""
        reason = re.sub(r"(?s)^\d+:\d+ : ('.*': )?", "", str(error))[:200].rstrip(".")
        problem = f"this text {message.DESCRIPTOR.name} cannot be read: "
        problem += reason[:1].lower() + reason[1:]
        hint = "the file may have been cut off" if text.count("{") > text.count("}") else None
        origin = Origin(_Position(Span(str(path), line, column, 1, shown)))
        raise spec_error("invalid-graph", problem, hint, origin) from None


def _unreadable(data: bytes, path: Path) -> SpecError:
    try:
        found: Any = UnknownFieldSet(Empty.FromString(data))
        fields = {field.field_number: field.wire_type for field in found}
    except DecodeError:
        fields = {}
    if side_file := _side_file(data, fields, path):
        hint = "give the SavedModel's folder, or the saved_model.pb in it"
        return kinds.wrong_kind(path, kinds.SIDE_FILES[side_file], hint)
    if data[:1] == b"\x08" and _ONNX_GRAPH_FIELD in fields:
        return kinds.wrong_kind(path, "an ONNX model", kinds.CONVERTED)
    if fields or kinds.is_text(data):
        return kinds.wrong_kind(path, "not a TensorFlow graph", kinds.ACCEPTED)
    message = "the file is cut off or damaged, or is not a TensorFlow graph"
    hint = "get it again, and copy it as bytes: with cp, Copy-Item or curl -o, never with `>`"
    return spec_error("invalid-graph", message, hint, file_origin(path))


def _side_file(data: bytes, fields: dict[int, int], path: Path) -> str | None:
    # A fingerprint begins with several hashes, where ONNX has one number and then text.
    if all(fields.get(number) == 0 for number in (1, 2, 3)):
        return "fingerprint.pb"
    if b'root"' in data[:32] and b"_tf_keras_" in data[:64]:
        return "keras_metadata.pb"
    return path.name if path.name in kinds.SIDE_FILES else None
