"""Rewrites expression subqueries and lateral joins as uncorrelated joins."""

from dataclasses import replace

from mrql.common.errors import Error
from mrql.planner import plan as p
from mrql.planner.catalog import Catalog
from mrql.planner.expressions import (
    FALSE,
    TRUE,
    And,
    Case,
    Coalesce,
    Column,
    Compare,
    Expr,
    IsNull,
    Literal,
    Not,
    Or,
    Subquery,
    collect_columns,
    make_conjunction,
    make_disjunction,
    split_conjuncts,
    transform_expr,
    walk_expr,
)
from mrql.planner.rules.calls import make_aggregate_call
from mrql.planner.rules.dependent_joins import decorrelate_join
from mrql.planner.rules.domains import rewrite_values_as_union
from mrql.planner.rules.properties import ONE_ROW, has_one_row, is_unique, make_null_items
from mrql.planner.rules.sharing import SharedSubplan
from mrql.planner.traversal import copy_plan, find_free_columns, find_subqueries, map_inputs
from mrql.planner.types import BIGINT, BOOLEAN

# The aggregates of a subquery that determine `x <operator> ANY (…)`.
_EXTREMUM_AGGREGATES = {
    "<": ["max"],
    "<=": ["max"],
    ">": ["min"],
    ">=": ["min"],
    "<>": ["min", "max"],
}


def decorrelate_plan(plan: p.Plan, catalog: Catalog) -> p.Plan:
    """Rewrite innermost subqueries first. Outer references stay free until their own level."""
    if find_subqueries(plan):
        match plan:
            case p.Values():
                return decorrelate_plan(rewrite_values_as_union(plan), catalog)
            case p.Join():
                return p.select_columns(
                    decorrelate_plan(_hoist_join_subqueries(plan), catalog), plan.columns
                )
            case p.Filter():
                return _decorrelate_filter(
                    decorrelate_plan(plan.source, catalog), plan.predicate, catalog
                )
            case p.Project():
                rewriter = _SubqueryRewriter(decorrelate_plan(plan.source, catalog), catalog)
                items = {
                    column: rewriter.rewrite_value(expr) for column, expr in plan.items.items()
                }
                return p.Project(rewriter.plan, items)
    plan = map_inputs(plan, lambda source: decorrelate_plan(source, catalog))
    if isinstance(plan, p.Join) and plan.lateral:
        return p.select_columns(decorrelate_join(plan, catalog), plan.columns)
    return plan


def _has_subquery(expr: Expr) -> bool:
    return any(isinstance(subexpr, Subquery) for subexpr in walk_expr(expr))


def _decorrelate_filter(source: p.Plan, predicate: Expr, catalog: Catalog) -> p.Plan:
    """Apply the conjuncts without subqueries first, so that no domain is a cross product."""
    without_subquery = [
        conjunct for conjunct in split_conjuncts(predicate) if not _has_subquery(conjunct)
    ]
    rewriter = _SubqueryRewriter(p.add_filter(source, without_subquery), catalog)
    for conjunct in filter(_has_subquery, split_conjuncts(predicate)):
        condition = rewriter.rewrite_condition(conjunct, null_value=False)
        rewriter.plan = p.Filter(rewriter.plan, condition)
    return p.select_columns(rewriter.plan, source.columns)


def _hoist_join_subqueries(join: p.Join) -> p.Plan:
    """Move the subqueries of a join's condition to a `Filter` or `Project`."""
    if join.kind == "inner":
        return p.Filter(replace(join, condition=TRUE), join.condition)
    computed: tuple[dict[Column, Expr], ...] = ({}, {})

    def move_to_one_side(expr: Expr) -> Expr:
        if isinstance(expr, Subquery) and not any(map(_has_subquery, expr.arguments)):
            referenced = collect_columns(expr) | find_free_columns(expr.plan)
            for items, other in zip(computed, (join.right, join.left), strict=True):
                if referenced.isdisjoint((*other.columns, *computed[0], *computed[1])):
                    items[column := Column("subquery", expr.type)] = expr
                    return column
        return expr

    condition = transform_expr(join.condition, move_to_one_side)
    if not _has_subquery(condition):
        sides = tuple(map(p.add_columns, join.inputs, computed, strict=True))
        return replace(join.with_inputs(sides), condition=condition)
    if join.kind == "right":
        return replace(join, kind="left", left=join.right, right=join.left)
    if join.kind == "full":
        return _rewrite_full_join_as_union(join)
    return replace(join, right=p.Filter(join.right, join.condition), condition=TRUE, lateral=True)


