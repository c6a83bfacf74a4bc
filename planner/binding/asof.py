"""ASOF JOIN as one shuffle: sort both sides together, and forward-fill the right rows."""

from collections.abc import Sequence

from mrql.common.errors import Error
from mrql.grammar import syntax
from mrql.planner import types
from mrql.planner.binding import calls
from mrql.planner.binding.context import Context
from mrql.planner.binding.projection_builder import get_referenced_columns
from mrql.planner.binding.scope import Scope, ScopedPlan
from mrql.planner.expressions import (
    COMMUTED_INEQUALITIES,
    Column,
    Compare,
    Expr,
    IsNull,
    Literal,
    Not,
    split_conjuncts,
)
from mrql.planner.plan import (
    Frame,
    Plan,
    Project,
    SortKey,
    Window,
    WindowCall,
    add_filter,
    make_union_all,
)

_EQUALITIES = ("=", "is not distinct")


def bind_asof_join(
    left: Plan, right: Plan, scope: Scope, condition: Expr, node: syntax.Join, context: Context
) -> ScopedPlan:
    """Join each left row with the nearest right row that satisfies `condition`."""
    *equalities, inequality = comparisons = _split_condition(left, right, condition, node)
    keys = [Column("key", comparison.left.type) for comparison in equalities]
    time, is_left = Column("time", inequality.left.type), Column("is_left", types.BOOLEAN)
    left_columns = {column: column.with_new_id() for column in left.columns}
    # Wrapping right values in structs distinguishes a NULL value from the padding of a left row.
    wrapped = {c: calls.pack_struct([("value", c)], node.span) for c in right.columns}
    right_structs = {c: Column(c.name, struct.type) for c, struct in wrapped.items()}

    from_left = {
        key: comparison.left for key, comparison in zip((*keys, time), comparisons, strict=True)
    }
    from_left |= {is_left: Literal(True, types.BOOLEAN)} | {
        new: c for c, new in left_columns.items()
    }
    from_right = {
        key: comparison.right for key, comparison in zip((*keys, time), comparisons, strict=True)
    }
    from_right |= {is_left: Literal(False, types.BOOLEAN)}
    from_right |= {right_structs[c]: struct for c, struct in wrapped.items()}
    comparable = [
        Not(IsNull(comparison.right))
        for comparison in comparisons
        if comparison.operator != "is not distinct"
    ]
    union = _union_with_nulls([(left, from_left), (add_filter(right, comparable), from_right)])

    def make_last_value(column: Column) -> WindowCall:
        function = context.catalog.resolve_builtin_aggregate("last_value", [column])
        return WindowCall(function, Frame("rows"), ignore_nulls=True)

    order = (
        SortKey(time, descending=inequality.operator in ("<", "<="), nulls_first=True),
        SortKey(is_left, descending=inequality.operator in ("<", ">")),
    )
    filled = {c: column.with_new_id() for c, column in right_structs.items()}
    window = Window(
        union, tuple(keys), order, {filled[c]: make_last_value(right_structs[c]) for c in filled}
    )
    matched = [Not(IsNull(filled[right.columns[0]]))] if node.kind == "inner" else []
    renamed = left_columns | {column: column.with_new_id() for column in right.columns}
    outputs: dict[Column, Expr] = {column: column for column in left_columns.values()}
    for column, struct in filled.items():
        outputs[renamed[column]] = calls.extract_field(context, struct, "value", node.span)
    entries = tuple(entry._replace(column=renamed[entry.column]) for entry in scope.entries)
    return ScopedPlan(Project(add_filter(window, [is_left, *matched]), outputs), Scope(entries))


def _split_condition(left: Plan, right: Plan, condition: Expr, node: syntax.Join) -> list[Compare]:
    """Return the equalities of `condition`, followed by its single inequality."""
    comparisons = [
        _orient_comparison(part, left, right, node) for part in split_conjuncts(condition)
    ]
    if node.using:
        comparisons[-1] = Compare(">=", comparisons[-1].left, comparisons[-1].right)
    if sum(comparison.operator not in _EQUALITIES for comparison in comparisons) != 1:
        raise Error(
            "an ASOF JOIN needs exactly one of <, <=, > and >= between its sides", node.span
        )
    return sorted(comparisons, key=lambda comparison: comparison.operator not in _EQUALITIES)


def _orient_comparison(part: Expr, left: Plan, right: Plan, node: syntax.Join) -> Compare:
    """Mirror `part` if necessary, so that its left operand refers to `left`."""
    if isinstance(part, Compare) and part.operator in (*_EQUALITIES, *COMMUTED_INEQUALITIES):
        sides = [
            [not get_referenced_columns(operand).isdisjoint(side.columns) for side in (left, right)]
            for operand in part.operands
        ]
        if sides == [[True, False], [False, True]]:
            return part
        if sides == [[False, True], [True, False]]:
            return part.swap_operands()
    message = "each condition of an ASOF JOIN must compare the left side with the right"
    raise Error(message, node.span, "filter a side in a subquery")


def _union_with_nulls(sides: Sequence[tuple[Plan, dict[Column, Expr]]]) -> Plan:
    """The rows of all sides, with NULL in the columns for which a side has no value."""
    columns = tuple({column: None for _, values in sides for column in values})
    inputs = tuple(
        Project(plan, {c.with_new_id(): values.get(c, Literal(None, c.type)) for c in columns})
        for plan, values in sides
    )
    return make_union_all(inputs, columns)
