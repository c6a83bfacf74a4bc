"""Functions of floating-point numbers. Outside its domain, a function gives NaN."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from mrql.planner.expressions import Expr, Literal
from mrql.planner.types import BOOLEAN, DOUBLE
from mrql.runtime.columnar import literals
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.literals import Value
from mrql.runtime.expressions.call_context import Invocation
from mrql.runtime.expressions.registry import ALL_ARGS, macro, make_call, scalar
from mrql.runtime.expressions.signatures import (
    ANY,
    FLOATS,
    get_first_type,
    make_binary_signatures,
    make_unary_signatures,
)
from mrql.runtime.kernels import floats
from mrql.runtime.kernels.array_types import Floats, Numbers


def _apply_formula(formula: Callable[..., Numbers], call: Invocation, *operands: Value) -> Array:
    return call.make_result(formula(*map(literals.get_numbers, operands)))


def _compute_gamma(data: Floats, logarithm: bool = False) -> Floats:
    out = np.empty_like(data)
    floats.compute_gamma(data, logarithm, out)
    return out


def _compute_power(base: Floats, exponent: Floats) -> Floats:
    # np.power has fast paths for exponents 2 and 0.5, but the latter differs at -0.0 and -inf.
    return (
        np.square(base)
        if exponent.shape == (1,) and exponent[0] == 2
        else np.float_power(base, exponent)
    )


_UNARY: dict[str, tuple[Callable[..., Numbers], str]] = {
    "sqrt": (np.sqrt, "The square root."),
    "cbrt": (np.cbrt, "The cube root."),
    "exp": (np.exp, "e to the power."),
    "ln": (np.log, "The natural logarithm."),
    "log10 log": (np.log10, "The logarithm to base 10."),
    "log2": (np.log2, "The logarithm to base 2."),
    "sin": (np.sin, "The sine of an angle in radians."),
    "cos": (np.cos, "The cosine."),
    "tan": (np.tan, "The tangent."),
    "cot": (lambda angle: 1 / np.tan(angle), "The cotangent."),
    "asin": (np.arcsin, "The inverse sine."),
    "acos": (np.arccos, "The inverse cosine."),
    "atan": (np.arctan, "The inverse tangent."),
    "sinh": (np.sinh, "The hyperbolic sine."),
    "cosh": (np.cosh, "The hyperbolic cosine."),
    "tanh": (np.tanh, "The hyperbolic tangent."),
    "asinh": (np.arcsinh, "The inverse hyperbolic sine."),
    "acosh": (np.arccosh, "The inverse hyperbolic cosine."),
    "atanh": (np.arctanh, "The inverse hyperbolic tangent."),
    "degrees": (lambda angle: angle * (180 / math.pi), "Radians as degrees."),
    "radians": (lambda angle: angle * (math.pi / 180), "Degrees as radians."),
    "gamma": (_compute_gamma, "The gamma function: gamma(n + 1) is the factorial of n."),
    "lgamma": (
        partial(_compute_gamma, logarithm=True),
        "The natural logarithm of the gamma function.",
    ),
}
_BINARY: dict[str, tuple[Callable[..., Numbers], str]] = {
    "pow power": (_compute_power, "The first number to the power of the second."),
    "log": (lambda base, x: np.log10(x) / np.log10(base), "The logarithm to the base given first."),
    "atan2": (np.arctan2, "The angle of the point (x, y), given y first."),
}
_BINARY_OF_ANY_FLOAT: dict[str, tuple[Callable[..., Numbers], str]] = {
    "fmod": (lambda x, y: np.mod(x, y) + 0, "The remainder, with the sign of the divisor."),
    "nextafter": (np.nextafter, "The float next to the first, toward the second."),
}
_PREDICATES: dict[str, tuple[Callable[..., Numbers], str]] = {
    "isnan": (np.isnan, "Whether the number is NaN."),
    "isinf": (np.isinf, "Whether the number is infinite."),
    "isfinite": (np.isfinite, "Whether the number is neither infinite nor NaN."),
    "signbit": (np.signbit, "Whether the sign is negative, as it is for -0.0."),
}

for _table, _signatures in (
    (_UNARY, make_unary_signatures([DOUBLE])),
    (_BINARY, make_binary_signatures([DOUBLE])),
    (_BINARY_OF_ANY_FLOAT, make_binary_signatures(FLOATS)),
    (_PREDICATES, make_unary_signatures(FLOATS)),
):
    for _names, (_formula, _help) in _table.items():
        _register = partial(scalar, _names, *_signatures, help=_help, scalar_args=ALL_ARGS)
        _register(returns=BOOLEAN if _table is _PREDICATES else get_first_type)(
            partial(_apply_formula, _formula)
        )


@macro("fdiv", [ANY, ANY], returns=DOUBLE)
def floor_divide(left: Expr, right: Expr) -> Expr:
    """The quotient, rounded down."""
    return make_call("floor", make_call("/", left, right))


@macro("pi", [], returns=DOUBLE)
def pi() -> Expr:
    """The number π."""
    return Literal(math.pi, DOUBLE)


@scalar("random", [], returns=DOUBLE, volatile=True)
def random(call: Invocation) -> Array:
    """A number in [0, 1), generated for each row. A retried task generates the same numbers."""
    return call.make_result(call.context.rng.random(call.length))
