"""Python table functions: mappers and reducers that yield rows."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import GeneratorType
from typing import Any, NamedTuple, cast

import numpy as np

from mrql.planner.plan import MapRows, ReduceRows, RowsCall, SortKey
from mrql.runtime.aggregates.accumulator import CallScope, evaluate_argument
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.batch import Batch
from mrql.runtime.columnar.context import Context
from mrql.runtime.kernels.array_types import Ints
from mrql.runtime.operators.sort import find_key_starts, sort_batches
from mrql.runtime.udf.annotations import AnnotatedType
from mrql.runtime.udf.conversion import InvalidResultError, build_records, from_python, to_python
from mrql.runtime.udf.definition import UdfBody, UserDefinedFunction
from mrql.runtime.udf.scalars import PYTHON_BATCH_ROWS, to_python_arguments, zip_arguments

# Sentinel for an input row of an outer join for which the mapper yields nothing.
_NO_ROW = object()


def map_rows(plan: MapRows, batches: Iterator[Batch], context: Context) -> Iterator[Batch]:
    udf = cast(UserDefinedFunction, plan.call.udf)
    for batch in batches:
        for input_slice in batch.iter_slices(PYTHON_BATCH_ROWS):
            with CallScope(plan.call), udf.translate_errors(context):
                function, parameters, *_ = udf.body
                columns = [
                    evaluate_argument(argument, input_slice) for argument in plan.call.arguments
                ]
                rows, values = to_python_arguments(columns, parameters, input_slice.length)
            calls = zip_arguments(values, len(rows))
            results: Iterator[Any] = (function(*arguments) for arguments in calls)
            if plan.outer:
                results = _pad_empty_results(results, set(rows.tolist()), input_slice.length)
            parents = (
                input_slice
                if plan.outer or len(rows) == input_slice.length
                else input_slice.take(rows)
            )
            yield from _join_results(plan.call, parents, results, context, plan.outer)


def _pad_empty_results(results: Iterator[Any], called_rows: set[int], length: int) -> Iterator[Any]:
    for row in range(length):
        items = _iter_result(next(results) if row in called_rows else ())
        yield itertools.chain([next(items, _NO_ROW)], items)


def _iter_result(result: Any) -> Iterator[Any]:
    if type(result) is GeneratorType:
        return result
    is_record = isinstance(result, str | bytes | Mapping) or hasattr(result, "_fields")
    if is_record or not isinstance(result, Iterable):
        raise InvalidResultError(f"a {type(result).__name__}, where it should yield rows")
    return iter(result)


def _join_results(
    call: RowsCall, parents: Batch, results: Iterable[Any], context: Context, outer: bool = False
) -> Iterator[Batch]:
    """Join each row of `parents` with every item of its entry in `results`."""
    udf = cast(UserDefinedFunction, call.udf)
    chunks = _chunk_results(results)
    while True:
        with CallScope(call), udf.translate_errors(context):
            if (chunk := next(chunks, None)) is None:
                return
            rows, items = chunk
            outputs = _to_output_batch(call, udf.body, items, outer)
        yield parents.take(rows).merge_columns(outputs)


def _chunk_results(results: Iterable[Any]) -> Iterator[tuple[Ints, list[Any]]]:
    """Yield the items of `results` in bounded chunks, with the index of each item's result."""
    items: list[Any] = []
    offsets, first_index = [0], 0
    for result in results:
        remaining = _iter_result(result)
        while True:
            items += itertools.islice(remaining, PYTHON_BATCH_ROWS)
            offsets.append(len(items))
            if len(items) < PYTHON_BATCH_ROWS:
                break
            yield _make_parent_indices(first_index, offsets), items
            items, offsets, first_index = [], [0], first_index + len(offsets) - 2
    if items:
        yield _make_parent_indices(first_index, offsets), items


def _make_parent_indices(first_index: int, offsets: Sequence[int]) -> Ints:
    return np.repeat(np.arange(first_index, first_index + len(offsets) - 1), np.diff(offsets))


def _to_output_batch(call: RowsCall, body: UdfBody, items: list[Any], outer: bool) -> Batch:
    if outer:
        rows = np.flatnonzero([item is not _NO_ROW for item in items])
        array = arrays.scatter(
            from_python([items[row] for row in rows], body.result), rows, len(items)
        )
    else:
        array = from_python(items, body.result)
    columns = array.flatten() if body.result.type.name == "STRUCT" else [array]
    return Batch(dict(zip(call.outputs, columns, strict=True)), len(array))


