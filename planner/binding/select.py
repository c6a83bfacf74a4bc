"""SELECT, over the rows of its FROM clause."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from mrql.common.errors import Error, Span
from mrql.grammar import syntax
from mrql.planner.binding import calls
from mrql.planner.binding.column_names import get_column_name
from mrql.planner.binding.context import Context
from mrql.planner.binding.expressions import Alias, ExpressionBinder
from mrql.planner.binding.grouping import Grouping
from mrql.planner.binding.order_limit import (
    ArrangementKeys,
    apply_arrangement,
    bind_keys,
    reject_constant_key,
    resolve_positions,
)
from mrql.planner.binding.projection_builder import (
    Ordering,
    derive_name,
    get_referenced_columns,
    project_named,
)
from mrql.planner.binding.scope import ScopedPlan
from mrql.planner.binding.stars import expand_star
from mrql.planner.binding.unnests import UnnestCollector
from mrql.planner.binding.windows import WindowCollector
from mrql.planner.coercion import make_integer_literal
from mrql.planner.expressions import (
    Column,
    Expr,
    collect_columns,
    is_volatile,
)
from mrql.planner.plan import Aggregate, Plan, SortKey, TopPerKey, add_filter, select_columns

MAX_GROUPING_SETS = 4096


class _OutputColumn(NamedTuple):
    name: str
    expr: Expr
    node: syntax.Expression | None = None
    is_alias: bool = False


def bind_select(
    node: syntax.Select,
    source: ScopedPlan,
    context: Context,
    clauses: syntax.OrderLimit | None = None,
) -> Plan:
    return _SelectBinder(node, source, context).bind(clauses or syntax.OrderLimit(span=node.span))


class _SelectBinder:
    def __init__(self, node: syntax.Select, source: ScopedPlan, context: Context) -> None:
        self.node, self.source, self.context = node, source, context
        self.grouping, self.windows, self.unnests = (
            Grouping(),
            WindowCollector(node.windows),
            UnnestCollector(),
        )
        aliases = {
            item.alias.lower(): Alias(position, item.expression)
            for position, item in enumerate(node.items)
            if item.alias is not None
        }
        self.binder = ExpressionBinder(
            context, source.scope, "SELECT", self.grouping, self.windows, self.unnests, aliases
        )
        self.outputs = [out for pair in enumerate(node.items) for out in self._bind_item(*pair)]

    def bind(self, clauses: syntax.OrderLimit) -> Plan:
        node = self.node
        plan = add_filter(
            self.source.plan, _bind_conditions(node.where, self.binder.for_clause("WHERE"))
        )
        self._bind_group_by()
        if self.grouping.keys and not collect_columns(*self.grouping.keys).isdisjoint(
            self.unnests.result_columns
        ):
            plan = self.unnests.apply(plan)
        having = self._bind_having()
        qualify = _bind_conditions(
            node.qualify, replace(self.binder, clause="QUALIFY", unnests=None)
        )
        if node.qualify is not None and not self.windows.result_columns:
            raise Error("QUALIFY needs a window function", node.qualify.span, "use WHERE or HAVING")
        keys = bind_keys(clauses, self._bind_sort_key)
        distinct_on = [expr for key in node.distinct_on for expr in self._bind_sort_key(key)]

        rewrite = self.grouping.rewrite_grouped
        plan = add_filter(self.grouping.apply(plan), list(map(rewrite, having)))
        plan = add_filter(self.windows.apply(plan, rewrite), list(map(rewrite, qualify)))
        return self._build_output(self.unnests.apply(plan, rewrite), keys, distinct_on, clauses)

    def _bind_item(self, position: int, item: syntax.Item) -> Iterator[_OutputColumn]:
        node, binder = item.expression, replace(self.binder, position=position)
        if isinstance(node, syntax.Star) and not node.in_columns:
            for star_item in expand_star(node, binder):
                yield _OutputColumn(star_item.name, binder.bind(star_item.expression))
        elif (
            isinstance(node, syntax.Call)
            and node.name in calls.UNNEST_FUNCTIONS
            and node.over is None
        ):
            expr, depth = self.unnests.add(binder, node)
            yield from self._flatten_struct(
                _OutputColumn(item.alias or get_column_name(node), expr, node, True),
                depth,
                node.span,
            )
        else:
            for expr, expansion in binder.bind_each(node):
                name = expansion.get_column_name(item.alias) or self._get_column_name(node)
                yield _OutputColumn(name, expr, node, item.alias is not None)

    def _get_column_name(self, node: syntax.Expression) -> str:
        """The default output name. A column reference takes the letter case of its definition."""
        if isinstance(node, syntax.Column) and len(node.parts) <= 2:
            table = node.parts[0] if len(node.parts) == 2 else None
            if entry := self.source.scope.find_entry(table, node.parts[-1], node.span):
                return entry.name
        return get_column_name(node)

    def _flatten_struct(
        self, output: _OutputColumn, depth: int, span: Span
    ) -> Iterator[_OutputColumn]:
        """Expand a struct into one column per field, recursively to `depth` levels."""
        if not depth or output.expr.type.name != "STRUCT":
            yield output
            return
        for position, name in enumerate(output.expr.type.field_names, 1):
            if name:
                value = calls.extract_field(self.context, output.expr, name, span)
            else:
                index = make_integer_literal(position)
                value = self.context.call_builtin("struct_extract", output.expr, index, span=span)
            yield from self._flatten_struct(
                _OutputColumn(name or f"element{position}", value), depth - 1, span
            )

    def _bind_group_by(self) -> None:
        if self.node.group_by_all:
            if keys := [out.expr for out in self.outputs if self._is_key(out.expr)]:
                self.grouping.group_by([keys])
        elif self.node.group_by:
            set_lists = [self._bind_grouping_sets(node) for node in self.node.group_by]
            if math.prod(map(len, set_lists)) > MAX_GROUPING_SETS:
                message = f"a query can have at most {MAX_GROUPING_SETS:,} grouping sets"
                raise Error(message, self.node.group_by[0].span)
            combined = itertools.product(*set_lists)
            self.grouping.group_by([list(itertools.chain(*parts)) for parts in combined])

    def _is_key(self, expr: Expr) -> bool:
        """GROUP BY ALL groups by items that use an input column and no aggregate or window."""
        used = get_referenced_columns(expr)
        input_columns = self.source.scope.columns | self.unnests.result_columns
        return not used.isdisjoint(input_columns) and used.isdisjoint(
            self._get_post_grouping_columns()
        )

    def _get_post_grouping_columns(self) -> set[Column]:
        return self.grouping.result_columns | self.windows.result_columns

    def _bind_grouping_sets(self, node: syntax.Expression) -> list[list[Expr]]:
        sets = node.sets if isinstance(node, syntax.GroupingSets) else ((node,),)
        # Binding a subquery twice would produce two different keys.
        bound = {key: self._bind_group_key(key) for key in dict.fromkeys(itertools.chain(*sets))}
        return [[expr for key in keys for expr in bound[key]] for keys in sets]

    def _bind_group_key(self, node: syntax.Expression) -> list[Expr]:
        if calls.is_row(node):
            return [expr for part in node.arguments for expr in self._bind_group_key(part)]
        positions = resolve_positions(node, len(self.outputs))
        if positions is None:
            is_source_column = isinstance(node, syntax.Column) and self.source.scope.has_name(
                node.parts[0]
            )
            positions = None if is_source_column else self._find_outputs(node)
        if positions is None:
            binder = replace(self.binder.for_clause("GROUP BY"), unnests=self.unnests)
            return [expr for expr, _ in binder.bind_each(node)]
        keys = [self.outputs[position].expr for position in positions]
        if not self._get_post_grouping_columns().isdisjoint(collect_columns(*keys)):
            raise Error("an aggregate or window function is not allowed in GROUP BY", node.span)
        return keys

    def _bind_having(self) -> list[Expr]:
        if self.node.having is not None and not self.grouping.sets:
            self.grouping.group_by([()])
        binder = replace(
            self.binder.for_clause("HAVING"), grouping=self.grouping, after_grouping=True
        )
        return _bind_conditions(self.node.having, binder)

    def _find_outputs(self, node: syntax.Expression) -> list[int] | None:
        """The indices of the outputs that `node` names, or whose syntax equals `node`."""
        numbered = list(enumerate(self.outputs))
        if isinstance(node, syntax.Column) and len(node.parts) == 1:
            key = node.parts[0].lower()
            if matches := [(out.is_alias, i) for i, out in numbered if out.name.lower() == key]:
                is_alias, position = max(matches)
                return [position if is_alias else matches[0][1]]
        return [i for i, out in numbered if out.node == node] or None

    def _bind_sort_key(self, node: syntax.Expression) -> list[Expr]:
        """If the key is an output, return the same expression object, to compute it once."""
        reject_constant_key(node)
        if positions := resolve_positions(node, len(self.outputs)) or self._find_outputs(node):
            return [self.outputs[position].expr for position in positions]
        return [expr for expr, _ in replace(self.binder, clause="ORDER BY").bind_each(node)]

    def _build_output(
        self, plan: Plan, keys: ArrangementKeys, distinct_on: list[Expr], clauses: syntax.OrderLimit
    ) -> Plan:
        items = [(output.name, output.expr) for output in self.outputs]
        key_exprs = [*distinct_on, *(key.expr for part in keys for key in part)]
        indices = {id(expr): _find_or_append(expr, items) for expr in key_exprs}
        plan = project_named(
            plan, [(name, self.grouping.rewrite_grouped(expr)) for name, expr in items]
        )
        columns, visible = plan.columns, plan.columns[: len(self.outputs)]

        def make_sort_keys(order: Sequence[Ordering]) -> tuple[SortKey, ...]:
            return tuple(
                SortKey(columns[indices[id(expr)]], *direction) for expr, *direction in order
            )

        if distinct_on or (self.node.distinct and columns != visible):
            unique = tuple(dict.fromkeys(columns[indices[id(expr)]] for expr in distinct_on))
            plan = TopPerKey(plan, unique or visible, make_sort_keys(keys.order_by), 1)
        elif self.node.distinct:
            plan = Aggregate(plan, visible, {})
        return select_columns(
            apply_arrangement(plan, list(map(make_sort_keys, keys)), clauses, self.context), visible
        )


def _find_or_append(expr: Expr, items: list[tuple[str, Expr]]) -> int:
    """Return the index of `expr` in `items`, appending it if it is absent."""
    volatile = is_volatile(expr)
    for position, (_, item) in enumerate(items):
        if item is expr or (not volatile and item == expr):
            return position
    items.append((derive_name(expr), expr))
    return len(items) - 1


def _bind_conditions(node: syntax.Expression | None, binder: ExpressionBinder) -> list[Expr]:
    return [] if node is None else binder.bind_conditions(node)
