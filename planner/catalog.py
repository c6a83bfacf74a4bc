"""The planner's interface to tables, files and functions. The runtime implements it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

from mrql.common.errors import Span
from mrql.planner.expressions import Expr, Literal
from mrql.planner.plan import (
    AggregateCall,
    Plan,
    RowsCall,
    Source,
)
from mrql.planner.settings import Settings


class Catalog(Protocol):
    """The `resolve_*` methods take a lower-case `name`; None means no such function of that kind.

    They cast `arguments` as needed, and raise `Error` if no overload matches.
    """

    @property
    def settings(self) -> Settings: ...

    def get_table(self, name: str) -> Source | None: ...

    def list_table_names(self) -> Iterable[str]: ...

    def open_source(
        self,
        function: str | None,
        arguments: Sequence[Literal],
        options: Mapping[str, Literal],
        span: Span | None,
    ) -> Source | None:
        """Open a table function such as read_csv; if `function` is None, a path by extension."""

    def resolve_scalar(
        self, name: str, arguments: Sequence[Expr], span: Span | None
    ) -> Expr | None: ...

    def resolve_aggregate(
        self, name: str, arguments: Sequence[Expr], span: Span | None
    ) -> AggregateCall | None: ...

    def is_aggregate(self, name: str) -> bool: ...

    def resolve_window(
        self, name: str, arguments: Sequence[Expr], span: Span | None
    ) -> AggregateCall | None:
        """Resolve a function that requires OVER, such as rank or lag."""

    def resolve_builtin_aggregate(
        self, name: str, arguments: Sequence[Expr], span: Span | None = None
    ) -> AggregateCall:
        """Resolve a built-in aggregate or window function for a rewrite, even if a UDF hides it."""

    def resolve_builtin_scalar(
        self, name: str, arguments: Sequence[Expr], span: Span
    ) -> Expr | None: ...

    def resolve_rows_function(
        self, name: str, arguments: Sequence[Expr], span: Span | None
    ) -> RowsCall | None: ...

    def list_function_names(self) -> Iterable[str]: ...

    def evaluate_constant(self, expr: Expr) -> Literal:
        """Evaluate `expr`, which must not reference any column."""

    def fetch_rows(self, plan: Plan) -> Sequence[Sequence[Literal]]:
        """Execute a small bound plan during binding: PIVOT reads its column names from the data."""
