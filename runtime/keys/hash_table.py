"""Map keys of any type to dense ids for grouping and joining, and to hashes for partitioning.

Each key component is packed into the bits that its value range requires. If the total is small, the
packed key indexes an array directly; otherwise the packed words are stored in a hash table.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.kernels import hashing
from mrql.runtime.kernels.array_types import Ints, Mask, Numbers, Words
from mrql.runtime.keys.encoding import as_int64, encode_keys
from mrql.runtime.keys.interning import TextTable, hash_texts

_INT64 = range(-(2**63), 2**63)
_SMALL_TABLE_SLOTS = 1 << 12
# An int32 slot is a tenth of the size of a key in the hash table.
_DIRECT_SLOTS_PER_KEY = 24
_MAX_DIRECT_SLOTS = 1 << 30


def hash_rows(columns: Sequence[Array]) -> Words:
    """Equal rows have equal hashes on every machine, with or without dictionary encoding."""
    hashes = np.zeros(len(columns[0]), np.uint64)
    # Skip the NULL flags, which are absent from a batch without NULLs.
    for numbers, text, _ in encode_keys(columns):
        if text is not None:
            hashing.mix_numbers(hashes, hash_texts(text))
        elif numbers is not None and numbers.dtype != np.int8:
            hashing.mix_numbers(hashes, numbers)
    return hashes


def assign_buckets(columns: Sequence[Array], bucket_count: int, salt: int = 0) -> Ints:
    """Return each row's bucket. A different `salt` redistributes the rows of one bucket."""
    hashes = hash_rows(columns)
    buckets = np.empty(len(hashes), np.int64)
    hashing.scale_hashes(hashes, salt, bucket_count, buckets)
    return buckets


class _BitField(NamedTuple):
    """The `bits` bits at `shift` in word `word` that store a component's offset from `base`."""

    word: int
    shift: int
    bits: int
    base: int

    @property
    def max_value(self) -> np.uint64:
        return np.uint64((1 << self.bits) - 1)


