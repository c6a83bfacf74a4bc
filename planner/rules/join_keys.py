"""Extracts hash join keys from join conditions."""

from dataclasses import replace
from typing import TypeGuard

from mrql.planner.expressions import (
    Compare,
    Expr,
    collect_columns,
    is_volatile,
    make_conjunction,
    split_conjuncts,
)
from mrql.planner.plan import Filter, Join, JoinKey, Plan
from mrql.planner.rules.properties import has_at_most_one_match


def get_join_conditions(join: Join) -> list[Expr]:
    """Return the key equalities and the conjuncts of the condition of `join`."""
    return [*(key.equality for key in join.keys), *split_conjuncts(join.condition)]


def move_keys_to_condition(join: Join) -> Join:
    return replace(join, keys=(), condition=make_conjunction(get_join_conditions(join)))


def find_join_keys(plan: Plan) -> Plan:
    if not isinstance(plan, Join) or not (conditions := split_conjuncts(plan.condition)):
        return plan
    left, right = set(plan.left.columns), set(plan.right.columns)
    keys, residual = list(plan.keys), []
    for condition in conditions:
        if is_equality(condition):
            a, b = condition.left, condition.right
            a_columns, b_columns = collect_columns(a), collect_columns(b)
            if a_columns <= right and b_columns <= left:
                a, b, a_columns, b_columns = b, a, b_columns, a_columns
            if a_columns and b_columns and a_columns <= left and b_columns <= right:
                keys.append(JoinKey(a, b, condition.operator != "="))
                continue
        residual.append(condition)
    return replace(plan, keys=tuple(keys), condition=make_conjunction(residual))


def is_equality(condition: Expr) -> TypeGuard[Compare]:
    return (
        isinstance(condition, Compare)
        and condition.operator in ("=", "is not distinct")
        and not is_volatile(condition)
    )


def merge_filter_into_join(plan: Plan) -> Plan:
    """Merge a filter into the inner join below it, to supply keys when the optimiser is off."""
    match plan:
        case Filter(source=Join(kind="inner") as join):
            return replace(join, condition=make_conjunction([join.condition, plan.predicate]))
    return plan


def convert_single_to_left_join(plan: Plan) -> Plan:
    """Remove the check for a second match if the right input is unique on the join keys."""
    if isinstance(plan, Join) and plan.kind == "single" and has_at_most_one_match(plan):
        return replace(plan, kind="left")
    return plan
