"""What an op and its fields mean, from the docstrings in the installed TensorFlow's own files.

The files are read as text, since importing them takes seconds.
"""

from __future__ import annotations

import importlib.util
import inspect
import re
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

# The generator opens each field's text with its type and default, which we show in our own way.
_TYPE = re.compile(
    r"\s*(?:An? (?:`[^`]*`|[^.`\n]|\n)*\.(?=\s|$))?"
    r"(?:\s+(?:Must\s+be\s+one|(?:Must\s+have|Has)\s+the\s+same\s+type|Defaults\s+to)"
    r"(?:`[^`]*`|[^.`])*\.)*"
)


class Meaning(NamedTuple):
    summary: str
    details: str  # Markdown
    fields: dict[str, str]
    outputs: dict[str, str]


@lru_cache(maxsize=256)
def meaning_of(op: str) -> Meaning:
    """Returns what TensorFlow says, which is nothing for a custom or an internal op."""
    try:
        text = _docstring(op)
    except (OSError, UnicodeError):
        text = ""
    text, _, returns = text.rpartition("\nReturns:\n") if "\nReturns:\n" in text else (text, "", "")
    text, _, args = text.rpartition("\nArgs:\n") if "\nArgs:\n" in text else (text, "", "")
    summary, _, details = text.strip().partition("\n\n")
    summary = "" if summary.startswith("TODO") else " ".join(summary.split())
    return Meaning(summary, details.strip("\n"), _items(args), _items(returns))


def _items(section: str) -> dict[str, str]:
    found = {}
    for name, text in re.findall(r"(?ms)^  (\w+):(.*?)(?=^  \w+:|\Z)", section):
        if own := inspect.cleandoc(_TYPE.sub("", text, count=1)).strip():
            found[name] = own
    return found


def _docstring(op: str) -> str:
    folder, modules = _wrappers()
    if op not in modules:
        return ""
    source = (folder / f"{modules[op].replace('.', '/')}.py").read_text(encoding="utf-8")
    end = source.find(f"\n{op} = tf_export(")
    start = source.rfind("\ndef ", 0, max(end, 0))
    found = re.compile(r'r"""(.*?)"""', re.DOTALL).search(source, max(start, 0), max(end, 0))
    return inspect.cleandoc(found[1]) if found else ""


@cache
def _wrappers() -> tuple[Path, dict[str, str]]:
    """Returns TensorFlow's folder, and the module in it that wraps each op of `tf.raw_ops`."""
    spec = importlib.util.find_spec("tensorflow")
    if not spec or not spec.origin:
        return Path(), {}
    folder = Path(spec.origin).parent
    index = (folder / "_api/v2/raw_ops/__init__.py").read_text(encoding="utf-8")
    imports = re.findall(r"(?m)^from tensorflow\.([\w.]+) import (\w+)", index)
    return folder, {op: module for module, op in imports}
