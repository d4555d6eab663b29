"""The folders whose files a spec or a model may name.

Hooks and CI check other people's specs, and people import other people's models. Neither should
put a private file into a message, a graph or an export.
"""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from graphdsl.diagnostics import DiagnosticError, quoted
from graphdsl.diagnostics.waivers import is_waived
from graphdsl.support.files import real as _real


class Project(NamedTuple):
    roots: tuple[Path, ...]  # with their links resolved
    description: str = "the project"

    @classmethod
    def around(cls, folder: Path, working: Path | None = None) -> Project:
        """Returns the git work tree that holds the folder, or else it and the working folder."""
        real = _real(folder)
        for place in (real, *real.parents):
            if (place / ".git").exists():
                return cls((place,), "the git work tree")
        return cls((real, _real(working or Path.cwd())), "the spec's folder and the working one")

    @classmethod
    def of_model(cls, file: Path) -> Project:
        """Returns a model's own folder. A cache may keep all its files as links into another."""
        return cls((_real(file.parent), _real(file).parent), "the model's folder")

    def including(self, paths: Iterable[Path]) -> Project:
        return self._replace(roots=(*self.roots, *map(_real, paths)))

    def holds(self, path: Path) -> bool:
        """True if the file, or all of a folder, lies inside. Git's own files hold credentials."""

        def links(real: Path) -> Iterable[Path]:
            parts = real.rglob("*") if self._has(real) else ()
            return (_real(part) for part in parts if part.is_symlink())

        pending, seen = [_real(path)], set[Path]()
        while pending:
            seen.add(real := pending.pop())
            pending += (target for target in links(real) if target not in seen)
        return all(map(self._has, seen))

    def _has(self, real: Path) -> bool:
        inside = (real.relative_to(root) for root in self.roots if real.is_relative_to(root))
        return any(".git" not in rest.parts for rest in inside)

    def require(self, path: Path, name: str) -> None:
        """Raises for a file outside, whether or not it exists. `name` is what was written."""
        if "\0" not in str(path) and not is_waived("outside-file") and not self.holds(path):
            how = "is a link to a file" if path.is_symlink() else "lies"
            message = f"{quoted(name, 300)} {how} outside {self.description}"
            hint = "copy the file in or, if you trust what names it, give --allow outside-file"
            raise DiagnosticError("outside-file", message, hint)
