"""UNNEST in a select list. The lists of one query are unnested together, aligned by index."""

import sys
from collections.abc import Callable

from mrql.common.errors import Error, Span
from mrql.grammar import syntax
from mrql.planner import types
from mrql.planner.binding.context import Binder
from mrql.planner.binding.projection_builder import ProjectionBuilder
from mrql.planner.expressions import Column, Expr, Literal
from mrql.planner.plan import Plan, Unnest


class UnnestCollector:
    def __init__(self) -> None:
        # Each list and its item, by the number of levels still to unnest after it.
        self._levels: dict[int, dict[Expr, Column]] = {}

    @property
    def result_columns(self) -> set[Column]:
        return {column for level in self._levels.values() for column in level.values()}

    def add(self, binder: Binder, call: syntax.Call) -> tuple[Expr, int]:
        """Return the item, and the number of its struct levels that remain to be flattened."""
        if len(call.arguments) != 1:
            raise Error("UNNEST takes one list or struct", call.span)
        inner = binder.for_clause("another UNNEST", allow_aggregates=True, allow_windows=True)
        expr, depth = inner.bind(call.arguments[0]), _bind_max_depth(inner, call)
        if expr.type.name != "STRUCT":
            expr = require_list(expr, call.span)
        data_type, level_count = expr.type, 0
        while data_type.name == "LIST" and level_count < depth:
            data_type, level_count = data_type.item, level_count + 1
        for level in reversed(range(level_count)):
            item = Column("unnest", expr.type.item)
            expr = self._levels.setdefault(level, {}).setdefault(expr, item)
        return expr, depth - level_count if data_type.name == "STRUCT" else 0

    def apply(self, plan: Plan, rewrite: Callable[[Expr], Expr] | None = None) -> Plan:
        """Unnest the lists that were added since the last call."""
        for level in sorted(self._levels, reverse=True):
            builder = ProjectionBuilder(plan, rewrite)
            items = {
                item: builder.add_column(expr) for expr, item in self._levels.pop(level).items()
            }
            plan = Unnest(builder.plan, items)
        return plan


def require_list(expr: Expr, span: Span) -> Expr:
    if expr.type == types.NULL:
        return Literal(None, types.make_list_type(types.NULL))
    if expr.type.name != "LIST":
        raise Error(f"UNNEST needs a list, not {expr.type}", span)
    return expr


def _bind_max_depth(binder: Binder, call: syntax.Call) -> int:
    option_types = {"recursive": types.BOOLEAN, "max_depth": types.BIGINT}
    options = {}
    for name, node in call.named_arguments:
        if name not in option_types:
            raise Error("UNNEST takes the options recursive and max_depth", node.span)
        options[name] = binder.bind_constant(node, name, option_types[name]).value
    depth: int | None = options.get("max_depth", sys.maxsize if options.get("recursive") else 1)
    if depth is None or depth < 1:
        raise Error("max_depth must be at least 1", call.span)
    return depth
