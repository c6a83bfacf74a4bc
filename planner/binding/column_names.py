"""The names of output columns that have no alias: the expression's text, as DuckDB prints it."""

import re
from collections.abc import Iterable

from mrql.grammar import syntax, words
from mrql.planner.binding.projection_builder import derive_name
from mrql.planner.binding.scope import BoundExpression

_INFIX = {
    **{name: name for name in "= < <= > >= + - * / // % || & | << >>".split()},  # noqa: SIM905
    "<>": "!=",
    "and": "AND",
    "or": "OR",
    "is distinct from": "IS DISTINCT FROM",
    "like": "~~",
    "ilike": "~~*",
    "glob": "~~~",
}
_NEGATED_INFIX = {"is distinct from": "IS NOT DISTINCT FROM", "like": "!~~", "ilike": "!~~*"}
# Functions that can also be written as an operator.
_FUNCTION_OPERATORS = {"pow": "^", "json_extract": "->", "json_extract_string": "->>"}
# DuckDB quotes all of its keywords. These are the ones that often name a column or function.
_KEYWORDS = frozenset(
    """
    access action admin class cluster comment connection content cost current data database day
    days decade distance document domain error event family filter first groups header hour hours
    if index input json key label language last level local location map match method minute
    minutes mode month months name names new next nothing nullif object old operator option options
    overlay owner partition password percent policy position program quarter quote range ref release
    replace resource role row rows rule sample schema scope search second seconds sequence server
    session set share source start statement storage struct substring system target temp template
    text time timestamp transaction trim type types user valid value values variable version view
    views week weeks work year years zone
    """.split()  # noqa: SIM905
).union(map(str.lower, words.RESERVED | words.FUNCTION_ONLY))
_SPECIAL_FORMS = {
    "coalesce": "COALESCE",
    "ifnull": "COALESCE",
    "grouping": "GROUPING",
    "grouping_id": "GROUPING",
    "try": "TRY",
}
_INTERVAL_KEYWORD = re.compile(r"interval\b(?!\s*\.)", re.IGNORECASE)
_STANDARD_TYPES = {
    **{name: name.upper() for name in ("integer", "bigint", "smallint", "boolean", "varchar")},
    **{name: name.upper() for name in ("decimal", "float", "timestamp", "time", "interval")},
    "int": "INTEGER",
    "real": "FLOAT",
    "numeric": "DECIMAL",
}
WINDOW_ALIASES = {"first": "first_value", "last": "last_value"}


def get_column_name(node: syntax.Expression) -> str:
    return node.parts[-1] if isinstance(node, syntax.Column) else _format_expression(node)


def _format_expression(node: syntax.Expression) -> str:
    match node:
        case syntax.Column(parts=parts):
            return ".".join(map(_format_identifier, parts))
        case syntax.Literal(value=None):
            return "NULL"
        case syntax.Literal(value=bool(value)):
            return str(value).lower()
        case syntax.Literal(value=str(value)):
            return "'" + value.replace("'", "''") + "'"
        case syntax.Literal(value=int(value)):
            return str(value)
        case syntax.Call():
            return _format_operator(node) or _format_interval(node) or _format_function(node)
        case syntax.Cast(operand=operand, type=type_name, lenient=lenient):
            keyword = "TRY_CAST" if lenient else "CAST"
            return f"{keyword}({_format_expression(operand)} AS {_format_type(type_name)})"
        case syntax.Case():
            return _format_case(node)
        case syntax.Lambda(parameters=parameters, body=body):
            return f"(lambda {', '.join(parameters)}: {_format_expression(body)})"
        case BoundExpression(expr=expr):
            return derive_name(expr)
    return " ".join(node.span.text.split())


def _format_list(nodes: Iterable[syntax.Expression]) -> str:
    return ", ".join(map(_format_expression, nodes))


def _format_identifier(name: str) -> str:
    is_unquoted = name.isidentifier() and name.lower() not in _KEYWORDS
    return name if is_unquoted else '"' + name.replace('"', '""') + '"'


def _format_type(type_name: syntax.TypeName) -> str:
    if type_name.name == "list":
        return f"{_format_type(type_name.children[0])}[]"
    if type_name.name == "map":
        return f"MAP({', '.join(map(_format_type, type_name.children))})"
    if type_name.name == "struct":
        fields = zip(
            map(_format_identifier, type_name.field_names),
            map(_format_type, type_name.children),
            strict=True,
        )
        return f"STRUCT({', '.join(map(' '.join, fields))})"
    if type_name.name not in _STANDARD_TYPES:
        text = type_name.span.text.partition("'")[0].strip()  # Without the text of DATE '…'.
        return f'"{text}"' if type_name.name == "json" else text
    modifiers = f"({', '.join(map(str, type_name.modifiers))})" if type_name.modifiers else ""
    return _STANDARD_TYPES[type_name.name] + modifiers


def _format_case(node: syntax.Case) -> str:
    text = "CASE "
    for condition, result in node.branches:
        condition_text = (
            _format_expression(condition)
            if node.operand is None
            else f"({_format_expression(node.operand)} = {_format_expression(condition)})"
        )
        text += f" WHEN ({condition_text}) THEN ({_format_expression(result)})"
    else_text = "NULL" if node.else_result is None else _format_expression(node.else_result)
    return f"{text} ELSE {else_text} END"


