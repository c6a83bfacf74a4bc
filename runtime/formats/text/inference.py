"""Type inference for CSV and JSON from a sample, which is extended with conversion failures."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from mrql.common.digests import compute_digest
from mrql.planner.settings import MB, Settings
from mrql.planner.types import Field
from mrql.runtime.columnar.context import Context
from mrql.runtime.filesystem.files import File
from mrql.runtime.formats.text.blocks import Block
from mrql.runtime.formats.text.decoding import TextDecoder
from mrql.runtime.formats.text.rejects import RejectPolicy
from mrql.runtime.formats.text.splitting import stream_blocks
from mrql.runtime.sources.file_source import FileRange, Format, Reader
from mrql.runtime.sources.options import Options
from mrql.runtime.sources.protocols import Replan

_SAMPLE_BYTES = MB // 2
_SAMPLED_FILES = 32
_BYTES_PER_ROW = 256  # Converts DuckDB's sample_size from rows to bytes.
_MAX_REPLANS = 3  # After this many, a full scan during inference is faster.


class InferredFormat(Format):
    def __init__(self, files: Sequence[File], options: Options, replans: Sequence[Replan]) -> None:
        super().__init__(files)
        self.source_key = compute_digest(
            options, len(files), files[0], files[-1], sum(f.size for f in files)
        )
        self.corrections = [
            replan.correction for replan in replans if replan.source_key == self.source_key
        ]
        self.decoder = TextDecoder.from_options(options)
        self.rejects = RejectPolicy.from_options(options)
        self._sample_size = options.get_integer("sample_size", minimum=-1) or 0
        self.sampled_rows = self.sampled_bytes = 0
        self.sampled_all = True

    def update_schema(self, corrections: Sequence[Any]) -> None:
        """Add `corrections` to the sample, and infer `fields` and `reader` from it."""
        raise NotImplementedError

    def get_unsplit_ranges(self) -> Sequence[FileRange]:
        raise NotImplementedError

    def estimate_row_count(self) -> float:
        if self.sampled_all:
            return self.sampled_rows
        row_count = self.sampled_rows * self._text_size / max(self.sampled_bytes, 1)
        return max(row_count, self.sampled_rows + 1)

    @cached_property
    def _text_size(self) -> int:
        return sum(map(self.decoder.estimate_size, self.files))

    def check_diagnostics(self, diagnostics: Sequence[Any]) -> None:
        self.rejects.report_rejected_rows(self.decoder, diagnostics)

    def sample_blocks(self, ranges: Sequence[FileRange]) -> Iterator[Block]:
        """Yield the first blocks, with at least a row, of a file sample that has every layout."""
        evenly_spaced = [*ranges[:: len(ranges) // _SAMPLED_FILES + 1], *ranges[-1:]]
        selected = dict.fromkeys(
            [*evenly_spaced, *{file_range.detail: file_range for file_range in ranges}.values()]
        )
        self.sampled_all = len(selected) == len(ranges)
        sample_bytes = min(max(_SAMPLE_BYTES, self._sample_size * _BYTES_PER_ROW), 64 * MB)
        block_bytes = max(sample_bytes // max(len(selected), 1), _SAMPLE_BYTES // 8)
        for file_range in [file_range for file_range in ranges if file_range in selected]:
            previous_rows = self.sampled_rows
            for block in stream_blocks(self.decoder, file_range, block_bytes):
                yield block
                if self.sampled_rows > previous_rows and not block.is_final:
                    self.sampled_all = False
                    break

    def infer_schema(self, corrections: Sequence[Any]) -> None:
        self.update_schema(corrections)
        if not self.sampled_all and (self._sample_size < 0 or len(corrections) >= _MAX_REPLANS):
            ranges = self.get_unsplit_ranges()
            while failure := self.find_first_correction(self.reader, ranges, self.fields):
                self.update_schema([failure[1]])
                # Earlier ranges may fail to convert to the new types: read them again, last.
                ranges = [*ranges[failure[0] :], *ranges[: failure[0]]]

    def find_first_correction(
        self, reader: Reader, ranges: Sequence[FileRange], fields: Sequence[Field]
    ) -> tuple[int, Any] | None:
        """Return the index of the first range that raises `Replan`, and the correction."""
        for index, file_range in enumerate(ranges):
            try:
                for _ in reader.read([file_range], fields, Context(Settings())):
                    pass
            except Replan as replan:
                return index, replan.correction
        return None
