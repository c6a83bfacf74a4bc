"""The interface between the scheduling policy and the backends that run tasks."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, Protocol


class Work(Protocol):
    """The state common to the tasks of a branch. An executor sends it to each worker once."""

    def run(self, request: Any) -> Any:
        """Run one attempt and return its reply. Failures are returned, never raised."""


class WorkerJoined(NamedTuple):
    worker: int


class WorkerReplied(NamedTuple):
    """A worker replies to its requests in FIFO order."""

    worker: int
    reply: Any


class WorkerLost(NamedTuple):
    """The worker is no longer available, and its outstanding requests will get no reply."""

    worker: int
    reason: str  # Completes "the worker …".
    is_fatal: bool = False  # A retry would fail in the same way.


type ExecutorEvent = WorkerJoined | WorkerReplied | WorkerLost


class Executor(Protocol):
    """Workers are numbered from 1. A replacement may reuse the number of a lost worker."""

    def list_workers(self) -> Collection[int]:
        """Return the numbers of the workers that have joined and are not lost."""

    def get_node(self, worker: int) -> str | None:
        """Return the node id of a joined `worker`; None for a single-machine executor."""

    def start(self) -> None:
        """Start any missing workers. Does not block."""

    def send(self, worker: int, work: Work, request: Any) -> None:
        """Send `request` to `worker`. Does not block."""

    def stop_worker(self, worker: int) -> None:
        """Kill `worker`. It produces no further events, and a replacement joins later."""

    def poll_events(self, timeout: float) -> Sequence[ExecutorEvent]:
        """Return the new events, waiting up to `timeout` seconds if there are none."""

    def end_query(self) -> None:
        """Notify the workers that they may release the state cached for the query."""

    def close(self) -> None:
        """Terminate all workers. A later `start` creates new ones."""
