"""Binding expressions: resolve names to columns, and infer the types of operators."""

import typing
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from mrql.common.errors import Error, Span, suggest_name
from mrql.grammar import syntax
from mrql.planner import coercion, types
from mrql.planner.binding import calls, literals, predicates
from mrql.planner.binding.context import Binder, Context
from mrql.planner.binding.grouping import Grouping
from mrql.planner.binding.projection_builder import Ordering, project_named
from mrql.planner.binding.scope import BoundExpression, Scope
from mrql.planner.binding.stars import ColumnsExpansion
from mrql.planner.binding.type_names import resolve_type
from mrql.planner.binding.unnests import UnnestCollector
from mrql.planner.binding.windows import WindowCollector
from mrql.planner.expressions import (
    Case,
    Coalesce,
    Column,
    Comparison,
    Expr,
    Literal,
    Subquery,
    is_volatile,
    walk_expr,
)
from mrql.planner.plan import Aggregate, Limit, Plan, Project, Sort
from mrql.planner.types import Type

_CLOCK_KEYWORDS = frozenset(
    {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}
)


class MissingParameter(Error):
    """Suppressed by CREATE VIEW: the query that uses the view may supply the value."""


class Alias(NamedTuple):
    """An item of the select list, which later items and other clauses may use by its name."""

    position: int
    expression: syntax.Expression


