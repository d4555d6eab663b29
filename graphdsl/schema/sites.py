"""Finding the line of a Python program that created a part of a spec."""

from __future__ import annotations

import linecache
import sys
import sysconfig
from functools import lru_cache
from pathlib import Path as FilePath
from types import CodeType
from typing import Any, NamedTuple

from graphdsl.diagnostics import Path, excerpt_of, follow_step
from graphdsl.diagnostics.rendering import Span

_PACKAGE = str(FilePath(__file__).parent.parent / "_")[:-1]
_LIBRARIES = (_PACKAGE, "<frozen", *{sysconfig.get_path(name) for name in ("stdlib", "purelib")})
_MOST_CALLERS = 4


class CallSite(NamedTuple):
    code: CodeType
    instruction: int
    callers: tuple[tuple[CodeType, int], ...] = ()

    def locate(self, path: Path, key: bool) -> Span:
        """Returns the span of the call, or of the argument at `path` if it is written there."""
        file = self.code.co_filename
        line, end_line, start, end = list(self.code.co_positions())[self.instruction // 2]
        line, start = line or self.code.co_firstlineno, start or 0
        call = _calls(file, "".join(linecache.getlines(file))).get((end_line, end))
        if call is not None:
            found = _follow(call, path, key)
            line, end_line = found.lineno, found.end_lineno
            start, end = found.col_offset, found.end_col_offset
            value, excerpt = getattr(found, "value", None), excerpt_of(path, key)
            if excerpt and isinstance(value, str) and end_line == line:
                written = linecache.getline(file, line).encode()[start:end]
                if written[1:-1] == value.encode(errors="replace"):  # it has no escape or prefix
                    ends = (excerpt.start, excerpt.end)
                    start, end = (start + 1 + len(value[:index].encode()) for index in ends)
        text = linecache.getline(file, line).rstrip("\r\n")
        encoded = text.encode()  # Python counts columns in bytes
        before, marked = encoded[:start], encoded[start : end if end_line == line else None]
        column = len(before.decode(errors="ignore")) + 1 if text else start + 1
        callers = tuple(CallSite(*caller).locate((), False) for caller in self.callers)
        return Span(file, line, column, len(marked.decode(errors="ignore")), text, callers)


def call_site() -> CallSite:
    """Returns the innermost call from outside graphdsl, with the program's own calls round it."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    callers: list[tuple[CodeType, int]] = []
    outer = frame.f_back
    while outer and len(callers) < _MOST_CALLERS:
        if outer.f_code.co_filename.startswith(_LIBRARIES):
            break
        callers.append((outer.f_code, outer.f_lasti))
        outer = outer.f_back
    return CallSite(frame.f_code, frame.f_lasti, tuple(callers))


@lru_cache(maxsize=8)
def _calls(file: str, text: str) -> dict[tuple[int | None, int | None], Any]:
    """Returns the calls in a file, keyed by the line and column where each ends."""
    import ast

    try:
        nodes = ast.walk(ast.parse(text, file))
    except (SyntaxError, ValueError):
        return {}
    return {(n.end_lineno, n.end_col_offset): n for n in nodes if isinstance(n, ast.Call)}


def _follow(node: Any, path: Path, key: bool) -> Any:
    import ast

    name = None
    for step in path:
        children: dict[Any, tuple[Any, Any]] = {}
        if isinstance(node, ast.Call):
            children = {item.arg: (item, item.value) for item in node.keywords}
        elif isinstance(node, ast.Dict):
            pairs = zip(node.keys, node.values, strict=True)
            children = {k.value: (k, v) for k, v in pairs if isinstance(k, ast.Constant)}
        elif isinstance(node, ast.List | ast.Tuple):
            children = {index: (item, item) for index, item in enumerate(node.elts)}
        found = follow_step(children, step)
        if found is None:
            return node
        name, node = found
    return name if key and name is not None else node
