"""Aggregate and window functions: their types, their partial states and their results."""

from mrql.runtime.aggregates.accumulator import Accumulator
from mrql.runtime.aggregates.registry import (
    get_names,
    is_aggregate,
    resolve_aggregate,
    resolve_window,
)

__all__ = ["Accumulator", "get_names", "is_aggregate", "resolve_aggregate", "resolve_window"]
