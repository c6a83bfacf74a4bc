"""The resources that persist between an engine's queries: workers and the table directory."""

import contextlib
import os
import threading
import weakref
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from mrql.common.errors import Error
from mrql.planner.plan import Plan
from mrql.planner.settings import Settings
from mrql.runtime.checkpoints.checkpoint import Checkpoint
from mrql.runtime.filesystem.temp_directory import TempDirectory
from mrql.runtime.scheduling.scheduler import QueryMonitor, Scheduler
from mrql.runtime.shuffle.result_set import ResultSet
from mrql.runtime.shuffle.store import DirectoryStore, OutputStore
from mrql.runtime.tasks.errors import convert_exceptions
from mrql.runtime.workers.executor import Executor
from mrql.runtime.workers.pool import ProcessPool
from mrql.runtime.workers.resource_limits import resolve_settings

if TYPE_CHECKING:
    from mrql.runtime.cluster.pool import RayPool


class EngineResources:
    """Runs one statement at a time; other threads block in `acquire_lock`."""

    def __init__(self) -> None:
        self.cancelled = threading.Event()
        self._lock = threading.Lock()
        self._lock_owner: int | None = None
        self._owner_pid = os.getpid()
        self._is_closed = False
        self._pool = ProcessPool(Settings())
        self._cluster: RayPool | None = None
        self._table_workspace: TempDirectory | None = None
        self._cleaned_temp_roots: set[str | None] = set()
        self._close_pool = weakref.finalize(self, self._pool.close)

    @contextlib.contextmanager
    def acquire_lock(self) -> Iterator[None]:
        if self._owner_pid != os.getpid():
            raise Error("an engine cannot be used in a fork of its process", hint="make a new one")
        if self._lock_owner == threading.get_ident():
            raise Error("an engine cannot be used from inside one of its own queries")
        with self._lock, convert_exceptions():
            if self._is_closed:
                raise Error("the engine is closed")
            try:
                self._lock_owner = threading.get_ident()
                self.cancelled.clear()
                yield
            finally:
                self._lock_owner = None

    def resolve_run_settings(self, overrides: Mapping[str, Any]) -> Settings:
        """Resolve the settings of a statement that runs stages. On Ray, query the current nodes."""
        if (address := overrides.get("ray")) is None:
            return resolve_settings(overrides)
        return self._connect_cluster(address).resolve_settings(overrides)

    def start_workers(self, settings: Settings) -> None:
        if settings.workers > 1 or settings.ray is not None:
            self._get_executor(settings).start()

    def get_table_directory(self, settings: Settings) -> str:
        if self._table_workspace is None:
            self._table_workspace = self._create_workspace(settings)
        return self._table_workspace.path

    def run(
        self,
        plan: Plan,
        settings: Settings,
        seed: int,
        monitor: QueryMonitor,
        checkpoint: Checkpoint | None,
    ) -> ResultSet:
        executor = self._get_executor(settings)
        with self._open_store(settings) as store:
            scheduler = Scheduler(settings, seed, executor, store, monitor, checkpoint)
            try:
                return scheduler.run(plan)
            except BaseException as exception:
                if not isinstance(exception, Exception):
                    executor.close()  # KeyboardInterrupt may have left a partial message.
                raise

    def close(self) -> None:
        self.cancelled.set()
        with self._lock:
            self._is_closed = True
            self._close_pool()
            self._disconnect_cluster()
            if self._table_workspace is not None:
                self._table_workspace.close()

    @contextlib.contextmanager
    def _open_store(self, settings: Settings) -> Iterator[OutputStore]:
        if settings.ray is not None:
            yield self._connect_cluster(settings.ray).create_store(settings)
            return
        with contextlib.closing(self._create_workspace(settings)) as workspace:
            yield DirectoryStore(workspace.path, scratch_directory=workspace.path)

    def _connect_cluster(self, address: str) -> RayPool:
        if self._cluster is None or self._cluster.connection.address != address:
            from mrql.runtime.cluster.pool import RayPool

            self._disconnect_cluster()
            self._cluster = RayPool(address)
        return self._cluster

    def _disconnect_cluster(self) -> None:
        cluster, self._cluster = self._cluster, None
        if cluster is not None and self._owner_pid == os.getpid():
            cluster.disconnect()

    def _create_workspace(self, settings: Settings) -> TempDirectory:
        workspace = TempDirectory(
            settings.temp, remove_stale=settings.temp not in self._cleaned_temp_roots
        )
        self._cleaned_temp_roots.add(settings.temp)
        return workspace

    def _get_executor(self, settings: Settings) -> Executor:
        if settings.ray is not None:
            return self._connect_cluster(settings.ray)
        if settings.workers != self._pool.settings.workers:
            self._pool.close()
        self._pool.settings = settings
        return self._pool
