"""Actions for the table expressions of a FROM clause."""

from dataclasses import replace

from mrql.common.errors import Error, Span
from mrql.grammar.actions.values import string
from mrql.grammar.syntax import (
    AliasedSource,
    Call,
    Column,
    DerivedTable,
    Expression,
    File,
    Item,
    Join,
    JoinKind,
    Pivot,
    PivotKey,
    Query,
    SampledSource,
    Select,
    Source,
    Star,
    Table,
    TableFunction,
    Unpivot,
    Values,
)

type Alias = tuple[str, tuple[str, ...]]
type SampleSize = tuple[Expression, bool]
type Sampling = tuple[Expression, bool, str | None, int | None]

_DEFAULT_SCHEMAS = ("main", "temp", "memory")


def table(parts: list[str], *, span: Span) -> Table:
    if any(part.lower() not in _DEFAULT_SCHEMAS for part in parts[:-1]):
        hint = f"a file goes in single quotes: '{'.'.join(parts)}'"
        raise Error("schemas are not supported", span, hint)
    return Table(parts[-1], span=span)


def table_or_file(parts: list[str], *, span: Span) -> Source:
    """A dotted name such as `sales.csv` is a file, unless it starts with a default schema."""
    if len(parts) > 1 and parts[0].lower() not in _DEFAULT_SCHEMAS:
        return File(string(".".join(parts), span=span), span=span)
    return table(parts, span=span)


def select_from_source(
    source: Source, columns: tuple[Column, ...] | None = None, *, span: Span
) -> Select:
    items = tuple(Item(column, span=column.span) for column in columns or (Star(span=span),))
    return Select(items, source, span=span)


def table_function(call: Call, with_ordinality: bool, *, span: Span) -> TableFunction:
    arguments, named = [], list(call.named_arguments)
    for argument in call.arguments:
        match argument:
            case Call("=", (Column((option,)), value)):
                named.append((option, value))
            case _:
                arguments.append(argument)
    options = tuple((option.lower(), value) for option, value in named)
    call = replace(call, arguments=tuple(arguments), named_arguments=options)
    return TableFunction(call, with_ordinality, span=span)


def aliased_source(source: Source, alias: Alias, *, span: Span) -> AliasedSource:
    return AliasedSource(source, *alias, span=span)


def values_with_alias(rows: Values, alias: Alias, *, span: Span) -> AliasedSource:
    return aliased_source(DerivedTable(rows, span=rows.span), alias, span=span)


def prefixed_source(alias: str, source: Source, *, span: Span) -> AliasedSource:
    return AliasedSource(source, alias, span=span)


def join_kind(side: str | None, *, span: Span) -> str:
    return side or "inner"


def join(
    left: Source,
    kind: JoinKind,
    right: Source,
    condition: Expression | tuple[Column, ...],
    *,
    span: Span,
) -> Join:
    if isinstance(condition, tuple):
        return Join(left, right, kind, using=condition, span=span)
    return Join(left, right, kind, on=condition, span=span)


def asof_join(
    left: Source,
    kind: JoinKind,
    right: Source,
    condition: Expression | tuple[Column, ...],
    *,
    span: Span,
) -> Join:
    if kind not in ("inner", "left"):
        raise Error(f"ASOF {kind.upper()} JOIN is not supported", span)
    return replace(join(left, kind, right, condition, span=span), asof=True)


def natural_join(left: Source, kind: JoinKind, right: Source, *, span: Span) -> Join:
    return Join(left, right, kind, natural=True, span=span)


def cross_join(left: Source, right: Source, *, span: Span) -> Join:
    return Join(left, right, span=span)


def sampled_source(source: Source, sampling: Sampling, *, span: Span) -> SampledSource:
    return SampledSource(source, *sampling, span=span)


def size_then_method(
    size: SampleSize, method: str | None, seed: str | None, *, span: Span
) -> Sampling:
    if seed is not None and not (seed.isdigit() and len(seed) <= 18):
        raise Error("a sample's seed is an integer of at most 18 digits", span)
    return *size, method and method.lower(), int(seed) if seed else None


def method_then_size(
    method: str | None, size: SampleSize, seed: str | None, *, span: Span
) -> Sampling:
    return size_then_method(size, method, seed, span=span)


def convert_identifier_to_string(value: Expression) -> Expression:
    match value:
        case Column((identifier,)):
            return string(identifier, span=value.span)
        case Call("row", arguments):
            return replace(value, arguments=tuple(map(convert_identifier_to_string, arguments)))
    return value


def pivot_key_with_values(key: Expression, items: tuple[Item, ...], *, span: Span) -> PivotKey:
    values = tuple(
        replace(item, expression=convert_identifier_to_string(item.expression)) for item in items
    )
    return PivotKey(key, values, span=span)


def pivot_key_with_query(key: Expression, query: Query, *, span: Span) -> PivotKey:
    return PivotKey(key, query=query, span=span)


def pivot(
    source: Source,
    aggregates: tuple[Item, ...] | None,
    keys: list[PivotKey] | tuple[PivotKey, ...],
    groups: tuple[Expression, ...] | None,
    *,
    span: Span,
) -> Pivot:
    return Pivot(source, tuple(keys), aggregates or (), groups or (), span=span)


def pivot_query(
    source: Source,
    keys: tuple[PivotKey, ...] | None,
    aggregates: tuple[Item, ...] | None,
    groups: tuple[Expression, ...] | None,
    *,
    span: Span,
) -> Select:
    return select_from_source(pivot(source, aggregates, keys or (), groups, span=span), span=span)


def unpivot(
    source: Source,
    include_nulls: bool,
    value_columns: tuple[str, ...],
    name_column: str,
    items: tuple[Item, ...],
    *,
    span: Span,
) -> Unpivot:
    return Unpivot(source, items, name_column, value_columns, include_nulls, span=span)


def unpivot_query(
    source: Source, items: tuple[Item, ...], names: Alias | None, *, span: Span
) -> Select:
    name_column, value_columns = names or ("name", ("value",))
    return select_from_source(
        Unpivot(source, items, name_column, value_columns, span=span), span=span
    )
