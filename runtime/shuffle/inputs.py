"""The inputs of a task: its split, and slices of the outputs of earlier tasks."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from mrql.common.records import record
from mrql.planner.stages import ReadMode, ReadStage
from mrql.runtime.columnar.batch import Batch
from mrql.runtime.columnar.coalescing import coalesce_batches
from mrql.runtime.columnar.context import Context
from mrql.runtime.shuffle.file_format import slice_record_batches, to_batches


class ReadableOutput(Protocol):
    """A task's output in any store. Picklable."""

    def read_batches(self, buckets: range | None) -> Iterator[pa.RecordBatch]:
        """Read `buckets`, or all if None. Raises `LostOutput` if data is missing or damaged."""


class LostOutput(Exception):
    """An earlier task's output is missing or damaged, and must be recomputed."""

    def __init__(self, output: ReadableOutput) -> None:
        super().__init__(output)
        self.output = output


class ShuffleSlice(NamedTuple):
    """A range of an output's `buckets`, and a range of `rows` within them. None selects all."""

    output: ReadableOutput
    buckets: range | None = None
    rows: range | None = None

    def read_batches(self) -> Iterator[pa.RecordBatch]:
        record_batches = self.output.read_batches(self.buckets)
        try:
            yield from slice_record_batches(record_batches, self.rows)
        except MemoryError:
            raise
        except (pa.ArrowException, OSError) as error:
            raise LostOutput(self.output) from error


class Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


class BroadcastCache:
    """A per-process cache of values, such as join tables, built from a query's broadcast stages."""

    def __init__(self) -> None:
        self._entries: dict[tuple[int, Hashable], Any] = {}

    def get_or_build[S: Sized | None](
        self, stage: int, cache_key: Hashable, max_bytes: int, build: Callable[[], S]
    ) -> S:
        """On a miss, evict least recently used entries down to `max_bytes`, then call `build`."""
        key = (stage, cache_key)
        if key in self._entries:
            value: S = self._entries.pop(key)
        else:
            while sum(entry.nbytes for entry in self._entries.values()) > max_bytes:
                del self._entries[next(iter(self._entries))]
            value = build()
        if value is not None:
            self._entries[key] = value
        return value

    def evict_stage(self, stage: int) -> None:
        self._entries = {key: value for key, value in self._entries.items() if key[0] != stage}


@record()
class TaskInputs:
    split: Any
    slices: Mapping[tuple[int, ReadMode], Sequence[ShuffleSlice]]
    cache: BroadcastCache
    cache_limit: int

    def read(self, read: ReadStage, context: Context) -> Iterator[Batch]:
        slices = self.slices[read.stage, read.mode]
        record_batches = (
            record_batch
            for shuffle_slice in slices
            for record_batch in shuffle_slice.read_batches()
        )
        batches = to_batches(record_batches, read.items)
        return coalesce_batches(batches, read.columns, context.settings.batch_rows)

    def get_or_build[S: Sized | None](
        self, read: ReadStage, cache_key: Hashable, build: Callable[[], S]
    ) -> S:
        """Return `build()`, cached per process if every task gets the same rows from `read`."""
        if read.mode != "all":
            return build()
        return self.cache.get_or_build(
            read.stage, (cache_key, *read.items.items()), self.cache_limit, build
        )
