"""A batch of rows whose columns are materialized lazily."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from mrql.common.records import record
from mrql.planner.expressions import Column
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.physical_types import get_storage_type
from mrql.runtime.filesystem.memory_map import page_tracker
from mrql.runtime.kernels.array_types import Ints, Mask


@record(slots=True)
class DeferredColumn:
    """A placeholder for the rows `span` of a column that is not decoded yet."""

    # Takes `span`, and optionally the indices and validity of a selection within it.
    decode: Callable[[range, Ints | None, Mask | None], Array]
    span: range
    row_bytes: int

    @property
    def nbytes(self) -> int:
        return self.row_bytes * len(self.span)

    def __getitem__(self, part: slice) -> DeferredColumn:
        return DeferredColumn(self.decode, self.span[part], self.row_bytes)


def materialize_column(
    array: Array | DeferredColumn, indices: Ints | None = None, valid: Mask | None = None
) -> Array:
    """Return the rows of `array` at `indices`, or all rows if `indices` is None.

    Text is dictionary-encoded if there are at least twice as many indices as values.
    """
    if isinstance(array, DeferredColumn):
        return array.decode(array.span, indices, valid)
    if indices is None:
        return array
    if pa.types.is_large_string(array.type) and 2 * len(array) <= len(indices):
        return arrays.make_dictionary_array(indices, array, valid)
    return arrays.take(array, indices, valid)


class _Selection:
    """A selection vector; a row where `valid` is false is NULL.

    It is composed with `parent` on first use, once for all the columns that share it.
    """

    __slots__ = ("_indices", "_parent", "_valid")

    def __init__(self, indices: Ints, valid: Mask | None, parent: _Selection | None = None) -> None:
        self._indices, self._valid, self._parent = indices, valid, parent

    def resolve(self) -> tuple[Ints, Mask | None]:
        if self._parent is not None:
            indices, valid = self._parent.resolve()
            if valid is not None:
                valid = valid.take(self._indices)
                self._valid = valid if self._valid is None else valid & self._valid
            self._indices, self._parent = arrays.gather(indices, self._indices), None
        return self._indices, self._valid


class Batch:
    """Arrow arrays by column, typed by `get_storage_type`. A batch may have rows but no columns.

    `take` only records a selection vector, so a sequence of filters and joins copies each column at
    most once, and never copies an unread column.
    """

    __slots__ = ("_arrays", "_selections", "length")

    def __init__(self, columns: Mapping[Column, Array], length: int) -> None:
        self._arrays = dict(columns)
        self._selections: dict[Column, _Selection] = {}
        self.length = length

    @classmethod
    def make_nulls(cls, columns: Iterable[Column], length: int) -> Batch:
        return cls({c: pa.nulls(length, get_storage_type(c.type)) for c in columns}, length)

    @classmethod
    def concat(cls, batches: Sequence[Batch], columns: Iterable[Column]) -> Batch:
        if len(batches) < 2:
            return batches[0].select(columns) if batches else cls.make_nulls(columns, 0)
        concatenated = {}
        for column in columns:
            concatenated[column] = arrays.concat([batch[column] for batch in batches])
            page_tracker.release_pages()
        return cls(concatenated, sum(batch.length for batch in batches))

    @property
    def columns(self) -> tuple[Column, ...]:
        return tuple(self._arrays)

    def __getitem__(self, column: Column) -> Array:
        """Materialize and return the array of `column`. Text may be dictionary-encoded."""
        selection = self._selections.get(column)
        array = materialize_column(
            self._arrays[column], *(selection.resolve() if selection else ())
        )
        self._arrays[column] = array
        self._selections.pop(column, None)
        return array

    def is_compact(self, column: Column) -> bool:
        """Whether `column` is fixed-width or dictionary-encoded, and so fast to scan."""
        array = self._arrays[column]
        if isinstance(array, DeferredColumn):
            return False
        return arrays.is_fixed_width(array.type) or arrays.is_dictionary_encoded(array)

    def compute_nbytes(self) -> int:
        """Materialize every column and return their total size in bytes."""
        return sum(self[column].nbytes for column in self.columns)

    def take(self, indices: Ints, valid: Mask | None = None) -> Batch:
        """Select the rows at `indices`, NULL where `valid` is false. All must be in bounds."""
        result = Batch(self._arrays, len(indices))
        composed: dict[_Selection | None, _Selection] = {}
        for column in self._arrays:
            parent = self._selections.get(column)
            if parent not in composed:
                composed[parent] = _Selection(indices, valid, parent)
            result._selections[column] = composed[parent]
        return result

    def filter(self, mask: Mask) -> Batch:
        indices = np.flatnonzero(mask)
        return self if len(indices) == self.length else self.take(indices)

    def slice(self, start: int, stop: int) -> Batch:
        stop = min(stop, self.length)
        if start == 0 and stop == self.length:
            return self
        if self._selections:
            return self.take(np.arange(start, stop))
        return Batch({c: array[start:stop] for c, array in self._arrays.items()}, stop - start)

    def iter_slices(self, max_rows: int) -> Iterator[Batch]:
        return (self.slice(start, start + max_rows) for start in range(0, self.length, max_rows))

    def select(self, columns: Iterable[Column]) -> Batch:
        return self.rename({column: column for column in columns})

    def rename(self, sources: Mapping[Column, Column]) -> Batch:
        """Return a batch whose columns are the keys of `sources`, which maps new to old."""
        renamed = Batch({new: self._arrays[old] for new, old in sources.items()}, self.length)
        pending = self._selections
        renamed._selections = {new: pending[old] for new, old in sources.items() if old in pending}
        return renamed

    def extend(self, columns: Mapping[Column, Array]) -> Batch:
        return self.merge_columns(Batch(columns, self.length))

    def merge_columns(self, other: Batch) -> Batch:
        """Combine the columns of two batches of equal length; `other` takes precedence."""
        merged = Batch(self._arrays | other._arrays, self.length)
        selections = {
            c: selection for c, selection in self._selections.items() if c not in other._arrays
        }
        merged._selections = selections | other._selections
        return merged
