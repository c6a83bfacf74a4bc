"""Sort keys of any type as integers or bytes, which the selection kernels can compare."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mrql.runtime.aggregates.aggregate_function import OrderKey
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.lists import concat_ranges
from mrql.runtime.kernels.array_types import Bytes, Ints
from mrql.runtime.kernels.selection import partial_sort_groups
from mrql.runtime.keys.encoding import ASCENDING, Direction, encode_sortable_bytes, to_words
from mrql.runtime.keys.sorting import argsort_rows, group_rows, rank_texts

_NO_INTS, _NO_BYTES = np.zeros(0, np.int64), np.zeros(0, np.uint8)
_MAX_MOVES_PER_ROW = 6  # Beyond this, a full sort is faster than insertion sort.


class ComparableKeys(NamedTuple):
    words: Ints = _NO_INTS
    offsets: Ints = _NO_INTS
    data: Bytes = _NO_BYTES


def is_word_sized(arrow_type: pa.DataType) -> bool:
    return arrays.is_fixed_width(arrow_type) or pa.types.is_boolean(arrow_type)


def encode_order_keys(columns: Sequence[Array], order: Sequence[OrderKey]) -> ComparableKeys:
    first = columns[order[0].position]
    if len(order) == 1 and arrays.get_validity(first) is None:
        if (words := _to_comparable_words(first)) is not None:
            return ComparableKeys(~words if order[0].descending else words)
        if arrays.is_bytes(first.type) and not order[0].descending:
            return ComparableKeys(_NO_INTS, *arrays.get_text_parts(first))
    return ComparableKeys(
        _NO_INTS,
        *arrays.get_text_parts(encode_sortable_bytes(*_get_sort_arguments(columns, order))),
    )


def _to_comparable_words(array: Array) -> Ints | None:
    if arrays.is_dictionary_encoded(array) and len(array.dictionary) <= len(array):
        return rank_texts(array.dictionary).take(arrays.get_values(array.indices))
    if pa.types.is_floating(array.type):
        array = arrays.from_values(arrays.get_values(array) + 0.0)  # Normalize -0.0 to 0.0.
    return to_words(array) if is_word_sized(array.type) else None


def _get_sort_arguments(
    columns: Sequence[Array], order: Sequence[OrderKey]
) -> tuple[list[Array], list[Direction]]:
    return [columns[key.position] for key in order], [
        (key.descending, key.nulls_first) for key in order
    ]


def argsort_by(columns: Sequence[Array], order: Sequence[OrderKey]) -> Ints:
    return (
        argsort_rows(*_get_sort_arguments(columns, order)) if order else np.arange(len(columns[0]))
    )


def sort_within_groups(
    ids: Ints,
    group_count: int,
    columns: Sequence[Array],
    order: Sequence[OrderKey],
    limit: int | None = None,
) -> tuple[Ints, Ints]:
    """Return offsets and row indices: each group's first `limit`, stably sorted by `order`."""
    offsets, rows = group_rows(ids, group_count)
    if order and len(ids):
        count, max_moves = limit or len(ids), _MAX_MOVES_PER_ROW * len(ids)
        if not partial_sort_groups(
            *encode_order_keys(columns, order), offsets, rows, count, max_moves
        ):
            keys, directions = _get_sort_arguments(columns, order)
            rows = argsort_rows([arrays.from_values(ids), *keys], [ASCENDING, *directions])
    if limit is None:
        return offsets, rows
    lengths = np.minimum(np.diff(offsets), limit)
    return arrays.to_offsets(lengths), rows.take(concat_ranges(offsets[:-1], lengths))


def is_ascending(numbers: Ints) -> bool:
    return bool((numbers[1:] >= numbers[:-1]).all())
