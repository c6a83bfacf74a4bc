"""Splitting of text files into byte ranges for tasks, and of byte ranges into blocks."""

import codecs
from collections.abc import Iterator, Sequence

import numpy as np

from mrql.planner.settings import MB, Settings
from mrql.runtime.columnar import arrays
from mrql.runtime.filesystem.files import File, translate_read_errors
from mrql.runtime.formats.text.blocks import BLOCK_BYTES, PADDING, UNBOUNDED, Block
from mrql.runtime.formats.text.decoding import TextDecoder, TextStream
from mrql.runtime.formats.text.errors import make_row_length_error
from mrql.runtime.sources.file_source import FileRange
from mrql.runtime.sources.sizing import compute_split_bytes

_SMALL_FILE_BYTES = MB // 4
_NEWLINE = ord("\n")


def find_split_offsets(
    decoder: TextDecoder, files: Sequence[File], settings: Settings
) -> Iterator[tuple[File, list[int], int]]:
    """Yield each file, evenly spaced split offsets that ignore rows, and the bytes per range."""
    text_sizes = [decoder.estimate_size(file) for file in files]
    target_bytes = compute_split_bytes(sum(text_sizes), settings)
    for file, text_size in zip(files, text_sizes, strict=True):
        range_count = (
            round(file.size / target_bytes)
            if file.size > target_bytes and decoder.is_seekable(file)
            else 1
        )
        yield (
            file,
            [file.size * i // range_count for i in range(1, range_count)],
            text_size // range_count,
        )


def read_first_block(decoder: TextDecoder, file: File, size: int, start: int = 0) -> Block:
    return next(stream_blocks(decoder, FileRange(file, start, UNBOUNDED, size), size))


def find_line_start(decoder: TextDecoder, file: File, position: int) -> int:
    """Return the offset of the first line that starts at or after `position`."""
    step = 1 << 12
    while 0 < position < file.size:
        if (newline_index := file.read(position - 1, step).find(b"\n")) >= 0:
            return position + newline_index
        position, step = position + step, min(2 * step, BLOCK_BYTES)
    return min(position, file.size)


def read_blocks(
    decoder: TextDecoder, ranges: Sequence[FileRange], size: int = BLOCK_BYTES
) -> Iterator[Block]:
    """Yield the text of `ranges`, which start at rows. Each block invalidates the previous one."""
    texts: list[bytes] = []
    pending_ranges: list[FileRange] = []
    pending_bytes = 0
    for file_range in ranges:
        is_small = file_range.stop == UNBOUNDED and file_range.file.size < _SMALL_FILE_BYTES
        text = decoder.read_prefix(file_range.file, BLOCK_BYTES) if is_small else None
        is_entire_file = text is not None and len(text) < BLOCK_BYTES
        if pending_ranges and (not is_entire_file or pending_bytes >= size):
            yield _concatenate_files(texts, pending_ranges)
            texts, pending_ranges, pending_bytes = [], [], 0
        if text is None or not is_entire_file:
            yield from stream_blocks(decoder, file_range, size)
            continue
        texts.append(text)
        pending_ranges.append(file_range)
        pending_bytes += len(text)
    if pending_ranges:
        yield _concatenate_files(texts, pending_ranges)


def stream_blocks(decoder: TextDecoder, file_range: FileRange, size: int) -> Iterator[Block]:
    data = np.empty(size + PADDING, np.uint8)
    file_offset, buffered_bytes = file_range.start, 0
    if file_offset == 0 and decoder.read_prefix(file_range.file, 3) == codecs.BOM_UTF8:
        file_offset, file_range = 3, file_range._replace(stop=max(file_range.stop, 4))
    with (
        translate_read_errors(file_range.file.name),
        TextStream(decoder, file_range.file, file_offset) as stream,
    ):
        while file_offset < file_range.stop:
            # The last row of a range rarely extends far past `stop`.
            target_bytes = min(
                len(data) - PADDING, max(file_range.stop - file_offset + 4096, 2 * buffered_bytes)
            )
            buffered_bytes += stream.read_into(data[buffered_bytes:target_bytes])
            is_final = buffered_bytes < target_bytes
            if is_final and buffered_bytes and data[buffered_bytes - 1] != _NEWLINE:
                data[buffered_bytes] = _NEWLINE
                buffered_bytes += 1
            block = Block(
                data,
                np.array([0, buffered_bytes]),
                [file_range],
                [file_offset],
                is_final,
                file_range.stop - file_offset,
            )
            yield block
            if is_final:
                return
            unconsumed = data[block.consumed : buffered_bytes]
            file_offset, buffered_bytes = file_offset + block.consumed, len(unconsumed)
            if buffered_bytes > decoder.max_line_bytes and file_offset < file_range.stop:
                raise make_row_length_error(decoder, file_range.file, file_offset)
            if 2 * buffered_bytes > len(data):
                data = np.empty(2 * len(data), np.uint8)
            data[:buffered_bytes] = unconsumed


def _concatenate_files(texts: list[bytes], ranges: list[FileRange]) -> Block:
    file_offsets = [
        file_range.start or (3 if text.startswith(codecs.BOM_UTF8) else 0)
        for text, file_range in zip(texts, ranges, strict=True)
    ]
    bodies = [text[file_offset:] for text, file_offset in zip(texts, file_offsets, strict=True)]
    bodies = [body + b"\n" if body and body[-1] != _NEWLINE else body for body in bodies]
    bounds = arrays.to_offsets(np.fromiter(map(len, bodies), np.int64, len(bodies)))
    data = np.frombuffer(bytearray().join([*bodies, bytes(PADDING)]), np.uint8)
    return Block(data, bounds, ranges, file_offsets)
