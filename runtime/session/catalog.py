"""Name resolution for one statement: session tables and functions, files, and built-ins."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from mrql.common.errors import Span
from mrql.planner import types
from mrql.planner.binding.environment import ColumnDefinitions, View
from mrql.planner.expressions import Expr, Literal
from mrql.planner.plan import AggregateCall, Plan, RowsCall
from mrql.planner.settings import Settings
from mrql.runtime import aggregates
from mrql.runtime.expressions import registry
from mrql.runtime.expressions.evaluator import evaluate_constant
from mrql.runtime.formats.registry import TABLE_FUNCTIONS, open_source
from mrql.runtime.shuffle.result_set import ResultSet
from mrql.runtime.sources.memory import MemorySource
from mrql.runtime.sources.protocols import CheckedSource, Replan

if TYPE_CHECKING:
    from mrql.runtime.udf.functions import UdfBinder


class Table(NamedTuple):
    """If `content` is a path, each statement reopens it and sees the current files."""

    name: str
    content: MemorySource | str


@dataclass
class Definitions:
    """A session's state. Tables, views, rules and functions are keyed by lower-case name."""

    setting_overrides: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, Table] = field(default_factory=dict)
    views: dict[str, View] = field(default_factory=dict)
    rules: dict[str, ColumnDefinitions] = field(default_factory=dict)
    functions: dict[str, UdfBinder] = field(default_factory=dict)

    def copy(self) -> Definitions:
        return Definitions(**{name: dict(entries) for name, entries in vars(self).items()})

    def update(self, other: Definitions) -> None:
        """Add the tables and functions of `other`, replacing those of the same name."""
        for table in other.tables.values():
            self.set_table(*table)
        self.functions.update(other.functions)

    def drop(self, name: str) -> None:
        for entries in (self.tables, self.views, self.rules):
            entries.pop(name.lower(), None)

    def set_table(
        self, name: str, content: MemorySource | str, rules: ColumnDefinitions = ()
    ) -> None:
        self.drop(name)
        self.tables[name.lower()], self.rules[name.lower()] = Table(name, content), rules

    def list_function_names(self) -> list[str]:
        return [*self.functions, *registry.get_names(), *aggregates.get_names(), *TABLE_FUNCTIONS]


@dataclass
class StatementCatalog:
    """A user-defined function shadows the built-in of the same name."""

    definitions: Definitions
    settings: Settings
    replans: Sequence[Replan]
    run_plan: Callable[[Plan, StatementCatalog], ResultSet]
    sources: dict[object, CheckedSource] = field(default_factory=dict)  # The files opened so far.

    def get_table(self, name: str) -> CheckedSource | None:
        if (table := self.definitions.tables.get(name.lower())) is None:
            return None
        if isinstance(table.content, str):
            return self.open_source(None, [Literal(table.content, types.VARCHAR)], {}, None)
        return table.content

    def list_table_names(self) -> Iterable[str]:
        return [table.name for table in self.definitions.tables.values()]

    def open_source(
        self,
        function: str | None,
        arguments: Sequence[Literal],
        options: Mapping[str, Literal],
        span: Span | None,
    ) -> CheckedSource | None:
        key = (function, tuple(arguments), tuple(options.items()))
        if key not in self.sources:
            source = open_source(function, arguments, options, self.settings, span, self.replans)
            if source is None:
                return None
            self.sources[key] = source
        return self.sources[key]

    def resolve_scalar(
        self, name: str, arguments: Sequence[Expr], span: Span | None
    ) -> Expr | None:
        if name in self.definitions.functions:
            call = self._bind_user_function(name, arguments, span, "function")
            return call if isinstance(call, Expr) else None
        return registry.resolve_function(name, arguments, span)

    def resolve_aggregate(
        self, name: str, arguments: Sequence[Expr], span: Span | None
    ) -> AggregateCall | None:
        if name in self.definitions.functions:
            call = self._bind_user_function(name, arguments, span, "aggregate")
            return call if isinstance(call, AggregateCall) else None
        return aggregates.resolve_aggregate(name, arguments, span)

    def is_aggregate(self, name: str) -> bool:
        if (function := self.definitions.functions.get(name)) is not None:
            return function.kind == "aggregate"
        return aggregates.is_aggregate(name)

    def resolve_window(
        self, name: str, arguments: Sequence[Expr], span: Span | None
    ) -> AggregateCall | None:
        if name in self.definitions.functions:
            return None
        return aggregates.resolve_window(name, arguments, span)

    def resolve_builtin_aggregate(
        self, name: str, arguments: Sequence[Expr], span: Span | None = None
    ) -> AggregateCall:
        call = aggregates.resolve_aggregate(name, arguments, span)
        call = call or aggregates.resolve_window(name, arguments, span)
        assert call is not None
        return call

    def resolve_builtin_scalar(
        self, name: str, arguments: Sequence[Expr], span: Span
    ) -> Expr | None:
        return registry.resolve_function(name, arguments, span)

    def resolve_rows_function(
        self, name: str, arguments: Sequence[Expr], span: Span | None
    ) -> RowsCall | None:
        call = self._bind_user_function(name, arguments, span, "mapper", "reducer")
        return call if isinstance(call, RowsCall) else None

    def list_function_names(self) -> Iterable[str]:
        return self.definitions.list_function_names()

    def evaluate_constant(self, expr: Expr) -> Literal:
        return evaluate_constant(expr, self.settings)

    def fetch_rows(self, plan: Plan) -> Sequence[Sequence[Literal]]:
        data_types = [column.type for column in plan.columns]
        return [
            list(map(Literal, row, data_types, strict=True))
            for row in self.run_plan(plan, self).to_tuples()
        ]

    def _bind_user_function(
        self, name: str, arguments: Sequence[Expr], span: Span | None, *kinds: str
    ) -> object:
        function = self.definitions.functions.get(name)
        return function.bind(arguments, span) if function and function.kind in kinds else None
