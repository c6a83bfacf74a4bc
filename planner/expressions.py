"""Typed expressions over columns. Equal expressions compute equal values, unless volatile."""

import itertools
import typing
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import field, replace
from typing import TYPE_CHECKING, Any

from mrql.common.errors import Span
from mrql.common.records import record
from mrql.planner.types import BOOLEAN, Type

if TYPE_CHECKING:
    from mrql.planner.plan import Plan

_column_ids = itertools.count()


class Expr:
    __slots__ = ()

    if TYPE_CHECKING:

        @property
        def type(self) -> Type: ...

    @property
    def operands(self) -> tuple[Expr, ...]:
        return ()

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        return self


@record(slots=True, eq=False)
class Column(Expr):
    """An output column of a plan node, identified by `id`. `name` is only for display."""

    name: str
    type: Type
    id: int = field(default_factory=lambda: next(_column_ids))

    def with_new_id(self) -> Column:
        return Column(self.name, self.type)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Column) and other.id == self.id

    def __hash__(self) -> int:
        return self.id


@record(slots=True, eq=False)
class Literal(Expr):
    """A constant. NULL is None; other values are hashable built-in Python values.

    DECIMAL is the unscaled int; DATE is days since 1970; TIME and the timestamps are microseconds;
    INTERVAL is (months, days, microseconds); LIST and STRUCT are tuples; MAP is a tuple of pairs.

    `is_untyped` marks a string or integer literal from the query text, or a command-line
    parameter: it adopts the type that its context requires, if its value fits. In a numeric
    context, a parameter's text is parsed as a numeric literal, so it is never rounded.
    """

    value: Any
    type: Type
    is_untyped: bool = False
    is_parameter: bool = False

    def __eq__(self, other: object) -> bool:
        # By repr, so that NaN equals itself and -0.0 is not 0.0.
        return (
            isinstance(other, Literal)
            and other.type == self.type
            and repr(other.value) == repr(self.value)
        )

    def __hash__(self) -> int:
        return hash(repr(self.value))


@record(slots=True)
class _Compound(Expr):
    arguments: tuple[Expr, ...]

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.arguments

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        return replace(self, arguments=operands)


@record(slots=True)
class _Unary(Expr):
    operand: Expr

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.operand,)

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        return replace(self, operand=operands[0])


class _Predicate:
    __slots__ = ()

    @property
    def type(self) -> Type:
        return BOOLEAN


@record(slots=True)
class Call(_Compound):
    """A scalar function or operator whose arguments are already cast to its parameter types.

    Workers look up a built-in by `name`; a user-defined function is serialised in `udf`.
    """

    name: str
    type: Type
    strict: bool = True  # Any NULL argument gives NULL.
    can_raise: bool = False
    volatile: bool = False
    udf: Hashable = None
    span: Span | None = field(default=None, compare=False)


@record(slots=True)
class Cast(_Unary):
    type: Type
    lenient: bool = False  # TRY_CAST: a failed conversion gives NULL.
    span: Span | None = field(default=None, compare=False)


type Comparison = typing.Literal["=", "<>", "<", "<=", ">", ">=", "is distinct", "is not distinct"]


# Maps each inequality to its equivalent with the operands swapped.
COMMUTED_INEQUALITIES: dict[Comparison, Comparison] = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


@record(slots=True)
class Compare(_Predicate, Expr):
    """`left` and `right` have the same type."""

    operator: Comparison
    left: Expr
    right: Expr

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.left, self.right)

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        return Compare(self.operator, operands[0], operands[1])

    def swap_operands(self) -> Compare:
        """Return the equivalent comparison with `left` and `right` swapped."""
        return Compare(
            COMMUTED_INEQUALITIES.get(self.operator, self.operator), self.right, self.left
        )


@record(slots=True)
class And(_Predicate, _Compound):
    pass


@record(slots=True)
class Or(_Predicate, _Compound):
    pass


@record(slots=True)
class Not(_Predicate, _Unary):
    pass


@record(slots=True)
class IsNull(_Predicate, _Unary):
    pass


@record(slots=True)
class InList(_Predicate, _Unary):
    """`values` are the values of literals of the operand's type; None is NULL."""

    values: tuple[Any, ...]


@record(slots=True)
class Case(_Compound):
    """`arguments` are condition, result, condition, result, …, then the ELSE result."""

    @property
    def type(self) -> Type:
        return self.arguments[-1].type


@record(slots=True)
class Coalesce(_Compound):
    @property
    def type(self) -> Type:
        return self.arguments[0].type


@record(slots=True)
class Lambda(_Unary):
    """An argument of a list function. `operand` is its body, which may use the row's columns."""

    parameters: tuple[Column, ...]

    @property
    def type(self) -> Type:
        return self.operand.type


@record(slots=True)
class Subquery(_Compound):
    """Only in bound plans: decorrelation turns it into a join.

    `plan` may use the columns of any enclosing query. "any" is
    `arguments <operator> ANY (plan)`, where the arguments match the plan's columns in type.
    """

    kind: typing.Literal["scalar", "exists", "any"]
    plan: Plan
    operator: Comparison = "="
    span: Span | None = field(default=None, compare=False)

    @property
    def type(self) -> Type:
        return self.plan.columns[0].type if self.kind == "scalar" else BOOLEAN


TRUE = Literal(True, BOOLEAN)
FALSE = Literal(False, BOOLEAN)


def walk_expr(expr: Expr) -> Iterator[Expr]:
    """Yield `expr` and all its subexpressions, without descending into subquery plans."""
    pending = [expr]
    while pending:
        yield (node := pending.pop())
        pending.extend(node.operands)


def collect_columns(*exprs: Expr) -> set[Column]:
    """Return the columns that `exprs` reference, excluding lambda parameters."""
    referenced: set[Column] = set()
    parameters: set[Column] = set()
    pending = list(exprs)
    while pending:
        node = pending.pop()
        if isinstance(node, Column):
            referenced.add(node)
            continue
        if isinstance(node, Lambda):
            parameters.update(node.parameters)
        pending.extend(node.operands)
    return referenced - parameters


def transform_expr(expr: Expr, rewrite: Callable[[Expr], Expr]) -> Expr:
    """Apply `rewrite` bottom-up. Unchanged subexpressions keep their identity."""
    if old_operands := expr.operands:
        new_operands = tuple([transform_expr(operand, rewrite) for operand in old_operands])
        if any(new is not old for new, old in zip(new_operands, old_operands, strict=True)):
            expr = expr.with_operands(new_operands)
    return rewrite(expr)


def substitute_columns(expr: Expr, replacements: Mapping[Column, Expr]) -> Expr:
    return transform_expr(expr, lambda e: replacements.get(e, e) if isinstance(e, Column) else e)


def is_volatile(expr: Expr) -> bool:
    return any(isinstance(node, Call) and node.volatile for node in walk_expr(expr))


def split_conjuncts(predicate: Expr) -> tuple[Expr, ...]:
    if isinstance(predicate, And):
        return tuple(
            conjunct for argument in predicate.arguments for conjunct in split_conjuncts(argument)
        )
    return () if predicate == TRUE else (predicate,)


def make_conjunction(predicates: Iterable[Expr]) -> Expr:
    operands = tuple(
        conjunct for predicate in predicates for conjunct in split_conjuncts(predicate)
    )
    if len(operands) > 1:
        return And(operands)
    return operands[0] if operands else TRUE


def make_disjunction(predicates: Iterable[Expr]) -> Expr:
    operands = tuple(predicates)
    if len(operands) > 1:
        return Or(operands)
    return operands[0] if operands else FALSE
