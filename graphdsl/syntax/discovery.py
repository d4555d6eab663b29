"""Telling specs from other YAML files, and finding them in a folder."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from graphdsl.diagnostics import Diagnostic, SpecError, closest, file_origin, spec_error
from graphdsl.ir import dtypes
from graphdsl.schema.spec import Spec
from graphdsl.support import checkpoints, files, limits
from graphdsl.support.project import Project
from graphdsl.syntax.document import Document
from graphdsl.syntax.tree import Item, parse_tree, read_tree

SUFFIXES = (".yaml", ".yml", ".json")
_GRAPH_SECTIONS = ("nodes", "subgraphs")
_MAY_BE_SPEC = re.compile(r"(?:graphdsl|nodes?|subgraphs|constants|variables|inputs?)[\"']? *:")
# The signs of a spec in text that cannot be parsed: a version, named nodes, or a typed entry.
_SECTION = r"""(?:(?<![^\r\n\ufeff])[ \t]?["']?|["']|\A\{)"""
_SIGNS = re.compile(
    rf"""{_SECTION}(?:graphdsl["']? *: *\d"""
    r"""|(?:nodes|subgraphs)["']? *:(?:\s|#.*+)*+(?:\{(?!\{)|[\w./"'-]+:)"""
    r"""|(?:inputs|variables|constants)["']? *:[\s\S]{0,400}?\b(?:b?float|u?int)\d\d?\b)"""
)
_FILE_NAME = re.compile(r"""(?<=: )["']?([^"':,{}\r\n]{1,300}\.(?:ya?ml|json))""", re.IGNORECASE)
_SAVED_MODELS = ("saved_model.pb", "saved_model.pbtxt")
_HEAD = 1 << 18
_NOT_THE_USERS = ("node_modules", "site-packages", "__pycache__")


def looks_like_spec(text: str) -> bool:
    """True for a spec, however wrong; False for a workflow, a schema or some tool's settings."""
    if not _MAY_BE_SPEC.search(text, 0, _HEAD):
        return False
    if _has_sections(read_tree(text[:_HEAD])[0]):
        return True
    return bool(_SIGNS.search(text, 0, _HEAD) and parse_tree(Document("", text, Path()))[1])


def _has_sections(root: Item) -> bool:
    keys, known = root.pairs or {}, Spec.model_fields
    if (root["graphdsl"].text or "").isdecimal():
        return True
    meant = {key: key if key in known else closest(key, known) for key in list(keys)[:100]}
    for key, section in meant.items():
        entries = [value for _, value in (root[key].pairs or {}).values()]
        if section in ("nodes", "outputs") and any(e["op"].text or e["use"].text for e in entries):
            return True
        if section in ("inputs", "variables", "constants") and any(map(_is_typed, entries)):
            return True
    filled = {meant.get(key) for key in keys if root[key].pairs}
    computes = any(entry["expr"].text for _, entry in root["outputs"].entries().values())
    has_results = computes or ("constants" in filled and "outputs" in keys)
    return all(meant.values()) and (has_results or not filled.isdisjoint(_GRAPH_SECTIONS))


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


def files_named_in(text: str, folder: Path) -> set[Path]:
    """Returns what may be the subgraph files of a spec that cannot be parsed."""
    return {files.real(folder / name) for name in _FILE_NAME.findall(text) if "\0" not in name}


def with_callers(path: Path, named: Mapping[Path, set[Path]]) -> list[Path]:
    """Returns the path, and then each spec that uses it, however remotely. All paths are real."""
    found = [path]
    for used in found:
        found += [other for other, paths in named.items() if used in paths and other not in found]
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
    project = Project.around(folder)
    given = _specs(project, folder)
    trees = {files.real(path): tree for path, tree in given.items()}
    named = {files.real(path): subgraph_files(tree, path.parent) for path, tree in given.items()}

    def whole_callers(path: Path) -> list[Path]:
        return [p for p in with_callers(path, named) if not needs_caller(trees[p])]

    parts = [path for path, tree in trees.items() if needs_caller(tree)]
    alone = [path for path in parts if not whole_callers(path)]
    for root in dict.fromkeys(project.roots) if alone else ():
        for path, tree in _specs(project, root, "subgraphs").items():
            trees.setdefault(files.real(path), tree)
            named.setdefault(files.real(path), subgraph_files(tree, path.parent))
    callers = {caller for path in alone for caller in whole_callers(path)}
    outside = [Path(os.path.relpath(p)) for p in sorted(callers - {*map(files.real, given)})]
    # One whose callers all lack a caller in turn is checked alone, unless they are in the folder.
    inside = set().union(*(named[files.real(path)] - {files.real(path)} for path in given))
    covered = {path for path in parts if path in inside or whole_callers(path)}
    return [p for p in given if files.real(p) not in covered] + outside or list(given)


def _specs(project: Project, folder: Path, having: str = "") -> dict[Path, Item]:
    texts = ((path, read_text(path, project)) for path in walk(folder))
    specs = ((p, text) for p, text in texts if text and having in text and looks_like_spec(text))
    return {path: read_tree(text[:_HEAD])[0] for path, text in specs}
