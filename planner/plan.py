"""Logical plan nodes. They are immutable and compare by identity.

Exactly one node defines each column id, and the column keeps that id up to the root. Nodes that
group, sort or partition take column references, which a `Project` computes first. Every node
preserves row order except `Join`, `Window` and those that group or partition.
"""

import typing
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self

from mrql.common.errors import Span
from mrql.common.records import record
from mrql.planner.expressions import TRUE, Column, Compare, Expr, Literal, make_conjunction
from mrql.planner.settings import Settings
from mrql.planner.types import Field, Type


class ColumnStatistics(NamedTuple):
    """Estimates, not guarantees. `low` and `high` use the representation of `Literal.value`."""

    low: Any = None
    high: Any = None
    distinct_count: float | None = None
    null_fraction: float = 0.0
    width: float = 8.0  # In-memory bytes per value.


class Split(Protocol):
    """The picklable part of a source that one map task reads."""

    @property
    def label(self) -> str: ...

    @property
    def byte_count(self) -> int:
        """The approximate number of bytes to read."""


class Source(Protocol):
    """A snapshot of files or an in-memory table, taken when the query was bound."""

    @property
    def label(self) -> str: ...

    @property
    def fields(self) -> Sequence[Field]: ...

    def estimate_row_count(self) -> float: ...

    def get_statistics(self, position: int) -> ColumnStatistics: ...

    def compute_splits(self, scan: Scan, settings: Settings) -> Sequence[Split]:
        """Return the splits that may contain rows for `scan`, in row order."""


class Target(Protocol):
    """The destination of a COPY. It is picklable, because workers stage its files."""

    @property
    def label(self) -> str: ...

    @property
    def single_file(self) -> bool:
        """Whether one task must write every row."""


class Plan:
    if TYPE_CHECKING:

        @property
        def columns(self) -> tuple[Column, ...]: ...

        @property
        def inputs(self) -> tuple[Plan, ...]: ...

    else:
        inputs = ()  # Not a property, so that a node may have it as a field.

    def with_inputs(self, inputs: tuple[Plan, ...]) -> Self:
        return self


@record(eq=False)
class Unary(Plan):
    source: Plan

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.source.columns

    @property
    def inputs(self) -> tuple[Plan, ...]:
        return (self.source,)

    def with_inputs(self, inputs: tuple[Plan, ...]) -> Self:
        copy = object.__new__(type(self))  # Hot path: `dataclasses.replace` is too slow.
        vars(copy).update(vars(self), source=inputs[0])
        return copy


class SortKey(NamedTuple):
    column: Column
    descending: bool = False
    nulls_first: bool = False


@record(eq=False)
class Scan(Plan):
    """The fields at `positions` of a source.

    `hints` are conditions on `columns` that a `Filter` above enforces; the source may use them to
    skip files and row groups.
    """

    source: Source
    columns: tuple[Column, ...]
    positions: tuple[int, ...]
    hints: tuple[Expr, ...] = ()


@record(eq=False)
class Values(Plan):
    """Rows of expressions that use no column. There may be no rows, or no columns."""

    columns: tuple[Column, ...]
    rows: tuple[tuple[Expr, ...], ...]


@record(eq=False)
class Filter(Unary):
    predicate: Expr


@record(eq=False)
class Project(Unary):
    """Exactly these columns, in this order. A column that passes through maps to itself."""

    items: dict[Column, Expr]

    @property
    def columns(self) -> tuple[Column, ...]:
        return tuple(self.items)


@record(eq=False)
class Unnest(Unary):
    """Repeats each row per list item. Several lists are zipped and padded with NULL.

    `items` maps each output column to its list column. With `outer`, a row without items is output
    once, with NULLs.
    """

    items: dict[Column, Column]
    ordinality: Column | None = None
    outer: bool = False

    @property
    def columns(self) -> tuple[Column, ...]:
        position = () if self.ordinality is None else (self.ordinality,)
        return (*self.source.columns, *self.items, *position)


class JoinKey(NamedTuple):
    """Two expressions of the same type that must be equal. If `is_null_safe`, NULL equals NULL."""

    left: Expr
    right: Expr
    is_null_safe: bool = False

    @property
    def equality(self) -> Expr:
        return Compare("is not distinct" if self.is_null_safe else "=", self.left, self.right)


type JoinKind = typing.Literal["inner", "left", "right", "full", "semi", "anti", "mark", "single"]


