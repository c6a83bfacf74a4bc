"""Reorders each region of inner joins, and positions the other joins attached to it."""

from dataclasses import replace
from typing import cast

from mrql.planner import plan as p
from mrql.planner.estimates import Estimator
from mrql.planner.expressions import (
    Column,
    Compare,
    Expr,
    collect_columns,
    is_volatile,
    make_conjunction,
    substitute_columns,
)
from mrql.planner.rules.join_graph import EquivalenceMember, JoinGraph, JoinPredicate, JoinTree
from mrql.planner.rules.join_keys import find_join_keys, get_join_conditions, is_equality
from mrql.planner.rules.properties import is_rename_only
from mrql.planner.selectivity import ColumnDistribution, estimate_filter
from mrql.planner.traversal import get_referenced_columns, map_expressions, map_inputs

_MAX_SEMI_JOIN_SELECTIVITY = 0.5


def order_joins(plan: p.Plan, estimator: Estimator) -> p.Plan:
    def visit(node: p.Plan) -> p.Plan:
        if not isinstance(node, p.Join) or not _is_region_root(node):
            return map_inputs(node, visit)
        region = _JoinRegion(node)
        tables = [visit(table) for table in region.tables]
        attached_joins = [
            replace(attached_join, right=visit(attached_join.right))
            for attached_join in region.attached_joins
        ]
        joined = _JoinOrderer(tables, region.conditions, attached_joins, estimator).build_plan()
        return p.Project(
            joined, {column: region.resolve_renames(column) for column in node.columns}
        )

    return visit(plan)


def _is_region_root(plan: p.Plan) -> bool:
    match plan:
        case p.Project(source=p.Join()):
            return is_rename_only(plan) and _is_region_root(plan.source)
        case p.Join(kind="inner" | "semi" | "anti" | "mark" | "left"):
            return not is_volatile(plan.condition) and (
                plan.kind == "inner" or _is_region_root(plan.left)
            )
    return False


class _JoinRegion:
    """The inputs of a tree of inner joins, looking through projections that only rename.

    `attached_joins` are the semi, anti, mark and left joins in the tree, in bottom-up order. Each
    can be applied to any subtree that outputs the left columns that it references.
    """

    def __init__(self, root: p.Join) -> None:
        self.tables: list[p.Plan] = []
        self.conditions: list[Expr] = []
        self.attached_joins: list[p.Join] = []
        self._renamed: dict[Column, Expr] = {}
        self._collect_nodes(root, set())

    def resolve_renames(self, expr: Expr) -> Expr:
        return substitute_columns(expr, self._renamed) if self._renamed else expr

    def _collect_nodes(self, plan: p.Plan, join_columns: set[Column]) -> None:
        """`join_columns` are the columns that the joins above `plan` reference."""
        if isinstance(plan, p.Project) and is_rename_only(plan) and isinstance(plan.source, p.Join):
            self._collect_nodes(
                plan.source,
                collect_columns(*(e for c, e in plan.items.items() if c in join_columns)),
            )
            self._renamed |= {c: self.resolve_renames(e) for c, e in plan.items.items() if c != e}
        elif not isinstance(plan, p.Join) or is_volatile(plan.condition):
            self.tables.append(plan)
        elif plan.kind == "inner":
            for side in plan.inputs:
                self._collect_nodes(side, join_columns | get_referenced_columns(plan))
            self.conditions += map(self.resolve_renames, get_join_conditions(plan))
        elif _can_attach(plan, join_columns):
            self._collect_nodes(plan.left, join_columns | get_referenced_columns(plan))
            self.attached_joins.append(cast(p.Join, map_expressions(plan, self.resolve_renames)))
        else:
            self.tables.append(plan)


def _can_attach(join: p.Join, join_columns: set[Column]) -> bool:
    if join.kind == "left":
        return join_columns.isdisjoint(join.right.columns)
    return join.kind in ("semi", "anti", "mark") and join.mark not in join_columns


