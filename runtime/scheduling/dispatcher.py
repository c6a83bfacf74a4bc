"""Scheduling policy: assign attempts to workers, retry failures and back up stragglers.

A task is pending, has running attempts, or is finished. Each step is O(1) in the number of tasks
and workers, except for the straggler check, which visits every worker once per `_POLL_SECONDS`.
"""

import time
from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import chain
from typing import Any, Protocol

from mrql.planner.settings import Settings
from mrql.runtime.scheduling.locality import TaskQueue
from mrql.runtime.scheduling.stats import AttemptRecord, AttemptStatus
from mrql.runtime.scheduling.task_state import TaskRun
from mrql.runtime.tasks.errors import Interrupted
from mrql.runtime.workers.executor import Executor, Work, WorkerJoined, WorkerLost, WorkerReplied

COORDINATOR = 0  # The worker number of the calling process.
MAX_FAILURES = 4
_POLL_SECONDS = 0.05
_GRACE_SECONDS = 0.1  # A discarded attempt may finish in this time before its worker is killed.
# Backup thresholds, as multiples of the estimated duration: with an idle worker, and without.
_SLOW_FACTOR, _STALLED_FACTOR = 1.5, 4.0
_NO_ESTIMATE_FACTOR = 5.0  # Multiplies `backup_after` when there is no duration estimate.


class TaskOwner(Protocol):
    """The callbacks through which the dispatcher creates requests and delivers replies."""

    def create_request(self, task: TaskRun) -> tuple[Work, Any] | None:
        """Return the request for a new attempt, or None if `task` is blocked.

        The owner enqueues a blocked task again when its inputs are available.
        """

    def handle_reply(self, attempt: Attempt, reply: Any) -> None: ...


@dataclass(eq=False, slots=True)
class Attempt:
    task: TaskRun
    record: AttemptRecord
    is_needed: bool = True

    def mark_started(self, now: float) -> None:
        """Record that the attempt reached the head of its worker's queue at time `now`."""
        self.record.start = now
        if not self.is_needed:
            self.record.end = now


