"""The syntax tree of a script, before name resolution.

Table and column names keep their original case. Function, type, option and operator names are lower
case.
"""

import typing
from dataclasses import dataclass, field
from decimal import Decimal

from mrql.common.errors import Span


@typing.dataclass_transform(frozen_default=True, field_specifiers=(field,))
def _node[T](cls: type[T]) -> type[T]:
    """Generate only `__init__`. Generating the methods of `Node` per class would slow start-up."""
    return dataclass(slots=True, eq=False, repr=False)(cls)


@_node
class Node:
    """Equality ignores `span`, so the same text at two locations gives equal nodes."""

    span: Span = field(kw_only=True)

    def get_field_values(self) -> tuple[object, ...]:
        """Return the values of all fields except `span`."""
        names: tuple[str, ...] = self.__match_args__
        return tuple([getattr(self, name) for name in names])

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self.get_field_values() == other.get_field_values()

    def __hash__(self) -> int:
        return hash(self.get_field_values())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.get_field_values()))})"


class Expression(Node):
    __slots__ = ()


class Source(Node):
    """A table expression in a FROM clause."""

    __slots__ = ()


class Statement(Node):
    __slots__ = ()


class Query(Statement):
    """A statement that returns rows and can be nested in another."""

    __slots__ = ()


class PipeOperator(Node):
    """The operator after `|>`."""

    __slots__ = ()


# Types


@_node
class TypeName(Node):
    """A type as written: `decimal` with modifiers (9, 2), `map` with two children.

    `T[]` and `T[3]` are `list` with one child. A `struct` names its children in `field_names`.
    Multi-word names are normalised to `double`, `varchar`, `timestamp`, `timestamptz`, `timetz`.
    """

    name: str
    modifiers: tuple[int, ...] = ()
    children: tuple[TypeName, ...] = ()
    field_names: tuple[str, ...] = ()


# Expressions


@_node
class Literal(Expression):
    """A constant. A minus sign before a number is part of it."""

    kind: typing.Literal["null", "boolean", "integer", "decimal", "double", "string"]
    value: bool | int | Decimal | float | str | None


@_node
class Parameter(Expression):
    name: str


@_node
class Column(Expression):
    """`a`, `t.a`, `t.a.field`, or a niladic function such as `current_date` (columns shadow it)."""

    parts: tuple[str, ...]


@_node
class Star(Expression):
    """`*`, `t.*` or `COLUMNS(…)`; as a function's argument, `count(*)`.

    `in_columns` marks `COLUMNS(…)`, which expands the enclosing expression once for each column.
    Its `selector` is a regular expression, a list of names or a `Lambda`.
    """

    qualifier: tuple[str, ...] = ()
    exclude: tuple[Column, ...] = ()
    replace: tuple[Item, ...] = ()
    rename: tuple[Item, ...] = ()
    in_columns: bool = False
    selector: Expression | None = None
    unpacked: bool = False  # `*COLUMNS(…)`: one argument for each column.


@_node
class Call(Expression):
    """A function or an operator.

    Operators have these names:
      `and`, `or` (two or more arguments), `not`, `is null`, `is distinct from`,
      `=`, `<>`, `<`, `<=`, `>`, `>=`, `between` (value, low, high), `in` (value, *candidates),
      `like`, `ilike` (value, pattern[, escape]), `glob`,
      `+`, `-` (one argument or two), `*`, `/`, `//`, `%`, `||`, `&`, `|`, `<<`, `>>`, `~` (one).
    A negated form, such as NOT IN or IS NOT NULL, is `not` applied to the positive form.

    Other syntax is desugared to the equivalent DuckDB function:
      `[a, b]` list_value, `(a, b)` row, `{k: v}` struct_pack (named arguments), `MAP {k: v}` map,
      `x[i]` array_extract, `x[i:j:step]` array_slice (an omitted bound is 1 or -1),
      `(x).f` struct_extract, `->` json_extract, `->>` json_extract_string, `^` and `**` pow,
      `x IN list` contains, SIMILAR TO regexp_full_match, `~` regexp_matches, `^@` starts_with,
      AT TIME ZONE timezone, EXTRACT date_part, POSITION instr, SUBSTRING substring,
      TRIM trim, ltrim or rtrim, `INTERVAL n DAY` to_days (likewise per unit), `x.f(y)` f(x, y),
      `[e FOR x IN l IF c]` list_transform over list_filter.
    `x IS TRUE` is `not (x::BOOLEAN is distinct from true)`. WITHIN GROUP sets `order_by`, or for
    percentile_cont, percentile_disc and mode becomes quantile_cont, quantile_disc and mode.
    """

    name: str
    arguments: tuple[Expression, ...] = ()
    named_arguments: tuple[tuple[str, Expression], ...] = ()
    distinct: bool = False
    order_by: tuple[SortKey, ...] = ()
    filter: Expression | None = None
    ignore_nulls: bool = False
    over: Window | None = None