class _JoinOrderer:
    def __init__(
        self,
        tables: list[p.Plan],
        conditions: list[Expr],
        attached_joins: list[p.Join],
        estimator: Estimator,
    ) -> None:
        self._estimator = estimator
        self._tables = tables
        self._table_indices = {
            column: index for index, table in enumerate(tables) for column in table.columns
        }
        self._attached_joins = [
            attached_join
            for attached_join in attached_joins
            if not self._try_apply_semi_join(attached_join)
        ]
        classes, others = self._classify_conditions(conditions)
        self._graph = JoinGraph(
            [estimator.estimate_row_count(table) for table in tables],
            [
                [
                    EquivalenceMember(e, table, self._estimate_distribution(e))
                    for table, e in c.items()
                ]
                for c in classes
            ],
            [self._make_join_predicate(condition) for condition in others],
        )

    def build_plan(self) -> p.Plan:
        tree = self._graph.find_cheapest_tree()
        return self._build_subtree(
            tree, [(self._find_attachment_point(r, tree), r) for r in self._attached_joins]
        )

    def _get_table_mask(self, *exprs: Expr) -> int:
        return sum(
            {
                1 << self._table_indices[c]
                for c in collect_columns(*exprs)
                if c in self._table_indices
            }
        )

    def _try_apply_semi_join(self, attached_join: p.Join) -> bool:
        """Apply a selective semi join on one table first, so that it affects the join order."""
        mask = self._get_table_mask(*get_join_conditions(attached_join))
        if attached_join.kind != "semi" or mask.bit_count() != 1:
            return False
        table = self._tables[mask.bit_length() - 1]
        filtered_table = replace(attached_join, left=table)
        estimate_rows = self._estimator.estimate_row_count
        if (
            max(estimate_rows(filtered_table), estimate_rows(attached_join.right))
            > estimate_rows(table) * _MAX_SEMI_JOIN_SELECTIVITY
        ):
            return False
        self._tables[mask.bit_length() - 1] = filtered_table
        return True

    def _classify_conditions(
        self, conditions: list[Expr]
    ) -> tuple[list[dict[int, Expr]], list[Expr]]:
        """Return the equivalence classes, keyed by table mask, and other multi-table conditions."""
        classes: dict[Expr, list[Expr]] = {}
        others = []
        for condition in conditions:
            if self._get_table_mask(condition).bit_count() <= 1:
                self._filter_table(condition)
            elif self._is_equijoin_key(condition):
                a, b = (classes.get(side, [side]) for side in condition.operands)
                if a is not b:
                    classes |= dict.fromkeys(merged := a + b, merged)
            else:
                others.append(condition)
        unique_classes = [members for expr, members in classes.items() if expr == members[0]]
        return list(map(self._index_by_table, unique_classes)), others

    def _is_equijoin_key(self, condition: Expr) -> bool:
        return (
            isinstance(condition, Compare)
            and condition.operator == "="
            and all(self._get_table_mask(side).bit_count() == 1 for side in condition.operands)
        )

    def _index_by_table(self, members: list[Expr]) -> dict[int, Expr]:
        by_table: dict[int, Expr] = {}
        for member in members:
            first = by_table.setdefault(self._get_table_mask(member), member)
            if first is not member:
                self._filter_table(Compare("=", first, member))
        return by_table

    def _filter_table(self, condition: Expr) -> None:
        index = max(self._get_table_mask(condition).bit_length() - 1, 0)
        self._tables[index] = p.Filter(self._tables[index], condition)

    def _estimate_distribution(self, expr: Expr) -> ColumnDistribution:
        """For a multi-table `expr`, use the column with the largest domain."""
        mask = self._get_table_mask(expr)
        if mask.bit_count() > 1:
            distributions = map(
                self._estimate_distribution,
                sorted(collect_columns(expr), key=lambda column: column.id),
            )
            return max(distributions, key=lambda s: s.domain_size)._replace(low=None, high=None)
        return self._estimator.estimate_distribution(self._tables[mask.bit_length() - 1], expr)

    def _make_join_predicate(self, expr: Expr) -> JoinPredicate:
        sides = (
            (self._get_table_mask(expr.left), self._get_table_mask(expr.right))
            if is_equality(expr)
            else None
        )
        selectivity, _ = estimate_filter(expr, self._estimate_distribution)
        return JoinPredicate(
            expr, self._get_table_mask(expr), selectivity, sides if sides and all(sides) else None
        )

    def _find_attachment_point(self, attached_join: p.Join, tree: JoinTree) -> int:
        """Return the mask of the lowest-cardinality subtree with `attached_join`'s columns."""
        mask = self._get_table_mask(*get_join_conditions(attached_join))
        path = [tree]
        for subtree in path:
            path += [side for side in subtree.sides or () if mask and not mask & ~side.table_mask]
        # On a tie, apply joins that remove rows early, and joins that add columns late.
        if attached_join.kind in ("semi", "anti"):
            return min(reversed(path), key=lambda subtree: round(subtree.row_count)).table_mask
        return min(path, key=lambda subtree: round(subtree.row_count)).table_mask

    def _build_subtree(self, tree: JoinTree, attached_joins: list[tuple[int, p.Join]]) -> p.Plan:
        if tree.sides is None:
            plan = self._tables[tree.table_mask.bit_length() - 1]
        else:
            left, right = (self._build_subtree(side, attached_joins) for side in tree.sides)
            masks = [side.table_mask for side in tree.sides]
            keys = tuple(p.JoinKey(a.expr, b.expr) for a, b in self._graph.get_join_keys(*masks))
            condition = make_conjunction(c.expr for c in self._graph.get_join_predicates(*masks))
            plan = find_join_keys(p.Join("inner", left, right, keys, condition))
        for table_mask, attached_join in attached_joins:
            if table_mask == tree.table_mask:
                plan = replace(attached_join, left=plan)
        return plan
