"""Sorted rows stored in blocks, addressed by their global row positions."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

import numpy as np

from mrql.runtime.aggregates.order_keys import is_ascending
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.batch import Batch
from mrql.runtime.filesystem.memory_map import page_tracker
from mrql.runtime.kernels.array_types import Ints, Mask

CACHED_BLOCKS = 4  # The current block, and the blocks at the frame edges.

type Indexer = slice | Ints


class Blocks:
    def __init__(self, batches: Sequence[Batch]) -> None:
        self.bounds = arrays.to_offsets(np.array([batch.length for batch in batches]))
        self.count = len(batches)
        self.length = int(self.bounds[-1])

        @lru_cache(CACHED_BLOCKS)
        def read(index: int) -> Batch:
            page_tracker.release_pages()
            return batches[index]

        self.read = read

    def __iter__(self) -> Iterator[Batch]:
        return map(self.read, range(self.count))

    def find_blocks(self, rows: Ints) -> Ints:
        """Return the block index of each of `rows`. Position `length` maps to the last block."""
        return np.searchsorted(self.bounds[1:-1], rows, "right")

    def take(self, get_column: Callable[[Batch], Array], rows: Ints, valid: Mask) -> Array:
        """The values at `rows`, and NULL where `valid` is false."""
        if self.count == 1 or not valid.any():
            return arrays.take(get_column(self.read(0)), rows * valid, valid)
        valid_indices = np.flatnonzero(valid)
        parts, order, taken_count = [], np.zeros(len(rows), np.int64), 0
        for index, indexer, offsets in split_by_bounds(rows[valid_indices], self.bounds):
            parts.append(arrays.take(get_column(self.read(index)), offsets))
            order[valid_indices[indexer]] = np.arange(
                taken_count, taken_count := taken_count + len(offsets)
            )
        return arrays.take(arrays.concat(parts), order, valid)


def split_by_bounds(numbers: Ints, bounds: Ints) -> Iterator[tuple[int, Indexer, Ints]]:
    """Yield (index, indexer, offsets) for each interval of `bounds` that contains `numbers`.

    `offsets` is numbers[indexer] - bounds[index].
    """
    if len(bounds) == 2:
        yield 0, slice(None), numbers
        return
    order = None if is_ascending(numbers) else np.argsort(numbers, kind="stable")
    ordered = numbers if order is None else numbers[order]
    split_points = np.concatenate([[0], np.searchsorted(ordered, bounds[1:-1]), [len(numbers)]])
    for index in np.flatnonzero(np.diff(split_points)).tolist():
        indexer = slice(split_points[index], split_points[index + 1])
        yield index, indexer if order is None else order[indexer], ordered[indexer] - bounds[index]


class RowMarkers:
    """The rows where `get_mask` is true, such as partition starts, indexed from zero."""

    def __init__(self, blocks: Blocks, get_mask: Callable[[Batch], Mask]) -> None:
        totals = arrays.to_offsets(np.array([np.count_nonzero(get_mask(b)) for b in blocks]))
        self._bounds, self._totals = blocks.bounds, totals
        self.count = int(totals[-1])

        @lru_cache(CACHED_BLOCKS)
        def get_counts(index: int) -> Ints:
            return arrays.to_offsets(get_mask(blocks.read(index))) + int(totals[index])

        @lru_cache(CACHED_BLOCKS)
        def get_rows(index: int) -> Ints:
            positions = np.flatnonzero(get_mask(blocks.read(index))) + blocks.bounds[index]
            return np.append(positions, blocks.length)

        self._get_counts, self._get_rows = get_counts, get_rows

    def count_before(self, rows: Ints) -> Ints:
        """Count the markers before each of `rows`."""
        return _lookup_by_block(rows, self._bounds, self._get_counts)

    def get_position(self, marker_indices: Ints) -> Ints:
        """Return the row of each marker. Marker `count` maps to the position after the last row."""
        return _lookup_by_block(marker_indices, self._totals, self._get_rows)


def _lookup_by_block(numbers: Ints, bounds: Ints, get_table: Callable[[int], Ints]) -> Ints:
    if len(bounds) == 2:
        return get_table(0).take(numbers)
    results = np.empty(len(numbers), np.int64)
    for index, indexer, offsets in split_by_bounds(numbers, bounds):
        results[indexer] = get_table(index).take(offsets)
    return results
