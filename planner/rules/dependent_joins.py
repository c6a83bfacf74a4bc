"""Decorrelates a join whose right input references the columns of its left input."""

from dataclasses import replace
from functools import partial

from mrql.planner import plan as p
from mrql.planner.catalog import Catalog
from mrql.planner.expressions import (
    Column,
    Expr,
    collect_columns,
    is_volatile,
    make_conjunction,
    split_conjuncts,
)
from mrql.planner.rules.domains import Domain, join_group_results
from mrql.planner.traversal import find_free_columns, partition_by


def decorrelate_join(join: p.Join, catalog: Catalog) -> p.Plan:
    """The result has the columns of `join` in any order, and possibly additional columns."""
    join = replace(join, lateral=False)
    outer_columns = find_free_columns(join.right).intersection(join.left.columns)
    if not outer_columns:
        return join
    right, conditions = _lift_conditions(join.right, outer_columns)
    if outer_columns.isdisjoint(find_free_columns(right)):
        return replace(join, right=right, condition=make_conjunction([*conditions, join.condition]))
    if join.kind == "inner":
        return p.add_filter(
            _decorrelate_cross_apply(join.left, join.right, catalog),
            split_conjuncts(join.condition),
        )
    return _decorrelate_with_domain(join, catalog)


def _lift_conditions(plan: p.Plan, outer_columns: set[Column]) -> tuple[p.Plan, list[Expr]]:
    """Pull up the conditions on `outer_columns` that can be evaluated above `plan`."""
    match plan:
        case p.Filter():
            source, lifted = _lift_conditions(plan.source, outer_columns)
            uncorrelated, correlated = _partition_by_correlation(plan.predicate, outer_columns)
            return p.add_filter(source, uncorrelated), lifted + correlated
        case p.Project() if not any(map(is_volatile, plan.items.values())):
            source, lifted = _lift_conditions(plan.source, outer_columns)
            required = collect_columns(*lifted)
            pass_through: dict[Column, Expr] = {c: c for c in source.columns if c in required}
            return p.Project(source, plan.items | pass_through), lifted
        case p.Join(kind="inner"):
            (left, left_lifted), (right, right_lifted) = (
                _lift_conditions(s, outer_columns) for s in plan.inputs
            )
            uncorrelated, correlated = _partition_by_correlation(plan.condition, outer_columns)
            joined = replace(plan, left=left, right=right, condition=make_conjunction(uncorrelated))
            return joined, left_lifted + right_lifted + correlated
        case p.Join(kind="left" | "semi" | "anti" | "mark"):
            left, lifted = _lift_conditions(plan.left, outer_columns)
            return replace(plan, left=left), lifted
    return plan, []


def _partition_by_correlation(
    predicate: Expr, outer_columns: set[Column]
) -> tuple[list[Expr], list[Expr]]:
    return partition_by(
        split_conjuncts(predicate),
        lambda conjunct: outer_columns.isdisjoint(collect_columns(conjunct)),
    )


def _decorrelate_cross_apply(left: p.Plan, right: p.Plan, catalog: Catalog) -> p.Plan:
    """Join each row of `left` with the rows that the correlated `right` returns for it."""

    def join_with_left(source: p.Plan) -> p.Plan:
        return decorrelate_join(p.Join("inner", left, source), catalog)

    match right:
        case p.Values(rows=(row,)):
            return p.add_columns(left, dict(zip(right.columns, row, strict=True)))
        case p.Project():
            return p.add_columns(join_with_left(right.source), right.items)
        case p.Filter() | p.Unnest() | p.MapRows():
            return replace(right, source=join_with_left(right.source))
        case p.Aggregate(keys=()):
            domain = Domain(left, right, catalog)
            grouped, inner_columns = domain.run_pushdown(partial(domain.group_by_domain, right))
            return domain.wrap_in_let(
                join_group_results(
                    domain.get_left_plan(), grouped, domain.make_join_keys(inner_columns)
                )
            )
    return _decorrelate_with_domain(p.Join("inner", left, right), catalog)


def _decorrelate_with_domain(join: p.Join, catalog: Catalog) -> p.Plan:
    domain = Domain(join.left, join.right, catalog)
    right, inner_columns = domain.run_pushdown(partial(domain.push_into, join.right))
    keys = join.keys + domain.make_join_keys(inner_columns)
    return domain.wrap_in_let(replace(join, left=domain.get_left_plan(), right=right, keys=keys))
