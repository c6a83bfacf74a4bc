"""This process's connection to a Ray cluster, which all its engines share."""

import contextlib
import signal
import socket
import threading
from typing import Any, NamedTuple

import ray

from mrql.common.errors import Error

_CONNECT_TIMEOUT_SECONDS = 3
_START_HINT = "start one with `ray start --head`, and give the address that it prints, or auto"

_lock = threading.RLock()
_connections: set[Connection] = set()


class Node(NamedTuple):
    id: str
    address: str
    core_count: int
    memory: int


class Connection:
    """If the program has called `ray.init` itself, this uses that connection and leaves it open."""

    def __init__(self, address: str) -> None:
        self.address = address
        with _lock:
            self._owns_ray: bool = any(other._owns_ray for other in _connections)
            if not ray.is_initialized():
                _connect_to_cluster(address)
                self._owns_ray = True
            elif address != "auto":
                _check_same_cluster(address)
            _connections.add(self)

    def list_nodes(self) -> list[Node]:
        """Return the live nodes that have at least one CPU."""
        if not ray.is_initialized():  # Otherwise `ray.nodes` would start a new cluster.
            raise Error("the connection to Ray has been shut down", hint="make a new engine")
        nodes = [_parse_node(entry) for entry in ray.nodes() if entry["Alive"]]
        if not any(node.core_count for node in nodes):
            raise Error(f"no node of the Ray cluster at {self.address} has a CPU", hint="add one")
        return [node for node in nodes if node.core_count]

    def close(self) -> None:
        with _lock:
            _connections.discard(self)
            if self._owns_ray and not _connections:
                ray.shutdown()


def _parse_node(entry: dict[str, Any]) -> Node:
    core_count, memory = (int(entry["Resources"].get(name, 0)) for name in ("CPU", "memory"))
    return Node(entry["NodeID"], entry["NodeManagerAddress"], core_count, memory)


def _connect_to_cluster(address: str) -> None:
    sigterm_handler = signal.getsignal(signal.SIGTERM)
    try:
        if address != "auto":
            socket.create_connection(_parse_address(address), _CONNECT_TIMEOUT_SECONDS).close()
        # Otherwise Ray prepends the working directory to workers' sys.path, shadowing modules.
        job_config = ray.job_config.JobConfig(_client_job=True)
        ray.init(address, job_config=job_config, logging_level="error")
    except (OSError, RuntimeError, ray.exceptions.RayError) as error:
        if not isinstance(error, RuntimeError) or str(error).startswith("Failed to connect"):
            raise Error(f"no Ray cluster answers at {address}", hint=_START_HINT) from None
        hint = f"run mrql on one of its nodes, with the same Ray and Python as it has ({error})"
        raise Error(f"cannot join the Ray cluster at {address}", hint=hint) from None
    finally:
        with contextlib.suppress(ValueError, TypeError):  # Only the main thread has handlers.
            signal.signal(signal.SIGTERM, sigterm_handler)


def _check_same_cluster(address: str) -> None:
    current_address = ray.get_runtime_context().gcs_address
    (host, port), (current_host, current_port) = (
        _parse_address(address),
        _parse_address(current_address),
    )
    if port != current_port or host not in (current_host, *_get_host_aliases(current_host)):
        hint = "Ray allows one cluster a process; give auto to use that one"
        raise Error(
            f"this process is already connected to the Ray cluster at {current_address}", hint=hint
        )


def _get_host_aliases(host: str) -> list[str]:
    return ["localhost", "127.0.0.1"] if host == ray.util.get_node_ip_address() else []


def _parse_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not host or "/" in host or not port.isdecimal() or int(port) > 0xFFFF:
        raise Error(f"the address of a Ray cluster is HOST:PORT or auto, not {address!r}")
    return host.strip("[]"), int(port)
