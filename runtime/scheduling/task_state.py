"""The coordinator's record of each stage and task: its state, and its lineage."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from mrql.planner.stages import OutputSize, Stage
from mrql.runtime.kernels.array_types import Ints
from mrql.runtime.scheduling.stats import StageRecord
from mrql.runtime.shuffle.store import OutputHandle
from mrql.runtime.tasks.assignment import StageOutputStats, TaskAssignment
from mrql.runtime.tasks.attempt import BranchWork, TaskFailure

_MAX_COPY_BYTES = 8 << 20


class TaskOutput(NamedTuple):
    handle: OutputHandle
    row_count: int
    byte_count: int
    checksum: int | None
    scan_diagnostics: Sequence[object]


@dataclass(eq=False, slots=True)
class TaskRun:
    """`is_finished` is set when the task needs no further attempt, and reset on output loss."""

    stage: StageRun = field(repr=False)
    index: int
    branch_index: int
    assignment: TaskAssignment
    is_finished: bool = False
    output: TaskOutput | None = None
    failure: TaskFailure | None = None  # Deferred until all preceding tasks are finished.
    digest: str | None = None  # The checkpoint key; None if the output is not checkpointed.
    preferred_node: str | None = None  # The node that stores its input.
    failure_count: int = 0
    loss_count: int = 0
    has_backup: bool = False

    def estimate_seconds(self) -> float | None:
        """Estimate the duration from the stage's successful attempts; None if there are none."""
        stage = self.stage
        if not stage.timed_task_count:
            return None
        relative_size = (
            self.assignment.byte_count * stage.timed_task_count / max(stage.timed_bytes, 1)
        )
        return stage.timed_seconds / stage.timed_task_count * max(relative_size, 1.0)

    def __str__(self) -> str:
        return f"the task of stage {self.stage.number} that reads {self.assignment.label}"


@dataclass(eq=False)
class StageRun:
    """`is_complete` is set when all tasks first finish, and is not reset on output loss."""

    stage: Stage
    inputs: dict[int, StageRun] = field(repr=False)
    record: StageRecord
    tasks: list[TaskRun] = field(default_factory=list)
    is_inline: bool = False
    pending_task_count: int = 0
    is_complete: bool = False
    pending_input_count: int = 0  # Input stages that are not complete.
    consumers: list[StageRun] = field(default_factory=list, repr=False)
    reader_count: int = 0  # Consumers that still have tasks to run.
    is_released: bool = False
    blocked_tasks: list[TaskRun] = field(default_factory=list)  # Consumers awaiting recomputation.
    work_by_branch: dict[int, BranchWork] = field(default_factory=dict)
    bucket_bytes: Ints | None = None
    prefix_length: int = 0  # Of the longest prefix of `tasks` in which all are finished.
    prefix_row_count: int = 0
    timed_task_count: int = 0
    timed_bytes: int = 0
    timed_seconds: float = 0.0

    @property
    def number(self) -> int:
        return self.stage.number

    def get_output_handles(self, for_coordinator: bool) -> list[OutputHandle | None]:
        """Return one handle per task; None for a task with no output rows."""
        handles = [t.output.handle if t.output and t.output.row_count else None for t in self.tasks]
        if for_coordinator and self.size.byte_count <= _MAX_COPY_BYTES:
            return [handle and handle.without_mmap() for handle in handles]
        return handles

    @cached_property
    def output_stats(self) -> StageOutputStats:
        sizes = [task.output.byte_count if task.output else 0 for task in self.tasks]
        row_count = sum(task.output.row_count for task in self.tasks if task.output)
        return StageOutputStats(row_count, sizes, self.bucket_bytes)

    @property
    def size(self) -> OutputSize:
        return OutputSize(self.output_stats.row_count, sum(self.output_stats.output_bytes))
