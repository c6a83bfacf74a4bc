"""Text interning: dense ids for texts, so that grouping and joining process only integers."""

from typing import NamedTuple

import numpy as np

from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.kernels import hashing
from mrql.runtime.kernels.array_types import Ints, Mask, Numbers


def hash_texts(text: Array) -> Ints:
    """Hash by value, so that the result does not depend on dictionary encoding."""
    if arrays.is_dictionary_encoded(text) and len(text.dictionary) < len(text):
        return arrays.gather(hash_texts(text.dictionary), arrays.get_values(text.indices))
    hashes = np.empty(len(text), np.int64)
    hashing.hash_texts(*arrays.get_text_parts(arrays.decode_dictionary(text)), hashes)
    return hashes


class _DictionaryIds(NamedTuple):
    """Cached `ids` of the entries of `dictionary`, valid where `seen` is true."""

    dictionary: Array
    key: tuple[int, ...]
    seen: Mask
    ids: Numbers


class TextTable:
    def __init__(self) -> None:
        self.count = 0
        self._slots = np.zeros(0, np.uint64)
        self._offsets = np.zeros(1, np.int64)
        self._data = np.zeros(0, np.uint8)
        self._cached: _DictionaryIds | None = None

    @property
    def nbytes(self) -> int:
        return self._slots.nbytes + 8 * self.count + int(self._offsets[self.count])

    def get_texts(self, arrow_type: Array) -> Array:
        """Return the interned texts in id order, as `arrow_type`."""
        offsets = self._offsets[: self.count + 1]
        return arrays.from_text_parts(offsets, self._data[: offsets[-1]], arrow_type=arrow_type)

    def get_ids(self, text: Array, insert: bool) -> Numbers:
        """Return each text's id. An absent text gets the next id if `insert`, else -1."""
        if not arrays.is_dictionary_encoded(text):
            return self._get_decoded_ids(text, insert)
        dictionary, codes = text.dictionary, arrays.get_values(text.indices)
        key = (insert, *arrays.get_memory_key(dictionary))
        if self._cached is None or self._cached.key != key:
            entry_count = len(dictionary)
            self._cached = _DictionaryIds(
                dictionary, key, np.zeros(entry_count, np.bool_), np.empty(entry_count, np.int32)
            )
        unseen = np.empty(min(len(codes), len(dictionary)), np.int64)
        unseen = unseen[: hashing.collect_unseen_codes(codes, self._cached.seen, unseen)]
        if len(unseen):
            self._cached.ids[unseen] = self._get_decoded_ids(
                arrays.take(dictionary, unseen), insert
            )
        return arrays.gather(self._cached.ids, codes)

    def _get_decoded_ids(self, text: Array, insert: bool) -> Ints:
        offsets, data = arrays.get_text_parts(text)
        extra_capacity = (len(text), int(offsets[-1] - offsets[0])) if insert else (0, 0)
        self._reserve_capacity(*extra_capacity)
        ids = hash_texts(text)
        self.count = hashing.intern_texts(
            self._slots, self._offsets, self._data, self.count, insert, offsets, data, ids
        )
        return ids

    def _reserve_capacity(self, text_count: int, byte_count: int) -> None:
        count = self.count + text_count
        if 4 * count >= 3 * len(self._slots):
            slots = np.zeros(2 << count.bit_length(), np.uint64)
            if self.count:
                hashing.move_text_slots(self._slots, slots)
            self._slots = slots
        used_bytes = int(self._offsets[self.count])
        self._offsets = _ensure_capacity(self._offsets, self.count + 1, count + 1)
        self._data = _ensure_capacity(self._data, used_bytes, used_bytes + byte_count + 8)


def _ensure_capacity(data: Numbers, length: int, capacity: int) -> Numbers:
    if capacity <= len(data):
        return data
    resized = np.empty(max(capacity, 2 * len(data)), data.dtype)
    resized[:length] = data[:length]
    return resized
