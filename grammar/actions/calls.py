"""Actions for function calls, their windows, and stars."""

from dataclasses import replace
from typing import Any

from mrql.common.errors import Error, Span
from mrql.grammar.actions.operators import pattern_match
from mrql.grammar.actions.values import integer, string
from mrql.grammar.syntax import (
    Call,
    Case,
    Column,
    Expression,
    Frame,
    FrameBound,
    Item,
    Lambda,
    SortKey,
    Star,
    Window,
)

type Argument = Expression | tuple[str, Expression]
type Arguments = tuple[
    bool | None, tuple[Argument, ...] | None, tuple[SortKey, ...] | None, bool | None
]

_TRIM_FUNCTIONS = {"both": "trim", "leading": "ltrim", "trailing": "rtrim"}


def call(function: str, argument_list: Arguments, *, span: Span) -> Call:
    distinct, arguments, order_by, ignore_nulls = argument_list
    return Call(
        function.lower(),
        tuple(argument for argument in arguments or () if not isinstance(argument, tuple)),
        tuple(argument for argument in arguments or () if isinstance(argument, tuple)),
        distinct=bool(distinct),
        order_by=order_by or (),
        ignore_nulls=bool(ignore_nulls),
        span=span,
    )


def method_call(
    receiver: Expression, function: str, argument_list: Arguments, *, span: Span
) -> Call:
    function_call = call(function, argument_list, span=span)
    return replace(function_call, arguments=(receiver, *function_call.arguments))


def position(substring: Expression, text: Expression, *, span: Span) -> Call:
    return Call("instr", (text, substring), span=span)


def call_with_from(
    function: str, left: Expression, right: Expression, length: Expression | None, *, span: Span
) -> Call:
    match function.lower(), left, length:
        case "extract", Column((part,)), None:
            return Call("date_part", (string(part.lower(), span=left.span), right), span=span)
        case "extract", _, None:
            return Call("date_part", (left, right), span=span)
        case "trim", _, None:
            return Call("trim", (right, left), span=span)
        case "substring", _, _:
            return Call("substring", (left, right, *([length] if length else [])), span=span)
    raise Error(f"{function} takes arguments with commas between them", span)


def call_with_for(function: str, text: Expression, length: Expression, *, span: Span) -> Call:
    return call_with_from(function, text, integer(1, span=span), length, span=span)


def trim(
    function: str, side: str, characters: Expression | None, text: Expression, *, span: Span
) -> Call:
    if function.lower() != "trim":
        raise Error(f"{side.upper()} is valid only in trim", span)
    return Call(_TRIM_FUNCTIONS[side], (text, characters) if characters else (text,), span=span)


def trim_spaces(function: str, side: str, text: Expression, *, span: Span) -> Call:
    return trim(function, side, None, text, span=span)


def within_group(function: Call, keys: tuple[SortKey, ...], *, span: Span) -> Call:
    if function.order_by:
        raise Error("a call takes one ORDER BY", span)
    if function.name not in ("percentile_cont", "percentile_disc", "mode"):
        return replace(function, order_by=keys, span=span)
    if len(keys) > 1:
        raise Error(f"{function.name} takes one sort key", keys[1].span)
    fractions = function.arguments
    if keys[0].descending:
        if function.name == "mode":
            raise Error("mode in descending order is not supported", keys[0].span)
        fractions = tuple(_invert_fraction(function.name, f, span) for f in fractions)
    name = function.name.replace("percentile", "quantile")
    return replace(function, name=name, arguments=(keys[0].expression, *fractions), span=span)


def _invert_fraction(function: str, fraction: Expression, span: Span) -> Expression:
    """Return the equivalent of `fraction` for descending order.

    quantile_disc counts a negative fraction from the maximum. Zero has no negative, so it maps to
    1.
    """
    zero, one = integer(0, span=span), integer(1, span=span)
    if function == "percentile_cont":
        return Call("-", (one, fraction), span=span)
    return Case(fraction, ((zero, one),), Call("-", (fraction,), span=span), span=span)


def add_filter_clause(function: Call, condition: Expression, *, span: Span) -> Call:
    if function.filter or function.over:
        raise Error("a call takes one FILTER, before OVER", span)
    return replace(function, filter=condition, span=span)


def add_over_clause(function: Call, over: Window, *, span: Span) -> Call:
    if function.over:
        raise Error("a call takes one OVER", span)
    return replace(function, over=over, span=span)


def frame_to_current_row(unit: Any, start: FrameBound, exclude: Any, *, span: Span) -> Frame:
    return Frame(unit, start, current_row(span=span), exclude, span=span)


def offset_bound(offset: Expression, side: Any, *, span: Span) -> FrameBound:
    return FrameBound(side, offset, span=span)


def current_row(*, span: Span) -> FrameBound:
    return FrameBound("current", span=span)


def star(*modifiers: Any, span: Span) -> Star:
    return Star((), *modifiers, span=span)


def qualified_star(qualifier: Expression, *modifiers: Any, span: Span) -> Star:
    if not isinstance(qualifier, Column):
        raise Error(".* follows the name of a table or column", span, "use unnest(…)")
    return Star(qualifier.parts, *modifiers, span=span)


def columns(selector: Expression, *, span: Span) -> Star:
    if isinstance(selector, Star):
        return replace(selector, in_columns=True, span=span)
    return Star(in_columns=True, selector=selector, span=span)


def unpacked_columns(selector: Expression, *, span: Span) -> Star:
    return replace(columns(selector, span=span), unpacked=True)


def star_pattern(
    base_star: Star,
    negated: bool | None,
    operator: str,
    pattern: Expression,
    alias: str | None,
    *,
    span: Span,
) -> Item:
    """`* LIKE pattern` is COLUMNS with a lambda that tests each name."""
    predicate = pattern_match(
        Column(("name",), span=span), negated, operator, pattern, None, span=span
    )
    selector = Lambda(("name",), predicate, span=span)
    return Item(replace(base_star, in_columns=True, selector=selector, span=span), alias, span=span)


def prefixed_item(alias: str, expression: Expression, *, span: Span) -> Item:
    return Item(expression, alias, span=span)
