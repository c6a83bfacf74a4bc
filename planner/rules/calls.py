"""Builds calls of built-in functions for rewrite rules."""

from mrql.planner.catalog import Catalog
from mrql.planner.expressions import Column, Expr
from mrql.planner.plan import AggregateCall


def make_aggregate_call(
    catalog: Catalog, name: str, *arguments: Expr
) -> tuple[Column, AggregateCall]:
    """Return a new result column and a call of the built-in aggregate or window function `name`."""
    call = catalog.resolve_builtin_aggregate(name, arguments)
    return Column(name, call.type), call
