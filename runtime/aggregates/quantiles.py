"""Medians and quantiles: exact ones by selection, and approximate ones from a t-digest."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mrql.common.errors import Error
from mrql.planner.expressions import Expr
from mrql.planner.types import (
    BIGINT,
    DATE,
    DOUBLE,
    FLOAT,
    HUGEINT,
    INTEGER,
    INTERVAL,
    TIME,
    TIMESTAMP,
    TIMESTAMPTZ,
    Type,
    make_list_type,
)
from mrql.runtime.aggregates.aggregate_function import AggregateFunction, AggregateSetup, OrderKey
from mrql.runtime.aggregates.buffered_state import BufferedAggregate, GroupedRows
from mrql.runtime.aggregates.fixed_state import to_double_array
from mrql.runtime.aggregates.order_keys import is_word_sized, sort_within_groups
from mrql.runtime.aggregates.registry import aggregate
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.literals import from_array, get_dtype, to_array
from mrql.runtime.columnar.physical_types import get_storage_type
from mrql.runtime.expressions.constants import evaluate_constant_argument
from mrql.runtime.expressions.signatures import (
    ANY,
    ANY_DECIMAL,
    get_first_type,
    make_unary_signatures,
)
from mrql.runtime.kernels import selection
from mrql.runtime.kernels.array_types import Floats, Ints, Mask, Numbers
from mrql.runtime.keys.encoding import from_words, to_words
from mrql.runtime.temporal.datetimes import DAY

_FRACTIONAL_TYPES = (DOUBLE, FLOAT, ANY_DECIMAL)
_CONTINUOUS_TYPES = (*_FRACTIONAL_TYPES, TIMESTAMP, TIMESTAMPTZ, TIME)
_EXACT_TRAITS: dict[str, Any] = {"value_count": 1, "has_compact_state": False}
_CENTROID_COUNT = 256


def _make_signatures(*data_types: Type) -> list[list[Type]]:
    return [
        [data_type, fractions]
        for data_type in data_types
        for fractions in (DOUBLE, make_list_type(DOUBLE))
    ]


def _resolve_quantile_type(arguments: Sequence[Expr], min_fraction: int = -1) -> Type:
    argument = evaluate_constant_argument(arguments[1], "a quantile's fraction")
    fractions = argument if isinstance(argument, tuple) else (argument,)
    if not all(fraction is not None and min_fraction <= fraction <= 1 for fraction in fractions):
        raise Error(f"a quantile's fraction must be between {min_fraction} and 1")
    return make_list_type(arguments[0].type) if isinstance(argument, tuple) else arguments[0].type


def _get_fractions(setup: AggregateSetup) -> Floats:
    return np.array(setup.constants[0] if setup.constants else 0.5, np.float64, ndmin=1)


def _to_group_results(values: Array, valid: Mask, setup: AggregateSetup) -> Array:
    """Wrap `values` in one list per group if the call's fraction argument is a list."""
    if not setup.constants or not isinstance(argument := setup.constants[0], tuple):
        return values
    return arrays.from_list_parts(np.arange(len(valid) + 1) * len(argument), values, valid)


class RankedGroups(NamedTuple):
    """Groups of values. `select_ranks(ranks)` returns group g's value of rank ranks[g, j], flat."""

    counts: Ints
    select_ranks: Callable[[Ints], Array]


def _rank_groups(rows: GroupedRows, group_count: int) -> RankedGroups:
    values, counts = rows.columns[0], np.bincount(rows.ids, minlength=group_count)
    offsets = arrays.to_offsets(counts)

    def select_ranks(ranks: Ints) -> Array:
        valid = np.repeat(counts > 0, ranks.shape[1])
        if not is_word_sized(values.type):
            ordered = arrays.take(
                values, sort_within_groups(rows.ids, group_count, [values], [OrderKey(0)])[1]
            )
            return arrays.take(ordered, (offsets[:-1, None] + ranks).ravel(), valid)
        words, selected = np.empty(len(values), np.int64), np.zeros_like(ranks)
        selection.scatter_by_group(to_words(values), rows.ids, offsets[:-1].copy(), words)
        selection.select_ranks(words, offsets, ranks, selected)
        return from_words(selected.ravel(), values.type, valid)

    return RankedGroups(counts, select_ranks)


class QuantileAggregate(BufferedAggregate):
    """`finish_ranked` computes the results from any `RankedGroups`."""

    def __init__(
        self, setup: AggregateSetup, method: Callable[[RankedGroups, Floats, Type], Array]
    ) -> None:
        def finish_ranked(ranked: RankedGroups) -> Array:
            values = method(ranked, _get_fractions(setup), setup.data_types[0])
            return _to_group_results(values, ranked.counts > 0, setup)

        super().__init__(
            setup.data_types,
            lambda rows, group_count: finish_ranked(_rank_groups(rows, group_count)),
        )
        self.finish_ranked = finish_ranked


