"""read_text, with a row for each file, and read_lines, with a row for each line."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from mrql.common.records import record
from mrql.planner import types
from mrql.planner.plan import ColumnStatistics, Scan
from mrql.planner.settings import Settings
from mrql.planner.types import Field
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.context import Context
from mrql.runtime.filesystem.files import File
from mrql.runtime.formats.text.blocks import UNBOUNDED, Block
from mrql.runtime.formats.text.decoding import TextDecoder, make_encoding_error
from mrql.runtime.formats.text.errors import check_row_lengths, check_utf8, make_line_error
from mrql.runtime.formats.text.splitting import find_line_start, find_split_offsets, read_blocks
from mrql.runtime.kernels.array_types import Ints
from mrql.runtime.kernels.lines import copy_lines, find_lines
from mrql.runtime.sources.file_source import Chunk, FileRange, Format
from mrql.runtime.sources.options import Options
from mrql.runtime.sources.sizing import BATCH_BYTES

_ESTIMATED_LINE_BYTES = 80
_LINE_FIELD = Field("line", types.VARCHAR)


@record()
class TextFileReader:
    decoder: TextDecoder

    def read(
        self, ranges: Sequence[FileRange], required_fields: Sequence[Field], context: Context
    ) -> Iterator[Chunk]:
        texts: list[bytes] = []
        files: list[File] = []
        byte_count = 0
        for file_range in ranges:
            files.append(file_range.file)
            texts.append(self._read_content(file_range.file) if required_fields else b"")
            byte_count += len(texts[-1])
            if (
                byte_count >= min(BATCH_BYTES // 2, context.settings.task_memory // 16)
                or file_range is ranges[-1]
            ):
                offsets = arrays.to_offsets(np.fromiter(map(len, texts), np.int64, len(texts)))
                content = arrays.from_text_parts(offsets, np.frombuffer(b"".join(texts), np.uint8))
                yield Chunk([content] * len(required_fields), files, [1] * len(files))
                texts, files, byte_count = [], [], 0

    def _read_content(self, file: File) -> bytes:
        read_size = min(self.decoder.estimate_size(file), self.decoder.max_line_bytes) + 1
        while len(content := self.decoder.read_prefix(file, read_size)) == read_size:
            if read_size > self.decoder.max_line_bytes:
                cause = f"the file is larger than {self.decoder.max_line_bytes:,} bytes"
                hint = "use read_lines, or raise max_line_size"
                raise make_line_error(self.decoder, file, 0, cause, hint)
            read_size = min(8 * read_size, self.decoder.max_line_bytes + 1)
        try:
            if not content.isascii():
                content.decode()
        except UnicodeDecodeError as error:
            line = content.count(b"\n", 0, error.start) + 1
            raise make_encoding_error(file, line, "utf-8") from None
        return content.removeprefix("\ufeff".encode())


class TextFileFormat(Format):
    fields = (Field("content", types.VARCHAR),)

    def __init__(self, files: Sequence[File], options: Options) -> None:
        super().__init__(files)
        self._decoder = TextDecoder.from_options(options, default_max_line_bytes=1 << 30)
        self.reader = TextFileReader(self._decoder)

    def estimate_row_count(self) -> float:
        return len(self.files)

    def get_statistics(self, field: Field) -> ColumnStatistics:
        size = sum(map(self._decoder.estimate_size, self.files))
        return ColumnStatistics(distinct_count=len(self.files), width=size / len(self.files))

    def compute_ranges(
        self, files: Sequence[File], scan: Scan, settings: Settings
    ) -> Sequence[FileRange]:
        return [FileRange(file, 0, UNBOUNDED, self._decoder.estimate_size(file)) for file in files]


@record()
class LineReader:
    decoder: TextDecoder

    def read(
        self, ranges: Sequence[FileRange], required_fields: Sequence[Field], context: Context
    ) -> Iterator[Chunk]:
        aligned = [p._replace(start=find_line_start(self.decoder, p.file, p.start)) for p in ranges]
        for block in read_blocks(self.decoder, aligned):
            starts = consume_lines(block, self.decoder)
            row_counts = np.diff(np.searchsorted(starts[:-1], block.bounds))
            offset_deltas = np.array(block.file_offsets) - block.bounds[:-1]
            columns = [
                _to_line_array(block, starts)
                if field == _LINE_FIELD
                else arrays.from_values(starts[:-1] + np.repeat(offset_deltas, row_counts))
                for field in required_fields
            ]
            yield Chunk(columns, block.files, row_counts.tolist())


class LineFormat(Format):
    fields = (Field("byte_offset", types.BIGINT), _LINE_FIELD)

    def __init__(self, files: Sequence[File], options: Options) -> None:
        super().__init__(files)
        self._decoder = TextDecoder.from_options(options)
        self.reader = LineReader(self._decoder)

    def estimate_row_count(self) -> float:
        return sum(map(self._decoder.estimate_size, self.files)) / _ESTIMATED_LINE_BYTES

    def get_statistics(self, field: Field) -> ColumnStatistics:
        width = _ESTIMATED_LINE_BYTES if field == _LINE_FIELD else 8
        return ColumnStatistics(distinct_count=self.estimate_row_count(), width=width)

    def compute_ranges(
        self, files: Sequence[File], scan: Scan, settings: Settings
    ) -> Sequence[FileRange]:
        return [
            FileRange(file, start, stop, size)
            for file, split_offsets, size in find_split_offsets(self._decoder, files, settings)
            for start, stop in pairwise([0, *split_offsets, UNBOUNDED])
        ]


def consume_lines(block: Block, decoder: TextDecoder) -> Ints:
    """Return the start offsets of the complete lines before `block.limit`, and the end offset.

    Validates the lines, and advances `block.consumed` past them.
    """
    size = int(block.bounds[-1])
    starts = np.zeros(size // _ESTIMATED_LINE_BYTES + 1, np.int64)
    while (line_count := find_lines(block.data, size, starts)) >= len(starts):
        starts = np.zeros(line_count + 1, np.int64)
    starts = starts[: int(np.searchsorted(starts[:line_count], block.limit)) + 1]
    block.consumed = int(starts[-1])
    check_row_lengths(decoder, block, starts[:-1], block.consumed)
    check_utf8(decoder, block, block.consumed)
    return starts


def _to_line_array(block: Block, starts: Ints) -> Array:
    offsets, data = np.empty_like(starts), np.empty(starts[-1] + 8, np.uint8)
    copy_lines(block.data, starts, offsets, data)
    return arrays.from_text_parts(offsets, data[: offsets[-1]])
