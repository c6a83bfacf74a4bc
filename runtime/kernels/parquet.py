"""Kernels that decode Parquet pages. On corrupt input they stay in bounds and report failure.

For wide loads and stores, every byte buffer must have `PADDING_BYTES` after the end that is passed,
and every array of rows `PADDING_ROWS` extra items.
"""

from functools import partial
from typing import Any

import numpy as np

from mrql.runtime.kernels.array_types import Bytes, Ints, Numbers
from mrql.runtime.kernels.jit import inline, intrinsic, kernel
from mrql.runtime.kernels.primitives import (
    count_ones,
    emit_item_address,
    load_word,
    select_branchless,
    swap_bytes,
    to_index,
    to_signed,
)
from mrql.runtime.kernels.snappy import decompress_snappy, read_varint

# The columns of the page table. A page has COUNT values at bytes START to END, and decompresses
# to SIZE bytes. Its first LEVELS bytes are never compressed. CHECKSUM also covers the SKIPPED
# bytes before START: repetition levels, which a flat column does not need.
KIND, ENCODING, START, END, SIZE, COUNT, LEVELS, COMPRESSED, CHECKSUM, SKIPPED = range(10)
PAGE_COLUMNS = 10
DATA_PAGE, DICTIONARY_PAGE, DATA_PAGE_V2 = 0, 2, 3
PLAIN, RLE_DICTIONARY = 0, 8
NO_CHECKSUM = 1 << 40
HEADER_FIELDS = 16  # Field f of a header is at index f, and f's nested field g at 16 * f + g.
PADDING_ROWS = 64

_PLAIN_DICTIONARY = 2
_SHORT_RUN = 24
_MAX_I32 = 2**31 - 1  # Sizes and counts are i32 in a header, so their products fit in an int64.
_MAX_SIMD_BIT_WIDTH = 28  # Two values this wide fit in a word at any bit offset below 8.
_STOP, _TRUE, _FALSE, _I16, _I64, _BINARY, _STRUCT = 0, 1, 2, 4, 6, 8, 12  # Thrift's types.
# For each byte of a bitmap, how many bits are set before each of its eight.
_PREFIX_POPCOUNTS = np.bitwise_count(np.arange(256)[:, None] & (1 << np.arange(8)) - 1)
_PERMUTATIONS_32 = _PREFIX_POPCOUNTS.ravel()
_PERMUTATIONS_64 = (2 * _PREFIX_POPCOUNTS[:16, :4, None] + np.arange(2, dtype=np.uint8)).ravel()


@inline
def _read_struct(data: Bytes, position: int, end: int, fields: Ints) -> int:
    """Store a Thrift struct's integers and booleans, two levels deep. Return its end, or -1."""
    depth = 0
    outer_id = inner_id = 0
    while 0 <= position < end:
        byte = to_signed(data[to_index(position)])
        position += 1
        thrift_type, field_delta, value = byte & 15, byte >> 4, 0
        if thrift_type == _STOP:
            if depth == 0:
                return position
            depth -= 1
            continue
        if field_delta == 0:
            return -1
        if depth == 0:
            outer_id, inner_id = outer_id + field_delta, 0
        elif depth == 1:
            inner_id += field_delta
        if _I16 <= thrift_type <= _I64:
            value, position = read_varint(data, position)
            value = (value >> 1) ^ -(value & 1)
        elif thrift_type == _BINARY:
            length, position = read_varint(data, position)
            position += min(length, end)
        elif thrift_type in (_TRUE, _FALSE):
            value = thrift_type
        elif thrift_type != _STRUCT:
            return -1
        if depth < 2 and max(outer_id, inner_id) < HEADER_FIELDS:
            fields[outer_id if depth == 0 else HEADER_FIELDS * outer_id + inner_id] = value
        depth += thrift_type == _STRUCT
    return -1


@inline
def _read_header(data: Bytes, position: int, end: int, fields: Ints) -> int:
    """Return the start of the page body, or -1. `fields[1:4]` gets its kind and two sizes."""
    for field in range(len(fields)):
        fields[field] = 0
    fields[4] = NO_CHECKSUM
    start = _read_struct(data, position, end, fields)
    is_known_kind = fields[1] in (DATA_PAGE, DICTIONARY_PAGE, DATA_PAGE_V2)
    value_count = fields[HEADER_FIELDS * (fields[1] + 5) + 1] if is_known_kind else -1
    is_in_range = (
        min(fields[2], fields[3], value_count) >= 0
        and max(fields[2], fields[3], value_count) <= _MAX_I32
    )
    return start if is_in_range else -1


