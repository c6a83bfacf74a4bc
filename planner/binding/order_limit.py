"""The clauses that end a query: ORDER BY, DISTRIBUTE BY, SORT BY and LIMIT."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from mrql.common.errors import Error
from mrql.grammar import syntax
from mrql.planner.binding.context import Context
from mrql.planner.binding.expressions import ExpressionBinder, bind_count
from mrql.planner.binding.projection_builder import Ordering, ProjectionBuilder
from mrql.planner.binding.scope import ScopedPlan
from mrql.planner.binding.windows import WindowCollector
from mrql.planner.expressions import Expr
from mrql.planner.plan import Distribute, Limit, Plan, Sort, SortKey

MAX_PARTITIONS = 10_000


class ArrangementKeys(NamedTuple):
    order_by: tuple[Ordering, ...] = ()
    distribute_by: tuple[Ordering, ...] = ()
    sort_by: tuple[Ordering, ...] = ()


def bind_keys(
    clauses: syntax.OrderLimit, resolve_key: Callable[[syntax.Expression], Sequence[Expr]]
) -> ArrangementKeys:
    distribute_by = clauses.distribution.keys if clauses.distribution else ()
    return ArrangementKeys(
        *(
            tuple(
                Ordering(expr, key.descending, bool(key.nulls_first))
                for key in keys
                for expr in resolve_key(key.expression)
            )
            for keys in (clauses.order_by, distribute_by, clauses.sort_by)
        )
    )


def resolve_positions(node: syntax.Expression, column_count: int) -> Sequence[int] | None:
    """The indices of the output columns that `node` refers to, if it is an ordinal or ALL."""
    match node:
        case syntax.Literal(kind="integer", value=int(number)):
            if not 1 <= number <= column_count:
                raise Error(f"there is no column {number}: the query has {column_count}", node.span)
            return [number - 1]
        case syntax.Star() if node == syntax.Star(span=node.span):
            return range(column_count)
    return None


def reject_constant_key(node: syntax.Expression) -> None:
    if isinstance(node, syntax.Literal) and node.kind == "string":
        hint = f'for a column, write "{node.value}"'
        raise Error("ordering by a constant has no effect", node.span, hint)


def apply_arrangement(
    plan: Plan, keys: Sequence[tuple[SortKey, ...]], clauses: syntax.OrderLimit, context: Context
) -> Plan:
    """`keys` are the columns of `plan` for the three fields of `ArrangementKeys`."""
    order_by, distribute_by, sort_by = keys
    if order_by:
        plan = Sort(plan, order_by)
    if (distribution := clauses.distribution) is not None:
        plan = Distribute(
            plan, distribute_by, distribution.by_range, _bind_partition_count(distribution, context)
        )
    if sort_by:
        plan = Sort(plan, sort_by, within_partitions=True)
    limit = None if clauses.limit is None else bind_count(clauses.limit, context, "LIMIT")
    offset = None if clauses.offset is None else bind_count(clauses.offset, context, "OFFSET")
    return plan if limit is None and not offset else Limit(plan, limit, offset or 0)


def _bind_partition_count(distribution: syntax.Distribution, context: Context) -> int | None:
    if distribution.partitions is None:
        return None
    count = bind_count(distribution.partitions, context, "INTO", minimum=1)
    if count is None or count > MAX_PARTITIONS:
        raise Error(f"INTO takes 1 to {MAX_PARTITIONS:,} partitions", distribution.partitions.span)
    return count


def bind_arrangement(
    source: ScopedPlan, clauses: syntax.OrderLimit, context: Context
) -> ScopedPlan:
    """Apply `clauses` to the output of a set operation or a pipe, in the scope of `source`."""
    windows = WindowCollector()
    binder = ExpressionBinder(context, source.scope, "ORDER BY", windows=windows)
    visible = source.scope.get_visible()

    def resolve_key(node: syntax.Expression) -> list[Expr]:
        reject_constant_key(node)
        if (positions := resolve_positions(node, len(visible))) is not None:
            return [visible[position].column for position in positions]
        return [expr for expr, _ in binder.bind_each(node)]

    keys = bind_keys(clauses, resolve_key)
    builder = ProjectionBuilder(windows.apply(source.plan))
    sort_keys = [builder.add_sort_keys(part) for part in keys]
    return ScopedPlan(apply_arrangement(builder.plan, sort_keys, clauses, context), source.scope)
