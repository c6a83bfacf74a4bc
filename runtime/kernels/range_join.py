"""Kernels that find the runs of sorted rows which satisfy an inequality."""

from mrql.runtime.kernels.array_types import Ints
from mrql.runtime.kernels.jit import kernel
from mrql.runtime.kernels.primitives import select_branchless, to_index


@kernel
def accumulate_maximum(offsets: Ints, values: Ints) -> None:
    for group in range(len(offsets) - 1):
        for i in range(offsets[group] + 1, offsets[group + 1]):
            values[to_index(i)] = max(values[to_index(i)], values[to_index(i - 1)])


@kernel
def narrow_runs(values: Ints, limits: Ints, is_upper_bound: bool, runs: Ints) -> None:
    """Drop from each sorted run the `values` above its limit if `is_upper_bound`, else below it."""
    for row in range(len(limits)):
        low, count, limit = runs[row, 0], runs[row, 1] - runs[row, 0], limits[row]
        while count > 0:
            half = count >> 1
            value = values[to_index(low + half)]
            search_right = (value < limit) | (is_upper_bound & (value == limit))
            low, count = select_branchless(search_right, low + count - half, low), half
        runs[row, to_index(is_upper_bound)] = low
