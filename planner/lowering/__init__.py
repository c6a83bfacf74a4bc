"""Logical plan to stages."""

from mrql.planner.lowering.lowerer import lower_plan

__all__ = ["lower_plan"]
