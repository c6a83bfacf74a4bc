"""Concatenation of consecutive small batches, whose processing is mostly per-batch overhead."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from mrql.planner.expressions import Column
from mrql.planner.settings import MB
from mrql.runtime.columnar.batch import Batch

TARGET_BYTES = 4 * MB


def coalesce[T](
    batches: Iterable[T],
    *,
    count_rows: Callable[[T], int],
    count_bytes: Callable[[T], int],
    concatenate: Callable[[Sequence[T]], T],
    min_rows: int,
    target_rows: int,
) -> Iterator[T]:
    """Yield the rows of `batches` in order, in fewer batches, none of which is empty.

    Batches of fewer than `min_rows` rows are buffered until they total `target_rows` or
    `TARGET_BYTES`. A longer batch flushes the buffer, and is concatenated with it only if it has
    fewer than `target_rows` rows. Otherwise, or if the buffer is empty, it is yielded unchanged
    and is not passed to `count_bytes`, so its lazy columns stay unevaluated.
    """
    pending: list[T] = []
    pending_rows = pending_bytes = 0

    def flush_pending() -> T:
        nonlocal pending, pending_rows, pending_bytes
        group, pending, pending_rows, pending_bytes = pending, [], 0, 0
        return group[0] if len(group) == 1 else concatenate(group)

    for batch in batches:
        if not (row_count := count_rows(batch)):
            continue
        if row_count >= min_rows:
            if pending and row_count >= target_rows:
                yield flush_pending()
            pending.append(batch)
            yield flush_pending()
            continue
        pending.append(batch)
        pending_rows += row_count
        pending_bytes += count_bytes(batch)
        if pending_rows >= target_rows or pending_bytes >= TARGET_BYTES:
            yield flush_pending()
    if pending:
        yield flush_pending()


def coalesce_batches(
    batches: Iterable[Batch], columns: Sequence[Column], batch_rows: int
) -> Iterator[Batch]:
    """Coalesce the batches of fewer than `batch_rows // 8` rows, which retain only `columns`."""
    min_rows = batch_rows // 8
    return coalesce(
        (batch if batch.length >= min_rows else batch.select(columns) for batch in batches),
        count_rows=lambda batch: batch.length,
        count_bytes=Batch.compute_nbytes,
        concatenate=lambda group: Batch.concat(group, columns),
        min_rows=min_rows,
        target_rows=min_rows,
    )
