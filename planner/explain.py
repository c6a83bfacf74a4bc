"""Formats plans and expressions for EXPLAIN."""

import datetime
import decimal
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from mrql.planner import expressions as e
from mrql.planner import plan as p
from mrql.planner import stages
from mrql.planner.types import Type

_EPOCH = datetime.datetime(1970, 1, 1)
_MAX_LIST_ITEMS = 12


def format_plan(plan: p.Plan) -> str:
    return "\n".join(_format_lines(plan, ""))


def _format_lines(plan: p.Plan, indent: str) -> Iterator[str]:
    yield indent + format_node(plan)
    for source in plan.inputs:
        yield from _format_lines(source, indent + "  ")


def format_node(node: p.Plan) -> str:
    """Format `node` as one line, without its inputs."""
    return " ".join(part for part in _format_node_parts(node) if part)


def _format_node_parts(node: p.Plan) -> tuple[str, ...]:
    match node:
        case p.Scan():
            return "Scan", node.source.label, f"({_format_list(node.columns)})"
        case stages.ReadSplit():
            return "Scan", node.label, f"({_format_list(node.columns)})"
        case stages.ReadStage():
            return f"Read stage {node.stage}", f"({_format_list(node.columns)})"
        case p.Values():
            row_count = len(node.rows)
            return (
                "Values",
                f"({_format_list(node.columns)})",
                f"{row_count} row{'s' * (row_count != 1)}",
            )
        case p.Filter():
            return "Filter", format_expr(node.predicate)
        case stages.KeyFilter():
            return "KeyFilter", f"{node.key.name} in stage {node.allowed_keys.stage}"
        case p.Project():
            return "Project", _format_items(node.items)
        case p.Unnest():
            return (
                "Unnest",
                "outer" * node.outer,
                _format_items(node.items),
                _format_alias(node.ordinality),
            )
        case p.Join():
            return (
                "Join",
                node.kind,
                "lateral" * node.lateral,
                _format_join_condition(node),
                _format_alias(node.mark),
            )
        case p.Aggregate():
            phase = "" if node.phase == "single_phase" else f"({node.phase})"
            return "Aggregate", phase, _format_calls(node.calls), _format_keys(node.keys)
        case p.GroupingSets():
            sets = _join_truncated(f"({_format_list(keys)})" for keys in node.sets)
            return "Aggregate", _format_calls(node.calls), "by sets", sets
        case p.Window():
            calls = _join_truncated(
                f"{c.name} = {_format_window_call(call)}" for c, call in node.calls.items()
            )
            return "Window", calls, _format_keys(node.keys), _format_order_by(node.order)
        case p.TopPerKey():
            return f"Top {node.count}", _format_keys(node.keys), _format_order_by(node.order)
        case p.Sort():
            limit = "" if node.limit is None else f"limit {node.limit}"
            return (
                "Sort",
                "each partition" * node.within_partitions,
                _format_sort_keys(node.order),
                limit,
            )
        case p.Limit():
            count_text = "all" if node.count is None else str(node.count)
            return "Limit", count_text, f"offset {node.offset}" * bool(node.offset)
        case p.Distribute():
            into = "" if node.count is None else f"into {node.count}"
            return "Distribute by", "range" * node.by_range, _format_sort_keys(node.keys), into
        case p.UnionAll():
            return "UnionAll", f"({_format_list(node.columns)})"
        case p.MapRows():
            return "Map", "outer" * node.outer, _format_rows_call(node.call)
        case p.ReduceRows():
            return (
                "Reduce",
                _format_rows_call(node.call),
                _format_keys(node.keys),
                _format_order_by(node.order),
            )
        case p.Use():
            return "Use", node.relation.name, f"({_format_list(node.columns)})"
        case p.Let():
            return "Let", node.relation.name
        case p.Recursion():
            return "Recursion", "distinct" * node.distinct, node.relation.name
        case p.Iteration():
            return "Iteration", node.relation.name, f"max {node.max_rounds}"
        case p.Write():
            return "Write", node.target.label
        case stages.Expand():
            return "Expand", f"into {len(node.variants)} grouping sets"
        case stages.SampleKeys():
            return "Sample", f"{node.count} of ({_format_list(node.source.columns)})"
    return (type(node).__name__,)


def _join_truncated(texts: Iterable[str], separator: str = ", ") -> str:
    formatted = list(texts)
    if len(formatted) > _MAX_LIST_ITEMS:
        formatted[_MAX_LIST_ITEMS - 1 :] = [f"… {len(formatted) - _MAX_LIST_ITEMS + 1} more"]
    return separator.join(formatted)


def _format_list(exprs: Iterable[e.Expr]) -> str:
    return _join_truncated(map(format_expr, exprs))


def _format_items(items: Mapping[e.Column, e.Expr]) -> str:
    formatted = ((column.name, format_expr(expr)) for column, expr in items.items())
    return _join_truncated(text if name == text else f"{name} = {text}" for name, text in formatted)


def _format_alias(column: e.Column | None) -> str:
    return "" if column is None else f"as {column.name}"


def _format_keys(keys: tuple[e.Column, ...]) -> str:
    return f"by {_format_list(keys)}" if keys else ""


def _format_sort_keys(order: tuple[p.SortKey, ...]) -> str:
    return _join_truncated(
        key.column.name + " desc" * key.descending + " nulls first" * key.nulls_first
        for key in order
    )


def _format_order_by(order: tuple[p.SortKey, ...]) -> str:
    return f"order by {_format_sort_keys(order)}" if order else ""


