"""Evaluate any `AggregateFunction` over window frames, with one group per frame."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from mrql.planner.expressions import Column
from mrql.planner.plan import AggregateCall, FrameBound, WindowCall
from mrql.planner.types import BOOLEAN
from mrql.runtime.aggregates.accumulator import Accumulator
from mrql.runtime.aggregates.quantiles import QuantileAggregate
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.batch import Batch
from mrql.runtime.kernels.array_types import Ints
from mrql.runtime.keys.hash_table import KeyTable
from mrql.runtime.windows.blocks import Blocks, split_by_bounds
from mrql.runtime.windows.positions import Partitions, Positions, Ranges
from mrql.runtime.windows.sliding_aggregates import RangeAggregator, rank_ranges

# Above this many frames per row, ranking all rows is faster than selecting in each frame.
_MIN_RANKING_OVERLAP = 32
# An upper estimate of the memory per row while it is added to a frame.
_ROW_BYTES = 256
_IS_NEW = Column("is_new", BOOLEAN, -3)


class FrameAggregate:
    def __init__(self, call: WindowCall, partitions: Partitions) -> None:
        self._frame = call.frame
        self._blocks, function = partitions.blocks, call.function
        is_cumulative = (
            call.frame.start == FrameBound("preceding") and call.frame.exclude == "no others"
        )
        if function.distinct and is_cumulative:
            self._blocks = _flag_first_occurrences(function, partitions)
            function = replace(function, distinct=False, filter=_IS_NEW)
        self._accumulator = Accumulator(function, partitions.context)
        self._max_rows = partitions.context.settings.task_memory // _ROW_BYTES + 1
        self._is_bounded = self._accumulator.function.is_bounded
        # The edges and result of the previous block's last frame, which may span a large partition.
        self._last_frame: tuple[list[int], Array] = ([], None)

    def compute_block(self, positions: Positions) -> Array:
        ranges = positions.get_frame_ranges(self._frame)
        differs = np.zeros(len(positions.rows), np.bool_)
        for edges in itertools.chain(*ranges):
            differs[1:] |= edges[1:] != edges[:-1]
        last_edges, last_result = self._last_frame
        differs[0] = last_edges != _get_edges(ranges, 0)
        frames = np.flatnonzero(differs)
        if len(frames) < len(differs):
            ranges = [(starts[frames], stops[frames]) for starts, stops in ranges]
        parts = [] if differs[0] else [last_result]
        parts += self._compute_results(ranges) if len(frames) else []
        results = arrays.concat(parts)
        if len(frames):
            self._last_frame = (_get_edges(ranges, -1), results[-1:])
        if len(frames) == len(differs):
            return results
        return arrays.take(results, np.cumsum(differs) - int(differs[0]))

    def _compute_results(self, ranges: Sequence[Ranges]) -> Iterator[Array]:
        """Yield the results in chunks of frames whose states fit in memory."""
        function = self._accumulator.function
        if function.is_bounded:
            yield self._aggregate_ranges(ranges)
            return
        starts, stops = np.array(ranges).transpose(1, 0, 2)
        sizes = np.cumsum((stops - starts).sum(axis=0))
        if isinstance(function, QuantileAggregate) and sizes[-1] > _MIN_RANKING_OVERLAP * (
            stops.max() - starts.min()
        ):
            yield self._compute_quantiles(function, starts, stops)
            return
        split_points = np.flatnonzero(np.diff(sizes // self._max_rows)) + 1
        for first, stop in itertools.pairwise([0, *split_points, len(sizes)]):
            yield self._aggregate_ranges(
                list(zip(starts[:, first:stop], stops[:, first:stop], strict=True))
            )

    def _compute_quantiles(self, function: QuantileAggregate, starts: Ints, stops: Ints) -> Array:
        first = starts.min()
        rows = np.arange(first, stops.max())
        values, masks = [], []
        for index, _, offsets in split_by_bounds(rows, self._blocks.bounds):
            (array,), mask = self._accumulator.get_inputs(self._blocks.read(index).take(offsets))
            masks.append(np.ones(len(offsets), np.bool_) if mask is None else mask)
            values.append(arrays.take(array, np.flatnonzero(masks[-1])))
        selected_before = arrays.to_offsets(np.concatenate(masks))
        edges = selected_before.take(starts - first), selected_before.take(stops - first)
        return function.finish_ranked(rank_ranges(arrays.concat(values), *edges))

    def _aggregate_ranges(self, ranges: Sequence[Ranges]) -> Array:
        frame_count = len(ranges[0][0])
        aggregator = RangeAggregator(self._accumulator.make_function, frame_count)
        for starts, stops in ranges:
            if self._blocks.count == 1:
                self._add_block_ranges(
                    aggregator, self._blocks.read(0), np.arange(frame_count), starts, stops
                )
            else:
                self._add_across_blocks(aggregator, starts, stops)
        return aggregator.function.finish(frame_count)

    def _add_across_blocks(self, aggregator: RangeAggregator, starts: Ints, stops: Ints) -> None:
        """Add each range's suffix of its first block, its full blocks, then its last prefix."""
        bounds = self._blocks.bounds
        first_blocks = np.searchsorted(bounds, starts)
        last_blocks = np.maximum(np.searchsorted(bounds, stops, "right") - 1, first_blocks)
        self._add_within_blocks(aggregator, starts, np.minimum(bounds[first_blocks], stops))
        if len(ids := np.flatnonzero(last_blocks > first_blocks)):
            if self._is_bounded:
                aggregator.merge_ranges(
                    self._block_states, ids, first_blocks[ids], last_blocks[ids]
                )
            else:
                for index in range(first_blocks[ids].min(), last_blocks[ids].max()):
                    covered = (first_blocks <= index) & (index < last_blocks)
                    start = np.full(len(starts), bounds[index])
                    self._add_within_blocks(
                        aggregator, start, np.where(covered, bounds[index + 1], 0)
                    )
        self._add_within_blocks(aggregator, bounds[last_blocks], stops)

    def _add_within_blocks(self, aggregator: RangeAggregator, starts: Ints, stops: Ints) -> None:
        ids = np.flatnonzero(starts < stops)
        lengths = (stops - starts)[ids]
        for index, indexer, offsets in split_by_bounds(starts[ids], self._blocks.bounds):
            self._add_block_ranges(
                aggregator,
                self._blocks.read(index),
                ids[indexer],
                offsets,
                offsets + lengths[indexer],
            )

    def _add_block_ranges(
        self, aggregator: RangeAggregator, block: Batch, ids: Ints, starts: Ints, stops: Ints
    ) -> None:
        first = int(starts.min())
        inputs, mask = self._accumulator.get_inputs(block.slice(first, int(stops.max())))
        aggregator.add_ranges(inputs, mask, ids, starts - first, stops - first)

    @cached_property
    def _block_states(self) -> Array:
        states = []
        for block in self._blocks:
            function, (inputs, mask) = (
                self._accumulator.make_function(),
                self._accumulator.get_inputs(block),
            )
            function.add(inputs, np.zeros(block.length, np.int64), 1, mask)
            states.append(arrays.decode_dictionary(function.get_states(1)))
        return arrays.concat(states)


def _get_edges(ranges: Sequence[Ranges], index: int) -> list[int]:
    return [int(edges[index]) for edges in itertools.chain(*ranges)]


def _flag_first_occurrences(call: AggregateCall, partitions: Partitions) -> Blocks:
    """Add the `_IS_NEW` column, true at a value's first occurrence in its partition.

    In frames that start at the partition start, DISTINCT is equivalent to filtering on it.
    """
    accumulator, table, flagged = Accumulator(call, partitions.context), KeyTable(), []
    for index, block in enumerate(partitions.blocks):
        inputs, mask = accumulator.get_inputs(block)
        rows = np.arange(block.length) if mask is None else np.flatnonzero(mask)
        keys = [arrays.from_values(Positions(partitions, index).partition[0]), *inputs]
        previous_count = table.count
        ids = table.insert([arrays.take(key, rows) for key in keys], store_keys=False)
        is_new = np.zeros(block.length, np.bool_)
        is_new[rows] = ids > np.maximum.accumulate(np.append(previous_count - 1, ids))[:-1]
        flagged.append(block.extend({_IS_NEW: arrays.from_values(is_new)}))
    return Blocks(flagged)
