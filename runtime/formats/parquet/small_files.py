"""A fast path for many small Parquet files, where footer parsing would dominate the run time.

A file whose footer has the same prefix and suffix as that of a `schema_file` has the same schema.
It is never pruned or split, so only the task that reads it parses its footer.
"""

import io
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from mrql.planner.settings import MB, Settings
from mrql.planner.types import Field
from mrql.runtime.filesystem.files import File, translate_read_errors
from mrql.runtime.formats.parquet import thrift
from mrql.runtime.formats.parquet.metadata import compute_leaf_ranges, open_reader
from mrql.runtime.sources.file_source import Chunk, format_file_label
from mrql.runtime.sources.schemas import ColumnMapping
from mrql.runtime.sources.sizing import BATCH_BYTES

_FILE_COUNT_THRESHOLD = 64
_MAX_FILE_BYTES = MB // 8
_MAX_FILE_ROWS = 1 << 15
_TAIL_BYTES = 1 << 14
_MAX_SCHEMAS = 16
_SCHEMA, _ROW_GROUPS = 2, 4  # Footer field IDs. Only num_rows lies between them.


class SmallFile(NamedTuple):
    schema_file: File
    row_count: int


def find_small_files(files: Sequence[File]) -> dict[File, SmallFile]:
    small_files: dict[File, SmallFile] = {}
    schemas: list[tuple[bytes, bytes, File]] = []
    for file in files if len(files) > _FILE_COUNT_THRESHOLD else ():
        if len(schemas) > _MAX_SCHEMAS:
            break
        if file.size > _MAX_FILE_BYTES or not (footer := _read_footer_bytes(file)):
            continue
        try:
            for prefix, suffix, schema_file in schemas:
                if footer.startswith(prefix) and footer.endswith(suffix):
                    _, (_, zigzag_rows) = next(
                        thrift.read_fields(io.BytesIO(footer[len(prefix) :]))
                    )
                    if zigzag_rows // 2 <= _MAX_FILE_ROWS:
                        small_files[file] = SmallFile(schema_file, zigzag_rows // 2)
                    break
            else:
                source = io.BytesIO(footer)
                field_ends = {field: source.tell() for field, _ in thrift.read_fields(source)}
                schemas.append(
                    (footer[: field_ends[_SCHEMA]], footer[field_ends[_ROW_GROUPS] :], file)
                )
        except LookupError, TypeError, OverflowError, RecursionError, StopIteration:
            continue  # pyarrow reports the error when it parses the footer.
    return small_files


def read_small_files(
    files: Sequence[File], file_fields: Sequence[Field], mapping: ColumnMapping, settings: Settings
) -> Iterator[Chunk]:
    """Read `files`, concatenating their tables before the type conversion."""
    leaves = [
        leaf
        for position in mapping.positions
        for leaf in compute_leaf_ranges(file_fields)[position]
    ]
    tables: list[pa.Table] = []
    start = row_count = byte_count = 0
    for stop, file in enumerate(files, 1):
        with translate_read_errors(file.name):
            reader = open_reader(pa.BufferReader(file.read(0, file.size)))
            tables.append(reader.read_all(leaves, use_threads=False))
        row_count, byte_count = (
            row_count + tables[-1].num_rows,
            byte_count + tables[-1].get_total_buffer_size(),
        )
        if stop == len(files) or row_count >= _MAX_FILE_ROWS or byte_count >= BATCH_BYTES // 4:
            columns = pa.concat_tables(tables).combine_chunks().columns if leaves else []
            row_counts = [table.num_rows for table in tables]
            converted = mapping.convert_columns(
                columns, row_count, format_file_label(files[start:stop]), settings
            )
            yield Chunk(converted, files[start:stop], row_counts)
            tables, start, row_count, byte_count = [], stop, 0, 0


def _read_footer_bytes(file: File) -> bytes:
    """Return b"" if the footer is missing or does not fit in `_TAIL_BYTES`."""
    tail = file.read(max(file.size - _TAIL_BYTES, 0), _TAIL_BYTES)
    size = int.from_bytes(tail[-8:-4], "little")
    return tail[-8 - size : -8] if tail.endswith(b"PAR1") and size + 8 <= len(tail) else b""