def _format_join_condition(join: p.Join) -> str:
    keys = (key.equality for key in join.keys)
    on = f"on {_join_truncated(map(format_expr, keys), ' AND ')}" if join.keys else ""
    condition = "" if join.condition == e.TRUE else f"where {format_expr(join.condition)}"
    return f"{on} {condition}".strip()


def _format_calls(calls: Mapping[e.Column, p.AggregateCall]) -> str:
    formatted = ((column.name, _format_call(call)) for column, call in calls.items())
    return _join_truncated(text if name == text else f"{name} = {text}" for name, text in formatted)


def _format_call(call: p.AggregateCall) -> str:
    prefix = "DISTINCT " if call.distinct else ""
    arguments = f"{prefix}{_format_list(call.arguments)} {_format_order_by(call.order)}".strip()
    return f"{call.name}({arguments})" + (f" if {call.filter.name}" if call.filter else "")


def _format_window_call(call: p.WindowCall) -> str:
    frame = call.frame
    if frame == p.Frame():
        return _format_call(call.function)
    start, end = _format_frame_bound(frame.start), _format_frame_bound(frame.end)
    return f"{_format_call(call.function)} {frame.unit} {start} to {end}"


def _format_frame_bound(bound: p.FrameBound) -> str:
    if bound.side == "current":
        return bound.side
    return f"{'unbounded' if bound.offset is None else format_expr(bound.offset)} {bound.side}"


def _format_rows_call(call: p.RowsCall) -> str:
    return f"{call.name}({_format_list(call.arguments)}) as ({_format_list(call.outputs)})"


def format_expr(expr: e.Expr) -> str:
    match expr:
        case e.Column():
            return expr.name
        case e.Literal():
            return _format_value(expr.value, expr.type)
        case e.Call(arguments=(left, right)) if _is_operator(expr):
            return f"{_format_operand(left)} {expr.name.upper()} {_format_operand(right)}"
        case e.Call():
            return f"{expr.name}({_format_list(expr.arguments)})"
        case e.Cast(lenient=True):
            return f"TRY_CAST({format_expr(expr.operand)} AS {expr.type})"
        case e.Cast():
            return f"{_format_operand(expr.operand)}::{expr.type}"
        case e.Compare():
            operator = expr.operator.upper() + " FROM" * expr.operator.startswith("is")
            return f"{_format_operand(expr.left)} {operator} {_format_operand(expr.right)}"
        case e.And() | e.Or():
            return _join_truncated(
                map(_format_logical_operand, expr.arguments), f" {type(expr).__name__.upper()} "
            )
        case e.Not(operand=e.IsNull(operand=operand)):
            return f"{_format_operand(operand)} IS NOT NULL"
        case e.Not():
            return f"NOT {_format_operand(expr.operand)}"
        case e.IsNull():
            return f"{_format_operand(expr.operand)} IS NULL"
        case e.InList():
            values = _join_truncated(
                _format_value(value, expr.operand.type) for value in expr.values
            )
            return f"{_format_operand(expr.operand)} IN ({values})"
        case e.Case():
            *branches, else_result = map(format_expr, expr.arguments)
            pairs = zip(branches[::2], branches[1::2], strict=True)
            cases = _join_truncated((f"WHEN {a} THEN {b}" for a, b in pairs), " ")
            return f"CASE {cases} ELSE {else_result} END"
        case e.Lambda():
            return f"lambda {_format_list(expr.parameters)}: {format_expr(expr.operand)}"
    return f"{type(expr).__name__.lower()}({_format_list(expr.operands)})"


def _is_operator(call: e.Call) -> bool:
    return not call.name.isidentifier() or call.name in ("like", "ilike", "glob")


def _format_operand(expr: e.Expr) -> str:
    is_predicate = isinstance(expr, e.Compare | e.And | e.Or | e.Not | e.IsNull | e.InList)
    if is_predicate or (isinstance(expr, e.Call) and _is_operator(expr)):
        return f"({format_expr(expr)})"
    return format_expr(expr)


def _format_logical_operand(expr: e.Expr) -> str:
    return _format_operand(expr) if isinstance(expr, e.And | e.Or) else format_expr(expr)


def _format_value(value: Any, data_type: Type) -> str:
    if value is None:
        return "NULL"
    match data_type.name:
        case "BOOLEAN":
            return str(value).lower()
        case "VARCHAR" | "JSON":
            return repr(value)
        case "DECIMAL":
            return format(decimal.Decimal(f"{value}e-{data_type.scale}"), "f")
        case "DATE" | "TIME" | "TIMESTAMP" | "TIMESTAMPTZ":
            return f"{data_type.name} '{_format_datetime(value, data_type)}'"
        case "INTERVAL":
            amounts = zip(value, ("months", "days", "microseconds"), strict=True)
            return f"INTERVAL '{' '.join(f'{n} {unit}' for n, unit in amounts if n) or '0 days'}'"
        case "LIST":
            return f"[{_join_truncated(_format_value(item, data_type.item) for item in value)}]"
        case "STRUCT":
            return (
                f"({_join_truncated(map(_format_value, value, data_type.children, strict=False))})"
            )
        case "MAP":
            pairs = (
                ": ".join(map(_format_value, pair, data_type.children, strict=True))
                for pair in value
            )
            return f"{{{_join_truncated(pairs)}}}"
    return str(value)


def _format_datetime(value: int, data_type: Type) -> str:
    try:
        if data_type.name == "DATE":
            return str(_EPOCH.date() + datetime.timedelta(days=value))
        timestamp = _EPOCH + datetime.timedelta(microseconds=value)
    except OverflowError:  # `datetime` supports only the years 1 to 9999.
        return f"epoch {value:+}"
    return str(timestamp.time() if data_type.name == "TIME" else timestamp)
