"""The hidden directory in which one writer stages an output, and the renames that publish it."""

import ctypes
import errno
import fcntl
import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from mrql.common.errors import Error
from mrql.runtime.filesystem.files import is_remote, resolve_filesystem

STAGING_PREFIX = ".mrql-staging"
_TOKEN_FILE = "writer"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2  # The flag is RENAME_SWAP on macOS.


def get_staging_directory(path: str, inside: bool) -> str:
    """The result is the same for every writer of `path`, so that they contend for one lock."""
    if inside:
        return f"{path}/{STAGING_PREFIX}"
    parent, _, name = path.rpartition("/")
    return f"{parent}/{STAGING_PREFIX}-{hashlib.sha256(os.fsencode(name)).hexdigest()[:16]}"


def can_swap(directory: str) -> bool:
    """Whether `directory` can be replaced by renaming another directory."""
    if is_remote(directory):
        return False
    if not os.path.exists(directory):
        return True
    is_current = os.path.samefile(directory, ".")
    return not (is_current or os.path.ismount(directory)) and os.access(f"{directory}/..", os.W_OK)


class StagingLock:
    """Locally, an flock. In object storage, a token file: the last writer takes the lock."""

    def __init__(self, directory: str, label: str) -> None:
        self._directory, self._label = directory, label
        self._token = uuid.uuid4().bytes

    @contextmanager
    def acquire(self) -> Iterator[None]:
        """Hold the lock. The staging directory is empty on entry, and is deleted on exit."""
        with self._acquire_remote() if is_remote(self._directory) else self._acquire_local():
            yield

    def check_ownership(self) -> None:
        if is_remote(self._directory) and not self._has_token():
            raise self._make_conflict_error()

    @contextmanager
    def _acquire_local(self) -> Iterator[None]:
        os.makedirs(self._directory, exist_ok=True)
        descriptor = os.open(self._directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                status = os.fstat(descriptor)
                is_acquired = os.path.samestat(status, os.lstat(self._directory))
            except BlockingIOError, FileNotFoundError:
                is_acquired = False
            if not is_acquired or os.geteuid() not in (0, status.st_uid):
                raise self._make_conflict_error()
            try:
                filesystem, path = resolve_filesystem(self._directory)
                filesystem.delete_dir_contents(path)
                yield
            finally:
                # Rename first, so that a task that is still running cannot add files.
                with suppress(OSError):
                    os.rename(
                        self._directory, renamed_path := f"{self._directory}-{self._token.hex()}"
                    )
                    shutil.rmtree(renamed_path)
        finally:
            os.close(descriptor)

    @contextmanager
    def _acquire_remote(self) -> Iterator[None]:
        filesystem, path = resolve_filesystem(self._directory)
        with filesystem.open_output_stream(f"{path}/{_TOKEN_FILE}") as stream:
            stream.write(self._token)
        try:
            yield
        finally:
            with suppress(OSError):
                if self._has_token():
                    filesystem.delete_dir(path)

    def _has_token(self) -> bool:
        filesystem, path = resolve_filesystem(self._directory)
        with (
            suppress(FileNotFoundError),
            filesystem.open_input_stream(f"{path}/{_TOKEN_FILE}") as stream,
        ):
            return bool(stream.read() == self._token)
        return False

    def _make_conflict_error(self) -> Error:
        return Error(f"another run is writing {self._label}")


def move_file(source: str, target: str) -> None:
    """Move `source` to `target`, preserving the permissions of an existing `target`."""
    if is_remote(source):
        filesystem, path = resolve_filesystem(source)
        filesystem.move(path, resolve_filesystem(target)[1])
        return
    os.makedirs(os.path.dirname(target), exist_ok=True)
    with suppress(FileNotFoundError):
        shutil.copymode(target, source)
    os.replace(source, target)


def swap_directory(new_directory: str, directory: str) -> None:
    """Replace `directory` with `new_directory`, atomically if the system supports it."""
    if not os.path.exists(directory):
        os.rename(new_directory, directory)
        return
    shutil.copymode(directory, new_directory)
    if not _exchange_paths(os.fsencode(new_directory), os.fsencode(directory)):
        os.rename(directory, backup_path := f"{directory}.mrql-old-{uuid.uuid4().hex[:8]}")
        try:
            os.rename(new_directory, directory)
        except BaseException:
            os.rename(backup_path, directory)
            raise
        shutil.rmtree(backup_path)


def _exchange_paths(first: bytes, second: bytes) -> bool:
    libc = ctypes.CDLL(None, use_errno=True)
    if hasattr(libc, "renameat2"):
        failed = libc.renameat2(_AT_FDCWD, first, _AT_FDCWD, second, _RENAME_EXCHANGE)
    elif hasattr(libc, "renamex_np"):
        failed = libc.renamex_np(first, second, _RENAME_EXCHANGE)
    else:
        return False
    if failed and (code := ctypes.get_errno()) not in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP):
        raise OSError(code, os.strerror(code))
    return not failed
