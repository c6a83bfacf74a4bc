"""Pipe operators. Each maps a `ScopedPlan` to a `ScopedPlan`."""

from dataclasses import replace

from mrql.common.errors import Error, suggest_name
from mrql.grammar import syntax
from mrql.planner.binding import calls, sources
from mrql.planner.binding.column_names import get_column_name
from mrql.planner.binding.context import Context
from mrql.planner.binding.expressions import ExpressionBinder
from mrql.planner.binding.order_limit import bind_arrangement
from mrql.planner.binding.projection_builder import (
    ProjectionBuilder,
    project_named,
    project_visible,
)
from mrql.planner.binding.scope import (
    BoundExpression,
    Scope,
    ScopedPlan,
    ScopeEntry,
    make_scoped_plan,
)
from mrql.planner.binding.select import bind_select
from mrql.planner.binding.set_operations import bind_set_operation
from mrql.planner.binding.stars import StarItem, expand_star
from mrql.planner.binding.table_functions import bind_mapper
from mrql.planner.binding.windows import WindowCollector
from mrql.planner.expressions import make_conjunction
from mrql.planner.plan import Filter, Plan, ReduceRows, RowsCall, select_columns


def bind_pipe(node: syntax.Pipe, context: Context) -> Plan:
    source = _bind_input(node.query, context)
    for operator in node.operators:
        source = _apply_operator(source, operator, context)
    return project_visible(source)


def _bind_input(query: syntax.Query, context: Context) -> ScopedPlan:
    """Bind the start of a pipe. After a bare FROM, its table names remain in scope."""
    span = query.span
    star_items = (syntax.Item(syntax.Star(span=span), span=span),)
    if isinstance(query, syntax.Select) and query == syntax.Select(
        star_items, query.source, span=span
    ):
        return sources.bind_source(query.source, context)
    return _make_unqualified_scope(context.bind(query))


def _make_unqualified_scope(plan: Plan) -> ScopedPlan:
    """Unlike in a subquery, duplicate column names in a pipe are not made distinct."""
    return ScopedPlan(
        plan, Scope(tuple(ScopeEntry(None, column.name, column) for column in plan.columns))
    )


def _apply_operator(source: ScopedPlan, node: syntax.PipeOperator, context: Context) -> ScopedPlan:
    match node:
        case syntax.PipeSelect(select=query, preserves_table_names=False):
            return _make_unqualified_scope(bind_select(query, source, context))
        case syntax.PipeSelect(select=query):
            return _bind_star_select(source, query, context)
        case syntax.PipeEdit(star=star):
            edit = syntax.Select((syntax.Item(star, span=node.span),), span=node.span)
            return _bind_star_select(source, edit, context)
        case syntax.PipeAs(name=name):
            return source.with_alias(name, (), node.span)
        case syntax.PipeWhere(condition=condition):
            windows = WindowCollector()
            conditions = ExpressionBinder(
                context, source.scope, "WHERE", windows=windows
            ).bind_conditions(condition)
            return ScopedPlan(
                Filter(windows.apply(source.plan), make_conjunction(conditions)), source.scope
            )
        case syntax.PipeAggregate():
            return _make_unqualified_scope(bind_select(_to_select(node), source, context))
        case syntax.PipeJoin(join=join):
            return sources.bind_join(source, join, context)
        case syntax.PipeSetOperation(operation=operation):
            plans = [project_visible(source), *map(context.bind, operation.operands)]
            return make_scoped_plan(bind_set_operation(plans, operation, context))
        case syntax.OrderLimit():
            return bind_arrangement(source, node, context)
        case syntax.PipeMap(call=call):
            mapper = _bind_udf_call(call, ExpressionBinder(context, source.scope, "MAP"))
            return make_scoped_plan(
                select_columns(bind_mapper(mapper, call.span)(source.plan, False), mapper.outputs)
            )
        case syntax.PipeReduce():
            return make_scoped_plan(_bind_reduce(source, node, context))
    raise AssertionError(node)


def _bind_star_select(source: ScopedPlan, query: syntax.Select, context: Context) -> ScopedPlan:
    """Bind a select list that starts with a star, whose columns retain their table qualifiers."""
    first, *added = query.items
    assert isinstance(first.expression, syntax.Star)
    span = first.span
    star_items = expand_star(first.expression, ExpressionBinder(context, source.scope, "SELECT"))
    if not query.distinct:
        hidden_entries = (entry for entry in source.scope.entries if entry.merged or entry.hidden)
        star_items += [
            StarItem(entry.name, BoundExpression(entry.column, span=span), entry)
            for entry in hidden_entries
        ]
    items = [syntax.Item(item.expression, item.name, span=span) for item in star_items]
    plan = bind_select(replace(query, items=(*items, *added)), source, context)
    entries = list(_make_unqualified_scope(plan).scope.entries)
    for position, origin in enumerate(item.origin for item in star_items):
        if origin is not None:
            entries[position] = origin._replace(
                name=entries[position].name, column=entries[position].column
            )
    return ScopedPlan(plan, Scope(tuple(entries)))


def _to_select(node: syntax.PipeAggregate) -> syntax.Select:
    span = node.span
    keys: list[syntax.Item] = []
    for key in node.keys:
        if isinstance(key.expression, syntax.GroupingSets):
            members = (member for key_set in key.expression.sets for member in key_set)
            keys += [syntax.Item(member, span=member.span) for member in members]
        else:
            keys.append(key)
    keys = list(dict.fromkeys(keys))
    group_by = tuple(
        key.expression
        if isinstance(key.expression, syntax.GroupingSets | syntax.Star)
        else syntax.Literal("integer", keys.index(key) + 1, span=key.span)
        for key in node.keys
    )
    empty_grouping_set = (syntax.GroupingSets(((),), span=span),)
    return syntax.Select(
        (*keys, *node.aggregates), group_by=group_by or empty_grouping_set, span=span
    )


def _bind_udf_call(call: syntax.Call, binder: ExpressionBinder) -> RowsCall:
    catalog = binder.context.catalog
    udf_call = catalog.resolve_rows_function(
        call.name, calls.bind_positional_arguments(binder, call), call.span
    )
    if udf_call is None:
        message = f'there is no mapper or reducer named "{call.name}"'
        others = (name for name in catalog.list_function_names() if name != call.name)
        hint = suggest_name(call.name, others) or "load it with --functions or add_function()"
        raise Error(message, call.span, hint)
    return udf_call


def _bind_reduce(source: ScopedPlan, node: syntax.PipeReduce, context: Context) -> Plan:
    binder = ExpressionBinder(context, source.scope, "REDUCE")
    reducer = _bind_udf_call(node.call, binder)
    if reducer.kind != "reducer":
        raise Error(
            f'"{reducer.name}" is a mapper', node.call.span, f"use |> MAP {reducer.name}(…)"
        )
    builder = ProjectionBuilder(source.plan)
    keys = tuple(builder.add_column(binder.bind(key.expression)) for key in node.keys)
    if len(set(keys)) < len(keys):
        raise Error("REDUCE names the same key twice", node.span)
    order = builder.add_sort_keys(binder.bind_ordering(node.sort_by))
    call = replace(reducer, arguments=tuple(map(builder.add_argument, reducer.arguments)))
    plan = ReduceRows(builder.plan, keys, order, call)
    names = [key.alias or get_column_name(key.expression) for key in node.keys]
    return project_named(
        plan, zip([*names, *(c.name for c in reducer.outputs)], plan.columns, strict=True)
    )
