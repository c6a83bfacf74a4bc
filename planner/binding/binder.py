"""Binding statements: the entry point of this package."""

import contextlib
from collections.abc import Sequence

from mrql.common.errors import Error, suggest_name
from mrql.grammar import syntax
from mrql.planner import coercion, types
from mrql.planner.binding import literals, statements
from mrql.planner.binding.context import Context, StatementState
from mrql.planner.binding.environment import Environment, View
from mrql.planner.binding.expressions import ExpressionBinder, MissingParameter, bind_constant
from mrql.planner.binding.projection_builder import project_named, project_visible
from mrql.planner.binding.queries import bind_query
from mrql.planner.binding.scope import Scope, make_scoped_plan
from mrql.planner.binding.set_operations import bind_values
from mrql.planner.binding.sources import bind_view, make_unknown_table_error
from mrql.planner.binding.type_names import resolve_type
from mrql.planner.expressions import Case, Column, Expr, IsNull
from mrql.planner.plan import Plan, Values
from mrql.planner.types import Field


def bind_statement(node: syntax.Statement, environment: Environment) -> statements.Statement:
    try:
        return _bind_statement(node, Context(environment, StatementState(bind_query)))
    except RecursionError:
        raise Error("the query's views, CTEs or aliases are nested too deeply", node.span) from None


def _bind_statement(node: syntax.Statement, context: Context) -> statements.Statement:
    match node:
        case syntax.Query():
            return statements.Query(context.bind(node))
        case syntax.CreateView() | syntax.CreateTable() if _should_skip_create(node, context):
            return statements.Skip()
        case syntax.CreateView(name=name, columns=columns, query=query):
            view = View(name, columns, query, context.environment.parameters)
            with contextlib.suppress(MissingParameter):
                bind_view(view, context, node.span)
            return statements.CreateView(view)
        case syntax.CreateTable():
            return statements.CreateTable(
                node.name, _bind_create_table(node, context), node.columns
            )
        case syntax.Insert():
            return statements.Insert(node.table.name, _bind_insert(node, context))
        case syntax.Drop():
            return _bind_drop(node, context)
        case syntax.Copy():
            return _bind_copy(node, context)
        case syntax.Set(name=name, value=value):
            constant = None if value is None else bind_constant(value, context, "SET")
            return statements.Set(name, constant, node.span)
        case syntax.Explain(statement=statement, analyze=analyze):
            inner = _bind_statement(statement, context)
            if isinstance(inner, statements.Runnable):
                return statements.Explain(inner, analyze)
            raise Error("this statement has no stages to explain", statement.span)
    raise AssertionError(node)


def _get_object_kind(name: str, context: Context) -> str | None:
    if name.lower() in context.environment.views:
        return "view"
    return "table" if name.lower() in map(str.lower, context.catalog.list_table_names()) else None


def _should_skip_create(node: syntax.CreateView | syntax.CreateTable, context: Context) -> bool:
    """Whether IF NOT EXISTS applies. Raises if the name exists and cannot be replaced."""
    existing = _get_object_kind(node.name, context)
    requested = "view" if isinstance(node, syntax.CreateView) else "table"
    if existing is None or (node.if_exists == "replace" and existing == requested):
        return False
    if node.if_exists == "skip":
        return True
    hint = "use CREATE OR REPLACE" if existing == requested else f"DROP {existing.upper()} it first"
    raise Error(f'{existing} "{node.name}" already exists', node.span, hint)


def _bind_create_table(node: syntax.CreateTable, context: Context) -> Plan:
    names = [column.name for column in node.columns]
    if len(set(map(str.lower, names))) < len(names):
        raise Error("the columns of a table need different names", node.span)
    if node.query is not None:
        if typed := [column for column in node.columns if column.type is not None]:
            hint = "cast in the query, or create the table and then INSERT"
            raise Error("CREATE TABLE … AS takes only the names of columns", typed[0].span, hint)
        return project_visible(
            make_scoped_plan(context.bind(node.query)).with_alias(node.name, names, node.span)
        )
    columns = []
    for definition in node.columns:
        assert definition.type is not None
        columns.append(Column(definition.name, resolve_type(definition.type)))
        coercion.cast(_bind_default(definition, context), columns[-1].type, definition.span)
    return Values(tuple(columns), ())


