"""The context in which a part of a statement is bound, and the binder protocols."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from mrql.common.errors import Error, Span, suggest_name
from mrql.common.records import record
from mrql.grammar import syntax
from mrql.planner.binding.environment import Environment
from mrql.planner.binding.grouping import Grouping
from mrql.planner.binding.projection_builder import Ordering, PendingCall
from mrql.planner.binding.scope import Scope
from mrql.planner.catalog import Catalog
from mrql.planner.expressions import Column, Expr, Literal
from mrql.planner.plan import Plan
from mrql.planner.types import Type

MAX_EXPANSIONS = 20_000
MAX_GROWTH = 50_000


@dataclass
class StatementState:
    """Mutable state that is common to all contexts of one statement."""

    bind_query: Callable[[syntax.Query, Context], Plan]
    expansion_count: int = 0
    # By name, type and depth, so that identical lambdas bind to equal expressions.
    lambda_parameters: dict[tuple[str, Type, int], Column] = field(default_factory=dict)

    # By `id(expr)`. Each entry references its expression, so that the id is not reused.
    _node_counts: dict[int, tuple[int, Expr]] = field(default_factory=dict)

    def count_expansion(self, span: Span) -> None:
        """Limit exponential expansion, as of views or aliases that each use the previous twice."""
        self.expansion_count += 1
        if self.expansion_count > MAX_EXPANSIONS:
            raise Error(f"the query uses views and aliases over {MAX_EXPANSIONS:,} times", span)

    def check_growth(self, expr: Expr, span: Span) -> Expr:
        """BETWEEN, NULLIF and others repeat an operand, so nesting them doubles it each time."""
        if self._count_nodes(expr) > MAX_GROWTH + 4 * (span.end - span.start):
            message = f"this expression repeats its operands until it has over {MAX_GROWTH:,} parts"
            raise Error(message, span, "compute the inner ones in a subquery")
        return expr

    def _count_nodes(self, expr: Expr) -> int:
        if not (operands := expr.operands):
            return 1
        if id(expr) not in self._node_counts:
            self._node_counts[id(expr)] = (1 + sum(map(self._count_nodes, operands)), expr)
        return self._node_counts[id(expr)][0]


@record()
class Context:
    environment: Environment
    state: StatementState
    # For each visible CTE, by lower-case name: a function that creates a reference to it.
    tables: Mapping[str, Callable[[], Plan]] = field(default_factory=dict)
    with_clauses: tuple[syntax.With, ...] = ()
    outer: Binder | None = None
    enclosing_views: frozenset[str] = frozenset()

    @property
    def catalog(self) -> Catalog:
        return self.environment.catalog

    def bind(self, query: syntax.Query) -> Plan:
        """Bind `query` to a plan whose columns have the query's output names."""
        return self.state.bind_query(query, self)

    def bind_standalone(self, query: syntax.Query) -> Plan:
        """Bind `query` to a self-contained plan, which includes a copy of the visible CTEs."""
        for clause in reversed(self.with_clauses):
            query = replace(clause, query=query)
        return Context(self.environment, self.state, enclosing_views=self.enclosing_views).bind(
            query
        )

    def call_builtin(self, name: str, *arguments: Expr, span: Span) -> Expr:
        """Call the built-in function `name`, even if a user-defined function shadows it."""
        if (expr := self.catalog.resolve_builtin_scalar(name, arguments, span)) is None:
            hint = suggest_name(name, self.catalog.list_function_names())
            raise Error(f'unknown function "{name}"', span, hint)
        return expr

    def with_outer(self, outer: Binder) -> Context:
        return replace(self, outer=outer)

    def with_table(self, name: str, make_reference: Callable[[], Plan]) -> Context:
        return replace(self, tables={**self.tables, name.lower(): make_reference})


class Binder(Protocol):
    """The interface of `ExpressionBinder` for the modules that it imports."""

    context: Context
    scope: Scope
    clause: str
    grouping: Grouping | None
    variables: Mapping[str, Column]

    @property
    def windows(self) -> WindowRegistry | None: ...

    @property
    def unnests(self) -> UnnestRegistry | None: ...

    def bind(self, node: syntax.Expression) -> Expr: ...

    def bind_condition(self, node: syntax.Expression) -> Expr: ...

    def bind_constant(
        self, node: syntax.Expression, clause: str, data_type: Type | None = None
    ) -> Literal: ...

    def bind_ordering(self, keys: Sequence[syntax.SortKey]) -> tuple[Ordering, ...]: ...

    def resolve_name(self, node: syntax.Column) -> tuple[Expr, tuple[str, ...]] | None: ...

    def iter_enclosing(self) -> Iterator[Binder]: ...

    def for_clause(
        self, clause: str, *, allow_aggregates: bool = False, allow_windows: bool = False
    ) -> Binder: ...

    def with_variables(self, variables: Mapping[str, Column]) -> Binder: ...

    def without_scope(self, clause: str) -> Binder: ...


class WindowRegistry(Protocol):
    def add(
        self, binder: Binder, call: PendingCall, over: syntax.Window, ignore_nulls: bool
    ) -> Column: ...


class UnnestRegistry(Protocol):
    def add(self, binder: Binder, call: syntax.Call) -> tuple[Expr, int]: ...
