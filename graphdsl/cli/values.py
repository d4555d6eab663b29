"""Tensors on the command line: reading feeds, making them up, and printing results."""

from __future__ import annotations

import base64
import json
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from graphdsl.diagnostics import (
    DiagnosticError,
    RunError,
    SpecError,
    counted,
    file_origin,
    listed,
    quoted,
    run_error,
)
from graphdsl.diagnostics.rendering import printable
from graphdsl.formats import array_files
from graphdsl.ir import dtypes
from graphdsl.ir.graph import Array, show_dims
from graphdsl.ir.model import Input, Model
from graphdsl.runtime import running
from graphdsl.schema import scalars, tensors
from graphdsl.schema.base import plain_lists
from graphdsl.schema.scalars import DiagnosticErrors, mistakes_in
from graphdsl.support import files, limits
from graphdsl.syntax.reader import read_value

_MADE_UP_SIZE = 2
_MOST_PRINTED = 200
# Such a name is of a file even where none exists, as when the command runs in another folder.
_MEDIA_SUFFIXES = (".jpg", ".jpeg", ".png", ".gif", ".bmp", ".webp", ".wav", ".txt")


def read_feeds(model: Model, written: Mapping[str, str], file: Path | None) -> dict[str, Any]:
    try:
        feeds = {} if file is None else array_files.read_arrays(file)
    except DiagnosticError as mistake:
        raise run_error(mistake.code, mistake.message, mistake.hint, file_origin(file)) from None
    for name, text in written.items():
        item = running.find_input(model, name)
        try:
            feeds[name] = _read_feed(name, text, item)
        except (DiagnosticError, DiagnosticErrors, SpecError) as error:
            causes = error.diagnostics if isinstance(error, SpecError) else mistakes_in(error)
            message = f"cannot feed {quoted(name)}: {causes[0].message}"
            if causes[0].code == "cannot-read" and isinstance(error, SpecError):
                message += f" ({error.diagnostics[0].file})"
            raise run_error("invalid-feed", message, causes[0].hint) from None
    return feeds


def _read_feed(name: str, text: str, item: Input) -> Any:
    is_text = item.dtype is dtypes.STRING
    if text.startswith("@") and is_text:
        content = files.read_bytes(text[1:], limits.GRAPH_BYTES)
        return np.array(content, object).reshape([1] * len(item.dims or ()))
    if text.lower().endswith(array_files.SUFFIXES):
        return array_files.read_array(Path(text), name, or_only=True)
    if is_text and not text.lstrip().startswith(("[", '"', "'")):
        return np.array(text, object).reshape([1] * len(item.dims or ()))
    value = scalars.read_data(tensors.by_kind(read_value(text), item.dtype.kind))
    if isinstance(value, str) and not is_text:
        if Path(text).is_file():
            return array_files.read_array(Path(text), name, or_only=True)
        hint = "write a value as in [1, 2], or name a file: " + ", ".join(array_files.SUFFIXES)
        raise scalars.wrong(f"{item.dtype} values", value, hint)
    if is_text and _names_files(value):
        return np.array([files.read_bytes(each[1:], limits.GRAPH_BYTES) for each in value], object)
    return value


def _names_files(value: Any) -> bool:
    """True for a list such as `["@a.jpg", "@b.jpg"]`, but not for one such as `["@alice"]`."""
    is_marked = isinstance(value, list) and all(str(each).startswith("@") for each in value)
    return is_marked and any(
        os.path.isfile(each[1:]) or each.lower().endswith(_MEDIA_SUFFIXES)  # noqa: PTH113
        for each in value
    )


def random_feeds(
    model: Model, fetches: Sequence[str] | None, given: Mapping[str, Any]
) -> dict[str, Array]:
    """Makes up feeds, alike on every run. Integers are 0 or 1, to suit most indices and labels."""
    wanted, targets = running.find_fetches(model, fetches)
    fed = {running.find_input(model, name): value for name, value in given.items()}
    sizes: dict[int | str | None, int] = {}  # of the named dimensions
    for item, value in fed.items():
        actual = np.shape(np.asarray(value, object) if isinstance(value, list) else value)
        pairs = zip(item.dims or (), actual, strict=False)
        sizes |= {dim: size for dim, size in pairs if isinstance(dim, str)}
    needed = model.inputs_for([*(tensor.node for tensor in wanted.values()), *targets])
    generator, feeds = np.random.default_rng(0), {}
    for name, item in sorted(needed.items()):
        if item in fed or item.optional or item.dtype.kind == "handle":
            continue
        shape = [d if isinstance(d, int) else sizes.get(d, _MADE_UP_SIZE) for d in item.dims or ()]
        if item.dtype.kind in ("float", "complex"):
            feeds[name] = generator.random(shape).astype(item.dtype.numpy)
        elif item.dtype is dtypes.STRING:
            feeds[name] = np.asarray(generator.choice(["one", "two", "three"], shape))
        else:
            feeds[name] = generator.integers(0, 2, shape).astype(item.dtype.numpy)
    return feeds


@contextmanager
def blaming(made_up: Collection[str]) -> Iterator[None]:
    """Adds to a kernel's failure that these inputs were made up, which may well be the cause."""
    try:
        yield
    except RunError as error:
        hint = f"--random made up {listed(list(map(quoted, made_up)))}, which may be the cause: "
        hint += "give a real value with --feed"
        blamed = [d for d in error.diagnostics if made_up and d.code == "run-failed" and not d.hint]
        raise RunError(
            replace(d, hint=hint) if d in blamed else d for d in error.diagnostics
        ) from None


def deliver(results: Mapping[str, Array], out: Path | None, is_json: bool) -> None:
    """Saves the results of one call, or prints them. JSON is printed in either case."""
    if out is not None:
        from graphdsl.tables.npz_writer import write_results

        write_results(out, results)
    if is_json:
        print(as_json(results))
    elif out is None:
        print(as_text(results), end="")


def as_json(results: Mapping[str, Array]) -> str:
    def encode(value: bytes | complex) -> Any:
        if isinstance(value, complex):
            return [value.real, value.imag]
        try:
            return value.decode()
        except UnicodeDecodeError:
            return {"b64": base64.b64encode(value).decode()}

    return json.dumps({name: plain_lists(array) for name, array in results.items()}, default=encode)


def as_text(results: Mapping[str, Array]) -> str:
    def text(item: bytes) -> str:
        return printable(quoted(item.decode(errors="backslashreplace"), 200))

    formatter: Any = {"object": text}
    blocks = []
    for name, array in results.items():
        head = f"{printable(name)}: {dtypes.from_numpy(array.dtype)}{show_dims(array.shape)}"
        if array.dtype == object and not array.ndim:
            body = text(array.item())
        else:
            body = np.array2string(
                array, 100, separator=", ", threshold=_MOST_PRINTED, formatter=formatter
            )
        if array.size > _MOST_PRINTED and not array.dtype.hasobject:
            head += _non_numbers(array)
        blocks.append(f"{head} = {body}\n" if "\n" not in body else f"{head} =\n{body}\n")
    return "".join(blocks)


def _non_numbers(array: Array) -> str:
    """Returns the counts of NaNs and infinities, which the `...` of a large array could hide."""
    nans, infinities = (int(np.count_nonzero(test(array))) for test in (np.isnan, np.isinf))
    found = [counted(nans, "NaN")] if nans else []
    found += [counted(infinities, "infinite value")] if infinities else []
    return f", with {' and '.join(found)}" if found else ""
