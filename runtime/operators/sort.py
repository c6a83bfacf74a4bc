"""External merge sort, top-N and top-N per key."""

import bisect
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from mrql.planner.expressions import Column
from mrql.planner.plan import Sort, SortKey, TopPerKey
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.batch import Batch
from mrql.runtime.columnar.context import Context
from mrql.runtime.kernels import sorting
from mrql.runtime.kernels.array_types import Mask
from mrql.runtime.keys.encoding import (
    Direction,
    as_int64,
    encode_keys,
    encode_sortable_bytes,
    find_run_starts,
)
from mrql.runtime.keys.hash_table import KeyTable
from mrql.runtime.keys.sorting import argsort_rows, find_top_rows
from mrql.runtime.operators.spill import SpillFile, buffer_batches
from mrql.runtime.operators.streaming import limit_rows

_FAN_IN = 16
_ROW_OVERHEAD_BYTES = 16  # Sort memory per row, excluding its values.
# The largest `plan.count` for which prefiltering is faster than sorting all rows.
_MAX_PREFILTER_COUNT = 32
_MAX_KEY = np.iinfo(np.int64).max


def get_sort_keys(batch: Batch, order: Sequence[SortKey]) -> tuple[list[Array], list[Direction]]:
    return [batch[key.column] for key in order], [key[1:] for key in order]


def run_sort(plan: Sort, batches: Iterator[Batch], context: Context) -> Iterator[Batch]:
    if plan.limit is None or plan.limit > context.settings.batch_rows:
        ordered = sort_batches(batches, plan.columns, plan.order, context)
        yield from limit_rows(ordered, plan.limit)
        return
    top: list[Batch] = []
    for batch in batches:
        top.append(batch.take(find_top_rows(*get_sort_keys(batch, plan.order), plan.limit)))
        if len(top) > 1:
            merged = Batch.concat(top, plan.columns)
            top = [merged.take(find_top_rows(*get_sort_keys(merged, plan.order), plan.limit))]
    yield from top


def sort_batches(
    batches: Iterable[Batch], columns: Sequence[Column], order: Sequence[SortKey], context: Context
) -> Iterator[Batch]:
    """Sort stably. Input that exceeds the memory limit is spilled as sorted runs and merged."""
    source = iter(batches)
    if not order:
        yield from source
        return
    columns = tuple(dict.fromkeys([*columns, *(key.column for key in order)]))
    # A run is in memory twice while its batches are concatenated.
    max_bytes = context.settings.task_memory // 2
    runs: list[SpillFile] = []
    is_exhausted = False
    while not is_exhausted:
        buffered, is_exhausted = buffer_batches(source, columns, max_bytes, _ROW_OVERHEAD_BYTES)
        run = Batch.concat(buffered, columns)
        buffered.clear()
        max_block_rows = run.length * max_bytes // (2 * _FAN_IN * max(run.compute_nbytes(), 1))
        run = _sort_batch(run, order)
        if is_exhausted and not runs:
            yield from run.iter_slices(context.settings.batch_rows)
            return
        block_rows = min(max(max_block_rows, 16), context.settings.batch_rows)
        runs.append(SpillFile.from_batches(run.iter_slices(block_rows), columns, context))
        runs[-1].finish()
        del run
    while len(runs) > _FAN_IN:
        groups = [runs[start : start + _FAN_IN] for start in range(0, len(runs), _FAN_IN)]
        runs = [
            SpillFile.from_batches(_merge_runs(group, columns, order), columns, context)
            for group in groups
        ]
    yield from _merge_runs(runs, columns, order)


def _sort_batch(batch: Batch, order: Sequence[SortKey]) -> Batch:
    return batch.take(argsort_rows(*get_sort_keys(batch, order)))


