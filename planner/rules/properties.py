"""Logical properties that are guaranteed for the output of a plan."""

from collections.abc import Collection

from mrql.planner import plan as p
from mrql.planner.expressions import Column, Expr, Literal, is_volatile
from mrql.planner.traversal import get_expressions

ONE_ROW = p.Values((), ((),))


def make_empty_plan(plan: p.Plan) -> p.Plan:
    """Return an empty relation with the columns of `plan`."""
    return p.Values(plan.columns, ())


def is_empty(plan: p.Plan) -> bool:
    return isinstance(plan, p.Values) and not plan.rows


def make_null_items(columns: Collection[Column]) -> dict[Column, Expr]:
    return {column: Literal(None, column.type) for column in columns}


def is_rename_only(project: p.Project) -> bool:
    return all(isinstance(expr, Column) for expr in project.items.values())


def has_one_row(plan: p.Plan) -> bool:
    match plan:
        case p.Aggregate():
            return not plan.keys
        case p.Values():
            return len(plan.rows) == 1
        case p.Project() | p.Window():
            return has_one_row(plan.source)
        case p.Join(kind="mark" | "single"):
            return has_one_row(plan.left)
    return False


def is_unique(plan: p.Plan, keys: Collection[Expr]) -> bool:
    """Whether the rows of `plan` are unique on `keys`; if there are none, at most one row."""
    match plan:
        case p.Aggregate():
            return all(key in keys for key in plan.keys)
        case p.Values():
            return len(plan.rows) <= 1
        case p.Limit(count=0 | 1) | p.Sort(limit=0 | 1, within_partitions=False):
            return True
        case p.TopPerKey(count=1) if all(key in keys for key in plan.keys):
            return True
        case p.Project():
            return is_unique(plan.source, [e for c, e in plan.items.items() if c in keys])
        case p.Filter() | p.Sort() | p.Limit() | p.Window() | p.TopPerKey():
            return is_unique(plan.source, keys)
        case p.Join(kind="semi" | "anti" | "mark" | "single"):
            return is_unique(plan.left, keys)
    return False


def has_at_most_one_match(join: p.Join) -> bool:
    """Whether no left row can have two matches."""
    return is_unique(join.right, [key.right for key in join.keys])


def is_deterministic(plan: p.Plan) -> bool:
    """Whether running `plan` twice gives the same rows."""
    return not any(
        isinstance(node, p.MapRows | p.ReduceRows) or any(map(is_volatile, get_expressions(node)))
        for node in p.walk_plan(plan)
    )