@record(eq=False)
class Join(Plan):
    """Pairs of rows whose `keys` are equal and for which `condition` is true.

    "semi" and "anti" keep the left rows with and without a match. "mark" keeps all of them and
    adds `mark`: whether there is a match, never NULL. "single" is a left join in which a second
    match is an error. The binder puts all of ON in `condition`, and rewrites extract `keys`.

    `lateral`, only in bound plans, lets `right` use the columns of `left`.
    """

    kind: JoinKind
    left: Plan
    right: Plan
    keys: tuple[JoinKey, ...] = ()
    condition: Expr = TRUE
    mark: Column | None = None
    lateral: bool = False
    span: Span | None = None

    @property
    def columns(self) -> tuple[Column, ...]:
        if self.mark is not None:
            return (*self.left.columns, self.mark)
        if self.kind in ("semi", "anti"):
            return self.left.columns
        return self.left.columns + self.right.columns

    @property
    def inputs(self) -> tuple[Plan, ...]:
        return (self.left, self.right)

    def with_inputs(self, inputs: tuple[Plan, ...]) -> Self:
        return replace(self, left=inputs[0], right=inputs[1])


@record(slots=True)
class AggregateCall:
    """An aggregate over the rows for which `filter` is true.

    Workers look up a built-in by `name`; a user-defined aggregate is serialised in `udf`. count(*)
    has no arguments. Inside a plan every argument is a `Column` or a `Literal`.
    """

    name: str
    arguments: tuple[Expr, ...]
    type: Type
    distinct: bool = False
    filter: Column | None = None
    order: tuple[SortKey, ...] = ()
    udf: Hashable = None
    span: Span | None = field(default=None, compare=False)
    # The state is smaller than its input rows, so partial aggregation reduces the shuffle size.
    has_compact_state: bool = True


type Phase = typing.Literal["single_phase", "combine", "recombine", "finish"]


@record(eq=False)
class Aggregate(Unary):
    """One row for each distinct value of `keys`; with no keys, exactly one row.

    Lowering sets `phase`: "combine" turns rows into partial states, "recombine" merges states into
    states, and "finish" merges them into results. A state is stored in its result's column.
    """

    keys: tuple[Column, ...]
    calls: dict[Column, AggregateCall]
    phase: Phase = "single_phase"

    @property
    def columns(self) -> tuple[Column, ...]:
        return (*self.keys, *self.calls)


@record(eq=False)
class GroupingSets(Unary):
    """An `Aggregate` for each of `sets`, whose index is output as `set_index` (an INTEGER).

    `keys` maps each output key to the source's column; it is NULL in the sets that omit it.
    """

    keys: dict[Column, Column]
    sets: tuple[tuple[Column, ...], ...]  # Each set contains output keys.
    set_index: Column
    calls: dict[Column, AggregateCall]

    @property
    def columns(self) -> tuple[Column, ...]:
        return (*self.keys, self.set_index, *self.calls)


class FrameBound(NamedTuple):
    """For ROWS and GROUPS, `offset` is a BIGINT distance.

    For RANGE it is the bounding value itself: the sort key plus or minus the distance, in a type
    to which the sort key casts without loss. None means UNBOUNDED.
    """

    side: typing.Literal["preceding", "current", "following"]
    offset: Column | Literal | None = None


class Frame(NamedTuple):
    unit: typing.Literal["rows", "range", "groups"] = "range"
    start: FrameBound = FrameBound("preceding")
    end: FrameBound = FrameBound("current")
    exclude: typing.Literal["no others", "current row", "group", "ties"] = "no others"

    @property
    def is_entire_partition(self) -> bool:
        """Whether the frame is the entire partition, given no ORDER BY (all rows are peers)."""
        bounds = (self.start, self.end)
        includes_peers = self.unit != "rows" or all(bound.side != "current" for bound in bounds)
        return (
            includes_peers and self.exclude == "no others" and all(e.offset is None for e in bounds)
        )


class WindowCall(NamedTuple):
    """`function` is an aggregate, or names a window function such as rank or lag."""

    function: AggregateCall
    frame: Frame = Frame()
    ignore_nulls: bool = False


@record(eq=False)
class Window(Unary):
    keys: tuple[Column, ...]
    order: tuple[SortKey, ...]
    calls: dict[Column, WindowCall]

    @property
    def columns(self) -> tuple[Column, ...]:
        return (*self.source.columns, *self.calls)


@record(eq=False)
class TopPerKey(Unary):
    """The first `count` rows by `order` for each value of `keys`, in no particular order."""

    keys: tuple[Column, ...]
    order: tuple[SortKey, ...]
    count: int


@record(eq=False)
class Sort(Unary):
    """A stable sort of all rows or, for SORT BY, of each partition. `limit` makes it a top-n."""

    order: tuple[SortKey, ...]
    limit: int | None = None
    within_partitions: bool = False


@record(eq=False)
class Limit(Unary):
    count: int | None
    offset: int = 0


@record(eq=False)
class Distribute(Unary):
    """DISTRIBUTE BY: equal keys share one of `count` partitions, by hash or by range."""

    keys: tuple[SortKey, ...]
    by_range: bool = False
    count: int | None = None


