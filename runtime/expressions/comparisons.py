"""SQL comparisons: NaN equals itself and is the largest float; nested NULLs compare as values."""

import operator
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mrql.planner import types
from mrql.planner.expressions import Comparison
from mrql.planner.types import Type
from mrql.runtime.columnar import arrays, literals
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.literals import Value
from mrql.runtime.kernels.array_types import Mask, Numbers
from mrql.runtime.kernels.text import match_equal
from mrql.runtime.keys.encoding import encode_sortable_bytes
from mrql.runtime.keys.hash_table import KeyTable

_OPERATORS = {
    "=": (operator.eq, "equal"),
    "<>": (operator.ne, "not_equal"),
    "<": (operator.lt, "less"),
    "<=": (operator.le, "less_equal"),
    ">": (operator.gt, "greater"),
    ">=": (operator.ge, "greater_equal"),
}
_MAX_LINEAR_SEARCH_SIZE = 12  # Up to this size, one scan per candidate is faster than hashing.
_MAX_LINEAR_SEARCH_STRINGS = 6


class PredicateResult(NamedTuple):
    """A predicate's value for each row. `is_true` is false wherever `valid` is false."""

    is_true: Mask
    valid: Mask | None = None

    @classmethod
    def from_masks(cls, is_true: Mask, valid: Mask | None) -> PredicateResult:
        return cls(is_true if valid is None else is_true & valid, valid)

    def negate(self) -> PredicateResult:
        return PredicateResult.from_masks(~self.is_true, self.valid)

    def to_array(self) -> Array:
        return arrays.from_values(self.is_true, valid=self.valid)


def to_predicate_result(boolean: Value, length: int) -> PredicateResult:
    array = literals.broadcast(boolean, length)
    if pa.types.is_null(array.type):
        array = array.cast(pa.bool_())
    return PredicateResult.from_masks(arrays.get_values(array), arrays.get_validity(array))


def evaluate_comparison(
    comparison: Comparison, data_type: Type, left: Value, right: Value, length: int
) -> PredicateResult:
    valid = literals.intersect_validity((left, right), length)
    if comparison in _OPERATORS:
        return PredicateResult.from_masks(
            compare_values(comparison, left, right, data_type, length), valid
        )
    is_equal = compare_values("=", left, right, data_type, length)
    if valid is not None:
        is_equal = (is_equal & valid) | (is_null(left, length) & is_null(right, length))
    return PredicateResult(~is_equal if comparison == "is distinct" else is_equal)


def is_null(value: Value, length: int) -> Mask:
    valid = literals.intersect_validity([value], length)
    return np.zeros(length, bool) if valid is None else ~valid


def compare_values(
    comparison: str, left: Value, right: Value, data_type: Type, length: int
) -> Mask:
    """Compute `left <comparison> right` on decoded values. Undefined where either is NULL."""
    if data_type == types.NULL:
        return np.zeros(length, bool)
    if literals.is_scalar(left) and literals.is_scalar(right):
        left = literals.broadcast(left, length)
    numpy_operator, arrow_function = _OPERATORS[comparison]
    if data_type.is_float:
        return _compare_floats(comparison, literals.get_numbers(left), literals.get_numbers(right))
    if arrays.is_fixed_width(left.type):
        result: Mask = numpy_operator(literals.get_numbers(left), literals.get_numbers(right))
        return result
    if comparison in ("=", "<>") and arrays.is_bytes(left.type) and literals.is_scalar(right):
        is_equal = np.empty(len(left), np.bool_)
        scalar_bytes = arrays.view_buffer(
            buffer := right.as_buffer(), np.dtype(np.uint8), 0, len(buffer or b"")
        )
        match_equal(*arrays.get_text_parts(left), scalar_bytes, is_equal)
        return is_equal if comparison == "=" else ~is_equal
    if data_type.is_nested or data_type == types.INTERVAL:
        left, right = _encode_sort_keys(left, right)
    return arrays.get_values(pc.call_function(arrow_function, [left, right]))


def _encode_sort_keys(left: Value, right: Value) -> tuple[Value, Value]:
    operands = [literals.broadcast(operand, 1) for operand in (left, right)]
    keys = encode_sortable_bytes([arrays.concat(operands)])
    left_keys, right_keys = keys[: len(operands[0])], keys[len(operands[0]) :]
    return (
        left_keys[0] if literals.is_scalar(left) else left_keys,
        right_keys[0] if literals.is_scalar(right) else right_keys,
    )


def _compare_floats(comparison: str, left: Numbers, right: Numbers) -> Mask:
    if comparison in ("=", "<>"):
        is_equal: Mask = left == right
        if _can_be_nan(left) and _can_be_nan(right):
            is_equal |= np.isnan(left) & np.isnan(right)
        return is_equal if comparison == "=" else ~is_equal
    if comparison in (">", "<="):
        left, right = right, left
    is_less = left < right
    if _can_be_nan(right):
        is_less = ~(left >= right)
        if _can_be_nan(left):
            is_less &= ~np.isnan(left)
    return is_less if comparison in ("<", ">") else ~is_less


def _can_be_nan(data: Numbers) -> bool:
    return len(data) != 1 or bool(np.isnan(data[0]))


def evaluate_in_list(
    candidates: tuple[Any, ...], data_type: Type, value: Value, length: int
) -> PredicateResult:
    """Evaluate `value IN (candidates)`. Each candidate is represented as a `Literal.value`."""
    array = literals.broadcast(value, length)
    members, has_null = _build_candidate_set(candidates, data_type)
    if isinstance(members, KeyTable):
        is_member = members.lookup([array]) >= 0
    elif not len(members):
        is_member = np.zeros(len(array), bool)
    elif arrays.is_bytes(array.type) and len(members) > _MAX_LINEAR_SEARCH_STRINGS:
        is_member = arrays.get_values(pc.is_in(array, value_set=members))
    else:
        matches = (compare_values("=", array, member, data_type, len(array)) for member in members)
        is_member = reduce(operator.or_, matches)
    result = PredicateResult.from_masks(is_member, arrays.get_validity(array))
    return PredicateResult(result.is_true, result.is_true) if has_null else result


@lru_cache(maxsize=64)
def _build_candidate_set(
    candidates: tuple[Any, ...], data_type: Type
) -> tuple[pa.Array | KeyTable, bool]:
    non_null = literals.to_array([value for value in candidates if value is not None], data_type)
    has_null = len(non_null) < len(candidates)
    if len(non_null) <= (0 if data_type.is_nested else _MAX_LINEAR_SEARCH_SIZE):
        return non_null, has_null
    table = KeyTable()
    table.insert([non_null])
    return table, has_null
