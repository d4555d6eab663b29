"""From a path to a Model."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import graphdsl.engine  # noqa: F401  (lets the registry ask TensorFlow about ops that it lacks)
from graphdsl import decode, registry
from graphdsl.analysis import defaults
from graphdsl.diagnostics import DiagnosticError, Report, SpecError, file_origin, quoted, spec_error
from graphdsl.formats import kinds, meta_graph
from graphdsl.formats.leftovers import without_leftovers
from graphdsl.formats.messages import read_message
from graphdsl.ir.graph import Graph, Versions
from graphdsl.ir.model import Model
from graphdsl.support import checkpoints, files

_SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
_GRAPH_SUFFIXES = (".pb", ".pbtxt", ".meta")
_WEIGHTED_OPS = ("Conv2D", "DepthwiseConv2dNative", "MatMul", "BiasAdd", "FusedBatchNorm")
_OPENCV_LAYERS = ("PriorBox", "DetectionOutput", "Flatten")


def read_model(path: files.StrPath) -> Model:
    return read_with_meta_graph(path)[0]


def read_with_meta_graph(path: files.StrPath, report: Report | None = None) -> tuple[Model, Any]:
    """Returns the model and its MetaGraphDef, which is None for a bare GraphDef.

    A function that cannot be read is left out if no output needs it, and `report` is told.
    """
    unreadable: dict[str, DiagnosticError] = {}
    given = Path(path)
    file, checkpoint = _graph_file(given)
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
        meta = message
        checkpoint = (checkpoint or checkpoints.beside(file) or folder / file.stem).absolute()
    try:
        graph = decode.from_proto(message if meta is None else meta.graph_def, origin, unreadable)
        model = Model(graph, name, origin, init_is_known=meta is not None, kind=kind)
        model.is_imported = True
        if meta is None:
            _refuse_opencv(graph)
        else:
            assert checkpoint is not None
            meta_graph.describe(model, meta, file.absolute(), checkpoint)
    except DiagnosticError as error:
        raise spec_error(error.code, error.message, error.hint, origin) from None
    if not model.signatures:
        model.lacks_signatures = meta is not None and meta.HasField("object_graph_def")
        model.inputs = defaults.default_inputs(graph)
        model.outputs = defaults.default_outputs(graph)
        if model.outputs:
            model.signatures = {"serving_default": model.signature(model.outputs)}
    graph.versions = _loadable_versions(graph)
    if unreadable:
        first, rest = next(iter(unreadable.values())), without_leftovers(model, unreadable)
        if rest is None:
            raise spec_error(first.code, first.message, first.hint, origin)
        message = f"left out, since no output needs it: {first.message}"
        (report or Report()).warning("dropped", origin, message, first.hint)
        model = rest
    return model, meta


def _loadable_versions(graph: Graph) -> Versions:
    """Returns a version that has all of the graph's ops. Saving it again gave it a later one.

    TensorFlow keeps the kernels of the ops that it removes, for graphs of the versions before.
    """
    ops = {node.op for body in graph.bodies() for node in body.nodes.values()}
    found = filter(None, map(registry.find, ops - graph.functions.keys()))
    last = [op.removed_in - 1 for op in found if op.removed_in is not None]
    return graph.versions._replace(producer=min([graph.versions.producer, *last]))


def _refuse_opencv(graph: Graph) -> None:
    """Raises for the text graph that OpenCV's dnn module reads beside a frozen one."""
    nodes = graph.nodes.values()
    if graph.versions.producer or all(t.node in graph.nodes for n in nodes for t in n.inputs):
        return
    untyped = (node for node in nodes if node.op in _WEIGHTED_OPS and "T" not in node.attrs)
    if any(untyped) or any(node.op in _OPENCV_LAYERS for node in nodes):
        message = "this is a text graph for OpenCV's dnn module, which has no weights"
        raise DiagnosticError(
            "wrong-kind-of-file", message, "give the frozen .pb that goes with it"
        )


def _graph_file(given: Path) -> tuple[Path, Path | None]:
    """Returns the file that holds the graph, and the checkpoint if that is what was named."""
    if given.is_dir() and (file := _saved_model_file(given)):
        return file, None
    prefix = None if given.suffix == ".meta" else checkpoints.find_checkpoint(given)
    if prefix is None:
        if given.is_dir():
            raise _not_a_model(given)
        return given, None
    if prefix.name == "variables" and (file := _saved_model_file(prefix.absolute().parent.parent)):
        return file, None
    if file := checkpoints.meta_file(prefix):
        return file, prefix
    graphs = [e for e in sorted(prefix.parent.iterdir()) if e.suffix in _GRAPH_SUFFIXES]
    graph = quoted(str(graphs[0]), 300) if graphs else "its graph or spec"
    hint = f"there is no .meta file of its name. Give {graph}, with --weights {prefix}"
    raise kinds.wrong_kind(given, kinds.CHECKPOINT, hint)


def _entries(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError as error:
        message = f"cannot read the folder: {files.reason(error)}"
        raise spec_error("cannot-read", message, None, file_origin(folder)) from None


def _saved_model_file(folder: Path) -> Path | None:
    """Returns the `saved_model.pb` of the folder, or else of its highest numbered version."""
    numbered = (entry for entry in _entries(folder) if entry.name.isdecimal())
    versions = sorted(numbered, key=lambda entry: -int(entry.name))
    for place in (folder, *versions):
        for name in _SAVED_MODEL_FILES:
            if (place / name).is_file():
                return place / name
    return None


def _not_a_model(folder: Path) -> SpecError:
    entries = _entries(folder)
    graphs = [e for e in entries if e.suffix in _GRAPH_SUFFIXES]
    graphs = [e for e in graphs if e.name not in kinds.SIDE_FILES]
    graphs += [e for e in entries if any((e / name).is_file() for name in _SAVED_MODEL_FILES)]
    hint = f"did you mean {quoted(str(graphs[0]), 300)}?" if graphs else kinds.ACCEPTED
    if specs := [e for e in entries if e.suffix.lower() in (".yaml", ".yml")]:
        pattern = quoted(str(folder / f"*{specs[0].suffix}"), 300)
        hint = f"name the files, as in {pattern}" + (f". Or {hint}" if graphs else "")
        return kinds.wrong_kind(folder, "a folder, not a spec, and it has no saved_model.pb", hint)
    holds = "several checkpoints" if checkpoints.checkpoints_in(folder) else "no saved_model.pb"
    return kinds.wrong_kind(folder, f"a folder with {holds}, not a SavedModel", hint)
