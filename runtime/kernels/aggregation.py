"""Kernels over tables of fixed-size aggregate states, one row a group. A row of zeros is empty.

An `add_` kernel accumulates values into the rows `ids`. A `merge_` kernel merges other states one
at a time and in order, so they may be earlier rows of the same table.
"""

from typing import Any

import numpy as np

from mrql.runtime.kernels.array_types import Floats, Ints, Mask, Numbers, Words
from mrql.runtime.kernels.jit import inline, kernel
from mrql.runtime.kernels.primitives import checked_add, to_index


@kernel
def redirect_masked_ids(ids: Ints, mask: Mask, discard_id: int, out: Ints) -> None:
    for row in range(len(ids)):
        out[row] = discard_id + (ids[row] - discard_id) * mask[row]


@kernel
def choose_pivots(starts: Ints, stops: Ints, out: Ints) -> None:
    """Choose few pivots so that each inclusive range contains one. Bounds must not decrease."""
    pivot = -1
    for query in range(len(starts)):
        if starts[query] > pivot:
            pivot = stops[query]
        out[query] = pivot


@kernel
def add_counts(table: Ints, ids: Ints) -> None:
    for row in range(len(ids)):
        table[to_index(ids[row]), 0] += 1


@kernel
def add_floats(table: Floats, ids: Ints, values: Floats) -> None:
    for row in range(len(ids)):
        group = to_index(ids[row])
        table[group, 0] += 1.0
        table[group, 1] += values[row]


@kernel
def merge_sums(table: Numbers, ids: Ints, states: Numbers) -> None:
    for row in range(len(ids)):
        for column in range(table.shape[1]):
            table[to_index(ids[row]), column] += states[row, column]


@inline
def _add_digit(table: Ints, group: Any, column: int, value: int) -> None:
    """An exact total is signed digits in base 2**64, the lowest first. The last cannot overflow."""
    table[group, column], overflowed = checked_add(table[group, column], value)
    while overflowed:
        column += 1
        table[group, column], overflowed = checked_add(table[group, column], (value >> 63) | 1)


@kernel
def add_integers(table: Ints, ids: Ints, values: Ints) -> None:
    for row in range(len(ids)):
        group = to_index(ids[row])
        table[group, 0] += 1
        _add_digit(table, group, 1, values[row])


@kernel
def add_integers_to_one(table: Ints, values: Ints) -> None:
    """Sum the 32-bit halves separately: they cannot overflow, so the loop vectorises."""
    low = high = 0
    for row in range(len(values)):
        low += values[row] & 0xFFFFFFFF
        high += values[row] >> 32
    table[0, 0] += len(values)
    _add_digit(table, to_index(0), 1, low)
    _add_digit(table, to_index(0), 1, high << 32)
    table[0, 2] += (high >> 32) + ((high << 32) < 0)


@kernel
def add_wide_integers(table: Ints, ids: Ints, values: Ints) -> None:
    for row in range(len(ids)):
        group, low = to_index(ids[row]), values[row, 0]
        table[group, 0] += 1
        _add_digit(table, group, 1, low)
        _add_digit(table, group, 2, values[row, 1] + (low < 0))


@kernel
def merge_integers(table: Ints, ids: Ints, states: Ints) -> None:
    for row in range(len(ids)):
        for column in range(table.shape[1]):
            _add_digit(table, to_index(ids[row]), column, states[row, column])


@kernel
def add_maximum(table: Words, ids: Ints, values: Words, flip: np.uint64) -> None:
    for row in range(len(ids)):
        group = to_index(ids[row])
        table[group, 0] = 1
        table[group, 1] = max(table[group, 1], values[row] ^ flip)


@kernel
def merge_maximum(table: Words, ids: Ints, states: Words) -> None:
    for row in range(len(ids)):
        group = to_index(ids[row])
        table[group, 0] |= states[row, 0]
        table[group, 1] = max(table[group, 1], states[row, 1])


@kernel
def merge_bits(table: Ints, ids: Ints, states: Ints, exclusive: bool) -> None:
    for row in range(len(ids)):
        group = to_index(ids[row])
        table[group, 0] |= states[row, 0]
        for column in range(1, table.shape[1]):
            current, incoming = table[group, column], states[row, column]
            table[group, column] = current ^ incoming if exclusive else current | incoming


@kernel
def merge_products(table: Floats, ids: Ints, states: Floats) -> None:
    for row in range(len(ids)):
        if states[row, 0]:
            group = to_index(ids[row])
            table[group, 1] = states[row, 1] * (table[group, 1] if table[group, 0] else 1.0)
            table[group, 0] = 1.0


@kernel
def merge_compensated(table: Floats, ids: Ints, states: Floats) -> None:
    """A state is a count, a sum, and the sum's accumulated rounding error."""
    for row in range(len(ids)):
        group = to_index(ids[row])
        current, incoming = table[group, 1], states[row, 1]
        total = current + incoming
        part = total - current
        table[group, 0] += states[row, 0]
        table[group, 1] = total
        table[group, 2] += states[row, 2] + ((current - (total - part)) + (incoming - part))


@inline
def _merge_mean_and_squares(
    table: Floats, group: Any, column: int, mean: float, squares: float, weight: float
) -> Any:
    """Merge a mean and its summed squared deviations into `group`. Return the means' difference."""
    delta = mean - table[group, column]
    table[group, column] += delta * weight
    table[group, column + 1] += squares + delta * (delta * (weight * table[group, 0]))
    return delta


@kernel
def merge_moments(table: Floats, ids: Ints, states: Floats) -> None:
    """A count, the mean and squares of x, then maybe those of y and their summed cross products."""
    for row in range(len(ids)):
        count = states[row, 0]
        if count:
            group = to_index(ids[row])
            weight = count / (table[group, 0] + count)
            x_delta = _merge_mean_and_squares(
                table, group, 1, states[row, 1], states[row, 2], weight
            )
            if table.shape[1] > 3:
                y_delta = _merge_mean_and_squares(
                    table, group, 3, states[row, 3], states[row, 4], weight
                )
                table[group, 5] += states[row, 5] + x_delta * (y_delta * (weight * table[group, 0]))
            table[group, 0] += count