def _compute_discrete(ranked: RankedGroups, fractions: Floats, data_type: Type) -> Array:
    n = ranked.counts[:, None]
    ranks = np.maximum(n - np.floor(n - n * abs(fractions)).astype(np.int64) - 1, 0)
    return ranked.select_ranks(np.where(np.signbit(fractions), n - 1 - ranks, ranks))


def _compute_continuous(ranked: RankedGroups, fractions: Floats, data_type: Type) -> Array:
    counts = ranked.counts
    max_ranks = counts[:, None] - 1
    positions = max_ranks * abs(fractions)
    ranks = np.stack([np.floor(positions), np.ceil(positions)], axis=2).astype(np.int64)
    ranks = np.where(np.signbit(fractions)[:, None], max_ranks[:, :, None] - ranks, ranks)
    pairs = ranked.select_ranks(ranks.reshape(len(counts), 2 * len(fractions)))
    numbers, weights = _to_numbers(pairs, data_type), (positions % 1).ravel()
    low, high = numbers[0::2], numbers[1::2]
    if data_type.is_float:
        interpolated = np.where(weights == 0, low, low * (1 - weights) + high * weights)
    else:
        steps = (high - low).astype(np.float64) * weights
        interpolated = low + _to_integers(
            np.floor(steps if data_type.is_decimal else steps + 0.5), low.dtype
        )
        if data_type.is_decimal and is_word_sized(pairs.type):  # DuckDB truncates toward zero.
            interpolated += (interpolated < 0) & (steps % 1 != 0)
    results = _from_numbers(interpolated, data_type, np.repeat(counts > 0, len(fractions)))
    if data_type != INTERVAL:
        return results
    # An interval that is not interpolated keeps its own months and days.
    indices = np.arange(len(weights))
    source_indices = np.where(weights == 0, 2 * indices, len(pairs) + indices)
    return arrays.take(arrays.concat([pairs, results]), source_indices)


def _to_numbers(array: Array, data_type: Type) -> Numbers:
    """Return values for arithmetic: Python integers for types wider than 64 bits."""
    if is_word_sized(array.type):
        return arrays.get_values(array)
    items = from_array(array, data_type)
    if data_type == INTERVAL:
        items = [item and (30 * item[0] + item[1]) * DAY + item[2] for item in items]
    return np.array([item or 0 for item in items], object)


def _to_integers(numbers: Floats, dtype: np.dtype[np.generic]) -> Numbers:
    if dtype.hasobject:
        return np.array([int(number) for number in numbers], object)
    return numbers.astype(dtype)


def _from_numbers(numbers: Numbers, data_type: Type, valid: Mask) -> Array:
    if is_word_sized(get_storage_type(data_type)):
        return arrays.from_values(
            numbers.astype(get_dtype(data_type)), get_storage_type(data_type), valid
        )
    items = numbers.tolist()
    if data_type == INTERVAL:
        items = [_to_interval(micros) for micros in items]
    return to_array(
        [item if is_valid else None for item, is_valid in zip(items, valid, strict=True)], data_type
    )


def _to_interval(micros: int) -> tuple[int, ...]:
    days, remainder = divmod(abs(micros), DAY)
    return tuple(-part if micros < 0 else part for part in (*divmod(days, 30), remainder))


@aggregate("median", [ANY], returns=get_first_type, **_EXACT_TRAITS, help="The lower middle value.")
@aggregate(
    "quantile_disc quantile",
    *_make_signatures(ANY),
    returns=_resolve_quantile_type,
    **_EXACT_TRAITS,
)
def _build_discrete_quantile(setup: AggregateSetup) -> AggregateFunction:
    """The first value with that fraction of the values up to it. Takes a list too."""
    return QuantileAggregate(setup, _compute_discrete)


@aggregate(
    "median",
    *make_unary_signatures([*_CONTINUOUS_TYPES, INTERVAL]),
    returns=get_first_type,
    **_EXACT_TRAITS,
    help="The middle value, or halfway between the middle two.",
)
@aggregate(
    "quantile_cont",
    *_make_signatures(*_CONTINUOUS_TYPES),
    returns=_resolve_quantile_type,
    **_EXACT_TRAITS,
)
def _build_continuous_quantile(setup: AggregateSetup) -> AggregateFunction:
    """The value that fraction of the way from the least to the greatest, interpolated."""
    return QuantileAggregate(setup, _compute_continuous)


