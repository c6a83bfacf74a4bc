"""Min/max pruning: whether any row within the column bounds can satisfy a predicate."""

from collections.abc import Callable
from typing import Any, NamedTuple

from mrql.planner.expressions import And, Column, Compare, Expr, InList, IsNull, Literal, Not, Or


class Bounds(NamedTuple):
    """Inclusive bounds on a column's values. `low`, `high` and `null_count` are None if unknown."""

    low: Any = None
    high: Any = None
    null_count: int | None = None
    row_count: int = 0


def may_match(condition: Expr, get_bounds: Callable[[Column], Bounds]) -> bool:
    match condition:
        case And(arguments=operands):
            return all(may_match(operand, get_bounds) for operand in operands)
        case Or(arguments=operands):
            return any(may_match(operand, get_bounds) for operand in operands)
        case IsNull(operand=Column() as column):
            return get_bounds(column).null_count != 0
        case Not(operand=IsNull(operand=Column() as column)):
            bounds = get_bounds(column)
            return bounds.null_count != bounds.row_count
        case InList(operand=Column() as column, values=values):
            bounds = get_bounds(column)
            return any(_may_compare(bounds, "=", value) for value in values)
        case Compare(operator, Column() as column, Literal(value)) if "distinct" not in operator:
            return _may_compare(get_bounds(column), operator, value)
        case Compare(left=Literal(), right=Column()):
            return may_match(condition.swap_operands(), get_bounds)
    return True


def _may_compare(bounds: Bounds, operator: str, value: Any) -> bool:
    low, high, null_count, row_count = bounds
    if value is None or null_count == row_count:
        return False
    if low is None or high is None:
        return True
    match operator:
        case "=":
            return bool(low <= value <= high)
        case "<>":
            return not low == value == high
        case "<":
            return bool(low < value)
        case "<=":
            return bool(low <= value)
        case ">":
            return bool(high > value)
        case _:
            return bool(high >= value)
