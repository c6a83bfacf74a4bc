"""Scalar UDFs, called once per row or once per batch."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from mrql.common.errors import Error
from mrql.planner import coercion
from mrql.planner.types import Type
from mrql.runtime.casts.arrow_conversion import to_public, to_sql_type, to_storage
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.context import Context
from mrql.runtime.columnar.literals import intersect_validity
from mrql.runtime.columnar.physical_types import get_storage_type
from mrql.runtime.kernels.array_types import Ints, Mask
from mrql.runtime.udf.annotations import AnnotatedType
from mrql.runtime.udf.conversion import InvalidResultError, from_python, to_python
from mrql.runtime.udf.definition import UserDefinedFunction

PYTHON_BATCH_ROWS = 1 << 13  # Python objects use many times more memory than Arrow values.


def compute_call_mask(
    columns: Sequence[Array], parameters: Sequence[AnnotatedType], length: int
) -> Mask | None:
    """Return the mask of rows with no NULL in a non-nullable parameter, or None for all rows."""
    pairs = zip(columns, parameters, strict=True)
    return intersect_validity(
        [array for array, parameter in pairs if not parameter.nullable], length
    )


def to_python_arguments(
    columns: Sequence[Array], parameters: Sequence[AnnotatedType], length: int
) -> tuple[Ints, list[list[Any]]]:
    """Return the row indices that `compute_call_mask` selects, and their values per column."""
    valid = compute_call_mask(columns, parameters, length)
    if valid is None:
        return np.arange(length), list(map(to_python, columns, parameters, strict=False))
    rows = np.flatnonzero(valid)
    return rows, list(
        map(to_python, [arrays.take(array, rows) for array in columns], parameters, strict=False)
    )


class RowFunction(UserDefinedFunction):
    def __call__(self, columns: Sequence[Array], length: int, context: Context) -> Array:
        with self.translate_errors(context):
            return arrays.concat(
                [
                    self._call_per_row(
                        [array.slice(start, PYTHON_BATCH_ROWS) for array in columns],
                        min(PYTHON_BATCH_ROWS, length - start),
                    )
                    for start in range(0, length or 1, PYTHON_BATCH_ROWS)
                ]
            )

    def _call_per_row(self, columns: Sequence[Array], length: int) -> Array:
        function, parameters, result_type, _ = self.body
        rows, values = to_python_arguments(columns, parameters, length)
        # Not `map`, which would treat a StopIteration from `function` as the end of the input.
        if len(values) == 1:
            results = [function(value) for value in values[0]]
        else:
            results = [function(*row) for row in zip_arguments(values, len(rows))]
        return arrays.scatter(from_python(results, result_type), rows, length)


def zip_arguments(values: Sequence[Sequence[Any]], row_count: int) -> Iterable[tuple[Any, ...]]:
    return zip(*values, strict=True) if values else [()] * row_count


class BatchFunction(UserDefinedFunction):
    def __call__(self, columns: Sequence[Array], length: int, context: Context) -> Array:
        with self.translate_errors(context):
            function, parameters, result_type, _ = self.body
            if not length:
                return pa.nulls(0, get_storage_type(result_type.type))
            result = function(*map(to_public, columns, [p.type for p in parameters], strict=False))
            if isinstance(result, list):
                result = from_python(result, result_type)
            else:
                result = _convert_batch_result(result, result_type.type)
            if len(result) != length:
                raise InvalidResultError(f"{len(result):,} values for {length:,} rows")
            return result


def _convert_batch_result(result: Any, data_type: Type) -> Array:
    if isinstance(result, np.ndarray) and result.ndim == 1:
        result = pa.array(result)
    if not isinstance(result, pa.Array | pa.ChunkedArray):
        raise InvalidResultError(f"a {type(result).__name__}, which is not an Arrow array")
    actual_type = to_sql_type(result.type)
    if coercion.can_cast_implicitly(actual_type, data_type) or (
        actual_type.is_integer and data_type.is_integer
    ):
        try:
            return to_storage(result, data_type)
        except Error as error:
            raise InvalidResultError(
                f"an array that cannot be converted: {error.message}"
            ) from None
    raise InvalidResultError(f"an array of {actual_type}, but the declared type is {data_type}")
