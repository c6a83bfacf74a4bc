"""Constant folding of function arguments during binding."""

from contextvars import ContextVar
from typing import Any

from mrql.common.errors import Error
from mrql.planner.expressions import (
    Expr,
    Literal,
    Subquery,
    collect_columns,
    is_volatile,
    walk_expr,
)
from mrql.planner.settings import Settings
from mrql.runtime.expressions.evaluator import evaluate_constant


def is_constant(expr: Expr) -> bool:
    has_subquery = any(isinstance(node, Subquery) for node in walk_expr(expr))
    return not (has_subquery or collect_columns(expr) or is_volatile(expr))


# The settings of the statement being bound. A constant may depend on its clock and time zone.
binding_settings: ContextVar[Settings] = ContextVar("binding_settings")


def evaluate_constant_argument(argument: Expr, description: str) -> Any:
    """Evaluate `argument` at bind time, for a `returns` function or a macro."""
    if isinstance(argument, Literal):
        return argument.value
    if not is_constant(argument):
        raise Error(f"{description} must be a constant")
    return evaluate_constant(argument, binding_settings.get(Settings())).value
