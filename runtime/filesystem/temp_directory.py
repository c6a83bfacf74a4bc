"""Private directories for intermediate files, which are deleted with their owner.

The owning process locks its directory. The kernel releases that lock even on SIGKILL, so a
directory that can be locked is stale, and the next run deletes it.
"""

import contextlib
import fcntl
import os
import shutil
import tempfile
import weakref

from mrql.common.errors import Error

_PREFIX = "mrql-run-"


class TempDirectory:
    """Deleted by `close`, or when this object is garbage-collected."""

    def __init__(self, parent: str | None, remove_stale: bool = True) -> None:
        parent = parent or tempfile.gettempdir()
        try:
            os.makedirs(parent, exist_ok=True)
            if remove_stale:
                _remove_stale_directories(parent)
            self.path, lock = _create_locked_directory(parent)
        except OSError as error:
            raise Error(f"cannot store temporary files in {parent}: {error.strerror}") from None
        self.close = weakref.finalize(self, _remove_directory, self.path, lock, os.getpid())


def lock_directory(path: str, mode: int) -> int | None:
    """Return a descriptor that holds the lock; None if `mode` has LOCK_NB and it is contended."""
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, mode)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def remove_file(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)


def _create_locked_directory(parent: str) -> tuple[str, int]:
    # Until it is locked, another run may delete the new directory as stale.
    while True:
        path = tempfile.mkdtemp(prefix=_PREFIX, dir=parent)
        with contextlib.suppress(FileNotFoundError):
            if (lock := lock_directory(path, fcntl.LOCK_EX | fcntl.LOCK_NB)) is not None:
                if os.path.isdir(path):
                    return path, lock
                os.close(lock)


def _remove_stale_directories(parent: str) -> None:
    with os.scandir(parent) as entries:
        directories = [e for e in entries if e.name.startswith(_PREFIX) and not e.is_symlink()]
    for directory in directories:
        with contextlib.suppress(OSError):
            if directory.stat().st_uid != os.getuid():
                continue
            if (lock := lock_directory(directory.path, fcntl.LOCK_EX | fcntl.LOCK_NB)) is not None:
                _remove_directory(directory.path, lock, os.getpid())


def _remove_directory(path: str, lock: int, owner_pid: int) -> None:
    if os.getpid() == owner_pid:  # A forked child must not delete the directory.
        shutil.rmtree(path, ignore_errors=True)
    os.close(lock)
