"""Actions for statements other than queries."""

from typing import Any

from mrql.common.errors import Error, Span
from mrql.grammar.actions.sources import convert_identifier_to_string
from mrql.grammar.syntax import (
    Call,
    Column,
    ColumnDefinition,
    CreateTable,
    CreateView,
    Drop,
    Explain,
    Expression,
    IfExists,
    Insert,
    Option,
    Query,
    Set,
    Statement,
    Table,
    TypeName,
)


def script(
    terminated: list[Statement | None] | None, last: Statement | None, *, span: Span
) -> list[Statement]:
    return [statement for statement in [*(terminated or ()), last] if statement]


def _resolve_if_exists(or_replace: bool, if_not_exists: bool, span: Span) -> IfExists:
    if or_replace and if_not_exists:
        raise Error("OR REPLACE and IF NOT EXISTS contradict each other", span)
    return "replace" if or_replace else "skip" if if_not_exists else "fail"


def create_view(
    or_replace: bool,
    if_not_exists: bool,
    view: Table,
    columns: tuple[str, ...],
    query: Query,
    *,
    span: Span,
) -> CreateView:
    if_exists = _resolve_if_exists(or_replace, if_not_exists, span)
    return CreateView(view.name, columns, query, if_exists, span=span)


def create_table(
    or_replace: bool,
    if_not_exists: bool,
    table: Table,
    columns: tuple[ColumnDefinition, ...] | None,
    query: Query | None,
    *,
    span: Span,
) -> CreateTable:
    if not columns and not query:
        raise Error("CREATE TABLE needs a list of columns, or AS and a query", span)
    for column in columns or ():
        if not column.type and not query:
            raise Error(f'the column "{column.name}" needs a type', column.span)
    if_exists = _resolve_if_exists(or_replace, if_not_exists, span)
    return CreateTable(table.name, columns or (), query, if_exists, span=span)


def definition(
    name: str,
    type_name: TypeName | None,
    constraints: list[bool | Expression] | None,
    *,
    span: Span,
) -> ColumnDefinition:
    """Each of `constraints` is a DEFAULT expression, True for NOT NULL, or False for NULL."""
    defaults = (c for c in constraints or () if isinstance(c, Expression))
    not_null = True in (constraints or ())
    return ColumnDefinition(name, type_name, not_null, next(defaults, None), span=span)


def insert(
    table: Table,
    columns: tuple[Column, ...] | None,
    by_name: bool | None,
    query: Query,
    *,
    span: Span,
) -> Insert:
    return Insert(table, columns or (), query, bool(by_name), span=span)


def drop(kind: Any, if_exists: bool, table: Table, *, span: Span) -> Drop:
    return Drop(kind, table, if_exists, span=span)


def option(name: str, value: Expression | None, *, span: Span) -> Option:
    match value and convert_identifier_to_string(value):
        case Call("row", values):
            return Option(name.lower(), values, span=span)
        case single_value:
            return Option(name.lower(), (single_value,) if single_value else (), span=span)


def setting(name: str, value: Expression | None = None, *, span: Span) -> Set:
    return Set(name.lower(), value and convert_identifier_to_string(value), span=span)


def time_zone(zone: Expression, *, span: Span) -> Set:
    return setting("timezone", zone, span=span)


def explain_analyze(statement: Statement, *, span: Span) -> Explain:
    return Explain(statement, analyze=True, span=span)
