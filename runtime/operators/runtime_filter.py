"""Drop rows early that a later join will not match."""

from collections.abc import Iterator

import numpy as np

from mrql.planner.stages import KeyFilter
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.batch import Batch
from mrql.runtime.columnar.context import Context
from mrql.runtime.kernels import hashing
from mrql.runtime.kernels.array_types import Ints, Numbers
from mrql.runtime.keys.hash_table import hash_rows
from mrql.runtime.shuffle.inputs import TaskInputs

_MAX_EXACT_BITS = 1 << 27
_BITS_PER_KEY = 16
_MAX_PASS_RATIO = 0.75
# The number of batches to pass unfiltered after one exceeds `_MAX_PASS_RATIO`.
_BYPASS_BATCHES = 8


class _KeySet:
    """A bitmap: of the keys themselves if they are integers in a small range, else of hashes."""

    def __init__(self, keys: Array) -> None:
        keys = keys.drop_null()
        self._is_exact, self._base = False, 0
        bit_count = 1 << (_BITS_PER_KEY * len(keys)).bit_length()
        if len(keys) and (integers := arrays.get_integers(keys)) is not None:
            low, high = int(integers.min()), int(integers.max())
            if high - low < min(_MAX_EXACT_BITS, max(bit_count << 8, 1 << 20)):
                self._is_exact, self._base, bit_count = True, low, high - low + 1
        self._mask = np.uint64(2**64 - 1 if self._is_exact else bit_count - 1)
        self._sentinel_bit = np.uint64(bit_count)
        self._bits = np.zeros(bit_count // 64 + 1, np.uint64)
        self.nbytes = self._bits.nbytes
        hashing.set_bits(self._bits, self._encode_keys(keys), self._base, self._mask)

    def find_rows(self, keys: Array) -> Ints:
        rows = np.empty(len(keys), np.int64)
        encoded = self._encode_keys(keys)
        return rows[
            : hashing.select_rows_with_bit(
                self._bits, encoded, self._base, self._mask, self._sentinel_bit, rows
            )
        ]

    def _encode_keys(self, keys: Array) -> Numbers:
        return arrays.get_values(keys) if self._is_exact else hash_rows([keys]).view(np.int64)


def run_key_filter(
    plan: KeyFilter, batches: Iterator[Batch], inputs: TaskInputs, context: Context
) -> Iterator[Batch]:
    def build_key_set() -> _KeySet:
        [column] = plan.allowed_keys.columns
        return _KeySet(
            Batch.concat(list(inputs.read(plan.allowed_keys, context)), [column])[column]
        )

    allowed = inputs.get_or_build(plan.allowed_keys, KeyFilter, build_key_set)
    bypass_count = 0
    for batch in batches:
        if bypass_count:
            bypass_count -= 1
        elif len(rows := allowed.find_rows(batch[plan.key])) > _MAX_PASS_RATIO * batch.length:
            bypass_count = _BYPASS_BATCHES
        else:
            batch = batch.take(rows)
        yield batch
