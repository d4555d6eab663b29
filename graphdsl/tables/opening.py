"""Opening what `--data` names as a table. Arrow is imported only for a file that needs it."""

from __future__ import annotations

import os
import sys
import zipfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from graphdsl.diagnostics import DiagnosticError, file_origin, quoted, run_error, suggest
from graphdsl.formats import array_files
from graphdsl.ir import dtypes
from graphdsl.ir.model import Input
from graphdsl.support import guard
from graphdsl.support.files import StrPath
from graphdsl.tables.in_memory import FILE_COLUMN, ArrayTable, FileTable
from graphdsl.tables.json_rows import JsonTable
from graphdsl.tables.npz_reader import open_npz
from graphdsl.tables.table import Table, as_text, reading

Data = StrPath | Mapping[str, Any]

STANDARD_INPUT = "-"
_SUFFIXES_HINT = "a table is .csv, .tsv, .jsonl, .json, .parquet or .npz"


@contextmanager
def open_table(data: Data, inputs: Mapping[str, Input], wanted: Collection[str]) -> Iterator[Table]:
    """Opens a table for these inputs. `wanted` are the columns that might be asked for."""
    with ExitStack() as cleanup:
        if not isinstance(data, str | os.PathLike):
            if not hasattr(data, "keys"):  # a DataFrame has them, but is no Mapping
                raise TypeError(f"data is a path or a mapping, not {type(data).__name__}")
            table: Table = ArrayTable("", {str(key): data[key] for key in data}, inputs)
        elif isinstance(data, str) and _is_pattern(data, inputs):
            name, _, pattern = data.partition("=")
            table = _files(name, pattern, inputs)
        else:
            name = "standard input" if data == STANDARD_INPUT else os.fspath(data)
            with reading(name):
                table = _open_file(data, name, inputs, wanted, cleanup)
        yield table


def _is_pattern(data: str, inputs: Mapping[str, Input]) -> bool:
    name, equals, pattern = data.partition("=")
    return bool(equals) and (name in inputs or "*" in pattern) and not os.path.exists(data)  # noqa: PTH110


def _files(name: str, pattern: str, inputs: Mapping[str, Input]) -> Table:
    texts = [key for key, item in inputs.items() if item.dtype is dtypes.STRING]
    if name not in texts:
        message = f"there is no string input called {quoted(name)} to take the files' bytes"
        hint = suggest(name, texts, "string inputs") or "decode them in the model, with DecodeImage"
        raise run_error("invalid-data", message, hint, file_origin(pattern))
    if name == FILE_COLUMN:
        message = f"the column {quoted(name)} holds each path, so it cannot hold the bytes too"
        raise run_error("invalid-data", message, "rename the input", file_origin(pattern))
    return FileTable(name, pattern)


def _open_file(
    data: StrPath,
    name: str,
    inputs: Mapping[str, Input],
    wanted: Collection[str],
    cleanup: ExitStack,
) -> Table:
    if data == STANDARD_INPUT:
        guard.note_read("/dev/stdin")  # it may have been redirected from a file
        stream = cleanup.enter_context(os.fdopen(sys.stdin.fileno(), "rb", closefd=False))
        return JsonTable(name, as_text(stream), wanted)
    path, suffix = Path(data), Path(data).suffix.lower()
    if path.is_dir() or ("*" in name and not path.exists()):
        text = next((key for key, item in inputs.items() if item.dtype is dtypes.STRING), "INPUT")
        hint = f"for a row for each file, say which input takes them: --data '{text}={name}'"
        raise run_error("invalid-data", "a table is one file", hint, file_origin(name))
    guard.note_read(path)
    stream = cleanup.enter_context(path.open("rb"))
    if suffix in (".csv", ".tsv"):
        from graphdsl.tables.delimited import DelimitedTable

        return DelimitedTable(name, as_text(stream))
    if suffix == ".parquet":
        from graphdsl.tables.parquet import ParquetTable

        return ParquetTable(name, stream)
    if suffix in (".jsonl", ".ndjson", ".json"):
        table = JsonTable(name, as_text(stream), wanted)
        arrays = table.only_object() if suffix == ".json" else None
        is_columns = arrays and any(isinstance(value, list) for value in arrays.values())
        return ArrayTable(name, arrays, inputs) if arrays and is_columns else table
    if suffix in array_files.SUFFIXES:
        try:
            is_npz = suffix == ".npz" and zipfile.is_zipfile(path)
            arrays = open_npz(path, cleanup) if is_npz else array_files.read_arrays(path)
            return ArrayTable(name, arrays, inputs)
        except DiagnosticError as error:
            raise run_error(error.code, error.message, error.hint, file_origin(name)) from None
    with suppress(DiagnosticError):  # NumPy's files are known by their content
        if suffix != ".xlsx":
            return ArrayTable(name, array_files.read_arrays(path), inputs)
    message = f"a file that ends in {quoted(suffix)} is not read as a table"
    raise run_error("invalid-file", message, _SUFFIXES_HINT, file_origin(name))
