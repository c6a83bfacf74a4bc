"""The settings that command-line flags, `Engine` arguments and SET change, and their parsers."""

import os
import re
import typing
from collections.abc import Callable
from typing import Any

from mrql.common.errors import Error, Span, suggest_name
from mrql.common.records import record

MB = 1 << 20
MAX_WORKERS = 1024
MAX_BUCKETS = 1 << 16
URL = re.compile(r"([a-z][a-z0-9+]+)://([^/]*)")
_MIN_DEFAULT_BUCKETS = 64
_BUCKETS_PER_WORKER = 4
_MAX_DOUBLED_BUCKETS = 256  # With more buckets, partitioning each batch costs more than spilling.


@record(slots=True)
class Settings:
    workers: int = 1
    memory: int = 4096 * MB  # The total for all processes.
    task_memory: int = 512 * MB  # The bytes that one task's operators may buffer before spilling.
    time_zone: str = "UTC"
    split_size: int | None = None  # None: 16 to 64 MB, or less if that keeps the cores busy.
    batch_rows: int = 1 << 17
    buckets: int | None = None  # None: derived from `workers`. See `compute_bucket_count`.
    reducers: int | None = None  # None: derived from the measured size of each shuffle.
    join_strategy: typing.Literal["auto", "broadcast", "shuffle"] = "auto"
    optimizer: bool = True
    # Disabled with a checkpoint: they make every scan depend on the other inputs.
    key_filters: bool = True
    backup_tasks: bool = True
    backup_after: float = 1.0  # Seconds that a task must run before it can count as a straggler.
    heartbeat_timeout: float = 5.0  # Seconds without a heartbeat before a worker is unresponsive.
    inline_size: int = 2 * MB  # A single-task stage with less input runs in the coordinator.
    temp: str | None = None
    checkpoint: str | None = None
    ray: str | None = None
    start_timestamp: int = 0  # Query start, in microseconds since 1970. Not user-settable.


def compute_bucket_count(settings: Settings, input_bytes: float) -> int:
    """The number of hash buckets for the shuffles of one query; at least `settings.reducers`.

    The count doubles, up to `_MAX_DOUBLED_BUCKETS`, until one bucket of `input_bytes` (the
    in-memory size of the largest input) fits in `settings.task_memory`.
    """
    default_count = max(_MIN_DEFAULT_BUCKETS, _BUCKETS_PER_WORKER * settings.workers)
    count = max(settings.buckets or default_count, settings.reducers or 1)
    while count < _MAX_DOUBLED_BUCKETS and input_bytes > count * settings.task_memory:
        count = min(2 * count, _MAX_DOUBLED_BUCKETS)
    return count


def resolve_setting_name(name: str, span: Span | None = None) -> str:
    """Return the `Settings` field for `name`, which may be an alias and is case-insensitive."""
    canonical = _ALIASES.get(name.lower(), name.lower())
    if canonical not in _PARSERS:
        raise Error(f'there is no setting "{name}"', span, suggest_name(name, _PARSERS))
    return canonical


def parse_setting_value(name: str, value: object, span: Span | None = None) -> Any:
    """Validate `value`, which may be a string, and convert it for the field `name`."""
    try:
        return _PARSERS[name](value)
    except ValueError as expected:
        raise Error(f"{name} must be {expected}, not {value!r}", span) from None


def format_size(size: float) -> str:
    for unit in ("B", "KB", "MB", "GB"):
        if size < 1000:
            return f"{size:.3g} {unit}"
        size /= 1024
    return f"{size:.3g} TB"


def _parse_size(value: object, minimum: int = 1) -> int:
    match = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) *(?:([kmgt])i?)?b?", str(value).strip().lower())
    size = int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " ")) if match else -1
    if size < minimum:
        raise ValueError("a size such as 512MB or 2GB")
    return size


def _make_count_parser(maximum: int) -> Callable[[object], int]:
    def parse_count(value: object) -> int:
        if not re.fullmatch(r"\d{1,18}", str(value)) or not 1 <= int(str(value)) <= maximum:
            raise ValueError(f"an integer from 1 to {maximum:,}")
        return int(str(value))

    return parse_count


def _parse_seconds(value: object) -> float:
    if not re.fullmatch(r"\d{1,9}(\.\d+)?", str(value)) or not float(str(value)):
        raise ValueError("a number of seconds above zero")
    return float(str(value))


def _make_choice_parser(*choices: str) -> Callable[[object], str]:
    def parse_choice(value: object) -> str:
        if str(value).lower() not in choices:
            raise ValueError(f"{', '.join(choices[:-1])} or {choices[-1]}")
        return str(value).lower()

    return parse_choice


def _parse_boolean(value: object) -> bool:
    return _make_choice_parser("true", "false", "on", "off")(value) in ("true", "on")


def _parse_directory(value: object) -> str:
    if not isinstance(value, str | os.PathLike) or not value or "\0" in os.fspath(value):
        raise ValueError("the path of a directory")
    if URL.match(os.fspath(value)):
        raise ValueError("a local directory")
    return os.path.abspath(os.path.expanduser(value))


def _parse_directory_or_url(value: object) -> str:
    return (
        value.rstrip("/")
        if isinstance(value, str) and URL.match(value)
        else _parse_directory(value)
    )


def _parse_time_zone(value: object) -> str:
    import zoneinfo

    zones = {zone.lower(): zone for zone in ("UTC", *zoneinfo.available_timezones())}
    if str(value).lower() not in zones:
        raise ValueError("the name of a time zone, such as 'Europe/Oslo'")
    return zones[str(value).lower()]


_PARSERS: dict[str, Callable[[object], Any]] = {
    "workers": _make_count_parser(MAX_WORKERS),
    "memory": _parse_size,
    "task_memory": _parse_size,
    "time_zone": _parse_time_zone,
    "split_size": _parse_size,
    "batch_rows": _make_count_parser(1 << 24),
    "buckets": _make_count_parser(MAX_BUCKETS),
    "reducers": _make_count_parser(MAX_BUCKETS),
    "join_strategy": _make_choice_parser("auto", "broadcast", "shuffle"),
    "optimizer": _parse_boolean,
    "key_filters": _parse_boolean,
    "backup_tasks": _parse_boolean,
    "backup_after": _parse_seconds,
    "heartbeat_timeout": _parse_seconds,
    "inline_size": lambda value: _parse_size(value, minimum=0),
    "temp": _parse_directory,
    "checkpoint": _parse_directory_or_url,
    "ray": str,
}
# DuckDB's names for the same settings.
_ALIASES = {
    "timezone": "time_zone",
    "threads": "workers",
    "memory_limit": "memory",
    "temp_directory": "temp",
}
