"""Execute one task attempt: the request, the replies, and the detection of lost inputs."""

import os
import weakref
import zlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa

from mrql.common.errors import Error
from mrql.common.records import record
from mrql.planner import stages
from mrql.planner.settings import Settings, format_size
from mrql.runtime.columnar.context import Context
from mrql.runtime.filesystem.memory_map import page_tracker
from mrql.runtime.shuffle.file_format import ShuffleWriteStats
from mrql.runtime.shuffle.inputs import BroadcastCache, LostOutput, ShuffleSlice
from mrql.runtime.shuffle.store import OutputHandle, OutputStore
from mrql.runtime.sources.protocols import Replan
from mrql.runtime.tasks.assignment import TaskAssignment
from mrql.runtime.tasks.errors import convert_exception
from mrql.runtime.tasks.task import Task, TaskTemplate, run_task

_MIN_MAPPED_BYTES = 16 << 20


class TaskRequest(NamedTuple):
    task_index: int
    assignment: TaskAssignment
    output_name: str
    store: OutputStore


class TaskSuccess(NamedTuple):
    output: OutputHandle
    write_stats: ShuffleWriteStats
    checksum: int | None  # Only where attempts may differ: Python UDFs and key samples.
    scan_diagnostics: Sequence[object]
    counters: dict[str, int]


class TaskFailure(NamedTuple):
    error: Error | Replan
    scan_diagnostics: Sequence[object] = ()


class InputsLost(NamedTuple):
    """The missing or corrupt inputs, each as (stage number, task index, output handle)."""

    inputs: Sequence[tuple[int, int, OutputHandle]]


class QueryCache(BroadcastCache):
    """Unpickles to one instance per `_id` and process, alive while a `BranchWork` refers to it."""

    def __init__(self) -> None:
        super().__init__()
        self._id = os.urandom(8)
        self.memory_maps: dict[object, pa.Buffer] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return (QueryCache._get_or_create, (self._id,))

    @staticmethod
    def _get_or_create(cache_id: bytes) -> QueryCache:
        return _caches.setdefault(cache_id, QueryCache())


_caches: weakref.WeakValueDictionary[bytes, QueryCache] = weakref.WeakValueDictionary()


@record(eq=False)
class BranchWork:
    """`inputs` maps each input stage to its task outputs, with None for an empty output."""

    template: TaskTemplate
    inputs: Mapping[int, Sequence[OutputHandle | None]]
    reads: frozenset[tuple[int, stages.ReadMode]]
    splittable_read: stages.ReadStage | None
    settings: Settings
    seed: tuple[int, ...]
    needs_checksum: bool
    cache: QueryCache
    discarded_stages: Sequence[int]  # Recently discarded; their cache entries are evicted.

    def run(self, request: TaskRequest) -> TaskSuccess | TaskFailure | InputsLost:
        page_tracker.max_resident_bytes = max(self.settings.task_memory // 2, _MIN_MAPPED_BYTES)
        for stage in self.discarded_stages:
            self.cache.evict_stage(stage)
        seed = (*self.seed, request.task_index)
        context = Context(
            self.settings,
            seed,
            request.store.scratch_directory,
            request.task_index,
            memory_maps=self.cache.memory_maps,
        )
        unreadable = None
        reply: TaskSuccess | TaskFailure
        try:
            reply = self._run_attempt(request, context)
        except LostOutput as loss:
            reply, unreadable = (
                TaskFailure(Error("an intermediate file is unreadable")),
                loss.output,
            )
        except Replan as replan:
            reply = TaskFailure(replan, context.scan_diagnostics)
        except Exception as exception:
            reply = TaskFailure(
                convert_exception(exception, context.current_input), context.scan_diagnostics
            )
        # A file that is corrupted during the read can cause any error, or wrong rows.
        lost = [
            (stage, index, output)
            for stage, mode in self.reads
            for index, output in self._select_inputs(stage, mode, request.assignment)
            if output == unreadable or not output.is_intact()
        ]
        if lost and isinstance(reply, TaskSuccess):
            reply.output.discard()
        return InputsLost(lost) if lost else reply

    def _run_attempt(self, request: TaskRequest, context: Context) -> TaskSuccess:
        slices = {read: self._get_slices(read, request.assignment) for read in self.reads}
        task = Task(request.assignment.split, slices)
        output, write_stats = request.store.put(
            request.output_name,
            lambda sink: run_task(self.template, task, context, self.cache, sink),
        )
        if write_stats.byte_count > self.settings.memory * max(write_stats.row_count, 1):
            output.discard()
            budget = format_size(self.settings.memory)
            raise Error(f"one row is larger than the whole memory budget, {budget}")
        checksum = _compute_checksum(output) if self.needs_checksum else None
        return TaskSuccess(
            output, write_stats, checksum, context.scan_diagnostics, dict(context.counters)
        )

    def _select_inputs(
        self, stage: int, mode: stages.ReadMode, assignment: TaskAssignment
    ) -> list[tuple[int, OutputHandle]]:
        outputs = self.inputs[stage]
        slice_range = assignment.outputs if mode == "slice" else None
        indices = range(len(outputs)) if slice_range is None else slice_range
        return [(index, output) for index in indices if (output := outputs[index]) is not None]

    def _get_slices(
        self, read: tuple[int, stages.ReadMode], assignment: TaskAssignment
    ) -> list[ShuffleSlice]:
        buckets = assignment.buckets if read[1] == "buckets" else None
        slices = [
            ShuffleSlice(output, buckets) for _, output in self._select_inputs(*read, assignment)
        ]
        is_split = self.splittable_read is not None and read == (
            self.splittable_read.stage,
            "buckets",
        )
        if assignment.part_count > 1 and (is_split or read[1] == "slice"):
            return _select_part(slices, assignment.part_index, assignment.part_count)
        return slices


def _compute_checksum(output: OutputHandle) -> int | None:
    try:
        return zlib.crc32(output.open())
    except LostOutput:  # Its readers will detect the loss and trigger recomputation.
        return None


def _select_part(
    slices: Sequence[ShuffleSlice], part_index: int, part_count: int
) -> list[ShuffleSlice]:
    """Split the rows of `slices` into `part_count` equal ranges and return range `part_index`."""
    row_counts = [
        sum(record.num_rows for record in shuffle_slice.read_batches()) for shuffle_slice in slices
    ]
    start, stop = (sum(row_counts) * end // part_count for end in (part_index, part_index + 1))
    selected = []
    for shuffle_slice, row_count in zip(slices, row_counts, strict=True):
        if rows := range(max(start, 0), min(stop, row_count)):
            selected.append(shuffle_slice._replace(rows=rows))
        start, stop = start - row_count, stop - row_count
    return selected
