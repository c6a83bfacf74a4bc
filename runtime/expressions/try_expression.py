"""TRY: the value of an expression, or NULL in exactly the rows for which it raises an error."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from mrql.common.errors import Error
from mrql.planner.expressions import Call, Cast, Column, Expr, Lambda, Literal, collect_columns
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.batch import Batch
from mrql.runtime.columnar.physical_types import get_storage_type
from mrql.runtime.expressions.call_context import RowError

type Evaluator = Callable[[Expr, Batch], Array]


def evaluate_try(expr: Expr, batch: Batch, evaluate: Evaluator) -> Array:
    """Evaluate `TRY(expr)`. If `expr` is strict, TRY is first applied to each operand."""
    for column in collect_columns(expr):
        batch[column]  # Decode outside `try`, so that a corrupt file raises instead of giving NULL.
    if isinstance(expr, Cast) and not expr.type.is_nested:
        expr = replace(expr, lenient=True)
    strict = isinstance(expr, Cast) or (isinstance(expr, Call) and expr.strict)
    if not strict or any(isinstance(operand, Lambda) for operand in expr.operands):
        return _evaluate_by_bisection(expr, batch, evaluate)
    operands = list(expr.operands)
    for index, operand in enumerate(operands):
        if not isinstance(operand, Literal | Column):
            operands[index] = operand_column = Column("try_operand", operand.type)
            batch = batch.extend({operand_column: evaluate_try(operand, batch, evaluate)})
    expr = expr.with_operands(tuple(operands))
    try:
        return evaluate(expr, batch)
    except Error as error:
        failed = error.failed_rows if isinstance(error, RowError) else None
    if failed is None or len(failed) != batch.length:
        return _evaluate_by_bisection(expr, batch, evaluate)
    remaining_values = evaluate_try(expr, batch.filter(~failed), evaluate)
    return arrays.take(remaining_values, np.cumsum(~failed) - 1, ~failed)


def _evaluate_by_bisection(expr: Expr, batch: Batch, evaluate: Evaluator) -> Array:
    try:
        return evaluate(expr, batch)
    except Error:
        if batch.length == 1:
            return pa.nulls(1, get_storage_type(expr.type))
    halves = batch.iter_slices((batch.length + 1) // 2)
    return arrays.concat([_evaluate_by_bisection(expr, half, evaluate) for half in halves])
