"""PIVOT, as two aggregations, and UNPIVOT, as lists that are unnested together."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mrql.common.errors import Error
from mrql.grammar import syntax
from mrql.planner import coercion, types
from mrql.planner.binding import calls
from mrql.planner.binding.column_names import get_column_name
from mrql.planner.binding.context import Context
from mrql.planner.binding.expressions import ExpressionBinder, bind_constant
from mrql.planner.binding.grouping import Grouping
from mrql.planner.binding.projection_builder import PendingCall, ProjectionBuilder, project_named
from mrql.planner.binding.scope import ScopedPlan
from mrql.planner.binding.stars import expand_star
from mrql.planner.expressions import (
    Coalesce,
    Column,
    Compare,
    Expr,
    IsNull,
    Literal,
    Not,
    collect_columns,
    make_conjunction,
    substitute_columns,
)
from mrql.planner.plan import Aggregate, Filter, Limit, Plan, Sort, SortKey, Unnest, Values

MAX_PIVOT_COLUMNS = 10_000

type _NamedExpr = tuple[str, Expr]


class _Axis(NamedTuple):
    """A key of PIVOT: its parts and, for each of its values, a label and a condition."""

    parts: list[Expr]
    conditions: list[_NamedExpr]


def bind_pivot(source: ScopedPlan, node: syntax.Pivot, context: Context) -> Plan:
    """Aggregate to one row per cell first, so that the per-column conditions run on few rows."""
    by_cell, by_row = Grouping(), Grouping()
    binder = ExpressionBinder(context, source.scope, "PIVOT", by_cell)
    key_binder = binder.for_clause("the keys of PIVOT")
    axes = [_bind_axis(key, node, key_binder) for key in node.keys]
    measures = _bind_measures(node, binder)
    if math.prod(len(axis.conditions) for axis in axes) * len(measures) > MAX_PIVOT_COLUMNS:
        raise Error(f"PIVOT can make at most {MAX_PIVOT_COLUMNS:,} columns", node.span)
    unused = [name for name in source.scope.get_visible() if name.column not in binder.references]
    keys: list[_NamedExpr] = [(get_column_name(key), key_binder.bind(key)) for key in node.group_by]
    if axes and not keys:
        keys = [(name.name, name.column) for name in unused]
    by_cell.group_by([[*(expr for _, expr in keys), *(p for axis in axes for p in axis.parts)]])
    plan = by_cell.apply(source.plan)

    outputs = [(name, by_cell.rewrite_grouped(expr)) for name, expr in keys]
    by_row.group_by([[expr for _, expr in outputs]])
    empty_values = _evaluate_empty_aggregates(by_cell, context)
    for combination in itertools.product(*(axis.conditions for axis in axes)):
        condition = by_cell.rewrite_grouped(
            make_conjunction(condition for _, condition in combination)
        )
        cell = {
            c: _select_cell(c, condition, empty_value, by_row, context)
            for c, empty_value in empty_values.items()
        }
        for suffix, expr in measures:
            label = "_".join([*(label for label, _ in combination), *suffix])
            outputs.append((label, substitute_columns(by_cell.rewrite_grouped(expr), cell)))
    if not outputs:
        raise Error("PIVOT found no values, so it has no columns", node.span)
    plan = by_row.apply(plan)
    return project_named(plan, [(name, by_row.rewrite_grouped(expr)) for name, expr in outputs])


def _bind_measures(node: syntax.Pivot, binder: ExpressionBinder) -> list[tuple[list[str], Expr]]:
    """Bind the aggregates; return each with the suffix of its output column names."""
    count_all = syntax.Item(syntax.Call("count", span=node.span), span=node.span)
    measures = []
    for item in node.aggregates or (count_all,):
        expr = binder.bind(item.expression)
        if collect_columns(expr) <= binder.scope.columns:
            raise Error("PIVOT needs an aggregate here", item.span)
        is_named = item.alias or len(node.aggregates) > 1 or not node.keys
        measures.append(
            ([item.alias or get_column_name(item.expression)] if is_named else [], expr)
        )
    return measures


def _evaluate_empty_aggregates(grouping: Grouping, context: Context) -> dict[Column, Literal]:
    """The result of each aggregate for an empty cell: 0 for a count, NULL for most others."""
    builder = ProjectionBuilder(Values((), ()), lambda expr: Literal(None, expr.type))
    empty_values = {column: Literal(None, column.type) for column in grouping.calls}
    calls = {
        c: builder.add_call(call) for c, call in grouping.calls.items() if not call.function.udf
    }
    if calls:
        (row,) = context.catalog.fetch_rows(Aggregate(builder.plan, (), calls))
        empty_values.update(zip(calls, row, strict=True))
    return empty_values


def _select_cell(
    column: Column, condition: Expr, empty_value: Literal, grouping: Grouping, context: Context
) -> Expr:
    """The value of `column` in the one row that satisfies `condition`, or else `empty_value`."""
    first = context.catalog.resolve_builtin_aggregate("any_value", (column,))
    value = grouping.add_call(PendingCall(first, condition))
    return value if empty_value.value is None else Coalesce((value, empty_value))


def _bind_axis(key: syntax.PivotKey, node: syntax.Pivot, binder: ExpressionBinder) -> _Axis:
    context, span = binder.context, key.span
    key_nodes = _get_row_parts(key.expression) if key.values or key.query else (key.expression,)
    parts = list(map(binder.bind, key_nodes))
    explicit_values = [
        [_bind_pivot_value(part, context) for part in _get_row_parts(item.expression)]
        for item in key.values
    ]
    values = explicit_values or _find_values(key, node, context)
    if any(len(value) != len(parts) for value in values):
        raise Error(f"each value of this PIVOT key needs {len(parts)} parts", span)
    # Grouped in the type in which they are compared, so that a value matches just one group.
    parts = [
        coercion.cast(operands[0], coercion.resolve_comparison_type(operands, True, span), span)
        for operands in zip(parts, *values, strict=True)
    ]
    aliases = [item.alias for item in key.values] or [None] * len(values)
    conditions: list[_NamedExpr] = []
    for alias, value in zip(aliases, values, strict=True):
        label = alias or "_".join(_format_label(part, context) for part in value)
        pairs = zip(parts, value, strict=True)
        equalities = (
            Compare("is not distinct", a, coercion.cast(b, a.type, span)) for a, b in pairs
        )
        conditions.append((label, make_conjunction(equalities)))
    return _Axis(parts, conditions)


def _get_row_parts(node: syntax.Expression) -> Sequence[syntax.Expression]:
    return node.arguments if calls.is_row(node) else (node,)


def _bind_pivot_value(node: syntax.Expression, context: Context) -> Literal:
    if isinstance(node, syntax.Column):  # An unquoted identifier is a string.
        return Literal(node.parts[-1], types.VARCHAR, is_untyped=True)
    return bind_constant(node, context, "the values of PIVOT")


def _format_label(value: Literal, context: Context) -> str:
    text: str | None = context.catalog.evaluate_constant(coercion.cast(value, types.VARCHAR)).value
    return "NULL" if text is None else text


def _find_values(
    key: syntax.PivotKey, node: syntax.Pivot, context: Context
) -> Sequence[Sequence[Literal]]:
    if key.query is not None:
        plan = context.bind_standalone(key.query)
    else:
        items = (syntax.Item(key.expression, span=key.span),)
        plan = context.bind_standalone(syntax.Select(items, node.source, span=key.span))
        plan = Aggregate(plan, plan.columns, {})
        builder = ProjectionBuilder(plan)
        order = [SortKey(builder.add_column(coercion.cast(c, types.VARCHAR))) for c in plan.columns]
        plan = project_named(Sort(builder.plan, tuple(order)), [(c.name, c) for c in plan.columns])
    rows = context.catalog.fetch_rows(Limit(plan, MAX_PIVOT_COLUMNS + 1))
    return [row for row in dict.fromkeys(map(tuple, rows)) if all(v.value is not None for v in row)]


def bind_unpivot(source: ScopedPlan, node: syntax.Unpivot, context: Context) -> Plan:
    binder = ExpressionBinder(context, source.scope, "UNPIVOT")
    entries = [entry for item in node.columns for entry in _bind_unpivot_entries(item, binder)]
    if any(len(values) != len(node.value_columns) for _, values in entries):
        raise Error(
            f"each entry of this UNPIVOT needs {len(node.value_columns)} columns", node.span
        )
    lists: list[Expr] = [
        Literal(tuple(label for label, _ in entries), types.make_list_type(types.VARCHAR))
    ]
    for values in zip(*(values for _, values in entries), strict=True):
        lists.append(
            context.call_builtin(
                "list_value", *coercion.cast_to_common_type(values, node.span), span=node.span
            )
        )
    builder = ProjectionBuilder(source.plan)
    names = (node.name_column, *node.value_columns)
    items = {
        Column(name, e.type.item): builder.add_column(e)
        for name, e in zip(names, lists, strict=True)
    }
    plan: Plan = Unnest(builder.plan, items)
    if not node.include_nulls:
        plan = Filter(plan, make_conjunction(Not(IsNull(column)) for column in list(items)[1:]))
    used = collect_columns(*lists)
    retained = [
        (name.name, name.column) for name in source.scope.get_visible() if name.column not in used
    ]
    return project_named(plan, retained + [(column.name, column) for column in items])


def _bind_unpivot_entries(
    item: syntax.Item, binder: ExpressionBinder
) -> Iterator[tuple[str, list[Expr]]]:
    """Yield each label that `item` expands to, with its values."""
    node = item.expression
    if isinstance(node, syntax.Star):
        for star_item in expand_star(node, binder):
            yield star_item.name, [binder.bind(star_item.expression)]
        return
    parts = [_to_column_reference(part) for part in _get_row_parts(node)]
    if len(parts) > 1:
        values = list(map(binder.bind, parts))
        yield item.alias or "_".join(_get_column_name(v, item, binder) for v in values), values
        return
    for expr, expansion in binder.bind_each(parts[0]):
        yield expansion.get_column_name(item.alias) or _get_column_name(expr, item, binder), [expr]


def _to_column_reference(node: syntax.Expression) -> syntax.Expression:
    """UNPIVOT reads '2020' and 2020 as the column of that name."""
    if isinstance(node, syntax.Literal) and node.kind in ("string", "integer"):
        return syntax.Column((str(node.value),), span=node.span)
    return node


def _get_column_name(expr: Expr, item: syntax.Item, binder: ExpressionBinder) -> str:
    used = collect_columns(expr)
    names = [name.name for name in binder.scope.entries if name.column in used]
    if len(used) != 1 or not names:
        raise Error("an expression in UNPIVOT must use exactly one column", item.span)
    return names[0]
