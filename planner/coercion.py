"""Cast rules and common-type resolution, following DuckDB."""

import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import cache

from mrql.common.errors import Error, Span
from mrql.planner import types
from mrql.planner.expressions import Cast, Compare, Comparison, Expr, Literal
from mrql.planner.types import INTEGER_RANGES, MAX_PRECISION, Type

_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_EQUALITIES = ("=", "<>", "is distinct", "is not distinct")
_IMPLICIT_TEMPORAL_CASTS = {"DATE": ("TIMESTAMP", "TIMESTAMPTZ"), "TIMESTAMP": ("TIMESTAMPTZ",)}
_TEMPORAL_CASTS = {
    "DATE": ("TIMESTAMP", "TIMESTAMPTZ"),
    "TIMESTAMP": ("DATE", "TIME", "TIMESTAMPTZ"),
    "TIMESTAMPTZ": ("DATE", "TIME", "TIMESTAMP"),
}


def is_untyped_text(expr: Expr) -> bool:
    return isinstance(expr, Literal) and expr.is_untyped and expr.type == types.VARCHAR


def get_untyped_integer(expr: Expr) -> int | None:
    """Return the value of an untyped integer literal, which adopts any integer type it fits."""
    if isinstance(expr, Literal) and expr.is_untyped and expr.type.is_integer:
        return expr.value  # type: ignore[no-any-return]
    return None


def make_integer_literal(value: int) -> Literal:
    """Use the first of INTEGER, BIGINT, HUGEINT and DOUBLE whose range contains `value`."""
    for data_type in (types.INTEGER, types.BIGINT, types.HUGEINT):
        if value in INTEGER_RANGES[data_type.name]:
            return Literal(value, data_type, is_untyped=True)
    return Literal(float(Decimal(value)), types.DOUBLE)


def parse_number_literal(text: str) -> Literal:
    """Parse `text`. Every digit counts towards a DECIMAL's precision, including leading zeros."""
    integer_digits, point, fraction_digits = text.lstrip("+-").partition(".")
    if "e" in text.lower() or (point and len(integer_digits + fraction_digits) > MAX_PRECISION):
        return Literal(float(text), types.DOUBLE)
    if not point:
        return make_integer_literal(int(Decimal(text)))
    data_type = types.make_decimal_type(len(integer_digits + fraction_digits), len(fraction_digits))
    return Literal(int(text.replace(".", "")), data_type)


def coerce_text_to_number(expr: Expr) -> Expr:
    """Convert an untyped string literal that contains a number; otherwise return `expr`."""
    if isinstance(expr, Literal) and is_untyped_text(expr):
        text = (expr.value or "").strip().replace("_", "")
        if _NUMBER.fullmatch(text):
            return parse_number_literal(text)
    return expr


def is_parameter(expr: Expr) -> bool:
    return isinstance(expr, Literal) and expr.is_parameter


def _coerce_numeric_parameters(exprs: Iterable[Expr]) -> list[Expr]:
    """If any of `exprs` is numeric, convert the text of the parameters among them to numbers."""
    operands = list(exprs)
    if any(map(is_parameter, operands)) and any(expr.type.is_numeric for expr in operands):
        return [coerce_text_to_number(expr) if is_parameter(expr) else expr for expr in operands]
    return operands


@cache
def to_decimal_type(data_type: Type) -> Type:
    """Return the DECIMAL type that can represent every value of an integer or DECIMAL type."""
    if data_type.is_integer:
        return types.make_decimal_type(len(str(INTEGER_RANGES[data_type.name][-1])), 0)
    return data_type


def is_unnamed_struct(data_type: Type) -> bool:
    """Whether `data_type` is a struct with only positional fields, such as `(1, 2)`."""
    return data_type.name == "STRUCT" and not any(data_type.field_names)


def match_struct_fields(source: Type, target: Type) -> list[int | None] | None:
    """For each field of `target`, its position in `source`. None if the structs do not match."""
    if is_unnamed_struct(source) or is_unnamed_struct(target):
        field_count = len(source.children)
        return list(range(field_count)) if field_count == len(target.children) else None
    positions = {name.lower(): index for index, name in enumerate(source.field_names)}
    source_positions = [positions.get(name.lower()) for name in target.field_names]
    return source_positions if any(position is not None for position in source_positions) else None


def _pair_child_types(source: Type, target: Type) -> list[tuple[Type, Type]] | None:
    if source.name != target.name:
        return None
    if source.name != "STRUCT":
        return list(zip(source.children, target.children, strict=True))
    if (positions := match_struct_fields(source, target)) is None:
        return None
    pairs = zip(positions, target.children, strict=True)
    return [
        (source.children[position], data_type)
        for position, data_type in pairs
        if position is not None
    ]


