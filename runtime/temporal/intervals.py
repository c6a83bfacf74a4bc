"""Intervals with independent month, day and microsecond components."""

from typing import NamedTuple

import numpy as np

from mrql.planner import types
from mrql.runtime.columnar import literals
from mrql.runtime.columnar.checked_arithmetic import CheckedResult, get_bounds
from mrql.runtime.columnar.literals import INTERVAL_LAYOUT, Value
from mrql.runtime.kernels.array_types import Floats, Ints, Numbers
from mrql.runtime.temporal.datetimes import DAY, SECOND, DateTimeArray
from mrql.runtime.temporal.units import DAYS_IN_MONTH

_MAX_MICROS = (2**63 - 1) // 1000  # Arrow counts nanoseconds: about 292 years.
_LIMITS = (get_bounds(types.INTEGER), get_bounds(types.INTEGER), (-_MAX_MICROS, _MAX_MICROS))


def truncating_divmod(values: Numbers, divisor: int) -> tuple[Ints, Ints]:
    """The quotient and remainder, both with the sign of `values`."""
    quotient = (values + ((values >> 63) & (divisor - 1))) // divisor
    return quotient, values - quotient * divisor


class IntervalArray(NamedTuple):
    """A component with a single element is broadcast to all rows."""

    months: Numbers = np.zeros(1, np.int64)
    days: Numbers = np.zeros(1, np.int64)
    micros: Numbers = np.zeros(1, np.int64)

    @classmethod
    def from_value(cls, value: Value) -> IntervalArray:
        parts = literals.get_numbers(value).view(INTERVAL_LAYOUT).ravel()
        return cls(
            parts["months"].astype(np.int64), parts["days"].astype(np.int64), parts["nanos"] // 1000
        )

    def to_storage(self) -> CheckedResult:
        """Pack the components, which may be integral doubles. Mark out-of-range rows as failed."""
        months, days, micros = self
        data = np.empty(max(map(len, self)), INTERVAL_LAYOUT)
        failed = np.zeros(len(data), bool)
        for part, (low, high) in zip(self, _LIMITS, strict=True):
            if not low <= part.min() <= part.max() <= high:
                failed |= ~((part >= low) & (part <= high))
        nanos = micros.astype(np.int64, copy=False) * 1000
        data["months"], data["days"], data["nanos"] = months, days, nanos
        return CheckedResult(data, failed)

    def negate(self) -> IntervalArray:
        return IntervalArray(-self.months, -self.days, -self.micros)

    def scale_by(self, operation: np.ufunc, factors: Floats) -> IntervalArray:
        """Multiply or divide by `factors`. Fractional months carry to days, and days to time."""
        months, days, micros = (operation(part, factors) for part in self)
        extra_days = np.round((months - np.trunc(months)) * DAYS_IN_MONTH, 6)
        fraction = days - np.trunc(days) + extra_days - np.trunc(extra_days)
        seconds = np.round(fraction * (DAY // SECOND), 6)
        carry_days = np.trunc(seconds / (DAY // SECOND))
        time = np.rint(micros + (seconds - carry_days * (DAY // SECOND)) * SECOND)
        return IntervalArray(
            np.trunc(months), np.trunc(days) + np.trunc(extra_days) + carry_days, time
        )

    def add_to(self, start: DateTimeArray) -> DateTimeArray:
        """Add months and days in the local calendar of `start`, and `micros` as elapsed time.

        The result is in UTC.
        """
        if not start.is_zoned:
            return self._add_calendar_parts(start).add_micros(self.micros)
        # As in DuckDB, `micros` is added to a zoned value first if any component is negative.
        is_negative = (self.months < 0) | (self.days < 0) | (self.micros < 0)
        if (leading_micros := self.micros * is_negative).any():
            start = start.to_utc().add_micros(leading_micros).to_zone(start.zone)
        shifted = self._add_calendar_parts(start)
        if start.offsets is not None and shifted is not start:
            # If the local time is ambiguous, preserve the UTC offset of `start`.
            actual_offsets = (
                shifted.with_offsets(start.offsets).to_utc().to_zone(start.zone).utc_offsets
            )
            same_offset = (actual_offsets == start.offsets) & (self.months == 0)
            shifted = shifted.with_offsets(
                np.where(same_offset, start.offsets, shifted.utc_offsets)
            )
        return shifted.to_utc().add_micros(self.micros - leading_micros)

    def _add_calendar_parts(self, datetimes: DateTimeArray) -> DateTimeArray:
        if self.months.any():
            datetimes = datetimes.add_months(self.months)
        return (
            datetimes.with_days(datetimes.days + self.days, datetimes.micros)
            if self.days.any()
            else datetimes
        )
