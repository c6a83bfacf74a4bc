"""The window operator: sort the rows, then evaluate many complete partitions at a time."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from mrql.planner.expressions import Column
from mrql.planner.plan import SortKey, Window, WindowCall
from mrql.runtime.aggregates.accumulator import Accumulator, CallScope
from mrql.runtime.aggregates.registry import get_window_definition
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.batch import Batch
from mrql.runtime.columnar.context import Context
from mrql.runtime.keys.hash_table import KeyTable
from mrql.runtime.operators.sort import find_key_starts, sort_batches
from mrql.runtime.operators.spill import SpillFile, buffer_batches
from mrql.runtime.windows.blocks import Blocks
from mrql.runtime.windows.frames import FrameAggregate
from mrql.runtime.windows.functions import CandidateRows
from mrql.runtime.windows.positions import STARTS_PARTITION, STARTS_PEERS, Partitions, Positions

_ID_BYTES = 8


def run_window(plan: Window, batches: Iterator[Batch], context: Context) -> Iterator[Batch]:
    if not plan.order and all(map(_is_partition_aggregate, plan.calls.values())):
        buffered, is_exhausted = buffer_batches(
            batches, plan.source.columns, context.settings.task_memory // 4, _ID_BYTES
        )
        if is_exhausted:
            return _run_hashed(plan, buffered, context)
        batches = itertools.chain(_drain_batches(buffered), batches)
    return _run_sorted(plan, batches, context)


def _is_partition_aggregate(call: WindowCall) -> bool:
    """Whether `call` aggregates the entire partition, assuming that there is no ORDER BY."""
    return call.frame.is_entire_partition and get_window_definition(call.function) is None


def _drain_batches(batches: list[Batch]) -> Iterator[Batch]:
    batches.reverse()
    while batches:
        yield batches.pop()


def _run_hashed(plan: Window, batches: list[Batch], context: Context) -> Iterator[Batch]:
    """Aggregate by hashing, without sorting, and join each row with its group's results."""
    table, group_count, batch_ids = KeyTable(), 0, []
    accumulators = {
        column: Accumulator(call.function, context) for column, call in plan.calls.items()
    }
    for batch in batches:
        keys = [batch[key] for key in plan.keys]
        ids = table.insert(keys, store_keys=False) if keys else np.zeros(batch.length, np.int64)
        group_count = max(table.count, 1)
        batch_ids.append(ids)
        for accumulator in accumulators.values():
            accumulator.update(batch, ids, group_count)
    results = Batch(
        {column: accumulator.finish(group_count) for column, accumulator in accumulators.items()},
        group_count,
    )
    for batch, ids in zip(batches, batch_ids, strict=True):
        yield batch.merge_columns(results.take(ids))


def _run_sorted(plan: Window, batches: Iterator[Batch], context: Context) -> Iterator[Batch]:
    order = (*map(SortKey, plan.keys), *plan.order)
    flagged = _add_start_flags(plan, sort_batches(batches, plan.source.columns, order, context))
    if not plan.keys and all(map(_is_row_number, plan.calls.values())):
        yield from _add_row_numbers(plan, flagged)
        return
    columns = (*plan.source.columns, STARTS_PARTITION, STARTS_PEERS)
    for blocks in _iter_complete_partitions(flagged, columns, context):
        partitions = Partitions(blocks, plan.order, context)
        functions = {
            column: _bind_function(call, partitions) for column, call in plan.calls.items()
        }
        for index in range(blocks.count):
            positions, results = Positions(partitions, index), {}
            for column, compute in functions.items():
                with CallScope(plan.calls[column].function):
                    results[column] = compute(positions)
            yield positions.batch.select(plan.source.columns).extend(results)


def _bind_function(call: WindowCall, partitions: Partitions) -> Callable[[Positions], Array]:
    if (definition := get_window_definition(call.function)) is None:
        return FrameAggregate(call, partitions).compute_block
    return partial(definition.run, CandidateRows(call, partitions))


def _is_row_number(call: WindowCall) -> bool:
    return call.function.name == "row_number" and call.function.udf is None


def _add_row_numbers(plan: Window, batches: Iterator[Batch]) -> Iterator[Batch]:
    """Number a single partition without buffering, so a downstream LIMIT can stop the input."""
    row_count = 0
    for batch in batches:
        numbers = arrays.from_values(
            np.arange(row_count + 1, (row_count := row_count + batch.length) + 1)
        )
        yield batch.extend(dict.fromkeys(plan.calls, numbers))


def _add_start_flags(plan: Window, batches: Iterator[Batch]) -> Iterator[Batch]:
    """Add the columns that flag the first row of each partition and each peer group."""
    last_row = None
    for batch in batches:
        if not batch.length:
            continue
        partitions = find_key_starts(batch, last_row, plan.keys)
        partitions[0] |= last_row is None
        peers = partitions | find_key_starts(batch, last_row, [key.column for key in plan.order])
        last_row = batch.slice(batch.length - 1, batch.length)
        flags = {STARTS_PARTITION: partitions, STARTS_PEERS: peers}
        yield batch.extend({column: arrays.from_values(mask) for column, mask in flags.items()})


def _iter_complete_partitions(
    batches: Iterator[Batch], columns: Sequence[Column], context: Context
) -> Iterator[Blocks]:
    """Split each batch at the start of its last partition: the earlier partitions are complete."""
    buffer = _PartitionBuffer(columns, context)
    for batch in batches:
        starts = np.flatnonzero(arrays.get_values(batch[STARTS_PARTITION]))
        last_start = int(starts[-1]) if len(starts) else 0
        buffer.add(batch.slice(0, last_start))
        if len(starts) and buffer.length:
            yield buffer.to_blocks()
            buffer = _PartitionBuffer(columns, context)
        buffer.add(batch.slice(last_start, batch.length))
    if buffer.length:
        yield buffer.to_blocks()


class _PartitionBuffer:
    """Buffers rows in memory, and spills them once they exceed a quarter of `task_memory`."""

    def __init__(self, columns: Sequence[Column], context: Context) -> None:
        self._columns, self._context = columns, context
        self._batches: list[Batch] = []
        self._spill: SpillFile | None = None
        self.length = self._buffered_bytes = 0

    def add(self, batch: Batch) -> None:
        if not batch.length:
            return
        self._batches.append(batch)
        self.length += batch.length
        self._buffered_bytes += batch.compute_nbytes()
        # The upstream sort uses up to half of `task_memory`.
        if self._buffered_bytes > self._context.settings.task_memory // 4:
            self._spill = self._spill or SpillFile(self._columns, self._context)
            for buffered in self._batches:
                self._spill.write(buffered)
            self._batches.clear()

    def to_blocks(self) -> Blocks:
        if self._spill is not None:
            return Blocks(list(self._spill.read()))
        if self.length <= 2 * self._context.settings.batch_rows:
            return Blocks([Batch.concat(self._batches, self._columns)])
        return Blocks(self._batches)
