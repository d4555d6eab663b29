"""The files of a TensorFlow checkpoint, and the prefix that each of its names stands for.

A V2 checkpoint `P` is `P.index` and `P.data-00000-of-00001`. A V1 checkpoint is the file `P`, or
shards such as `P-00000-of-00002`, whose prefix is the pattern `P-?????-of-00002`.
"""

from __future__ import annotations

import glob
import os
import re
from pathlib import Path

_STATE_FILE = "checkpoint"
_STATE_BYTES = 1 << 16
_LATEST = re.compile(rb'^model_checkpoint_path:\s*"((?:[^"\\\n]|\\.)*)"', re.MULTILINE)
_V2_ENDING = re.compile(r"\.(index|data-\d+-of-\d+)$")
_V1_SHARD = re.compile(r"-(?:\d{5}|\?{5})(-of-\d{5})$")
_STEP = re.compile(r"-(\d+)$")
# The last bytes of a sorted table, which a V1 checkpoint is.
_TABLE_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")


def checkpoint_files(prefix: Path) -> list[Path]:
    """Returns the files that there are of a checkpoint."""
    name = glob.escape(prefix.name)
    found = [*prefix.parent.glob(f"{name}.index"), *prefix.parent.glob(f"{name}.data-*")]
    return sorted(found or _v1_files(prefix))


def has_values(prefix: Path) -> bool:
    return os.path.isfile(f"{prefix}.index") or bool(_v1_files(prefix))  # noqa: PTH113


def find_checkpoint(path: Path) -> Path | None:
    """Returns the prefix of the checkpoint that a path names, or None if it names none.

    A folder, a `checkpoint` file or a prefix without its step stands for the latest.
    """
    if os.path.isdir(path):  # noqa: PTH112
        return _latest(path) or _exact(path / "variables" / "variables")
    if found := _exact(path):
        return found
    if path.name == _STATE_FILE and _named_by_state(path):
        return _latest(path.parent)
    if path.suffix == ".meta":
        return beside(path) if os.path.isfile(path) else None  # noqa: PTH113
    return None if os.path.lexists(path) else _latest(path.parent, path.name)


def beside(meta: Path) -> Path | None:
    """Returns a `.meta` file's checkpoint: that of its name, or the latest step under that name."""
    return _exact(meta.with_suffix("")) or _latest(meta.parent, meta.stem)


def meta_file(prefix: Path) -> Path | None:
    """Returns the graph of a checkpoint. A run may write it only once, and not at each step."""
    own = _V1_SHARD.sub("", prefix.name)
    stem = _STEP.sub("", own)
    others = prefix.parent.glob(f"{glob.escape(stem)}*.meta")
    others = (file for file in others if stem in (file.stem, _STEP.sub("", file.stem)))
    nearest = sorted(others, key=lambda f: (f.stem != own, abs(_step(f.stem) - _step(own)), f))
    return nearest[0] if nearest else None


def checkpoints_in(folder: Path) -> list[Path]:
    """Returns the prefixes of the checkpoints in a folder, in the order of their steps."""
    found = {_exact(file) for file in folder.glob("*") if file.is_file()}
    return sorted(filter(None, found), key=lambda prefix: (_step(prefix.name), prefix))


def _exact(path: Path) -> Path | None:
    """Returns the prefix, given that or one of the checkpoint's own files."""
    if not path.name:
        return None
    name = _V1_SHARD.sub(r"-?????\1", _V2_ENDING.sub("", path.name))
    if name and has_values(prefix := path.parent / name):
        is_other_file = name == path.name and path.is_file() and not _is_table(path)
        return None if is_other_file else prefix
    shards = path.parent.glob(f"{glob.escape(path.name)}-00000-of-?????")
    return None if os.path.lexists(path) else next(map(_exact, sorted(shards)), None)


def _latest(folder: Path, stem: str | None = None) -> Path | None:
    """Returns the checkpoint that the state file names, or else the last step of the only run."""
    found = [prefix for prefix in checkpoints_in(folder) if stem in (None, _run(prefix))]
    # Only the name counts: the state file holds the path of the machine that trained.
    named = _named_by_state(folder / _STATE_FILE)
    if named and (stated := _exact(folder / named)) in found:
        return stated
    return found[-1] if len({*map(_run, found)}) == 1 else None


def _named_by_state(file: Path) -> str | None:
    try:
        with file.open("rb") as stream:
            found = _LATEST.search(stream.read(_STATE_BYTES))
        text = found[1].decode("unicode_escape").encode("latin-1") if found else b""
    except (OSError, ValueError):
        return None
    return re.split(r"[/\\]", os.fsdecode(text))[-1] or None


def _run(prefix: Path) -> str:
    return _STEP.sub("", _V1_SHARD.sub("", prefix.name))


def _step(name: str) -> int:
    found = _STEP.search(_V1_SHARD.sub("", name))
    return int(found[1]) if found else -1


def _v1_files(prefix: Path) -> list[Path]:
    if shard := _V1_SHARD.search(prefix.name):
        pattern = f"{glob.escape(prefix.name[: shard.start()])}-?????{shard[1]}"
        return list(filter(_is_table, prefix.parent.glob(pattern)))
    return [prefix] if _is_table(prefix) else []


def _is_table(path: Path) -> bool:
    try:
        if not path.is_file():  # a pipe can be read only once
            return False
        with path.open("rb") as stream:
            stream.seek(-len(_TABLE_MAGIC), os.SEEK_END)
            return stream.read() == _TABLE_MAGIC
    except (OSError, ValueError):
        return False
