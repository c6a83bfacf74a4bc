"""Rules for `Project`."""

from collections import Counter
from collections.abc import Iterator

from mrql.planner.expressions import (
    And,
    Call,
    Case,
    Coalesce,
    Column,
    Expr,
    Lambda,
    Literal,
    Or,
    collect_columns,
    is_volatile,
    substitute_columns,
)
from mrql.planner.plan import Plan, Project
from mrql.planner.rules.properties import is_rename_only


def merge_projections(plan: Plan) -> Plan:
    """Merge adjacent projections, unless the outer one depends on what the inner computes."""
    if not isinstance(plan, Project):
        return plan
    if isinstance(inner := plan.source, Project) and not _depends_on_computed(plan, inner):
        items = {
            column: substitute_columns(expr, inner.items) for column, expr in plan.items.items()
        }
        return merge_projections(Project(inner.source, items))
    if all(column == expr for column, expr in plan.items.items()):
        return inner if inner.columns == plan.columns else plan
    return plan


def _depends_on_computed(outer: Project, inner: Project) -> bool:
    computed = {column for column, expr in inner.items.items() if not isinstance(expr, Column)}
    if not computed:
        return False
    passed_through = [
        expr for expr in outer.items.values() if isinstance(expr, Column) and expr in computed
    ]
    referenced = collect_columns(
        *(expr for expr in outer.items.values() if not isinstance(expr, Column))
    )
    return len(set(passed_through)) < len(passed_through) or not computed.isdisjoint(referenced)


def extract_common_subexpressions(plan: Plan) -> Plan:
    """Move the subexpressions that a `Project` evaluates repeatedly into a projection below it."""
    if not isinstance(plan, Project) or is_rename_only(plan):
        return plan
    counts = Counter(
        subexpr for expr in plan.items.values() for subexpr in _iter_unconditional_subexprs(expr)
    )
    repeated = {expr for expr, count in counts.items() if count > 1 and not is_volatile(expr)}
    if not repeated:
        return plan
    common_columns: dict[Expr, Column] = {}

    def visit(expr: Expr) -> Expr:
        if expr in repeated:
            return common_columns.setdefault(expr, Column("common", expr.type))
        return expr.with_operands(tuple(map(visit, expr.operands)))

    items = {column: visit(expr) for column, expr in plan.items.items()}
    referenced = collect_columns(*items.values())
    inner_items: dict[Column, Expr] = {
        column: column for column in plan.source.columns if column in referenced
    }
    inner_items |= {column: expr for expr, column in common_columns.items()}
    return Project(extract_common_subexpressions(Project(plan.source, inner_items)), items)


def _iter_unconditional_subexprs(expr: Expr) -> Iterator[Expr]:
    if isinstance(expr, Column | Literal | Lambda):
        return
    yield expr
    if isinstance(expr, Call) and expr.name == "try":
        return
    is_short_circuit = isinstance(expr, Case | Coalesce | And | Or)
    for operand in expr.operands[:1] if is_short_circuit else expr.operands:
        yield from _iter_unconditional_subexprs(operand)
