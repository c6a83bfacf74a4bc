"""The rows of a join's right side, indexed by key."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from mrql.common.errors import Error
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.batch import Batch
from mrql.runtime.columnar.literals import intersect_validity
from mrql.runtime.kernels import hashing, ranks
from mrql.runtime.kernels.array_types import Ints, Numbers
from mrql.runtime.keys.hash_table import KeyTable
from mrql.runtime.keys.sorting import group_rows
from mrql.runtime.operators.range_join import Evaluate, RangeCondition, RangeIndex

_MAX_BITS_PER_KEY = 96  # Up to this limit, a bitmap is smaller than a hash table.
_SMALL_BITMAP_BITS = 1 << 21
_MIN_RANGE_GROUP_ROWS = 12


class _RankBitmap:
    """Maps integer keys to their ranks, using a bitmap small enough to stay in the CPU cache."""

    def __init__(self, numbers: Numbers, low: int, high: int) -> None:
        self._base = low
        self._table = np.zeros(2 * ((high - low + 1) // 64 + 1), np.uint64)
        self.count, self.is_ascending = ranks.add_numbers(self._table, numbers, low)
        self.nbytes = self._table.nbytes

    @classmethod
    def from_key(cls, key: Array) -> _RankBitmap | None:
        """Return None unless `key` contains integers in a dense range."""
        if not len(key) or (numbers := arrays.get_integers(key)) is None:
            return None
        low, high = int(numbers.min()), int(numbers.max())
        return (
            cls(numbers, low, high)
            if high - low < _MAX_BITS_PER_KEY * len(key) + _SMALL_BITMAP_BITS
            else None
        )

    def lookup(self, keys: Sequence[Array]) -> Ints:
        [key] = keys
        ids = np.empty(len(key), np.int64)
        ranks.find_ranks(self._table, arrays.get_values(key), self._base, ids)
        if (valid := arrays.get_validity(key)) is not None:
            ids |= valid.view(np.int8) - np.int8(1)
        return ids


class JoinTable:
    """With no keys, every row matches every row."""

    def __init__(self, rows: Batch, keys: Sequence[Array], nulls_match: Sequence[bool]) -> None:
        self.rows = rows
        self._range_index: RangeIndex | None = None
        strict_keys = [
            key for key, is_null_safe in zip(keys, nulls_match, strict=True) if not is_null_safe
        ]
        valid = intersect_validity(strict_keys, rows.length)
        # The indexed rows, ordered by group; None for the identity permutation.
        self._row_indices = None if valid is None else np.flatnonzero(valid)
        if self._row_indices is not None:
            keys = [arrays.take(key, self._row_indices) for key in keys]
        row_count = rows.length if self._row_indices is None else len(self._row_indices)
        rank_bitmap = _RankBitmap.from_key(keys[0]) if len(keys) == len(strict_keys) == 1 else None
        self._keys: _RankBitmap | KeyTable = rank_bitmap or KeyTable()
        ids: Ints | None = None
        if isinstance(self._keys, KeyTable):
            ids = (
                self._keys.insert(keys, store_keys=False) if keys else np.zeros(row_count, np.int64)
            )
        group_count = self._keys.count if keys else min(row_count, 1)
        self._offsets: Ints | None = None
        if group_count < row_count:
            self._offsets, order = group_rows(
                self.lookup_groups(keys, 0) if ids is None else ids, group_count
            )
            self._reorder_rows(order)
        elif rank_bitmap and not rank_bitmap.is_ascending:
            order = np.empty(row_count, np.int64)
            order[rank_bitmap.lookup(keys)] = np.arange(row_count)
            self._reorder_rows(order)
        index_bytes = sum(
            part.nbytes for part in (self._offsets, self._row_indices) if part is not None
        )
        self.nbytes = rows.compute_nbytes() + self._keys.nbytes + index_bytes

    @property
    def is_unique(self) -> bool:
        return self._offsets is None

    def sort_groups(self, condition: RangeCondition, evaluate: Evaluate) -> None:
        """If groups are large, sort them so `iter_pairs` skips rows that fail `condition`."""
        offsets, row_indices = self._offsets, self._row_indices
        if (
            offsets is None
            or row_indices is None
            or len(row_indices) < _MIN_RANGE_GROUP_ROWS * len(offsets)
        ):
            return
        with suppress(Error):
            # The rest of the join condition may exclude the row that raised the error.
            self._range_index = RangeIndex(condition, offsets, row_indices, evaluate)
            self._row_indices = self._range_index.row_indices
            self.nbytes += self._range_index.nbytes

    def lookup_groups(self, keys: Sequence[Array], length: int) -> Ints:
        """Return the group that each left row matches, or -1."""
        return self._keys.lookup(keys) if keys else np.full(length, min(self.rows.length, 1) - 1)

    def get_unique_rows(self, groups: Ints) -> Ints:
        """Return the row index of each of `groups`. Requires `is_unique`."""
        return groups if self._row_indices is None else arrays.gather(self._row_indices, groups)

    def iter_pairs(
        self, groups: Ints, batch_rows: int, evaluate: Evaluate
    ) -> Iterator[tuple[Ints, Ints]]:
        """Yield candidate (left, right) row indices in left order, in chunks of bounded size."""
        if self._offsets is None or self._row_indices is None:
            left, matched = np.empty(len(groups), np.int64), np.empty(len(groups), np.int64)
            if pair_count := hashing.select_matches(groups, left, matched):
                yield left[:pair_count], self.get_unique_rows(matched[:pair_count])
            return
        offsets = self._offsets
        if self._range_index is not None:
            with suppress(Error):
                offsets, groups = (
                    self._range_index.find_ranges(groups, evaluate),
                    np.arange(0, 2 * len(groups), 2),
                )
        row = emitted_count = 0
        while row < len(groups):
            left, right = np.empty(batch_rows, np.int64), np.empty(batch_rows, np.int64)
            row, emitted_count, pair_count = hashing.pair_rows(
                groups, offsets, self._row_indices, row, emitted_count, left, right
            )
            if pair_count:
                yield left[:pair_count], right[:pair_count]

    def _reorder_rows(self, order: Ints) -> None:
        self._row_indices = order if self._row_indices is None else self._row_indices[order]
