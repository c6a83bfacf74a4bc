"""Vectorized evaluation of expressions over a batch.

CASE, COALESCE, AND and OR short-circuit: an operand that is expensive or can raise is evaluated
only on the rows that earlier operands did not decide.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from mrql.common.errors import Error
from mrql.planner.coercion import can_cast_fail
from mrql.planner.expressions import (
    And,
    Call,
    Case,
    Cast,
    Coalesce,
    Column,
    Compare,
    Expr,
    InList,
    IsNull,
    Lambda,
    Literal,
    Not,
    Or,
    split_conjuncts,
    walk_expr,
)
from mrql.planner.settings import Settings
from mrql.runtime.casts import cast_array
from mrql.runtime.columnar import arrays, literals
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.batch import Batch
from mrql.runtime.columnar.context import Context
from mrql.runtime.columnar.literals import Value
from mrql.runtime.columnar.physical_types import get_storage_type
from mrql.runtime.expressions import comparisons, invocation
from mrql.runtime.expressions.call_context import LambdaFunction
from mrql.runtime.expressions.comparisons import PredicateResult
from mrql.runtime.expressions.invocation import PartialResult
from mrql.runtime.expressions.try_expression import evaluate_try
from mrql.runtime.kernels.array_types import Ints, Mask

_PREDICATES = (Compare, And, Or, Not, IsNull, InList)
_SPARSE_SELECTION_RATIO = 16  # Below 1 selected row in this many, filter first even if cheap.


def evaluate(expr: Expr, batch: Batch, context: Context) -> Array:
    """Return an array of `batch.length` rows. Text may be dictionary-encoded."""
    if isinstance(expr, Column):
        return batch[expr]
    if not batch.length:
        return pa.nulls(0, get_storage_type(expr.type))
    with np.errstate(all="ignore"):
        return invocation.to_column(_evaluate_value(expr, batch, context), expr.type, batch.length)


def filter_batch(predicate: Expr, batch: Batch, context: Context) -> Batch:
    """Return the rows of `batch` for which `predicate` is true."""
    mask: Mask | None = None
    with np.errstate(all="ignore"):
        for conjunct in split_conjuncts(predicate):
            if mask is not None and _should_filter_first(conjunct, batch, mask):
                batch, mask = batch.filter(mask), None
            if not batch.length:
                return batch
            is_true = _evaluate_predicate(conjunct, batch, context).is_true
            mask = is_true if mask is None else mask & is_true
    return batch if mask is None else batch.filter(mask)


def evaluate_constant(expr: Expr, settings: Settings) -> Literal:
    """Evaluate an expression that references no column."""
    if isinstance(expr, Literal):
        return expr
    array = evaluate(expr, Batch({}, 1), Context(settings))
    return Literal(literals.from_array(array, expr.type)[0], expr.type)


def _evaluate_value(expr: Expr, batch: Batch, context: Context) -> Value:
    """Return a scalar or an array. Unlike in `evaluate`, any type may be dictionary-encoded."""
    match expr:
        case Column():
            return batch[expr]
        case Literal():
            return literals.to_scalar(expr)
        case Call() | Cast():
            try:
                if isinstance(expr, Call):
                    return _evaluate_call(expr, batch, context)
                return _evaluate_cast(expr, batch, context)
            except Error as error:
                error.span = error.span or expr.span
                raise
        case Case():
            return _evaluate_case(expr, batch, context)
        case Coalesce():
            return _evaluate_coalesce(expr, batch, context)
        case Lambda():
            return _bind_lambda(expr, batch, context)
    assert isinstance(expr, _PREDICATES), expr
    return _evaluate_predicate(expr, batch, context).to_array()


def _evaluate_call(call: Call, batch: Batch, context: Context) -> Value:
    if callable(call.udf):
        columns = [
            arrays.decode_dictionary(evaluate(argument, batch, context))
            for argument in call.arguments
        ]
        return call.udf(columns, batch.length, context)
    if call.name == "try":
        arguments = [evaluate_try(call.arguments[0], batch, partial(evaluate, context=context))]
    else:
        arguments = [_evaluate_value(argument, batch, context) for argument in call.arguments]
    return invocation.invoke_function(call, arguments, batch.length, context)


def _evaluate_cast(cast: Cast, batch: Batch, context: Context) -> Value:
    def cast_operand(operands: Sequence[Value], length: int) -> Array:
        array = literals.broadcast(operands[0], length)
        return cast_array(array, cast.operand.type, cast.type, context.settings, cast.lenient)

    return invocation.evaluate_deduplicated(
        cast_operand, [_evaluate_value(cast.operand, batch, context)], batch.length
    )


def _bind_lambda(function: Lambda, batch: Batch, context: Context) -> LambdaFunction:
    def call_lambda(parameters: Sequence[Array], parent_indices: Ints) -> Array:
        parameter_columns = dict(zip(function.parameters, parameters, strict=False))
        return evaluate(
            function.operand, batch.take(parent_indices).extend(parameter_columns), context
        )

    return call_lambda


def _evaluate_case(case: Case, batch: Batch, context: Context) -> Value:
    *branches, else_expr = case.arguments
    pending = np.ones(batch.length, bool)
    parts = []
    for condition, result in zip(branches[::2], branches[1::2], strict=True):
        selected = (
            _evaluate_selected_predicate(condition, batch, pending, context).is_true & pending
        )
        parts += _evaluate_selected(result, batch, selected, context)
        pending ^= selected
    if isinstance(else_expr, Literal):  # Filling all rows first is faster than selecting rows.
        parts.insert(0, PartialResult(None, literals.to_scalar(else_expr)))
    else:
        parts += _evaluate_selected(else_expr, batch, pending, context)
    return invocation.merge_partial_results(parts, case.type, batch.length)


def _evaluate_coalesce(coalesce: Coalesce, batch: Batch, context: Context) -> Value:
    first, *others = coalesce.arguments
    parts = [PartialResult(None, _evaluate_value(first, batch, context))]
    pending = comparisons.is_null(parts[0].value, batch.length)
    for argument in others:
        for part in _evaluate_selected(argument, batch, pending, context):
            parts.append(part)
            pending[part.indexer] = comparisons.is_null(part.value, int(np.count_nonzero(pending)))
    return invocation.merge_partial_results(parts, coalesce.type, batch.length)


def _evaluate_selected(
    expr: Expr, batch: Batch, selection_mask: Mask, context: Context
) -> list[PartialResult]:
    """Evaluate `expr` on the rows in `selection_mask`. Return [] if no row is selected."""
    row_indices = np.flatnonzero(selection_mask)
    if len(row_indices) == batch.length:
        return [PartialResult(None, _evaluate_value(expr, batch, context))]
    return (
        [PartialResult(row_indices, _evaluate_value(expr, batch.take(row_indices), context))]
        if len(row_indices)
        else []
    )


def _evaluate_predicate(expr: Expr, batch: Batch, context: Context) -> PredicateResult:
    predicate: Callable[..., PredicateResult]
    match expr:
        case And() | Or():
            return _evaluate_and_or(expr, batch, context)
        case Not(operand):
            return _evaluate_predicate(operand, batch, context).negate()
        case IsNull(operand):
            return PredicateResult(
                comparisons.is_null(_evaluate_value(operand, batch, context), batch.length)
            )
        case Compare(comparison, left, _):
            operands, predicate = (
                expr.operands,
                partial(comparisons.evaluate_comparison, comparison, left.type),
            )
        case InList(operand, candidates):
            operands, predicate = (
                expr.operands,
                partial(comparisons.evaluate_in_list, candidates, operand.type),
            )
        case _:
            operands, predicate = (expr,), comparisons.to_predicate_result
    values = [_evaluate_value(operand, batch, context) for operand in operands]
    return invocation.evaluate_predicate_deduplicated(predicate, values, batch.length)


def _evaluate_and_or(expr: And | Or, batch: Batch, context: Context) -> PredicateResult:
    """OR is decided by the first true operand, AND by the first false one."""
    decided = np.zeros(batch.length, bool)
    valid: Mask | None = None
    for argument in expr.arguments:
        result = _evaluate_selected_predicate(argument, batch, ~decided, context)
        decided |= (result if isinstance(expr, Or) else result.negate()).is_true
        if result.valid is not None:
            valid = result.valid if valid is None else valid & result.valid
    combined = PredicateResult(decided, None if valid is None else valid | decided)
    return combined if isinstance(expr, Or) else combined.negate()


def _evaluate_selected_predicate(
    expr: Expr, batch: Batch, selection_mask: Mask, context: Context
) -> PredicateResult:
    """Evaluate a predicate. The result is undefined where `selection_mask` is false."""
    if not _should_filter_first(expr, batch, selection_mask):
        return _evaluate_predicate(expr, batch, context)
    row_indices = np.flatnonzero(selection_mask)
    is_true, valid = np.zeros(batch.length, bool), None
    if len(row_indices):
        result = _evaluate_predicate(expr, batch.take(row_indices), context)
        is_true[row_indices] = result.is_true
        if result.valid is not None:
            valid = np.ones(batch.length, bool)
            valid[row_indices] = result.valid
    return PredicateResult(is_true, valid)


def _should_filter_first(expr: Expr, batch: Batch, selection_mask: Mask) -> bool:
    selected_count = int(np.count_nonzero(selection_mask))
    if selected_count == batch.length:
        return False
    return selected_count * _SPARSE_SELECTION_RATIO < batch.length or not all(
        _is_cheap(e, batch) for e in walk_expr(expr)
    )


def _is_cheap(node: Expr, batch: Batch) -> bool:
    """Whether `node` cannot raise and costs less to evaluate than filtering `batch`."""
    if isinstance(node, Column):
        return batch.is_compact(node)
    if isinstance(node, Cast):
        return node.type.is_numeric and not can_cast_fail(node.operand.type, node.type)
    return isinstance(node, (Literal, *_PREDICATES))
