"""Infers predicates that can be pushed further down than the predicates that imply them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Set

from mrql.planner.expressions import (
    Column,
    Compare,
    Expr,
    InList,
    Literal,
    Or,
    collect_columns,
    make_conjunction,
    split_conjuncts,
)
from mrql.planner.rules.simplify import factor_or, flatten_logic, merge_equalities_to_in_list
from mrql.planner.traversal import is_speculatable


def infer_from_or(condition: Expr, columns: Set[Column]) -> tuple[Expr, ...]:
    """Return the predicates on `columns` alone that the disjunction `condition` implies."""
    if not isinstance(condition, Or):
        return ()
    branches = []
    for branch in condition.arguments:
        implied: list[Expr] = []
        for conjunct in split_conjuncts(branch):
            if collect_columns(conjunct) <= columns and is_speculatable(conjunct):
                implied.append(conjunct)
            else:
                implied += infer_from_or(conjunct, columns)
        if not implied:
            return ()
        branches.append(make_conjunction(implied))
    return simplify_disjunction(branches)


def simplify_disjunction(conditions: Iterable[Expr]) -> tuple[Expr, ...]:
    """Return the conjuncts of the simplified OR of `conditions`, which must be speculatable."""
    flattened = flatten_logic(Or(tuple(dict.fromkeys(conditions))))
    return split_conjuncts(merge_equalities_to_in_list(factor_or(flattened)))


def infer_from_equalities(predicates: Iterable[Expr], equalities: Iterable[Expr]) -> Iterator[Expr]:
    """Infer transitively: a > 5 in `predicates` and a = b in `equalities` give b > 5."""
    neighbours: dict[Expr, list[Column]] = defaultdict(list)
    for equality in equalities:
        match equality:
            case Compare("=", Column() as a, Column() as b):
                neighbours[a].append(b)
                neighbours[b].append(a)
    for predicate in predicates:
        match predicate:
            case (
                Compare(left=Column() as column, right=Literal())
                | InList(operand=Column() as column)
            ):
                equivalents = [column]
                for member in equivalents:
                    equivalents += [
                        other for other in neighbours[member] if other not in equivalents
                    ]
                yield from (
                    predicate.with_operands((other, *predicate.operands[1:]))
                    for other in equivalents[1:]
                )
