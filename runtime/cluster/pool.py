"""The executor of a Ray cluster: one worker per core, updated as nodes join and leave.

Ray retries no call and reconstructs no object. The scheduler has the lineage and handles each loss.
"""

import contextlib
import itertools
import queue
import sys
import time
import weakref
from collections import Counter, deque
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from mrql.common.errors import Error
from mrql.planner.settings import Settings
from mrql.runtime.checkpoints.fingerprints import compute_engine_version
from mrql.runtime.cluster.actor import Worker, WorkerEnvironment
from mrql.runtime.cluster.connection import Connection, Node
from mrql.runtime.cluster.object_owner import ObjectOwner
from mrql.runtime.cluster.object_store import ObjectStore
from mrql.runtime.shuffle.store import OutputStore
from mrql.runtime.tasks.attempt import TaskFailure
from mrql.runtime.tasks.errors import convert_exception
from mrql.runtime.workers.executor import (
    ExecutorEvent,
    Work,
    WorkerJoined,
    WorkerLost,
    WorkerReplied,
)
from mrql.runtime.workers.fork_server import WORKER_VARIABLES
from mrql.runtime.workers.pool import get_working_directory
from mrql.runtime.workers.resource_limits import (
    MINIMUM_MEMORY,
    compute_worker_memory,
    resolve_settings,
)

_NODE_REFRESH_SECONDS = 1.0
_MAX_FAILED_STARTS = 3
_INSTALL_HINT = "install the same mrql, pyarrow and numpy on every node"


@dataclass(eq=False)
class _Actor:
    worker_id: int
    node: Node
    handle: Any
    has_joined: bool = False  # While False, its only pending call is `get_version`.
    pending_calls: deque[Future[Any]] = field(default_factory=deque)
    work: Work | None = None  # The work that was last sent to it.


