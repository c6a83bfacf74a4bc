"""Find the records of a JSON file, and scatter the members of objects into columns."""

import numpy as np

from mrql.runtime.kernels.array_types import Bytes, Ints
from mrql.runtime.kernels.jit import inline, kernel
from mrql.runtime.kernels.json import (
    BACKSLASH,
    CLOSE_ARRAY,
    CLOSE_OBJECT,
    COLON,
    COMMA,
    OPEN_ARRAY,
    OPEN_OBJECT,
    QUOTE,
    check_scalar,
    check_string,
    check_value,
    decode_string,
    skip_space,
    skip_unescaped,
)
from mrql.runtime.kernels.primitives import are_bytes_equal, peek_byte, to_index

# The states of `find_values`: among top-level values, or outside or inside an array of them.
TOP_LEVEL, OUTSIDE_ARRAY, BEFORE_ITEM, AFTER_ITEM, SYNTAX_ERROR = range(5)
KNOWN_KEYS, NEW_KEY, NOT_AN_OBJECT, MALFORMED, TOO_DEEP = range(5)
MAX_DEPTH = 1000

_SPACE = ord(" ")
_DEPTH_DELTAS = np.zeros(256, np.int64)
_DEPTH_DELTAS[list(b"[{")], _DEPTH_DELTAS[list(b"]}")] = 1, -1


@inline
def _find_value_end(data: Bytes, position: int, stop: int) -> int:
    """Match only brackets and quotes. Return `stop` if the value may be incomplete."""
    depth, start = 0, position
    while position < stop:
        byte = data[to_index(position)]
        if (
            not depth
            and position > start
            and (byte <= _SPACE or byte == COMMA or _DEPTH_DELTAS[byte])
        ):
            return position
        position += 1
        if byte == QUOTE:
            while position < stop and data[to_index(position)] != QUOTE:
                position += 1 + (data[to_index(position)] == BACKSLASH)
            position += 1
        depth += _DEPTH_DELTAS[byte]
        if depth <= 0 and _DEPTH_DELTAS[byte]:
            return position
    return stop


@kernel
def find_values(
    data: Bytes, position: int, stop: int, state: int, edges: Ints, edge_count: int
) -> tuple[int, int, int]:
    """Append the start and stop of each complete value to `edges`.

    Returns the new `edge_count`, `position` and `state`.
    """
    while position < stop and state != SYNTAX_ERROR:
        byte = data[to_index(position)]
        if byte <= _SPACE:
            position += 1
        elif state == OUTSIDE_ARRAY or (state != TOP_LEVEL and byte == CLOSE_ARRAY):
            state = (
                OUTSIDE_ARRAY
                if state != OUTSIDE_ARRAY
                else BEFORE_ITEM
                if byte == OPEN_ARRAY
                else SYNTAX_ERROR
            )
            position += state != SYNTAX_ERROR
        elif state == AFTER_ITEM:
            state = BEFORE_ITEM if byte == COMMA else SYNTAX_ERROR
            position += state != SYNTAX_ERROR
        else:
            end = _find_value_end(data, position, stop)
            if end >= stop:
                break
            edges[to_index(edge_count)], edges[to_index(edge_count + 1)] = position, end
            edge_count, position, state = (
                edge_count + 2,
                end,
                TOP_LEVEL if state == TOP_LEVEL else AFTER_ITEM,
            )
    return edge_count, position, state


@inline
def _find_key(
    data: Bytes, start: int, size: int, name_offsets: Ints, names: Bytes, key_index: int
) -> int:
    """Key order is usually stable, so the search starts after the previous `key_index`."""
    name_count = len(name_offsets) - 1
    for _ in range(name_count):
        key_index = key_index + 1 if key_index + 1 < name_count else 0
        name_start = name_offsets[to_index(key_index)]
        if name_offsets[to_index(key_index + 1)] - name_start == size and are_bytes_equal(
            data, start, names, name_start, size
        ):
            return key_index
    return -1


@kernel
def scatter_members(
    data: Bytes,
    starts: Ints,
    stops: Ints,
    name_offsets: Ints,
    names: Bytes,
    slots: Ints,
    closers: Bytes,
    scratch: Bytes,
    columns: Ints,
    statuses: Bytes,
) -> None:
    """Validate each value, and write each member's span to the column `slots[key_index]`.

    `closers` and `scratch` must be longer than any value, and than `MAX_DEPTH`.
    """
    for row in range(len(starts)):
        position, stop = starts[row], stops[row]
        status, key_index = KNOWN_KEYS, -1
        if position < 0:
            position = stop
        elif data[to_index(position)] != OPEN_OBJECT:
            status, position = NOT_AN_OBJECT, check_value(data, position, stop, closers)
        else:
            position = skip_space(data, position + 1, stop)
            while peek_byte(data, position, stop) == QUOTE:
                key = position + 1
                position = skip_unescaped(data, key, stop)
                if peek_byte(data, position, stop) == QUOTE:
                    key_index = _find_key(data, key, position - key, name_offsets, names, key_index)
                else:
                    position = check_string(data, key - 1, stop) - 1
                    size = decode_string(data, key, position, scratch, 0)
                    key_index = _find_key(scratch, 0, size, name_offsets, names, key_index)
                position = skip_space(data, position + 1, stop) if position >= 0 else stop
                if peek_byte(data, position, stop) != COLON:
                    position = stop
                    break
                start = skip_space(data, position + 1, stop)
                byte = peek_byte(data, start, stop)
                if byte == QUOTE:
                    end = check_string(data, start, stop)
                elif _DEPTH_DELTAS[byte] > 0:
                    end = check_value(data, start, stop, closers)
                else:
                    end = check_scalar(data, start, stop)
                if key_index < 0:
                    status = NEW_KEY
                elif slots[to_index(key_index)] >= 0:
                    slot = slots[to_index(key_index)]
                    columns[to_index(slot), 0, row], columns[to_index(slot), 1, row] = start, end
                position = skip_space(data, end, stop) if end >= 0 else stop
                if peek_byte(data, position, stop) != COMMA:
                    break
                position = skip_space(data, position + 1, stop)
            position = position + 1 if peek_byte(data, position, stop) == CLOSE_OBJECT else -1
        if position != stop:
            status = MALFORMED
        if closers[MAX_DEPTH + 1]:
            status, closers[MAX_DEPTH + 1] = TOO_DEEP, 0
        statuses[row] = status
