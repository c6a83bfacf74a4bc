"""A worker process: it runs requests one at a time, and sends heartbeats while it is busy."""

import contextlib
import os
import pickle
import resource
import socket
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from typing import NoReturn

from mrql.runtime.workers.channel import FRAME_HEADER, HEARTBEAT, encode_frame
from mrql.runtime.workers.executor import Work
from mrql.runtime.workers.heap import Heap
from mrql.runtime.workers.messages import BeginQuery, CacheWork, EndQuery, RunTask

RECURSION_LIMIT = 5000  # Enough for the deepest query that the parser accepts.
HEARTBEAT_SECONDS = 0.2
IDLE_SECONDS = 5.0  # After this idle time, a worker returns freed memory to the OS.


def preload_runtime() -> None:
    """Run the imports and initialisation once before forking, instead of in every worker."""
    import numpy as np
    import pyarrow as pa

    from mrql.runtime.workers.pandas_import import prevent_pandas_import

    prevent_pandas_import()
    sys.setrecursionlimit(RECURSION_LIMIT)
    with contextlib.suppress(ValueError, OSError):  # A reducer may map many files at once.
        hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    pa.set_cpu_count(1)

    import psutil  # noqa: F401
    import pyarrow.parquet

    import mrql.runtime.tasks.attempt  # noqa: F401
    from mrql.runtime.expressions import registry
    from mrql.runtime.keys.hash_table import hash_rows

    registry.get_names()
    hash_rows([pa.array(np.arange(1))])  # LLVM is loaded with the first kernel.


def run_worker(connection: socket.socket) -> NoReturn:
    try:
        _Worker(connection).run()
    except ConnectionError:
        pass
    except BaseException:
        traceback.print_exc()
    os._exit(1)


class _Worker:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._send_lock = threading.Lock()
        self._work_by_slot: dict[int, Work] = {}
        self._environment = dict(os.environ)
        self._is_busy = False
        self._idle_since: float | None = None
        self._heap = Heap()

    def run(self) -> None:
        threading.Thread(target=self._run_heartbeat_loop, args=(os.getppid(),), daemon=True).start()
        for message in self._read_messages():
            self._is_busy, self._idle_since = True, None
            self._handle_message(pickle.loads(message))
            self._is_busy, self._idle_since = False, time.monotonic()

    def _read_messages(self) -> Iterator[bytes]:
        stream = self._connection.makefile("rb")
        while len(header := stream.read(FRAME_HEADER.size)) == FRAME_HEADER.size:
            yield stream.read(FRAME_HEADER.unpack(header)[0])

    def _handle_message(self, message: BeginQuery | CacheWork | RunTask | EndQuery) -> None:
        match message:
            case BeginQuery(directory, argv, search_path, environment, soft_limit, hard_limit):
                os.chdir(directory)
                sys.argv[:], sys.path[:] = argv, search_path
                self._heap.soft_limit, self._heap.hard_limit = soft_limit, hard_limit
                if environment != self._environment:
                    os.environ.clear()
                    os.environ.update(environment)
                    self._environment = environment
            case CacheWork(slot, pickled_work):
                self._work_by_slot[slot] = pickle.loads(pickled_work)
            case RunTask(slot, request):
                reply = self._work_by_slot[slot].run(request)
                sys.stdout.flush()
                self._send(pickle.dumps(reply))
                self._heap.trim_after_task()
            case EndQuery():
                self._work_by_slot.clear()

    def _send(self, message: bytes) -> None:
        with self._send_lock:
            self._connection.sendall(encode_frame(message))

    def _run_heartbeat_loop(self, fork_server_pid: int) -> None:
        try:
            while os.getppid() == fork_server_pid:
                time.sleep(HEARTBEAT_SECONDS)
                if self._is_busy:
                    self._send(HEARTBEAT)
                    self._heap.enforce_limits()
                elif (since := self._idle_since) and time.monotonic() - since > IDLE_SECONDS:
                    self._idle_since = None
                    self._heap.release_free_memory()
        finally:
            os._exit(1)
