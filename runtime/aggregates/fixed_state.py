"""Aggregate functions with a fixed-width state that does not depend on row order."""

from abc import abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from mrql.runtime.aggregates.aggregate_function import AggregateFunction
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.kernels import aggregation
from mrql.runtime.kernels.array_types import Floats, Ints, Mask, Numbers
from mrql.runtime.keys.encoding import from_words, to_words

type Merger = Callable[[Numbers, Ints, Numbers], None]
type Finisher = Callable[[Numbers], Array]


class FixedAggregate(AggregateFunction):
    """One state of `width` 8-byte numbers per group; state[0] is 0 while the group is empty.

    Masked-out rows accumulate into an extra last state, which is cheaper than filtering them.
    """

    is_bounded = True

    def __init__(self, width: int, dtype: type, merger: Merger, finisher: Finisher) -> None:
        self._states: Numbers = np.zeros((1, width), dtype)
        self.merger = merger
        self.finisher = finisher

    @abstractmethod
    def _add_rows(self, inputs: Sequence[Array], ids: Ints) -> None: ...

    def _add_to_single_group(self, inputs: Sequence[Array], ids: Ints) -> None:
        """Fast path for a single group and no mask."""
        self._add_rows(inputs, ids)

    def add(self, inputs: Sequence[Array], ids: Ints, group_count: int, mask: Mask | None) -> None:
        self.reserve_states(group_count)
        if mask is not None:
            masked_ids = np.empty_like(ids)
            aggregation.redirect_masked_ids(ids, mask, len(self._states) - 1, masked_ids)
            self._add_rows(inputs, masked_ids)
        elif group_count == 1 and len(ids):
            self._add_to_single_group(inputs, ids)
        else:
            self._add_rows(inputs, ids)

    def merge(self, states: Array, ids: Ints, group_count: int) -> None:
        self.merger(self.reserve_states(group_count), ids, self.view_states(states))

    def view_states(self, states: Array) -> Numbers:
        width, dtype = self._states.shape[1], self._states.dtype
        flat = arrays.view_buffer(
            states.buffers()[1], dtype, states.offset * width, len(states) * width
        )
        return flat.reshape(-1, width)

    def reserve_states(self, group_count: int) -> Numbers:
        capacity, width = self._states.shape
        if capacity <= group_count:
            resized = np.zeros((max(group_count + 1, 2 * capacity), width), self._states.dtype)
            resized[: capacity - 1] = self._states[:-1]
            self._states = resized
        return self._states[:group_count]

    def get_states(self, group_count: int) -> Array:
        arrow_type = pa.binary(8 * self._states.shape[1])
        return pa.Array.from_buffers(
            arrow_type, group_count, [None, pa.py_buffer(self.reserve_states(group_count).ravel())]
        )

    def finish(self, group_count: int) -> Array:
        return self.finisher(self.reserve_states(group_count))

    @property
    def nbytes(self) -> int:
        return self._states.nbytes


def get_nonempty_mask(table: Numbers) -> Mask:
    mask: Mask = table[:, 0] != 0
    return mask


def to_double_array(values: Floats, valid: Mask | None) -> Array:
    return arrays.from_values(values, pa.float64(), valid)


class CountAggregate(FixedAggregate):
    def __init__(self, arrow_type: pa.DataType) -> None:
        def finish_states(table: Ints) -> Array:
            return arrays.from_values(table[:, 0]).cast(arrow_type)

        super().__init__(1, np.int64, aggregation.merge_sums, finish_states)

    def _add_rows(self, inputs: Sequence[Array], ids: Ints) -> None:
        aggregation.add_counts(self._states, ids)

    def _add_to_single_group(self, inputs: Sequence[Array], ids: Ints) -> None:
        self._states[0, 0] += len(ids)


class FloatSum(FixedAggregate):
    """A count and a sum."""

    def __init__(self, finisher: Finisher) -> None:
        super().__init__(2, np.float64, aggregation.merge_sums, finisher)

    def _add_rows(self, inputs: Sequence[Array], ids: Ints) -> None:
        aggregation.add_floats(self._states, ids, arrays.get_values(inputs[0]))

    def _add_to_single_group(self, inputs: Sequence[Array], ids: Ints) -> None:
        self._states[0] += (len(ids), arrays.get_values(inputs[0]).sum())


class IntegerSum(FixedAggregate):
    """A count, and an exact sum as two signed digits in base 2**64."""

    def __init__(self, finisher: Finisher) -> None:
        super().__init__(3, np.int64, aggregation.merge_integers, finisher)

    def _add_rows(self, inputs: Sequence[Array], ids: Ints) -> None:
        aggregation.add_integers(self._states, ids, to_words(inputs[0]))

    def _add_to_single_group(self, inputs: Sequence[Array], ids: Ints) -> None:
        aggregation.add_integers_to_one(self._states, to_words(inputs[0]))


class WideSum(FixedAggregate):
    """Like `IntegerSum`, for 128-bit values, with three digits."""

    def __init__(self, finisher: Finisher) -> None:
        super().__init__(4, np.int64, aggregation.merge_integers, finisher)

    def _add_rows(self, inputs: Sequence[Array], ids: Ints) -> None:
        aggregation.add_wide_integers(self._states, ids, arrays.get_values(inputs[0]))


class MinMaxAggregate(FixedAggregate):
    """The minimum or maximum, encoded as a uint64 such that both select the largest encoding."""

    def __init__(self, arrow_type: pa.DataType, is_max: bool) -> None:
        self._xor_mask = np.uint64(2**63 if is_max else 2**63 - 1)
        self._reduce = np.max if is_max else np.min
        xor_mask = self._xor_mask

        def finish_states(table: Numbers) -> Array:
            return from_words(
                (table[:, 1] ^ xor_mask).view(np.int64), arrow_type, get_nonempty_mask(table)
            )

        super().__init__(2, np.uint64, aggregation.merge_maximum, finish_states)

    def _add_rows(self, inputs: Sequence[Array], ids: Ints) -> None:
        aggregation.add_maximum(
            self._states, ids, to_words(inputs[0]).view(np.uint64), self._xor_mask
        )

    def _add_to_single_group(self, inputs: Sequence[Array], ids: Ints) -> None:
        extreme = self._reduce(to_words(inputs[0]), keepdims=True)
        aggregation.add_maximum(self._states, ids[:1], extreme.view(np.uint64), self._xor_mask)


class MapMergeAggregate(FixedAggregate):
    """Maps each row to a state and merges them. A state is 1, then the result of `make_state`."""

    _CHUNK_ROWS = 8192  # The states of one chunk fit in the CPU cache.

    def __init__(
        self,
        width: int,
        make_state: Callable[..., Sequence[Numbers | float]],
        merger: Merger,
        finisher: Finisher,
        dtype: type = np.float64,
    ) -> None:
        super().__init__(width, dtype, merger, finisher)
        self._make_state = make_state

    def _add_rows(self, inputs: Sequence[Array], ids: Ints) -> None:
        values = [arrays.get_values(array) for array in inputs]
        states = np.ones(
            (min(self._CHUNK_ROWS, len(ids)), self._states.shape[1]), self._states.dtype
        )
        for start in range(0, len(ids), self._CHUNK_ROWS):
            chunk = slice(start, start + self._CHUNK_ROWS)
            for column, numbers in enumerate(self._make_state(*[v[chunk] for v in values]), 1):
                states[: len(ids[chunk]), column] = numbers
            self.merger(self._states, ids[chunk], states)
