"""The native decoder for flat Parquet columns with plain or dictionary-encoded pages.

Unlike pyarrow, which reads all other columns, it decodes a column on first access and copies only
the selected rows. Repetitive text stays dictionary-encoded.
"""

import zlib
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mrql.planner.types import MAX_INT64_PRECISION, Type
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.batch import DeferredColumn
from mrql.runtime.columnar.literals import get_dtype
from mrql.runtime.columnar.physical_types import TEXT, get_storage_type
from mrql.runtime.filesystem.files import File, translate_read_errors
from mrql.runtime.formats.parquet.metadata import ColumnChunks
from mrql.runtime.kernels import copying, parquet, utf8
from mrql.runtime.kernels.array_types import Bytes, Ints, Mask, Numbers
from mrql.runtime.kernels.copying import PADDING_BYTES
from mrql.runtime.kernels.parquet import (
    CHECKSUM,
    COMPRESSED,
    END,
    HEADER_FIELDS,
    LEVELS,
    NO_CHECKSUM,
    PADDING_ROWS,
    PAGE_COLUMNS,
    SIZE,
    SKIPPED,
    START,
)

_ENCODINGS = frozenset(["PLAIN", "PLAIN_DICTIONARY", "RLE_DICTIONARY", "RLE"])
# From pyarrow's codec names in column metadata to those of `pa.decompress`.
_CODECS = {n: n for n in ("UNCOMPRESSED", "SNAPPY", "ZSTD", "GZIP", "BROTLI")} | {"LZ4": "LZ4_RAW"}

_DTYPES = {"INT32": "<i4", "INT64": "<i8", "FLOAT": "<f4", "DOUBLE": "<f8"}
_LENGTH_BYTES = 4
_INITIAL_PAGE_CAPACITY = 64
# Text stays dictionary-encoded unless building the dictionary costs more than the selected rows.
_ENTRIES_PER_ROW, _BASE_ENTRIES = 8, 1024


class ColumnLayout(NamedTuple):
    """The physical encoding of a column, and the types that it decodes to."""

    stored_dtype: Any  # A dtype; None for text and big-endian numbers.
    width: int  # Bytes per value, or per length prefix of a string.
    optional: bool
    arrow_type: pa.DataType
    dtype: Any  # None for text.


def get_column_layout(column: Any, chunks: ColumnChunks, data_type: Type) -> ColumnLayout | None:
    """Return None if the native decoder does not support the column, so pyarrow must read it."""
    physical_type, logical_type = column.physical_type, column.logical_type
    if chunks.codec not in _CODECS or not chunks.encodings <= _ENCODINGS:
        return None
    if data_type.is_decimal:
        is_supported = data_type.precision <= MAX_INT64_PRECISION and physical_type != "BYTE_ARRAY"
    elif data_type.name.startswith("TIME"):
        is_supported = "timeUnit=microseconds" in str(logical_type)
    elif data_type.is_text or data_type.name == "BLOB":
        is_supported = physical_type == "BYTE_ARRAY"
    else:
        is_supported = physical_type in _DTYPES and (
            data_type.is_numeric or logical_type.type == "DATE"
        )
    if not is_supported:
        return None
    dtype = None if physical_type == "BYTE_ARRAY" else get_dtype(data_type)
    stored_dtype = np.dtype(_DTYPES[physical_type]) if physical_type in _DTYPES else None
    width = (
        _LENGTH_BYTES
        if dtype is None
        else column.length
        if stored_dtype is None
        else stored_dtype.itemsize
    )
    return ColumnLayout(
        stored_dtype, width, column.max_definition_level > 0, get_storage_type(data_type), dtype
    )


class _TextEntries:
    """Strings that remain in their pages. Only the selected ones are copied and validated."""

    def __init__(self, data: Bytes, pages: Ints, count: int, arrow_type: pa.DataType) -> None:
        self._data, self._arrow_type = data, arrow_type
        self._starts, self._offsets = np.empty(count, np.int64), np.empty(count + 1, np.int64)
        require_valid_page(parquet.find_strings(data, pages, self._starts, self._offsets))

    def __len__(self) -> int:
        return len(self._starts)

    @cached_property
    def all_entries(self) -> Array:
        return self.slice_entries(0, len(self), None)

    def slice_entries(self, start: int, stop: int, valid: Mask | None) -> Array:
        offsets = self._offsets[start : stop + 1]
        return self._build_array(self._starts[start:stop], offsets - offsets[0], valid)

    def take_entries(self, entry_indices: Numbers, valid: Mask | None) -> Array:
        unused, offsets = (
            np.empty(len(entry_indices), np.int64),
            np.empty(len(entry_indices) + 1, np.int64),
        )
        copying.find_spans(self._offsets, entry_indices, unused, offsets)
        if valid is not None:
            offsets = arrays.to_offsets(np.diff(offsets) * valid)
        return self._build_array(arrays.gather(self._starts, entry_indices), offsets, valid)

    def _build_array(self, starts: Ints, offsets: Ints, valid: Mask | None) -> Array:
        data = arrays.concat_spans(self._data, starts, offsets)
        if self._arrow_type == TEXT and not utf8.is_utf8(offsets, data):
            raise OSError("a string value is not valid UTF-8")
        return arrays.from_text_parts(offsets, data, valid, self._arrow_type)