class KeyTable:
    """Assigns distinct keys ids from zero, in order of first appearance. NULLs compare equal."""

    def __init__(self) -> None:
        self.count = 0
        self._text_tables: dict[int, TextTable] = defaultdict(TextTable)
        self._bit_fields: list[_BitField] = []
        self._slots: Numbers = np.zeros(0, np.int32)
        # Hash table capacity; zero while the slots are addressed directly.
        self._capacity = 0
        # The components of the new keys, per inserted batch.
        self._components: list[list[Numbers | None]] = []
        self._added_counts: list[int] = []
        self._keys: list[list[Array]] = []
        self._key_bytes = 0

    @property
    def nbytes(self) -> int:
        return (
            self._slots.nbytes + self._key_bytes + sum(t.nbytes for t in self._text_tables.values())
        )

    def insert(self, columns: Sequence[Array], store_keys: bool = True) -> Ints:
        """Insert each row's key and return its id. `get_keys` requires `store_keys`."""
        row_count = len(columns[0])
        if not row_count:
            return np.zeros(0, np.int64)
        components, last_indices = self._encode_components(columns, insert=True)
        words, out_of_range = (
            self._pack_words(components, row_count) if self._bit_fields else (None, None)
        )
        is_full = 0 < self._capacity * 3 < (self.count + row_count) * 4
        if words is None or out_of_range is not None or is_full:
            self._rebuild_slots(components, row_count)
            words, _ = self._pack_words(components, row_count)
        ids, new_rows = self._insert_words(words)
        if len(new_rows):
            self._store_keys(columns if store_keys else (), components, last_indices, new_rows)
        return ids

    def lookup(self, columns: Sequence[Array]) -> Ints:
        """Return the id of each row's key, or -1 if it is absent."""
        row_count = len(columns[0])
        if not self.count:
            return np.full(row_count, -1)
        words, out_of_range = self._pack_words(
            self._encode_components(columns, insert=False)[0], row_count
        )
        ids = np.empty(row_count, np.int64)
        if self._capacity:
            hashing.probe_hashed(self._slots, self._capacity, words, -1, ids, ids)
        else:
            hashing.lookup_direct(self._slots, words[0], ids)
        if out_of_range is not None:
            ids[out_of_range] = -1
        return ids

    def get_keys(self) -> list[Array]:
        """Return the keys of a non-empty table in id order. Text is dictionary-encoded."""
        columns = []
        for chunks in zip(*self._keys, strict=True):
            if isinstance(chunks[0], _TextIds):
                entries = self._text_tables[chunks[0].component_index].get_texts(
                    chunks[0].arrow_type
                )
                codes = arrays.concat([chunk.ids for chunk in chunks])
                columns.append(
                    arrays.make_dictionary_array(
                        arrays.get_values(codes), entries, arrays.get_validity(codes)
                    )
                )
            else:
                columns.append(arrays.concat(chunks))
        return columns

    def _encode_components(
        self, columns: Sequence[Array], insert: bool
    ) -> tuple[list[Numbers | None], list[int]]:
        """Return integer components (None if all zero) and each column's last component index."""
        components: list[Numbers | None] = []
        last_indices = []
        for array in columns:
            for numbers, text, _ in encode_keys([array]):
                components.append(
                    numbers
                    if text is None
                    else self._text_tables[len(components)].get_ids(text, insert)
                )
            last_indices.append(len(components) - 1)
        return components, last_indices

    def _store_keys(
        self,
        columns: Sequence[Array],
        components: list[Numbers | None],
        last_indices: list[int],
        rows: Ints,
    ) -> None:
        new_components = [
            None if component is None else component.take(rows) for component in components
        ]
        self._components.append(new_components)
        self._added_counts.append(len(rows))
        self._key_bytes += sum(
            component.nbytes for component in new_components if component is not None
        )
        keys = []
        for array, component in zip(columns, last_indices, strict=False):
            arrow_type = (
                array.type.value_type if arrays.is_dictionary_encoded(array) else array.type
            )
            if arrays.is_bytes(arrow_type) and (ids := new_components[component]) is not None:
                valid = None if (nulls := new_components[component - 1]) is None else nulls == 0
                keys.append(
                    _TextIds(component, arrow_type, arrays.from_values(as_int64(ids), valid=valid))
                )
            else:
                keys.append(key := arrays.decode_dictionary(arrays.take(array, rows)))
                self._key_bytes += key.nbytes
        self._keys.append(keys)

    def _pack_words(
        self, components: list[Numbers | None], row_count: int
    ) -> tuple[Words, Mask | None]:
        """Return the packed words, and the mask of rows that overflow a bit field, if any."""
        words = np.empty((self._bit_fields[-1].word + 1, row_count), np.uint64)
        out_of_range, unwritten = None, set(range(len(words)))
        for component, field in zip(components, self._bit_fields, strict=True):
            if component is None:
                continue
            word, is_first = words[field.word], field.word in unwritten
            unwritten.discard(field.word)
            if not hashing.pack_component(
                word, component, field.base, field.shift, field.max_value, is_first
            ):
                overflowed = (as_int64(component) - field.base).view(np.uint64) > field.max_value
                out_of_range = overflowed if out_of_range is None else out_of_range | overflowed
        for word in unwritten:
            words[word] = 0
        return words, out_of_range

    def _insert_words(self, words: Words) -> tuple[Ints, Ints]:
        ids, new_rows = np.empty(words.shape[1], np.int64), np.empty(words.shape[1], np.int64)
        if self._capacity:
            added_count = hashing.probe_hashed(
                self._slots, self._capacity, words, self.count, ids, new_rows
            )
        else:
            added_count = hashing.insert_direct(self._slots, words[0], self.count, ids, new_rows)
        self.count += added_count
        return ids, new_rows[:added_count]

    def _rebuild_slots(self, components: list[Numbers | None], row_count: int) -> None:
        """Allocate slots for the stored keys plus `row_count` more; reinsert the stored keys."""
        key_count = self.count + row_count
        ranges = [_get_range(chunks) for chunks in zip(*self._components, components, strict=True)]
        widths = [(high - low).bit_length() for low, high in ranges]
        for index, field in enumerate(self._bit_fields):
            # A range that has grown will likely grow again.
            low, high = ranges[index]
            has_grown = low < field.base or high >= field.base + (1 << field.bits)
            had_padding = field.bits > widths[index]
            if 1 < widths[index] < 64 and (has_grown or had_padding):
                widths[index] += 1
        slot_count = 1 << sum(widths)
        is_direct = slot_count <= min(
            max(_SMALL_TABLE_SLOTS, _DIRECT_SLOTS_PER_KEY * key_count), _MAX_DIRECT_SLOTS
        )
        self._bit_fields = _allocate_bit_fields(ranges, widths, pad=not is_direct)
        if is_direct:
            self._capacity, self._slots = 0, np.zeros(slot_count, np.int32)
        else:
            self._capacity = (
                1 << (key_count * (3 if self.count else 2) - key_count // 2).bit_length()
            )
            self._slots = np.zeros(self._capacity * (self._bit_fields[-1].word + 2), np.uint64)
        self.count = 0
        for stored, count in zip(self._components, self._added_counts, strict=True):
            self._insert_words(self._pack_words(stored, count)[0])


class _TextIds(NamedTuple):
    component_index: int
    arrow_type: Array
    ids: Array


def _get_range(chunks: Sequence[Numbers | None]) -> tuple[int, int]:
    """Return (min, max). A flag's min is zero, since a later batch may omit the flags."""
    lows = [0 if c is None or c.dtype == np.int8 else int(c.min()) for c in chunks]
    return min(lows), max(0 if chunk is None else int(chunk.max()) for chunk in chunks)


def _allocate_bit_fields(
    ranges: list[tuple[int, int]], widths: list[int], pad: bool
) -> list[_BitField]:
    """Assign components to 64-bit words in order.

    With `pad`, a word's unused bits are divided among its components wider than one bit.
    """
    words: list[list[int]] = [[]]
    for index, width in enumerate(widths):
        if sum(widths[other] for other in words[-1]) + width > 64:
            words.append([])
        words[-1].append(index)
    fields = []
    for word, members in enumerate(words):
        varying = [index for index in members if widths[index] > 1]
        padding = (64 - sum(widths[index] for index in members)) // max(len(varying), 1)
        shift = 0
        for index in members:
            bits = widths[index] + (padding if pad and index in varying else 0)
            fields.append(_BitField(word, min(shift, 63), bits, _choose_base(*ranges[index], bits)))
            shift += bits
    return fields


def _choose_base(low: int, high: int, bits: int) -> int:
    if low >= 0 and high < 1 << bits < 1 << 64:
        return 0
    centred = low - ((1 << bits) - 1 - (high - low)) // 2
    return min(max(centred, _INT64.start), _INT64.stop - (1 << bits))
