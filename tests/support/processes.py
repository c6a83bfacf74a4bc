"""Inspect and synchronize with an engine's child processes."""

import contextlib
import time

import psutil


def find_fork_servers(pid=None):
    servers = []
    for child in psutil.Process(pid).children():
        with contextlib.suppress(psutil.Error):
            if "mrql.runtime.workers.fork_server" in child.cmdline():
                servers.append(child)
    return servers


def get_process_tree(fork_server):
    """Return `fork_server` and its descendants, or [] if it has exited."""
    try:
        return [fork_server, *fork_server.children(recursive=True)]
    except psutil.Error:
        return []


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def wait_until(condition, timeout_seconds=60):
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"condition still false after {timeout_seconds} s"
        time.sleep(0.01)
    return value


def claim_marker(marker):
    """Create the file `marker` atomically. Return True only in the call that created it."""
    try:
        marker.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True
