"""Simplifies the nodes that have an empty input."""

from mrql.planner import plan as p
from mrql.planner.expressions import FALSE
from mrql.planner.rules.properties import is_empty, make_empty_plan, make_null_items


def propagate_empty(plan: p.Plan) -> p.Plan:
    if not any(map(is_empty, plan.inputs)):
        return plan
    match plan:
        case p.Join():
            return _propagate_through_join(plan)
        case p.UnionAll():
            branches = zip(plan.inputs, plan.mappings, strict=True)
            non_empty = [(source, mapping) for source, mapping in branches if not is_empty(source)]
            if len(non_empty) > 1:
                inputs, mappings = zip(*non_empty, strict=True)
                return p.UnionAll(inputs, mappings, plan.columns)
            if non_empty:
                return p.Project(
                    non_empty[0][0], dict(zip(plan.columns, non_empty[0][1], strict=True))
                )
            return make_empty_plan(plan)
        case p.Aggregate(keys=()) | p.GroupingSets() | p.Distribute() | p.Write() | p.ReduceRows():
            return plan  # These output rows, partitions or files even for an empty input.
        case p.Unary():
            return make_empty_plan(plan)
    return plan


def _propagate_through_join(join: p.Join) -> p.Plan:
    if is_empty(join.left):
        if join.kind in ("right", "full"):
            return p.select_columns(
                p.add_columns(join.right, make_null_items(join.left.columns)), join.columns
            )
        return make_empty_plan(join)
    if join.mark is not None:
        return p.add_columns(join.left, {join.mark: FALSE})
    if join.kind in ("left", "full", "single"):
        return p.add_columns(join.left, make_null_items(join.right.columns))
    return join.left if join.kind == "anti" else make_empty_plan(join)
