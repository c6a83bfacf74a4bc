"""Table functions: readers, series, UNNEST, and user-defined mappers and reducers."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from mrql.common.errors import Error, Span, suggest_name
from mrql.grammar import syntax
from mrql.planner import types
from mrql.planner.binding import calls
from mrql.planner.binding.context import Context
from mrql.planner.binding.expressions import ExpressionBinder, bind_constant
from mrql.planner.binding.projection_builder import (
    ProjectionBuilder,
    get_referenced_columns,
    make_single_row,
)
from mrql.planner.binding.scope import Scope, ScopedPlan, ScopeEntry, make_scoped_plan
from mrql.planner.binding.unnests import require_list
from mrql.planner.expressions import Column, Expr
from mrql.planner.plan import (
    MapRows,
    Plan,
    RowsCall,
    Scan,
    Source,
    Unnest,
    Window,
    WindowCall,
    add_columns,
)

_SERIES_FUNCTIONS = ("range", "generate_series")
_READER_FUNCTIONS = (
    "read_csv",
    "read_json",
    "read_parquet",
    "read_arrow",
    "read_text",
    "read_lines",
)

type LateralExpansion = Callable[[Plan, bool], Plan]
"""Lateral join of a plan with a table function; a left outer join if the flag is set."""


class TableFunction(NamedTuple):
    """`source` is the standalone result. `expand` is set if the arguments may be columns."""

    source: ScopedPlan
    expand: LateralExpansion | None = None


def make_scan(source: Source | None) -> Scan:
    assert source is not None
    columns = tuple(Column(*field) for field in source.fields)
    return Scan(source, columns, tuple(range(len(columns))))


def bind_table_function(node: syntax.Source, context: Context) -> TableFunction:
    alias = node if isinstance(node, syntax.AliasedSource) else None
    function_node = alias.source if alias else node
    assert isinstance(function_node, syntax.TableFunction)
    function = _bind_call(function_node, alias.columns if alias else (), context)
    if alias is None:
        return function
    return function._replace(source=_apply_alias(function.source, alias, function_node.call.name))


def _bind_call(
    node: syntax.TableFunction, aliases: Sequence[str], context: Context
) -> TableFunction:
    call, with_ordinality = node.call, node.with_ordinality
    binder = ExpressionBinder(context, Scope(), "a table function's arguments")
    arguments = list(map(binder.bind, call.arguments))
    if call.name in calls.UNNEST_FUNCTIONS or (
        call.name in _SERIES_FUNCTIONS and get_referenced_columns(*arguments)
    ):
        columns, expand_rows = _bind_unnest(node, arguments, aliases, context)
    elif call.name == "json_each" and not (with_ordinality or call.named_arguments):
        columns, expand_rows = _unnest_structs(
            context.call_builtin(call.name, *arguments, span=call.span), context, call.span
        )
    elif mapper := context.catalog.resolve_rows_function(call.name, arguments, call.span):
        if with_ordinality or call.named_arguments:
            raise Error("a mapper takes neither named arguments nor WITH ORDINALITY", node.span)
        columns, expand_rows = mapper.outputs, bind_mapper(mapper, call.span)
    else:
        plan = _open_source(call, context)
        plan = add_row_number(plan, context, call.span) if with_ordinality else plan
        return TableFunction(make_scoped_plan(plan, call.name))
    scope = Scope(tuple(ScopeEntry(call.name, column.name, column) for column in columns))
    return TableFunction(ScopedPlan(expand_rows(make_single_row(), False), scope), expand_rows)


def _apply_alias(source: ScopedPlan, node: syntax.AliasedSource, function_name: str) -> ScopedPlan:
    """`range(3) AS r` also names its one column r, and `range` remains as a hidden name."""
    if (
        node.columns
        or function_name not in (*_SERIES_FUNCTIONS, *calls.UNNEST_FUNCTIONS)
        or node.name.lower() == function_name
    ):
        return source.with_alias(node.name, node.columns, node.span)
    entries = source.with_alias(node.name, (node.name,), node.span).scope.entries
    return ScopedPlan(
        source.plan, Scope((*entries, entries[0]._replace(name=function_name, hidden=True)))
    )


def _bind_unnest(
    node: syntax.TableFunction, arguments: Sequence[Expr], aliases: Sequence[str], context: Context
) -> tuple[tuple[Column, ...], LateralExpansion]:
    """The columns are created with `aliases` as their names, so that EXPLAIN prints those."""
    call = node.call
    if call.name in _SERIES_FUNCTIONS:
        arguments = [context.call_builtin(call.name, *arguments, span=call.span)]
    if len(arguments) != 1 or call.named_arguments:
        raise Error("UNNEST in FROM takes one list", call.span)
    values = require_list(arguments[0], call.span)
    item_name, position_name, *_ = (*aliases, *(call.name, "ordinality")[len(aliases) :])
    item = Column(item_name, values.type.item)
    position = Column(position_name, types.BIGINT) if node.with_ordinality else None

    def expand_rows(plan: Plan, outer: bool) -> Plan:
        builder = ProjectionBuilder(plan)
        items = {item: builder.add_column(values)}
        return Unnest(builder.plan, items, position, outer)

    return (item,) if position is None else (item, position), expand_rows


def _unnest_structs(
    structs: Expr, context: Context, span: Span
) -> tuple[tuple[Column, ...], LateralExpansion]:
    """Unnest the list `structs` to one row per struct and one column per field."""
    item = Column("entry", structs.type.item)
    fields = {
        Column(name, data_type): calls.extract_field(context, item, name, span)
        for name, data_type in item.type.fields
    }

    def expand_rows(plan: Plan, outer: bool) -> Plan:
        builder = ProjectionBuilder(plan)
        items = {item: builder.add_column(structs)}
        return add_columns(Unnest(builder.plan, items, None, outer), fields)

    return tuple(fields), expand_rows


def bind_mapper(mapper: RowsCall, span: Span) -> LateralExpansion:
    if mapper.kind != "mapper":
        raise Error(f'"{mapper.name}" is a reducer', span, f"use |> REDUCE {mapper.name}(…) BY key")

    def expand_rows(plan: Plan, outer: bool) -> Plan:
        builder = ProjectionBuilder(plan)
        call = replace(mapper, arguments=tuple(map(builder.add_argument, mapper.arguments)))
        return MapRows(builder.plan, call, outer)

    return expand_rows


def _open_source(call: syntax.Call, context: Context) -> Plan:
    clause = f"the arguments of {call.name}"
    arguments = [bind_constant(node, context, clause) for node in call.arguments]
    options = {name: bind_constant(node, context, clause) for name, node in call.named_arguments}
    if (source := context.catalog.open_source(call.name, arguments, options, call.span)) is None:
        hint = suggest_name(
            call.name, [*_READER_FUNCTIONS, *_SERIES_FUNCTIONS, "unnest", "json_each"]
        )
        raise Error(f'unknown table function "{call.name}"', call.span, hint)
    return make_scan(source)


def add_row_number(plan: Plan, context: Context, span: Span) -> Plan:
    """Append a column to `plan` that numbers its rows from 1."""
    counter = context.catalog.resolve_builtin_aggregate("row_number", (), span)
    return Window(plan, (), (), {Column("ordinality", counter.type): WindowCall(counter)})
