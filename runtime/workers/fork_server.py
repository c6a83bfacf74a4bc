"""The fork server: a process that imports the runtime once, then forks workers on request.

When the coordinator exits, even by SIGKILL, the control socket closes and the server kills its
process group.
"""

import contextlib
import gc
import os
import select
import signal
import socket
import struct
import subprocess
import sys
from collections.abc import Iterator

from mrql.runtime.workers.channel import encode_frame

CONTROL_MESSAGE = struct.Struct("<q")
_FORK, _QUIT = 0, -1  # Any other request is the pid of a worker to reap.
_CONTROL_TIMEOUT_SECONDS = 10.0
_PARENT_CHECK_MILLISECONDS = 1000
WORKER_VARIABLES = {
    "PYTHONHASHSEED": "0",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "NUMBA_NUM_THREADS": "1",
    # One heap for Arrow and numpy, which retains freed memory to avoid page faults.
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    # Arrow's jemalloc would start a thread on import, and fork() needs a single-threaded process.
    "JE_ARROW_MALLOC_CONF": "background_thread:false",
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_THRESHOLD_": str(1 << 30),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 40),
}


def get_worker_environment() -> dict[str, str]:
    return os.environ | WORKER_VARIABLES | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}


class ForkServer:
    """The coordinator's handle on the server. Requests raise OSError after the server exits."""

    def __init__(self) -> None:
        self._control, server_socket = socket.socketpair()
        self._control.settimeout(_CONTROL_TIMEOUT_SECONDS)
        with server_socket:
            self._process = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    __name__,
                    str(server_socket.fileno()),
                    str(os.getpid()),
                ],
                stdin=subprocess.DEVNULL,
                stdout=2,  # UDF output must not mix with the result rows on stdout.
                pass_fds=[server_socket.fileno()],
                env=get_worker_environment(),
                process_group=0,  # Only the coordinator receives the terminal's SIGINT.
            )

    def fork_worker(self, connection: socket.socket) -> None:
        """Request a worker for `connection`. The first message on it is the worker's pid."""
        self._send_request(_FORK, [connection.fileno()])

    def kill_worker(self, pid: int) -> int:
        """Kill and reap worker `pid`. Return its exit code, or the negated signal number."""
        os.kill(pid, signal.SIGKILL)  # `pid` cannot be reused before the reap request below.
        self._send_request(pid, [])
        if not (reply := self._control.recv(CONTROL_MESSAGE.size)):
            raise ConnectionResetError
        return int(CONTROL_MESSAGE.unpack(reply)[0])

    def close(self, wait: bool) -> None:
        """Kill the server and its workers. With `wait`, the workers are reaped before returning."""
        if wait:
            with contextlib.suppress(OSError):
                self._send_request(_QUIT, [])
                while self._control.recv(CONTROL_MESSAGE.size):
                    pass
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._control.close()

    def _send_request(self, request: int, descriptors: list[int]) -> None:
        os.kill(self._process.pid, signal.SIGCONT)
        socket.send_fds(self._control, [CONTROL_MESSAGE.pack(request)], descriptors)


_prestarted_servers: list[ForkServer] = []


@contextlib.contextmanager
def prestart_fork_server() -> Iterator[None]:
    """Start a server early, so that it imports the runtime in parallel with this process."""
    with contextlib.suppress(OSError):  # A query that needs workers retries and reports it.
        _prestarted_servers.append(ForkServer())
    try:
        yield
    finally:
        while _prestarted_servers:
            _prestarted_servers.pop().close(wait=False)


def acquire_fork_server() -> ForkServer:
    return _prestarted_servers.pop() if _prestarted_servers else ForkServer()


def _serve_requests(control: socket.socket, coordinator_pid: int, worker_pids: set[int]) -> None:
    from mrql.runtime.workers import worker

    worker.preload_runtime()
    gc.freeze()  # Otherwise each worker's first garbage collection would copy every shared page.
    poller = select.poll()  # Unlike select(), it accepts descriptors above 1023.
    poller.register(control, select.POLLIN)
    # A fork of the coordinator can keep the socket open, so also check the parent pid.
    while os.getppid() == coordinator_pid:
        if not poller.poll(_PARENT_CHECK_MILLISECONDS):
            continue
        request, descriptors, _, _ = socket.recv_fds(control, CONTROL_MESSAGE.size, 1)
        if not request or (pid := CONTROL_MESSAGE.unpack(request)[0]) == _QUIT:
            return
        if pid != _FORK:
            worker_pids.remove(pid)
            control.sendall(CONTROL_MESSAGE.pack(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])))
            continue
        with socket.socket(fileno=descriptors[0]) as connection:
            connection.set_inheritable(False)
            if (pid := os.fork()) == 0:
                control.close()
                worker.run_worker(connection)
            worker_pids.add(pid)
            connection.sendall(encode_frame(CONTROL_MESSAGE.pack(pid)))


def _main() -> None:
    control, worker_pids = socket.socket(fileno=int(sys.argv[1])), set[int]()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # An inherited SIG_IGN would break waitpid().
    # The kernel sends SIGHUP if the coordinator exits while a process of this group is stopped.
    signal.signal(signal.SIGHUP, lambda *_: None)
    with contextlib.suppress(ConnectionError):
        _serve_requests(control, int(sys.argv[2]), worker_pids)
    for pid in worker_pids:
        os.kill(pid, signal.SIGKILL)
    for pid in worker_pids:
        os.waitpid(pid, 0)
    os.killpg(0, signal.SIGKILL)  # Also kills the subprocesses of UDFs.


if __name__ == "__main__":
    _main()
