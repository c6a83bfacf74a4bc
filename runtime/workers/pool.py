"""The single-machine executor: long-lived worker processes, replaced when they exit or hang."""

import contextlib
import os
import pickle
import selectors
import signal
import socket
import sys
import time
import weakref
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from mrql.common.errors import Error
from mrql.planner.settings import Settings, format_size
from mrql.runtime.workers.channel import HEARTBEAT, Channel
from mrql.runtime.workers.executor import (
    ExecutorEvent,
    Work,
    WorkerJoined,
    WorkerLost,
    WorkerReplied,
)
from mrql.runtime.workers.fork_server import (
    CONTROL_MESSAGE,
    ForkServer,
    acquire_fork_server,
    get_worker_environment,
)
from mrql.runtime.workers.heap import OVER_BUDGET_STATUS
from mrql.runtime.workers.messages import BeginQuery, CacheWork, EndQuery, RunTask
from mrql.runtime.workers.resource_limits import compute_worker_memory
from mrql.runtime.workers.worker import HEARTBEAT_SECONDS

_MAX_SLOTS = 16  # The number of `Work` objects that a worker caches.
_MAX_FAILED_STARTS = 3


@dataclass(eq=False)
class _WorkerProcess:
    number: int
    channel: Channel
    pid: int | None = None  # None until the worker has joined.
    slots: dict[Work, int] = field(default_factory=dict)
    pending_replies: int = 0
    last_seen: float = 0.0
    cpu_seconds: float | None = None  # Sampled at the last overdue-heartbeat check.


