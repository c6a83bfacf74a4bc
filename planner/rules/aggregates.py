"""Rules for `Aggregate`."""

from dataclasses import replace

from mrql.planner import plan as p
from mrql.planner.catalog import Catalog
from mrql.planner.expressions import Coalesce, Column, Expr, Literal, collect_columns
from mrql.planner.rules.calls import make_aggregate_call
from mrql.planner.rules.properties import is_unique

# Maps each decomposable aggregate to the aggregate that merges its partial results.
_MERGE_AGGREGATES = {"count": "sum", "sum": "sum", "min": "min", "max": "max"}


def deduplicate_aggregate_calls(plan: p.Plan) -> p.Plan:
    if not isinstance(plan, p.Aggregate | p.GroupingSets):
        return plan
    columns_by_call: dict[p.AggregateCall, Column] = {}
    results = {
        column: columns_by_call.setdefault(call, column) for column, call in plan.calls.items()
    }
    if len(columns_by_call) == len(results):
        return plan
    merged = replace(plan, calls={column: call for call, column in columns_by_call.items()})
    return p.Project(merged, {column: results.get(column, column) for column in plan.columns})


def remove_redundant_distinct(plan: p.Plan) -> p.Plan:
    match plan:
        case p.Aggregate(keys=(_, *_)) if not plan.calls and is_unique(plan.source, plan.keys):
            return p.select_columns(plan.source, plan.keys)
        case p.Join(kind="semi" | "anti" | "mark", right=p.Aggregate(keys=(_, *_)) as right):
            return (
                plan
                if right.calls
                else replace(plan, right=p.select_columns(right.source, right.keys))
            )
    return plan


def is_decomposable(call: p.AggregateCall) -> bool:
    """Whether `call` decomposes into a partial and a final aggregate."""
    return call.name in _MERGE_AGGREGATES and call.udf is None and not call.distinct


def decompose_calls(
    calls: dict[Column, p.AggregateCall], catalog: Catalog
) -> tuple[dict[Column, p.AggregateCall], dict[Column, p.AggregateCall], dict[Column, Expr]]:
    """Decompose `calls` into partial calls, final calls and the projection of their results."""
    partial_calls, final_calls = {}, {}
    results: dict[Column, Expr] = {}
    for column, call in calls.items():
        partial_calls[partial_column := column.with_new_id()] = call
        final_column, final_call = make_aggregate_call(
            catalog, _MERGE_AGGREGATES[call.name], partial_column
        )
        final_calls[final_column] = final_call
        is_count = call.name == "count"
        results[column] = (
            Coalesce((final_column, Literal(0, column.type))) if is_count else final_column
        )
    return partial_calls, final_calls, results


def rewrite_distinct_as_grouping(plan: p.Plan, catalog: Catalog) -> p.Plan:
    """Group by x before f(DISTINCT x), which distributes a large group across reducers."""
    if not isinstance(plan, p.Aggregate):
        return plan
    distinct_calls = {column: call for column, call in plan.calls.items() if call.distinct}
    regular_calls = {column: call for column, call in plan.calls.items() if not call.distinct}
    arguments = {frozenset(collect_columns(*call.arguments)) for call in distinct_calls.values()}
    if len(arguments) != 1 or not all(map(is_decomposable, regular_calls.values())):
        return plan
    if any(call.filter or call.order for call in distinct_calls.values()):
        return plan
    extra_keys = sorted(arguments.pop().difference(plan.keys), key=lambda column: column.id)
    if not extra_keys:
        return plan
    partial_calls, final_calls, results = decompose_calls(regular_calls, catalog)
    final_calls |= {
        column: replace(call, distinct=False) for column, call in distinct_calls.items()
    }
    final_aggregate = p.Aggregate(
        p.Aggregate(plan.source, (*plan.keys, *extra_keys), partial_calls), plan.keys, final_calls
    )
    return p.Project(
        final_aggregate, {column: results.get(column, column) for column in plan.columns}
    )
