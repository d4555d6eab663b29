"""Parquet files, read a few pages at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet

from graphdsl.support import files
from graphdsl.tables.table import CHUNK_BYTES, Column, Table

_MOST_ROWS = 1 << 14


class ParquetTable(Table):
    def __init__(self, name: str, stream: BinaryIO) -> None:
        self.name = name
        with self._parsing():
            self._file = pa.parquet.ParquetFile(stream, buffer_size=CHUNK_BYTES, pre_buffer=False)
            self.columns = self._file.schema_arrow.names

    def read(self, names: Sequence[str]) -> Iterator[tuple[int, dict[str, Column]]]:
        facts, done = self._file.metadata, 0
        with self._parsing():
            for index in range(facts.num_row_groups):
                group = facts.row_group(index)
                values = sum(group.column(i).num_values for i in range(group.num_columns))
                size = group.num_rows * CHUNK_BYTES // max(group.total_byte_size, values, 1)
                size = min(max(size, 1), _MOST_ROWS)
                for batch in self._file.iter_batches(size, [index], names, use_threads=False):
                    done += batch.num_rows
                    self.share_read = done / max(facts.num_rows, 1)
                    yield batch.num_rows, {name: _plain(batch[name]) for name in names}

    @contextmanager
    def _parsing(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            raise self.error(f"this is not a whole Parquet file: {files.reason(error)}") from None


def _plain(column: Column) -> Column:
    if isinstance(column, pa.FixedShapeTensorArray):
        return column.to_numpy_ndarray()
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
