"""The functions that require OVER: ranking functions and value functions."""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

from mrql.common.errors import Error
from mrql.planner.expressions import Expr
from mrql.planner.plan import WindowCall
from mrql.planner.types import BIGINT, DOUBLE, NULL
from mrql.runtime.aggregates.accumulator import evaluate_argument
from mrql.runtime.aggregates.registry import window_function
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.expressions.signatures import ANY, ResolvedTypes, T
from mrql.runtime.kernels.array_types import Ints, Mask
from mrql.runtime.windows.blocks import RowMarkers
from mrql.runtime.windows.positions import Partitions, Positions


class CandidateRows:
    """A call, and the rows that can supply its value: with IGNORE NULLS, the non-NULL rows."""

    def __init__(self, call: WindowCall, partitions: Partitions) -> None:
        self.call, self.arguments = call, call.function.arguments
        self._blocks = partitions.blocks

    @cached_property
    def _non_null_rows(self) -> RowMarkers:
        value = self.arguments[0]
        return RowMarkers(
            self._blocks, lambda batch: _get_valid_mask(evaluate_argument(value, batch))
        )

    def count_before(self, rows: Ints) -> Ints:
        """Count the candidates before each of `rows`."""
        return self._non_null_rows.count_before(rows) if self.call.ignore_nulls else rows

    def take(self, indices: Ints, valid: Mask) -> Array:
        """Return the values of the candidates at `indices`, NULL where `valid` is false."""
        rows = (
            self._non_null_rows.get_position(indices * valid) if self.call.ignore_nulls else indices
        )
        return self._blocks.take(partial(evaluate_argument, self.arguments[0]), rows, valid)

    def get_count_argument(self, index: int, positions: Positions) -> tuple[Ints, Mask]:
        """Return BIGINT argument `index`, which defaults to 1, and its validity mask."""
        if index >= len(self.arguments):
            return np.ones(1, np.int64), np.ones(len(positions.rows), np.bool_)
        argument = self.arguments[index]
        return positions.evaluate_offsets(argument), _get_valid_mask(
            evaluate_argument(argument, positions.batch)
        )


def _get_valid_mask(array: Array) -> Mask:
    valid = arrays.get_validity(array)
    return np.ones(len(array), np.bool_) if valid is None else valid


def _select_where(mask: Mask, if_true: Array, if_false: Array) -> Array:
    rows = np.arange(len(mask))
    return arrays.take(arrays.concat([if_true, if_false]), np.where(mask, rows, rows + len(mask)))


@window_function("row_number", [], returns=BIGINT)
def _row_number(_: CandidateRows, positions: Positions) -> Array:
    """The row's position in its partition, from 1."""
    return arrays.from_values(positions.rows - positions.partition[0] + 1)


@window_function("rank", [], returns=BIGINT)
def _rank(_: CandidateRows, positions: Positions) -> Array:
    """The position of the row's first peer, so ties leave gaps."""
    return arrays.from_values(positions.peers[0] - positions.partition[0] + 1)


@window_function("dense_rank rank_dense", [], returns=BIGINT)
def _dense_rank(_: CandidateRows, positions: Positions) -> Array:
    """The rank, without gaps."""
    return arrays.from_values(
        positions.peer_group - positions.partitions.peers.count_before(positions.partition[0]) + 1
    )


@window_function("percent_rank", [], returns=DOUBLE)
def _percent_rank(_: CandidateRows, positions: Positions) -> Array:
    """The rank, scaled to run from 0 to 1."""
    starts, stops = positions.partition
    return arrays.from_values((positions.peers[0] - starts) / np.maximum(stops - starts - 1, 1))


@window_function("cume_dist", [], returns=DOUBLE)
def _cume_dist(_: CandidateRows, positions: Positions) -> Array:
    """The fraction of the partition's rows up to the row's last peer."""
    starts, stops = positions.partition
    return arrays.from_values((positions.peers[1] - starts) / (stops - starts))


