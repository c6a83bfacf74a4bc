"""A common representation of dates, times and timestamps: local day and time of day in a zone."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from mrql.common.records import record
from mrql.planner import types
from mrql.planner.types import Type
from mrql.runtime.columnar import literals
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.checked_arithmetic import CheckedResult
from mrql.runtime.columnar.literals import Value
from mrql.runtime.kernels import calendar
from mrql.runtime.kernels.array_types import Ints, Mask, Numbers
from mrql.runtime.temporal import zones

MILLISECOND = 1000
SECOND = 1000 * MILLISECOND
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

DATE_TYPES = (types.DATE, types.TIMESTAMP, types.TIMESTAMPTZ)
INFINITE_DATE = 2**31 - 1
INFINITE_TIMESTAMP = 2**63 - 1
MAX_YEAR = 6_000_000  # Above the DATE range, and small enough that arithmetic cannot overflow.
_MAX_DAY, _MAX_DAY_MICROS = divmod(INFINITE_TIMESTAMP, DAY)


def floor_divmod(values: Numbers, divisor: int) -> tuple[Ints, Ints]:
    """Like `numpy.divmod`, which is several times slower."""
    quotient = values // divisor
    return quotient, values - quotient * divisor


def get_month_starts(months: Numbers) -> Ints:
    """Return the epoch day on which each month starts. `months` counts from January of year 0."""
    days = np.empty(len(months), np.int64)
    calendar.compute_month_starts(np.ascontiguousarray(months, np.int64), days)
    return days


def to_epoch_days(years: Numbers, months: Numbers, days: Numbers) -> CheckedResult:
    """Return days since 1970-01-01. Invalid dates are marked as failed."""
    total_months = years * 12 + months - 1
    result = get_month_starts(total_months) + days - 1
    failed = (np.abs(years) > MAX_YEAR) | (months < 1) | (months > 12) | (days < 1) | (days > 31)
    return CheckedResult(result, failed | (result >= get_month_starts(total_months + 1)))


@record()
class DateTimeArray:
    days: Ints  # Since 1970-01-01.
    micros: Ints  # Since midnight. A single element is broadcast to all rows.
    zone: str = zones.UTC
    infinity: Ints | None = None  # 1 or -1 for the infinite values, 0 for the others.
    is_zoned: bool = False  # Whether the values are absolute instants (TIMESTAMPTZ).
    offsets: Ints | None = None  # UTC offsets in seconds. If None, they are derived from `zone`.

    @classmethod
    def from_value(cls, value: Value, data_type: Type, zone: str = zones.UTC) -> DateTimeArray:
        """Convert a TIMESTAMPTZ to local time in `zone`; other types are already local."""
        data = literals.get_numbers(value).astype(np.int64, copy=False)
        if data_type == types.TIME:
            return cls(np.zeros(len(data), np.int64), data, zone)
        limit = INFINITE_DATE if data_type == types.DATE else INFINITE_TIMESTAMP
        infinity = None
        if data.max() == limit or data.min() <= -limit:
            infinity = (data == limit).astype(np.int64) - (data <= -limit)
            data = np.where(infinity, 0, data)
        if data_type == types.DATE:
            return cls(data, np.zeros(1, np.int64), zone, infinity)
        if data_type == types.TIMESTAMP:
            return cls(*floor_divmod(data, DAY), zone, infinity)
        return cls(*floor_divmod(data, DAY), infinity=infinity, is_zoned=True).to_zone(zone)

    @classmethod
    def from_displayed_value(cls, value: Value, data_type: Type, zone: str) -> DateTimeArray:
        """Like `from_value`, but a type without a time zone has UTC offset 0 in any `zone`."""
        return cls.from_value(
            value, data_type, zone if data_type == types.TIMESTAMPTZ else zones.UTC
        )

    def with_days(self, days: Ints, micros: Ints | None = None) -> DateTimeArray:
        """Return `days` and `micros` as local times in the same zone. `micros` defaults to 0."""
        micros = np.zeros(1, np.int64) if micros is None else micros
        days = np.broadcast_to(days, micros.shape) if len(days) < len(micros) else days
        return DateTimeArray(days, micros, self.zone, self.infinity, self.is_zoned)

    def add_micros(self, micros: Ints) -> DateTimeArray:
        """Add `micros` to the local time, ignoring zone transitions."""
        day_count, remainder = floor_divmod(micros, DAY)
        carry, time = floor_divmod(self.micros + remainder, DAY)
        return self.with_days(self.days + day_count + carry, time)

    def add_months(self, month_count: Ints) -> DateTimeArray:
        """Add `month_count` months, clamping the day to the length of the resulting month."""
        months = self.total_months + month_count
        days = np.minimum(get_month_starts(months) + self.day, get_month_starts(months + 1)) - 1
        return self.with_days(days, self.micros)

    @cached_property
    def utc_offsets(self) -> Ints:
        if self.offsets is not None:
            return self.offsets
        return zones.get_utc_offsets(self.zone, self._local_seconds, local=True)

    def with_offsets(self, offsets: Ints) -> DateTimeArray:
        return replace(self, offsets=offsets)

    def to_zone(self, zone: str) -> DateTimeArray:
        """Convert the values, which must be in UTC, to local time in `zone`."""
        if zone == zones.UTC:
            return self
        offsets = zones.get_utc_offsets(zone, self._local_seconds)
        return replace(self.add_micros(offsets * SECOND), zone=zone, offsets=offsets)

    @property
    def _local_seconds(self) -> Ints:
        return self.days * (DAY // SECOND) + self.micros // SECOND

    def to_utc(self) -> DateTimeArray:
        if self.zone == zones.UTC and self.offsets is None:
            return self
        return replace(self.add_micros(-self.utc_offsets * SECOND), zone=zones.UTC)

    def to_storage(self, data_type: Type) -> CheckedResult:
        """Return the storage values for `data_type`. Out-of-range values are marked as failed."""
        finite = np.ones(1, bool) if self.infinity is None else self.infinity == 0
        if data_type == types.TIME:
            return CheckedResult(self.time_of_day, ~finite)
        days, micros = self.days, self.micros
        if data_type == types.DATE:
            data, limit = days.astype(np.int32), INFINITE_DATE
            failed = np.abs(days) >= INFINITE_DATE
        else:
            if data_type == types.TIMESTAMPTZ:
                days, micros = (utc := self.to_utc()).days, utc.micros
            data, limit = days * DAY + micros, INFINITE_TIMESTAMP
            failed = np.abs(days) >= _MAX_DAY
            if failed.any():
                failed &= (days != -_MAX_DAY) & ((days != _MAX_DAY) | (micros >= _MAX_DAY_MICROS))
        if self.infinity is None:
            return CheckedResult(data, failed)
        return CheckedResult(
            np.where(finite, data, self.infinity * limit).astype(data.dtype), failed & finite
        )

    def to_array(self, data_type: Type, valid: Mask | None) -> Array:
        data, failed = self.to_storage(data_type)
        return CheckedResult(data, np.broadcast_to(failed, len(data))).to_array(data_type, valid)

    @property
    def finite_mask(self) -> Mask | None:
        return (
            None if self.infinity is None else np.broadcast_to(self.infinity == 0, len(self.days))
        )

    @cached_property
    def _calendar_fields(self) -> tuple[Ints, Ints | None]:
        """Years, months and days, and each row's index into them if they are a lookup table."""
        days, indices = self.days, None
        first, last = int(days.min()), int(days.max())
        if 4 * (last - first + 1) < len(days):
            days, indices = np.arange(first, last + 1), days - first
        fields = np.empty((3, len(days)), np.int64)
        calendar.split_days(np.require(days, requirements=["C", "W"]), *fields)
        return fields, indices

    def _get_field(self, index: int) -> Ints:
        fields, indices = self._calendar_fields
        values: Ints = fields[index]
        return values if indices is None else values.take(indices, mode="clip")

    @cached_property
    def year(self) -> Ints:
        return self._get_field(0)

    @cached_property
    def month(self) -> Ints:
        return self._get_field(1)

    @cached_property
    def day(self) -> Ints:
        return self._get_field(2)

    @property
    def total_months(self) -> Ints:
        """Months since January of year 0."""
        return self.year * 12 + self.month - 1

    @property
    def time_of_day(self) -> Ints:
        """`micros`, broadcast to one element per row."""
        return (
            self.micros
            if len(self.micros) == len(self.days)
            else self.micros.repeat(len(self.days))
        )

    @property
    def weekday(self) -> Ints:
        """Monday is 0."""
        return floor_divmod(self.days + 3, 7)[1]

    @property
    def day_of_year(self) -> Ints:
        return self.days - get_month_starts(self.year * 12) + 1

    @cached_property
    def iso_thursday(self) -> DateTimeArray:
        """The Thursday of each value's week, which determines its ISO year and week number."""
        return self.with_days(self.days - self.weekday + 3)

    @property
    def iso_week(self) -> Ints:
        return (self.iso_thursday.day_of_year + 6) // 7