@_node
class Cast(Expression):
    """CAST, TRY_CAST, `::`, and typed literals such as `DATE '2024-01-31'`."""

    operand: Expression
    type: TypeName
    lenient: bool = False


@_node
class Case(Expression):
    """Each branch is (WHEN, THEN). WHEN is compared with `operand`, or else is a condition."""

    operand: Expression | None
    branches: tuple[tuple[Expression, Expression], ...]
    else_result: Expression | None


@_node
class Lambda(Expression):
    """`lambda x: body`, or `x -> body` as an argument of a function that takes a lambda."""

    parameters: tuple[str, ...]
    body: Expression


@_node
class Subquery(Expression):
    """A scalar subquery, `EXISTS (query)` or `ARRAY(query)`."""

    kind: typing.Literal["scalar", "exists", "array"]
    query: Query


@_node
class QuantifiedComparison(Expression):
    """`operand = ANY (query)`, with any comparison.

    IN is `= ANY`; ALL is `not` of ANY with the negated comparison; a list instead of the query
    becomes `SELECT unnest(list)`. The operand is a call of `row` in `(a, b) IN (query)`.
    """

    operand: Expression
    comparison: str
    query: Query


@_node
class GroupingSets(Expression):
    """Valid only in GROUP BY. ROLLUP and CUBE are expanded to their grouping sets."""

    sets: tuple[tuple[Expression, ...], ...]


@_node
class Item(Node):
    """An expression with an optional alias."""

    expression: Expression
    alias: str | None = None


@_node
class SortKey(Node):
    """`ORDER BY ALL` is one key whose expression is a `Star` without modifiers."""

    expression: Expression
    descending: bool = False
    nulls_first: bool | None = None


@_node
class FrameBound(Node):
    """`offset` is None for UNBOUNDED and CURRENT ROW."""

    side: typing.Literal["preceding", "current", "following"]
    offset: Expression | None = None


@_node
class Frame(Node):
    unit: typing.Literal["rows", "range", "groups"]
    start: FrameBound
    end: FrameBound
    exclude: typing.Literal["current row", "group", "ties"] | None = None


@_node
class Window(Node):
    """A window specification. `base` names the window of the WINDOW clause that it extends."""

    base: str | None = None
    partition_by: tuple[Expression, ...] = ()
    order_by: tuple[SortKey, ...] = ()
    frame: Frame | None = None


# Sources


@_node
class Table(Source):
    """A table, view or CTE by its name."""

    name: str


@_node
class File(Source):
    """`FROM 'logs/*.csv'`, or `FROM $path`."""

    path: Literal | Parameter


@_node
class TableFunction(Source):
    """`read_csv(…)`, `range(…)`, `unnest(…)` or a mapper. `name = value` is a named argument."""

    call: Call
    with_ordinality: bool = False


@_node
class DerivedTable(Source):
    """A query in FROM. It may refer to the sources on its left, with or without LATERAL."""

    query: Query


@_node
class AliasedSource(Source):
    source: Source
    name: str
    columns: tuple[str, ...] = ()


type JoinKind = typing.Literal["inner", "left", "right", "full", "semi", "anti"]


@_node
class Join(Source):
    """A comma or CROSS JOIN is an inner join with no condition."""

    left: Source
    right: Source
    kind: JoinKind = "inner"
    on: Expression | None = None
    using: tuple[Column, ...] = ()
    natural: bool = False
    asof: bool = False


@_node
class SampledSource(Source):
    """TABLESAMPLE on one source, or USING SAMPLE on the entire FROM clause."""

    source: Source
    size: Expression
    is_percent: bool
    method: str | None = None
    seed: int | None = None


@_node
class PivotKey(Node):
    """An expression to pivot on. Without `values` or `query`, its values are read from the data."""

    expression: Expression
    values: tuple[Item, ...] = ()
    query: Query | None = None


@_node
class Pivot(Source):
    """The PIVOT clause. The PIVOT statement is parsed as `SELECT * FROM` this node.

    No `aggregates` means count(*); no `group_by` means every column that is not otherwise used.
    """

    source: Source
    keys: tuple[PivotKey, ...]
    aggregates: tuple[Item, ...] = ()
    group_by: tuple[Expression, ...] = ()


@_node
class Unpivot(Source):
    """The UNPIVOT clause or statement.

    With several `value_columns`, each of `columns` is a call of `row`.
    """

    source: Source
    columns: tuple[Item, ...]
    name_column: str = "name"
    value_columns: tuple[str, ...] = ("value",)
    include_nulls: bool = False


# Queries


