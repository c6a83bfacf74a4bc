"""Cardinality and row width estimation for plan nodes."""

import math
from collections.abc import Iterable
from functools import partial

from mrql.planner import plan as p
from mrql.planner.expressions import Cast, Column, Expr, collect_columns
from mrql.planner.selectivity import (
    ColumnDistribution,
    estimate_distinct_tuples,
    estimate_filter,
    estimate_join_selectivity,
)
from mrql.planner.traversal import is_widening

MAX_ROW_ESTIMATE = 1e30  # Keeps products of many tables finite.
_DEFAULT_ROW_COUNT = 1000.0
_ITEMS_PER_LIST = 10.0
_ROUNDS_PER_RECURSION = 10.0
_MIN_UNMATCHED_FRACTION = 0.2


class Estimator:
    """Lazily computed, memoised estimates for the nodes of one query.

    To estimate a `Use` in isolation, pass the `root` that contains its definition.
    """

    def __init__(self, root: p.Plan | None = None) -> None:
        self._row_counts: dict[p.Plan, float] = {}
        self._distributions: dict[tuple[p.Plan, Column], ColumnDistribution] = {}
        self._filtered_distributions: dict[p.Plan, dict[Expr, ColumnDistribution]] = {}
        self._columns: dict[p.Plan, frozenset[Column]] = {}
        self._relations: dict[p.Relation, tuple[p.Plan, dict[Column, Column]]] = {}
        for node in p.walk_plan(root) if root is not None else ():
            self._register_relations(node)

    def estimate_row_count(self, plan: p.Plan) -> float:
        if (row_count := self._row_counts.get(plan)) is None:
            self._register_relations(plan)
            row_count = self._row_counts[plan] = min(
                max(self._compute_row_count(plan), 1.0), MAX_ROW_ESTIMATE
            )
        return row_count

    def estimate_row_width(self, plan: p.Plan) -> float:
        """Return the in-memory size of a row of `plan`, in bytes."""
        return max(
            sum(self.estimate_distribution(plan, column).width for column in plan.columns), 1.0
        )

    def estimate_distinct_count(self, plan: p.Plan, columns: Iterable[Expr]) -> float:
        """Estimate the number of distinct tuples of `columns`. Tends to overestimate."""
        return min(
            estimate_distinct_tuples(
                self.estimate_distribution(plan, column) for column in columns
            ),
            self.estimate_row_count(plan),
        )

    def estimate_distribution(self, plan: p.Plan, expr: Expr) -> ColumnDistribution:
        """Estimate the distribution of `expr` over the output rows of `plan`."""
        if not isinstance(expr, Column):
            return self._estimate_expression(plan, expr)
        if (distribution := self._distributions.get((plan, expr))) is None:
            row_count = self.estimate_row_count(plan)
            distribution = self._distributions[plan, expr] = self._derive_distribution(
                plan, expr
            ).cap_distinct_count(row_count)
        return distribution

    def estimate_match_count(self, join: p.Join) -> float:
        """Estimate the number of row pairs that satisfy the keys and condition of `join`."""
        left, right = join.left, join.right
        keys = [
            (
                self.estimate_distribution(left, key.left),
                self.estimate_distribution(right, key.right),
            )
            for key in join.keys
        ]
        selectivity, _ = estimate_filter(join.condition, partial(self._estimate_join_operand, join))
        return (
            self.estimate_row_count(left)
            * self.estimate_row_count(right)
            * estimate_join_selectivity(keys)
            * selectivity
        )

    def define_relation(
        self, relation: p.Relation, template: p.Plan, columns: Iterable[Column]
    ) -> None:
        """Estimate `relation` from `template`, whose columns match `columns` by position."""
        self._relations[relation] = template, dict(zip(columns, template.columns, strict=True))

    def _register_relations(self, node: p.Plan) -> None:
        if isinstance(node, p.Let):
            self._relations[node.relation] = node.definition, {}
        elif isinstance(node, p.Loop):
            self.define_relation(node.relation, node.start, node.columns)
            if isinstance(node, p.Iteration):
                self.define_relation(node.previous, node.start, node.columns)

    def _compute_row_count(self, plan: p.Plan) -> float:
        match plan:
            case p.Scan():
                return plan.source.estimate_row_count()
            case p.Filter():
                selectivity, distributions = estimate_filter(
                    plan.predicate, partial(self.estimate_distribution, plan.source)
                )
                self._filtered_distributions[plan] = distributions
                return self.estimate_row_count(plan.source) * selectivity
            case p.Join():
                return self._estimate_join_rows(plan)
            case p.Aggregate() | p.ReduceRows():
                return self.estimate_distinct_count(plan.source, plan.keys)
            case p.GroupingSets():
                return sum(
                    self.estimate_distinct_count(plan.source, map(plan.keys.__getitem__, s))
                    for s in plan.sets
                )
            case p.TopPerKey():
                return min(
                    self.estimate_distinct_count(plan.source, plan.keys) * plan.count,
                    self.estimate_row_count(plan.source),
                )
            case p.Sort(limit=int(limit)) | p.Limit(count=int(limit)):
                return min(self.estimate_row_count(plan.inputs[0]), limit)
            case p.Unnest() | p.MapRows():
                return self.estimate_row_count(plan.source) * _ITEMS_PER_LIST
            case p.Unary():
                return self.estimate_row_count(plan.source)
            case p.Values():
                return len(plan.rows)
            case p.UnionAll():
                return sum(map(self.estimate_row_count, plan.inputs))
            case p.Let():
                return self.estimate_row_count(plan.body)
            case p.Use() if plan.relation in self._relations:
                return self.estimate_row_count(self._relations[plan.relation][0])
            case p.Recursion():
                return self.estimate_row_count(plan.start) * _ROUNDS_PER_RECURSION
            case p.Iteration():
                return self.estimate_row_count(plan.start)
        return _DEFAULT_ROW_COUNT

    def _estimate_join_rows(self, join: p.Join) -> float:
        left_rows, right_rows = (
            self.estimate_row_count(join.left),
            self.estimate_row_count(join.right),
        )
        match join.kind:
            case "inner":
                return self.estimate_match_count(join)
            case "left":
                return max(self.estimate_match_count(join), left_rows)
            case "right":
                return max(self.estimate_match_count(join), right_rows)
            case "full":
                return max(self.estimate_match_count(join), left_rows, right_rows)
            case "semi" | "anti":
                rows_per_key = right_rows / self.estimate_distinct_count(
                    join.right, (key.right for key in join.keys)
                )
                matched = min(self.estimate_match_count(join) / rows_per_key, left_rows)
                unmatched = max(left_rows - matched, left_rows * _MIN_UNMATCHED_FRACTION)
                return matched if join.kind == "semi" else unmatched
        return left_rows

    def _estimate_join_operand(self, join: p.Join, expr: Expr) -> ColumnDistribution:
        referenced = collect_columns(expr)
        for side in join.inputs:
            if referenced <= self._get_column_set(side):
                return self.estimate_distribution(side, expr)
        return _make_default_distribution(
            join, max(map(self.estimate_row_count, join.inputs)), expr
        )

    def _get_column_set(self, plan: p.Plan) -> frozenset[Column]:
        if (columns := self._columns.get(plan)) is None:
            columns = self._columns[plan] = frozenset(plan.columns)
        return columns

    def _derive_distribution(self, plan: p.Plan, column: Column) -> ColumnDistribution:
        match plan:
            case p.Scan() if column in plan.columns:
                return self._estimate_scan_column(plan, column)
            case p.Filter() if column in self._filtered_distributions[plan]:
                return self._filtered_distributions[plan][column]
            case p.Project() if column in plan.items:
                return self.estimate_distribution(plan.source, plan.items[column])
            case p.GroupingSets() if column in plan.keys:
                return self.estimate_distribution(plan.source, plan.keys[column])
            case p.UnionAll() if column in plan.columns:
                return self._estimate_union_column(plan, plan.columns.index(column))
            case p.Use() if plan.relation in self._relations and column in plan.items:
                definition, column_mapping = self._relations[plan.relation]
                return self.estimate_distribution(
                    definition, column_mapping.get(plan.items[column], plan.items[column])
                )
        for source in plan.inputs:
            if column in self._get_column_set(source):
                return self.estimate_distribution(source, column)
        return _make_default_distribution(plan, self.estimate_row_count(plan), column)

    def _estimate_scan_column(self, scan: p.Scan, column: Column) -> ColumnDistribution:
        row_count = self.estimate_row_count(scan)
        statistics = scan.source.get_statistics(scan.positions[scan.columns.index(column)])
        low, high, distinct_count = statistics.low, statistics.high, statistics.distinct_count
        if distinct_count is None and isinstance(low, int) and isinstance(high, int):
            distinct_count = high - low + 1
        elif distinct_count is None and isinstance(low, str) and len(low) == len(high or "") == 1:
            distinct_count = ord(high) - ord(low) + 1
        domain = row_count if distinct_count is None else max(min(distinct_count, row_count), 1.0)
        has_statistics = distinct_count is not None
        return ColumnDistribution(
            scan,
            row_count,
            domain,
            domain,
            low,
            high,
            has_statistics,
            statistics.null_fraction,
            statistics.width,
        )

    def _estimate_union_column(self, union: p.UnionAll, position: int) -> ColumnDistribution:
        branches = zip(union.inputs, union.mappings, strict=True)
        distributions = [
            self.estimate_distribution(source, mapping[position]) for source, mapping in branches
        ]
        largest = max(distributions, key=lambda branch: branch.domain_size)
        origin_rows = sum(branch.origin_row_count for branch in distributions)
        if largest.domain_size == 1:  # Each branch outputs a constant.
            return largest._replace(
                origin=union, domain_size=len(distributions), distinct_count=len(distributions)
            )
        distinct = min(sum(branch.distinct_count for branch in distributions), largest.domain_size)
        return largest._replace(origin=union, origin_row_count=origin_rows, distinct_count=distinct)

    def _estimate_expression(self, plan: p.Plan, expr: Expr) -> ColumnDistribution:
        if isinstance(expr, Cast) and is_widening(expr.operand.type, expr.type):
            distribution = self.estimate_distribution(plan, expr.operand)
            same_scale = expr.type.scale == expr.operand.type.scale
            return distribution if same_scale else distribution._replace(low=None, high=None)
        distributions = [
            self.estimate_distribution(plan, column) for column in collect_columns(expr)
        ]
        if len(distributions) == 1:
            source = distributions[0]
            default = _make_default_distribution(source.origin, source.origin_row_count, expr)
            return default._replace(
                domain_size=source.domain_size, distinct_count=source.distinct_count
            )
        domain = min(
            math.prod(operand.domain_size for operand in distributions),
            self.estimate_row_count(plan),
        )
        return _make_default_distribution(plan, self.estimate_row_count(plan), expr)._replace(
            domain_size=domain, distinct_count=domain
        )


def _make_default_distribution(origin: object, row_count: float, expr: Expr) -> ColumnDistribution:
    width = 64.0 if expr.type.is_nested else 24.0 if expr.type.is_text else 8.0
    return ColumnDistribution(origin, row_count, row_count, row_count, width=width)
