"""Predicates that consist of several comparisons: IN, BETWEEN and ANY."""

from collections.abc import Callable, Sequence
from typing import Any

from mrql.common.errors import Error, Span
from mrql.planner import coercion, types
from mrql.planner.binding.context import Context
from mrql.planner.binding.projection_builder import cast_columns
from mrql.planner.expressions import (
    And,
    Call,
    Cast,
    Column,
    Compare,
    Comparison,
    Expr,
    InList,
    Lambda,
    Literal,
    Or,
    Subquery,
    is_volatile,
    walk_expr,
)
from mrql.planner.plan import Plan
from mrql.planner.types import Type


def bind_between(context: Context, arguments: Sequence[Expr], span: Span) -> Expr:
    common_type = coercion.resolve_comparison_type(arguments, False, span)
    operand, low, high = (coercion.cast(argument, common_type, span) for argument in arguments)
    return _evaluate_once(
        context, operand, lambda x: And((Compare(">=", x, low), Compare("<=", x, high))), span
    )


def bind_in_list(context: Context, arguments: Sequence[Expr], span: Span) -> Expr:
    common_type = coercion.resolve_comparison_type(arguments, True, span)
    operand, *candidates = (coercion.cast(argument, common_type, span) for argument in arguments)
    if len(candidates) == 1:
        return Compare("=", operand, candidates[0])
    values = _evaluate_constants(context, candidates, span)
    if values is not None:
        return InList(operand, values)
    return _evaluate_once(
        context, operand, lambda x: Or(tuple(Compare("=", x, c) for c in candidates)), span
    )


def _evaluate_constants(
    context: Context, candidates: Sequence[Expr], span: Span
) -> tuple[Any, ...] | None:
    """The values of `candidates`, or None unless all are constant. Equal casts are batched."""
    groups: dict[tuple[Type, ...], list[Any]] = {}
    for candidate in candidates:
        chain: tuple[Type, ...] = ()
        while isinstance(candidate, Cast) and not candidate.lenient:
            chain, candidate = (candidate.type, *chain), candidate.operand
        if not isinstance(candidate, Literal):
            if not all(map(_is_constant_constructor, walk_expr(candidate))):
                return None
            candidate = context.catalog.evaluate_constant(candidate)
        groups.setdefault((candidate.type, *chain), []).append(candidate.value)
    values: list[Any] = []
    for (source, *targets), group in groups.items():
        converted: Expr = Literal(tuple(group), types.make_list_type(source))
        for target in targets:
            converted = Cast(converted, types.make_list_type(target), span=span)
        values.extend(context.catalog.evaluate_constant(converted).value if targets else group)
    return tuple(values)


def _is_constant_constructor(expr: Expr) -> bool:
    """Whether `expr` may be part of a constant such as `(1, DATE '2024-01-31')`."""
    is_constructor = isinstance(expr, Call) and expr.name in ("row", "struct_pack", "list_value")
    return is_constructor or isinstance(expr, Literal | Cast)


def _evaluate_once(
    context: Context, operand: Expr, make_predicate: Callable[[Expr], Expr], span: Span
) -> Expr:
    """Apply `make_predicate`, which repeats its argument; evaluate a volatile `operand` once."""
    if not is_volatile(operand):
        return make_predicate(operand)
    value = Column("value", operand.type)
    singleton = context.call_builtin("list_value", operand, span=span)
    results = context.call_builtin(
        "list_transform", singleton, Lambda(make_predicate(value), (value,)), span=span
    )
    return context.call_builtin(
        "list_extract", results, coercion.make_integer_literal(1), span=span
    )


def bind_any(operands: Sequence[Expr], operator: Comparison, plan: Plan, span: Span) -> Expr:
    check_column_count(plan, len(operands), span)
    pairs = zip(operands, plan.columns, strict=True)
    common_types = [coercion.resolve_comparison_type(pair, False, span) for pair in pairs]
    converted = tuple(
        coercion.cast(*pair, span) for pair in zip(operands, common_types, strict=True)
    )
    return Subquery(converted, "any", cast_columns(plan, common_types, span), operator, span)


def check_column_count(plan: Plan, expected_count: int, span: Span) -> None:
    if len(plan.columns) != expected_count:
        raise Error(f"the subquery returns {len(plan.columns)} columns, not {expected_count}", span)