@_node
class Select(Query):
    """A bare `FROM t` selects one `Star`. `GROUP BY ()` is one empty grouping set."""

    items: tuple[Item, ...]
    source: Source | None = None
    where: Expression | None = None
    group_by: tuple[Expression, ...] = ()
    group_by_all: bool = False
    having: Expression | None = None
    windows: tuple[tuple[str, Window], ...] = ()
    qualify: Expression | None = None
    distinct: bool = False
    distinct_on: tuple[Expression, ...] = ()


@_node
class Values(Query):
    rows: tuple[tuple[Expression, ...], ...]


type SetOperator = typing.Literal["union", "intersect", "except"]


@_node
class SetOperation(Query):
    """Consecutive UNIONs with equal modifiers are one node; INTERSECT and EXCEPT are binary."""

    operator: SetOperator
    operands: tuple[Query, ...]
    all: bool = False
    by_name: bool = False


@_node
class Distribution(Node):
    """DISTRIBUTE BY. Only the keys of RANGE may have a direction."""

    keys: tuple[SortKey, ...]
    by_range: bool = False
    partitions: Expression | None = None


@_node
class OrderLimit(PipeOperator):
    """The trailing clauses of a query, each of which is also a pipe operator.

    CLUSTER BY sets both `distribution` and `sort_by`.
    """

    order_by: tuple[SortKey, ...] = ()
    distribution: Distribution | None = None
    sort_by: tuple[SortKey, ...] = ()
    limit: Expression | None = None
    offset: Expression | None = None


@_node
class OrderLimitQuery(Query):
    """When `query` is a `Select`, the keys may also use the columns of its FROM clause."""

    query: Query
    arrangement: OrderLimit


@_node
class CommonTableExpression(Node):
    name: str
    columns: tuple[str, ...]
    query: Query


@_node
class With(Query):
    tables: tuple[CommonTableExpression, ...]
    query: Query
    recursive: bool = False


@_node
class Iterate(Query):
    """Valid only as the entire body of a CTE, which `step` and `until` reference by name."""

    start: Query
    step: Query
    until: Query | None
    max_rounds: Expression


@_node
class Describe(Query):
    query: Query


@_node
class Summarize(Query):
    query: Query


@_node
class ShowTables(Query):
    pass


@_node
class Pipe(Query):
    """`query |> operator |> …`. After a bare FROM, its table names stay in scope."""

    query: Query
    operators: tuple[PipeOperator, ...]


# Pipe operators


@_node
class PipeSelect(PipeOperator):
    """Also `EXTEND e` as `*, e`, and `DISTINCT` as `DISTINCT *`; both preserve table names."""

    select: Select
    preserves_table_names: bool = False


@_node
class PipeEdit(PipeOperator):
    """SET, DROP and RENAME, as the star modifiers REPLACE, EXCLUDE and RENAME."""

    star: Star


@_node
class PipeAs(PipeOperator):
    name: str


@_node
class PipeWhere(PipeOperator):
    condition: Expression


@_node
class PipeAggregate(PipeOperator):
    """Outputs the keys, then the aggregates. A key may be `GroupingSets`."""

    aggregates: tuple[Item, ...]
    keys: tuple[Item, ...]


@_node
class PipeInput(Source):
    """The pipe's input, as the left side of a `PipeJoin`."""


@_node
class PipeJoin(PipeOperator):
    join: Join


@_node
class PipeSetOperation(PipeOperator):
    """The pipe's input is the first operand, followed by the operands of `operation`."""

    operation: SetOperation


@_node
class PipeMap(PipeOperator):
    call: Call


@_node
class PipeReduce(PipeOperator):
    call: Call
    keys: tuple[Item, ...]
    sort_by: tuple[SortKey, ...] = ()


# Statements

type IfExists = typing.Literal["fail", "replace", "skip"]


@_node
class CreateView(Statement):
    name: str
    columns: tuple[str, ...]
    query: Query
    if_exists: IfExists = "fail"


@_node
class ColumnDefinition(Node):
    """`type` is None only in `CREATE TABLE t (a, b) AS query`."""

    name: str
    type: TypeName | None
    not_null: bool = False
    default: Expression | None = None


@_node
class CreateTable(Statement):
    name: str
    columns: tuple[ColumnDefinition, ...]
    query: Query | None
    if_exists: IfExists = "fail"


@_node
class Insert(Statement):
    table: Table
    columns: tuple[Column, ...]
    query: Query
    by_name: bool = False


@_node
class Drop(Statement):
    kind: typing.Literal["table", "view"]
    table: Table
    if_exists: bool = False


@_node
class Option(Node):
    """A COPY option. An identifier is a string, `(a, b)` is two values, and `HEADER` has none."""

    name: str
    values: tuple[Expression, ...] = ()


@_node
class Copy(Statement):
    query: Query
    path: Expression
    options: tuple[Option, ...] = ()


@_node
class Set(Statement):
    """SET, or RESET if `value` is None. An identifier as the value is a string."""

    name: str
    value: Expression | None


@_node
class Explain(Statement):
    statement: Statement
    analyze: bool = False
