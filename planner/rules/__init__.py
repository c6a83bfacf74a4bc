"""The optimiser: rewrites a bound plan into an equivalent, cheaper one."""

from functools import partial

from mrql.planner.catalog import Catalog
from mrql.planner.estimates import Estimator
from mrql.planner.plan import Join, Let, Plan, Values, select_columns, walk_plan
from mrql.planner.rules.aggregates import (
    deduplicate_aggregate_calls,
    remove_redundant_distinct,
    rewrite_distinct_as_grouping,
)
from mrql.planner.rules.columns import prune_columns
from mrql.planner.rules.eager_aggregation import group_before_join
from mrql.planner.rules.empty import propagate_empty
from mrql.planner.rules.filters import push_filters
from mrql.planner.rules.join_keys import (
    convert_single_to_left_join,
    find_join_keys,
    merge_filter_into_join,
)
from mrql.planner.rules.join_order import order_joins
from mrql.planner.rules.limits import push_limit, push_top_n_below_window
from mrql.planner.rules.nulls import simplify_outer_joins
from mrql.planner.rules.projections import extract_common_subexpressions
from mrql.planner.rules.sharing import (
    inline_lets,
    lift_lets,
    rewrite_global_window_as_join,
    share_repeated_aggregates,
)
from mrql.planner.rules.simplify import simplify_expr
from mrql.planner.rules.subqueries import decorrelate_plan
from mrql.planner.traversal import map_expressions, rewrite_plan


def optimise_plan(plan: Plan, catalog: Catalog) -> Plan:
    """The result has the columns of `plan`, in order, and no subquery or lateral join."""
    plan = select_columns(decorrelate_plan(plan, catalog), plan.columns)
    if not catalog.settings.optimizer:
        return rewrite_plan(plan, merge_filter_into_join, find_join_keys)

    def simplify_node(node: Plan) -> Plan:
        if isinstance(node, Values):  # Its expressions are evaluated only once anyway.
            return node
        return map_expressions(node, partial(simplify_expr, catalog=catalog))

    plan = rewrite_plan(_minimise_lets(plan), simplify_node)
    if any(
        isinstance(node, Join) and node.kind in ("left", "right", "full")
        for node in walk_plan(plan)
    ):
        plan = simplify_outer_joins(plan)
    plan = rewrite_plan(
        push_filters(plan, catalog),
        push_limit,
        propagate_empty,
        convert_single_to_left_join,
        push_top_n_below_window,
        deduplicate_aggregate_calls,
        remove_redundant_distinct,
    )
    plan = _minimise_lets(share_repeated_aggregates(prune_columns(plan)))
    estimator = Estimator(plan)
    plan = rewrite_plan(
        order_joins(plan, estimator),
        partial(group_before_join, estimator=estimator, catalog=catalog),
        partial(rewrite_distinct_as_grouping, catalog=catalog),
        partial(rewrite_global_window_as_join, estimator=estimator, catalog=catalog),
    )
    return rewrite_plan(prune_columns(plan), extract_common_subexpressions)


def _minimise_lets(plan: Plan) -> Plan:
    if any(isinstance(node, Let) for node in walk_plan(plan)):
        return rewrite_plan(inline_lets(plan), lift_lets)
    return plan
