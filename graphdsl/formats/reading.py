"""From a path to a Model."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import graphdsl.engine  # noqa: F401  (lets the registry ask TensorFlow about ops that it lacks)
from graphdsl import decode
from graphdsl.analysis import defaults
from graphdsl.diagnostics import DiagnosticError, file_origin, quoted, spec_error
from graphdsl.formats import kinds, meta_graph
from graphdsl.formats.messages import read_message
from graphdsl.ir.model import Model
from graphdsl.support import files

_SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")


def read_model(path: files.StrPath) -> Model:
    return read_with_meta_graph(path)[0]


def read_with_meta_graph(path: files.StrPath) -> tuple[Model, Any]:
    """Returns the model and its MetaGraphDef, which is None for a bare GraphDef."""
    given = Path(path)
    file = _saved_model_file(given) if given.is_dir() else given
    if kinds.is_spec(file) and file.is_file() and file.suffix not in (".pb", ".pbtxt"):
        hint = "give a GraphDef or a SavedModel folder"
        raise kinds.wrong_kind(file, "a spec or other text, not a graph", hint)
    message, origin = read_message(file), file_origin(path)
    kind, name, meta = message.DESCRIPTOR.name, file.stem, None
    folder = file.absolute().parent
    if kind == "SavedModel":
        meta, checkpoint = meta_graph.choose(message), folder / "variables" / "variables"
        if file.name in _SAVED_MODEL_FILES:
            name = (folder.parent if folder.name.isdecimal() else folder).resolve().name or name
    elif kind == "MetaGraphDef":
        meta, checkpoint = message, folder / file.stem
    try:
        graph = decode.from_proto(message if meta is None else meta.graph_def, origin)
        model = Model(graph, name, origin, init_is_known=meta is not None, kind=kind)
        model.is_imported = True
        if meta is not None:
            meta_graph.describe(model, meta, file.absolute(), checkpoint)
    except DiagnosticError as error:
        raise spec_error(error.code, error.message, error.hint, origin) from None
    if not model.signatures:
        model.lacks_signatures = meta is not None and meta.HasField("object_graph_def")
        model.inputs = defaults.default_inputs(graph)
        model.outputs = defaults.default_outputs(graph)
        if model.outputs:
            model.signatures = {"serving_default": model.signature(model.outputs)}
    return model, meta


def _saved_model_file(folder: Path) -> Path:
    """Returns the `saved_model.pb` of the folder, or else of its highest numbered version."""
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        message = f"cannot read the folder: {files.reason(error)}"
        raise spec_error("cannot-read", message, None, file_origin(folder)) from None
    versions = sorted((e for e in entries if e.name.isdecimal()), key=lambda e: -int(e.name))
    for place in (folder, *versions):
        for name in _SAVED_MODEL_FILES:
            if (place / name).is_file():
                return place / name
    graphs = [e for e in entries if e.suffix in (".pb", ".pbtxt", ".meta")]
    graphs = [e for e in graphs if e.name not in kinds.SIDE_FILES]
    graphs += [e for e in entries if any((e / name).is_file() for name in _SAVED_MODEL_FILES)]
    hint = f"did you mean {quoted(str(graphs[0]), 300)}?" if graphs else kinds.ACCEPTED
    if specs := [e for e in entries if e.suffix.lower() in (".yaml", ".yml")]:
        pattern = quoted(str(folder / f"*{specs[0].suffix}"), 300)
        hint = f"name the files, as in {pattern}" + (f". Or {hint}" if graphs else "")
        raise kinds.wrong_kind(folder, "a folder, not a spec, and it has no saved_model.pb", hint)
    is_checkpoint = any(entry.suffix == ".index" for entry in entries)
    holds = "a checkpoint's values" if is_checkpoint else "no saved_model.pb"
    raise kinds.wrong_kind(folder, f"a folder with {holds}, not a SavedModel", hint)
