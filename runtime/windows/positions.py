"""The row ranges of the partition, peer group and frame of each row in a block."""

from functools import cached_property

import numpy as np

from mrql.planner.expressions import Column, Expr
from mrql.planner.plan import Frame, FrameBound, SortKey
from mrql.planner.types import BOOLEAN
from mrql.runtime.aggregates.accumulator import evaluate_argument
from mrql.runtime.aggregates.aggregate_function import OrderKey
from mrql.runtime.aggregates.order_keys import encode_order_keys
from mrql.runtime.casts import cast_array
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.context import Context
from mrql.runtime.kernels.array_types import Ints
from mrql.runtime.kernels.selection import search_sorted
from mrql.runtime.windows.blocks import Blocks, RowMarkers, split_by_bounds

# Internal columns of the blocks. Negative ids cannot collide with a plan's columns.
STARTS_PARTITION = Column("starts_partition", BOOLEAN, -1)
STARTS_PEERS = Column("starts_peers", BOOLEAN, -2)

type Ranges = tuple[Ints, Ints]  # Starts and stops.


class Partitions:
    """Complete partitions, in order. Peers are rows of one partition that tie on `order`."""

    def __init__(self, blocks: Blocks, order: tuple[SortKey, ...], context: Context) -> None:
        self.blocks, self.order, self.context = blocks, order, context
        self.starts = RowMarkers(blocks, lambda batch: arrays.get_values(batch[STARTS_PARTITION]))

    @cached_property
    def peers(self) -> RowMarkers:
        return RowMarkers(self.blocks, lambda batch: arrays.get_values(batch[STARTS_PEERS]))

    def search_keys(self, targets: Array, target_expr: Expr, ranges: Ranges, after: bool) -> Ints:
        """Return the insertion point of each of `targets` in its range of the sort keys.

        `targets` has the type of `target_expr`.
        """
        ((key, *direction),) = self.order
        blocks, (lows, highs) = self.blocks, ranges

        def search_block(keys: Array, targets: Array, lows: Ints, highs: Ints) -> Ints:
            keys = cast_array(keys, key.type, target_expr.type, self.context.settings)
            encoded = encode_order_keys([arrays.concat([keys, targets])], [OrderKey(0, *direction)])
            search_sorted(*encoded, lows, highs, after, positions := np.empty(len(lows), np.int64))
            return positions

        if blocks.count == 1:
            return search_block(blocks.read(0)[key], targets, lows, highs)
        block_indices = search_block(
            self._last_keys, targets, blocks.find_blocks(lows), blocks.find_blocks(highs - 1)
        )
        rows = np.empty(len(lows), np.int64)
        for index, indexer, _ in split_by_bounds(block_indices, np.arange(blocks.count + 1)):
            block, first = blocks.read(index), blocks.bounds[index]
            block_ranges = [(edges[indexer] - first).clip(0, block.length) for edges in ranges]
            block_targets = arrays.take(targets, np.arange(len(lows))[indexer])
            rows[indexer] = first + search_block(block[key], block_targets, *block_ranges)
        return rows

    @cached_property
    def _last_keys(self) -> Array:
        key, last_rows = self.order[0].column, self.blocks.bounds[1:] - 1
        return self.blocks.take(
            lambda batch: batch[key], last_rows, np.ones(len(last_rows), np.bool_)
        )


class Positions:
    """Each array has one entry per row of block `index`. Row positions are global."""

    def __init__(self, partitions: Partitions, index: int) -> None:
        self.partitions = partitions
        self.batch = partitions.blocks.read(index)
        self.rows = np.arange(*partitions.blocks.bounds[index : index + 2])

    @cached_property
    def partition(self) -> Ranges:
        starts = self.partitions.starts
        next_partition = starts.count_before(self.rows + 1)
        return starts.get_position(next_partition - 1), starts.get_position(next_partition)

    @cached_property
    def peer_group(self) -> Ints:
        return self.partitions.peers.count_before(self.rows + 1) - 1

    @cached_property
    def peers(self) -> Ranges:
        groups = self.partitions.peers
        return groups.get_position(self.peer_group), groups.get_position(self.peer_group + 1)

    def evaluate_offsets(self, argument: Expr) -> Ints:
        """Evaluate a BIGINT `argument`, clamped so that adding it to a position cannot overflow."""
        max_offset = self.partitions.blocks.length + 1
        return arrays.get_values(evaluate_argument(argument, self.batch)).clip(
            -max_offset, max_offset
        )

    def get_frame_ranges(self, frame: Frame) -> list[Ranges]:
        """Return each row's frame as ordered ranges: one, or several with an EXCLUDE clause."""
        starts = self._get_edge(frame.unit, frame.start, is_end=False)
        stops = np.maximum(starts, self._get_edge(frame.unit, frame.end, is_end=True))
        if frame.exclude == "no others":
            return [(starts, stops)]

        def clip_to_frame(ranges: Ranges) -> Ranges:
            return ranges[0].clip(starts, stops), ranges[1].clip(starts, stops)

        current_row = clip_to_frame((self.rows, self.rows + 1))
        gap_start, gap_stop = (
            current_row if frame.exclude == "current row" else clip_to_frame(self.peers)
        )
        return [(starts, gap_start), *[current_row] * (frame.exclude == "ties"), (gap_stop, stops)]

    def _get_edge(self, unit: str, edge: FrameBound, is_end: bool) -> Ints:
        if edge.side == "current":
            return self.rows + is_end if unit == "rows" else self.peers[is_end]
        if edge.offset is None:
            return self.partition[is_end]
        if unit == "range":
            targets = evaluate_argument(edge.offset, self.batch)
            return self.partitions.search_keys(targets, edge.offset, self.partition, after=is_end)
        steps = (
            self.evaluate_offsets(edge.offset) * (-1 if edge.side == "preceding" else 1) + is_end
        )
        if unit == "rows":
            return (self.rows + steps).clip(*self.partition)
        groups = self.partitions.peers
        return groups.get_position((self.peer_group + steps).clip(0, groups.count)).clip(
            *self.partition
        )
