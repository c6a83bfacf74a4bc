"""The Thrift compact protocol, which encodes the Parquet footer."""

import io
from collections.abc import Iterator
from typing import Any

_TRUE, _FALSE, _BYTE, _DOUBLE, _BINARY, _LIST, STRUCT = 1, 2, 3, 7, 8, 9, 12

# Maps a field ID to [type ID, value]. A list's value is (item type ID, items).
# Integers stay zigzag-encoded: a non-negative n is stored as 2 * n.
type Struct = dict[int, list[Any]]


def read_value(source: io.BytesIO, type_id: int) -> Any:
    if type_id == STRUCT:
        return dict(read_fields(source))
    if type_id == _LIST:
        count, type_id = divmod(source.read(1)[0], 16)
        count = _read_varint(source) if count == 15 else count
        return type_id, [read_value(source, type_id) for _ in range(count)]
    if type_id <= _BYTE or type_id == _DOUBLE:
        return source.read(8 if type_id == _DOUBLE else 1)
    return source.read(_read_varint(source)) if type_id == _BINARY else _read_varint(source)


def read_fields(source: io.BytesIO) -> Iterator[tuple[int, list[Any]]]:
    field_id = 0
    while header := source.read(1)[0]:
        field_id = field_id + (header >> 4) if header >> 4 else _read_varint(source) // 2
        type_id = header & 15
        yield (
            field_id,
            [type_id, None if type_id in (_TRUE, _FALSE) else read_value(source, type_id)],
        )


def _read_varint(source: io.BytesIO) -> int:
    number = shift = 0
    while (byte := source.read(1)[0]) > 127:
        number, shift = number | (byte & 127) << shift, shift + 7
    return number | byte << shift


def write_value(out: bytearray, type_id: int, value: Any) -> None:
    if type_id == STRUCT:
        last_field_id = 0
        for field_id, (type_id, member) in value.items():
            if 0 < field_id - last_field_id <= 15:
                out.append((field_id - last_field_id) << 4 | type_id)
            else:
                out.append(type_id)
                _write_varint(out, 2 * field_id)
            if member is not None:
                write_value(out, type_id, member)
            last_field_id = field_id
        out.append(0)
    elif type_id == _LIST:
        type_id, items = value
        out.append(min(len(items), 15) << 4 | type_id)
        if len(items) >= 15:
            _write_varint(out, len(items))
        for item in items:
            write_value(out, type_id, item)
    elif isinstance(value, int):
        _write_varint(out, value)
    else:
        if type_id == _BINARY:
            _write_varint(out, len(value))
        out += value


def _write_varint(out: bytearray, number: int) -> None:
    while number > 127:
        out.append(number & 127 | 128)
        number >>= 7
    out.append(number)
