"""Execution statistics of a query, for progress bars, EXPLAIN ANALYZE, --stats and --report.

Times are seconds since the query began. Only the scheduler writes to these records.
"""

import time
import typing
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

# "lost": the worker died or an input was lost. "discarded": the result was no longer needed.
type AttemptStatus = typing.Literal["running", "done", "reused", "failed", "lost", "discarded"]


@dataclass(slots=True)
class AttemptRecord:
    task: int
    label: str  # Describes the task's input.
    worker: int  # 0 is the calling process.
    start: float
    end: float | None = None
    ending: AttemptStatus = "running"
    backup: bool = False
    note: str = ""  # Why it failed or was lost.
    counters: dict[str, int] = field(default_factory=dict)


@dataclass(slots=True)
class StageRecord:
    """`counters` sums the operator counters, such as rows_in, combine_in and bytes_spilled.

    The scheduler adds bytes_in, bytes_out, and tasks_run, _reused, _retried, _backed_up.
    """

    number: int
    reads: tuple[int, ...]
    describe: Callable[[], str]  # Its map, combine, partition and reduce parts, a line each.
    loop: str | None = None  # Its loop and round.
    tasks: int = 0  # Set when the stage starts.
    tasks_done: int = 0
    start: float | None = None
    end: float | None = None
    counters: Counter[str] = field(default_factory=Counter)
    partition_bytes: list[int] = field(default_factory=list)  # By bucket, if it partitions.
    attempts: list[AttemptRecord] = field(default_factory=list)

    @property
    def title(self) -> str:
        return f"Stage {self.number}" + (f" ({self.loop})" if self.loop else "")

    @property
    def seconds(self) -> float:
        return 0.0 if self.start is None or self.end is None else self.end - self.start

    @property
    def skew(self) -> float:
        """The ratio of the largest partition size to the mean partition size."""
        sizes = self.partition_bytes
        return max(sizes) * len(sizes) / sum(sizes) if any(sizes) else 1.0

    def record_reuse(self, task: int, label: str, now: float) -> None:
        self.attempts.append(AttemptRecord(task, label, 0, now, now, "reused"))
        self.counters["tasks_reused"] += 1

    def to_dict(self) -> dict[str, Any]:
        attempts = [{name: getattr(a, name) for name in a.__slots__} for a in self.attempts]
        return {
            "number": self.number,
            "loop": self.loop,
            "reads": list(self.reads),
            "description": self.describe(),
            "tasks": self.tasks,
            "start": self.start,
            "end": self.end,
            "counters": dict(self.counters),
            "partition_bytes": self.partition_bytes,
            "skew": self.skew,
            "attempts": attempts,
        }


@dataclass(slots=True)
class QueryStats:
    sql: str = ""
    stages: list[StageRecord] = field(default_factory=list)
    began: float = field(default_factory=time.monotonic)
    end: float | None = None

    @property
    def seconds(self) -> float:
        """The duration of the query, or the elapsed time if it is still running."""
        return time.monotonic() - self.began if self.end is None else self.end

    @property
    def counters(self) -> Counter[str]:
        total = Counter(dict.fromkeys(_DEFAULT_COUNTERS, 0))
        for stage in tuple(self.stages):
            total.update(stage.counters.copy())
        return total

    def finish(self) -> None:
        self.end = self.seconds

    def to_dict(self) -> dict[str, Any]:
        return {
            "sql": self.sql,
            "seconds": self.seconds,
            "counters": dict(self.counters),
            "stages": [stage.to_dict() for stage in self.stages],
        }


type ProgressCallback = Callable[[QueryStats], None]

_DEFAULT_COUNTERS = (
    "tasks_run",
    "tasks_reused",
    "tasks_retried",
    "tasks_backed_up",
    "bytes_spilled",
)
