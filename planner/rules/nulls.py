"""Finds null-rejected columns and uses them to simplify outer joins."""

from dataclasses import replace

from mrql.planner import plan as p
from mrql.planner.expressions import And, Call, Cast, Column, Compare, Expr, InList, IsNull, Not, Or
from mrql.planner.rules.join_keys import get_join_conditions
from mrql.planner.traversal import map_inputs

# Keyed by whether the unmatched rows of the left and the right input are preserved.
_JOIN_KINDS: dict[tuple[bool, bool], p.JoinKind] = {
    (False, False): "inner",
    (True, False): "left",
    (False, True): "right",
    (True, True): "full",
}


def get_strict_operands(expr: Expr) -> tuple[Expr, ...]:
    """Return the operands that make `expr` NULL if they are NULL."""
    match expr:
        case Compare(operator="is distinct" | "is not distinct"):
            return ()
        case Call(strict=True) | Compare() | Cast() | Not() | InList():
            return expr.operands
    return ()


def _find_strict_columns(expr: Expr) -> set[Column]:
    if isinstance(expr, Column):
        return {expr}
    return set[Column]().union(*map(_find_strict_columns, get_strict_operands(expr)))


def _find_null_rejected_columns(condition: Expr) -> set[Column]:
    """Return the columns that cannot be NULL when `condition` is true."""
    match condition:
        case And():
            return set[Column]().union(*map(_find_null_rejected_columns, condition.arguments))
        case Or():
            return set.intersection(*map(_find_null_rejected_columns, condition.arguments))
        case Not(operand=IsNull(operand=value)):
            return _find_strict_columns(value)
    return _find_strict_columns(condition)


def simplify_outer_joins(plan: p.Plan, null_rejected: frozenset[Column] = frozenset()) -> p.Plan:
    """Remove the NULL padding of outer joins where an ancestor's condition rejects padded rows.

    Rows of `plan` with a NULL in any of `null_rejected` do not affect the result.
    """
    match plan:
        case p.Join():
            return _simplify_join(plan, null_rejected)
        case p.Filter():
            null_rejected |= _find_null_rejected_columns(plan.predicate)
        case p.Project():
            computed = (plan.items[column] for column in null_rejected if column in plan.items)
            null_rejected = frozenset[Column]().union(*map(_find_strict_columns, computed))
        case p.Aggregate():
            null_rejected = null_rejected.intersection(plan.keys)
        case _:
            null_rejected = frozenset()
    return map_inputs(plan, lambda source: simplify_outer_joins(source, null_rejected))


def _simplify_join(join: p.Join, null_rejected: frozenset[Column]) -> p.Plan:
    kind = join.kind
    if kind in ("left", "right", "full"):
        preserves_left = kind != "right" and null_rejected.isdisjoint(join.right.columns)
        preserves_right = kind != "left" and null_rejected.isdisjoint(join.left.columns)
        kind = _JOIN_KINDS[preserves_left, preserves_right]
    rejected_by_join = frozenset[Column]().union(
        *map(_find_null_rejected_columns, get_join_conditions(join))
    )
    left_rejected = right_rejected = frozenset[Column]()
    if kind in ("inner", "semi", "right"):
        left_rejected |= rejected_by_join
    if kind not in ("right", "full"):
        left_rejected |= null_rejected
        right_rejected |= rejected_by_join
    if kind in ("inner", "right"):
        right_rejected |= null_rejected
    left, right = map(
        simplify_outer_joins, join.inputs, (left_rejected, right_rejected), strict=True
    )
    return replace(join, kind=kind, left=left, right=right)
