"""Aggregate functions whose state is rows: all rows, the top N or the distinct rows of a group."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mrql.planner.types import Type
from mrql.runtime.aggregates.aggregate_function import AggregateFunction, OrderKey
from mrql.runtime.aggregates.fixed_state import CountAggregate
from mrql.runtime.aggregates.order_keys import (
    ComparableKeys,
    encode_order_keys,
    is_ascending,
    sort_within_groups,
)
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.physical_types import get_storage_type
from mrql.runtime.kernels import aggregation, selection
from mrql.runtime.kernels.array_types import Ints, Mask
from mrql.runtime.keys.hash_table import KeyTable
from mrql.runtime.keys.sorting import group_rows


class GroupedRows(NamedTuple):
    """Rows in input order, with the group id of each."""

    ids: Ints
    columns: Sequence[Array]

    @classmethod
    def make_empty(cls, data_types: Sequence[Type]) -> GroupedRows:
        return cls(
            np.zeros(0, np.int64),
            [pa.nulls(0, get_storage_type(data_type)) for data_type in data_types],
        )

    @classmethod
    def from_lists(cls, lists: Array, ids: Ints, column_count: int) -> GroupedRows:
        """The inverse of `to_lists`."""
        offsets, items = arrays.get_list_parts(lists)
        return cls(
            np.repeat(ids, np.diff(offsets)), [items] if column_count == 1 else items.flatten()
        )

    def to_lists(self, group_count: int) -> Array:
        """Each group's values, or structs of them when there are several columns."""
        offsets, rows = group_rows(self.ids, group_count)
        columns = (
            self.columns if is_ascending(self.ids) else [arrays.take(c, rows) for c in self.columns]
        )
        return arrays.from_list_parts(
            offsets, columns[0] if len(columns) == 1 else zip_columns(columns)
        )

    def take(self, rows: Ints) -> GroupedRows:
        return GroupedRows(
            self.ids.take(rows), [arrays.take(column, rows) for column in self.columns]
        )

    def filter(self, mask: Mask | None) -> GroupedRows:
        return self if mask is None else self.take(np.flatnonzero(mask))

    @property
    def nbytes(self) -> int:
        # Dictionaries are shared between batches, so count only the codes.
        counted_arrays = (
            column.indices if arrays.is_dictionary_encoded(column) else column
            for column in self.columns
        )
        return self.ids.nbytes + sum(int(array.nbytes) for array in counted_arrays)


def zip_columns(columns: Sequence[Array]) -> Array:
    names = [str(position) for position in range(len(columns))]
    return arrays.from_fields([arrays.decode_dictionary(column) for column in columns], names)


type RowsFinisher = Callable[[GroupedRows, int], Array]
type Pruner = Callable[[GroupedRows, int], GroupedRows]


class BufferedAggregate(AggregateFunction):
    """Buffers rows until `finish`. `prune` drops the rows that cannot affect the result."""

    _MIN_PRUNE_ROWS = 1 << 15

    def __init__(
        self, data_types: Sequence[Type], finisher: RowsFinisher, prune: Pruner | None = None
    ) -> None:
        self._data_types, self._finisher, self._prune = data_types, finisher, prune
        self.is_bounded = prune is not None
        self._parts: list[GroupedRows] = []
        self._row_count = self._pruned_row_count = self._nbytes = 0

    def add(self, inputs: Sequence[Array], ids: Ints, group_count: int, mask: Mask | None) -> None:
        self._append_rows(GroupedRows(ids, inputs).filter(mask), group_count)

    def merge(self, states: Array, ids: Ints, group_count: int) -> None:
        self._append_rows(GroupedRows.from_lists(states, ids, len(self._data_types)), group_count)

    def _append_rows(self, rows: GroupedRows, group_count: int) -> None:
        if not len(rows.ids):
            return
        if self._prune is not None and len(rows.ids) > max(8 * group_count, self._MIN_PRUNE_ROWS):
            rows = self._prune(rows, group_count)
        self._parts.append(rows)
        self._row_count += len(rows.ids)
        self._nbytes += rows.nbytes
        if self._prune and self._row_count > max(
            2 * self._pruned_row_count, group_count, self._MIN_PRUNE_ROWS
        ):
            self._compact_rows(group_count)

    def _compact_rows(self, group_count: int) -> GroupedRows:
        if not self._parts:
            return GroupedRows.make_empty(self._data_types)
        columns = zip(*(part.columns for part in self._parts), strict=True)
        ids = np.concatenate([part.ids for part in self._parts])
        rows = GroupedRows(ids, [arrays.concat(parts) for parts in columns])
        if self._prune is not None:
            rows = self._prune(rows, group_count)
        self._parts, self._nbytes = [rows], rows.nbytes
        self._row_count = self._pruned_row_count = len(rows.ids)
        return rows

    def get_states(self, group_count: int) -> Array:
        return self._compact_rows(group_count).to_lists(group_count)

    def finish(self, group_count: int) -> Array:
        return self._finisher(self._compact_rows(group_count), group_count)

    @property
    def nbytes(self) -> int:
        return self._nbytes


