"""GROUP BY: the keys and aggregates of one query, and the validation of grouped expressions."""

from collections.abc import Sequence
from dataclasses import replace

from mrql.common.errors import Error, Span
from mrql.planner import types
from mrql.planner.binding.projection_builder import PendingCall, ProjectionBuilder, derive_name
from mrql.planner.expressions import (
    Case,
    Column,
    Compare,
    Expr,
    Literal,
    Subquery,
)
from mrql.planner.plan import Aggregate, GroupingSets, Plan, Project, add_columns
from mrql.planner.traversal import find_free_columns, map_expressions, rewrite_plan

_MAX_MASK_BITS = 63


class Grouping:
    """Expressions are bound over the ungrouped rows, and rewritten after `apply`."""

    def __init__(self) -> None:
        self.keys: dict[Expr, Column] = {}
        self.sets: list[tuple[Expr, ...]] = []
        self.calls: dict[Column, PendingCall] = {}
        self.references: dict[Column, Span] = {}  # Where columns are used outside aggregates.
        self._columns: dict[PendingCall, Column] = {}
        self._masks: dict[Column, tuple[Sequence[Expr], Span]] = {}
        self._ungrouped: frozenset[Column] = frozenset()
        self._rewritten_plans: dict[Plan, Plan] = {}  # A subquery used twice must stay one plan.

    @property
    def is_aggregated(self) -> bool:
        return bool(self.sets or self.calls or self._masks)

    @property
    def result_columns(self) -> set[Column]:
        return {*self.calls, *self._masks}

    def group_by(self, sets: Sequence[Sequence[Expr]]) -> None:
        self.sets = [tuple(dict.fromkeys(keys)) for keys in sets]
        self.keys = {key: Column(derive_name(key), key.type) for keys in self.sets for key in keys}

    def add_call(self, call: PendingCall) -> Column:
        if call not in self._columns:
            self._columns[call] = Column(call.function.name, call.function.type)
            self.calls[self._columns[call]] = call
        return self._columns[call]

    def add_mask(self, keys: Sequence[Expr], span: Span) -> Column:
        """GROUPING(keys): a bit for each key, set if the row's grouping set omits the key."""
        if not 0 < len(keys) <= _MAX_MASK_BITS:
            raise Error(f"GROUPING takes 1 to {_MAX_MASK_BITS} arguments", span)
        for column, (mask_keys, _) in self._masks.items():
            if mask_keys == keys:
                return column
        column = Column("grouping", types.BIGINT)
        self._masks[column] = (keys, span)
        return column

    def apply(self, source: Plan) -> Plan:
        if not self.is_aggregated:
            return source
        self._ungrouped = frozenset(source.columns)
        builder = ProjectionBuilder(source)
        inputs = {key: builder.add_column(key) for key in self.keys}
        calls = {column: builder.add_call(call) for column, call in self.calls.items()}
        index = Column("grouping_set", types.INTEGER)
        plan: Plan
        if len(self.sets) > 1:
            keys = {self.keys[key]: column for key, column in inputs.items()}
            sets = tuple(tuple(self.keys[key] for key in key_set) for key_set in self.sets)
            plan = GroupingSets(builder.plan, keys, sets, index, calls)
        else:
            self.keys = inputs
            plan = Aggregate(builder.plan, tuple(inputs.values()), calls)
        return add_columns(
            plan, {c: self._make_mask(index, *mask) for c, mask in self._masks.items()}
        )

    def _make_mask(self, index: Column, keys: Sequence[Expr], span: Span) -> Expr:
        if any(key not in self.keys for key in keys):
            raise Error("the arguments of GROUPING must be keys of GROUP BY", span)
        parts: list[Expr] = []
        for position, key_set in enumerate(self.sets):
            bits = sum(1 << bit for bit, key in enumerate(reversed(keys)) if key not in key_set)
            is_set = Compare("=", index, Literal(position, types.INTEGER))
            parts += [is_set, Literal(bits, types.BIGINT)]
        *branches, _, last = parts
        return Case((*branches, last)) if branches else last

    def rewrite_grouped(self, expr: Expr) -> Expr:
        """Rewrite `expr` in terms of the group keys and aggregate results."""
        if not self.is_aggregated:
            return expr
        return self.keys.get(expr, expr) if isinstance(expr, Literal) else self._rewrite_expr(expr)

    def _rewrite_expr(self, expr: Expr) -> Expr:
        if isinstance(expr, Literal):
            return expr  # Some functions need a constant, even if it is also a group key.
        if self.keys and (key := self.keys.get(expr)) is not None:
            return key
        if isinstance(expr, Column) and expr in self._ungrouped:
            raise self._make_ungrouped_error(expr)
        if isinstance(expr, Subquery) and not self._ungrouped.isdisjoint(
            find_free_columns(expr.plan)
        ):
            if expr.plan not in self._rewritten_plans:
                self._rewritten_plans[expr.plan] = rewrite_plan(expr.plan, self._rewrite_node)
            expr = replace(expr, plan=self._rewritten_plans[expr.plan])
        return expr.with_operands(tuple(map(self._rewrite_expr, expr.operands)))

    def _rewrite_node(self, node: Plan) -> Plan:
        if isinstance(node, Project):
            return Project(
                node.source, {c: self._rewrite_expr(expr) for c, expr in node.items.items()}
            )
        return map_expressions(node, self._rewrite_expr)

    def _make_ungrouped_error(self, column: Column) -> Error:
        span = self.references.get(column)
        name = column.name
        message = f'column "{name}" must be in GROUP BY or inside an aggregate'
        return Error(
            message, span, f"for an arbitrary value of each group, write any_value({name})"
        )
