"""Type inference for literals."""

from decimal import Decimal

from mrql.grammar import syntax
from mrql.planner import types
from mrql.planner.coercion import make_integer_literal, parse_number_literal
from mrql.planner.expressions import Literal

NULL = Literal(None, types.NULL)


def bind_literal(literal: syntax.Literal) -> Literal:
    match literal.value:
        case bool(value):
            return Literal(value, types.BOOLEAN)
        case int(value) if value == -(2**31):  # Typed before it is negated.
            return Literal(value, types.BIGINT, is_untyped=True)
        case int(value):
            return make_integer_literal(value)
        case str(value):
            return make_text_literal(value)
        case float(value):
            return Literal(value, types.DOUBLE)
        case Decimal() as value:
            return _bind_decimal(value, literal.span.text)
    return NULL


def make_text_literal(value: str) -> Literal:
    return Literal(value, types.VARCHAR, is_untyped=True)


def _bind_decimal(value: Decimal, source_text: str) -> Literal:
    """Preserve the leading zeros of `source_text`, which count towards the precision."""
    integer_digits, _, fraction = f"{value.copy_abs():f}".partition(".")
    width = sum(map(str.isdigit, source_text)) - len(fraction)
    return parse_number_literal(
        f"{'-' * value.is_signed()}{integer_digits.lstrip('0').zfill(width)}.{fraction}"
    )
