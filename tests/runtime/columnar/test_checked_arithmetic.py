"""Compare checked arithmetic at every width with Python's integers."""

import math
import operator
import random
from fractions import Fraction

import pytest

from mrql.planner.types import BIGINT, HUGEINT, INTEGER, UBIGINT, UTINYINT, make_decimal_type
from mrql.runtime.columnar import arrays, checked_arithmetic, literals
from mrql.runtime.kernels import arithmetic

TYPES = [UTINYINT, INTEGER, BIGINT, UBIGINT, HUGEINT, make_decimal_type(18, 0)]
FORMULAS = {
    arithmetic.ADD: operator.add,
    arithmetic.SUBTRACT: operator.sub,
    arithmetic.MULTIPLY: operator.mul,
    arithmetic.REMAINDER: lambda a, b: a - b * int(Fraction(a, b)),
    arithmetic.TRUNCATE: lambda a, b: int(Fraction(a, b)),
    arithmetic.FLOOR: operator.floordiv,
    arithmetic.CEILING: lambda a, b: math.ceil(Fraction(a, b)),
    arithmetic.ROUND: lambda a, b: int(Fraction(a, b) + Fraction(1 if a * b > 0 else -1, 2)),
    arithmetic.ROUND_EVEN: lambda a, b: round(Fraction(a, b)),
}


def generate_values(rng, data_type, count):
    """Generate values of one random magnitude, so that some batches take the unchecked path."""
    low, high = checked_arithmetic.get_bounds(data_type)
    magnitude = 1 << rng.choice([2, 5, rng.randrange(high.bit_length()), 130])
    return [min(max(rng.randint(-magnitude, magnitude), low), high) for _ in range(count)]


@pytest.mark.parametrize("operation", FORMULAS)
def test_results_and_failures(operation):
    rng = random.Random(operation)
    for _ in range(400):
        left_type, right_type, result_type = rng.choices(TYPES, k=3)
        left_count, right_count = rng.choice([(6, 6), (6, 1), (1, 6)])
        left, right = (
            generate_values(rng, left_type, left_count),
            generate_values(rng, right_type, right_count),
        )
        operands = literals.to_array(left, left_type), literals.to_array(right, right_type)
        result = checked_arithmetic.apply_operation(
            operation, *map(arrays.get_values, operands), result_type
        )
        low, high = checked_arithmetic.get_bounds(result_type)
        expected = [
            None if operation > arithmetic.MULTIPLY and not b else FORMULAS[operation](a, b)
            for a, b in zip(left * (6 // left_count), right * (6 // right_count), strict=True)
        ]
        expected = [n if n is not None and low <= n <= high else None for n in expected]
        assert literals.from_array(result.to_array(result_type, None), result_type) == expected, (
            left,
            right,
        )
