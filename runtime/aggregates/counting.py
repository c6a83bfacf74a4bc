"""Aggregates that count rows, distinct values and value frequencies."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from mrql.planner.types import BIGINT, DOUBLE, UBIGINT, UINTEGER, make_map_type
from mrql.runtime.aggregates.aggregate_function import AggregateFunction, AggregateSetup, OrderKey
from mrql.runtime.aggregates.buffered_state import (
    DistinctAggregate,
    FirstRowAggregate,
    FrequencyAggregate,
    GroupedRows,
    collect_lists,
)
from mrql.runtime.aggregates.fixed_state import CountAggregate, to_double_array
from mrql.runtime.aggregates.min_max import resolve_top_type
from mrql.runtime.aggregates.order_keys import sort_within_groups
from mrql.runtime.aggregates.registry import aggregate
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.physical_types import get_storage_type
from mrql.runtime.expressions.signatures import ANY, T
from mrql.runtime.kernels.array_types import Ints, Mask
from mrql.runtime.kernels.selection import compute_register_codes, update_registers
from mrql.runtime.keys.hash_table import hash_rows

_BY_COUNT_DESCENDING = [OrderKey(1, descending=True)]


@aggregate("count count_star", [], returns=BIGINT, help="How many rows there are: `count(*)`.")
@aggregate("count", [ANY], returns=BIGINT, help="How many values are not NULL.")
@aggregate("regr_count", [DOUBLE, DOUBLE], returns=UINTEGER, help="How many pairs have no NULL.")
def _build_count(setup: AggregateSetup) -> AggregateFunction:
    return CountAggregate(get_storage_type(setup.call.type))


@aggregate("histogram", [T], returns=make_map_type(T, UBIGINT))
def _build_histogram(setup: AggregateSetup) -> AggregateFunction:
    """A map from each value, in order, to its frequency."""
    arrow_type = get_storage_type(setup.call.type)

    def finish_groups(rows: GroupedRows, group_count: int) -> Array:
        offsets, indices = sort_within_groups(rows.ids, group_count, rows.columns, [OrderKey(0)])
        keys, counts = (arrays.take(column, indices) for column in rows.columns)
        entries = arrays.make_map_entries(
            arrays.decode_dictionary(keys), counts.view(pa.uint64()), arrow_type
        )
        return arrays.from_list_parts(offsets, entries, offsets[1:] > offsets[:-1], arrow_type)

    return FrequencyAggregate(setup.data_types[0], finish_groups)


@aggregate("mode", [T], returns=T)
def _build_mode(setup: AggregateSetup) -> AggregateFunction:
    """The most frequent value; among ties, the first to appear."""

    def finish_groups(rows: GroupedRows, group_count: int) -> Array:
        most_frequent = FirstRowAggregate([setup.data_types[0], BIGINT], _BY_COUNT_DESCENDING)
        most_frequent.add(rows.columns, rows.ids, group_count, None)
        return most_frequent.finish(group_count)

    return FrequencyAggregate(setup.data_types[0], finish_groups)


@aggregate("approx_top_k", [ANY, BIGINT], returns=resolve_top_type, value_count=1)
def _build_top_k(setup: AggregateSetup) -> AggregateFunction:
    """The k most frequent values, by descending frequency. They are counted exactly."""
    limit = setup.constants[0]
    return FrequencyAggregate(
        setup.data_types[0],
        lambda rows, group_count: collect_lists(rows, group_count, _BY_COUNT_DESCENDING, limit),
    )


@aggregate("entropy", [ANY], returns=DOUBLE)
def _build_entropy(setup: AggregateSetup) -> AggregateFunction:
    """The entropy of the values, in bits."""

    def finish_groups(rows: GroupedRows, group_count: int) -> Array:
        counts = arrays.get_values(rows.columns[1])
        totals = np.bincount(rows.ids, counts, group_count).take(rows.ids)
        bits = np.bincount(rows.ids, counts / totals * np.log2(totals / counts), group_count)
        return to_double_array(bits.astype(np.float64), None)

    return FrequencyAggregate(setup.data_types[0], finish_groups)


class _HyperLogLog(DistinctAggregate):
    """Stores the distinct (register, rank) pairs, so that a small group has a small state."""

    _INDEX_BITS = 14
    _REGISTER_COUNT = 1 << _INDEX_BITS
    _MAX_DENSE_GROUPS = 256

    def __init__(self) -> None:
        super().__init__([BIGINT], self._estimate_counts)
        # The rank of each register, for up to `_MAX_DENSE_GROUPS` groups.
        self._registers = np.zeros(0, np.uint8)

    def add(self, inputs: Sequence[Array], ids: Ints, group_count: int, mask: Mask | None) -> None:
        codes = np.empty(len(ids), np.int64)
        compute_register_codes(hash_rows(inputs), self._INDEX_BITS, codes)
        self._update_registers(codes if mask is None else codes * mask, ids, group_count)

    def merge(self, states: Array, ids: Ints, group_count: int) -> None:
        code_ids, [codes] = GroupedRows.from_lists(states, ids, 1)
        self._update_registers(arrays.get_values(codes), code_ids, group_count)

    def _update_registers(self, codes: Ints, ids: Ints, group_count: int) -> None:
        """A code of zero marks a row to skip."""
        if (
            group_count > self._MAX_DENSE_GROUPS
            or len(ids) < group_count * self._REGISTER_COUNT // 64
        ):
            super().add(
                [arrays.from_values(codes)], ids, group_count, None if codes.all() else codes > 0
            )
            return
        if missing_count := group_count * self._REGISTER_COUNT - len(self._registers):
            self._registers = np.pad(self._registers, (0, missing_count))
        update_registers(codes, ids, self._INDEX_BITS, self._registers)

    @property
    def nbytes(self) -> int:
        return super().nbytes + self._registers.nbytes

    def _get_rows(self) -> GroupedRows:
        used = np.flatnonzero(self._registers != 0)
        codes = (used & self._REGISTER_COUNT - 1) << 6 | self._registers[used]
        ids, [sparse] = super()._get_rows()
        codes = np.concatenate([codes, arrays.get_values(sparse)])
        return GroupedRows(
            np.concatenate([used >> self._INDEX_BITS, ids]), [arrays.from_values(codes)]
        )

    @classmethod
    def _estimate_counts(cls, rows: GroupedRows, group_count: int) -> Array:
        register_count = cls._REGISTER_COUNT
        codes = np.sort(rows.ids << (cls._INDEX_BITS + 6) | arrays.get_values(rows.columns[0]))
        max_codes = codes[np.diff(codes >> 6, append=-1) != 0]
        ids = max_codes >> (cls._INDEX_BITS + 6)
        empty_counts = register_count - np.bincount(ids, minlength=group_count)
        probabilities = (0.5 ** np.arange(64)).take(max_codes & 63)
        raw_estimate = (
            0.7213
            * register_count**2
            / (empty_counts + np.bincount(ids, probabilities, group_count))
        )
        estimate = np.where(
            empty_counts > register_count / 25,
            register_count * np.log(register_count / empty_counts),
            raw_estimate,
        )
        return arrays.from_values(np.rint(estimate).astype(np.int64))


@aggregate("approx_count_distinct", [ANY], returns=BIGINT, idempotent=True)
def _build_approximate_distinct(setup: AggregateSetup) -> AggregateFunction:
    """How many distinct values there are, typically to within 1%."""
    return _HyperLogLog()