class _DecodedColumn(NamedTuple):
    """Row i is `entries[codes[i]]`, or `entries[i]` without `codes`, or NULL without `entries`."""

    entries: Numbers | _TextEntries | None
    codes: Numbers | None
    valid: Mask | None


class StoredColumn:
    """One column of several row groups, whose lengths are `row_counts`."""

    def __init__(
        self, file: File, chunks: ColumnChunks, layout: ColumnLayout, row_counts: Ints
    ) -> None:
        self._file, self._chunks, self._layout = file, chunks, layout
        self._row_counts, self._row_count = row_counts, sum(row_counts.tolist())
        self._decoded_size = sum(chunks.decoded_sizes.tolist())
        self._decoded: _DecodedColumn | None = None

    def slice_rows(self, start: int, stop: int) -> DeferredColumn:
        return DeferredColumn(
            self._load_rows, range(start, stop), max(self._decoded_size // self._row_count, 4)
        )

    def _load_rows(self, span: range, indices: Ints | None, output_valid: Mask | None) -> Array:
        try:
            self._decoded = self._decoded or self._decode_pages()
            return self._take_rows(
                self._decoded, slice(span.start, span.stop), indices, output_valid
            )
        except pa.ArrowException, OSError:
            with translate_read_errors(self._file.name):  # Too slow to enter for every batch.
                raise

    def _take_rows(
        self, decoded: _DecodedColumn, part: slice, indices: Ints | None, output_valid: Mask | None
    ) -> Array:
        entries, codes, valid = decoded
        if entries is None:
            row_count = part.stop - part.start if indices is None else len(indices)
            return pa.nulls(row_count, self._layout.arrow_type)
        if valid is not None:
            valid = valid[part] if indices is None else arrays.gather(valid[part], indices)
            output_valid = valid if output_valid is None else valid & output_valid
        entry_indices: Numbers | None
        if codes is not None:
            entry_indices = codes[part] if indices is None else arrays.gather(codes[part], indices)
        else:
            entry_indices = indices + part.start if part.start and indices is not None else indices
        if not isinstance(entries, _TextEntries):
            numbers = (
                entries[part] if entry_indices is None else arrays.gather(entries, entry_indices)
            )
            return arrays.from_values(numbers, self._layout.arrow_type, output_valid)
        if entry_indices is None:
            return entries.slice_entries(part.start, part.stop, output_valid)
        is_repetitive = 2 * len(entries) <= min(
            self._row_count, _ENTRIES_PER_ROW * len(entry_indices) + _BASE_ENTRIES
        )
        if is_repetitive and self._layout.arrow_type == TEXT:
            return arrays.make_dictionary_array(entry_indices, entries.all_entries, output_valid)
        return entries.take_entries(entry_indices, output_valid)

    def _decode_pages(self) -> _DecodedColumn:
        data, pages = self._decompress_pages()
        value_count, valid = self._row_count, None
        if self._layout.optional:
            flags = np.empty(self._row_count + PADDING_ROWS, np.uint8)
            require_valid_page((value_count := parquet.read_levels(data, pages, flags)) >= 0)
            valid = (
                None if value_count == self._row_count else flags[: self._row_count].view(np.bool_)
            )
        if not value_count:
            return _DecodedColumn(None, None, None)
        entry_count, start, has_codes = parquet.count_entries(pages, self._layout.width)
        require_valid_page(entry_count > 0 and self._layout.width > 0)
        entries: Numbers | _TextEntries
        if self._layout.dtype is None:
            entries = _TextEntries(data, pages, entry_count, self._layout.arrow_type)
            has_codes |= valid is not None
        else:
            entries = self._decode_numbers(
                data, pages, entry_count, start, None if has_codes else valid
            )
        if not has_codes:
            return _DecodedColumn(entries, None, valid)
        codes = np.empty(value_count + PADDING_ROWS, np.int32)
        require_valid_page(parquet.read_codes(data, pages, codes))
        codes[value_count] = 0
        return _DecodedColumn(
            entries, codes[:value_count] if valid is None else _scatter_values(codes, valid), valid
        )

    def _decompress_pages(self) -> tuple[Bytes, Ints]:
        """Return the decompressed page data and the page table."""
        chunks = self._chunks
        sizes = chunks.sizes.tolist()
        sizes[-1] += (
            PADDING_BYTES  # The footer follows every chunk, so this read stays in the file.
        )
        data = np.frombuffer(self._file.read_spans(chunks.starts.tolist(), sizes), np.uint8)
        require_valid_page(len(data) == sum(sizes) and min(chunks.sizes.tolist()) >= 0)
        fields, page_count = (
            np.empty(HEADER_FIELDS**2, np.int64),
            _INITIAL_PAGE_CAPACITY + 2 * len(sizes),
        )
        while True:
            pages = np.empty((page_count, PAGE_COLUMNS), np.int64)
            page_count, size, has_checksums = parquet.list_pages(
                data, chunks.sizes, self._row_counts, self._layout.optional, fields, pages
            )
            require_valid_page(page_count > 0 and size <= self._decoded_size)
            if page_count <= len(pages):
                break
        pages = pages[:page_count]
        for page in pages.tolist() if has_checksums else ():
            if page[CHECKSUM] != NO_CHECKSUM:
                covered = data[page[START] - page[SKIPPED] : page[END]]
                require_valid_page(zlib.crc32(covered.data) == page[CHECKSUM] % 2**32)
        if chunks.codec == "UNCOMPRESSED":
            return data, pages
        target, is_snappy = np.empty(size + PADDING_BYTES, np.uint8), chunks.codec == "SNAPPY"
        source_pages = [] if is_snappy else pages.tolist()
        require_valid_page(parquet.decompress_pages(data, pages, is_snappy, target))
        for page, end in zip(source_pages, pages[:, END].tolist(), strict=False):
            if page[COMPRESSED]:
                size = page[SIZE] - page[LEVELS]
                compressed = data[page[START] + page[LEVELS] : page[END]]
                decompressed = _decompress_page(compressed, size, _CODECS[str(chunks.codec)])
                target[end - size : end] = np.frombuffer(decompressed, np.uint8)
        return target, pages

    def _decode_numbers(
        self, data: Bytes, pages: Ints, count: int, start: int, valid: Mask | None
    ) -> Numbers:
        stored_dtype, width, *_ = self._layout
        if start < 0:
            concatenated = np.empty(count * width + PADDING_BYTES, np.uint8)
            parquet.concatenate_entries(data, pages, width, concatenated)
            data, start = concatenated, 0
        if stored_dtype is None:
            numbers = np.empty(count + PADDING_ROWS, np.int64)[:count]
            parquet.read_big_endian(data[start:], width, numbers)
        else:
            numbers = data[start : start + count * width].view(stored_dtype)
        numbers = numbers if valid is None else _scatter_values(numbers, valid)
        return numbers.astype(self._layout.dtype, copy=not numbers.flags.aligned)


def _decompress_page(compressed: Bytes, size: int, codec: str) -> pa.Buffer:
    """Decompress to exactly `size` bytes.

    Except with ZSTD, `pa.decompress` accepts a shorter output and leaves the rest uninitialised.
    """
    if codec in ("GZIP", "BROTLI"):
        with pa.CompressedInputStream(pa.BufferReader(compressed.data), codec) as stream:
            page = stream.read_buffer(size + 1)
        require_valid_page(len(page) == size)
        return page
    if codec == "LZ4_RAW":  # It has no stream reader, so check that one byte fewer is too few.
        try:
            pa.decompress(compressed, size - 1, codec)
        except OSError:
            pass
        else:
            require_valid_page(False)
    return pa.decompress(compressed, size, codec)


def require_valid_page(condition: object) -> None:
    if not condition:
        raise OSError("one of its pages is corrupt")


def _scatter_values(values: Numbers, valid: Mask) -> Numbers:
    """Scatter `values` to the rows where `valid` is true. `values` must be followed by padding."""
    target = np.empty(len(valid) + PADDING_ROWS, values.dtype)
    bitmap, is_64_bit = np.packbits(valid, bitorder="little"), values.itemsize == 8
    parquet.scatter_values(values.view(np.int32), bitmap, is_64_bit, target.view(np.int32))
    return target[: len(valid)]