def _bind_default(definition: syntax.ColumnDefinition | None, context: Context) -> Expr:
    if definition is None or definition.default is None:
        return literals.NULL
    return ExpressionBinder(context, Scope(), "DEFAULT").bind(definition.default)


def _bind_insert(node: syntax.Insert, context: Context) -> Plan:
    table, span = node.table, node.span
    if _get_object_kind(table.name, context) == "view":
        raise Error(f'"{table.name}" is a view, so INSERT cannot modify it', table.span)
    if (source := context.catalog.get_table(table.name)) is None:
        raise make_unknown_table_error(table, context.environment)
    definitions = {
        definition.name: definition
        for definition in context.environment.column_definitions.get(table.name.lower(), ())
    }
    plan, targets = _bind_insert_source(node, source.fields, context)
    provided = dict(zip(targets, plan.columns, strict=True))
    values = [
        (
            field.name,
            coercion.cast(
                provided.get(field) or _bind_default(definitions.get(field.name), context),
                field.type,
                span,
            ),
        )
        for field in source.fields
    ]
    plan = project_named(plan, values)
    return project_named(
        plan,
        [
            (c.name, _check_not_null(c, definitions.get(c.name), table, context))
            for c in plan.columns
        ],
    )


def _bind_insert_source(
    node: syntax.Insert, fields: Sequence[Field], context: Context
) -> tuple[Plan, Sequence[Field]]:
    """Return the plan of the inserted rows, and the target field of each of its columns."""
    query = node.query
    if node.by_name:
        plan = context.bind(query)
        return plan, _resolve_fields(
            [syntax.Column((c.name,), span=query.span) for c in plan.columns], fields
        )
    targets = _resolve_fields(node.columns, fields) or fields
    if isinstance(query, syntax.Values) and all(len(row) == len(targets) for row in query.rows):
        return bind_values(query, context, [f.type for f in targets]), targets
    plan = context.bind(query)
    if len(plan.columns) != len(targets):
        raise Error(f"INSERT needs {len(targets)} columns, not {len(plan.columns)}", query.span)
    return plan, targets


def _resolve_fields(columns: Sequence[syntax.Column], fields: Sequence[Field]) -> list[Field]:
    by_name = {field.name.lower(): field for field in fields}
    selected: list[Field] = []
    for column in columns:
        name = column.parts[-1]
        if (field := by_name.get(name.lower())) is None:
            hint = suggest_name(name, (other.name for other in fields))
            raise Error(f'the table has no column "{name}"', column.span, hint)
        if field in selected:
            raise Error(f'column "{name}" is specified twice', column.span)
        selected.append(field)
    return selected


def _check_not_null(
    column: Column,
    definition: syntax.ColumnDefinition | None,
    table: syntax.Table,
    context: Context,
) -> Expr:
    if definition is None or not definition.not_null:
        return column
    message = literals.make_text_literal(
        f'column "{column.name}" of "{table.name}" is NOT NULL, and got NULL'
    )
    failure = context.call_builtin("error", message, span=table.span)
    return Case((IsNull(column), coercion.cast(failure, column.type), column))


def _bind_drop(node: syntax.Drop, context: Context) -> statements.Statement:
    name = node.table.name
    existing = _get_object_kind(name, context)
    if existing == node.kind:
        return statements.Drop(name)
    if existing is not None:
        raise Error(f'"{name}" is a {existing}', node.table.span, f"use DROP {existing.upper()}")
    if node.if_exists:
        return statements.Skip()
    raise make_unknown_table_error(node.table, context.environment)


def _bind_copy(node: syntax.Copy, context: Context) -> statements.Copy:
    path = bind_constant(node.path, context, "a path", types.VARCHAR).value
    if not path:
        raise Error("COPY needs a path", node.path.span)
    options = {}
    for option in node.options:
        if option.name in options:
            raise Error(f"option {option.name.upper()} is specified twice", option.span)
        options[option.name] = tuple(bind_constant(v, context, "an option") for v in option.values)
    return statements.Copy(
        project_visible(make_scoped_plan(context.bind(node.query))), path, options, node.span
    )
