"""Actions for constants, types and the literals of nested values."""

import re
from decimal import Decimal

from mrql.common.errors import Error, Span
from mrql.grammar.syntax import Call, Case, Cast, Expression, Lambda, Literal, TypeName
from mrql.grammar.words import TIME_UNITS

_MAX_DIGITS = 38
_MULTI_WORD_TYPE_NAMES = {
    "double precision": "double",
    "character varying": "varchar",
    "char varying": "varchar",
    "timestamp with time zone": "timestamptz",
    "timestamp without time zone": "timestamp",
    "time with time zone": "timetz",
    "time without time zone": "time",
}


def null(*, span: Span) -> Literal:
    return Literal("null", None, span=span)


def boolean(word: str, *, span: Span) -> Literal:
    return Literal("boolean", word == "true", span=span)


def string(text: str, *, span: Span) -> Literal:
    return Literal("string", text, span=span)


def integer(value: int, *, span: Span) -> Literal:
    return Literal("integer", value, span=span)


def number(text: str, *, span: Span) -> Literal:
    """An integer or decimal if `text` fits in 128 bits and has no exponent; otherwise a double."""
    if text.isdigit() and len(text) <= _MAX_DIGITS + 1 and int(text) <= 2**127:
        return integer(int(text), span=span)
    if len(text) <= _MAX_DIGITS + 1 and "." in text and "e" not in text.lower():
        return Literal("decimal", Decimal(text), span=span)
    if float(text) == float("inf"):
        raise Error("this number is too large for a DOUBLE", span)
    return Literal("double", float(text), span=span)


def negative(operand: Expression, *, span: Span) -> Expression:
    match operand:
        case Literal("decimal", Decimal() as exact):
            return Literal("decimal", exact.copy_negate() if exact else exact, span=span)
        case Literal("integer" | "double" as kind, int() | float() as value):
            return Literal(kind, -value, span=span)
    return Call("-", (operand,), span=span)


def blob(digits: str, *, span: Span) -> Cast:
    if not re.fullmatch("(?:[0-9a-fA-F]{2})*", digits):
        raise Error("a BLOB is written as pairs of hexadecimal digits", span)
    return cast_to("blob", string(re.sub("(..)", r"\\x\1", digits), span=span), span=span)


def cast_to(type_name: str, operand: Expression, *, span: Span) -> Cast:
    return Cast(operand, TypeName(type_name, span=span), span=span)


def try_cast(operand: Expression, target: TypeName, *, span: Span) -> Cast:
    return Cast(operand, target, lenient=True, span=span)


def interval_text(text: Literal, *, span: Span) -> Cast:
    return cast_to("interval", text, span=span)


def interval(count: Expression, unit: str, *, span: Span) -> Call:
    units = TIME_UNITS[unit.upper()]
    match count:
        case Literal("integer"):
            pass
        case Literal("string", str(text)) if re.fullmatch("-?[0-9]{1,18}", text):
            count = integer(int(text), span=count.span)
        case _:
            count = cast_to("double", count, span=span)
            if units not in ("seconds", "milliseconds"):
                count = cast_to("bigint", Call("trunc", (count,), span=span), span=span)
    return Call(f"to_{units}", (count,), span=span)


def row(first: Expression | None, rest: tuple[Expression, ...] | None, *, span: Span) -> Call:
    return Call("row", (first, *(rest or ())) if first else (), span=span)


def list_value(items: tuple[Expression, ...] | None, *, span: Span) -> Call:
    return Call("list_value", items or (), span=span)


def struct(fields: tuple[tuple[str, Expression], ...] | None, *, span: Span) -> Call:
    return Call("struct_pack", named_arguments=fields or (), span=span)


def map_value(entries: tuple[tuple[Expression, Expression], ...] | None, *, span: Span) -> Call:
    keys_and_values = zip(*entries, strict=True) if entries else ((), ())
    return Call(
        "map", tuple(list_value(elements, span=span) for elements in keys_and_values), span=span
    )


def lambda_function(parameters: list[str], body: Expression, *, span: Span) -> Lambda:
    return Lambda(tuple(parameters), body, span=span)


def comprehension(
    result: Expression,
    names: list[str],
    items: Expression,
    condition: Expression | None,
    *,
    span: Span,
) -> Call:
    def call_with_lambda(function: str, items: Expression, body: Expression) -> Call:
        return Call(function, (items, lambda_function(names, body, span=span)), span=span)

    if condition is None:
        return call_with_lambda("list_transform", items, result)
    if len(names) == 1:
        return call_with_lambda(
            "list_transform", call_with_lambda("list_filter", items, condition), result
        )
    # Filtering first would change the indices, so map each item to a list of 0 or 1 results.
    branch = (condition, list_value((result,), span=span))
    optional_result = Case(None, (branch,), list_value((), span=span), span=span)
    return Call("flatten", (call_with_lambda("list_transform", items, optional_result),), span=span)


def case(
    operand: Expression | None,
    branches: list[tuple[Expression, Expression]],
    else_result: Expression | None,
    *,
    span: Span,
) -> Case:
    return Case(operand, tuple(branches), else_result, span=span)


def type_word(name: str, suffix: str | None, *, span: Span) -> str:
    if suffix is None:
        return name.lower()
    words = f"{name.lower()} {suffix}"
    if words not in _MULTI_WORD_TYPE_NAMES:
        raise Error(f"there is no type {words.upper()}", span)
    return _MULTI_WORD_TYPE_NAMES[words]


def nested_type(
    name: str,
    arguments: tuple[Literal | TypeName | tuple[str, TypeName], ...],
    suffix: str | None,
    *,
    span: Span,
) -> TypeName:
    name = type_word(name, suffix, span=span)
    modifiers = [a.value for a in arguments if isinstance(a, Literal) and isinstance(a.value, int)]
    children = [a for a in arguments if isinstance(a, TypeName)]
    fields = [a for a in arguments if isinstance(a, tuple)]
    if len(arguments) not in (len(modifiers), len(children), len(fields)):
        raise Error("type arguments must be all integers, all types or all named fields", span)
    children += [child for _, child in fields]
    names = tuple(field_name for field_name, _ in fields)
    return TypeName(name, tuple(modifiers), tuple(children), names, span=span)


def list_type(item: TypeName, size: str | None = None, *, span: Span) -> TypeName:
    return TypeName("list", children=(item,), span=span)