def _rewrite_full_join_as_union(join: p.Join) -> p.Plan:
    unmatched = p.Join("anti", join.right, join.left, condition=join.condition)
    padding = make_null_items([column.with_new_id() for column in join.left.columns])
    left_join, _ = copy_plan(replace(join, kind="left"))
    anti_join, _ = copy_plan(unmatched)
    padded = p.Project(anti_join, padding | {c: c for c in anti_join.columns})
    return p.make_union_all((left_join, padded), join.columns)


class _SubqueryRewriter:
    """Replaces subqueries in expressions by columns, which it joins to `plan`."""

    def __init__(self, plan: p.Plan, catalog: Catalog) -> None:
        self.plan = plan
        self._catalog = catalog
        self._replacements: dict[Subquery, Expr] = {}

    def rewrite_value(self, expr: Expr) -> Expr:
        return transform_expr(
            expr, lambda e: self._rewrite_subquery(e) if isinstance(e, Subquery) else e
        )

    def rewrite_condition(self, expr: Expr, null_value: bool) -> Expr:
        """Rewrite the condition `expr` for a context that treats NULL as `null_value`."""
        match expr:
            case And() | Or():
                return expr.with_operands(
                    tuple(self.rewrite_condition(e, null_value) for e in expr.arguments)
                )
            case Not():
                return Not(self.rewrite_condition(expr.operand, not null_value))
            case Subquery(kind="any"):
                expr = replace(expr, arguments=tuple(map(self.rewrite_value, expr.arguments)))
                subplan = decorrelate_plan(expr.plan, self._catalog)
                if null_value:
                    return Or(self._rewrite_any(expr, subplan))
                if expr.operator == "=":
                    return self._add_mark_join(subplan, _make_row_comparison(expr, subplan))
                return self._rewrite_any(expr, subplan)[0]
        return self.rewrite_value(expr)

    def _rewrite_subquery(self, subquery: Subquery) -> Expr:
        if subquery not in self._replacements:
            subplan = decorrelate_plan(subquery.plan, self._catalog)
            if subquery.kind == "scalar":
                value = self._rewrite_scalar(subquery, subplan)
            elif subquery.kind == "exists":
                value = self._add_mark_join(_simplify_for_exists(subplan))
            else:
                is_true, is_unknown = self._rewrite_any(subquery, subplan)
                value = Case((is_true, TRUE, is_unknown, Literal(None, BOOLEAN), FALSE))
            self._replacements[subquery] = value
        return self._replacements[subquery]

    def _add_join(self, join: p.Join) -> None:
        self.plan = decorrelate_join(join, self._catalog)

    def _is_correlated(self, subplan: p.Plan) -> bool:
        return not find_free_columns(subplan).isdisjoint(self.plan.columns)

    def _rewrite_scalar(self, subquery: Subquery, subplan: p.Plan) -> Expr:
        kind: p.JoinKind = "left" if is_unique(subplan, ()) else "single"
        if has_one_row(subplan):
            self._add_join(p.Join("inner", self.plan, subplan))
        elif self._is_correlated(subplan):
            self._add_join(p.Join(kind, self.plan, subplan, span=subquery.span))
        else:  # An inner join with one row can be reordered freely.
            self.plan = p.Join(
                "inner", self.plan, p.Join(kind, ONE_ROW, subplan, span=subquery.span)
            )
        return subplan.columns[0]

    def _add_mark_join(self, subplan: p.Plan, condition: Expr = TRUE, *keys: p.JoinKey) -> Expr:
        if condition == TRUE and not self._is_correlated(subplan):
            subplan = p.Limit(subplan, 1)
        mark = Column("found", BOOLEAN)
        self._add_join(p.Join("mark", self.plan, subplan, keys, condition, mark))
        return mark

    def _rewrite_any(self, subquery: Subquery, subplan: p.Plan) -> tuple[Expr, Expr]:
        """Return two non-NULL conditions: some comparison is true; otherwise, some is NULL."""
        shared = None if self._is_correlated(subplan) else SharedSubplan(subplan)

        def copy_subplan() -> p.Plan:
            return copy_plan(subplan)[0] if shared is None else shared.make_use()

        if len(subquery.arguments) == 1:
            is_true, is_unknown = self._rewrite_scalar_any(subquery, copy_subplan(), copy_subplan())
        else:
            is_true, is_unknown = self._rewrite_row_any(
                subquery, copy_subplan(), copy_subplan(), copy_subplan()
            )
        if shared is not None:
            self.plan = shared.wrap_in_let(self.plan)
        return is_true, is_unknown

    def _rewrite_scalar_any(
        self, subquery: Subquery, subplan: p.Plan, count_input: p.Plan
    ) -> tuple[Expr, Expr]:
        (value,), (candidate,) = subquery.arguments, count_input.columns
        extrema = dict(
            make_aggregate_call(self._catalog, name, candidate)
            for name in _EXTREMUM_AGGREGATES.get(subquery.operator, ())
        )
        if extrema:
            comparisons = (Compare(subquery.operator, value, extremum) for extremum in extrema)
            is_true: Expr = Coalesce((make_disjunction(comparisons), FALSE))
        else:
            is_true = self._add_mark_join(subplan, _make_row_comparison(subquery, subplan))
        counts = dict(
            make_aggregate_call(self._catalog, "count", *arguments)
            for arguments in ((), (candidate,))
        )
        self._add_join(p.Join("inner", self.plan, p.Aggregate(count_input, (), counts | extrema)))
        row_count, non_null_count = counts
        is_null_operand = And((IsNull(value), Compare(">", row_count, Literal(0, BIGINT))))
        return is_true, Or((Compare("<", non_null_count, row_count), is_null_operand))

    def _rewrite_row_any(
        self, subquery: Subquery, subplan: p.Plan, null_rows: p.Plan, all_rows: p.Plan
    ) -> tuple[Expr, Expr]:
        """Compare only the rows that contain a NULL, on either side, with all rows of the other."""
        is_true = self._add_mark_join(subplan, _make_row_comparison(subquery, subplan))
        null_rows = p.Filter(null_rows, make_disjunction(map(IsNull, null_rows.columns)))
        has_null = p.JoinKey(make_disjunction(map(IsNull, subquery.arguments)), TRUE)
        inner_unknown = self._add_mark_join(
            null_rows, IsNull(_make_row_comparison(subquery, null_rows))
        )
        outer_unknown = self._add_mark_join(
            all_rows, IsNull(_make_row_comparison(subquery, all_rows)), has_null
        )
        return is_true, Or((inner_unknown, outer_unknown))


def _make_row_comparison(subquery: Subquery, subplan: p.Plan) -> Expr:
    pairs = zip(subquery.arguments, subplan.columns, strict=True)
    comparisons = [Compare(subquery.operator, value, column) for value, column in pairs]
    if len(comparisons) > 1 and subquery.operator not in ("=", "<>"):
        message = f"{subquery.operator} with ANY or ALL takes a subquery of one column"
        raise Error(message, subquery.span)
    return (
        make_disjunction(comparisons)
        if subquery.operator == "<>"
        else make_conjunction(comparisons)
    )


def _simplify_for_exists(plan: p.Plan) -> p.Plan:
    """Remove the top nodes of `plan` that cannot affect whether it is empty."""
    match plan:
        case p.Project() | p.Window() | p.Sort(limit=None):
            return _simplify_for_exists(plan.source)
        case p.Limit(offset=0) if plan.count != 0:
            return _simplify_for_exists(plan.source)
        case p.Aggregate():
            return _simplify_for_exists(plan.source) if plan.keys else ONE_ROW
    return plan
