"""The names of the units of time, and their sizes."""

from typing import NamedTuple

from mrql.common.errors import Error, suggest_name
from mrql.runtime.temporal.datetimes import DAY, HOUR, MILLISECOND, MINUTE, SECOND

MONTH_NAMES = (
    *("January", "February", "March", "April", "May", "June", "July", "August"),
    *("September", "October", "November", "December"),
)
DAY_NAMES = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
DAYS_IN_MONTH = 30  # Used to convert the months of an interval to days.


class UnitSize(NamedTuple):
    """Exactly one component is nonzero."""

    months: int = 0
    days: int = 0
    micros: int = 0

    @property
    def duration(self) -> int:
        """The length in microseconds. Valid only for units shorter than a month."""
        return self.days * DAY + self.micros


UNIT_SIZES = {
    "millennium": UnitSize(months=12_000),
    "century": UnitSize(months=1200),
    "decade": UnitSize(months=120),
    "year": UnitSize(months=12),
    "quarter": UnitSize(months=3),
    "month": UnitSize(months=1),
    "week": UnitSize(days=7),
    "day": UnitSize(days=1),
    "hour": UnitSize(micros=HOUR),
    "minute": UnitSize(micros=MINUTE),
    "second": UnitSize(micros=SECOND),
    "millisecond": UnitSize(micros=MILLISECOND),
    "microsecond": UnitSize(micros=1),
}

_PART_ALIASES = (
    "millennium millennia millenniums millenium mil mils",
    "century centuries cent c",
    "decade decades dec decs",
    "year years yr yrs y",
    "quarter quarters",
    "month months mon mons",
    "week weeks w weekofyear",
    "day days d dayofmonth",
    "hour hours hr hrs h",
    "minute minutes min mins m",
    "second seconds sec secs s",
    "millisecond milliseconds ms msec msecs msecond mseconds",
    "microsecond microseconds us usec usecs usecond useconds",
    "dayofweek dow weekday",
    "dayofyear doy",
    "julian jd",
    *("isodow", "isoyear", "yearweek", "epoch", "era"),
    *("timezone", "timezone_hour", "timezone_minute"),
)
DATE_PARTS = {word: line.split()[0] for line in _PART_ALIASES for word in line.split()}

# The unit that a date part implies when a function requires a unit.
_UNIT_BY_PART = {
    **dict.fromkeys(("dayofweek", "isodow", "dayofyear", "julian"), "day"),
    "yearweek": "week",
    "epoch": "second",
    "isoyear": "year",
}


def resolve_part(name: str) -> str:
    if (part := DATE_PARTS.get(name.lower())) is None:
        raise Error(f"{name!r} is not a part of a date", hint=suggest_name(name, DATE_PARTS))
    return part


def resolve_unit_size(name: str) -> UnitSize:
    part = resolve_part(name)
    if (size := UNIT_SIZES.get(_UNIT_BY_PART.get(part, part))) is None:
        raise Error(f"{name!r} is not a unit of time")
    return size
