"""Lists of evenly spaced numbers and times."""

import numpy as np

from mrql.planner.expressions import Column
from mrql.planner.types import BIGINT, INTERVAL, TIMESTAMP, TIMESTAMPTZ, make_list_type
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.batch import Batch
from mrql.runtime.columnar.lists import Lists, concat_ranges, zero_nulls
from mrql.runtime.columnar.physical_types import get_storage_type
from mrql.runtime.expressions.call_context import Invocation
from mrql.runtime.expressions.evaluator import evaluate
from mrql.runtime.expressions.registry import make_call, scalar
from mrql.runtime.functions.size_limits import check_result_size
from mrql.runtime.kernels.array_types import Ints
from mrql.runtime.keys.sorting import group_rows
from mrql.runtime.temporal.datetimes import DAY
from mrql.runtime.temporal.intervals import IntervalArray

_INTEGER_SIGNATURES = ([BIGINT], [BIGINT] * 2, [BIGINT] * 3)
_RANGE_HELP = "The list from `start` (or 0) to `stop` exclusive, in steps of `step` (or 1)."
_GENERATE_SERIES_HELP = (
    "The list from `start` (or 0) to `stop` inclusive, in steps of `step` (or 1)."
)


def _is_inclusive(call: Invocation) -> bool:
    return call.expr.name == "generate_series"


def _count_items(call: Invocation, starts: Ints, stops: Ints, steps: Ints) -> Ints:
    # Unsigned, because the distance between two BIGINTs can overflow BIGINT.
    forward = steps > 0
    distances = np.where(forward, stops - starts, starts - stops).view(np.uint64)
    non_empty = np.where(forward, starts < stops, starts > stops) & (steps != 0)
    if _is_inclusive(call):
        non_empty |= (starts == stops) & (steps != 0)
    else:
        distances = distances - np.uint64(1)
    strides = np.maximum(np.abs(steps).view(np.uint64), np.uint64(1))
    counts = np.minimum(distances // strides, np.uint64(1 << 62)).astype(np.int64) + 1
    counts = zero_nulls(counts * non_empty, call.valid)
    check_result_size(call, counts, 24)
    return counts


def _generate_fixed_step(call: Invocation, starts: Ints, stops: Ints, steps: Ints) -> Array:
    counts = _count_items(call, starts, stops, steps)
    numbers = concat_ranges(starts, counts, int(steps[0]) if (steps == steps[0]).all() else steps)
    items = arrays.from_values(numbers, get_storage_type(call.type.item))
    return Lists(arrays.to_offsets(counts), items, call.valid).to_array()


@scalar(
    "range", *_INTEGER_SIGNATURES, returns=make_list_type(BIGINT), can_raise=True, help=_RANGE_HELP
)
@scalar(
    "generate_series",
    *_INTEGER_SIGNATURES,
    returns=make_list_type(BIGINT),
    can_raise=True,
    help=_GENERATE_SERIES_HELP,
)
def generate_integers(call: Invocation, *bounds: Array) -> Array:
    arguments = [arrays.get_values(bound) for bound in bounds]
    starts = arguments[0] if len(arguments) > 1 else np.zeros(call.length, np.int64)
    steps = arguments[2] if len(arguments) > 2 else np.ones(call.length, np.int64)
    return _generate_fixed_step(call, starts, arguments[len(arguments) > 1], steps)


def generate_timestamps(call: Invocation, start: Array, stop: Array, step: Array) -> Array:
    parts = zero_nulls(np.array(IntervalArray.from_value(step)), call.valid)
    call.raise_if_any(
        (parts.max(axis=0) > 0) & (parts.min(axis=0) < 0), "a step must not mix + and - parts"
    )
    months, days, micros = parts
    starts, stops = arrays.get_values(start), arrays.get_values(stop)
    infinity = np.iinfo(np.int64).max
    call.raise_if_any(
        (np.abs(starts) == infinity) | (np.abs(stops) == infinity), "a range must be finite"
    )
    nominal_steps = np.clip(28 * months + days, -(10**7), 10**7) * DAY + micros
    is_zoned = call.type.item == TIMESTAMPTZ and call.time_zone != "UTC"
    if not (months.any() or (is_zoned and days.any())):
        return _generate_fixed_step(call, starts, stops, nominal_steps)
    _count_items(call, starts, stops, nominal_steps)
    return _generate_calendar_step(call, start, stops, step, np.sign(nominal_steps))


def _generate_calendar_step(
    call: Invocation, current: Array, stops: Ints, step: Array, signs: Ints
) -> Array:
    """Months and local days differ in length, so add `step` iteratively to all rows."""
    time, interval = Column("time", call.type.item), Column("step", INTERVAL)
    next_expr = make_call("+", time, interval)
    row_indices, parent_indices, chunks = np.arange(call.length), [], []
    while len(row_indices):
        current_micros = arrays.get_values(current)
        is_active = np.where(
            signs[row_indices] > 0,
            current_micros < stops[row_indices],
            current_micros > stops[row_indices],
        )
        is_active = (is_active | (_is_inclusive(call) & (current_micros == stops[row_indices]))) & (
            signs[row_indices] != 0
        )
        row_indices, current = (
            row_indices[is_active],
            arrays.take(current, np.flatnonzero(is_active)),
        )
        parent_indices.append(row_indices)
        chunks.append(current)
        batch = Batch({time: current, interval: arrays.take(step, row_indices)}, len(row_indices))
        current = evaluate(next_expr, batch, call.context)
    offsets, order = group_rows(np.concatenate(parent_indices), call.length)
    return Lists(offsets, arrays.take(arrays.concat(chunks), order), call.valid).to_array()


for _data_type in (TIMESTAMP, TIMESTAMPTZ):
    for _name, _help in (("range", _RANGE_HELP), ("generate_series", _GENERATE_SERIES_HELP)):
        _parameters = [_data_type, _data_type, INTERVAL]
        scalar(_name, _parameters, returns=make_list_type(_data_type), can_raise=True, help=_help)(
            generate_timestamps
        )
