"""Convert arguments to the form that a kernel declares, and avoid evaluating duplicate values."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mrql.common.errors import Error
from mrql.planner import types
from mrql.planner.expressions import Call
from mrql.planner.types import Type
from mrql.runtime.columnar import arrays, literals
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.context import Context
from mrql.runtime.columnar.literals import Value, is_scalar
from mrql.runtime.columnar.physical_types import get_storage_type
from mrql.runtime.expressions import registry
from mrql.runtime.expressions.call_context import Invocation
from mrql.runtime.expressions.comparisons import PredicateResult
from mrql.runtime.expressions.registry import Function
from mrql.runtime.kernels.array_types import Ints, Mask
from mrql.runtime.kernels.lookup import look_up_codes
from mrql.runtime.keys.hash_table import KeyTable
from mrql.runtime.keys.sorting import group_rows

_MIN_ROWS_PER_DAY = 8  # From this density, a per-day lookup table is faster than per-row work.


class PartialResult(NamedTuple):
    """The values of the rows at `row_indices`, or of all rows if `row_indices` is None."""

    row_indices: Ints | None
    value: Value

    @property
    def indexer(self) -> Ints | slice:
        return slice(None) if self.row_indices is None else self.row_indices


def to_column(value: Value, data_type: Type, length: int) -> Array:
    """Convert `value` to a batch column, in which only text may be dictionary-encoded."""
    if is_scalar(value):
        if data_type.is_text and value.is_valid and length > 1:
            return arrays.make_dictionary_array(
                np.zeros(length, np.int32), literals.broadcast(value, 1)
            )
        return literals.broadcast(value, length)
    return (
        arrays.decode_dictionary(value)
        if arrays.is_dictionary_encoded(value) and not data_type.is_text
        else value
    )


def merge_partial_results(parts: Sequence[PartialResult], data_type: Type, length: int) -> Value:
    """Merge `parts` into one value per row. Later parts overwrite earlier ones."""
    if parts[-1].row_indices is None:
        return parts[-1].value
    arrow_type = get_storage_type(data_type)
    if arrays.is_fixed_width(arrow_type) or data_type == types.BOOLEAN:
        return _merge_fixed_width(parts, data_type, length)
    part_arrays = [_decode_array(literals.broadcast(part.value, 1)) for part in parts]
    indices, start = np.empty(length, np.int64), 0
    for part, array in zip(parts, part_arrays, strict=True):
        indices[part.indexer] = np.arange(start, start + len(array))
        start += len(array)
    if data_type.is_text and 2 * start <= length:
        return arrays.make_dictionary_array(indices, pa.concat_arrays(part_arrays))
    return arrays.take(pa.concat_arrays(part_arrays), indices)


def _merge_fixed_width(parts: Sequence[PartialResult], data_type: Type, length: int) -> Array:
    data = np.empty(length, literals.get_dtype(data_type))
    valid: Mask | None = None
    for part in parts:
        array = _decode_array(literals.broadcast(part.value, 1))
        data[part.indexer] = arrays.get_values(array)
        part_valid = arrays.get_validity(array)
        if valid is None and part_valid is not None:
            valid = np.ones(length, bool)
        if valid is not None:
            valid[part.indexer] = True if part_valid is None else part_valid
    return arrays.from_values(data, get_storage_type(data_type), valid)


def _decode_array(value: Any) -> Any:
    return arrays.decode_dictionary(value) if isinstance(value, pa.Array) else value


def _dictionary_encode_dates(dates: Array) -> Array:
    """Dictionary-encode `dates` over their min-max range, given `_MIN_ROWS_PER_DAY` rows a day."""
    days = arrays.get_values(dates)
    first, last = int(days.min()), int(days.max())
    if (last - first + 1) * _MIN_ROWS_PER_DAY > len(days):
        return dates
    dictionary = arrays.from_values(np.arange(first, last + 1, dtype=np.int32), dates.type)
    return arrays.make_dictionary_array(days - first, dictionary, arrays.get_validity(dates))


def _get_dictionary_operands(
    operands: Sequence[Value], length: int, encode_dates: bool = False
) -> tuple[list[Value], Array, int] | None:
    """Replace the only array in `operands` by its dictionary: (operands, codes, entry count).

    Return None unless that array is dictionary-encoded with fewer than `length` entries.
    """
    array_operands = [operand for operand in operands if not is_scalar(operand)]
    if len(array_operands) != 1:
        return None
    encoded = array_operands[0]
    if encode_dates and isinstance(encoded, pa.Date32Array):
        encoded = _dictionary_encode_dates(encoded)
    if not arrays.is_dictionary_encoded(encoded):
        return None
    entries, codes = encoded.dictionary, encoded.indices
    if len(entries) >= length:
        return None
    if (valid := arrays.get_validity(codes)) is not None:
        filled = np.where(valid, arrays.get_values(codes), np.int32(len(entries)))
        codes = arrays.from_values(filled)
        entries = pa.concat_arrays([entries, pa.nulls(1, entries.type)])
    return [operand if is_scalar(operand) else entries for operand in operands], codes, len(entries)


def evaluate_deduplicated(
    kernel: Callable[[Sequence[Value], int], Array], operands: Sequence[Value], length: int
) -> Value:
    """Call `kernel(operands, length)` on one row for constants, or on a dictionary's entries."""
    if all(map(is_scalar, operands)):
        return arrays.decode_dictionary(kernel(operands, 1))[0]
    if (
        dictionary_operands := _get_dictionary_operands(operands, length, encode_dates=True)
    ) is not None:
        entries, codes, entry_count = dictionary_operands
        try:
            results = arrays.decode_dictionary(kernel(entries, entry_count))
        except Error:
            pass  # The failing entry may be unreferenced: retry on the decoded rows.
        else:
            return pa.DictionaryArray.from_arrays(codes, results, safe=False)
    return kernel([_decode_if_dictionary(operand) for operand in operands], length)


