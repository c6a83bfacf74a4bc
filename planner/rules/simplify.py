"""Rules that make an expression cheaper, or easier for other rules to match."""

from collections import defaultdict
from typing import Any

from mrql.common.errors import Error
from mrql.planner.catalog import Catalog
from mrql.planner.expressions import (
    COMMUTED_INEQUALITIES,
    FALSE,
    TRUE,
    And,
    Call,
    Case,
    Cast,
    Coalesce,
    Column,
    Compare,
    Comparison,
    Expr,
    InList,
    Lambda,
    Literal,
    Not,
    Or,
    is_volatile,
    make_conjunction,
    make_disjunction,
    split_conjuncts,
    transform_expr,
)
from mrql.planner.rules.nulls import get_strict_operands
from mrql.planner.traversal import get_exact_range, is_speculatable, is_widening
from mrql.planner.types import DATE, INTEGER_RANGES, TIMESTAMP

_NEGATED_COMPARISONS: dict[Comparison, Comparison] = {
    "=": "<>",
    "<": ">=",
    ">": "<=",
    "is distinct": "is not distinct",
}
_NEGATED_COMPARISONS |= {opposite: operator for operator, opposite in _NEGATED_COMPARISONS.items()}
_MICROSECONDS_PER_DAY = 86_400_000_000
_UNBOUNDED_RESULT_FUNCTIONS = frozenset({"range", "generate_series", "repeat", "list_resize"})


def simplify_expr(expr: Expr, catalog: Catalog) -> Expr:
    def visit(node: Expr) -> Expr:
        if isinstance(node, Column | Literal):
            return node
        match node := fold_constants(node, catalog):
            case Compare():
                return unwrap_cast_in_comparison(move_constant_right(node))
            case InList():
                return unwrap_cast_in_list(node)
            case Not():
                return negate_condition(node.operand)
            case And():
                return flatten_logic(node)
            case Or():
                return merge_equalities_to_in_list(factor_or(flatten_logic(node)))
            case Case():
                return drop_dead_branches(node)
            case Coalesce():
                return simplify_coalesce(node)
        return node

    return transform_expr(expr, visit)


def fold_constants(expr: Expr, catalog: Catalog) -> Expr:
    if any(isinstance(e, Literal) and e.value is None for e in get_strict_operands(expr)):
        return Literal(None, expr.type)
    if isinstance(expr, Lambda | And | Or) or not all(type(e) is Literal for e in expr.operands):
        return expr
    if isinstance(expr, Call) and (
        expr.volatile or expr.udf or expr.name in _UNBOUNDED_RESULT_FUNCTIONS
    ):
        return expr
    try:
        return catalog.evaluate_constant(expr)
    except Error:  # Defer the error: it must occur only if a row evaluates `expr`.
        return expr


def move_constant_right(compare: Compare) -> Compare:
    if isinstance(compare.left, Literal) and not isinstance(compare.right, Literal):
        return compare.swap_operands()
    return compare


def _match_widening_cast(expr: Expr) -> tuple[Expr, int, range] | None:
    """For a cast that only scales values, return (operand, scale factor, operand range)."""
    if not isinstance(expr, Cast):
        return None
    source = expr.operand.type
    if (source, expr.type) == (DATE, TIMESTAMP):
        # Infinite timestamps fall outside this range, and so keep their cast.
        max_days = INTEGER_RANGES["BIGINT"][-1] // _MICROSECONDS_PER_DAY
        return expr.operand, _MICROSECONDS_PER_DAY, range(-max_days, max_days)
    if is_widening(source, expr.type) and (value_range := get_exact_range(source)) is not None:
        return expr.operand, 10 ** (expr.type.scale - source.scale), value_range
    return None