class ProcessPool:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._fork_server: ForkServer | None = None
        self._processes: dict[int, _WorkerProcess] = {}
        self._pickled_work: weakref.WeakKeyDictionary[Work, bytes] = weakref.WeakKeyDictionary()
        self._events: list[ExecutorEvent] = []
        self._failed_start_count = 0
        self._next_check_time = 0.0
        self._owner_pid = os.getpid()

    def list_workers(self) -> Collection[int]:
        return [number for number, process in self._processes.items() if process.pid]

    def get_node(self, worker: int) -> None:
        return None

    def start(self) -> None:
        missing = [n for n in range(1, self.settings.workers + 1) if n not in self._processes]
        try:
            if self._fork_server is None:
                self._selector = selectors.DefaultSelector()
                self._fork_server = acquire_fork_server()
            for number in missing:
                parent_socket, child_socket = socket.socketpair()
                process = self._processes[number] = _WorkerProcess(number, Channel(parent_socket))
                self._selector.register(parent_socket, selectors.EVENT_READ, process)
                # If the fork server has exited, EOF on `parent_socket` reports it.
                with child_socket, contextlib.suppress(ConnectionError):
                    self._fork_server.fork_worker(child_socket)
        except OSError as error:
            self.close()
            raise Error(f"cannot start the workers: {error.strerror or error}") from None

    def send(self, worker: int, work: Work, request: Any) -> None:
        process = self._processes[worker]
        if process.pid is None:  # A `WorkerLost` event for this worker is pending.
            return
        if work not in self._pickled_work:
            self._pickled_work[work] = pickle.dumps(work)
        if not process.slots:
            self._enqueue_message(process, self._make_begin_message())
        if work not in process.slots:
            slot = len(process.slots)
            if slot == _MAX_SLOTS:
                slot = process.slots.pop(next(iter(process.slots)))
            process.slots[work] = slot
            self._enqueue_message(process, CacheWork(slot, self._pickled_work[work]))
        self._enqueue_message(process, RunTask(process.slots[work], request))
        if not process.pending_replies:
            process.last_seen = time.monotonic()
        process.pending_replies += 1
        self._flush_channel(process)

    def stop_worker(self, worker: int) -> None:
        if (process := self._processes[worker]).pid is not None:
            self._replace_worker(process)

    def poll_events(self, timeout: float) -> Sequence[ExecutorEvent]:
        if self._fork_server is not None:
            for key, ready in self._selector.select(0 if self._events else timeout):
                process: _WorkerProcess = key.data
                if not self._is_registered(process):
                    continue
                if ready & selectors.EVENT_WRITE:
                    self._flush_channel(process)
                if ready & selectors.EVENT_READ:
                    self._receive_messages(process)
            self._replace_unresponsive()
        events, self._events = self._events, []
        return events

    def end_query(self) -> None:
        for process in self._processes.values():
            if process.slots:
                process.slots.clear()
                self._enqueue_message(process, EndQuery())
                self._flush_channel(process)

    def close(self) -> None:
        fork_server, self._fork_server = self._fork_server, None
        if fork_server is not None:
            if os.getpid() == self._owner_pid:  # A fork of the coordinator must not kill them.
                fork_server.close(wait=bool(self.list_workers()))
            self._selector.close()
        for process in self._processes.values():
            process.channel.connection.close()
        self._processes.clear()
        self._events = []

    def _make_begin_message(self) -> BeginQuery:
        budget = self.settings.memory
        soft_limit = compute_worker_memory(budget, self.settings.workers)
        return BeginQuery(
            get_working_directory(),
            sys.argv,
            sys.path,
            get_worker_environment(),
            soft_limit,
            budget,
        )

    def _is_registered(self, process: _WorkerProcess) -> bool:
        """False for a replaced process: handling one loss may restart every worker."""
        return self._processes.get(process.number) is process

    def _enqueue_message(self, process: _WorkerProcess, message: object) -> None:
        process.channel.send(pickle.dumps(message))

    def _flush_channel(self, process: _WorkerProcess) -> None:
        write_event = selectors.EVENT_WRITE if process.channel.flush() else 0
        self._selector.modify(
            process.channel.connection, selectors.EVENT_READ | write_event, process
        )

    def _receive_messages(self, process: _WorkerProcess) -> None:
        if (messages := process.channel.receive()) is None:
            self._handle_lost_worker(process)
            return
        process.last_seen, process.cpu_seconds = time.monotonic(), None
        for message in messages:
            if process.pid is None:
                process.pid, self._failed_start_count = CONTROL_MESSAGE.unpack(message)[0], 0
                self._events.append(WorkerJoined(process.number))
            elif message != HEARTBEAT:
                process.pending_replies -= 1
                self._events.append(WorkerReplied(process.number, pickle.loads(message)))

    def _replace_unresponsive(self) -> None:
        if (now := time.monotonic()) < self._next_check_time:
            return
        self._next_check_time = now + HEARTBEAT_SECONDS
        timeout = max(self.settings.heartbeat_timeout, 3 * HEARTBEAT_SECONDS)
        for process in list(self._processes.values()):
            is_overdue = process.pending_replies and now - process.last_seen > timeout / 2
            if is_overdue and self._is_registered(process):
                # A long call that holds the GIL blocks heartbeats, but consumes CPU time.
                previous, process.cpu_seconds = process.cpu_seconds, _get_cpu_seconds(process)
                process.last_seen = now
                if previous == process.cpu_seconds:
                    self._handle_lost_worker(process, f"was unresponsive for {timeout:g} seconds")

    def _handle_lost_worker(self, process: _WorkerProcess, reason: str | None = None) -> None:
        if process.pid is None:
            self._restart_fork_server()
            return
        exit_code = self._replace_worker(process)
        if exit_code == OVER_BUDGET_STATUS:
            reason = (
                f"needed more than the whole memory budget, {format_size(self.settings.memory)}"
            )
        self._events.append(
            WorkerLost(
                process.number, reason or _describe_exit(exit_code), exit_code == OVER_BUDGET_STATUS
            )
        )

    def _replace_worker(self, process: _WorkerProcess) -> int | None:
        """Kill `process`, start a replacement, and return the exit code if it is known."""
        assert self._fork_server is not None and process.pid is not None
        del self._processes[process.number]
        self._selector.unregister(process.channel.connection)
        try:
            with process.channel.connection:
                exit_code = self._fork_server.kill_worker(process.pid)
        except OSError:
            self._restart_fork_server()
            return None
        self.start()
        return exit_code

    def _restart_fork_server(self) -> None:
        """Replace a failed fork server, and report all of its workers as lost."""
        events = self._events + [
            WorkerLost(number, _describe_exit(None)) for number in self.list_workers()
        ]
        self.close()
        self._failed_start_count += 1
        if self._failed_start_count >= _MAX_FAILED_STARTS:
            self._failed_start_count = 0
            raise Error("cannot start the workers", hint="with workers=1, or -j 1, none is needed")
        self._events = events
        self.start()


def _get_cpu_seconds(process: _WorkerProcess) -> float:
    import psutil

    try:
        return sum(psutil.Process(process.pid).cpu_times()[:2])
    except psutil.Error:
        return 0.0


def _describe_exit(exit_code: int | None) -> str:
    if exit_code is None:
        return "was lost"
    if exit_code >= 0:
        return f"exited with status {exit_code}"
    signal_names = {int(member): member.name for member in signal.Signals}
    return f"was killed by {signal_names.get(-exit_code, f'signal {-exit_code}')}"


def get_working_directory() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return os.sep
