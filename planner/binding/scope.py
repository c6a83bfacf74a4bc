"""The names that are visible to a query, and the columns that they resolve to."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from mrql.common.errors import Error, Span
from mrql.common.records import record
from mrql.grammar import syntax
from mrql.planner.expressions import Column, Expr
from mrql.planner.plan import Plan
from mrql.planner.types import deduplicate_names


class ScopeEntry(NamedTuple):
    """`table` is in lower case. USING merges two columns into one that has no table."""

    table: str | None
    name: str
    column: Column
    merged: bool = False  # Accessible only as `table.name` or through `table.*`.
    hidden: bool = False  # Excluded from star expansion.


@record()
class Scope:
    entries: tuple[ScopeEntry, ...] = ()

    @cached_property
    def _by_name(self) -> dict[str, list[ScopeEntry]]:
        index: dict[str, list[ScopeEntry]] = {}
        for entry in self.entries:
            index.setdefault(entry.name.lower(), []).append(entry)
        return index

    @cached_property
    def columns(self) -> frozenset[Column]:
        return frozenset(entry.column for entry in self.entries)

    def has_name(self, name: str) -> bool:
        return name.lower() in self._by_name

    def find_entry(self, table: str | None, name: str, span: Span) -> ScopeEntry | None:
        matches = self._by_name.get(name.lower())
        if matches is None:
            return None
        if table is None:
            matches = [entry for entry in matches if not entry.merged]
        else:
            matches = [entry for entry in matches if entry.table == table.lower()]
        if len(matches) > 1:
            candidates = dict.fromkeys(
                f"{entry.table}.{entry.name}" for entry in matches if entry.table
            )
            hint = (
                f"write {' or '.join(candidates)}" if len(candidates) > 1 else "give each an alias"
            )
            raise Error(f'column "{name}" is ambiguous', span, hint)
        return matches[0] if matches else None

    def get_visible(self, table: str | None = None) -> list[ScopeEntry]:
        """The entries that `*` or `table.*` expands to."""
        if table is None:
            return [entry for entry in self.entries if not (entry.merged or entry.hidden)]
        return [
            entry for entry in self.entries if entry.table == table.lower() and not entry.hidden
        ]


class ScopedPlan(NamedTuple):
    """A FROM clause: a plan, and the names of its columns."""

    plan: Plan
    scope: Scope

    def with_alias(self, table: str, aliases: Sequence[str], span: Span) -> ScopedPlan:
        """Rename the table to `table`, and its first columns to `aliases`."""
        visible = self.scope.get_visible()
        if len(aliases) > len(visible):
            raise Error(f'"{table}" has {len(visible)} columns, not {len(aliases)}', span)
        names = [*aliases, *(entry.name for entry in visible[len(aliases) :])]
        return ScopedPlan(self.plan, _make_scope(table, names, [entry.column for entry in visible]))


@record(slots=True, eq=False)  # The inherited equality ignores the span.
class BoundExpression(syntax.Expression):
    """An expression that is already bound, for use inside generated syntax."""

    expr: Expr


def make_scoped_plan(plan: Plan, table: str | None = None) -> ScopedPlan:
    columns = plan.columns
    return ScopedPlan(plan, _make_scope(table, [column.name for column in columns], columns))


def _make_scope(table: str | None, names: Sequence[str], columns: Sequence[Column]) -> Scope:
    table_key = table and table.lower()
    return Scope(
        tuple(
            ScopeEntry(table_key, *pair)
            for pair in zip(deduplicate_names(names), columns, strict=True)
        )
    )
