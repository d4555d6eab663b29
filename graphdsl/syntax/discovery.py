"""Telling specs from other YAML files, and finding them in a folder."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from graphdsl.diagnostics import Diagnostic, SpecError, closest, file_origin, spec_error
from graphdsl.ir import dtypes
from graphdsl.schema.spec import Spec
from graphdsl.support import checkpoints, files, limits
from graphdsl.support.project import Project
from graphdsl.syntax.tree import Item, read_tree

SUFFIXES = (".yaml", ".yml", ".json")
_GRAPH_SECTIONS = ("nodes", "subgraphs")
_MAY_BE_SPEC = re.compile(r"(?:graphdsl|nodes?|subgraphs|constants|variables|inputs?)[\"']? *:")
_SAVED_MODELS = ("saved_model.pb", "saved_model.pbtxt")
_HEAD = 1 << 18
_NOT_THE_USERS = ("node_modules", "site-packages", "__pycache__")


def looks_like_spec(text: str) -> bool:
    """True for a spec, however wrong; False for a workflow, a schema or some tool's settings."""
    if not _MAY_BE_SPEC.search(text, 0, _HEAD):
        return False
    root = read_tree(text[:_HEAD])[0]
    keys, known = root.pairs or {}, Spec.model_fields
    if (root["graphdsl"].text or "").isdecimal():
        return True
    meant = {key: key if key in known else closest(key, known) for key in list(keys)[:100]}
    for key, section in meant.items():
        entries = [value for _, value in (root[key].pairs or {}).values()]
        if section == "nodes" and any(e["op"].text or e["use"].text for e in entries):
            return True
        if section in ("inputs", "variables") and any(map(_is_typed, entries)):
            return True
    is_whole = all(meant.values())
    return is_whole and any(root[key].pairs for key in keys if meant.get(key) in _GRAPH_SECTIONS)


def _is_typed(entry: Item) -> bool:
    name, bracket, _ = (entry.text or entry["dtype"].text or "").partition("[")
    is_ours = bool(bracket) or any(map(str.isdigit, name))  # others have `string` and `bool` too
    return (is_ours and dtypes.parse(name) is not None) or bool(
        entry["shape"].items and entry["init"].text
    )


def needs_caller(spec: Item) -> bool:
    """True if the spec can only be a subgraph: a caller must give it a param or an input's type."""
    params = spec["params"].entries()
    for _, entry in spec["inputs"].entries().values():
        written = entry.text or entry["dtype"].text or "$"
        dims = "".join(dim.text or "" for dim in entry["shape"].items or ())
        is_open = written[0] == "[" or (
            written[0] == "$" and re.split(r"\W", written)[1] not in params
        )
        if (is_open and written[:2] != "$(") or "..." in written + dims or entry["optional"].text:
            return True
    return any(value.is_null for _, value in params.values())


def subgraph_files(spec: Item, folder: Path) -> set[Path]:
    """Returns the real paths of the specs that this one names, without opening them."""
    found, pending, seen = set(), [spec], {spec}
    while pending:
        for _, entry in pending.pop()["subgraphs"].entries().values():
            if entry.text and "\0" not in entry.text:
                found.add(files.real(folder / entry.text))
            elif entry not in seen:
                seen.add(entry)
                pending.append(entry)
    return found


def walk(folder: Path) -> Iterator[Path]:
    """Yields the files under a folder, less hidden ones and installed packages."""
    for place, folders, names in os.walk(folder):
        if "pyvenv.cfg" in names and Path(place) != folder:
            folders.clear()
            continue
        folders[:] = sorted(
            name for name in folders if name[0] != "." and name not in _NOT_THE_USERS
        )
        yield from (Path(place, name) for name in sorted(names) if name[0] != ".")


def read_text(path: Path, project: Project) -> str | None:
    """Returns the text of a YAML or JSON file of the project, or None for anything else."""
    if path.suffix.lower() in SUFFIXES and files.exists(path) and project.holds(path):
        with suppress(SpecError):
            return files.decode(files.read_bytes(path, limits.FILE_BYTES), "replace")
    return None


def check_folder(
    folder: Path, check: Callable[[Path], list[Diagnostic]]
) -> list[Diagnostic] | None:
    """Checks each spec under a folder. Returns None for a folder that holds a model instead."""
    if any((folder / name).is_file() for name in _SAVED_MODELS):
        return None
    if paths := _specs_to_check(folder):
        return list(dict.fromkeys(found for path in paths for found in check(path)))
    if checkpoints.find_checkpoint(folder) or any(p.name in _SAVED_MODELS for p in walk(folder)):
        return None
    hint = f"a spec ends in {', '.join(SUFFIXES)}, and has sections such as inputs and nodes"
    message = "there is no spec in this folder"
    return spec_error("wrong-kind-of-file", message, hint, file_origin(folder)).diagnostics


def _specs_to_check(folder: Path) -> list[Path]:
    """Returns the specs under a folder. One that needs a caller is checked through its callers."""
    project, trees = Project.around(folder), {}
    for path in walk(folder):
        if (text := read_text(path, project)) and looks_like_spec(text):
            trees[path] = read_tree(text[:_HEAD])[0]
    named = {path: subgraph_files(tree, path.parent) for path, tree in trees.items()}
    used = set().union(*(found - {files.real(path)} for path, found in named.items()))
    whole = [p for p, tree in trees.items() if files.real(p) not in used or not needs_caller(tree)]
    return whole or list(trees)
