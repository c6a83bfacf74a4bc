"""Random access to a column of a large row group, decoded one run of pages at a time."""

from bisect import bisect_left, bisect_right
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from mrql.runtime.columnar.batch import DeferredColumn
from mrql.runtime.filesystem.files import File, translate_read_errors
from mrql.runtime.formats.parquet.metadata import ColumnChunks
from mrql.runtime.formats.parquet.pages import ColumnLayout, StoredColumn, require_valid_page
from mrql.runtime.kernels import parquet
from mrql.runtime.kernels.copying import PADDING_BYTES

_HEADER_READ_SIZES = (1 << 10, 1 << 24)  # Tried in order: statistics can make a header long.


class _PageIndex(NamedTuple):
    """The start offsets of each data page, and the end offsets. The dictionary page precedes."""

    file_offsets: list[int]
    row_offsets: list[int]
    decoded_offsets: list[int]  # In decompressed bytes.


class PagedColumn:
    def __init__(
        self, file: File, chunk: ColumnChunks, layout: ColumnLayout, row_count: int, run_rows: int
    ) -> None:
        self._file, self._chunk, self._layout, self._run_rows = file, chunk, layout, run_rows
        self._start = int(chunk.starts[0])
        self._pages = _build_page_index(
            file, self._start, self._start + int(chunk.sizes[0]), row_count
        )
        self._loaded_rows = range(0)

    def slice_rows(self, start: int, stop: int) -> DeferredColumn:
        if not (start in self._loaded_rows and stop <= self._loaded_rows.stop):
            self._load_pages(start, max(stop, start + self._run_rows))
        return self._column.slice_rows(
            start - self._loaded_rows.start, stop - self._loaded_rows.start
        )

    def _load_pages(self, start: int, stop: int) -> None:
        file_offsets, row_offsets, decoded_offsets = self._pages
        first, last = (
            bisect_right(row_offsets, start) - 1,
            min(bisect_left(row_offsets, stop), len(row_offsets) - 1),
        )
        self._loaded_rows = range(row_offsets[first], row_offsets[last])
        starts = np.array([self._start, file_offsets[first]])
        stops = np.array([file_offsets[0], file_offsets[last]])
        decoded_sizes = np.array(
            [decoded_offsets[0], decoded_offsets[last] - decoded_offsets[first]]
        )
        run = ColumnChunks(starts, stops - starts, decoded_sizes, *self._chunk[3:])
        self._column = StoredColumn(
            self._file, run, self._layout, np.array([0, len(self._loaded_rows)])
        )


@lru_cache(256)
def _build_page_index(file: File, position: int, end: int, row_count: int) -> _PageIndex:
    pages = _PageIndex([position], [0], [0])
    fields = np.empty(parquet.HEADER_FIELDS**2, np.int64)
    with translate_read_errors(file.name):
        while pages.row_offsets[-1] < row_count:
            for read_size in _HEADER_READ_SIZES:
                data = np.frombuffer(
                    file.read(position, read_size) + bytes(PADDING_BYTES), np.uint8
                )
                stored_size, decoded_size, page_rows = parquet.measure_page(
                    data, len(data) - PADDING_BYTES, fields
                )
                if stored_size > 0:
                    break
            require_valid_page(stored_size > 0 and (position := position + stored_size) <= end)
            if page_rows >= 0 or len(pages.row_offsets) > 1:
                for offsets in pages:
                    offsets.append(offsets[-1])
            pages.file_offsets[-1] = position
            pages.row_offsets[-1] += max(page_rows, 0)
            pages.decoded_offsets[-1] += decoded_size
        require_valid_page(pages.row_offsets[-1] == row_count)
    return pages