@aggregate(
    "mad", *make_unary_signatures(_FRACTIONAL_TYPES), returns=get_first_type, **_EXACT_TRAITS
)
def _build_median_deviation(setup: AggregateSetup) -> AggregateFunction:
    """The median distance from the median."""
    data_type = setup.data_types[0]

    def compute_median(rows: GroupedRows, group_count: int) -> Array:
        return _compute_continuous(
            _rank_groups(rows, group_count), _get_fractions(setup), data_type
        )

    def finish_groups(rows: GroupedRows, group_count: int) -> Array:
        medians = _to_numbers(compute_median(rows, group_count), data_type).take(rows.ids)
        distances = abs(_to_numbers(rows.columns[0], data_type) - medians)
        all_valid = np.ones(len(distances), np.bool_)
        return compute_median(
            GroupedRows(rows.ids, [_from_numbers(distances, data_type, all_valid)]), group_count
        )

    return BufferedAggregate(setup.data_types, finish_groups)


class _TDigest(BufferedAggregate):
    """Centroids: weighted means of adjacent values, with smaller weights near the tails."""

    def __init__(self, setup: AggregateSetup) -> None:
        super().__init__([DOUBLE, DOUBLE], partial(_estimate_quantiles, setup), _compress_centroids)
        self._data_type = setup.data_types[0]

    def add(self, inputs: Sequence[Array], ids: Ints, group_count: int, mask: Mask | None) -> None:
        values = _to_numbers(inputs[0], self._data_type).astype(np.float64)
        finite = np.isfinite(values) if mask is None else np.isfinite(values) & mask
        columns = [to_double_array(values, None), to_double_array(np.ones(len(values)), None)]
        super().add(columns, ids, group_count, None if finite.all() else finite)


def _compress_centroids(rows: GroupedRows, group_count: int) -> GroupedRows:
    offsets, indices = sort_within_groups(rows.ids, group_count, rows.columns, [OrderKey(0)])
    rows = rows.take(indices)
    ids, (means, weights) = rows.ids, _get_centroids(rows)
    midpoints, totals = _accumulate_weights(weights, offsets)
    quantiles = (midpoints - totals[:-1].take(ids)) / np.diff(totals).take(ids)
    buckets = np.floor(np.arcsin(2 * quantiles - 1) * (_CENTROID_COUNT / math.pi))
    starts = np.flatnonzero(np.diff(buckets + ids * (2 * _CENTROID_COUNT), prepend=np.nan))
    merged_weights = np.add.reduceat(weights, starts)
    relative_weights = weights / np.repeat(merged_weights, np.diff(starts, append=len(ids)))
    means = np.add.reduceat(means * relative_weights, starts)
    return GroupedRows(
        ids.take(starts), [to_double_array(means, None), to_double_array(merged_weights, None)]
    )


def _get_centroids(rows: GroupedRows) -> list[Floats]:
    return [arrays.get_values(column) for column in rows.columns]


def _accumulate_weights(weights: Floats, offsets: Ints) -> tuple[Floats, Floats]:
    """Return the cumulative weight, over all groups, at each centroid midpoint and group start."""
    cumulative = np.concatenate([[0.0], np.cumsum(weights)])
    return cumulative[:-1] + weights / 2, cumulative.take(offsets)


def _estimate_quantiles(setup: AggregateSetup, rows: GroupedRows, group_count: int) -> Array:
    fractions, data_type = _get_fractions(setup), setup.data_types[0]
    offsets = arrays.to_offsets(np.bincount(rows.ids, minlength=group_count))
    means, weights = _get_centroids(rows)
    midpoints, totals = _accumulate_weights(weights, offsets)
    valid = np.diff(offsets) > 0
    values = np.zeros((group_count, len(fractions)))
    if valid.any():
        targets = (totals[:-1, None] + np.diff(totals)[:, None] * fractions)[valid]
        low, high = midpoints[offsets[:-1][valid]], midpoints[offsets[1:][valid] - 1]
        values[valid] = np.interp(targets.clip(low[:, None], high[:, None]), midpoints, means)
    numbers = values.ravel()
    if not data_type.is_float:
        numbers = _to_integers(np.rint(numbers), np.dtype(object))
        if is_word_sized(get_storage_type(data_type)):
            numbers = numbers.clip(max=np.iinfo(get_dtype(data_type)).max)
    return _to_group_results(
        _from_numbers(numbers, data_type, np.repeat(valid, len(fractions))), valid, setup
    )


@aggregate(
    "approx_quantile",
    *_make_signatures(
        INTEGER, BIGINT, HUGEINT, DOUBLE, ANY_DECIMAL, DATE, TIME, TIMESTAMP, TIMESTAMPTZ
    ),
    returns=lambda arguments: _resolve_quantile_type(arguments, min_fraction=0),
    value_count=1,
)
def _build_approximate_quantile(setup: AggregateSetup) -> AggregateFunction:
    """An estimate of a quantile of the finite values, from a small state."""
    return _TDigest(setup)
