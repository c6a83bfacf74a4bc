"""Operations on doubles that numpy lacks."""

import math
from typing import Any

from mrql.runtime.kernels.array_types import Floats
from mrql.runtime.kernels.jit import intrinsic, kernel


@intrinsic
def _multiply_add(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, rounded once."""
    from numba.types import float64

    return float64(float64, float64, float64), lambda _, builder, __, parts: builder.fma(*parts)


@kernel
def correct_false_ties(data: Floats, power: float, rounded: Floats) -> None:
    """Correct `rounded`, the rounded data * power, where rounding error made the product a tie."""
    for row in range(len(data)):
        scaled = data[row] * power
        if abs(rounded[row] - scaled) == 0.5:
            error = _multiply_add(data[row], power, -scaled)
            if error:
                rounded[row] = math.copysign(scaled + math.copysign(0.5, error), scaled)


@intrinsic
def _call_tgamma(typing: Any, x: Any) -> Any:
    """Call the C library's `tgamma`, because `math.gamma` needs numba's runtime."""
    from llvmlite import ir
    from numba.types import float64

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(ir.DoubleType(), [ir.DoubleType()])
        return builder.call(ir.Function(builder.module, function_type, "tgamma"), arguments)

    return float64(float64), emit_code


@kernel
def compute_gamma(data: Floats, logarithm: bool, out: Floats) -> None:
    for row in range(len(data)):
        out[row] = math.lgamma(data[row]) if logarithm else _call_tgamma(data[row])