def _format_operator(call: syntax.Call) -> str | None:
    is_called_by_name = call.span.text.lower().startswith(call.name)
    match call.name, call.arguments:
        case "not", (syntax.Call(name="is null", arguments=(operand,)),):
            return f"({_format_expression(operand)} IS NOT NULL)"
        case "not", (syntax.Call(name=name, arguments=(left, right)),) if name in _NEGATED_INFIX:
            return (
                f"({_format_expression(left)} {_NEGATED_INFIX[name]} {_format_expression(right)})"
            )
        case "not", (operand,):
            return f"(NOT {_format_expression(operand)})"
        case "is null", (operand,):
            return f"({_format_expression(operand)} IS NULL)"
        case "-" | "+" | "~", (operand,):
            return f"({call.name}({_format_expression(operand)}))"
        case "between", (operand, low, high):
            return "({} BETWEEN {} AND {})".format(*map(_format_expression, (operand, low, high)))
        case "in", (operand, *candidates):
            return f"({_format_expression(operand)} IN ({_format_list(candidates)}))"
        case "like" | "ilike", (_, _, _):
            return f"{call.name}_escape({_format_list(call.arguments)})"
        case name, operands if name in _INFIX:
            return f"({f' {_INFIX[name]} '.join(map(_format_expression, operands))})"
        case name, (left, right) if name in _FUNCTION_OPERATORS and not is_called_by_name:
            operator = _FUNCTION_OPERATORS[name]
            return f"({_format_expression(left)} {operator} {_format_expression(right)})"
        case "array_extract" | "array_slice", (operand, *bounds) if call.span.text.endswith("]"):
            # The parser fills an omitted bound with a literal that has the span of the call.
            texts = [
                "" if bound.span == call.span else _format_expression(bound) for bound in bounds
            ]
            if len(texts) == 3:
                texts[1] = texts[1] or "-"
            return f"{_format_expression(operand)}[{':'.join(texts)}]"
        case "struct_extract", (operand, syntax.Literal(value=str(name)) as field) if (
            field.span == call.span
        ):
            return f"({_format_expression(operand)}).{_format_identifier(name)}"
        case "array_extract" | "array_slice" | "struct_extract", _ if not is_called_by_name:
            return call.span.text
    return None


def _format_interval(call: syntax.Call) -> str | None:
    """Format `INTERVAL n unit` with the casts that DuckDB's parser adds around `n`."""
    if not (call.name.startswith("to_") and _INTERVAL_KEYWORD.match(call.span.text)):
        return None
    count = call.arguments[0]
    while count.span == call.span and isinstance(count, syntax.Cast | syntax.Call):
        count = count.operand if isinstance(count, syntax.Cast) else count.arguments[0]
    text = count.span.text if isinstance(count, syntax.Literal) else _format_expression(count)
    text = f"CAST({text} AS DOUBLE)"
    if call.name not in ("to_seconds", "to_milliseconds"):
        is_bigint = call.name in ("to_hours", "to_minutes", "to_microseconds")
        text = f"CAST(trunc({text}) AS {'BIGINT' if is_bigint else 'INTEGER'})"
    return f"{call.name}({text})"


def _format_function(call: syntax.Call) -> str:
    name, arguments = call.name, call.arguments
    if name == "count" and arguments in ((), (syntax.Star(span=call.span),)):
        name, arguments = "count" if call.over else "count_star", ()
    if call.over is not None:
        name = WINDOW_ALIASES.get(name, name)
    name = _SPECIAL_FORMS.get(name) or _format_identifier(name)
    named = [
        f"{_format_identifier(key)} := {_format_expression(value)}"
        for key, value in call.named_arguments
    ]
    argument_text = "DISTINCT " * call.distinct + ", ".join(
        [*map(_format_expression, arguments), *named]
    )
    if call.order_by:
        argument_text += f" {_format_order(call.order_by)}"
    text = f"{name}({argument_text}{' IGNORE NULLS' * call.ignore_nulls})"
    if call.filter is not None:
        text += f" FILTER (WHERE {_format_expression(call.filter)})"
    return text if call.over is None else f"{text} OVER ({_format_window(call.over)})"


def _format_order(keys: Iterable[syntax.SortKey]) -> str:
    nulls = {None: "", True: " NULLS FIRST", False: " NULLS LAST"}
    formatted = (
        _format_expression(k.expression) + " DESC" * k.descending + nulls[k.nulls_first]
        for k in keys
    )
    return f"ORDER BY {', '.join(formatted)}"


def _format_window(window: syntax.Window) -> str:
    parts = [window.base] if window.base else []
    if window.partition_by:
        parts.append(f"PARTITION BY {_format_list(window.partition_by)}")
    if window.order_by:
        parts.append(_format_order(window.order_by))
    if frame := window.frame:
        start, end = _format_frame_bound(frame.start), _format_frame_bound(frame.end)
        parts.append(f"{frame.unit.upper()} BETWEEN {start} AND {end}")
        if frame.exclude:
            parts.append(f"EXCLUDE {frame.exclude.upper()}")
    return " ".join(parts)


def _format_frame_bound(bound: syntax.FrameBound) -> str:
    if bound.side == "current":
        return "CURRENT ROW"
    offset = "UNBOUNDED" if bound.offset is None else _format_expression(bound.offset)
    return f"{offset} {bound.side.upper()}"
