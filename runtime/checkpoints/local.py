"""Checkpoint storage in a local directory.

Every run holds a shared lock on the directory. A run that can upgrade it to an exclusive lock when
it finishes deletes the outputs that are in no statement's output list.
"""

import contextlib
import fcntl
import os
import pickle
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import cast

from mrql.common.atomic_write import write_atomically
from mrql.common.errors import Error
from mrql.runtime.checkpoints.storage import ensure_marker
from mrql.runtime.filesystem.listing import Entry, list_files
from mrql.runtime.filesystem.temp_directory import lock_directory
from mrql.runtime.shuffle.store import DirectoryStore, FileOutput, OutputHandle


class LocalStorage:
    """Records are unpickled without restriction, so only the owner may have write access."""

    unpickler = pickle.Unpickler

    def __init__(self, directory: str) -> None:
        self._directory = Path(directory)
        self.root = str(self._directory)
        try:
            self._prepare_directory()
            self._lock = cast(int, lock_directory(self.root, fcntl.LOCK_SH))
        except OSError as error:
            raise Error(f"cannot store a checkpoint in {self.root}: {error.strerror}") from None

    def close(self) -> None:
        os.close(self._lock)

    def read(self, path: str) -> bytes:
        with contextlib.suppress(FileNotFoundError):
            return (self._directory / path).read_bytes()
        return b""

    def write(self, path: str, content: bytes, in_place: bool = False) -> None:
        if in_place:
            (self._directory / path).write_bytes(content)
            return
        with write_atomically(self._directory / path) as temporary_path:
            Path(temporary_path).write_bytes(content)

    def remove(self, paths: Iterable[str]) -> None:
        for path in paths:
            (self._directory / path).unlink(missing_ok=True)

    def list_directory(self, path: str) -> Mapping[str, Entry]:
        return list_files(str(self._directory / path), recursive=False)

    def create_store(self, scratch_directory: str | None) -> DirectoryStore:
        return DirectoryStore(str(self._directory / "tasks"), scratch_directory, is_durable=True)

    def locate_output(self, output: OutputHandle) -> OutputHandle | None:
        if not isinstance(output, FileOutput):
            return None
        output = replace(output, path=str(self._directory / "tasks" / output.name))
        return output if output.is_intact() else None

    def read_record(self, name: str) -> bytes:
        return self.read(f"tasks/{name}")

    def write_record(self, name: str, content: bytes) -> None:
        self.write(f"tasks/{name}", content)

    def flush(self) -> None:
        pass

    @contextlib.contextmanager
    def lock_journal(self, path: str) -> Iterator[bool]:
        with (self._directory / path).open("a") as journal:
            # A concurrent run may have deleted the journal between `open` and `flock`.
            yield _try_lock(journal.fileno()) and os.fstat(journal.fileno()).st_nlink > 0

    def protect_output(self, list_path: str, name: str) -> None:
        with (self._directory / list_path).open("a") as output_list:
            output_list.write(f"{name}\n")

    def find_removable(self, previous_names: Collection[str]) -> Collection[str] | None:
        return self.list_directory("tasks") if _try_lock(self._lock) else None

    def _prepare_directory(self) -> None:
        directory = self._directory
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if directory.stat().st_uid != os.getuid():
            raise Error(f"the checkpoint directory {directory} belongs to another user")
        ensure_marker(self, before_write=lambda: directory.chmod(0o700))
        if directory.stat().st_mode & 0o022:
            message = f"other users can write to the checkpoint in {directory}"
            raise Error(message, hint="remove the directory")
        for name in ("tasks", "jobs"):
            (directory / name).mkdir(mode=0o700, exist_ok=True)


def _try_lock(descriptor: int) -> bool:
    """Take an exclusive lock without blocking, and return whether that succeeded."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
