"""Tasks' outputs in Ray's object store."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import ray

from mrql.common.records import record
from mrql.runtime.cluster.object_owner import OwnedReference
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

# After one fetch fails because its owner died, that owner's other outputs are known to be lost.
_dead_owner_ids: set[bytes] = set()


class SegmentObject(NamedTuple):
    buckets: range | None
    owned_reference: OwnedReference


@record(slots=True)
class RayOutput:
    """Ray frees the objects once no process has a copy of this handle."""

    name: str
    size: int
    node: str
    runs: list[list[SegmentObject]] = field(compare=False)

    def without_mmap(self) -> RayOutput:
        return self

    def is_intact(self) -> bool:
        return bool(self.runs) and not any(
            segment.owned_reference.owner_id in _dead_owner_ids for segment in self.runs[0]
        )

    def read_batches(self, buckets: range | None) -> Iterator[pa.RecordBatch]:
        if not self.is_intact():
            raise LostOutput(self)
        for run in self.runs:
            segments = [segment for segment in run if has_any_bucket(segment.buckets, buckets)]
            yield from read_segments(self._fetch_segments(segments), buckets)

    def open(self) -> pa.Buffer:
        """Return a copy, which remains valid after disconnecting from the cluster."""
        return to_stream(self.read_batches(None), self.size)

    def discard(self) -> None:
        self.runs.clear()

    def _fetch_segments(self, segments: list[SegmentObject]) -> list[Segment]:
        try:
            streams = ray.get([segment.owned_reference.reference for segment in segments])
        except ray.exceptions.ObjectLostError as error:
            if isinstance(error, ray.exceptions.OwnerDiedError):
                _dead_owner_ids.add(segments[0].owned_reference.owner_id)
            raise LostOutput(self) from None
        return [
            Segment(segment.buckets, pa.py_buffer(stream))
            for segment, stream in zip(segments, streams, strict=True)
        ]


class ObjectStore(NamedTuple):
    """The driver sets only `scratch_directory`. Each worker sets `node` and `object_owner`."""

    scratch_directory: str | None
    node: str = ""
    object_owner: Any = None

    def put(
        self, name: str, write: Callable[[pa.NativeFile], ShuffleWriteStats]
    ) -> tuple[OutputHandle, ShuffleWriteStats]:
        buffer, write_stats = spool_to_file(write, self.scratch_directory)
        runs = (
            [self._put_segments(run) for run in split_output(buffer, write_stats.bucket_count)]
            if write_stats.row_count
            else [[]]
        )
        return RayOutput(os.urandom(8).hex(), write_stats.byte_count, self.node, runs), write_stats

    def _put_segments(self, run: Iterable[Segment]) -> list[SegmentObject]:
        try:
            calls = {
                segment.buckets: self.object_owner.put.remote(
                    np.frombuffer(segment.stream, np.uint8)
                )
                for segment in run
            }
            return list(map(SegmentObject, calls, ray.get(list(calls.values())), strict=True))
        except ray.exceptions.ObjectStoreFullError, ray.exceptions.OutOfDiskError:
            hint = "give the nodes more disk space for spilling"
            raise Interrupted("a node's object store and its disk are full", hint=hint) from None
        except ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError:
            os._exit(1)  # Not a task error: exit, so that the scheduler retries the task.