class Dispatcher:
    def __init__(
        self, owner: TaskOwner, executor: Executor, settings: Settings, clock: Callable[[], float]
    ) -> None:
        self._owner = owner
        self._executor = executor
        self._settings = settings
        self._clock = clock
        self._pending, self._pending_inline = TaskQueue(), TaskQueue()
        self._worker_nodes: dict[int, str | None] = {}
        self._workers_by_node: dict[str | None, dict[int, None]] = {}
        # The head of each queue is running. A second attempt is sent early to hide latency.
        self._queues: dict[int, deque[Attempt]] = {}
        self._workers_by_load: tuple[dict[int, None], ...] = ({}, {}, {})
        self._attempts: dict[TaskRun, list[Attempt]] = {}
        self._is_started = False
        self._next_check_time = 0.0

    def enqueue_task(self, task: TaskRun, is_urgent: bool = False) -> None:
        (self._pending_inline if task.stage.is_inline else self._pending).add(task, is_urgent)

    def dispatch_pending(self) -> None:
        """Send pending tasks to the workers that have queue capacity."""
        # If several inline tasks are pending, offload one to an idle worker that is already up.
        if len(self._pending_inline) > 1 and self._executor.list_workers() and not self._attempts:
            self._pending.add(self._pending_inline.take(), is_urgent=False)
        if self._pending and not self._is_started:
            self._is_started = True
            self._executor.start()
            for worker in self._executor.list_workers():
                self._add_worker(worker)
        idle, running, _ = self._workers_by_load
        # With few pending tasks, queueing one behind a long attempt could leave a worker idle.
        while (idle and self._pending) or (running and len(self._pending) > 2 * len(self._queues)):
            if (target := self._select_worker(self._pending.head, idle or running)) is None:
                return
            self._launch_attempt(self._pending.take(self._worker_nodes[target]), target)

    def run_step(self) -> None:
        """Dispatch tasks, then run one inline task or wait up to `_POLL_SECONDS` for events."""
        self.dispatch_pending()
        if self._pending_inline:
            self._launch_attempt(self._pending_inline.take(), COORDINATOR)
            self._process_events(0)
        else:
            self._process_events(_POLL_SECONDS)
        if (now := self._clock()) >= self._next_check_time:
            self._next_check_time = now + _POLL_SECONDS
            self._check_stragglers(now)

    def discard_attempts(self, task: TaskRun) -> None:
        """Discard the remaining attempts of `task`, which is finished."""
        for attempt in self._attempts.pop(task, ()):
            self._discard_attempt(attempt)

    def end_attempt(self, attempt: Attempt, ending: AttemptStatus, note: str = "") -> None:
        record = attempt.record
        record.end, record.ending, record.note = self._clock(), ending, note

    def retry_task(self, task: TaskRun) -> None:
        if task not in self._attempts:
            task.stage.record.counters["tasks_retried"] += 1
            self.enqueue_task(task, is_urgent=True)

    def drain_workers(self) -> None:
        """Discard all attempts, and replace the workers that are busy after `_GRACE_SECONDS`."""
        self._pending.clear()
        for task in list(self._attempts):
            self.discard_attempts(task)
        deadline = time.monotonic() + _GRACE_SECONDS
        while any(self._queues.values()) and (timeout := deadline - time.monotonic()) > 0:
            self._process_events(timeout)
        while busy := [worker for worker, queue in self._queues.items() if queue]:
            self._stop_worker(busy[0])
        if self._is_started:
            self._executor.end_query()

    def _select_worker(self, task: TaskRun, available: Collection[int]) -> int | None:
        """Select from `available`, preferring `task.preferred_node`.

        Workers that already have an attempt of `task` are excluded.
        """
        excluded = [attempt.record.worker for attempt in self._attempts.get(task, ())]
        preferred = (
            self._workers_by_node.get(task.preferred_node, ()) if task.preferred_node else ()
        )
        return next(
            (w for w in chain(preferred, available) if w in available and w not in excluded), None
        )

    def _launch_attempt(self, task: TaskRun, worker: int) -> None:
        if task.is_finished or (prepared := self._owner.create_request(task)) is None:
            return
        work, request = prepared
        is_backup = task in self._attempts
        record = AttemptRecord(
            task.index, task.assignment.label, worker, self._clock(), backup=is_backup
        )
        attempt = Attempt(task, record)
        task.stage.record.attempts.append(record)
        if is_backup:
            task.stage.record.counters["tasks_backed_up"] += 1
        self._attempts.setdefault(task, []).append(attempt)
        if worker == COORDINATOR:
            self._process_reply(attempt, work.run(request))
            return
        self._executor.send(worker, work, request)
        self._queues[worker].append(attempt)
        self._update_load(worker, delta=1)

    def _process_events(self, timeout: float) -> None:
        if not self._is_started:
            return
        # Update the queues for every event first, because processing a reply may raise.
        replies = []
        for event in self._executor.poll_events(timeout):
            match event:
                case WorkerJoined(worker):
                    self._add_worker(worker)
                case WorkerReplied(worker, reply) if queue := self._queues.get(worker):
                    replies.append((queue.popleft(), reply))
                    self._update_load(worker, delta=-1)
                    if queue:
                        queue[0].mark_started(self._clock())
                case WorkerLost(worker, _):
                    replies.extend((attempt, event) for attempt in self._remove_worker(worker)[:1])
        for attempt, reply in replies:
            self._process_reply(attempt, reply)

    def _process_reply(self, attempt: Attempt, reply: Any) -> None:
        if not attempt.is_needed:
            return
        self._untrack_attempt(attempt)
        if not isinstance(reply, WorkerLost):
            self._owner.handle_reply(attempt, reply)
            return
        task = attempt.task
        self.end_attempt(attempt, "lost", f"its worker {reply.reason}")
        task.failure_count += 1
        if reply.is_fatal:
            raise Interrupted(f"{task} {reply.reason}")
        if task.failure_count >= MAX_FAILURES:
            raise Interrupted(f"{task} failed {MAX_FAILURES} times: its worker {reply.reason}")
        self.retry_task(task)

    def _untrack_attempt(self, attempt: Attempt) -> None:
        attempts = self._attempts[attempt.task]
        attempts.remove(attempt)
        if not attempts:
            del self._attempts[attempt.task]

    def _add_worker(self, worker: int) -> None:
        if worker not in self._queues:
            self._queues[worker] = deque()
            self._workers_by_load[0][worker] = None
            node = self._worker_nodes[worker] = self._executor.get_node(worker)
            self._workers_by_node.setdefault(node, {})[worker] = None

    def _remove_worker(self, worker: int) -> list[Attempt]:
        """Remove `worker` and return its attempts.

        Requeue unstarted attempts without incrementing `failure_count`.
        """
        attempts = list(self._queues.pop(worker, ()))
        self._workers_by_load[len(attempts)].pop(worker, None)
        self._workers_by_node.get(self._worker_nodes.pop(worker, None), {}).pop(worker, None)
        for attempt in attempts[1:]:
            self._requeue_attempt(attempt)
        return attempts

    def _requeue_attempt(self, attempt: Attempt) -> None:
        if attempt.is_needed:
            self._untrack_attempt(attempt)
            self._discard_attempt(attempt)
            self.enqueue_task(attempt.task, is_urgent=True)

    def _discard_attempt(self, attempt: Attempt) -> None:
        attempt.is_needed = False
        self.end_attempt(attempt, "discarded")

    def _stop_worker(self, worker: int) -> None:
        self._remove_worker(worker)
        self._executor.stop_worker(worker)

    def _update_load(self, worker: int, delta: int) -> None:
        load = len(self._queues[worker])
        del self._workers_by_load[load - delta][worker]
        self._workers_by_load[load][worker] = None

    def _check_stragglers(self, now: float) -> None:
        has_idle_worker = len(self._workers_by_load[0]) > len(self._pending)
        for worker, queue in [item for item in self._queues.items() if item[1]]:
            task, record = queue[0].task, queue[0].record
            if record.end is not None:
                if now - record.end > _GRACE_SECONDS:
                    self._stop_worker(worker)
                continue
            if not task.has_backup and now - record.start > self._get_speculation_delay(
                task, has_idle_worker
            ):
                task.has_backup = True
                self.enqueue_task(task, is_urgent=True)
            if (
                has_idle_worker
                and len(queue) > 1
                and now - record.start > self._settings.backup_after
            ):
                self._requeue_attempt(queue[1])

    def _get_speculation_delay(self, task: TaskRun, has_idle_worker: bool) -> float:
        """Return the seconds that an attempt of `task` may run before a backup is enqueued."""
        min_delay, expected = self._settings.backup_after, task.estimate_seconds()
        if not self._settings.backup_tasks or (expected is None and not has_idle_worker):
            return float("inf")
        if expected is None:
            return _NO_ESTIMATE_FACTOR * min_delay
        return max(min_delay, expected * (_SLOW_FACTOR if has_idle_worker else _STALLED_FACTOR))