@kernel
def measure_page(data: Bytes, end: int, fields: Ints) -> tuple[int, int, int]:
    """Return a page's stored size, uncompressed size and row count, from its header.

    The stored size is -1 if the header is corrupt, and the row count is -1 for a dictionary page.
    """
    start = _read_header(data, to_signed(0), end, fields)
    if start < 0:
        return -1, 0, 0
    row_count = -1 if fields[1] == DICTIONARY_PAGE else fields[HEADER_FIELDS * (fields[1] + 5) + 1]
    return start + fields[3], fields[2], row_count


@kernel
def list_pages(
    data: Bytes, sizes: Ints, row_counts: Ints, optional: bool, fields: Ints, pages: Ints
) -> tuple[int, int, bool]:
    """Describe the pages of concatenated column chunks, up to the capacity of `pages`.

    A chunk with no rows is the dictionary of the next chunk. Returns the page count, or -1 for
    corrupt input; the total uncompressed size; and whether any page has a checksum.
    """
    end = page_count = total_size = 0
    has_checksums = False
    for chunk in range(len(sizes)):
        position, end, remaining_rows, first_page = (
            end,
            end + sizes[chunk],
            row_counts[chunk],
            page_count,
        )
        while remaining_rows != 0 or (row_counts[chunk] == 0 and position < end):
            start = _read_header(data, position, end, fields)
            kind, size, position = fields[1], fields[2], start + fields[3]
            if start < 0 or position > end:
                return -1, 0, False
            type_fields = fields[HEADER_FIELDS * (kind + 5) :]
            encoding, levels, skipped = type_fields[2], 0, 0
            if kind == DATA_PAGE_V2:
                encoding, levels = type_fields[4], type_fields[5] * optional
                skipped = type_fields[6] + type_fields[5] - levels
            start, size = start + skipped, size - skipped
            if kind == DICTIONARY_PAGE:
                encoding = PLAIN if page_count == first_page and type_fields[1] <= size else -1
            else:
                remaining_rows -= type_fields[1]
            is_valid = min(remaining_rows, levels) >= 0 and 0 <= skipped <= fields[3]
            is_valid &= levels <= min(size, position - start)
            if not (is_valid and encoding in (PLAIN, _PLAIN_DICTIONARY, RLE_DICTIONARY)):
                return -1, 0, False
            if page_count < len(pages):
                page = pages[page_count]
                page[KIND], page[ENCODING] = kind, PLAIN if encoding == PLAIN else RLE_DICTIONARY
                page[START], page[END], page[SIZE], page[COUNT] = (
                    start,
                    position,
                    size,
                    type_fields[1],
                )
                page[LEVELS], page[CHECKSUM], page[SKIPPED] = levels, fields[4], skipped
                page[COMPRESSED] = type_fields[7] != _FALSE and size > levels
            page_count, total_size = page_count + 1, total_size + size
            has_checksums |= fields[4] != NO_CHECKSUM
    return page_count, total_size, has_checksums


@inline
def _copy_exact(source: Bytes, start: int, target: Bytes, position: int, count: int) -> None:
    for step in range(count):
        target[to_index(position + step)] = source[to_index(start + step)]


@kernel
def decompress_pages(data: Bytes, pages: Ints, is_snappy: bool, target: Bytes) -> bool:
    """Concatenate the decompressed pages in `target`. Codecs other than Snappy leave gaps."""
    position = 0
    for page in pages:
        start, end, size = page[START], page[END], page[SIZE]
        if (raw_size := page[LEVELS] if page[COMPRESSED] else size) > end - start:
            return False
        _copy_exact(data, start, target, position, raw_size)
        output = target[position + raw_size :]
        if (
            is_snappy
            and page[COMPRESSED]
            and not decompress_snappy(data, start + raw_size, end, output, size - raw_size)
        ):
            return False
        page[START], page[END] = position, position + size
        position += size
    return True


@intrinsic
def _unpack_eight_values(
    typing: Any, data: Any, position: Any, target: Any, index: Any, width: Any
) -> Any:
    """Unpack eight `width`-bit values at `position` to int32, two from each of four loads."""
    from llvmlite import ir
    from numba import types

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        word, int32 = ir.IntType(64), ir.IntType(32)
        words = ir.VectorType(word, 4)
        first = emit_item_address(context, builder, signature, arguments, 0, ir.IntType(8))
        loaded, shifts, widths = words(None), words(None), words(None)
        for lane in range(4):
            bit = builder.mul(arguments[4], word(2 * lane))
            address = builder.gep(first, [builder.lshr(bit, word(3))])
            pair = builder.load(builder.bitcast(address, word.as_pointer()), align=1)
            loaded = builder.insert_element(loaded, pair, int32(lane))
            shifts = builder.insert_element(shifts, builder.and_(bit, word(7)), int32(lane))
            widths = builder.insert_element(widths, arguments[4], int32(lane))
        mask = builder.sub(builder.shl(words([1] * 4), widths), words([1] * 4))
        low = builder.lshr(loaded, shifts)
        high = builder.shl(builder.and_(builder.lshr(low, widths), mask), words([32] * 4))
        address = emit_item_address(context, builder, signature, arguments, 2, words)
        builder.store(builder.or_(builder.and_(low, mask), high), address, align=1)

    return types.void(data, types.int64, target, types.int64, types.int64), emit_code


