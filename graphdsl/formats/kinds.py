"""What kind of file this is, from its first bytes."""

from __future__ import annotations

import re
from pathlib import Path

from graphdsl.diagnostics import SpecError, file_origin, spec_error
from graphdsl.support import checkpoints, files

_HEAD_BYTES = 1 << 16
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0e-\x1f]")
_FIRST_PROTO_TAGS = b"\x08\x0a\x12\x18\x22\x2a"

# `versions: {producer: 3}` opens a spec as well as a text GraphDef, so what follows it decides.
_PREAMBLE = re.compile(r"(?:\s+|#[^\n]*|versions:\s*\{[^{}]*\}|version:\s*\d+)*+")
_TEXT_MESSAGES = {
    "GraphDef": re.compile(
        r"(?:node|library|versions|debug_info)\s*[{<]"
        r"|node:\s*\[?\s*[{<]\s*name\s*:\s*[\"']|library:\s*[{<]"
    ),
    "SavedModel": re.compile(r"saved_model_schema_version\s*:|meta_graphs\s*:?\s*[{<]"),
    "MetaGraphDef": re.compile(r"(?:meta_info_def|graph_def)\s*:?\s*[{<]"),
}

ACCEPTED = "give a spec, a GraphDef (.pb or .pbtxt) or a SavedModel folder"
CONVERTED = "give the model that it was converted from"
_FETCH = "fetch the real file with `git lfs pull`"
_DOWNLOAD = "download the raw file rather than the page that shows it"
_WEIGHTS = "give the model itself, and pass these values with --weights"
_UNPACK = "unpack it, and give the graph or the SavedModel folder inside"
_KERAS = 'load it in Keras and write a SavedModel with model.export("folder")'
CHECKPOINT = "a TensorFlow checkpoint, which holds values and no graph"
_CHECKPOINT = CHECKPOINT, "its other files are missing: copy the whole folder"
# What lies beside a saved_model.pb, and is easily taken for it.
SIDE_FILES = {
    "fingerprint.pb": "a SavedModel's fingerprint, which holds no graph",
    "keras_metadata.pb": "a SavedModel's notes for Keras, which hold no graph",
}
NOT_DOWNLOADED = ("a Git LFS pointer, not the model that it stands for", "a web page, not a model")
ARRAYS = (
    "a file of NumPy arrays, with no graph",
    "a safetensors file, which holds values and no graph",
)
HDF5, KERAS = "an HDF5 file, such as a Keras .h5 model", "a Keras archive"
TORCH, PICKLE = "a PyTorch model", "a pickle, which is never read"
_FOREIGN = [
    (rb"version https://git-lfs\.", NOT_DOWNLOADED[0], _FETCH),
    (rb"(?i)\s*<(!doctype html|html|\?xml)", NOT_DOWNLOADED[1], _DOWNLOAD),
    (rb"....TFL3", "a TensorFlow Lite model", CONVERTED),
    (rb"\x89HDF\r\n", HDF5, _KERAS),
    (rb"PK\x03\x04.{26}(metadata|config)\.json", KERAS, _KERAS),
    (rb"PK\x03\x04.{26}[ -~]*data\.pkl", TORCH, ACCEPTED),
    (rb"PK\x03\x04.{26}[ -~]*\.npy|\x93NUMPY", ARRAYS[0], _WEIGHTS),
    (rb'....\x00{4}\{"', ARRAYS[1], _WEIGHTS),
    (rb"PK\x03\x04", "a zip archive", _UNPACK),
    (rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|.{257}ustar[\x00 ]", "an archive", _UNPACK),
    (rb"\x80[\x02-\x05]", PICKLE, ACCEPTED),
    (rb"GGUF", "a GGUF model", ACCEPTED),
    (rb"model_checkpoint_path:", *_CHECKPOINT),
    (rb'\s*\{.{0,2000}"(modelTopology|weightsManifest)"\s*:', "a TensorFlow.js model", CONVERTED),
]


def is_spec(path: files.StrPath) -> bool:
    """True for a spec, and False for what `read_model` takes. Raises SpecError for the rest."""
    path = Path(path)
    if files.is_unsaved(path):
        return True
    if path.suffix != ".meta" and checkpoints.find_checkpoint(path):
        return False
    try:
        if not path.is_file():
            # A pipe can be read only once, and the reader of specs reports a missing file.
            return not path.is_dir()
        with path.open("rb") as stream:
            head = stream.read(_HEAD_BYTES)
    except OSError:
        return True
    if (foreign := _foreign(head))[0]:
        raise wrong_kind(path, *foreign)
    if re.search(r"\.(index|data-\d+-of-\d+)$", path.name) and not is_text(head):
        raise wrong_kind(path, *_CHECKPOINT)
    if not head and path.suffix == ".pb":
        raise wrong_kind(path, "an empty file", "its download or its export may have failed")
    has_spec_suffix = path.suffix.lower() in (".yaml", ".yml", ".json")
    if is_text(head):
        return text_message(head) is None
    # A stray control character in a spec is best reported with its line.
    return head[0] not in _FIRST_PROTO_TAGS and has_spec_suffix


def foreign_kind(path: Path) -> tuple[str, str]:
    """Returns what a file is, if that is no model of ours, and what to do. Otherwise, no words."""
    try:
        if path.is_file():  # a pipe can be read only once
            with path.open("rb") as stream:
                return _foreign(stream.read(_HEAD_BYTES))
    except OSError:
        pass
    return "", ""


def _foreign(head: bytes) -> tuple[str, str]:
    found = ((kind, hint) for pattern, kind, hint in _FOREIGN if re.match(pattern, head, re.DOTALL))
    return next(found, ("", ""))


def is_text(data: bytes) -> bool:
    return not _CONTROL.search(files.decode(data[:_HEAD_BYTES], "replace"))


def text_message(data: bytes) -> str | None:
    """Returns the name of the protocol buffer message of which this is the text form, if any."""
    text = files.decode(data[:_HEAD_BYTES], "replace")
    preamble = _PREAMBLE.match(text)
    start = preamble.end() if preamble else 0
    return next((name for name, form in _TEXT_MESSAGES.items() if form.match(text, start)), None)


def wrong_kind(path: Path, kind: str, hint: str) -> SpecError:
    return spec_error("wrong-kind-of-file", f"this is {kind}", hint, file_origin(path))
