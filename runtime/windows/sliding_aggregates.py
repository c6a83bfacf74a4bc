"""Aggregation of overlapping row ranges, without visiting each row of each range."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from mrql.runtime.aggregates.aggregate_function import AggregateFunction, OrderKey
from mrql.runtime.aggregates.buffered_state import FirstRowAggregate
from mrql.runtime.aggregates.fixed_state import FixedAggregate, MinMaxAggregate
from mrql.runtime.aggregates.order_keys import argsort_by, is_ascending
from mrql.runtime.aggregates.quantiles import RankedGroups
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.lists import concat_ranges
from mrql.runtime.kernels.aggregation import choose_pivots
from mrql.runtime.kernels.array_types import Ints, Mask, Numbers

# Up to this many ranges per row, adding each row to each range is fastest.
_MAX_DIRECT_OVERLAP = 3


class RangeAggregator:
    """Accumulates ranges of rows or states into one group for each of `frame_count` frames."""

    def __init__(self, make_function: Callable[[], AggregateFunction], frame_count: int) -> None:
        self._make_function, self._frame_count = make_function, frame_count
        self.function = make_function()

    def add_ranges(
        self, inputs: Sequence[Array], mask: Mask | None, ids: Ints, starts: Ints, stops: Ints
    ) -> None:
        """Add rows [starts[i], stops[i]) of `inputs` to ids[i]. `inputs` has max(stops) rows."""
        row_count, lengths = int(stops.max()), stops - starts
        if not self.function.is_bounded or lengths.sum() <= _MAX_DIRECT_OVERLAP * row_count:
            self._add_rows(inputs, mask, np.repeat(ids, lengths), concat_ranges(starts, lengths))
        elif isinstance(self.function, FirstRowAggregate):
            self._add_first_rows(self.function, inputs, mask, ids, starts, stops)
        else:
            leaves = self._make_function()
            leaves.add(inputs, np.arange(row_count), row_count, mask)
            self.merge_ranges(leaves.get_states(row_count), ids, starts, stops)

    def _add_rows(self, inputs: Sequence[Array], mask: Mask | None, ids: Ints, rows: Ints) -> None:
        selected = [arrays.take(array, rows) for array in inputs]
        self.function.add(
            selected, ids, self._frame_count, None if mask is None else mask.take(rows)
        )

    def _add_first_rows(
        self,
        function: FirstRowAggregate,
        inputs: Sequence[Array],
        mask: Mask | None,
        ids: Ints,
        starts: Ints,
        stops: Ints,
    ) -> None:
        """Add only the row of each range with the minimum rank, or the maximum if `last`."""
        rows = argsort_by(inputs, function.order)
        rank_aggregator = RangeAggregator(
            partial(MinMaxAggregate, pa.int64(), function.last), len(ids)
        )
        ranks = arrays.from_values(_invert_permutation(rows))
        rank_aggregator.add_ranges([ranks], mask, np.arange(len(ids)), starts, stops)
        selected_ranks = rank_aggregator.function.finish(len(ids))
        has_row = arrays.get_true_mask(selected_ranks.is_valid())
        self._add_rows(
            inputs, None, ids[has_row], rows.take(arrays.get_values(selected_ranks)[has_row])
        )

    def merge_ranges(self, states: Array, ids: Ints, starts: Ints, stops: Ints) -> None:
        if (
            isinstance(self.function, FixedAggregate)
            and is_ascending(starts)
            and is_ascending(stops)
        ):
            self._merge_by_scans(
                self.function, self.function.view_states(states), ids, starts, stops
            )
        else:
            self._merge_by_tree(states, ids, starts, stops)

    def _merge_by_scans(
        self, function: FixedAggregate, states: Numbers, ids: Ints, starts: Ints, stops: Ints
    ) -> None:
        """Linear time: merge a backward and a forward scan from a pivot within each range."""
        state_count = len(states)
        choose_pivots(starts, stops, pivots := np.empty(len(ids), np.int64))
        is_pivot = np.zeros(state_count + 1, np.bool_)
        is_pivot[pivots] = True
        for rows, restarts, ends, is_nonempty in (
            (states[::-1], is_pivot[::-1], state_count - starts, starts < pivots),
            (states, is_pivot, stops, stops > pivots),
        ):
            # Row i + 1 becomes the total up to state i. Row 0 stays empty; the last is discarded.
            running = np.zeros((state_count + 2, states.shape[1]), states.dtype)
            running[1:-1] = rows
            function.merger(
                running,
                np.where(restarts[:-1], state_count + 1, np.arange(1, state_count + 1)),
                running,
            )
            function.merger(
                function.reserve_states(self._frame_count),
                ids,
                running.take(ends * is_nonempty, axis=0),
            )

    def _merge_by_tree(self, states: Array, ids: Ints, starts: Ints, stops: Ints) -> None:
        """Traverse a segment tree bottom-up for all ranges at once, merging in row order."""
        right_sides = []
        while True:
            left, right = (starts & 1 == 1) & (starts < stops), (stops & 1 == 1) & (starts < stops)
            self.function.merge(arrays.take(states, starts[left]), ids[left], self._frame_count)
            right_sides.append((states, stops[right] - 1, ids[right]))
            starts, stops = (starts + 1) >> 1, stops >> 1
            if not (unfinished := starts < stops).any():
                break
            ids, starts, stops = ids[unfinished], starts[unfinished], stops[unfinished]
            parents, parent_count = self._make_function(), (len(states) + 1) // 2
            parents.merge(states, np.arange(len(states)) >> 1, parent_count)
            states = parents.get_states(parent_count)
        for states, rows, ids in reversed(right_sides):
            self.function.merge(arrays.take(states, rows), ids, self._frame_count)


def _invert_permutation(permutation: Ints) -> Ints:
    inverse = np.empty_like(permutation)
    inverse[permutation] = np.arange(len(permutation))
    return inverse


def rank_ranges(values: Array, starts: Ints, stops: Ints) -> RankedGroups:
    """Group g is the concatenation of values[starts[i, g] : stops[i, g]] over all i."""
    counts = (stops - starts).sum(axis=0)
    rows = argsort_by([values], [OrderKey(0)])

    def select_ranks(ranks: Ints) -> Array:
        width = ranks.shape[1]
        edges = [np.repeat(side, width, axis=1) for side in (starts, stops)]
        valid = np.repeat(counts > 0, width)
        codes = _select_codes(_invert_permutation(rows), ranks.ravel(), *edges)
        return arrays.take(arrays.take(values, rows), codes * valid, valid)

    return RankedGroups(counts, select_ranks)


def _select_codes(codes: Ints, ranks: Ints, starts: Ints, stops: Ints) -> Ints:
    """Select the code of each rank within its ranges, one bit per level of a wavelet matrix."""
    selected = np.zeros_like(ranks)
    for bit in reversed(range(len(codes).bit_length())):
        clear = codes & (1 << bit) == 0
        clear_before = arrays.to_offsets(clear)
        low_starts, low_stops = clear_before.take(starts), clear_before.take(stops)
        low_counts = (low_stops - low_starts).sum(axis=0)
        is_high = ranks >= low_counts
        selected, ranks = 2 * selected + is_high, ranks - low_counts * is_high
        starts = low_starts + is_high * (clear_before[-1] + starts - 2 * low_starts)
        stops = low_stops + is_high * (clear_before[-1] + stops - 2 * low_stops)
        codes = codes.take(np.argsort(~clear, kind="stable"))
    return selected