class _KeyChunk(NamedTuple):
    """Key i has values[offsets[i] : offsets[i + 1]]; values[: offsets[0]] continue a prior key."""

    key_rows: Batch
    keys: list[Any]
    offsets: list[int]
    values: list[Any]


def reduce_rows(plan: ReduceRows, batches: Iterator[Batch], context: Context) -> Iterator[Batch]:
    order = (*map(SortKey, plan.keys), *plan.order)
    ordered = sort_batches(batches, plan.source.columns, order, context)
    chunks = _iter_key_chunks(plan, ordered, context)
    chunk = next(chunks, None)
    while chunk is not None:
        continuation = _Continuation(chunks)
        results = _call_reducer(
            cast(UserDefinedFunction, plan.call.udf), chunk, continuation.values
        )
        try:
            yield from _join_results(plan.call, chunk.key_rows, results, context)
        finally:
            continuation.raise_input_error()
        chunk = continuation.skip_remaining()


def _call_reducer(
    udf: UserDefinedFunction, chunk: _KeyChunk, continuation: Iterator[Any]
) -> Iterator[Any]:
    function, values, offsets = udf.body.target, chunk.values, chunk.offsets
    for key, start, stop in zip(chunk.keys[:-1], offsets, offsets[1:], strict=False):
        yield function(key, iter(values[start:stop]))
    yield function(chunk.keys[-1], itertools.chain(values[offsets[-2] :], continuation))


class _Continuation:
    """The values of a chunk's last key that are in subsequent chunks."""

    def __init__(self, chunks: Iterator[_KeyChunk]) -> None:
        self._parts = self._read_values(chunks)
        self.values = itertools.chain.from_iterable(self._parts)
        self._next_chunk: _KeyChunk | None = None
        self._input_error: Exception | None = None

    def _read_values(self, chunks: Iterator[_KeyChunk]) -> Iterator[list[Any]]:
        try:
            for chunk in chunks:
                yield chunk.values[: chunk.offsets[0]]
                if chunk.keys:
                    self._next_chunk = chunk
                    return
        except Exception as error:
            self._input_error = error
            raise

    def raise_input_error(self) -> None:
        """Re-raise an input error unchanged, even if the reducer caught it."""
        if self._input_error is not None:
            raise self._input_error

    def skip_remaining(self) -> _KeyChunk | None:
        """Discard the unread values, and return the chunk in which the next key starts."""
        deque(self._parts, maxlen=0)
        return self._next_chunk


def _iter_key_chunks(
    plan: ReduceRows, batches: Iterator[Batch], context: Context
) -> Iterator[_KeyChunk]:
    udf, last_row = cast(UserDefinedFunction, plan.call.udf), None
    for input_slice in (
        input_slice for batch in batches for input_slice in batch.iter_slices(PYTHON_BATCH_ROWS)
    ):
        is_key_start = find_key_starts(input_slice, last_row, plan.keys)
        is_key_start[0] |= last_row is None
        starts, last_row = (
            np.flatnonzero(is_key_start),
            input_slice.slice(input_slice.length - 1, input_slice.length),
        )
        key_rows = input_slice.select(plan.keys).take(starts)
        with CallScope(plan.call), udf.translate_errors(context):
            columns = [evaluate_argument(argument, input_slice) for argument in plan.call.arguments]
            rows, values = to_python_arguments(columns, udf.body.parameters, input_slice.length)
            keys = [
                to_python(key_rows[key], AnnotatedType.from_type(key.type)) for key in plan.keys
            ]
            record_type = udf.body.record_type
            items = (
                _zip_columns(values, len(rows))
                if record_type is None
                else build_records(values, record_type)
            )
        offsets = [*np.searchsorted(rows, starts).tolist(), len(rows)]
        yield _KeyChunk(key_rows, _zip_columns(keys, len(starts)), offsets, items)


def _zip_columns(columns: list[list[Any]], row_count: int) -> list[Any]:
    """Return the values of a single column unchanged, or tuples for several columns."""
    return columns[0] if len(columns) == 1 else list(zip_arguments(columns, row_count))