@record(eq=False)
class UnionAll(Plan):
    """Concatenates `inputs`. `mappings[i]` lists the columns of input i that supply `columns`."""

    inputs: tuple[Plan, ...] = field()
    mappings: tuple[tuple[Column, ...], ...]
    columns: tuple[Column, ...]

    def with_inputs(self, inputs: tuple[Plan, ...]) -> Self:
        return replace(self, inputs=inputs)


@record(slots=True)
class RowsCall:
    """A user-defined mapper or reducer. Inside a plan every argument is a `Column` or `Literal`."""

    name: str
    kind: typing.Literal["mapper", "reducer"]
    arguments: tuple[Expr, ...]
    outputs: tuple[Column, ...]
    udf: Hashable
    span: Span | None = field(default=None, compare=False)


@record(eq=False)
class MapRows(Unary):
    """Repeats each input row per row that the mapper yields; with `outer`, at least once."""

    call: RowsCall
    outer: bool = False

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.source.columns + self.call.outputs


@record(eq=False)
class ReduceRows(Unary):
    keys: tuple[Column, ...]
    order: tuple[SortKey, ...]
    call: RowsCall

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.keys + self.call.outputs


@record(eq=False)
class Relation:
    """A name for rows that a `Let` or a loop computes, and that `Use` reads."""

    name: str


@record(eq=False)
class Use(Plan):
    """The rows of `relation`. `items` maps this node's output columns to the relation's."""

    relation: Relation
    items: dict[Column, Column]

    @property
    def columns(self) -> tuple[Column, ...]:
        return tuple(self.items)


@record(eq=False)
class Let(Plan):
    """Evaluates `body` with `relation` bound to the rows of `definition`, computed once."""

    relation: Relation
    definition: Plan
    body: Plan

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.body.columns

    @property
    def inputs(self) -> tuple[Plan, ...]:
        return (self.definition, self.body)

    def with_inputs(self, inputs: tuple[Plan, ...]) -> Self:
        return replace(self, definition=inputs[0], body=inputs[1])


@record(eq=False)
class Loop(Plan):
    """Repeats `step`, in which `relation` (with `columns`) is the output of the previous round.

    The columns of `start` and `step` match `columns` by position and type.
    """

    relation: Relation
    columns: tuple[Column, ...]
    start: Plan
    step: Plan
    span: Span | None

    @property
    def inputs(self) -> tuple[Plan, ...]:
        return (self.start, self.step)

    def with_inputs(self, inputs: tuple[Plan, ...]) -> Self:
        return replace(self, start=inputs[0], step=inputs[1])


@record(eq=False)
class Recursion(Loop):
    """WITH RECURSIVE: the union of all rounds until one is empty. `distinct` deduplicates."""

    distinct: bool


@record(eq=False)
class Iteration(Loop):
    """ITERATE: the output of the last round.

    `until` returns one row with one BOOLEAN. In it, `relation` is the current round, and
    `previous`, which has the same `columns`, is the previous round.
    """

    max_rounds: int
    previous: Relation
    until: Plan | None = None

    @property
    def inputs(self) -> tuple[Plan, ...]:
        return (self.start, self.step, *(() if self.until is None else (self.until,)))

    def with_inputs(self, inputs: tuple[Plan, ...]) -> Self:
        until = inputs[2] if self.until is not None else None
        return replace(self, start=inputs[0], step=inputs[1], until=until)


@record(eq=False)
class Write(Unary):
    """Stage the source's columns as files for `target`. Its rows describe the staged files."""

    target: Target
    outputs: tuple[Column, ...]

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.outputs


def walk_plan(plan: Plan) -> Iterator[Plan]:
    """Yield `plan` and all its descendants, in pre-order."""
    pending = [plan]
    while pending:
        yield (node := pending.pop())
        pending.extend(reversed(node.inputs))


def add_columns(plan: Plan, items: dict[Column, Expr]) -> Plan:
    """Append the computed columns `items` to the output of `plan`."""
    return Project(plan, {column: column for column in plan.columns} | items) if items else plan


def select_columns(plan: Plan, columns: tuple[Column, ...]) -> Plan:
    """Project `plan` to `columns`, in that order."""
    return plan if plan.columns == columns else Project(plan, {c: c for c in columns})


def add_filter(plan: Plan, conditions: Sequence[Expr]) -> Plan:
    """Filter `plan` by the conjunction of `conditions`, if there are any."""
    return Filter(plan, make_conjunction(conditions)) if conditions else plan


def make_union_all(plans: Sequence[Plan], columns: tuple[Column, ...] | None = None) -> Plan:
    """Concatenate `plans`, matching columns by position. `columns` defaults to new columns."""
    columns = tuple(map(Column.with_new_id, plans[0].columns)) if columns is None else columns
    return UnionAll(tuple(plans), tuple(plan.columns for plan in plans), columns)
