"""Run the stages of one query.

A stage starts when its input stages are complete, and is then divided into tasks. A task's output
comes from its first successful attempt. A task whose input is lost blocks until that input has been
recomputed, recursively back to the source files. Outputs are deleted after their last reader.

There is no background thread: the scheduler runs only while its caller waits for a stage.
"""

import threading
from collections import deque
from typing import Any, NamedTuple, cast

import numpy as np

from mrql.planner.lowering import lower_plan
from mrql.planner.plan import Plan, walk_plan
from mrql.planner.settings import Settings
from mrql.planner.stages import OutputSize, SampleKeys, Stage, find_stage_reads
from mrql.runtime.checkpoints.checkpoint import Checkpoint
from mrql.runtime.checkpoints.fingerprints import is_random
from mrql.runtime.scheduling.dispatcher import Attempt, Dispatcher
from mrql.runtime.scheduling.explain import StageOutline
from mrql.runtime.scheduling.locality import assign_preferred_nodes
from mrql.runtime.scheduling.stats import ProgressCallback, QueryStats, StageRecord
from mrql.runtime.scheduling.task_state import StageRun, TaskOutput, TaskRun
from mrql.runtime.shuffle.inputs import LostOutput
from mrql.runtime.shuffle.result_set import ResultPart, ResultSet
from mrql.runtime.shuffle.store import OutputHandle, OutputStore
from mrql.runtime.sources.protocols import CheckedSource
from mrql.runtime.tasks.assignment import create_assignments
from mrql.runtime.tasks.attempt import (
    BranchWork,
    InputsLost,
    QueryCache,
    TaskFailure,
    TaskRequest,
    TaskSuccess,
)
from mrql.runtime.tasks.errors import Interrupted
from mrql.runtime.tasks.task import TaskTemplate
from mrql.runtime.workers.executor import Executor

_MAX_LOSSES = 10
_PROGRESS_INTERVAL_SECONDS = 0.1
_MAX_DISCARDED_STAGES = 16


class OutputDiverged(Interrupted):
    """A recomputed output differs from the one that later tasks read. The query must restart."""


class QueryMonitor(NamedTuple):
    """The caller's interface for observing and cancelling a query."""

    stats: QueryStats
    cancelled: threading.Event
    progress: ProgressCallback | None = None


