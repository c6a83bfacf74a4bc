"""A worker on Ray: a long-lived actor, which caches a query's join tables between tasks."""

import contextlib
import gc
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import ray

from mrql.common.errors import Error
from mrql.planner.plan import Write, walk_plan
from mrql.runtime.checkpoints.fingerprints import compute_engine_version
from mrql.runtime.cluster.object_store import ObjectStore
from mrql.runtime.filesystem.files import is_remote
from mrql.runtime.shuffle.store import DirectoryStore
from mrql.runtime.sources.file_source import FileSplit
from mrql.runtime.tasks.attempt import BranchWork, InputsLost, TaskFailure, TaskRequest, TaskSuccess
from mrql.runtime.tasks.errors import Interrupted
from mrql.runtime.workers.heap import Heap
from mrql.runtime.workers.worker import IDLE_SECONDS, preload_runtime

_SHARING_HINT = "put inputs, outputs and checkpoints in S3, or in a directory that all nodes mount"


class WorkerEnvironment(NamedTuple):
    """Sent with a query's first request, so that UDFs resolve paths and imports like the driver."""

    working_directory: str
    search_path: list[str]
    max_retained_bytes: int  # The limit on the worker's memory between tasks.


class Worker:
    def __init__(self, object_owner: Any) -> None:
        os.dup2(2, 1)  # Ray forwards stdout, and UDF output must not mix with the result rows.
        preload_runtime()
        gc.freeze()  # Ray triggers a full collection whenever an object store fills.
        self._object_owner = object_owner
        self._node = ray.get_runtime_context().get_node_id()
        self._heap = Heap()
        self._release_timer = threading.Timer(IDLE_SECONDS, self._heap.release_free_memory)

    def get_version(self) -> str:
        return compute_engine_version()

    def run(
        self, request: TaskRequest, work: BranchWork | None, environment: WorkerEnvironment | None
    ) -> TaskSuccess | TaskFailure | InputsLost:
        """If `work` is None, `request` uses the work of the previous request."""
        if environment is not None:
            self._apply_environment(environment)
        if work is not None:
            self._work = work
        if request.store.scratch_directory is not None:
            os.makedirs(request.store.scratch_directory, exist_ok=True)
        if isinstance(request.store, ObjectStore):
            request = request._replace(
                store=ObjectStore(request.store.scratch_directory, self._node, self._object_owner)
            )
        reply = self._work.run(request)
        sys.stdout.flush()
        self._heap.trim_after_task()
        if isinstance(reply, TaskFailure) and (
            problem := next(_find_path_problems(self._work, request), None)
        ):
            message = f"the node {ray.util.get_node_ip_address()} {problem}"
            return TaskFailure(Interrupted(message, hint=_SHARING_HINT))
        return reply

    def release_query(self) -> None:
        vars(self).pop("_work", None)
        self._release_timer = threading.Timer(IDLE_SECONDS, self._heap.release_free_memory)
        self._release_timer.start()

    def _apply_environment(self, environment: WorkerEnvironment) -> None:
        self._release_timer.cancel()
        self._heap.soft_limit = environment.max_retained_bytes
        sys.path += [
            directory for directory in environment.search_path if directory not in sys.path
        ]
        with contextlib.suppress(OSError):  # Only UDFs need it.
            os.chdir(environment.working_directory)


def _find_path_problems(work: BranchWork, request: TaskRequest) -> Iterator[str]:
    """Yield a message for each path of the task that is missing or different on this node."""
    split = request.assignment.split
    ranges = split.ranges if isinstance(split, FileSplit) else ()
    for file in dict.fromkeys(
        file_range.file for file_range in ranges if not is_remote(file_range.file.path)
    ):
        if not os.path.exists(file.path):
            yield f"cannot access {file.path}"
        try:
            file.read(0, 0)
        except Error:
            yield f"cannot read the same {file.path} as the driver, or it changed meanwhile"
    targets: list[Any] = [
        node.target for node in walk_plan(work.template.plan) if isinstance(node, Write)
    ]
    for target in targets:
        if not is_remote(target.staging_directory) and not os.path.isdir(target.staging_directory):
            yield f"cannot access the directory of {target.path}"
    if isinstance(request.store, DirectoryStore) and not os.path.isdir(request.store.path):
        yield f"cannot access the checkpoint {work.settings.checkpoint}"