def unwrap_cast_in_comparison(compare: Compare) -> Expr:
    """Cast the constant to the operand's type instead of widening the operand."""
    constant, operator = compare.right, compare.operator
    if not isinstance(constant, Literal) or constant.value is None:
        return compare
    if (widening := _match_widening_cast(compare.left)) is None:
        return compare
    operand, factor, value_range = widening
    narrowed_value, remainder = divmod(constant.value, factor)
    if narrowed_value not in value_range or (remainder and operator not in COMMUTED_INEQUALITIES):
        return compare
    if remainder:
        operator = "<=" if "<" in operator else ">"
    return unwrap_cast_in_comparison(
        Compare(operator, operand, Literal(narrowed_value, operand.type))
    )


def unwrap_cast_in_list(in_list: InList) -> Expr:
    if None in in_list.values or (widening := _match_widening_cast(in_list.operand)) is None:
        return in_list
    operand, factor, value_range = widening
    narrowed_values = tuple(
        v // factor for v in in_list.values if v % factor == 0 and v // factor in value_range
    )
    return InList(operand, narrowed_values) if narrowed_values else in_list


def negate_condition(condition: Expr) -> Expr:
    """Return NOT `condition`, with the negation pushed down as far as possible."""
    match condition:
        case Not():
            return condition.operand
        case Compare():
            return Compare(
                _NEGATED_COMPARISONS[condition.operator], condition.left, condition.right
            )
        case And():
            return flatten_logic(Or(tuple(map(negate_condition, condition.arguments))))
        case Or():
            return flatten_logic(And(tuple(map(negate_condition, condition.arguments))))
    return Not(condition)


def flatten_logic(connective: And | Or) -> Expr:
    absorbing, identity = (FALSE, TRUE) if isinstance(connective, And) else (TRUE, FALSE)
    operands: list[Expr] = []
    for argument in connective.arguments:
        if argument == absorbing:
            return absorbing
        if argument != identity:
            operands += argument.operands if type(argument) is type(connective) else [argument]
    if len(operands) > 1:
        return connective.with_operands(tuple(operands))
    return operands[0] if operands else identity


def factor_or(expr: Expr) -> Expr:
    """Rewrite (a AND b) OR (a AND c) as a AND (b OR c)."""
    if not isinstance(expr, Or):
        return expr
    first, *others = branches = [split_conjuncts(branch) for branch in expr.arguments]
    common = [conjunct for conjunct in first if all(conjunct in branch for branch in others)]
    if not (common := list(filter(is_speculatable, common))):
        return expr
    residuals = (
        make_conjunction(conjunct for conjunct in branch if conjunct not in common)
        for branch in branches
    )
    return make_conjunction(
        [*common, merge_equalities_to_in_list(flatten_logic(Or(tuple(residuals))))]
    )


def merge_equalities_to_in_list(expr: Expr) -> Expr:
    """Rewrite x = 1 OR x = 2 as x IN (1, 2)."""
    if not isinstance(expr, Or):
        return expr
    values: dict[Expr, list[Any]] = defaultdict(list)
    for branch in expr.arguments:
        match branch:
            case Compare("=", operand, Literal(value=value)):
                values[operand].append(value)
            case InList():
                values[branch.operand] += branch.values
            case _:
                return expr
    if len(values) == len(expr.arguments) or any(
        is_volatile(operand) or operand.type.is_nested for operand in values
    ):
        return expr
    return make_disjunction(
        InList(operand, tuple(operand_values)) for operand, operand_values in values.items()
    )


def drop_dead_branches(case: Case) -> Expr:
    *branches, else_result = case.arguments
    live_branches: list[Expr] = []
    for condition, result in zip(branches[::2], branches[1::2], strict=True):
        if condition == TRUE:
            else_result = result
            break
        if not isinstance(condition, Literal):
            live_branches += condition, result
    return Case((*live_branches, else_result)) if live_branches else else_result


def simplify_coalesce(coalesce: Coalesce) -> Expr:
    reachable: list[Expr] = []
    for argument in coalesce.arguments:
        if not isinstance(argument, Literal):
            reachable.append(argument)
        elif argument.value is not None:
            reachable.append(argument)
            break
    if len(reachable) > 1:
        return Coalesce(tuple(reachable))
    return reachable[0] if reachable else Literal(None, coalesce.type)
