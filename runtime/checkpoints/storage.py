"""The layout of a checkpoint, and the operations that its storage must provide.

format                   the format marker
tasks/DIGEST             a task's record: its pickled result, which names its output
tasks/DIGEST-ID.arrow    that output
jobs/KEY                 a statement's output list: the outputs that it uses, one name per line
jobs/KEY-ID.journal      the start timestamp and random seed of an unfinished run
"""

import pickle
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Protocol

from mrql.common.errors import Error
from mrql.runtime.filesystem.listing import Entry, is_modified_before
from mrql.runtime.shuffle.store import OutputHandle, OutputStore

_MARKER_PATH = "format"
_MARKER = b"mrql checkpoint 1\n"
_RETENTION_SECONDS = 35 * 24 * 3600


class CheckpointStorage(Protocol):
    """One run's access to a checkpoint. Every `path` is relative to `root`."""

    root: str
    unpickler: type[pickle.Unpickler]  # For records.

    def close(self) -> None: ...

    def read(self, path: str) -> bytes:
        """Return the file's content, or b"" if it does not exist."""

    def write(self, path: str, content: bytes, in_place: bool = False) -> None:
        """Replace the file atomically or, if `in_place`, without invalidating a lock on it."""

    def remove(self, paths: Iterable[str]) -> None:
        """Delete the files, if they exist and the storage permits it."""

    def list_directory(self, path: str) -> Mapping[str, Entry]: ...

    def create_store(self, scratch_directory: str | None) -> OutputStore:
        """Return a store that writes outputs to tasks/."""

    def locate_output(self, output: OutputHandle) -> OutputHandle | None:
        """Return the handle of a record's output under `root`; None if it is missing or damaged."""

    def read_record(self, name: str) -> bytes:
        """Like `read`, but it may miss a record that was written after the storage was opened."""

    def write_record(self, name: str, content: bytes) -> None:
        """Like `write`, but it may complete, or fail, as late as `flush`."""

    def flush(self) -> None: ...

    def lock_journal(self, path: str) -> AbstractContextManager[bool]:
        """Yield False if the journal is known to belong to a concurrent run."""

    def protect_output(self, list_path: str, name: str) -> None:
        """Exempt an output from other runs' garbage collection, even if this run fails."""

    def find_removable(self, previous_names: Collection[str]) -> Collection[str] | None:
        """Return the names in tasks/ that are safe to delete unless an output list has them.

        `previous_names` are the files in this statement's current output list, with their records.
        None means that garbage collection must be skipped because another run is active.
        """


def ensure_marker(
    storage: CheckpointStorage, before_write: Callable[[], None] | None = None
) -> None:
    """Validate the format marker, or write it if the storage is empty."""
    if not (marker := storage.read(_MARKER_PATH)):
        # A concurrent run may be writing the marker under a temporary name, or have just finished.
        if all(name.partition(".")[0] == _MARKER_PATH for name in storage.list_directory("")):
            if before_write is not None:
                before_write()
            storage.write(_MARKER_PATH, _MARKER)
            return
        if not (marker := storage.read(_MARKER_PATH)):
            message = f"{storage.root} is not empty, and is not a checkpoint"
            raise Error(message, hint="name a new directory")
    if marker != _MARKER:
        message = f"the checkpoint in {storage.root} has another format"
        raise Error(message, hint="remove the directory")


def is_expired(entry: Entry) -> bool:
    return is_modified_before(entry, time.time() - _RETENTION_SECONDS)