@intrinsic
def _store_flags(typing: Any, target: Any, index: Any, bits: Any) -> Any:
    """Expand the 64 `bits` to one byte each, at `target[index]`."""
    from llvmlite import ir
    from numba import types

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        flags = builder.bitcast(arguments[2], ir.VectorType(ir.IntType(1), 64))
        octets = ir.VectorType(ir.IntType(8), 64)
        address = emit_item_address(context, builder, signature, arguments, 0, octets)
        builder.store(builder.zext(flags, octets), address, align=1)

    return types.void(target, types.int64, types.int64), emit_code


@inline
def _unpack_flags(
    data: Bytes, position: int, end: int, target: Bytes, written: int, stop: int
) -> bool:
    """Decode the RLE/bit-packed hybrid of width 1, without branching on the type of run."""
    while written < stop:
        if position >= end:
            return False
        header, position = read_varint(data, position)
        packed = header & 1
        count = min(min(header >> 1, stop) << 3 * packed, stop - written)
        if position + packed * (count >> 3) > end:
            return False
        step = 0
        while True:
            word = to_signed(load_word(data, position + packed * (step >> 3)))
            _store_flags(target, written + step, select_branchless(packed == 1, word, -(word & 1)))
            if (step := step + 64) >= count:
                break
        position, written = (
            position + select_branchless(packed == 1, count >> 3, 1),
            written + count,
        )
    return True


@inline
def _unpack_codes(
    data: Bytes, position: int, end: int, target: Numbers, written: int, stop: int
) -> bool:
    """Decode a bit-width byte and the RLE/bit-packed hybrid. Short runs write past their end."""
    width, position = to_signed(data[to_index(position)]), position + 1
    if width > 31:
        return False
    mask = np.uint64((1 << width) - 1)
    while written < stop:
        if position >= end:
            return False
        header, position = read_varint(data, position)
        count = min(min(header >> 1, stop) << 3 * (header & 1), stop - written)
        if not header & 1:
            value, position = load_word(data, position) & mask, position + (width + 7 >> 3)
            for index in range(written, written + _SHORT_RUN):
                target[to_index(index)] = value
            for index in range(written + _SHORT_RUN, written + count):
                target[to_index(index)] = value
        elif position + (count * width + 7 >> 3) > end:
            return False
        elif width <= _MAX_SIMD_BIT_WIDTH:
            for index in range(written, written + count, 8):
                _unpack_eight_values(data, position, target, index, width)
                position += width
        else:
            for index in range(count):
                bit = 8 * position + index * width
                target[to_index(written + index)] = (
                    load_word(data, bit >> 3) >> np.uint64(bit & 7) & mask
                )
            position += count * width >> 3
        written += count
    return True


@kernel
def read_levels(data: Bytes, pages: Ints, valid: Bytes) -> int:
    """Decode definition levels into `valid`, and narrow each page to its non-NULL values.

    Returns the number of non-NULL values, or -1.
    """
    written = total = 0
    for page in pages:
        if page[KIND] == DICTIONARY_PAGE:
            continue
        start, size = page[START], page[LEVELS]
        if page[KIND] == DATA_PAGE:
            start, size = start + 4, to_signed(load_word(data, start)) & 0xFFFFFFFF
        end, stop = start + size, written + page[COUNT]
        if end > page[END] or not _unpack_flags(data, start, end, valid, written, stop):
            return -1
        non_null_count: Any = np.int32(0)
        for index in range(written, stop):
            non_null_count = np.int32(non_null_count + valid[to_index(index)])
        page[START], page[COUNT] = end, non_null_count
        written, total = stop, total + to_signed(non_null_count)
    return total