class RayPool:
    def __init__(self, address: str) -> None:
        self.connection = Connection(address)
        self._setting_overrides: Mapping[str, Any] = {}
        self._node_settings: dict[Node, Settings] = {}  # Resolved for each node separately.
        self._object_owners: dict[Node, Any] = {}
        self._actors: dict[int, _Actor] = {}
        self._ready_actors: queue.SimpleQueue[_Actor] = queue.SimpleQueue()
        self._work_references: weakref.WeakKeyDictionary[Work, Any] = weakref.WeakKeyDictionary()
        self._events: list[ExecutorEvent] = []
        self._failed_starts: Counter[Node] = Counter()
        self._next_refresh_time = 0.0

    def resolve_settings(self, setting_overrides: Mapping[str, Any]) -> Settings:
        """`memory` is each node's budget, and `workers` a limit for the whole cluster."""
        self._setting_overrides = setting_overrides
        self._refresh_nodes()
        worker_count = sum(self._compute_quotas().values())
        smallest_settings = min(
            self._node_settings.values(), key=lambda settings: settings.task_memory
        )
        return replace(smallest_settings, workers=worker_count)

    def create_store(self, settings: Settings) -> OutputStore:
        return ObjectStore(settings.temp)

    def list_workers(self) -> Collection[int]:
        return [worker_id for worker_id, actor in self._actors.items() if actor.has_joined]

    def get_node(self, worker: int) -> str | None:
        return self._actors[worker].node.id if worker in self._actors else None

    def start(self) -> None:
        """Add and remove actors until each node has its quota."""
        free_slots = Counter(self._compute_quotas())
        for actor in list(self._actors.values()):
            if free_slots[actor.node] > 0 or (
                actor.pending_calls and actor.node in self._node_settings
            ):
                free_slots[actor.node] -= 1
            else:
                self._remove_actor(actor, "was lost with its node")
        self._object_owners = {
            node: self._object_owners[node]
            for node in self._object_owners.keys() & self._node_settings
        }
        free_ids = (worker_id for worker_id in itertools.count(1) if worker_id not in self._actors)
        for node in free_slots.elements():
            self._add_actor(next(free_ids), node)

    def send(self, worker: int, work: Work, request: Any) -> None:
        if (actor := self._actors.get(worker)) is None or not actor.has_joined:
            return  # The caller will receive an event for the worker's exit.
        if work not in self._work_references:  # Ray then transfers it once per node.
            self._work_references[work] = ray.put(work)
        work_reference = None if actor.work is work else self._work_references[work]
        environment = self._build_environment(actor.node) if actor.work is None else None
        actor.work = work
        self._track_call(actor, actor.handle.run.remote(request, work_reference, environment))

    def stop_worker(self, worker: int) -> None:
        if (actor := self._actors.get(worker)) is not None:
            actor.has_joined = False
            self._replace_actor(actor, "was stopped")

    def poll_events(self, timeout: float) -> Sequence[ExecutorEvent]:
        with contextlib.suppress(queue.Empty):
            self._process_replies(self._ready_actors.get(timeout=0 if self._events else timeout))
            while True:
                self._process_replies(self._ready_actors.get_nowait())
        if self._actors and time.monotonic() >= self._next_refresh_time:
            self._refresh_nodes()
            self.start()
        events, self._events = self._events, []
        return events

    def end_query(self) -> None:
        for actor in self._actors.values():
            if actor.work is not None:
                actor.work = None
                actor.handle.release_query.remote()

    def close(self) -> None:
        if ray.is_initialized():
            for handle in [
                *(a.handle for a in self._actors.values()),
                *self._object_owners.values(),
            ]:
                ray.kill(handle)
        for entries in (
            self._actors,
            self._object_owners,
            self._work_references,
            self._failed_starts,
        ):
            entries.clear()
        self._events = []

    def disconnect(self) -> None:
        self.close()
        self.connection.close()

    def _refresh_nodes(self) -> None:
        self._next_refresh_time = time.monotonic() + _NODE_REFRESH_SECONDS
        self._node_settings = {
            node: resolve_settings(
                {
                    "memory": max(node.memory, MINIMUM_MEMORY),
                    **self._setting_overrides,
                    "workers": node.core_count,
                }
            )
            for node in sorted(self.connection.list_nodes())
        }

    def _compute_quotas(self) -> dict[Node, int]:
        """Return each node's worker count. A `workers` limit is distributed round-robin."""
        slots = [
            (n, node)
            for node, settings in self._node_settings.items()
            for n in range(settings.workers)
        ]
        return Counter(node for _, node in sorted(slots)[: self._setting_overrides.get("workers")])

    def _build_environment(self, node: Node) -> WorkerEnvironment:
        settings = self._node_settings[node]
        return WorkerEnvironment(
            get_working_directory(),
            sys.path,
            compute_worker_memory(settings.memory, settings.workers),
        )

    def _add_actor(self, worker_id: int, node: Node) -> None:
        # Actors reserve no CPUs, because an idle engine would otherwise block all other engines.
        placement = {
            "num_cpus": 0,
            "scheduling_strategy": NodeAffinitySchedulingStrategy(node.id, soft=False),
        }
        if node not in self._object_owners:
            options = {"max_restarts": -1, "max_concurrency": node.core_count}
            self._object_owners[node] = _OBJECT_OWNER.options(**placement, **options).remote()
        handle = _WORKER.options(**placement).remote(self._object_owners[node])
        actor = self._actors[worker_id] = _Actor(worker_id, node, handle)
        self._track_call(actor, handle.get_version.remote())

    def _track_call(self, actor: _Actor, reply: Any) -> None:
        actor.pending_calls.append(call := reply.future())
        ready_actors = self._ready_actors
        call.add_done_callback(lambda _: ready_actors.put(actor))

    def _process_replies(self, actor: _Actor) -> None:
        while (
            self._actors.get(actor.worker_id) is actor
            and actor.pending_calls
            and actor.pending_calls[0].done()
        ):
            call = actor.pending_calls.popleft()
            error = call.exception()
            if not actor.has_joined:
                self._finish_handshake(actor, call)
            elif error is None:
                self._events.append(WorkerReplied(actor.worker_id, call.result()))
            elif isinstance(error, ray.exceptions.RayTaskError):
                self._events.append(
                    WorkerReplied(actor.worker_id, TaskFailure(convert_exception(error.cause)))
                )
            else:
                is_out_of_memory = isinstance(error, ray.exceptions.OutOfMemoryError)
                self._replace_actor(actor, "ran out of memory" if is_out_of_memory else "was lost")
                self._probe_idle_actors(actor.node)

    def _finish_handshake(self, actor: _Actor, call: Future[Any]) -> None:
        node = actor.node
        if (error := call.exception()) is None:
            if call.result() != compute_engine_version():
                raise self._close_with_error(f"the node {node.address} has another version of mrql")
            actor.has_joined, self._failed_starts[node] = True, 0
            self._events.append(WorkerJoined(actor.worker_id))
            return
        if not isinstance(error, ray.exceptions.ActorUnavailableError):
            self._failed_starts[node] += 1
        self._refresh_nodes()
        is_fatal = getattr(error, "actor_init_failed", False)
        if node in self._node_settings and (
            is_fatal or self._failed_starts[node] >= _MAX_FAILED_STARTS
        ):
            cause = str(error).strip().rpartition("\n")[2]
            raise self._close_with_error(f"the node {node.address} cannot run mrql: {cause}")
        self._replace_actor(actor, "did not start")
        self.start()

    def _close_with_error(self, message: str) -> Error:
        self.close()
        return Error(message, hint=_INSTALL_HINT)

    def _probe_idle_actors(self, node: Node) -> None:
        """Suspend the idle workers of `node` until they repeat the handshake.

        Ray detects a dead node late, and a task must not fail once on each of its workers.
        """
        for actor in self._actors.values():
            if actor.node == node and actor.has_joined and not actor.pending_calls:
                actor.has_joined = False
                self._events.append(WorkerLost(actor.worker_id, "may be unreachable"))
                self._track_call(actor, actor.handle.get_version.remote())

    def _replace_actor(self, actor: _Actor, reason: str) -> None:
        self._remove_actor(actor, reason)
        if actor.node in self._node_settings:
            self._add_actor(actor.worker_id, actor.node)

    def _remove_actor(self, actor: _Actor, reason: str) -> None:
        del self._actors[actor.worker_id]
        ray.kill(actor.handle)
        if actor.has_joined:
            self._events.append(WorkerLost(actor.worker_id, reason))


_OBJECT_OWNER = ray.remote(ObjectOwner)
_WORKER = ray.remote(runtime_env={"env_vars": WORKER_VARIABLES}, enable_task_events=False)(Worker)
