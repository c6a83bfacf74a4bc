"""Eager aggregation: pre-aggregates one join input if that greatly reduces its row count."""

from dataclasses import replace

from mrql.planner import plan as p
from mrql.planner.catalog import Catalog
from mrql.planner.estimates import Estimator
from mrql.planner.expressions import Column, Expr, collect_columns, substitute_columns
from mrql.planner.rules.aggregates import decompose_calls, is_decomposable
from mrql.planner.traversal import (
    get_call_inputs,
    get_referenced_columns,
    is_speculatable,
    rename_columns,
)
from mrql.planner.types import MAX_INT64_PRECISION

_MIN_REDUCTION_FACTOR = 4
_MIN_ROW_COUNT = 100_000  # Below this, the extra stage costs more than it saves.


def group_before_join(plan: p.Plan, estimator: Estimator, catalog: Catalog) -> p.Plan:
    if not isinstance(plan, p.Aggregate) or not all(map(_can_preaggregate, plan.calls.values())):
        return plan
    join, items = _inline_projections(plan.source)
    if not isinstance(join, p.Join) or join.kind not in ("inner", "left") or not join.keys:
        return plan
    inputs = collect_columns(*(e for call in plan.calls.values() for e in get_call_inputs(call)))
    arguments = {column: expr for column, expr in items.items() if column in inputs}
    keys = {key: items[key] for key in plan.keys}
    downstream_columns = collect_columns(*keys.values()) | get_referenced_columns(join)
    if not all(map(is_speculatable, (join.condition, *arguments.values(), *keys.values()))):
        return plan
    for index, side in enumerate(join.inputs):
        if not collect_columns(*arguments.values()).issubset(side.columns):
            continue
        if join.kind == "left" and index == 1 and not _ignores_null_padding(plan, arguments):
            continue
        partial_keys = tuple(column for column in side.columns if column in downstream_columns)
        row_count = min(estimator.estimate_row_count(side), estimator.estimate_row_count(join))
        if row_count > max(
            estimator.estimate_distinct_count(side, partial_keys) * _MIN_REDUCTION_FACTOR,
            _MIN_ROW_COUNT,
        ):
            partial_calls, final_calls, results = decompose_calls(plan.calls, catalog)
            partial_aggregate = _make_partial_aggregate(
                side, partial_keys, arguments, partial_calls
            )
            joined = (
                replace(join, right=partial_aggregate)
                if index
                else replace(join, left=partial_aggregate)
            )
            final_aggregate = p.Aggregate(p.add_columns(joined, keys), plan.keys, final_calls)
            return p.Project(final_aggregate, {c: results.get(c, c) for c in plan.columns})
    return plan


def _inline_projections(plan: p.Plan, depth: int = 3) -> tuple[p.Plan, dict[Column, Expr]]:
    """Skip up to `depth` projections; return the node below and `plan`'s expressions over it."""
    if not depth or not isinstance(plan, p.Project):
        return plan, {column: column for column in plan.columns}
    source, items = _inline_projections(plan.source, depth - 1)
    return source, {column: substitute_columns(expr, items) for column, expr in plan.items.items()}


def _make_partial_aggregate(
    side: p.Plan,
    keys: tuple[Column, ...],
    arguments: dict[Column, Expr],
    calls: dict[Column, p.AggregateCall],
) -> p.Plan:
    # Use new ids: an argument may also be a key of the final aggregate, which recomputes it.
    new_columns = {column: column.with_new_id() for column in arguments}
    source = p.add_columns(side, {new_columns[column]: expr for column, expr in arguments.items()})
    return p.Aggregate(
        source, keys, rename_columns(p.Aggregate(source, (), calls), new_columns).calls
    )


def _can_preaggregate(call: p.AggregateCall) -> bool:
    """A sum must not overflow on rows that the join would have dropped."""
    if call.name != "sum" or not is_decomposable(call):
        return is_decomposable(call)
    data_type = call.arguments[0].type
    return (
        data_type.name not in ("BIGINT", "UBIGINT", "HUGEINT")
        and data_type.precision <= MAX_INT64_PRECISION
    )


def _ignores_null_padding(node: p.Aggregate, arguments: dict[Column, Expr]) -> bool:
    """Whether a NULL-padded row leaves the result of every call of `node` unchanged."""
    return all(isinstance(expr, Column) for expr in arguments.values()) and all(
        collect_columns(*call.arguments) for call in node.calls.values()
    )