@kernel
def count_entries(pages: Ints, width: int) -> tuple[int, int, bool]:
    """Count the values of dictionary and PLAIN pages, each of at least `width` bytes.

    Returns the count, or -1; their start if they are all in one page, or -1; and whether there is a
    dictionary.
    """
    entry_count, start, has_dictionary = 0, -1, False
    for page in pages:
        has_dictionary |= page[KIND] == DICTIONARY_PAGE or page[ENCODING] == RLE_DICTIONARY
        if page[ENCODING] == PLAIN and page[COUNT]:
            if page[START] + page[COUNT] * width > page[END]:
                return -1, -1, False
            start, entry_count = -1 if entry_count else page[START], entry_count + page[COUNT]
    return entry_count, start, has_dictionary


@kernel
def concatenate_entries(data: Bytes, pages: Ints, width: int, target: Bytes) -> None:
    position = 0
    for page in pages:
        if page[ENCODING] == PLAIN:
            _copy_exact(data, page[START], target, position, page[COUNT] * width)
            position += page[COUNT] * width


@kernel
def find_strings(data: Bytes, pages: Ints, starts: Ints, offsets: Ints) -> bool:
    """Write each entry's start, after its length prefix, and its offset once concatenated."""
    total = entry = offsets[0] = 0
    for page in pages:
        position, end = page[START], page[END]
        for _ in range(page[COUNT] if page[ENCODING] == PLAIN else 0):
            length = to_signed(load_word(data, position)) & 0xFFFFFFFF
            starts[to_index(entry)] = position + 4
            position, total, entry = position + 4 + length, total + length, entry + 1
            if position > end:
                return False
            offsets[to_index(entry)] = total
    return True


@kernel
def read_codes(data: Bytes, pages: Ints, codes: Numbers) -> bool:
    """Write each value's index among the entries."""
    written = entry_count = dictionary_start = dictionary_size = 0
    for page in pages:
        if page[KIND] == DICTIONARY_PAGE:
            dictionary_start, dictionary_size = entry_count, page[COUNT]
            entry_count += dictionary_size
            continue
        page_codes = codes[written : written + page[COUNT]]
        written += len(page_codes)
        if page[ENCODING] == PLAIN:
            for index in range(len(page_codes)):
                page_codes[index] = entry_count + index
            entry_count += len(page_codes)
        elif len(page_codes):
            if not _unpack_codes(
                data, page[START], page[END], codes, written - len(page_codes), written
            ):
                return False
            max_code = np.int32(0)
            for index in range(len(page_codes)):
                max_code = max(max_code, page_codes[index])
            if max_code >= dictionary_size:
                return False
            for index in range(len(page_codes) if dictionary_start else 0):
                page_codes[index] += dictionary_start
    return True


@intrinsic
def _permute_lanes(
    typing: Any, source: Any, start: Any, target: Any, index: Any, order: Any, row: Any
) -> Any:
    """Store `source[start + order[row + i]]` at `target[index + i]`, for eight int32 lanes."""
    from llvmlite import ir
    from numba import types

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        item = ir.IntType(32)
        items, octets = ir.VectorType(item, 8), ir.VectorType(ir.IntType(8), 8)
        address = partial(emit_item_address, context, builder, signature, arguments)
        values, result = builder.load(address(0, items), align=1), items(None)
        lane_indices = builder.zext(builder.load(address(4, octets), align=1), items)
        for lane in map(item, range(8)):
            value = builder.extract_element(values, builder.extract_element(lane_indices, lane))
            result = builder.insert_element(result, value, lane)
        builder.store(result, address(2, items), align=1)

    return types.void(source, types.int64, target, types.int64, order, types.int64), emit_code


@kernel
def scatter_values(values: Numbers, bitmap: Bytes, is_64_bit: bool, target: Numbers) -> None:
    """Scatter `values` to the rows set in `bitmap`. Both are int32, two a row if `is_64_bit`.

    Every other row gets the next value, which may be the one past the end of `values`.
    """
    consumed = 0
    for index in range(0 if is_64_bit else len(bitmap)):
        bits = to_signed(bitmap[index])
        _permute_lanes(values, consumed, target, 8 * index, _PERMUTATIONS_32, 8 * bits)
        consumed += count_ones(np.uint64(bits))
    for index in range(2 * len(bitmap) if is_64_bit else 0):
        bits = to_signed(bitmap[to_index(index >> 1)]) >> 4 * (index & 1) & 15
        _permute_lanes(values, consumed, target, 8 * index, _PERMUTATIONS_64, 8 * bits)
        consumed += 2 * count_ones(np.uint64(bits))


@kernel
def read_big_endian(data: Bytes, width: int, target: Ints) -> None:
    """Decode signed big-endian integers of `width` bytes, whose values must fit in int64."""
    skip = max(width - 8, 0)
    for row in range(len(target)):
        word = swap_bytes(load_word(data, row * width + skip))
        target[row] = to_signed(word) >> (8 * (8 - width + skip))
