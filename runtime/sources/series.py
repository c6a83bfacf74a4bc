"""The table functions range and generate_series."""

import calendar
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from mrql.common.digests import compute_digest
from mrql.common.errors import Error
from mrql.common.records import record
from mrql.planner import types
from mrql.planner.expressions import Cast, Literal
from mrql.planner.plan import ColumnStatistics, Scan
from mrql.planner.settings import Settings
from mrql.planner.stages import ReadSplit
from mrql.planner.types import Field, Type
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.batch import Batch
from mrql.runtime.columnar.context import Context
from mrql.runtime.columnar.physical_types import get_storage_type
from mrql.runtime.sources.sizing import compute_split_bytes
from mrql.runtime.temporal.datetimes import DAY

_MAX_SPLITS = 4096
_MAX_CALENDAR_STEPS = 1_000_000


@record()
class Series:
    """Implements both the source and the split protocols."""

    label: str
    type: Type
    values: Sequence[int]
    paths: tuple[str, ...] = ()

    @property
    def fields(self) -> Sequence[Field]:
        return (Field(self.label, self.type),)

    @property
    def byte_count(self) -> int:
        return 8 * len(self.values)

    @property
    def fingerprint(self) -> str:
        return compute_digest(self)

    def estimate_row_count(self) -> float:
        return len(self.values)

    def get_statistics(self, position: int) -> ColumnStatistics:
        if not self.values:
            return ColumnStatistics()
        low, high = sorted((self.values[0], self.values[-1]))
        return ColumnStatistics(low, high, len(self.values))

    def compute_splits(self, scan: Scan, settings: Settings) -> Sequence[Series]:
        row_count = len(self.values)
        step = max(
            int(-(-compute_split_bytes(self.byte_count, settings) // 8)),
            row_count // _MAX_SPLITS,
            1,
        )
        return [replace(self, values=self.values[i : i + step]) for i in range(0, row_count, step)]

    def check_diagnostics(self, diagnostics: Sequence[object]) -> None:
        """Series splits produce no diagnostics."""

    def read(self, read: ReadSplit, context: Context) -> Iterator[Batch]:
        step = context.settings.batch_rows
        for start in range(0, len(self.values), step):
            part = self.values[start : start + step]
            yield Batch({column: self._to_array(part) for column in read.columns}, len(part))

    def _to_array(self, part: Sequence[int]) -> arrays.Array:
        if isinstance(part, range):
            numbers = np.arange(len(part))
            if part.step != 1:
                numbers *= part.step
            numbers += part.start
        else:
            numbers = np.array(part, np.int64)
        return arrays.from_values(numbers, get_storage_type(self.type))


def open_series(name: str, arguments: Sequence[Literal], settings: Settings) -> Series:
    data_type = _infer_series_type(name, arguments)
    parameter_types = [
        data_type,
        data_type,
        data_type if data_type == types.BIGINT else types.INTERVAL,
    ]
    argument_values = [
        _cast_argument(*pair, settings) for pair in zip(arguments, parameter_types, strict=False)
    ]
    if None in argument_values:
        return Series(name, data_type, range(0))
    start, stop, step = (
        [0, *argument_values, 1] if len(argument_values) == 1 else [*argument_values, 1][:3]
    )
    months, days, microseconds = parts = step if isinstance(step, tuple) else (0, 0, step)
    signs = {part > 0 for part in parts if part}
    if len(signs) != 1:
        raise Error(f"the step of {name} cannot be zero, or mix positive and negative parts")
    direction = 1 if signs.pop() else -1
    stop += direction if name == "generate_series" else 0
    zone = settings.time_zone if data_type == types.TIMESTAMPTZ else "UTC"
    if months or (days and zone != "UTC"):
        return Series(
            name, data_type, tuple(_generate_calendar_steps(start, stop, parts, direction, zone))
        )
    values = range(start, stop, days * DAY + microseconds)
    if values[2**59 : 2**59 + 1]:
        raise Error(f"{name} cannot give more than 2^59 rows")
    return Series(name, data_type, values)


def _infer_series_type(name: str, arguments: Sequence[Literal]) -> Type:
    type_names = [argument.type.name for argument in arguments]
    if len(type_names) == 3 and {"DATE", "TIMESTAMP", "TIMESTAMPTZ", "INTERVAL"} & set(type_names):
        return types.TIMESTAMPTZ if "TIMESTAMPTZ" in type_names else types.TIMESTAMP
    all_integers = all(a.type.is_integer or a.is_untyped or a.value is None for a in arguments)
    if all_integers and 1 <= len(type_names) <= 3:
        return types.BIGINT
    raise Error(f"{name} takes one to three integers, or two timestamps and an interval")


def _cast_argument(argument: Literal, data_type: Type, settings: Settings) -> Any:
    if argument.type == data_type or (argument.type == types.INTEGER and data_type == types.BIGINT):
        return argument.value
    from mrql.runtime.expressions.evaluator import evaluate_constant

    return evaluate_constant(Cast(argument, data_type), settings).value


def _generate_calendar_steps(
    timestamp: int, stop: int, step: tuple[int, int, int], direction: int, zone: str
) -> Iterator[int]:
    """Yield timestamps by adding `step` to the previous one in the local calendar of `zone`."""
    epoch, microsecond = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)
    months, days, microseconds = step
    for _ in range(_MAX_CALENDAR_STEPS):
        if (stop - timestamp) * direction <= 0:
            return
        yield timestamp
        try:
            local = (epoch + timestamp * microsecond).astimezone(ZoneInfo(zone))
            year, month = divmod(local.year * 12 + local.month - 1 + months, 12)
            day = min(local.day, calendar.monthrange(year, month + 1)[1])
            local = local.replace(year, month + 1, day) + timedelta(days)
        except OverflowError, ValueError:
            break
        timestamp = (local - epoch) // microsecond + microseconds
    raise Error(
        "a series with a step of months or local days must end by the year 9999"
        f" and within {_MAX_CALENDAR_STEPS:,} steps"
    )
