"""A list column as offsets and flat items, for vectorized operations on all items."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from mrql.common.records import record
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.kernels.array_types import Ints, Mask, Numbers


def concat_ranges(starts: Ints | int, counts: Ints, steps: Ints | int = 1) -> Ints:
    """Concatenate ranges: range i has counts[i] numbers from starts[i], steps[i] apart."""
    offsets = arrays.to_offsets(counts)
    numbers = np.arange(offsets[-1])
    if not isinstance(steps, int):
        numbers *= np.repeat(steps, counts)
    elif steps != 1:
        numbers *= steps
    numbers += np.repeat(starts - offsets[:-1] * steps, counts)
    return numbers


def zero_nulls(numbers: Numbers, valid: Mask | None) -> Numbers:
    """Return `numbers` with zero where `valid` is false."""
    return numbers if valid is None else numbers * valid


@record()
class Lists:
    """List i is items[offsets[i] : offsets[i + 1]]. A map is a list of its entries."""

    offsets: Ints
    items: Array
    valid: Mask | None = None

    @classmethod
    def from_array(cls, array: Array) -> Lists:
        return cls(*arrays.get_list_parts(array), arrays.get_validity(array))

    @classmethod
    def from_columns(cls, columns: Sequence[Array]) -> Lists:
        """Build one list per row from that row's values in `columns`."""
        column_count, row_count = len(columns), len(columns[0])
        order = np.arange(column_count * row_count).reshape(column_count, row_count).T.ravel()
        return cls(
            np.arange(row_count + 1) * column_count, arrays.take(arrays.concat(columns), order)
        )

    @property
    def starts(self) -> Ints:
        return self.offsets[:-1]

    @cached_property
    def lengths(self) -> Ints:
        return np.diff(self.offsets)

    @cached_property
    def parent_indices(self) -> Ints:
        """The index of the list that contains each item."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @property
    def positions(self) -> Ints:
        """The 1-based position of each item in its list."""
        return concat_ranges(1, self.lengths)

    def to_array(self, arrow_type: pa.DataType = None) -> Array:
        return arrays.from_list_parts(self.offsets, self.items, self.valid, arrow_type)

    def replace_items(self, items: Array) -> Lists:
        """Return lists with the same offsets and validity, and new `items`."""
        return replace(self, items=items)

    def count_true(self, mask: Mask) -> Ints:
        """Count each list's items where `mask` is true."""
        return np.diff(arrays.to_offsets(mask)[self.offsets])

    def find_first(self, mask: Mask) -> tuple[Ints, Mask]:
        """Return the index of each list's first item where `mask` is true, and if one exists."""
        true_indices = np.append(np.flatnonzero(mask), len(mask))
        first_indices = true_indices[arrays.to_offsets(mask)[self.starts]]
        return first_indices, first_indices < self.offsets[1:]

    def filter_items(self, mask: Mask | None) -> Lists:
        if mask is None:
            return self
        items = arrays.take(self.items, np.flatnonzero(mask))
        return Lists(arrays.to_offsets(mask)[self.offsets], items, self.valid)

    def drop_nulls(self) -> Lists:
        return self.filter_items(arrays.get_validity(self.items))

    def take_item(self, positions: Ints, valid: Mask | None = None) -> Array:
        """Return each list's item at a 1-based position, or NULL if that is out of bounds.

        Negative `positions` count from the end.
        """
        indices = np.where(positions < 0, positions + self.lengths, positions - 1)
        in_bounds = zero_nulls((indices >= 0) & (indices < self.lengths), valid)
        return arrays.take(self.items, (self.starts + indices) * in_bounds, in_bounds)

    def gather_items(self, indices: Ints, lengths: Ints, valid: Mask | None = None) -> Lists:
        """Build lists of `lengths` from the items at `indices`, NULL where `valid` is false."""
        items = arrays.take(self.items, zero_nulls(indices, valid), valid)
        return Lists(arrays.to_offsets(lengths), items, self.valid)

    def flatten(self) -> Lists:
        inner = Lists.from_array(self.items)
        return Lists(inner.offsets[self.offsets], inner.items, self.valid)
