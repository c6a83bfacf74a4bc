"""Vectorized UTC offset lookup, based on the transitions in `zoneinfo`."""

import bisect
import re
import zoneinfo
from datetime import datetime
from functools import cache

import numpy as np

from mrql.common.errors import Error
from mrql.runtime.kernels.array_types import Ints

UTC = "UTC"

_HOUR_OFFSET_PATTERN = re.compile(r"(?:UTC|GMT)([+-]\d\d?)(?::?00)?", re.IGNORECASE)
_DAY = 86_400
_GREGORIAN_CYCLE = 146_097 * _DAY  # The calendar, weekdays included, repeats after 400 years.
_MIN_SECONDS = -170 * 365 * _DAY  # Before every zone's first transition.
_PERIODIC_START = 130 * 365 * _DAY  # After this time, only recurring yearly rules apply.
_SPAN_BITS = 25  # Transitions are searched in spans of 2**25 seconds, about one year.


@cache
def find_zone(name: str) -> zoneinfo.ZoneInfo | None:
    if (fixed := _HOUR_OFFSET_PATTERN.fullmatch(name)) is not None:
        name = f"Etc/GMT{-int(fixed[1]):+}"  # Etc/GMT names invert the sign of the offset.
    canonical_name = _get_canonical_names().get(name.lower())
    return None if canonical_name is None else zoneinfo.ZoneInfo(canonical_name)


@cache
def _get_canonical_names() -> dict[str, str]:
    return {name.lower(): name for name in zoneinfo.available_timezones()}


def _get_zone(name: str) -> zoneinfo.ZoneInfo:
    if (zone := find_zone(name)) is None:
        raise Error(f"unknown time zone {name!r}", hint="use a name such as 'Europe/Paris'")
    return zone


@cache
def _find_transitions(name: str, span: int) -> list[tuple[int, int]]:
    """Return (epoch second, new UTC offset) pairs for `span`, with a two-day margin each side."""
    zone = _get_zone(name)

    def get_offset(second: int) -> int:
        shift = datetime.fromtimestamp(second, zone).utcoffset()
        return int(shift.total_seconds()) if shift else 0

    start = (span << _SPAN_BITS) - 2 * _DAY
    transitions = [(start, get_offset(start))]
    for day in range(start, (span + 1 << _SPAN_BITS) + 2 * _DAY, _DAY):
        if (next_offset := get_offset(day + _DAY)) != transitions[-1][1]:
            seconds = range(day, day + _DAY + 1)
            transition_second = bisect.bisect_left(
                seconds, True, key=lambda s: get_offset(s) == next_offset
            )
            transitions.append((day + transition_second, next_offset))
    return transitions


def get_utc_offsets(name: str, seconds: Ints, local: bool = False) -> Ints:
    """Return the UTC offset, in seconds, at each of `seconds`: instants, or local times if `local`.

    An ambiguous local time uses the offset after the transition; a nonexistent one, that before it.
    """
    if name == UTC:
        return np.zeros(len(seconds), np.int64)
    if seconds.min() < _MIN_SECONDS or seconds.max() >= _PERIODIC_START + _GREGORIAN_CYCLE:
        wrapped = _PERIODIC_START + (seconds - _PERIODIC_START) % _GREGORIAN_CYCLE
        seconds = np.where(seconds < _PERIODIC_START, np.maximum(seconds, _MIN_SECONDS), wrapped)
    first_span = _MIN_SECONDS >> _SPAN_BITS
    spans = np.flatnonzero(np.bincount((seconds >> _SPAN_BITS) - first_span)) + first_span
    transitions = {
        transition for span in spans.tolist() for transition in _find_transitions(name, span)
    }
    starts, utc_offsets = np.array(sorted(transitions)).T
    result: Ints = utc_offsets[
        np.searchsorted(starts + utc_offsets if local else starts, seconds, "right") - 1
    ]
    return result
