"""Casts among booleans, integers, decimals and floats."""

import numpy as np
import pyarrow as pa

from mrql.planner import types
from mrql.planner.coercion import can_cast_fail
from mrql.planner.types import Type
from mrql.runtime.columnar import arrays, checked_arithmetic, literals
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.checked_arithmetic import CheckedResult
from mrql.runtime.columnar.physical_types import get_storage_type
from mrql.runtime.kernels.array_types import Floats, Numbers


def cast_numeric(array: Array, source: Type, target: Type) -> Array:
    same_storage = source.scale == target.scale and array.type == get_storage_type(target)
    if same_storage and not can_cast_fail(source, target):
        return array
    data, valid = arrays.get_values(array), arrays.get_validity(array)
    if source == types.BOOLEAN:
        data, source = data.view(np.uint8), types.UTINYINT
    if target == types.BOOLEAN:
        return arrays.from_values(~checked_arithmetic.is_zero(data), pa.bool_(), valid)
    if target.is_float:
        return _to_float(data, source, target).to_array(target, valid)
    if source.is_float:
        return _from_float(data.astype(np.float64, copy=False), target).to_array(target, valid)
    scale_delta = target.scale - source.scale
    if data.ndim == 2 or checked_arithmetic.is_wide(target) or can_cast_fail(source, target):
        return checked_arithmetic.rescale(data, scale_delta, target).to_array(target, valid)
    widened = data.astype(literals.get_dtype(target), copy=False)
    return arrays.from_values(widened * 10**scale_delta if scale_delta else widened, valid=valid)


def _to_float(data: Numbers, source: Type, target: Type) -> CheckedResult:
    if source.is_decimal or data.ndim == 2:
        data = checked_arithmetic.to_doubles(data, source.scale)
    result = data.astype(literals.get_dtype(target), copy=False)
    can_overflow = source == types.DOUBLE
    return CheckedResult(
        result, np.isinf(result) & ~np.isinf(data) if can_overflow else np.zeros(1, bool)
    )


def _from_float(data: Floats, target: Type) -> CheckedResult:
    if target.is_integer:
        return checked_arithmetic.from_doubles(np.rint(data), target)
    return checked_arithmetic.from_doubles(round_half_away(data * float(10**target.scale)), target)


def round_half_away(data: Floats) -> Floats:
    # Add the largest double below 0.5: adding 0.5 itself would round up values just below a tie.
    rounded: Floats = np.trunc(data + np.copysign(np.nextafter(0.5, 0), data))
    return rounded
