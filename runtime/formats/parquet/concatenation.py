"""Concatenate Parquet files of one schema without decoding, so many tasks can write one file.

The pages are copied in order, followed by a footer that lists all row groups at their new offsets.
"""

import io
import os
from collections.abc import Sequence
from typing import BinaryIO

from mrql.planner.settings import MB
from mrql.runtime.formats.parquet import thrift
from mrql.runtime.formats.parquet.thrift import Struct

_MAGIC = b"PAR1"
# Thrift field IDs of FileMetaData, RowGroup, and ColumnChunk with its ColumnMetaData.
_NUM_ROWS, _ROW_GROUPS = 3, 4
_COLUMNS, _FILE_OFFSET, _ORDINAL = 1, 5, 7
_META_DATA, _PAGE_OFFSETS = 3, (9, 10, 11)


def concatenate_parquet_files(paths: Sequence[str]) -> None:
    """Append the other files to `paths[0]`, and delete them."""
    with open(paths[0], "r+b") as output:
        footer, end = _read_footer(output)
        output.seek(end)
        for path in paths[1:]:
            with open(path, "rb") as part:
                part_footer, end = _read_footer(part)
                for group in _get_list_items(part_footer, _ROW_GROUPS):
                    _shift_offsets(group, output.tell() - len(_MAGIC))
                    _get_list_items(footer, _ROW_GROUPS).append(group)
                footer[_NUM_ROWS][1] += part_footer[_NUM_ROWS][1]
                for start in range(part.seek(len(_MAGIC)), end, MB):
                    output.write(part.read(min(MB, end - start)))
            os.remove(path)
        encoded = bytearray()
        thrift.write_value(encoded, thrift.STRUCT, footer)
        output.write(encoded + len(encoded).to_bytes(4, "little") + _MAGIC)
        output.truncate()


def _read_footer(file: BinaryIO) -> tuple[Struct, int]:
    """Return the parsed footer and its file offset."""
    file.seek(-8, os.SEEK_END)
    size = int.from_bytes(file.read(4), "little")
    start = file.seek(-8 - size, os.SEEK_END)
    return thrift.read_value(io.BytesIO(file.read(size)), thrift.STRUCT), start


def _get_list_items(struct: Struct, field: int) -> list[Struct]:
    items: list[Struct] = struct[field][1][1]
    return items


def _shift_offsets(group: Struct, delta: int) -> None:
    group.pop(_ORDINAL, None)  # Only encryption needs it.
    column_metadata = [column[_META_DATA][1] for column in _get_list_items(group, _COLUMNS)]
    offsets = [struct.get(field) for struct in column_metadata for field in _PAGE_OFFSETS]
    for offset in filter(None, [*offsets, group.get(_FILE_OFFSET)]):
        offset[1] += 2 * delta
