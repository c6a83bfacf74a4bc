"""Encode batches as CSV or JSON text. Values are formatted by casting to VARCHAR or JSON."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from mrql.planner import types
from mrql.planner.settings import Settings
from mrql.planner.types import Field, deduplicate_names
from mrql.runtime.casts import cast_array
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.literals import to_array
from mrql.runtime.kernels.array_types import Bytes
from mrql.runtime.kernels.csv_writing import join_cells
from mrql.runtime.strings import text

# Column names that contain one of these are quoted, so that delimiter detection is not misled.
_COMMON_DELIMITERS = b",\t;|"


class CsvDialect(NamedTuple):
    delimiter: str = ","
    header: bool = True
    quote: str = '"'
    escape: str = '"'
    null: str = ""
    always_quoted: tuple[str, ...] = ()


class TextEncoder(Protocol):
    def encode_header(self) -> bytes: ...

    def encode(self, columns: Sequence[Array]) -> memoryview:
        """Encode the rows of `columns`, which are arrays of storage types."""

    def encode_footer(self) -> bytes: ...


def create_text_encoder(
    format: str, fields: Sequence[Field], settings: Settings, dialect: CsvDialect | None = None
) -> TextEncoder:
    """`format` is "csv", "tsv", "json" or "jsonl"."""
    if format in ("json", "jsonl"):
        return _JsonEncoder(fields, settings, as_array=format == "json")
    return _CsvEncoder(fields, settings, dialect or CsvDialect("\t" if format == "tsv" else ","))


class _CsvEncoder:
    def __init__(self, fields: Sequence[Field], settings: Settings, dialect: CsvDialect) -> None:
        self._fields, self._settings, self._dialect = fields, settings, dialect
        self._special_bytes = f"\r\n{dialect.quote}{dialect.delimiter}".encode()
        are_numbers_safe = dialect.delimiter.encode() in _COMMON_DELIMITERS and not dialect.null
        self._may_need_quotes = [
            not (are_numbers_safe and data_type.is_numeric) for _, data_type in fields
        ]

    def encode_header(self) -> bytes:
        if not self._dialect.header:
            return b""
        names = [to_array([name], types.VARCHAR) for name, _ in self._fields]
        return bytes(
            self._join_cells(names, [True] * len(names), self._special_bytes + _COMMON_DELIMITERS)
        )

    def encode(self, columns: Sequence[Array]) -> memoryview:
        cells = [
            arrays.decode_dictionary(cast_array(column, data_type, types.VARCHAR, self._settings))
            for column, (_, data_type) in zip(columns, self._fields, strict=True)
        ]
        return self._join_cells(cells, self._may_need_quotes, self._special_bytes)

    def encode_footer(self) -> bytes:
        return b""

    def _join_cells(
        self, columns: Sequence[Array], may_need_quotes: list[bool], special_bytes: bytes
    ) -> memoryview:
        dialect = self._dialect
        cells = pa.concat_arrays(columns)
        offsets, data = arrays.get_text_parts(cells)
        validity = arrays.get_validity(cells)
        delimiter, null = _to_byte_array(dialect.delimiter), _to_byte_array(dialect.null)
        out = np.empty(2 * len(data) + len(cells) * (2 + len(delimiter) + len(null)) + 8, np.uint8)
        size = join_cells(
            offsets,
            data,
            np.ones(len(cells), np.bool_) if validity is None else validity,
            np.array(may_need_quotes),
            np.array([name in dialect.always_quoted for name, _ in self._fields]),
            np.bincount(list(special_bytes), minlength=256) > 0,
            delimiter,
            null,
            ord(dialect.quote),
            ord(dialect.escape),
            out,
        )
        return out[:size].data


class _JsonEncoder:
    def __init__(self, fields: Sequence[Field], settings: Settings, as_array: bool) -> None:
        self._names = deduplicate_names(name for name, _ in fields)
        self._type = types.make_struct_type(
            zip(self._names, [data_type for _, data_type in fields], strict=True)
        )
        self._settings, self._as_array = settings, as_array
        self._has_rows = False

    def encode_header(self) -> bytes:
        return b"[" if self._as_array else b""

    def encode(self, columns: Sequence[Array]) -> memoryview:
        if not len(columns[0]):
            return memoryview(b"")
        rows = pa.StructArray.from_arrays(list(map(arrays.decode_dictionary, columns)), self._names)
        objects = arrays.decode_dictionary(cast_array(rows, self._type, types.JSON, self._settings))
        _, data = text.get_buffers(
            text.concatenate_rows([",\n\t", objects] if self._as_array else [objects, "\n"])
        )
        leading_comma = self._as_array and not self._has_rows
        self._has_rows = True
        return data[int(leading_comma) :].data

    def encode_footer(self) -> bytes:
        return b"\n]\n" if self._as_array else b""


def _to_byte_array(value: str) -> Bytes:
    return np.frombuffer(bytearray(value.encode()), np.uint8)