class FirstRowAggregate(BufferedAggregate):
    """Selects input 0 of the first row in a stable sort by `order`, or of the last if `last`."""

    def __init__(
        self, data_types: Sequence[Type], order: Sequence[OrderKey], last: bool = False
    ) -> None:
        super().__init__(data_types, _scatter_values, partial(_select_first_rows, order, last))
        self.order, self.last = order, last


def _select_first_rows(
    order: Sequence[OrderKey], last: bool, rows: GroupedRows, group_count: int
) -> GroupedRows:
    keys = (
        encode_order_keys(rows.columns, order)
        if order
        else ComparableKeys(np.arange(len(rows.ids)))
    )
    selected = np.full(group_count, -1)
    selection.select_first_rows(*keys, rows.ids, last, selected)
    return rows.take(selected[selected >= 0])


def _scatter_values(rows: GroupedRows, group_count: int) -> Array:
    return arrays.scatter(rows.columns[0], rows.ids, group_count)


def collect_lists(
    rows: GroupedRows, group_count: int, order: Sequence[OrderKey], limit: int | None = None
) -> Array:
    """Collect input 0 into a list per group; NULL for an empty group."""
    offsets, indices = sort_within_groups(rows.ids, group_count, rows.columns, order, limit)
    items = arrays.take(rows.columns[0], indices)
    return arrays.from_list_parts(offsets, items, offsets[1:] > offsets[:-1])


def make_top_aggregate(
    data_types: Sequence[Type], order: Sequence[OrderKey], limit: int
) -> BufferedAggregate:
    """Build an aggregate that lists input 0 of the first `limit` rows by `order`."""

    def prune_rows(rows: GroupedRows, group_count: int) -> GroupedRows:
        return rows.take(sort_within_groups(rows.ids, group_count, rows.columns, order, limit)[1])

    return BufferedAggregate(
        data_types, lambda rows, group_count: collect_lists(rows, group_count, order), prune_rows
    )


class DistinctAggregate(AggregateFunction):
    """Buffers each group's distinct rows, in order of first appearance."""

    def __init__(self, data_types: Sequence[Type], finisher: RowsFinisher) -> None:
        self._data_types, self._finisher = data_types, finisher
        self._table = KeyTable()

    def add(self, inputs: Sequence[Array], ids: Ints, group_count: int, mask: Mask | None) -> None:
        self._insert_rows(GroupedRows(ids, inputs).filter(mask))

    def merge(self, states: Array, ids: Ints, group_count: int) -> None:
        self._insert_rows(GroupedRows.from_lists(states, ids, len(self._data_types)))

    def _insert_rows(self, rows: GroupedRows) -> Ints:
        return self._table.insert([arrays.from_values(rows.ids), *rows.columns])

    def _get_rows(self) -> GroupedRows:
        if not self._table.count:
            return GroupedRows.make_empty(self._data_types)
        ids, *columns = self._table.get_keys()
        return GroupedRows(arrays.get_values(ids), columns)

    def get_states(self, group_count: int) -> Array:
        return self._get_rows().to_lists(group_count)

    def finish(self, group_count: int) -> Array:
        return self._finisher(self._get_rows(), group_count)

    @property
    def nbytes(self) -> int:
        return self._table.nbytes


class FrequencyAggregate(DistinctAggregate):
    """Buffers each group's distinct values, with their frequencies as a second column."""

    def __init__(self, data_type: Type, finisher: RowsFinisher) -> None:
        super().__init__([data_type], finisher)
        self._counts = CountAggregate(pa.int64())

    def add(self, inputs: Sequence[Array], ids: Ints, group_count: int, mask: Mask | None) -> None:
        entries = self._insert_rows(GroupedRows(ids, inputs).filter(mask))
        self._counts.add((), entries, self._table.count, None)

    def merge(self, states: Array, ids: Ints, group_count: int) -> None:
        value_ids, (values, counts) = GroupedRows.from_lists(states, ids, 2)
        entries = self._insert_rows(GroupedRows(value_ids, [values]))
        table = self._counts.reserve_states(self._table.count)
        aggregation.merge_sums(table, entries, arrays.get_values(counts).reshape(-1, 1))

    def _get_rows(self) -> GroupedRows:
        ids, columns = super()._get_rows()
        return GroupedRows(ids, [*columns, self._counts.finish(len(ids))])

    @property
    def nbytes(self) -> int:
        return super().nbytes + self._counts.nbytes
