"""Run one task: reduce or read, map, combine, partition, and write one file."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from mrql.common.records import record
from mrql.planner.expressions import Column
from mrql.planner.plan import Plan, Split
from mrql.planner.stages import Partitioner, ReadMode
from mrql.runtime.columnar.coalescing import coalesce_batches
from mrql.runtime.columnar.context import Context
from mrql.runtime.operators.pipeline import count_buffering_operators, run_plan
from mrql.runtime.shuffle.file_format import ShuffleWriter, ShuffleWriteStats
from mrql.runtime.shuffle.inputs import BroadcastCache, ShuffleSlice, TaskInputs
from mrql.runtime.tasks.partitioning import make_bucket_function


@record()
class TaskTemplate:
    """The definition that is common to all tasks of a branch."""

    plan: Plan
    columns: tuple[Column, ...]
    partitioner: Partitioner | None


@record()
class Task:
    """`slices` has one entry per `ReadStage` of the template, keyed by (stage, read mode)."""

    split: Split | None
    slices: Mapping[tuple[int, ReadMode], Sequence[ShuffleSlice]]


def run_task(
    template: TaskTemplate, task: Task, context: Context, cache: BroadcastCache, sink: pa.NativeFile
) -> ShuffleWriteStats:
    """The output depends only on `template`, `task`, and the context's settings and seed."""
    memory = context.settings.task_memory
    inputs = TaskInputs(task.split, task.slices, cache, cache_limit=memory // 4)
    operator_memory = memory // max(count_buffering_operators(template.plan), 1)
    context.settings = replace(context.settings, task_memory=operator_memory)

    partitioner = template.partitioner
    batch_rows = context.settings.batch_rows
    writer = ShuffleWriter(
        sink, template.columns, batch_rows, partitioner.bucket_count if partitioner else 0
    )
    compute_buckets = make_bucket_function(partitioner, inputs, context)
    for batch in coalesce_batches(
        run_plan(template.plan, inputs, context), template.columns, batch_rows
    ):
        writer.write(batch, compute_buckets(batch))
    write_stats = writer.close()
    context.counters["rows_out"] += write_stats.row_count
    return write_stats
