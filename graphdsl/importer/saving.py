"""Writing an imported spec, with its large tensors and its assets beside it."""

from __future__ import annotations

import shutil
from pathlib import Path

from graphdsl.diagnostics import file_origin, spec_error
from graphdsl.formats import array_files
from graphdsl.importer.root import Imported
from graphdsl.ir.graph import Array
from graphdsl.ir.names import free_name
from graphdsl.schema.scalars import escaped
from graphdsl.schema.tensors import Tensor
from graphdsl.support import files
from graphdsl.syntax import writer


def save(imported: Imported, path: Path) -> list[Path]:
    """Writes the tensors, the assets and the spec, changed to name them. Returns the paths."""
    with files.together() as drafts:
        written = _save_tensors(imported, path.with_name(f"{path.stem}.tensors.npz"), drafts)
        written += _save_assets(imported, path.with_name(f"{path.stem}.assets"), drafts)
        text = writer.dump(imported.spec)
        with drafts.open(path, is_source=True) as stream:
            stream.write(text.encode())
    return [path, *written]


def _save_tensors(imported: Imported, path: Path, drafts: files.Drafts) -> list[Path]:
    arrays: dict[str, Array] = {}
    for stem, tensor, array in imported.large:
        key = free_name(stem, arrays)
        arrays[key] = array
        _change(tensor, value=None, file=escaped(path.name), key=escaped(key))
    if arrays:
        with drafts.open(path, is_source=True) as stream:
            array_files.dump_npz(stream, arrays)
    return [path] if arrays else []


def _save_assets(imported: Imported, folder: Path, drafts: files.Drafts) -> list[Path]:
    spec = imported.spec
    tensors = [*spec.constants.values(), *(getattr(n, "value", None) for n in spec.nodes.values())]
    names: dict[str, str] = {}
    for tensor in tensors:
        if isinstance(tensor, Tensor) and (source := tensor.asset) is not None:
            if source not in names:
                names[source] = free_name(Path(source).name, names.values())
                _copy(Path(source), folder / names[source], drafts)
            _change(tensor, asset=escaped(f"{folder.name}/{names[source]}"))
    return [folder] if names else []


def _copy(source: Path, target: Path, drafts: files.Drafts) -> None:
    try:
        with source.open("rb") as original, drafts.open(target, is_source=True) as stream:
            shutil.copyfileobj(original, stream)
    except OSError as error:
        message = f"cannot read the asset: {files.reason(error)}"
        raise spec_error("cannot-read", message, None, file_origin(source)) from None


def _change(tensor: Tensor, **fields: str | None) -> None:
    """Sets the fields all at once: one at a time, the tensor would have two sources or none."""
    tensor.__dict__.update(fields)
    tensor.model_fields_set.update(fields)
