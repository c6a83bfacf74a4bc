"""Files on disk or in object storage: paths, formats, reading and change detection."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import Any, NamedTuple

import pyarrow as pa

from mrql.common.errors import Error
from mrql.planner.settings import URL

CODECS = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2"}
FORMATS = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".arrow": "arrow",
    ".arrows": "arrow",
    ".feather": "arrow",
    ".ipc": "arrow",
    ".csv": "csv",
    ".tsv": "tsv",
    ".json": "json",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".txt": "lines",
    ".log": "lines",
}
MAX_CONCURRENT_REQUESTS = 16


class File(NamedTuple):
    """A file, with the size and version that it had when it was listed."""

    name: str  # As written in the query.
    path: str  # Absolute, or a URL.
    size: int
    version: tuple[object, ...]

    def open(self) -> pa.NativeFile:
        if is_remote(self.path):
            filesystem, key = resolve_filesystem(self.path)
            stream = filesystem.open_input_file(key)
        else:
            stream = pa.OSFile(self.path)
        self.verify_stream(stream)
        return stream

    def verify_stream(self, stream: pa.NativeFile) -> None:
        if is_remote(self.path):
            self._check_unchanged(stream.size(), get_remote_version(stream))
        else:
            self.verify_descriptor(stream.fileno())

    def verify_descriptor(self, descriptor: int) -> None:
        status = os.fstat(descriptor)
        self._check_unchanged(status.st_size, get_local_version(status))

    def read(self, start: int, size: int) -> bytes:
        """Read `size` raw bytes at offset `start`, with less overhead than `open`."""
        return self.read_spans([start], [size])

    def read_spans(self, starts: Sequence[int], sizes: Sequence[int]) -> bytes:
        """Read and concatenate byte ranges. Each is clipped to the end of the file."""
        spans = [
            (max(min(size, self.size - start), 0), start)
            for start, size in zip(starts, sizes, strict=True)
        ]
        try:
            if is_remote(self.path):
                with self.open() as stream:
                    return b"".join([stream.read_at(*span) for span in spans])
            descriptor = os.open(self.path, os.O_RDONLY)
            try:
                parts = [os.pread(descriptor, *span) for span in spans]
                self.verify_descriptor(descriptor)
            finally:
                os.close(descriptor)
        except OSError as error:
            raise make_read_error(self.name, error) from None
        return b"".join(parts)

    def _check_unchanged(self, size: int, version: tuple[object, ...]) -> None:
        if (size, version) != (self.size, self.version):
            raise Error(f"{self.name} changed while the query ran", hint="run the query again")


def is_remote(path: str) -> bool:
    return "://" in path and URL.match(path) is not None


def resolve_filesystem(path: str) -> tuple[Any, str]:
    """Return the pyarrow file system for a URL or an absolute path, and the path within it."""
    if not is_remote(path):
        from pyarrow.fs import LocalFileSystem

        return LocalFileSystem(), path
    scheme, _, key = path.partition("://")
    if scheme not in ("s3", "gs", "gcs"):
        raise Error(f"{scheme}:// is not supported", hint="use a local path, s3:// or gs://")
    return _connect_filesystem(scheme, key.partition("/")[0], os.getpid()), key.rstrip("/")


@cache
def _connect_filesystem(scheme: str, bucket: str, pid: int) -> Any:
    """`pid` is part of the cache key, because connections cannot be used after a fork."""
    from pyarrow import fs

    if scheme != "s3":
        return fs.GcsFileSystem(retry_time_limit=timedelta(seconds=15))
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    if endpoint:
        return fs.S3FileSystem(endpoint_override=endpoint)
    return fs.S3FileSystem(region=os.environ.get("AWS_REGION") or fs.resolve_s3_region(bucket))


def to_absolute_path(path: str) -> str:
    if "\0" in path:
        raise Error("a path cannot contain a NUL character")
    return path if is_remote(path) else os.path.join(os.getcwd(), os.path.expanduser(path))


def detect_codec(path: str) -> str | None:
    return CODECS.get(path[path.rfind(".") :].lower())


def detect_format(path: str) -> str | None:
    """Return the format of the file extension, ignoring a compression suffix."""
    stem = path[: path.rfind(".")] if detect_codec(path) else path
    return FORMATS.get(stem[stem.rfind(".") :].lower())


def make_read_error(name: str, error: Exception) -> Error:
    name = getattr(error, "filename", None) or name
    return Error(f"cannot read {name}: {getattr(error, 'strerror', None) or error}")


@contextmanager
def translate_read_errors(name: str) -> Iterator[None]:
    """Convert I/O, Arrow and decoding errors to an `Error` that names the file."""
    try:
        yield
    except MemoryError:
        raise
    except (OSError, pa.ArrowException, UnicodeError) as error:
        raise make_read_error(name, error) from None


def is_hidden(name: str) -> bool:
    return name.startswith((".", "_")) and (name[0] == "." or "=" not in name)


def get_local_version(status: os.stat_result) -> tuple[object, ...]:
    return status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def get_remote_version(stream: pa.NativeFile) -> tuple[object, ...]:
    metadata = stream.metadata()
    return (metadata.get("ETag") or metadata.get("etag"),)
