"""Dispatch of query nodes to their binding functions."""

from collections.abc import Iterator
from dataclasses import replace

from mrql.common.errors import Error
from mrql.grammar import syntax
from mrql.planner.binding import descriptions
from mrql.planner.binding.context import Context
from mrql.planner.binding.ctes import bind_with
from mrql.planner.binding.order_limit import bind_arrangement
from mrql.planner.binding.pipes import bind_pipe
from mrql.planner.binding.scope import BoundExpression, make_scoped_plan
from mrql.planner.binding.select import bind_select
from mrql.planner.binding.set_operations import bind_set_operation, bind_values
from mrql.planner.binding.sources import bind_source
from mrql.planner.plan import Plan, select_columns


def bind_query(node: syntax.Query, context: Context) -> Plan:
    match node:
        case syntax.Select():
            return bind_select(node, bind_source(node.source, context), context)
        case syntax.OrderLimitQuery(query=syntax.Select() as query, arrangement=clauses):
            return bind_select(query, bind_source(query.source, context), context, clauses)
        case syntax.OrderLimitQuery():
            return _bind_arranged(node, context)
        case syntax.SetOperation(operands=operands):
            return bind_set_operation(
                [bind_query(operand, context) for operand in operands], node, context
            )
        case syntax.Values():
            return bind_values(node, context)
        case syntax.With():
            return bind_with(node, context)
        case syntax.Pipe():
            return bind_pipe(node, context)
        case syntax.Describe():
            return descriptions.bind_describe(node, context)
        case syntax.Summarize():
            return descriptions.bind_summarize(node, context)
        case syntax.ShowTables():
            return descriptions.bind_show_tables(context)
    raise Error("ITERATE must be the whole query of a table in WITH", node.span)


def _bind_arranged(node: syntax.OrderLimitQuery, context: Context) -> Plan:
    """A key may also be an item of any SELECT of a set operation, by alias or by equal syntax."""
    plan = bind_query(node.query, context)
    source, columns = make_scoped_plan(plan), plan.columns

    def resolve_key(key: syntax.SortKey) -> syntax.SortKey:
        expression = key.expression
        name = expression.parts[-1].lower() if isinstance(expression, syntax.Column) else None
        if isinstance(expression, syntax.Literal) or (
            name and source.scope.has_name(expression.span.text)
        ):
            return key
        for items in _iter_select_lists(node.query):
            for item, column in zip(items, columns, strict=False):
                if item.expression == expression or (name and name == _get_item_name(item)):
                    return replace(key, expression=BoundExpression(column, span=key.span))
        return key

    clauses = replace(node.arrangement, order_by=tuple(map(resolve_key, node.arrangement.order_by)))
    return select_columns(bind_arrangement(source, clauses, context).plan, columns)


def _get_item_name(item: syntax.Item) -> str | None:
    if item.alias is None and isinstance(item.expression, syntax.Column):
        return item.expression.parts[-1].lower()
    return item.alias and item.alias.lower()


def _iter_select_lists(node: syntax.Query) -> Iterator[tuple[syntax.Item, ...]]:
    """Yield the select lists whose items match the output's columns by position."""
    match node:
        case syntax.Select(items=items):
            if not any(isinstance(item.expression, syntax.Star) for item in items):
                yield items
        case syntax.SetOperation(operands=operands, by_name=False):
            for operand in operands:
                yield from _iter_select_lists(operand)
        case syntax.OrderLimitQuery(query=query) | syntax.With(query=query):
            yield from _iter_select_lists(query)