def _contains_range(target: Type, source: Type) -> bool:
    target_range, source_range = INTEGER_RANGES[target.name], INTEGER_RANGES[source.name]
    return source_range[0] in target_range and source_range[-1] in target_range


@cache
def can_cast_implicitly(source: Type, target: Type) -> bool:
    """Whether `source` converts to `target` without a CAST, as for a function argument."""
    if source in (target, types.NULL) or (source.is_text and target.is_text):
        return True
    if source.is_integer:
        return _contains_range(target, source) if target.is_integer else target.is_numeric
    if source.is_decimal:
        return target.is_decimal or target.is_float
    if source.is_nested:
        pairs = _pair_child_types(source, target)
        complete = pairs is not None and len(pairs) == len(source.children)
        return complete and all(can_cast_implicitly(*pair) for pair in pairs or ())
    if source == types.FLOAT:
        return target == types.DOUBLE
    return target.name in _IMPLICIT_TEMPORAL_CASTS.get(source.name, ())


@cache
def can_cast(source: Type, target: Type) -> bool:
    """Whether CAST from `source` to `target` is defined. It may still fail for some values."""
    if source in (target, types.NULL) or source.is_text or target.is_text:
        return True
    if source.is_nested and target.name == "MAP" and source.name == "STRUCT":
        return all(can_cast(child, target.children[1]) for child in source.children)
    if source.is_nested:
        pairs = _pair_child_types(source, target)
        return pairs is not None and all(can_cast(*pair) for pair in pairs)
    if source.is_numeric or source == types.BOOLEAN:
        return target.is_numeric or target == types.BOOLEAN
    return target.name in _TEMPORAL_CASTS.get(source.name, ())


@cache
def can_cast_fail(source: Type, target: Type) -> bool:
    if source in (target, types.NULL) or target == types.VARCHAR:
        return False
    if source.is_nested and (pairs := _pair_child_types(source, target)) is not None:
        return source.name == "MAP" or any(can_cast_fail(*pair) for pair in pairs)
    if source.is_numeric and target.is_decimal and not source.is_float:
        return target.scale < source.scale or count_integer_digits(target) < count_integer_digits(
            source
        )
    if source.is_numeric and target.is_numeric:
        return not can_cast_implicitly(source, target)
    return target != types.BOOLEAN or source.is_text


def count_integer_digits(data_type: Type) -> int:
    """Return the number of digits before the decimal point of an integer or DECIMAL type."""
    return to_decimal_type(data_type).precision - data_type.scale


def cast(expr: Expr, target: Type, span: Span | None = None, lenient: bool = False) -> Expr:
    """Cast `expr` to `target`, explicitly or implicitly. The result is never an untyped literal."""
    if isinstance(expr, Literal) and (folded := _fold_literal_cast(expr, target)) is not None:
        return folded
    if expr.type == target:
        return expr
    if not can_cast(expr.type, target):
        if lenient:
            return Literal(None, target)
        raise Error(f"cannot cast {expr.type} to {target}", span)
    return Cast(expr, target, lenient, span)


def _fold_literal_cast(literal: Literal, target: Type) -> Literal | None:
    """Fold common lossless casts of `literal`, to keep them out of plans. None for other casts."""
    value, source = literal.value, literal.type
    if value is None or source == target:
        return Literal(value, target)
    if source.is_integer and target.is_integer and value in INTEGER_RANGES[target.name]:
        return Literal(value, target)
    if source.is_integer and target == types.DOUBLE:
        return Literal(float(value), target)
    if (source.is_integer or source.is_decimal) and target.is_decimal:
        shift = target.scale - source.scale
        if shift >= 0 and abs(value) * 10**shift < 10**target.precision:
            return Literal(value * 10**shift, target)
    return None


@cache
def find_supertype(left: Type, right: Type) -> Type | None:
    """Return the common supertype of `left` and `right`, or None."""
    if right in (left, types.NULL):
        return left
    if left == types.NULL:
        return right
    if types.JSON in (left, right):
        return types.JSON
    if left.is_nested or right.is_nested:
        return _find_nested_supertype(left, right) if left.name == right.name else None
    if left.is_integer and right.is_integer:
        candidates = map(Type, INTEGER_RANGES)
        return next(
            data_type
            for data_type in candidates
            if _contains_range(data_type, left) and _contains_range(data_type, right)
        )
    if left.is_numeric and right.is_numeric and not (left.is_float or right.is_float):
        return _find_decimal_supertype(left, right)
    for narrow, wide in ((left, right), (right, left)):
        if can_cast_implicitly(narrow, wide) or (narrow == types.BOOLEAN and wide.is_integer):
            return wide
    return None


def _find_decimal_supertype(left: Type, right: Type) -> Type:
    scale = max(left.scale, right.scale)
    integer_digits = max(count_integer_digits(left), count_integer_digits(right))
    if left.is_decimal and right.is_decimal:
        scale = min(scale, MAX_PRECISION - integer_digits)
    return types.make_decimal_type(min(integer_digits + scale, MAX_PRECISION), scale)


