"""Actions for operators, which all become calls."""

from mrql.common.errors import Error, Span
from mrql.grammar.actions.values import cast_to, integer, negative, string
from mrql.grammar.syntax import (
    Call,
    Column,
    Expression,
    Item,
    Literal,
    QuantifiedComparison,
    Query,
    Select,
    Subquery,
)

_OPERATOR_FUNCTIONS = {
    "==": "=",
    "!=": "<>",
    "^": "pow",
    "**": "pow",
    "->": "json_extract",
    "->>": "json_extract_string",
    "^@": "starts_with",
    "&&": "list_has_any",
    "@>": "list_has_all",
    "~": "regexp_matches",
    "~~": "like",
    "~~*": "ilike",
    "~~~": "glob",
    "similar": "regexp_full_match",
}
_NEGATED_COMPARISONS = {"=": "<>", "<>": "=", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}


def _negate_if(negated: bool | None, predicate: Expression) -> Expression:
    return negation(predicate, span=predicate.span) if negated else predicate


def disjunction(operands: list[Expression], *, span: Span) -> Call:
    return Call("or", tuple(operands), span=span)


def conjunction(operands: list[Expression], *, span: Span) -> Call:
    return Call("and", tuple(operands), span=span)


def negation(operand: Expression, *, span: Span) -> Call:
    return Call("not", (operand,), span=span)


def infix(left: Expression, operator: str, right: Expression, *, span: Span) -> Call:
    if operator.startswith("!~"):
        return negation(infix(left, operator[1:], right, span=span), span=span)
    if operator == "<@":
        return infix(right, "@>", left, span=span)
    return Call(_OPERATOR_FUNCTIONS.get(operator, operator), (left, right), span=span)


def compare_to_negation(left: Expression, operator: str, right: Expression, *, span: Span) -> Call:
    return infix(left, operator, negation(right, span=right.span), span=span)


def sign(operator: str, operand: Expression, *, span: Span) -> Expression:
    return negative(operand, span=span) if operator == "-" else Call("+", (operand,), span=span)


def complement(operand: Expression, *, span: Span) -> Call:
    return Call("~", (operand,), span=span)


def is_null(operand: Expression, negated: bool = False, *, span: Span) -> Expression:
    return _negate_if(negated, Call("is null", (operand,), span=span))


def is_not_null(operand: Expression, *, span: Span) -> Expression:
    return is_null(operand, negated=True, span=span)


def is_distinct(left: Expression, negated: bool, right: Expression, *, span: Span) -> Expression:
    return _negate_if(negated, Call("is distinct from", (left, right), span=span))


def is_boolean(operand: Expression, negated: bool, value: Literal, *, span: Span) -> Expression:
    return is_distinct(cast_to("boolean", operand, span=span), not negated, value, span=span)


def between(
    value: Expression, negated: bool | None, low: Expression, high: Expression, *, span: Span
) -> Expression:
    return _negate_if(negated, Call("between", (value, low, high), span=span))


def in_predicate(
    value: Expression, negated: bool | None, right: Expression, *, span: Span
) -> Expression:
    """`right` parses as an ordinary operand; its parentheses determine the form of IN."""
    predicate: Expression
    if right.span.end < span.end:
        predicate = Call("in", (value, right), span=span)
    elif isinstance(right, Subquery) and right.kind == "scalar":
        predicate = QuantifiedComparison(value, "=", right.query, span=span)
    elif isinstance(right, Call) and right.name == "row":
        if not right.arguments:
            raise Error("IN needs at least one value", right.span)
        predicate = Call("in", (value, *right.arguments), span=span)
    elif right.span.text.startswith("("):
        raise Error("the end of this IN is ambiguous", span, "put the predicate in parentheses")
    else:
        predicate = Call("contains", (right, value), span=span)
    return _negate_if(negated, predicate)


def quantified_comparison(
    value: Expression, operator: str, quantifier: str, right: Expression, *, span: Span
) -> Expression:
    query: Query
    if isinstance(right, Subquery) and right.kind == "scalar":
        query = right.query
    else:
        items = Call("unnest", (right,), span=right.span)
        query = Select((Item(items, span=right.span),), span=right.span)
    operator = _OPERATOR_FUNCTIONS.get(operator, operator)
    if quantifier == "all":
        return negation(
            QuantifiedComparison(value, _NEGATED_COMPARISONS[operator], query, span=span), span=span
        )
    return QuantifiedComparison(value, operator, query, span=span)


def pattern_match(
    value: Expression,
    negated: bool | None,
    operator: str,
    pattern: Expression,
    escape: Expression | None,
    *,
    span: Span,
) -> Expression:
    if escape is None:
        return _negate_if(negated, infix(value, operator, pattern, span=span))
    if operator not in ("like", "ilike"):
        raise Error("ESCAPE is valid only with LIKE and ILIKE", escape.span)
    return _negate_if(negated, Call(operator, (value, pattern, escape), span=span))


def at_time_zone(timestamp: Expression, zone: Expression, *, span: Span) -> Call:
    return Call("timezone", (zone, timestamp), span=span)


def name(text: str, *, span: Span) -> Column:
    return Column((text,), span=span)


def column(parts: list[str], *, span: Span) -> Column:
    return Column(tuple(parts), span=span)


def field(record: Expression, field_name: str, *, span: Span) -> Expression:
    if isinstance(record, Column):
        return Column((*record.parts, field_name), span=span)
    return Call("struct_extract", (record, string(field_name, span=span)), span=span)


def index(container: Expression, key: Expression, *, span: Span) -> Call:
    return Call("array_extract", (container, key), span=span)


def slice_expression(
    items: Expression,
    start: Expression | None,
    end: Expression | None,
    step: Expression | None,
    *,
    span: Span,
) -> Call:
    direction = 1
    if isinstance(step, Literal) and isinstance(step.value, int):
        direction = -1 if step.value < 0 else 1
    elif step and not (start and end):
        raise Error("a slice with an omitted bound needs an integer literal as its step", step.span)
    bounds = (start or integer(direction, span=span), end or integer(-direction, span=span))
    return Call("array_slice", (items, *bounds, *([step] if step else [])), span=span)


def scalar_subquery(query: Query, *, span: Span) -> Subquery:
    return Subquery("scalar", query, span=span)


def exists(query: Query, *, span: Span) -> Subquery:
    return Subquery("exists", query, span=span)


def array_subquery(query: Query, *, span: Span) -> Subquery:
    return Subquery("array", query, span=span)
