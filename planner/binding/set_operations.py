"""UNION, INTERSECT and EXCEPT, and VALUES, which is a union of rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from mrql.common.errors import Error, Span
from mrql.grammar import syntax
from mrql.planner import coercion, types
from mrql.planner.binding import literals
from mrql.planner.binding.context import Context
from mrql.planner.binding.expressions import ExpressionBinder
from mrql.planner.binding.projection_builder import cast_columns, make_single_row, project_named
from mrql.planner.binding.scope import Scope
from mrql.planner.expressions import (
    FALSE,
    TRUE,
    And,
    Column,
    Compare,
    Expr,
    Literal,
    Subquery,
    walk_expr,
)
from mrql.planner.plan import (
    Aggregate,
    Filter,
    Plan,
    Unnest,
    Values,
    add_columns,
    make_union_all,
    select_columns,
)
from mrql.planner.types import Type

_ZERO = Literal(0, types.BIGINT)


def bind_set_operation(plans: Sequence[Plan], node: syntax.SetOperation, context: Context) -> Plan:
    plans = _align_names(plans, node.span) if node.by_name else plans
    column_count = len(plans[0].columns)
    for plan, operand in zip(reversed(plans), reversed(node.operands), strict=False):
        if len(plan.columns) != column_count:
            counts = f"{column_count} and {len(plan.columns)}"
            raise Error(f"the sides of {node.operator.upper()} have {counts} columns", operand.span)
    columns = zip(*(plan.columns for plan in plans), strict=True)
    data_types = [
        reduce(coercion.resolve_union_type, (column.type for column in group)) for group in columns
    ]
    plans = [cast_columns(plan, data_types, node.span) for plan in plans]
    if node.operator != "union":
        return reduce(
            lambda left, right: _bind_intersect_or_except(left, right, node, context), plans
        )
    union = make_union_all(plans)
    return union if node.all else Aggregate(union, union.columns, {})


def _align_names(plans: Sequence[Plan], span: Span) -> list[Plan]:
    """Project every plan to the union of all column names, with NULL for missing columns."""
    names: dict[str, str] = {}
    for plan in plans:
        for column in plan.columns:
            names.setdefault(column.name.lower(), column.name)
    aligned = []
    for plan in plans:
        by_name = {column.name.lower(): column for column in plan.columns}
        if len(by_name) < len(plan.columns):
            raise Error("BY NAME needs columns with different names", span)
        aligned.append(
            project_named(
                plan, [(name, by_name.get(k, literals.NULL)) for k, name in names.items()]
            )
        )
    return aligned


def _bind_intersect_or_except(
    left: Plan, right: Plan, node: syntax.SetOperation, context: Context
) -> Plan:
    """Count each distinct row on each side, and emit the multiplicity that `node` defines."""
    span = node.span
    tagged = [
        add_columns(
            plan, {Column("is_left", types.BOOLEAN): a, Column("is_right", types.BOOLEAN): b}
        )
        for plan, a, b in ((left, TRUE, FALSE), (right, FALSE, TRUE))
    ]
    union = make_union_all(tagged)
    keys, (is_left, is_right) = union.columns[:-2], union.columns[-2:]
    count = context.catalog.resolve_builtin_aggregate("count", (), span)
    left_count, right_count = Column("left_count", count.type), Column("right_count", count.type)
    counts = {
        left_count: replace(count, filter=is_left),
        right_count: replace(count, filter=is_right),
    }
    plan: Plan = Aggregate(union, keys, counts)
    is_intersect = node.operator == "intersect"
    if not node.all:
        condition = And(
            (
                Compare(">", left_count, _ZERO),
                Compare(">" if is_intersect else "=", right_count, _ZERO),
            )
        )
        return select_columns(Filter(plan, condition), keys)
    copy_count = context.call_builtin(
        "least" if is_intersect else "-", left_count, right_count, span=span
    )
    series = context.call_builtin("range", copy_count, span=span)
    numbers = Column("copies", series.type)
    plan = add_columns(Filter(plan, Compare(">", copy_count, _ZERO)), {numbers: series})
    return select_columns(Unnest(plan, {Column("copy", series.type.item): numbers}), keys)


def bind_values(
    node: syntax.Values, context: Context, data_types: Sequence[Type] | None = None
) -> Plan:
    """INSERT passes `data_types`, so that each value is cast directly to its column's type."""
    binder = ExpressionBinder(context, Scope(), "VALUES")
    column_count = len(node.rows[0])
    for row in node.rows:
        if len(row) != column_count:
            raise Error(
                f"this row has {len(row)} values, and the first has {column_count}", row[0].span
            )
    bound = [list(map(binder.bind, row)) for row in node.rows]
    data_types = data_types or [
        coercion.resolve_common_type(values, node.span) for values in zip(*bound, strict=True)
    ]
    rows = tuple(
        tuple(
            coercion.cast(e, data_type, value_node.span)
            for e, data_type, value_node in zip(row, data_types, row_nodes, strict=True)
        )
        for row, row_nodes in zip(bound, node.rows, strict=True)
    )
    names = [f"col{position}" for position in range(column_count)]
    if all(_is_self_contained(value) for row in rows for value in row):
        return Values(tuple(map(Column, names, data_types, strict=False)), rows)
    return make_union_all(
        [project_named(make_single_row(), zip(names, row, strict=True)) for row in rows]
    )


def _is_self_contained(expr: Expr) -> bool:
    return isinstance(expr, Literal) or not any(
        isinstance(e, Column | Subquery) for e in walk_expr(expr)
    )
