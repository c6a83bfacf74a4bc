"""Projections that compute expressions as columns, which most plan nodes require as inputs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from mrql.common.errors import Span
from mrql.planner.binding.scope import ScopedPlan
from mrql.planner.coercion import cast
from mrql.planner.expressions import (
    Call,
    Cast,
    Column,
    Expr,
    Literal,
    Subquery,
    collect_columns,
    is_volatile,
    walk_expr,
)
from mrql.planner.plan import AggregateCall, Plan, Project, SortKey, Values, add_columns
from mrql.planner.traversal import find_free_columns
from mrql.planner.types import Type


class Ordering(NamedTuple):
    expr: Expr
    descending: bool = False
    nulls_first: bool = False


class PendingCall(NamedTuple):
    """An aggregate or window function whose arguments are not yet projected to columns."""

    function: AggregateCall
    filter: Expr | None = None
    order: tuple[Ordering, ...] = ()

    @property
    def expressions(self) -> list[Expr]:
        condition = () if self.filter is None else (self.filter,)
        return [*self.function.arguments, *condition, *(key.expr for key in self.order)]


class ProjectionBuilder:
    """Adds computed columns to `source`, one per distinct expression, after applying `rewrite`.

    A column of an enclosing query is not in `source`, so it is projected like any other expression.
    """

    def __init__(self, source: Plan, rewrite: Callable[[Expr], Expr] | None = None) -> None:
        self._source = source
        self._rewrite = rewrite
        self._source_columns = set(source.columns)
        self._computed: dict[Column, Expr] = {}
        self._reusable: dict[Expr, Column] = {}

    @property
    def plan(self) -> Plan:
        return add_columns(self._source, self._computed)

    def add_column(self, expr: Expr) -> Column:
        if self._rewrite is not None:
            expr = self._rewrite(expr)
        if isinstance(expr, Column) and expr in self._source_columns:
            return expr
        if (column := self._reusable.get(expr)) is None:
            column = Column(derive_name(expr), expr.type)
            self._computed[column] = expr
            if not is_volatile(expr):
                self._reusable[expr] = column
        return column

    def add_argument(self, expr: Expr) -> Column | Literal:
        return expr if isinstance(expr, Literal) else self.add_column(expr)

    def add_sort_keys(self, order: Iterable[Ordering]) -> tuple[SortKey, ...]:
        return tuple(SortKey(self.add_column(expr), *direction) for expr, *direction in order)

    def add_call(self, call: PendingCall) -> AggregateCall:
        return replace(
            call.function,
            arguments=tuple(map(self.add_argument, call.function.arguments)),
            filter=None if call.filter is None else self.add_column(call.filter),
            order=self.add_sort_keys(call.order),
        )


def get_referenced_columns(*exprs: Expr) -> set[Column]:
    """The columns that `exprs` read from their row, in their subqueries too."""
    subqueries = (part for expr in exprs for part in walk_expr(expr) if isinstance(part, Subquery))
    return collect_columns(*exprs).union(*(find_free_columns(part.plan) for part in subqueries))


def derive_name(expr: Expr) -> str:
    """A short name for a computed column, used in EXPLAIN output."""
    match expr:
        case Column(name=name):
            return name
        case Cast(operand=operand):
            return derive_name(operand)
        case Call(name="struct_extract", arguments=(_, Literal(value=str(field)))):
            return field
        case Call(name=name) if name.isidentifier():
            return name
    return "value"


def make_single_row() -> Plan:
    """The input of a query without FROM: one row with no columns."""
    return Values((), ((),))


def project_named(plan: Plan, items: Iterable[tuple[str, Expr]]) -> Plan:
    """Project `plan` to the named `items`. A column whose name is unchanged retains its id."""
    unused = set(plan.columns)
    outputs: dict[Column, Expr] = {}
    for name, expr in items:
        if isinstance(expr, Column) and expr.name == name and expr in unused:
            unused.remove(expr)
            outputs[expr] = expr
        else:
            outputs[Column(name, expr.type)] = expr
    return plan if tuple(outputs) == plan.columns else Project(plan, outputs)


def project_visible(source: ScopedPlan) -> Plan:
    """`SELECT * FROM source`."""
    return project_named(
        source.plan, [(entry.name, entry.column) for entry in source.scope.get_visible()]
    )


def cast_columns(plan: Plan, data_types: Sequence[Type], span: Span) -> Plan:
    """Cast the columns of `plan` to `data_types`."""
    pairs = zip(plan.columns, data_types, strict=True)
    return project_named(
        plan, [(column.name, cast(column, data_type, span)) for column, data_type in pairs]
    )