class Scheduler:
    """The `Runner` that lowering drives."""

    def __init__(
        self,
        settings: Settings,
        seed: int,
        executor: Executor,
        store: OutputStore,
        monitor: QueryMonitor,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        self._settings = settings
        self._seed = seed
        self._executor = executor
        self._store = store
        self._monitor = monitor
        self._checkpoint = checkpoint
        self._dispatcher = Dispatcher(self, executor, settings, lambda: monitor.stats.seconds)
        self._runs: dict[int, StageRun] = {}
        self._ready_stages: deque[StageRun] = deque()
        self._outline = StageOutline()
        self._cache = QueryCache()
        self._discarded_stages: deque[int] = deque(maxlen=_MAX_DISCARDED_STAGES)
        self._next_progress_time = 0.0

    def run(self, plan: Plan) -> ResultSet:
        """On return, and on any `Exception`, every worker is idle."""
        try:
            rows = self.fetch_result(lower_plan(plan, self._settings, self))
        except Exception:
            self._close()
            raise
        self._close()
        return rows

    def submit(self, stage: Stage) -> None:
        stage_reads = (
            r for branch in stage.branches for r in find_stage_reads(branch.plan, stage.partitioner)
        )
        inputs = {read.stage: self._runs[read.stage] for read in stage_reads}
        record = StageRecord(
            stage.number, tuple(sorted(inputs)), self._outline.add_stage(stage), stage.loop_label
        )
        self._monitor.stats.stages.append(record)
        run = self._runs[stage.number] = StageRun(stage, inputs, record)
        for source in inputs.values():
            source.consumers.append(run)
            source.reader_count += 1
            run.pending_input_count += not source.is_complete
        if not run.pending_input_count:
            self._ready_stages.append(run)
        self._start_ready_stages()
        self._dispatcher.dispatch_pending()

    def get_output_size(self, stage: Stage) -> OutputSize:
        return self._wait_for_stage(stage).size

    def fetch_rows(self, stage: Stage) -> list[tuple[Any, ...]]:
        return self.fetch_result(stage).to_tuples()

    def release(self, stage: Stage) -> None:
        run = self._runs[stage.number]
        run.is_released = True
        self._discard_unused_outputs(run)

    def fetch_result(self, stage: Stage) -> ResultSet:
        """Wait for `stage` and open its outputs, so that the rows remain valid after the query."""
        while True:
            run = self._wait_for_stage(stage)
            parts: list[ResultPart] = []
            for task, handle in zip(
                run.tasks, run.get_output_handles(for_coordinator=True), strict=True
            ):
                if handle is not None and task.output is not None:
                    try:
                        parts.append(ResultPart(handle.open(), task.output.row_count))
                    except LostOutput:
                        self._recompute_output(task, handle)
            if not run.pending_task_count:
                return ResultSet(stage.columns, parts)

    def create_request(self, task: TaskRun) -> tuple[BranchWork, TaskRequest] | None:
        for source in task.stage.inputs.values():
            if source.pending_task_count:
                source.blocked_tasks.append(task)
                return None
        work = self._get_branch_work(task)
        # The digest changes if an input was recomputed.
        if self._checkpoint is not None and task.stage.inputs:
            task.digest = self._checkpoint.compute_task_digest(work, task.index, task.assignment)
        if self._checkpoint is not None and task.digest is not None:
            store = self._checkpoint.create_store(self._store.scratch_directory)
            return work, TaskRequest(task.index, task.assignment, task.digest, store)
        return work, TaskRequest(
            task.index, task.assignment, f"{task.stage.number}-{task.index}", self._store
        )

    def handle_reply(self, attempt: Attempt, reply: TaskSuccess | TaskFailure | InputsLost) -> None:
        task, run = attempt.task, attempt.task.stage
        match reply:
            case TaskSuccess():
                self._dispatcher.end_attempt(attempt, "done")
                self._record_metrics(attempt, reply)
                if self._checkpoint is not None and task.digest is not None:
                    self._checkpoint.record_result(task.digest, reply)
                self._accept_output(task, reply)
            case InputsLost(inputs):
                self._dispatcher.end_attempt(attempt, "lost", "an input was lost")
                for stage, task_index, handle in inputs:
                    self._recompute_output(self._runs[stage].tasks[task_index], handle)
                self._dispatcher.retry_task(task)
            case TaskFailure(error):
                self._dispatcher.end_attempt(
                    attempt, "failed", getattr(error, "message", "replanned")
                )
                is_deferrable = task.assignment.split is not None or run.stage.row_limit is not None
                if run.is_complete or isinstance(error, Interrupted) or not is_deferrable:
                    raise error
                task.failure = reply
                self._finish_task(task)

    def _close(self) -> None:
        self._dispatcher.drain_workers()
        # Break the reference cycles between runs, so that plans and tables are freed immediately.
        for run in self._runs.values():
            for references in (run.tasks, run.consumers, run.blocked_tasks, run.work_by_branch):
                references.clear()
        self._runs.clear()
        self._cache = QueryCache()

    def _wait_for_stage(self, stage: Stage) -> StageRun:
        run, monitor = self._runs[stage.number], self._monitor
        while not run.is_complete or run.pending_task_count:
            if monitor.cancelled.is_set():
                raise Interrupted("the query was cancelled")
            self._dispatcher.run_step()
            self._start_ready_stages()
            if monitor.progress is not None and monitor.stats.seconds >= self._next_progress_time:
                self._next_progress_time = monitor.stats.seconds + _PROGRESS_INTERVAL_SECONDS
                monitor.progress(monitor.stats)
        self._dispatcher.dispatch_pending()
        return run

    def _start_ready_stages(self) -> None:
        while self._ready_stages:
            self._start_stage(self._ready_stages.popleft())

    def _start_stage(self, run: StageRun) -> None:
        stage = run.stage
        input_stats = {number: source.output_stats for number, source in run.inputs.items()}
        for branch_index, branch in enumerate(stage.branches):
            first_index = len(run.tasks)
            for assignment in create_assignments(branch, input_stats, self._settings):
                run.tasks.append(TaskRun(run, len(run.tasks), branch_index, assignment))
            if branch.source is None:
                assign_preferred_nodes(run, run.tasks[first_index:], find_stage_reads(branch.plan))
        if stage.partitioner is not None:
            run.bucket_bytes = np.zeros(stage.partitioner.bucket_count, np.int64)
        run.is_inline = self._can_run_inline(run)
        run.record.tasks = run.pending_task_count = len(run.tasks)
        run.record.start = self._monitor.stats.seconds
        if not run.tasks:
            self._handle_tasks_finished(run)
        for task in run.tasks:
            if not task.is_finished and not self._try_reuse_output(task):
                self._dispatcher.enqueue_task(task)

    def _can_run_inline(self, run: StageRun) -> bool:
        settings, branches = self._settings, run.stage.branches
        if settings.ray is not None:
            return False
        if settings.workers == 1:
            return True
        if any(branch.has_python_udf for branch in branches):
            return False
        input_bytes = sum(source.size.byte_count for source in run.inputs.values())
        input_bytes += sum(
            task.assignment.byte_count for task in run.tasks if task.assignment.split is not None
        )
        return len(run.tasks) <= len(branches) and input_bytes < settings.inline_size

    def _get_branch_work(self, task: TaskRun) -> BranchWork:
        run = task.stage
        if task.branch_index not in run.work_by_branch:
            stage, branch = run.stage, run.stage.branches[task.branch_index]
            stage_reads = frozenset(
                (r.stage, r.mode) for r in find_stage_reads(branch.plan, stage.partitioner)
            )
            run.work_by_branch[task.branch_index] = BranchWork(
                TaskTemplate(branch.plan, stage.columns, stage.partitioner),
                {
                    number: run.inputs[number].get_output_handles(run.is_inline)
                    for number, _ in stage_reads
                },
                stage_reads,
                branch.splittable_read,
                self._settings,
                (self._seed if is_random(branch.plan) else 0, stage.number),
                branch.has_python_udf
                or any(isinstance(node, SampleKeys) for node in walk_plan(branch.plan)),
                self._cache,
                tuple(self._discarded_stages),
            )
        return run.work_by_branch[task.branch_index]

    def _try_reuse_output(self, task: TaskRun) -> bool:
        if self._checkpoint is None:
            return False
        task.digest = self._checkpoint.compute_task_digest(
            self._get_branch_work(task), task.index, task.assignment
        )
        if task.digest is None or (success := self._checkpoint.find_result(task.digest)) is None:
            return False
        task.stage.record.record_reuse(
            task.index, task.assignment.label, self._monitor.stats.seconds
        )
        self._accept_output(task, success)
        return True

    def _record_metrics(self, attempt: Attempt, success: TaskSuccess) -> None:
        run, record = attempt.task.stage, attempt.record
        record.counters = success.counters
        run.record.counters.update(
            success.counters, tasks_run=1, bytes_in=attempt.task.assignment.byte_count
        )
        run.timed_task_count += 1
        run.timed_bytes += attempt.task.assignment.byte_count
        run.timed_seconds += self._monitor.stats.seconds - record.start

    def _accept_output(self, task: TaskRun, success: TaskSuccess) -> None:
        run, previous, write_stats = task.stage, task.output, success.write_stats
        task.output = TaskOutput(
            success.output,
            write_stats.row_count,
            write_stats.byte_count,
            success.checksum,
            success.scan_diagnostics,
        )
        if previous is None:
            run.record.counters["bytes_out"] += write_stats.byte_count
            if run.bucket_bytes is not None and write_stats.bucket_bytes is not None:
                run.bucket_bytes += write_stats.bucket_bytes
        elif (previous.row_count, previous.checksum) != (write_stats.row_count, success.checksum):
            raise OutputDiverged(f"{task} produced different rows when recomputing its output")
        self._finish_task(task)

    def _finish_task(self, task: TaskRun) -> None:
        run = task.stage
        task.is_finished = True
        run.pending_task_count -= 1
        self._dispatcher.discard_attempts(task)
        if not run.is_complete:
            self._advance_prefix(run)
        run.record.tasks_done = len(run.tasks) - run.pending_task_count
        if not run.pending_task_count:
            self._handle_tasks_finished(run)

    def _advance_prefix(self, run: StageRun) -> None:
        """Process finished tasks in index order, so the result is independent of their timing."""
        row_limit = run.stage.row_limit
        while (
            run.prefix_length < len(run.tasks)
            and (task := run.tasks[run.prefix_length]).is_finished
        ):
            run.prefix_length += 1
            if task.failure is not None:
                # The cause may be a split whose speculative start offset was wrong.
                _check_scan_diagnostics(run)
                raise task.failure.error
            run.prefix_row_count += task.output.row_count if task.output else 0
            if row_limit is not None and run.prefix_row_count >= row_limit:
                for skipped in run.tasks[run.prefix_length :]:
                    skipped.is_finished, skipped.output = True, None
                    self._dispatcher.discard_attempts(skipped)
                run.pending_task_count = 0
                return

    def _handle_tasks_finished(self, run: StageRun) -> None:
        """Called when `pending_task_count` reaches 0: initially, and after each recomputation."""
        if not run.is_complete:
            self._complete_stage(run)
        run.work_by_branch.clear()
        for task in run.blocked_tasks:
            self._dispatcher.enqueue_task(task, is_urgent=True)
        run.blocked_tasks.clear()
        for source in run.inputs.values():
            source.reader_count -= 1
            self._discard_unused_outputs(source)
        self._discard_unused_outputs(run)

    def _complete_stage(self, run: StageRun) -> None:
        _check_scan_diagnostics(run)
        run.is_complete = True
        run.record.end = self._monitor.stats.seconds
        if run.bucket_bytes is not None:
            run.record.partition_bytes = run.bucket_bytes.tolist()
        for consumer in run.consumers:
            consumer.pending_input_count -= 1
            if not consumer.pending_input_count:
                self._ready_stages.append(consumer)

    def _recompute_output(self, task: TaskRun, lost_handle: OutputHandle) -> None:
        if not task.is_finished or task.output is None or task.output.handle != lost_handle:
            return  # Another reader has already reported this loss.
        task.loss_count += 1
        if task.loss_count > _MAX_LOSSES:
            raise Interrupted(f"the output of {task} was repeatedly lost or corrupted")
        lost_handle.discard()
        run = task.stage
        if not run.pending_task_count:
            for source in run.inputs.values():
                source.reader_count += 1
        task.is_finished = task.has_backup = False
        run.pending_task_count += 1
        # Cached tables may reference the memory map of the corrupt file.
        self._cache = QueryCache()
        for consumer in run.consumers:
            consumer.work_by_branch.clear()
        self._dispatcher.retry_task(task)

    def _discard_unused_outputs(self, run: StageRun) -> None:
        if (
            run.is_released
            and run.is_complete
            and not run.reader_count
            and not run.pending_task_count
        ):
            self._discarded_stages.append(run.number)
            for task in run.tasks:
                if task.output is not None and task.digest is None:
                    task.output.handle.discard()


def _check_scan_diagnostics(run: StageRun) -> None:
    by_branch: dict[int, list[object]] = {}
    for task in run.tasks[: run.prefix_length]:
        if (result := task.output or task.failure) is not None:
            by_branch.setdefault(task.branch_index, []).extend(result.scan_diagnostics)
    for branch_index, diagnostics in by_branch.items():
        if (source := run.stage.branches[branch_index].source) is not None:
            cast(CheckedSource, source).check_diagnostics(diagnostics)
