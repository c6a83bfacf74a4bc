"""Divide a branch among tasks, based on the measured sizes of its inputs."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mrql.planner.plan import Split
from mrql.planner.settings import MB, Settings
from mrql.planner.stages import Branch, find_stage_reads
from mrql.runtime.kernels.array_types import Ints

_MAX_TASK_BYTES = 32 * MB  # Above this, a reducer's hash tables exceed the CPU cache.
_MIN_TASK_BYTES = MB // 4
_EXPANSION_FACTOR = 3  # Size of rows in a hash table or a sort, relative to a file.
_UDF_TASKS_PER_WORKER = 4
_SKEW_FACTOR = 1.5
_ROUNDING_THRESHOLD = 4


class TaskAssignment(NamedTuple):
    """One task's input. It reads part `part_index` of `part_count` of a sliced or split input."""

    label: str
    byte_count: int
    split: Split | None = None
    buckets: range | None = None
    outputs: range | None = None
    part_index: int = 0
    part_count: int = 1


class StageOutputStats(NamedTuple):
    """The output sizes of a completed stage: `output_bytes` by task, `bucket_bytes` by bucket."""

    row_count: int
    output_bytes: Sequence[int]
    bucket_bytes: Ints | None


def create_assignments(
    branch: Branch, input_stats: Mapping[int, StageOutputStats], settings: Settings
) -> list[TaskAssignment]:
    if branch.source is not None:
        return [TaskAssignment(split.label, split.byte_count, split) for split in branch.splits]
    stage_reads = find_stage_reads(branch.plan)
    if bucket_stages := [read.stage for read in stage_reads if read.mode == "buckets"]:
        return list(_assign_buckets(branch, bucket_stages, input_stats, settings))
    if slice_stages := [read.stage for read in stage_reads if read.mode == "slice"]:
        return list(_assign_slices(branch, slice_stages[0], input_stats[slice_stages[0]], settings))
    numbers = sorted({read.stage for read in stage_reads})
    label = f"stage {', '.join(map(str, numbers))}" if numbers else "constant rows"
    return [TaskAssignment(label, sum(sum(input_stats[number].output_bytes) for number in numbers))]


def _choose_task_count(byte_count: int, row_count: int, branch: Branch, settings: Settings) -> int:
    """Choose enough tasks to fit `task_memory` and use every worker, or 1 for a small input."""
    workers = settings.workers
    min_count = math.ceil(
        byte_count
        / min(_MAX_TASK_BYTES, max(settings.task_memory // _EXPANSION_FACTOR, _MIN_TASK_BYTES))
    )
    if settings.split_size is not None and min_count <= workers:
        min_count = max(min_count, min(math.ceil(byte_count / settings.split_size), 2 * workers))
    if workers > 1 and branch.has_python_udf:
        return max(min_count, min(row_count, _UDF_TASKS_PER_WORKER * workers), 1)
    if byte_count <= settings.inline_size:
        return max(min_count, 1)
    return max(
        min_count, min(math.ceil(min_count / workers) * workers, byte_count // _MIN_TASK_BYTES)
    )


def _assign_buckets(
    branch: Branch,
    stages: Sequence[int],
    input_stats: Mapping[int, StageOutputStats],
    settings: Settings,
) -> Iterator[TaskAssignment]:
    sizes = np.sum([np.asarray(input_stats[stage].bucket_bytes) for stage in stages], axis=0)
    if branch.one_task_per_bucket:
        yield from (
            _make_bucket_assignment(range(bucket, bucket + 1), sizes)
            for bucket in range(len(sizes))
        )
        return
    total_bytes, row_count = int(sizes.sum()), sum(input_stats[stage].row_count for stage in stages)
    task_count = settings.reducers or _choose_task_count(total_bytes, row_count, branch, settings)
    if (
        settings.reducers is None
        and 0 < (buckets_per_task := len(sizes) // task_count) < _ROUNDING_THRESHOLD
    ):
        # With so few buckets per task, one extra bucket would make a task much larger.
        task_count = math.ceil(len(sizes) / buckets_per_task)
    part_counts = np.ones_like(sizes)
    if (
        task_count > 1
        and branch.splittable_read is not None
        and stages.count(branch.splittable_read.stage) == 1
    ):
        splittable_sizes = np.asarray(input_stats[branch.splittable_read.stage].bucket_bytes)
        # Every part reads the entire bucket of the other inputs, so no part should be smaller.
        target_sizes = np.maximum(
            sizes - splittable_sizes, max(total_bytes / task_count / 2, total_bytes / len(sizes), 1)
        )
        part_counts = np.where(
            splittable_sizes > _SKEW_FACTOR * target_sizes,
            np.ceil(splittable_sizes / target_sizes),
            1,
        ).astype(np.int64)
    for buckets in _split_evenly(sizes.tolist(), task_count, isolated=(part_counts > 1).tolist()):
        part_count = int(part_counts[buckets.start])
        yield from (
            _make_bucket_assignment(buckets, sizes, part_index, part_count)
            for part_index in range(part_count)
        )


def _make_bucket_assignment(
    buckets: range, sizes: Ints, part_index: int = 0, part_count: int = 1
) -> TaskAssignment:
    label = f"bucket {buckets[0]}" if len(buckets) == 1 else f"buckets {buckets[0]}-{buckets[-1]}"
    byte_count = int(sizes[buckets.start : buckets.stop].sum()) // part_count
    return TaskAssignment(
        label + _format_part(part_index, part_count),
        byte_count,
        buckets=buckets,
        part_index=part_index,
        part_count=part_count,
    )


def _assign_slices(
    branch: Branch, stage: int, stats: StageOutputStats, settings: Settings
) -> Iterator[TaskAssignment]:
    sizes = stats.output_bytes
    total_bytes = max(sum(sizes), 1)
    # Slices are streamed, and larger slices make the combiner more effective.
    task_count = _choose_task_count(total_bytes // 2, stats.row_count, branch, settings)
    part_counts = [max(round(size * task_count / total_bytes), 1) for size in sizes]
    for outputs in _split_evenly(
        sizes, task_count, isolated=[part_count > 1 for part_count in part_counts]
    ):
        part_count = part_counts[outputs.start] if outputs else 1
        size = sum(sizes[outputs.start : outputs.stop]) // part_count
        for part_index in range(part_count):
            label = f"stage {stage}{_format_part(part_index, part_count)}"
            yield TaskAssignment(
                label, size, outputs=outputs, part_index=part_index, part_count=part_count
            )


def _format_part(part_index: int, part_count: int) -> str:
    return f", part {part_index + 1} of {part_count}" if part_count > 1 else ""


def _split_evenly(
    sizes: Sequence[int], range_count: int, isolated: Sequence[bool]
) -> Iterator[range]:
    """Partition the indices of `sizes` into about `range_count` ranges of similar total size.

    Each index that is true in `isolated` gets a single-element range.
    """
    weights = [
        0 if is_isolated else weight for weight, is_isolated in zip(sizes, isolated, strict=True)
    ]
    remaining = sum(weights)
    range_count = math.ceil(range_count * remaining / max(sum(sizes), 1))
    start = range_weight = 0
    for index, weight in enumerate(weights):
        is_full = (
            range_weight > 0
            and weight > 0
            and range_count > 1
            and range_weight + weight / 2 > remaining / range_count
        )
        if index > start and (is_full or isolated[index] or isolated[index - 1]):
            yield range(start, index)
            start, range_count, remaining, range_weight = (
                index,
                range_count - is_full,
                remaining - range_weight,
                0,
            )
        range_weight += weight
    yield range(start, len(sizes))