class _Cursor:
    """The rows of a run that are in memory and not yet merged."""

    def __init__(self, run: SpillFile, order: Sequence[SortKey]) -> None:
        self._blocks = run.read()
        self._order = order
        self.block = Batch({}, 0)
        self.keys: Array = None

    def load_block(self) -> bool:
        if not self.block.length and (block := next(self._blocks, None)):
            self.block, self.keys = block, encode_sortable_bytes(*get_sort_keys(block, self._order))
        return self.block.length > 0

    def take_until(self, bound: bytes, inclusive: bool) -> Batch:
        search = bisect.bisect_right if inclusive else bisect.bisect_left
        row_count = search(self.keys, bound, key=lambda key: key.as_py())
        prefix, self.block = (
            self.block.slice(0, row_count),
            self.block.slice(row_count, self.block.length),
        )
        self.keys = self.keys[row_count:]
        return prefix


def _merge_runs(
    runs: Sequence[SpillFile], columns: Sequence[Column], order: Sequence[SortKey]
) -> Iterator[Batch]:
    """Repeatedly sort the rows up to the smallest last key of the loaded blocks.

    No unread row can precede that key.
    """
    cursors = [_Cursor(run, order) for run in runs]
    while cursors := [cursor for cursor in cursors if cursor.load_block()]:
        bound, bound_index = min((c.keys[-1].as_py(), index) for index, c in enumerate(cursors))
        # For stability, later runs defer rows equal to `bound`: run `bound_index` may have more.
        parts = [c.take_until(bound, index <= bound_index) for index, c in enumerate(cursors)]
        yield _sort_batch(Batch.concat([part for part in parts if part.length], columns), order)


def run_top_per_key(plan: TopPerKey, batches: Iterator[Batch], context: Context) -> Iterator[Batch]:
    if not plan.count:
        return
    if plan.keys and plan.order and plan.count <= _MAX_PREFILTER_COUNT:
        batches = _prefilter_top_rows(plan, batches, context)
    order = (*map(SortKey, plan.keys), *plan.order)
    last_row, preceding_count = None, 0
    for batch in sort_batches(batches, plan.columns, order, context):
        indices = np.arange(batch.length)
        starts = find_key_starts(batch, last_row, plan.keys)
        ranks = indices - np.maximum.accumulate(np.where(starts, indices, -preceding_count))
        last_row, preceding_count = batch.slice(batch.length - 1, batch.length), int(ranks[-1]) + 1
        yield batch.filter(ranks < plan.count)


def find_key_starts(batch: Batch, last_row: Batch | None, keys: Sequence[Column]) -> Mask:
    """Return the mask of rows whose `keys` differ from the previous row's.

    The first row is compared with `last_row`.
    """
    if not keys:
        return np.zeros(batch.length, np.bool_)
    starts = find_run_starts([batch[key] for key in keys])
    if last_row is not None:
        boundary = Batch.concat([last_row, batch.slice(0, 1)], keys)
        starts[0] = find_run_starts([boundary[key] for key in keys])[1]
    return starts


def _prefilter_top_rows(
    plan: TopPerKey, batches: Iterator[Batch], context: Context
) -> Iterator[Batch]:
    """Drop rows that `plan.count` earlier rows of their key precede on the first sort key alone."""
    first_key = plan.order[0]
    table, top_keys = KeyTable(), np.zeros(0, np.int64)
    for batch in batches:
        nulls, *values = encode_keys(*get_sort_keys(batch, [first_key]))
        numbers = values[0].numbers if values and not first_key.column.type.is_nested else None
        if numbers is None:
            yield batch
            continue
        encoded = as_int64(numbers) ^ values[0].xor_mask
        if nulls.numbers is not None:
            encoded[nulls.numbers != 0] = ~_MAX_KEY if first_key.nulls_first else _MAX_KEY
        if table.nbytes + top_keys.nbytes > context.settings.task_memory // 4:
            table, top_keys = KeyTable(), top_keys[:0]
        ids = table.insert([batch[key] for key in plan.keys], store_keys=False)
        if (missing_count := table.count * plan.count - len(top_keys)) > 0:
            top_keys = np.concatenate(
                [top_keys, np.full(max(missing_count, len(top_keys)), _MAX_KEY)]
            )
        mask = np.empty(batch.length, np.bool_)
        sorting.filter_top_k(ids, encoded, plan.count, top_keys, mask)
        yield batch.filter(mask)
