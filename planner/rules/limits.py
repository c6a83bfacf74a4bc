"""Limit pushdown and top-n rewrites."""

from dataclasses import replace

from mrql.planner import plan as p
from mrql.planner.expressions import Column, Compare, Literal, split_conjuncts
from mrql.planner.rules.properties import make_empty_plan


def push_limit(plan: p.Plan) -> p.Plan:
    """Push a limit below projections, and merge it into a sort."""
    if not isinstance(plan, p.Limit) or plan.count is None:
        return plan
    match plan.source:
        case _ if plan.count == 0:
            return make_empty_plan(plan)
        case p.Project() as project:
            return replace(project, source=push_limit(replace(plan, source=project.source)))
        case p.Sort(limit=None, within_partitions=False) as sort:
            top_n = replace(sort, limit=plan.offset + plan.count)
            return replace(plan, source=top_n) if plan.offset else top_n
    return plan


def push_top_n_below_window(plan: p.Plan) -> p.Plan:
    """For row_number() <= n, only the first n rows of each key need to be numbered."""
    if not isinstance(plan, p.Filter) or not isinstance(window := plan.source, p.Window):
        return plan
    if any(call.function.name != "row_number" for call in window.calls.values()):
        return plan
    for condition in split_conjuncts(plan.predicate):
        match condition:
            case Compare("=" | "<" | "<=", Column() as row_number, Literal(value=int(bound))):
                row_limit = bound - (condition.operator == "<")
                if row_number in window.calls and row_limit > 0:
                    return replace(
                        plan, source=replace(window, source=_make_top_n(window, row_limit))
                    )
    return plan


def _make_top_n(window: p.Window, row_limit: int) -> p.Plan:
    if window.keys:
        return p.TopPerKey(window.source, window.keys, window.order, row_limit)
    if window.order:
        return p.Sort(window.source, window.order, row_limit)
    return p.Limit(window.source, row_limit)
