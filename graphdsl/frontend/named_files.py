"""The files that a spec names: those of its project, and those that the user has offered."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from graphdsl.schema.base import Part
from graphdsl.support import guard
from graphdsl.support.project import Project


class NamedFiles:
    def __init__(self) -> None:
        self._offered: set[Path] = set()
        self._passed: set[tuple[Project | None, Path]] = set()

    def find(self, name: str, folder: Path, project: Project | None) -> Path:
        """Returns the file's path. Raises if it lies outside the project, and was not offered."""
        path = folder / name
        if (project, path) not in self._passed:
            if project is not None:
                project.including(self._offered).require(path, name)
            guard.note_read(path)
            self._passed.add((project, path))
        return path

    def offer(self, value: Any, folder: Path) -> None:
        """Notes the paths in a param's value that comes from the command line or from Python."""
        if isinstance(value, Part):
            self.offer([getattr(value, key, None) for key in ("file", "asset")], folder)
        elif isinstance(value, list | dict):
            for item in value.values() if isinstance(value, dict) else value:
                self.offer(item, folder)
        elif isinstance(value, str) and value.strip("/") and os.path.exists(folder / value):  # noqa: PTH110
            self._offered.add(folder / value)