def _find_nested_supertype(left: Type, right: Type) -> Type | None:
    if left.name != "STRUCT" or is_unnamed_struct(left) or is_unnamed_struct(right):
        if len(left.children) != len(right.children):
            return None
        names = right.field_names if is_unnamed_struct(left) else left.field_names
        children = list(map(find_supertype, left.children, right.children, strict=False))
    else:
        canonical_names: dict[str, str] = {}
        merged: dict[str, Type | None] = {}
        for name, data_type in (*left.fields, *right.fields):
            name = canonical_names.setdefault(name.lower(), name)
            merged[name] = find_supertype(merged.get(name) or types.NULL, data_type)
        names, children = tuple(merged), list(merged.values())
    resolved_children = tuple(child for child in children if child is not None)
    if len(resolved_children) < len(children):
        return None
    return Type(left.name, children=resolved_children, field_names=names)


@cache
def resolve_union_type(left: Type, right: Type) -> Type:
    """Return the type of a UNION column: the common supertype, falling back to text."""
    if (supertype := find_supertype(left, right)) is not None:
        return supertype
    if left.name == right.name and len(left.children) == len(right.children):
        children = tuple(map(resolve_union_type, left.children, right.children, strict=False))
        return Type(left.name, children=children, field_names=left.field_names)
    for boolean_type, numeric_type in ((left, right), (right, left)):
        if boolean_type == types.BOOLEAN and numeric_type.is_numeric:
            return numeric_type
    return types.BLOB if types.BLOB in (left, right) else types.VARCHAR


def find_common_type(exprs: Iterable[Expr]) -> Type | None:
    """Return the type to which all of `exprs` convert implicitly, or None."""
    common: Type | None = types.NULL
    integers: list[Literal] = []
    has_untyped_text = False
    for expr in _coerce_numeric_parameters(exprs):
        if is_untyped_text(expr):
            has_untyped_text = True
        elif isinstance(expr, Literal) and get_untyped_integer(expr) is not None:
            integers.append(expr)
        elif common is not None:
            common = find_supertype(common, expr.type)
    for literal in integers:
        if common and not (common.is_integer and literal.value in INTEGER_RANGES[common.name]):
            common = find_supertype(common, literal.type)
    return types.VARCHAR if has_untyped_text and common == types.NULL else common


def resolve_common_type(exprs: Sequence[Expr], span: Span | None = None) -> Type:
    """Return the type of a CASE, COALESCE or list of `exprs`; raise `Error` if there is none."""
    if (common := find_common_type(exprs)) is None:
        raise Error(f"cannot mix values of type {_format_types(exprs)}", span, "add a CAST")
    return common


def cast_to_common_type(exprs: Sequence[Expr], span: Span | None = None) -> tuple[Expr, ...]:
    """Cast each of `exprs` to the result of `resolve_common_type`."""
    common = resolve_common_type(exprs, span)
    return tuple(cast(expr, common, span) for expr in exprs)


def resolve_comparison_type(
    exprs: Sequence[Expr], is_equality: bool, span: Span | None = None
) -> Type:
    """Return the type in which to compare `exprs`. If `is_equality`, text adopts the other type."""
    exprs = _coerce_numeric_parameters(exprs)
    data_types = {expr.type for expr in exprs if not is_untyped_text(expr)} - {types.NULL}
    if types.JSON in data_types and len(others := data_types - {types.JSON}) == 1:
        return others.pop()
    common = find_common_type(exprs)
    if common is None and is_equality:
        common = types.NULL
        for data_type in dict.fromkeys(expr.type for expr in exprs if not is_untyped_text(expr)):
            common = common and _find_equality_type(common, data_type)
    if common is None:
        raise Error(f"cannot compare values of type {_format_types(exprs)}", span, "add a CAST")
    if common.is_decimal:
        # Rounding to a smaller scale would make unequal values equal.
        return types.make_decimal_type(
            common.precision, max(data_type.scale for data_type in data_types)
        )
    return common


def _find_equality_type(left: Type, right: Type) -> Type | None:
    if (supertype := find_supertype(left, right)) is not None:
        return supertype
    if left.is_text or right.is_text:
        return right if left.is_text else left
    union_type = resolve_union_type(left, right)
    return union_type if union_type.is_numeric or union_type.is_nested else None


def make_comparison(
    operator: Comparison, left: Expr, right: Expr, span: Span | None = None
) -> Compare:
    common = resolve_comparison_type((left, right), operator in _EQUALITIES, span)
    return Compare(operator, cast(left, common, span), cast(right, common, span))


def _format_types(exprs: Iterable[Expr]) -> str:
    return " and ".join(dict.fromkeys(str(e.type) for e in exprs if e.type != types.NULL))
