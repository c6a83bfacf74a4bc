"""The messages that the coordinator sends to a worker."""

from typing import Any, NamedTuple


class BeginQuery(NamedTuple):
    """Precedes a query's first request, so paths and imports resolve as in the coordinator."""

    working_directory: str
    argv: list[str]
    search_path: list[str]
    environment: dict[str, str]
    soft_limit: int  # The bytes of memory that the worker may retain between tasks.
    hard_limit: int  # The worker exits if it uses more bytes than this.


class CacheWork(NamedTuple):
    slot: int
    pickled_work: bytes


class RunTask(NamedTuple):
    slot: int
    request: Any


class EndQuery(NamedTuple):
    pass
