"""Operators that process one batch at a time."""

from collections.abc import Iterator, Mapping

import numpy as np

from mrql.planner.expressions import Column, Expr, Literal
from mrql.planner.plan import Unnest, Values
from mrql.planner.stages import SampleKeys
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.batch import Batch
from mrql.runtime.columnar.context import Context
from mrql.runtime.columnar.literals import to_array
from mrql.runtime.expressions.evaluator import evaluate
from mrql.runtime.kernels.array_types import Ints


def project_batch(items: Mapping[Column, Expr], batch: Batch, context: Context) -> Batch:
    renamed = {column: expr for column, expr in items.items() if isinstance(expr, Column)}
    computed = {c: evaluate(expr, batch, context) for c, expr in items.items() if c not in renamed}
    return batch.rename(renamed).extend(computed)


def run_values(plan: Values, context: Context) -> Iterator[Batch]:
    if not plan.rows:
        return
    columns = {}
    for column, cells in zip(plan.columns, zip(*plan.rows, strict=True), strict=True):
        constants = [cell.value for cell in cells if isinstance(cell, Literal)]
        if len(constants) == len(cells):
            columns[column] = to_array(constants, column.type)
        else:
            columns[column] = arrays.concat([evaluate(c, Batch({}, 1), context) for c in cells])
    yield Batch(columns, len(plan.rows))


def limit_rows(batches: Iterator[Batch], count: int | None, skip: int = 0) -> Iterator[Batch]:
    if count == 0:
        return
    for batch in batches:
        if skip >= batch.length:
            skip -= batch.length
            continue
        yield (batch := batch.slice(skip, batch.length if count is None else skip + count))
        skip = 0
        if count is not None and not (count := count - batch.length):
            return


def unnest_batch(plan: Unnest, batch: Batch, context: Context) -> Iterator[Batch]:
    lists = {item: arrays.get_list_parts(batch[source]) for item, source in plan.items.items()}
    max_lengths = np.maximum.reduce([np.diff(offsets) for offsets, _ in lists.values()])
    lengths = np.maximum(max_lengths, 1) if plan.outer else max_lengths
    starts = arrays.to_offsets(lengths)
    aligned = {item for item, (offsets, _) in lists.items() if np.array_equal(offsets, starts)}
    row_count, batch_rows = int(starts[-1]), context.settings.batch_rows
    for start in range(0, row_count, batch_rows):
        stop = min(start + batch_rows, row_count)
        first, last = np.searchsorted(starts, [start, stop - 1], "right") - 1
        counts = np.diff(starts[first : last + 2].clip(start, stop))
        rows = np.repeat(np.arange(first, last + 1), counts)
        columns = {item: lists[item][1][start:stop] for item in aligned}
        if plan.ordinality is not None or len(aligned) < len(lists):
            item_indices = np.arange(start, stop) - np.repeat(starts[first : last + 1], counts)
            columns |= {
                c: _take_padded(*lists[c], rows, item_indices) for c in lists if c not in aligned
            }
            if plan.ordinality is not None:
                valid = max_lengths[rows] > 0 if plan.outer else None
                columns[plan.ordinality] = arrays.from_values(item_indices + 1, valid=valid)
        yield batch.take(rows).extend(columns)


def _take_padded(offsets: Ints, items: Array, rows: Ints, item_indices: Ints) -> Array:
    indices = offsets[rows] + item_indices
    valid = indices < offsets[rows + 1]
    return arrays.take(items, indices * valid, valid)


def sample_keys(plan: SampleKeys, batches: Iterator[Batch], context: Context) -> Iterator[Batch]:
    """Sample uniformly: select the `plan.count` rows with the lowest random priorities."""
    columns = plan.source.columns
    samples: list[Batch] = []
    priorities, threshold, row_count = np.zeros(0), 1.0, 0
    for batch in batches:
        row_count += batch.length
        batch_priorities = context.rng.random(batch.length)
        samples.append(batch.filter(batch_priorities < threshold))
        priorities = np.concatenate([priorities, batch_priorities[batch_priorities < threshold]])
        sample = Batch.concat(samples, columns)
        if sample.length > plan.count:
            selected = np.argpartition(priorities, plan.count)[: plan.count]
            sample, priorities = sample.take(selected), priorities[selected]
            threshold = priorities.max()
        samples = [sample]
    for sample in samples:
        weights = np.full(sample.length, row_count / sample.length)
        yield sample.extend({plan.weight: arrays.from_values(weights)})
