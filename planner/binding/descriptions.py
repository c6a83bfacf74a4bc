"""Queries about tables: DESCRIBE, SUMMARIZE and SHOW TABLES."""

from collections.abc import Iterable, Sequence

from mrql.common.errors import Span
from mrql.grammar import syntax
from mrql.planner import coercion, types
from mrql.planner.binding.context import Context
from mrql.planner.binding.grouping import Grouping
from mrql.planner.binding.projection_builder import PendingCall, ProjectionBuilder, project_named
from mrql.planner.expressions import Case, Column, Compare, Expr, Literal
from mrql.planner.plan import Plan, Unnest, Values

_NULL_TEXT = Literal(None, types.VARCHAR)
_TEMPORAL_TYPES = (types.DATE, types.TIME, types.TIMESTAMP, types.TIMESTAMPTZ)
_QUARTILES = {"q25": 0.25, "q50": 0.5, "q75": 0.75}


def _make_text_table(names: Sequence[str], rows: Iterable[Sequence[str | None]]) -> Plan:
    columns = tuple(Column(name, types.VARCHAR) for name in names)
    return Values(columns, tuple(tuple(Literal(v, types.VARCHAR) for v in row) for row in rows))


def bind_show_tables(context: Context) -> Plan:
    views = (view.name for view in context.environment.views.values())
    names = sorted([*context.catalog.list_table_names(), *views])
    return _make_text_table(["name"], ([name] for name in names))


def bind_describe(node: syntax.Describe, context: Context) -> Plan:
    definitions: dict[str, syntax.ColumnDefinition] = {}
    match node.query:
        case syntax.Select(
            items=(syntax.Item(expression=syntax.Star()),), source=syntax.Table(name=name)
        ):
            definitions = {
                definition.name: definition
                for definition in context.environment.column_definitions.get(name.lower(), ())
            }
    rows = []
    for column in context.bind(node.query).columns:
        definition = definitions.get(column.name)
        nullable = "NO" if definition and definition.not_null else "YES"
        default = definition.default.span.text if definition and definition.default else None
        rows.append([column.name, str(column.type), nullable, None, default, None])
    return _make_text_table(["column_name", "column_type", "null", "key", "default", "extra"], rows)


def bind_summarize(node: syntax.Summarize, context: Context) -> Plan:
    """Aggregate once into one list per statistic, then unnest to one row per input column."""
    source, grouping = context.bind(node.query), Grouping()
    summaries = [
        _summarize_column(column, grouping, context, node.span) for column in source.columns
    ]
    builder = ProjectionBuilder(grouping.apply(source))
    items = {}
    for name in summaries[0]:
        values = context.call_builtin(
            "list_value", *(summary[name] for summary in summaries), span=node.span
        )
        items[Column(name, values.type.item)] = builder.add_column(values)
    return project_named(Unnest(builder.plan, items), [(column.name, column) for column in items])


def _summarize_column(
    column: Column, grouping: Grouping, context: Context, span: Span
) -> dict[str, Expr]:
    def add_aggregate(name: str, *arguments: Expr) -> Expr:
        call = context.catalog.resolve_builtin_aggregate(name, arguments, span)
        return grouping.add_call(PendingCall(call))

    def aggregate_as_text(is_applicable: bool, name: str, *options: Expr) -> Expr:
        return (
            coercion.cast(add_aggregate(name, column, *options), types.VARCHAR)
            if is_applicable
            else _NULL_TEXT
        )

    is_numeric = column.type.is_numeric
    has_mean = is_numeric or column.type in _TEMPORAL_TYPES
    row_count = add_aggregate("count")
    null_count = context.call_builtin("-", row_count, add_aggregate("count", column), span=span)
    scaled = context.call_builtin("*", null_count, Literal(100.0, types.DOUBLE), span=span)
    percentage = coercion.cast(
        context.call_builtin("/", scaled, row_count, span=span), types.make_decimal_type(9, 2)
    )
    has_rows = Compare(">", row_count, Literal(0, row_count.type))
    return {
        "column_name": Literal(column.name, types.VARCHAR),
        "column_type": Literal(str(column.type), types.VARCHAR),
        "min": aggregate_as_text(True, "min"),
        "max": aggregate_as_text(True, "max"),
        "approx_unique": add_aggregate("approx_count_distinct", column),
        "avg": aggregate_as_text(has_mean, "avg"),
        "std": aggregate_as_text(is_numeric, "stddev_samp"),
        **{
            name: aggregate_as_text(has_mean, "approx_quantile", Literal(fraction, types.FLOAT))
            for name, fraction in _QUARTILES.items()
        },
        "count": row_count,
        "null_percentage": Case((has_rows, percentage, Literal(None, percentage.type))),
    }
