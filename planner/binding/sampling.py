"""USING SAMPLE and TABLESAMPLE."""

from mrql.common.errors import Error, Span
from mrql.grammar import syntax
from mrql.planner import coercion, types
from mrql.planner.binding.context import Context
from mrql.planner.binding.expressions import bind_constant, bind_count
from mrql.planner.binding.scope import ScopedPlan
from mrql.planner.binding.table_functions import add_row_number
from mrql.planner.expressions import Column, Expr, Literal
from mrql.planner.plan import (
    Filter,
    Frame,
    FrameBound,
    Limit,
    Plan,
    Sort,
    SortKey,
    Window,
    WindowCall,
    add_columns,
)

_METHODS = ("bernoulli", "system", "reservoir")


def bind_sample(source: ScopedPlan, node: syntax.SampledSource, context: Context) -> ScopedPlan:
    """Assign each row a uniform random key between 0 and 1, and select the lowest keys."""
    method, span = node.method, node.span
    if method not in (None, *_METHODS):
        raise Error(f'unknown sampling method "{method}"', span, f"use {', '.join(_METHODS)}")
    random_key = Column("lot", types.DOUBLE)
    plan = _add_random_key(source.plan, random_key, node.seed, context, span)
    if not node.is_percent:
        if method not in (None, "reservoir"):
            raise Error(f"{method} sampling takes a percentage, not a number of rows", span)
        row_count = bind_count(node.size, context, "the size of a sample")
        return ScopedPlan(Limit(Sort(plan, (SortKey(random_key),)), row_count), source.scope)
    percent = bind_constant(node.size, context, "the size of a sample", types.DOUBLE).value
    if percent is None or not 0 <= percent <= 100:
        raise Error("a sample's percentage must be between 0 and 100", node.size.span)
    fraction = Literal(percent / 100, types.DOUBLE)
    if method == "reservoir":
        return ScopedPlan(
            _sample_exact_fraction(plan, random_key, fraction, context, span), source.scope
        )
    return ScopedPlan(
        Filter(plan, coercion.make_comparison("<", random_key, fraction)), source.scope
    )


def _add_random_key(
    plan: Plan, random_key: Column, seed: int | None, context: Context, span: Span
) -> Plan:
    if seed is None:
        return add_columns(plan, {random_key: context.call_builtin("random", span=span)})
    plan = add_row_number(plan, context, span)
    bits = context.call_builtin(
        "hash", plan.columns[-1], coercion.make_integer_literal(seed), span=span
    )
    return add_columns(
        plan,
        {random_key: context.call_builtin("/", bits, Literal(2.0**64, types.DOUBLE), span=span)},
    )


def _sample_exact_fraction(
    plan: Plan, random_key: Column, fraction: Expr, context: Context, span: Span
) -> Plan:
    count = context.catalog.resolve_builtin_aggregate("count", (), span)
    rank, total = Column("place", count.type), Column("total", count.type)
    calls = {
        rank: WindowCall(count, Frame("rows")),
        total: WindowCall(count, Frame("rows", end=FrameBound("following"))),
    }
    sample_size = context.call_builtin(
        "round", context.call_builtin("*", total, fraction, span=span), span=span
    )
    return Filter(
        Window(plan, (), (SortKey(random_key),), calls),
        coercion.make_comparison("<=", rank, sample_size),
    )
