"""Validation of text blocks, and errors that name a file and a line."""

import codecs
from collections.abc import Iterator, Sequence

import numpy as np

from mrql.common.errors import Error
from mrql.runtime.filesystem.files import File, translate_read_errors
from mrql.runtime.formats.text.blocks import BLOCK_BYTES, Block
from mrql.runtime.formats.text.decoding import TextDecoder, TextStream, make_encoding_error
from mrql.runtime.kernels.array_types import Ints
from mrql.runtime.kernels.utf8 import is_utf8


def find_line_numbers(decoder: TextDecoder, file: File, positions: Sequence[int]) -> Iterator[int]:
    """Yield the 1-based line number of each of `positions`, which must be ascending."""
    lf_count = cr_count = bytes_read = 0
    with translate_read_errors(file.name), TextStream(decoder, file, 0) as stream:
        for position in positions:
            while bytes_read < position and (
                text := stream.read(min(position - bytes_read, BLOCK_BYTES))
            ):
                lf_count, cr_count = lf_count + text.count(b"\n"), cr_count + text.count(b"\r")
                bytes_read += len(text)
            yield 1 + (lf_count or cr_count)


def make_line_error(
    decoder: TextDecoder, file: File, position: int, cause: str, hint: str | None = None
) -> Error:
    [line] = find_line_numbers(decoder, file, [position])
    return Error(f"{file.name}, line {line}: {cause}", hint=hint)


def make_row_length_error(decoder: TextDecoder, file: File, position: int) -> Error:
    cause = f"a row is longer than {decoder.max_line_bytes:,} bytes"
    hint = "look for an open quote, or raise max_line_size"
    return make_line_error(decoder, file, position, cause, hint)


def check_row_lengths(decoder: TextDecoder, block: Block, starts: Ints, stop: int) -> None:
    if (
        stop > decoder.max_line_bytes
        and (too_long := np.diff(starts, append=stop) > decoder.max_line_bytes).any()
    ):
        file_range, position = block.locate_position(int(starts[too_long.argmax()]))
        raise make_row_length_error(decoder, file_range.file, position)


def check_utf8(decoder: TextDecoder, block: Block, stop: int, start: int = 0) -> None:
    """Raise `Error` if `block.data[start:stop]` is not valid UTF-8."""
    text = block.data[start:stop]
    if not is_utf8(np.array([0, len(text)]), text):
        try:
            codecs.utf_8_decode(text.data, "strict", True)
        except UnicodeDecodeError as error:
            file_range, position = block.locate_position(start + error.start)
            [line] = find_line_numbers(decoder, file_range.file, [position])
            raise make_encoding_error(file_range.file, line, decoder.encoding) from None