@window_function("ntile", [BIGINT], returns=BIGINT)
def _ntile(candidates: CandidateRows, positions: Positions) -> Array:
    """Which of n nearly equal parts of the partition the row is in, from 1."""
    tile_count, valid = candidates.get_count_argument(0, positions)
    if (valid & (tile_count < 1)).any():
        raise Error("the argument of ntile must be greater than zero")
    starts, stops = positions.partition
    tile_size, larger_count = np.divmod(stops - starts, tile_count.clip(1, stops - starts))
    row_offsets = positions.rows - starts
    tiles = np.maximum(row_offsets // (tile_size + 1), (row_offsets - larger_count) // tile_size)
    return arrays.from_values(tiles + 1, valid=valid)


def _resolve_lead_lag_types(arguments: Sequence[Expr]) -> ResolvedTypes:
    data_type = (
        arguments[-1].type if arguments[0].type == NULL and arguments[2:] else arguments[0].type
    )
    return ResolvedTypes([data_type, BIGINT, data_type][: len(arguments)], data_type)


def _take_shifted(candidates: CandidateRows, positions: Positions, sign: int) -> Array:
    steps, valid = candidates.get_count_argument(1, positions)
    steps = steps * sign
    indices = candidates.count_before(positions.rows + (steps > 0)) + steps - (steps > 0)
    first, stop = map(candidates.count_before, positions.partition)
    in_partition = (indices >= first) & (indices < stop)
    values = candidates.take(indices, in_partition & valid)
    if candidates.call.ignore_nulls and (is_current_row := valid & (steps == 0)).any():
        values = _select_where(
            is_current_row, evaluate_argument(candidates.arguments[0], positions.batch), values
        )
        in_partition |= is_current_row
    if len(candidates.arguments) < 3:
        return values
    return _select_where(
        in_partition | ~valid, values, evaluate_argument(candidates.arguments[2], positions.batch)
    )


@window_function("lag", [ANY], [ANY, BIGINT], [ANY, BIGINT, ANY], returns=_resolve_lead_lag_types)
def _lag(candidates: CandidateRows, positions: Positions) -> Array:
    """The value one row, or n rows, earlier; past the partition's edge, the default or NULL."""
    return _take_shifted(candidates, positions, -1)


@window_function("lead", [ANY], [ANY, BIGINT], [ANY, BIGINT, ANY], returns=_resolve_lead_lag_types)
def _lead(candidates: CandidateRows, positions: Positions) -> Array:
    """The value one row, or n rows, later; past the partition's edge, the default or NULL."""
    return _take_shifted(candidates, positions, 1)


def _take_in_frame(candidates: CandidateRows, positions: Positions, from_end: bool) -> Array:
    remaining, valid = candidates.get_count_argument(1, positions)
    indices, in_frame = (
        np.zeros(len(positions.rows), np.int64),
        np.zeros(len(positions.rows), np.bool_),
    )
    ranges = positions.get_frame_ranges(candidates.call.frame)
    for edges in reversed(ranges) if from_end else ranges:
        first, stop = map(candidates.count_before, edges)
        in_range = (remaining > 0) & (remaining <= stop - first)
        indices += in_range * (stop - remaining if from_end else first + remaining - 1)
        in_frame |= in_range
        remaining = remaining - (stop - first)
    return candidates.take(indices, in_frame & valid)


@window_function("first_value", [T], returns=T)
def _first_value(candidates: CandidateRows, positions: Positions) -> Array:
    """The value in the frame's first row."""
    return _take_in_frame(candidates, positions, from_end=False)


@window_function("last_value", [T], returns=T)
def _last_value(candidates: CandidateRows, positions: Positions) -> Array:
    """The value in the frame's last row."""
    return _take_in_frame(candidates, positions, from_end=True)


@window_function("nth_value", [T, BIGINT], returns=T)
def _nth_value(candidates: CandidateRows, positions: Positions) -> Array:
    """The value in the frame's nth row, from 1."""
    return _take_in_frame(candidates, positions, from_end=False)
