"""Walking, rewriting and copying plans."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import fields, replace
from typing import Any

from mrql.planner.coercion import can_cast_fail
from mrql.planner.expressions import (
    Call,
    Cast,
    Column,
    Expr,
    Literal,
    Subquery,
    collect_columns,
    walk_expr,
)
from mrql.planner.plan import (
    Aggregate,
    AggregateCall,
    Distribute,
    Filter,
    GroupingSets,
    Join,
    JoinKey,
    Let,
    Loop,
    MapRows,
    Plan,
    Project,
    ReduceRows,
    Relation,
    RowsCall,
    Sort,
    TopPerKey,
    UnionAll,
    Unnest,
    Values,
    Window,
    WindowCall,
    Write,
    walk_plan,
)
from mrql.planner.stages import Expand, KeyFilter
from mrql.planner.types import DATE, INTEGER_RANGES, TIMESTAMP, TIMESTAMPTZ, Type

_DATETIME_TYPES = {DATE, TIMESTAMP, TIMESTAMPTZ}


def get_expressions(node: Plan) -> list[Expr]:
    """Return the expressions that `node` evaluates, excluding implicit pass-through columns."""
    match node:
        case Filter():
            return [node.predicate]
        case Project():
            return list(node.items.values())
        case Join():
            return [*(side for key in node.keys for side in (key.left, key.right)), node.condition]
        case Aggregate():
            return [*node.keys, *(e for call in node.calls.values() for e in get_call_inputs(call))]
        case GroupingSets():
            return [
                *node.keys.values(),
                *(e for c in node.calls.values() for e in get_call_inputs(c)),
            ]
        case Window():
            inputs = (e for call in node.calls.values() for e in _get_window_inputs(call))
            return [*node.keys, *(key.column for key in node.order), *inputs]
        case Sort():
            return [key.column for key in node.order]
        case TopPerKey():
            return [*node.keys, *(key.column for key in node.order)]
        case Distribute():
            return [key.column for key in node.keys]
        case Values():
            return [value for row in node.rows for value in row]
        case Unnest():
            return list(node.items.values())
        case UnionAll():
            return [column for mapping in node.mappings for column in mapping]
        case MapRows():
            return list(node.call.arguments)
        case ReduceRows():
            return [*node.keys, *(key.column for key in node.order), *node.call.arguments]
        case Loop() | Write():
            return [column for source in node.inputs for column in source.columns]
        case KeyFilter():
            return [node.key]
        case Expand():
            return [value for variant in node.variants for value in variant.values()]
    return []


def get_call_inputs(call: AggregateCall) -> list[Expr]:
    condition = () if call.filter is None else (call.filter,)
    return [*call.arguments, *condition, *(key.column for key in call.order)]


def _get_window_inputs(call: WindowCall) -> list[Expr]:
    offsets = (call.frame.start.offset, call.frame.end.offset)
    return [*get_call_inputs(call.function), *(offset for offset in offsets if offset is not None)]


def get_referenced_columns(node: Plan) -> set[Column]:
    return collect_columns(*get_expressions(node))


def map_expressions(node: Plan, transform: Callable[[Expr], Expr]) -> Plan:
    """Apply `transform` to the computed expressions of `node`. Return `node` if none changes."""
    match node:
        case Filter():
            predicate = transform(node.predicate)
            return node if predicate is node.predicate else Filter(node.source, predicate)
        case Project():
            items = {c: e if isinstance(e, Column) else transform(e) for c, e in node.items.items()}
            is_unchanged = all(
                a is b for a, b in zip(items.values(), node.items.values(), strict=True)
            )
            return node if is_unchanged else Project(node.source, items)
        case Join():
            keys = tuple(
                JoinKey(transform(k.left), transform(k.right), k.is_null_safe) for k in node.keys
            )
            condition = transform(node.condition)
            is_unchanged = condition is node.condition and keys == node.keys
            return node if is_unchanged else replace(node, keys=keys, condition=condition)
        case Values():
            rows = tuple(tuple(map(transform, row)) for row in node.rows)
            return node if rows == node.rows else Values(node.columns, rows)
    return node


def map_inputs(node: Plan, transform: Callable[[Plan], Plan]) -> Plan:
    """Apply `transform` to the inputs of `node`. Return `node` if none changes."""
    old_inputs = node.inputs
    new_inputs = tuple([transform(source) for source in old_inputs])
    return node if new_inputs == old_inputs else node.with_inputs(new_inputs)


def rewrite_plan(plan: Plan, *rules: Callable[[Plan], Plan]) -> Plan:
    """Apply `rules`, in order, to each node, bottom-up."""

    def visit(node: Plan) -> Plan:
        node = map_inputs(node, visit)
        for rule in rules:
            node = rule(node)
        return node

    return visit(plan)


def find_subqueries(node: Plan) -> list[Subquery]:
    if not isinstance(node, Filter | Project | Join | Values):
        return []
    computed = (expr for expr in get_expressions(node) if not isinstance(expr, Column))
    return [
        subexpr for expr in computed for subexpr in walk_expr(expr) if isinstance(subexpr, Subquery)
    ]


def walk_with_subqueries(plan: Plan) -> Iterator[Plan]:
    """Yield every node of a bound plan, including the nodes of its subqueries."""
    for node in walk_plan(plan):
        yield node
        for subquery in find_subqueries(node):
            yield from walk_with_subqueries(subquery.plan)


def find_free_columns(plan: Plan) -> set[Column]:
    """Return the columns of enclosing queries that the bound `plan` references."""
    subtree = list(walk_with_subqueries(plan))
    return (
        set()
        .union(*map(get_referenced_columns, subtree))
        .difference(*(node.columns for node in subtree))
    )


def map_references[Part](value: Part, transform: Callable[[Column | Relation], Any]) -> Part:
    """Apply `transform` to every `Column` and `Relation` in a plan, expression or field value."""

    def visit(child: Any) -> Any:
        if isinstance(child, Column | Relation):
            return transform(child)
        if isinstance(child, dict):
            return {visit(key): visit(item) for key, item in child.items()}
        if isinstance(child, tuple):
            items = [visit(item) for item in child]
            return child._make(items) if hasattr(child, "_make") else tuple(items)
        if is_traversable(child):
            return replace(
                child,
                **{name: visit(getattr(child, name)) for name in _get_traversable_fields(child)},
            )
        return child

    result: Part = visit(value)
    return result


def is_traversable(value: object) -> bool:
    """Whether `value` is a dataclass whose fields may hold columns."""
    return isinstance(value, Plan | Expr | AggregateCall | RowsCall) and type(value) is not Literal


def _get_traversable_fields(node: Any) -> list[str]:
    return [field.name for field in fields(node) if field.name not in ("span", "values", "udf")]


def rename_columns[Node: Plan](node: Node, columns: Mapping[Column, Column]) -> Node:
    """Replace the columns of `node` according to `columns`, without changing its inputs."""
    renamed: Mapping[Any, Any] = columns
    detached = node.with_inputs((Values((), ()),) * len(node.inputs))
    return map_references(
        detached, lambda reference: renamed.get(reference, reference)
    ).with_inputs(node.inputs)


def copy_plan(plan: Plan) -> tuple[Plan, dict[Column, Column]]:
    """Copy `plan` with new column ids. Also return the mapping from old to new columns."""
    columns: dict[Column, Column] = {}
    relations: dict[Relation, Relation] = {}
    for node in walk_with_subqueries(plan):
        columns |= {column: column.with_new_id() for column in _get_defined_columns(node)}
        if isinstance(node, Let | Loop):
            defined_relations = (
                value for value in vars(node).values() if isinstance(value, Relation)
            )
            relations |= {relation: Relation(relation.name) for relation in defined_relations}
    renamed: Mapping[Any, Any] = columns | relations
    return map_references(plan, lambda value: renamed.get(value, value)), columns


def _get_defined_columns(node: Plan) -> set[Column]:
    return set(node.columns).difference(*(source.columns for source in node.inputs))


def partition_by[Part](
    items: Iterable[Part], predicate: Callable[[Part], bool]
) -> tuple[list[Part], list[Part]]:
    """Return the `items` that satisfy `predicate`, and those that do not."""
    groups: tuple[list[Part], list[Part]] = [], []
    for item in items:
        groups[not predicate(item)].append(item)
    return groups


def can_raise(expr: Expr) -> bool:
    """Whether evaluating `expr` can raise an error for some row."""
    return any(map(_can_node_raise, walk_expr(expr)))


def is_speculatable(expr: Expr) -> bool:
    """Whether `expr` is safe to evaluate repeatedly, or on rows that the original query skips."""
    return not any(
        _can_node_raise(e) or (isinstance(e, Call) and e.volatile) for e in walk_expr(expr)
    )


def _can_node_raise(expr: Expr) -> bool:
    if isinstance(expr, Cast) and not expr.lenient:
        source = expr.operand.type
        return not {source, expr.type} <= _DATETIME_TYPES and can_cast_fail(source, expr.type)
    return isinstance(expr, Call) and expr.can_raise


def is_widening(source: Type, target: Type) -> bool:
    """Whether both types are exact numerics and `target` represents every value of `source`."""
    source_range, target_range = get_exact_range(source), get_exact_range(target)
    if source_range is None or target_range is None or target.scale < source.scale:
        return False
    factor: int = 10 ** (target.scale - source.scale)
    return source_range[0] * factor in target_range and source_range[-1] * factor in target_range


def get_exact_range(data_type: Type) -> range | None:
    """Return the range of `Literal.value` for an integer or DECIMAL type; otherwise None."""
    if data_type.is_decimal:
        return range(1 - 10**data_type.precision, 10**data_type.precision)
    return INTEGER_RANGES.get(data_type.name)
