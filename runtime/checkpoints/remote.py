"""Checkpoint storage in an object store, which has neither locks nor file ownership.

Without locks, a run deletes only expired outputs and those that its own statement no longer uses;
a run that finds an output missing recomputes it. Without ownership, records are untrusted, and are
loaded by a restricted unpickler.
"""

import contextlib
import os
import pickle
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import field, replace
from typing import Any, NamedTuple

import pyarrow as pa

from mrql.common.records import record
from mrql.runtime.checkpoints.storage import ensure_marker, is_expired
from mrql.runtime.filesystem.files import MAX_CONCURRENT_REQUESTS, resolve_filesystem
from mrql.runtime.filesystem.listing import Entry, get_size, list_files
from mrql.runtime.shuffle.file_format import ShuffleWriteStats
from mrql.runtime.shuffle.inputs import LostOutput
from mrql.runtime.shuffle.segments import (
    Segment,
    has_any_bucket,
    read_segments,
    split_output,
    spool_to_file,
    to_stream,
)
from mrql.runtime.shuffle.store import OutputHandle
from mrql.runtime.tasks.errors import Interrupted


class _SegmentLocation(NamedTuple):
    buckets: range | None
    size: int
    start: int


@record(slots=True)
class RemoteOutput:
    """An output stored as concatenated segments, so that a reducer requests only those it needs."""

    path: str
    size: int
    runs: list[list[_SegmentLocation]] = field(compare=False)
    node = None

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    def without_mmap(self) -> RemoteOutput:
        return self

    def is_intact(self) -> bool:
        """Objects are immutable, so a successful read needs no further check."""
        return True

    def read_batches(self, buckets: range | None) -> Iterator[pa.RecordBatch]:
        filesystem, key = resolve_filesystem(self.path)
        try:
            with filesystem.open_input_file(key) as file:
                for run in self.runs:
                    locations = (
                        location for location in run if has_any_bucket(location.buckets, buckets)
                    )
                    segments = [
                        Segment(location.buckets, pa.py_buffer(file.read_at(*location[1:])))
                        for location in locations
                    ]
                    yield from read_segments(segments, buckets)
        except OSError:
            raise LostOutput(self) from None

    def open(self) -> pa.Buffer:
        return to_stream(self.read_batches(None), self.size)

    def discard(self) -> None:
        _delete_object(self.path)


class _RemoteStore(NamedTuple):
    url: str
    scratch_directory: str | None

    def put(
        self, name: str, write: Callable[[pa.NativeFile], ShuffleWriteStats]
    ) -> tuple[OutputHandle, ShuffleWriteStats]:
        buffer, write_stats = spool_to_file(write, self.scratch_directory)
        path = f"{self.url}/{name}-{os.urandom(6).hex()}.arrow"
        filesystem, key = resolve_filesystem(path)
        runs: list[list[_SegmentLocation]] = []
        with _translate_errors(self.url), filesystem.open_output_stream(key) as sink:
            for run in (
                split_output(buffer, write_stats.bucket_count) if write_stats.row_count else ()
            ):
                runs.append([])
                for buckets, stream in run:
                    runs[-1].append(_SegmentLocation(buckets, len(stream), sink.tell()))
                    sink.write(stream)
            return RemoteOutput(path, sink.tell(), runs), write_stats


class _RestrictedUnpickler(pickle.Unpickler):
    """Loads no globals but `range`, `RemoteOutput` and the tuple classes of the runtime."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("builtins", "range"):
            return range
        if module.startswith("mrql.runtime.") and name.isidentifier():
            cls = super().find_class(module, name)
            if cls is RemoteOutput or issubclass(cls, tuple):
                return cls
        raise pickle.UnpicklingError(name)


class RemoteStorage:
    unpickler: type[pickle.Unpickler] = _RestrictedUnpickler

    def __init__(self, root: str) -> None:
        self.root = root
        ensure_marker(self)
        self._initial_entries = self.list_directory("tasks")  # Avoids a request for each lookup.
        self._executor = ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS)
        self._pending_writes: list[Future[None]] = []

    def close(self) -> None:
        self._executor.shutdown()

    def read(self, path: str) -> bytes:
        with _translate_errors(self.root), contextlib.suppress(FileNotFoundError):
            filesystem, key = resolve_filesystem(f"{self.root}/{path}")
            with filesystem.open_input_stream(key) as stream:
                return bytes(stream.read())
        return b""

    def write(self, path: str, content: bytes, in_place: bool = False) -> None:
        with _translate_errors(self.root):
            filesystem, key = resolve_filesystem(f"{self.root}/{path}")
            with filesystem.open_output_stream(key) as stream:
                stream.write(content)

    def remove(self, paths: Iterable[str]) -> None:
        list(self._executor.map(_delete_object, [f"{self.root}/{path}" for path in paths]))

    def list_directory(self, path: str) -> Mapping[str, Entry]:
        with _translate_errors(self.root):
            return list_files(f"{self.root}/{path}", recursive=False)

    def create_store(self, scratch_directory: str | None) -> _RemoteStore:
        return _RemoteStore(f"{self.root}/tasks", scratch_directory)

    def locate_output(self, output: OutputHandle) -> OutputHandle | None:
        if not isinstance(output, RemoteOutput):
            return None
        entry = self._initial_entries.get(output.name)
        if entry is None or get_size(entry) != output.size:
            return None
        return replace(output, path=f"{self.root}/tasks/{output.name}")

    def read_record(self, name: str) -> bytes:
        return self.read(f"tasks/{name}") if name in self._initial_entries else b""

    def write_record(self, name: str, content: bytes) -> None:
        self._pending_writes.append(self._executor.submit(self.write, f"tasks/{name}", content))

    def flush(self) -> None:
        for future in self._pending_writes:
            future.result()

    def lock_journal(self, path: str) -> contextlib.AbstractContextManager[bool]:
        """Concurrent runs of one statement share the journal, and so a timestamp and a seed."""
        return contextlib.nullcontext(True)

    def protect_output(self, list_path: str, name: str) -> None:
        """Not needed: `find_removable` omits the unexpired outputs of other statements."""

    def find_removable(self, previous_names: Collection[str]) -> Collection[str]:
        return [
            name
            for name, entry in self._initial_entries.items()
            if name in previous_names or is_expired(entry)
        ]


@contextlib.contextmanager
def _translate_errors(url: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Interrupted(f"cannot store a checkpoint in {url}: {error}") from None


def _delete_object(url: str) -> None:
    filesystem, key = resolve_filesystem(url)
    with contextlib.suppress(OSError):
        filesystem.delete_file(key)