def _decode_if_dictionary(value: Value) -> Value:
    return arrays.decode_dictionary(value) if arrays.is_dictionary_encoded(value) else value


def evaluate_predicate_deduplicated(
    predicate: Callable[..., PredicateResult], operands: Sequence[Value], length: int
) -> PredicateResult:
    """Like `evaluate_deduplicated`, for `predicate(*operands, length)`."""
    if (dictionary_operands := _get_dictionary_operands(operands, length)) is None:
        return predicate(*map(_decode_array, operands), length)
    entries, codes, entry_count = dictionary_operands

    def gather_mask(entry_mask: Mask) -> Mask:
        out = np.empty(length, bool)
        look_up_codes(np.ascontiguousarray(entry_mask), arrays.get_values(codes), out)
        return out

    is_true, valid = predicate(*entries, entry_count)
    return PredicateResult(gather_mask(is_true), None if valid is None else gather_mask(valid))


def invoke_function(call: Call, arguments: Sequence[Value], length: int, context: Context) -> Value:
    """Run a built-in function."""
    function = registry.get_function(call)
    if function.strict and any(is_scalar(value) and not value.is_valid for value in arguments):
        return pa.nulls(1, get_storage_type(call.type))[0]
    kernel = partial(_run_kernel, function, call, context)
    if function.volatile or (function.accepts_dictionary and not all(map(is_scalar, arguments))):
        return kernel(arguments, length)
    return evaluate_deduplicated(kernel, arguments, length)


def _run_kernel(
    function: Function, call: Call, context: Context, arguments: Sequence[Value], length: int
) -> Array:
    arguments = [
        value
        if function.accepts_dictionary
        and (argument.type.is_text or not arrays.is_dictionary_encoded(value))
        else _decode_array(value)
        for value, argument in zip(arguments, call.arguments, strict=True)
    ]
    group_key_indices = [
        i
        for i, value in enumerate(arguments)
        if i in function.constant_args and not is_scalar(value)
    ]
    if group_key_indices:
        parts = [
            PartialResult(
                row_indices, _run_kernel(function, call, context, group, len(row_indices))
            )
            for row_indices, group in _group_by_arguments(arguments, group_key_indices)
        ]
        return merge_partial_results(parts, call.type, length)
    if function.strict and function.constant_args and _is_all_null(arguments, length):
        return pa.nulls(length, get_storage_type(call.type))
    array_indices = [
        index for index in range(len(arguments)) if index not in function.constant_args
    ]
    all_constant = all(is_scalar(arguments[index]) for index in array_indices)
    for index in array_indices:
        if index not in function.scalar_args or (all_constant and index == array_indices[0]):
            arguments[index] = literals.broadcast(arguments[index], length)
    kernel_arguments = [
        literals.from_scalar(value, call.arguments[index].type)
        if index in function.constant_args
        else value
        for index, value in enumerate(arguments)
    ]
    return function.implementation(Invocation(call, context, length, arguments), *kernel_arguments)


def _is_all_null(arguments: Sequence[Value], length: int) -> bool:
    valid = literals.intersect_validity(arguments, length)
    return valid is not None and not valid.any()


def _group_by_arguments(
    arguments: Sequence[Value], key_indices: Sequence[int]
) -> list[tuple[Ints, list[Value]]]:
    """Return (row indices, arguments) per distinct key. Those at `key_indices` become scalars."""
    table = KeyTable()
    group_ids = table.insert([arguments[index] for index in key_indices])
    offsets, sorted_rows = group_rows(group_ids, table.count)

    def take_argument(index: int, row_indices: Ints) -> Any:
        value = arguments[index]
        if index in key_indices:
            return arrays.decode_dictionary(value[row_indices[0] : row_indices[0] + 1])[0]
        if callable(value):
            return lambda parameters, parent_indices: value(parameters, row_indices[parent_indices])
        return value if is_scalar(value) else arrays.take(value, row_indices)

    return [
        (row_indices, [take_argument(index, row_indices) for index in range(len(arguments))])
        for row_indices in np.split(sorted_rows, offsets[1:-1])
    ]
