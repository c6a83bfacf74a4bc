"""The operator that writes one task's output files for COPY."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from operator import itemgetter
from typing import cast

import numpy as np

from mrql.planner import types
from mrql.planner.expressions import Column
from mrql.planner.plan import SortKey, Write
from mrql.runtime.casts import cast_array
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.batch import Batch
from mrql.runtime.columnar.context import Context
from mrql.runtime.columnar.literals import to_array
from mrql.runtime.keys.encoding import find_run_starts
from mrql.runtime.operators.sort import sort_batches
from mrql.runtime.sinks.targets import CopyTarget, StagedFile
from mrql.runtime.sources.hive_partitioning import format_partition_directory


def write_rows(plan: Write, batches: Iterable[Batch], context: Context) -> Iterator[Batch]:
    """Stage one file, or one per partition, and yield a row that describes each file."""
    output = cast(CopyTarget, plan.target)
    columns = plan.source.columns
    stored_columns = columns
    if len(columns) > len(output.writer.fields):
        stored_columns = tuple(
            c for index, c in enumerate(columns) if index not in output.partition_by
        )
    if output.partition_by:
        runs = groupby(_split_partitions(batches, columns, output, context), itemgetter(0))
        files = [
            _stage_file(output, name, map(itemgetter(1), run), stored_columns, context)
            for name, run in runs
        ]
    else:
        files = [_stage_file(output, "", batches, stored_columns, context)]
    if files:
        result_columns = zip(plan.outputs, zip(*files, strict=True), strict=True)
        yield Batch({c: to_array(values, c.type) for c, values in result_columns}, len(files))


def _stage_file(
    output: CopyTarget,
    partition: str,
    batches: Iterable[Batch],
    columns: Sequence[Column],
    context: Context,
) -> StagedFile:
    row_count = 0

    def iter_arrays() -> Iterator[list[Array]]:
        nonlocal row_count
        for batch in batches:
            row_count += batch.length
            if batch.length:
                yield [batch[column] for column in columns]

    name = output.stage_file(iter_arrays(), context.settings, context.task_index)
    return StagedFile(name, partition, context.task_index, row_count)


def _split_partitions(
    batches: Iterable[Batch], columns: tuple[Column, ...], output: CopyTarget, context: Context
) -> Iterator[tuple[str, Batch]]:
    """Yield (partition directory, rows), sorted by partition so only one file is open at a time."""
    keys = [columns[position] for position in output.partition_by]
    names = [field.name for field in output.partition_by.values()]
    for batch in sort_batches(batches, columns, tuple(map(SortKey, keys)), context):
        starts = np.flatnonzero(find_run_starts([batch[key] for key in keys]))
        values = [
            cast_array(arrays.take(batch[key], starts), key.type, types.VARCHAR, context.settings)
            for key in keys
        ]
        formatted = zip(*(column.to_pylist() for column in values), strict=True)
        for row, bounds in zip(formatted, pairwise([*starts.tolist(), batch.length]), strict=True):
            directory = "".join(
                f"{format_partition_directory(*pair)}/" for pair in zip(names, row, strict=True)
            )
            yield directory, batch.slice(*bounds)
