"""Stable in-memory sorting of rows.

The key prefix and the row index are packed into one word and sorted by numpy's vectorized sort.
Only rows with equal prefixes are then compared further, component by component.
"""

from collections.abc import Sequence

import numpy as np

from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.kernels import sorting
from mrql.runtime.kernels.array_types import Ints, Mask, Words
from mrql.runtime.keys.encoding import Direction, KeyComponent, as_int64, encode_keys


def argsort_rows(columns: Sequence[Array], directions: Sequence[Direction] = ()) -> Ints:
    """Return the row indices in sorted order."""
    return _sort_components(_encode_sort_components(columns, directions), len(columns[0]))[0]


def find_top_rows(columns: Sequence[Array], directions: Sequence[Direction], count: int) -> Ints:
    """Return the first `count` indices of `argsort_rows`, without sorting the other rows."""
    if not 0 < 4 * count < len(columns[0]):
        return argsort_rows(columns, directions)[:count]
    prefixes, _ = _pack_prefixes(
        _encode_sort_components(columns, directions), len(columns[0]), free_bits=32
    )
    rows = np.flatnonzero(prefixes <= np.partition(prefixes, count - 1)[count - 1])
    return rows[argsort_rows([arrays.take(array, rows) for array in columns], directions)[:count]]


def group_rows(ids: Ints, group_count: int) -> tuple[Ints, Ints]:
    """Return offsets and row indices: group g has rows[offsets[g] : offsets[g + 1]], ascending."""
    offsets, rows = np.zeros(group_count + 2, np.int64), np.empty(len(ids), np.int64)
    sorting.counting_sort(ids, offsets, rows)
    return offsets[:-1], rows


def _encode_sort_components(
    columns: Sequence[Array], directions: Sequence[Direction]
) -> list[KeyComponent]:
    components = encode_keys(columns, directions)
    return [
        _rank_component(component)
        for component in components
        if component.numbers is not None or component.text is not None
    ]


def _rank_component(component: KeyComponent) -> KeyComponent:
    """Replace dictionary-encoded text by the ranks of its entries, or else decode it."""
    if not arrays.is_dictionary_encoded(component.text):
        return component
    entries = component.text.dictionary
    if len(entries) >= len(component.text):
        return component._replace(text=arrays.decode_dictionary(component.text))
    return KeyComponent(
        rank_texts(entries).take(arrays.get_values(component.text.indices)),
        None,
        component.descending,
    )


def rank_texts(entries: Array) -> Ints:
    """Return integers that compare as `entries` do."""
    order, starts = _sort_components([KeyComponent(text=entries)], len(entries))
    ranks = np.empty(len(entries), np.int64)
    ranks[order] = np.cumsum(starts)
    return ranks


def _sort_components(components: list[KeyComponent], row_count: int) -> tuple[Ints, Mask]:
    """Return the sorted row indices, and the mask of positions that start a run of equal rows."""
    starts = np.ones(row_count, np.bool_)
    if row_count < 2:
        return np.arange(row_count), starts
    row_bits = (row_count - 1).bit_length()
    packed, remaining = _pack_prefixes(components, row_count, free_bits=64 - row_bits)
    if not sorting.append_row_numbers(packed, row_bits):
        packed.sort()
    sorting.split_row_numbers(packed, row_bits, starts)
    rows = packed.view(np.int64)
    for component in remaining:
        if starts.all():
            break
        scratch = np.empty(row_count, np.uint64), np.empty(2 * row_count, np.uint64)
        if component.numbers is not None:
            sorting.refine_by_numbers(
                as_int64(component.numbers), component.xor_mask, rows, starts, *scratch
            )
        else:
            offsets, data = arrays.get_text_parts(component.text)
            depths = np.zeros(row_count, np.int64)
            sorting.refine_by_text(
                offsets, data, component.xor_mask, rows, starts, *scratch, depths
            )
    return rows, starts


def _pack_prefixes(
    components: list[KeyComponent], row_count: int, free_bits: int
) -> tuple[Words, list[KeyComponent]]:
    """Return the first `free_bits` bits of each key, and the components not fully included."""
    packed = np.zeros(row_count, np.uint64)
    for index, component in enumerate(components):
        numbers = component.numbers
        if numbers is None:
            numbers = np.empty(row_count, np.int64)
            sorting.load_leading_chunks(*arrays.get_text_parts(component.text), numbers)
        low = int(numbers.min())
        required_bits = (int(numbers.max()) - low).bit_length()
        if width := min(required_bits, free_bits):
            sorting.append_bits(
                packed, numbers, low, component.xor_mask, required_bits - width, width
            )
        if width < required_bits or component.numbers is None:
            return packed, components[index:]
        free_bits -= width
    return packed, []
