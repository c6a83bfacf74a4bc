"""The proleptic Gregorian calendar. Years count from March, so that a leap day comes last."""

import numpy as np

from mrql.runtime.kernels.array_types import Ints
from mrql.runtime.kernels.jit import kernel

_ERA_DAYS = 146_097  # In 400 years.
_ERAS = 100_000  # Added so that all the arithmetic is unsigned.
_EPOCH = 719_468 + _ERAS * _ERA_DAYS  # Days from the first of March of the first era to 1970.


@kernel
def split_days(days: Ints, years: Ints, months: Ints, month_days: Ints) -> None:
    """Every input yields a valid month and day, because NULL rows hold arbitrary values."""
    for row in range(len(days)):
        quarter_days = np.uint64(days[row] + _EPOCH) * np.uint64(4) + np.uint64(3)
        century, remainder = (
            quarter_days // np.uint64(_ERA_DAYS),
            quarter_days % np.uint64(_ERA_DAYS),
        )
        remainder |= np.uint64(3)
        year, day = remainder // np.uint64(1461), remainder % np.uint64(1461) // np.uint64(4)
        month = (day * np.uint64(5) + np.uint64(2)) // np.uint64(153)
        month_days[row] = (
            day - (month * np.uint64(153) + np.uint64(2)) // np.uint64(5) + np.uint64(1)
        )
        is_next_year = np.int64(month) >= 10
        months[row] = np.int64(month) + 3 - 12 * is_next_year
        years[row] = np.int64(century) * 100 + np.int64(year) + is_next_year - 400 * _ERAS


@kernel
def compute_month_starts(months: Ints, days: Ints) -> None:
    """The first day of each month, where January of year 0 is month 0."""
    for row in range(len(months)):
        month_count = np.uint64(months[row] - 2 + 4800 * _ERAS)
        year, month = month_count // np.uint64(12), month_count % np.uint64(12)
        century = year // np.uint64(100)
        days_before_year = (
            year * np.uint64(1461) // np.uint64(4) - century + century // np.uint64(4)
        )
        day_of_year = (month * np.uint64(153) + np.uint64(2)) // np.uint64(5)
        days[row] = np.int64(days_before_year + day_of_year) - _EPOCH