@dataclass(slots=True)
class ExpressionBinder:
    """Binds the expressions of one clause.

    An aggregate, window or UNNEST is added to its collector and replaced by a result column.
    If the collector is None, the clause forbids that construct.
    """

    context: Context
    scope: Scope
    clause: str
    grouping: Grouping | None = None
    windows: WindowCollector | None = None
    unnests: UnnestCollector | None = None
    aliases: Mapping[str, Alias] = field(default_factory=dict)
    position: float = float("inf")  # Only aliases with a lower position are visible.
    after_grouping: bool = False  # An alias shadows a column that is not a group key.
    variables: Mapping[str, Column] = field(default_factory=dict)  # The parameters of lambdas.
    expansion: ColumnsExpansion | None = None
    references: dict[Column, Span] = field(default_factory=dict)  # The first use of each column.

    def for_clause(
        self, clause: str, *, allow_aggregates: bool = False, allow_windows: bool = False
    ) -> ExpressionBinder:
        """A binder with the same scope that rejects UNNEST, and by default aggregates and windows.

        The flags only retain what this binder allows.
        """
        return replace(
            self,
            clause=clause,
            grouping=self.grouping if allow_aggregates else None,
            windows=self.windows if allow_windows else None,
            unnests=None,
            after_grouping=self.after_grouping and allow_aggregates,
        )

    def with_variables(self, variables: Mapping[str, Column]) -> ExpressionBinder:
        """A binder for the body of a lambda whose parameters are `variables`."""
        return replace(self, variables={**self.variables, **variables}, unnests=None)

    def without_scope(self, clause: str) -> ExpressionBinder:
        """A binder that resolves no column of this query or of an enclosing query."""
        return ExpressionBinder(replace(self.context, outer=None), Scope(), clause)

    def bind(self, node: syntax.Expression) -> Expr:
        match node:
            case syntax.Column():
                return self._bind_column(node)
            case syntax.Literal():
                return literals.bind_literal(node)
            case syntax.Call():
                return self.context.state.check_growth(calls.bind_call(self, node), node.span)
            case syntax.Cast(operand=operand, type=type_name, lenient=lenient):
                return coercion.cast(
                    self.bind(operand), resolve_type(type_name), node.span, lenient
                )
            case syntax.Case():
                return self.context.state.check_growth(self._bind_case(node), node.span)
            case syntax.Subquery():
                return self._bind_subquery(node)
            case syntax.QuantifiedComparison():
                return self._bind_any(node)
            case syntax.Parameter():
                return self._bind_parameter(node)
            case BoundExpression(expr=expr):
                return self._record_reference(expr, node.span) if isinstance(expr, Column) else expr
            case syntax.Star(in_columns=True, unpacked=False) if self.expansion is not None:
                return self.bind(self.expansion.get_current(node, self))
            case syntax.Star():
                raise Error(f"{node.span.text} is not allowed here", node.span)
            case syntax.Lambda():
                raise Error("a lambda must be an argument of a list function", node.span)
        raise Error("grouping sets are allowed only in GROUP BY", node.span)

    def bind_each(self, node: syntax.Expression) -> Iterator[tuple[Expr, ColumnsExpansion]]:
        """Bind `node` once, or once for each column of a COLUMNS(…) inside it."""
        expansion = ColumnsExpansion()
        binder = replace(self, expansion=expansion)
        yield binder.bind(node), expansion
        while expansion.advance():
            yield binder.bind(node), expansion

    def bind_condition(self, node: syntax.Expression) -> Expr:
        return coercion.cast(self.bind(node), types.BOOLEAN, node.span)

    def bind_conditions(self, node: syntax.Expression) -> list[Expr]:
        return [coercion.cast(e, types.BOOLEAN, node.span) for e, _ in self.bind_each(node)]

    def bind_constant(
        self, node: syntax.Expression, clause: str, data_type: Type | None = None
    ) -> Literal:
        return bind_constant(node, self.context, clause, data_type)

    def bind_ordering(self, keys: Sequence[syntax.SortKey]) -> tuple[Ordering, ...]:
        return tuple(
            Ordering(self.bind(k.expression), k.descending, bool(k.nulls_first)) for k in keys
        )

    def iter_enclosing(self) -> Iterator[Binder]:
        """Yield this binder, then those of the enclosing queries, innermost first."""
        binder: Binder | None = self
        while binder is not None:
            yield binder
            binder = binder.context.outer

    def _bind_parameter(self, node: syntax.Parameter) -> Literal:
        parameters = self.context.environment.parameters
        for name in (node.name, *(key for key in parameters if key.lower() == node.name.lower())):
            if name in parameters:
                return replace(parameters[name], is_parameter=True)
        hint = suggest_name(node.name, parameters) or f"pass -p {node.name}=VALUE, or params="
        raise MissingParameter(f"parameter ${node.name} has no value", node.span, hint)

    def _bind_column(self, node: syntax.Column) -> Expr:
        for binder in self.iter_enclosing():
            if (resolved := binder.resolve_name(node)) is not None:
                expr, fields = resolved
                for name in fields:
                    expr = calls.extract_field(self.context, expr, name, node.span)
                return expr
        if len(node.parts) > 2 and node.parts[0].lower() == "main":  # The only schema.
            return self._bind_column(replace(node, parts=node.parts[1:]))
        if (keyword := ".".join(node.parts).lower()) in _CLOCK_KEYWORDS:
            return self.context.call_builtin(keyword, span=node.span)
        raise self._make_unknown_name_error(node)

    def resolve_name(self, node: syntax.Column) -> tuple[Expr, tuple[str, ...]] | None:
        """Resolve a prefix of `node.parts` in this scope; also return the remaining parts."""
        first, rest, span = node.parts[0], node.parts[1:], node.span
        key = first.lower()
        if key in self.variables:
            return self.variables[key], rest
        if rest and (name := self.scope.find_entry(first, rest[0], span)):
            return self._record_reference(name.column, span), rest[1:]
        alias = self.aliases.get(key)
        if alias is not None and alias.position >= self.position:
            alias = None
        if alias is not None and self.after_grouping and not self._is_grouped(key):
            return self._expand_alias(alias, node), rest
        if name := self.scope.find_entry(None, first, span):
            return self._record_reference(name.column, span), rest
        if alias is not None:
            return self._expand_alias(alias, node), rest
        if not rest and (names := self.scope.get_visible(first)):
            fields = [(name.name, self._record_reference(name.column, span)) for name in names]
            return calls.pack_struct(fields, span), ()
        return None

    def _is_grouped(self, key: str) -> bool:
        keys = self.grouping.keys if self.grouping is not None else {}
        return any(name.column in keys and name.name.lower() == key for name in self.scope.entries)

    def _record_reference(self, column: Column, span: Span) -> Column:
        if self.grouping is not None:
            self.grouping.references.setdefault(column, span)
        self.references.setdefault(column, span)
        return column

    def _expand_alias(self, alias: Alias, node: syntax.Column) -> Expr:
        self.context.state.count_expansion(node.span)
        binder = replace(self, position=alias.position, variables={}, after_grouping=False)
        expr = binder.bind(alias.expression)
        if is_volatile(expr):
            message = f'"{node.parts[0]}" would have another value here than in the select list'
            raise Error(message, node.span, "compute it in a subquery")
        return expr

    def _make_unknown_name_error(self, node: syntax.Column) -> Error:
        first = node.parts[0]
        names = [name for binder in self.iter_enclosing() for name in binder.scope.entries]
        tables = {name.table for name in names if name.table}
        if len(node.parts) == 1:
            if first.lower() in self.aliases:
                return Error(f'"{first}" is used before the select list defines it', node.span)
            candidates = [*(name.name for name in names), *self.aliases]
            return Error(f'unknown column "{first}"', node.span, suggest_name(first, candidates))
        if first.lower() not in tables:
            return Error(f'unknown table "{first}"', node.span, suggest_name(first, tables))
        hint = suggest_name(node.parts[1], (n.name for n in names if n.table == first.lower()))
        return Error(f'table "{first}" has no column "{node.parts[1]}"', node.span, hint)

    def _bind_case(self, node: syntax.Case) -> Expr:
        if node.operand is None:
            conditions = [self.bind_condition(condition) for condition, _ in node.branches]
        else:
            operand = self.bind(node.operand)
            conditions = [
                coercion.make_comparison("=", operand, self.bind(v), v.span)
                for v, _ in node.branches
            ]
        results = [self.bind(result) for _, result in node.branches]
        results.append(literals.NULL if node.else_result is None else self.bind(node.else_result))
        *branches, otherwise = coercion.cast_to_common_type(results, node.span)
        paired = (part for pair in zip(conditions, branches, strict=True) for part in pair)
        return Case((*paired, otherwise))

    def _bind_inner_query(self, query: syntax.Query, span: Span) -> Plan:
        if self.variables:
            raise Error("a subquery is not allowed in a lambda", span)
        return self.context.with_outer(self).bind(query)

    def _bind_subquery(self, node: syntax.Subquery) -> Expr:
        plan = self._bind_inner_query(node.query, node.span)
        if node.kind == "exists":
            return Subquery((), "exists", plan, span=node.span)
        predicates.check_column_count(plan, 1, node.span)
        if node.kind == "scalar":
            return Subquery((), "scalar", plan, span=node.span)
        array = Subquery((), "scalar", self._aggregate_to_list(plan, node.span), span=node.span)
        return Coalesce((array, Literal((), array.type)))

    def _aggregate_to_list(self, plan: Plan, span: Span) -> Plan:
        """Aggregate the values of `plan` into one list, preserving its ORDER BY."""
        call = self.context.catalog.resolve_builtin_aggregate("list", plan.columns, span)
        if isinstance(plan, Project) and all(c is e for c, e in plan.items.items()):
            plan = plan.source
        if isinstance(ordered := plan.source if isinstance(plan, Limit) else plan, Sort):
            call = replace(call, order=ordered.order)
        return Aggregate(plan, (), {Column("list", call.type): call})

    def _bind_any(self, node: syntax.QuantifiedComparison) -> Expr:
        plan = self._bind_inner_query(node.query, node.span)
        operator = typing.cast(Comparison, node.comparison)
        operands: Sequence[syntax.Expression] = (node.operand,)
        if len(plan.columns) > 1 and calls.is_row(node.operand):
            if operator == "=":
                operands = node.operand.arguments
            else:
                plan = project_named(
                    plan, [("row", self.context.call_builtin("row", *plan.columns, span=node.span))]
                )
        return predicates.bind_any(
            [self.bind(operand) for operand in operands], operator, plan, node.span
        )


def bind_constant(
    node: syntax.Expression, context: Context, clause: str, data_type: Type | None = None
) -> Literal:
    """Evaluate an expression whose value is needed for planning, such as a path or a LIMIT."""
    expr = ExpressionBinder(replace(context, outer=None), Scope(), clause).bind(node)
    if data_type is not None:
        expr = coercion.cast(expr, data_type, node.span)
    if isinstance(expr, Literal):
        return expr
    if not any(isinstance(part, Subquery) for part in walk_expr(expr)):
        return context.catalog.evaluate_constant(expr)
    plan = context.bind_standalone(
        syntax.Select((syntax.Item(node, span=node.span),), span=node.span)
    )
    value = context.catalog.fetch_rows(plan)[0][0]
    return context.catalog.evaluate_constant(
        coercion.cast(value, data_type or value.type, node.span)
    )


def bind_count(
    node: syntax.Expression, context: Context, clause: str, minimum: int = 0
) -> int | None:
    count: int | None = bind_constant(node, context, clause, types.BIGINT).value
    if count is not None and count < minimum:
        raise Error(f"{clause} must be at least {minimum}", node.span)
    return count
