"""The unit of input of the text parsers: a padded buffer of UTF-8 and its file offsets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mrql.planner.settings import MB
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.filesystem.files import File
from mrql.runtime.kernels.array_types import Bytes, Ints
from mrql.runtime.sources.file_source import Chunk, FileRange

PADDING = 128  # Kernels may read this far past a block's text.
UNBOUNDED = 1 << 62
BLOCK_BYTES = 4 * MB


@dataclass
class Block:
    """The text of `ranges`: that of `ranges[i]` is `data[bounds[i] : bounds[i + 1]]`.

    If there are several ranges, each is an entire file. A missing newline is appended to a file's
    text. Unless `is_final`, a block may end inside a row: the parser sets `consumed`, and the next
    block starts with the unconsumed bytes.
    """

    data: Bytes
    bounds: Ints
    ranges: Sequence[FileRange]
    file_offsets: Sequence[int]  # The file offset of each range's first byte in `data`.
    is_final: bool = True
    limit: int = UNBOUNDED  # A row that starts here or later belongs to the next range.
    consumed: int = 0

    @property
    def files(self) -> list[File]:
        return [file_range.file for file_range in self.ranges]

    def copy(self, limit: int = UNBOUNDED) -> Block:
        """Copy `data`, which parsers unescape in place."""
        return replace(self, data=self.data.copy(), limit=limit)

    def to_chunk(self, columns: Sequence[Array], row_starts: Ints) -> Chunk:
        return Chunk(
            columns, self.files, np.diff(np.searchsorted(row_starts, self.bounds)).tolist()
        )

    def locate_position(self, position: int) -> tuple[FileRange, int]:
        """Return the range that contains `data[position]`, and the offset in its file."""
        index = int(np.searchsorted(self.bounds[:-1], position, "right")) - 1
        return self.ranges[index], self.file_offsets[index] + position - int(self.bounds[index])
