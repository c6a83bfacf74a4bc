"""Predicate pushdown: moves each condition to the lowest node that can evaluate it.

A volatile condition is not moved. A condition that can raise must not be evaluated on rows that the
original query excludes, so it stays after the preceding conditions and is not pushed into a
subquery.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from mrql.planner import plan as p
from mrql.planner.catalog import Catalog
from mrql.planner.expressions import (
    FALSE,
    TRUE,
    Call,
    Cast,
    Column,
    Expr,
    Literal,
    Not,
    Or,
    collect_columns,
    is_volatile,
    make_conjunction,
    split_conjuncts,
    substitute_columns,
    walk_expr,
)
from mrql.planner.rules.join_keys import find_join_keys
from mrql.planner.rules.predicate_inference import (
    infer_from_equalities,
    infer_from_or,
    simplify_disjunction,
)
from mrql.planner.rules.properties import make_empty_plan
from mrql.planner.rules.simplify import simplify_expr
from mrql.planner.traversal import can_raise, is_speculatable, map_inputs, partition_by

_MAX_CONDITION_NODES = 100  # Expression tree nodes.
_FAILS_ONLY_ON_OVERFLOW = frozenset({"+", "-", "*", "abs", "date_trunc", "time_bucket", "last_day"})


def push_filters(plan: p.Plan, catalog: Catalog) -> p.Plan:
    return _Pushdown(catalog).push_into(plan, [])


class _Pushdown:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        # One predicate per `Use` of each relation.
        self._use_predicates: dict[p.Relation, list[Expr]] = defaultdict(list)

    def push_into(self, plan: p.Plan, conditions: list[Expr]) -> p.Plan:
        """Return `plan` filtered by `conditions`, none of which may be volatile."""
        if any(isinstance(condition, Literal) for condition in conditions):
            return make_empty_plan(plan)
        match plan:
            case p.Filter():
                return self._push_into_filter(plan, conditions)
            case p.Project():
                return self._push_into_project(plan, conditions)
            case p.Join():
                return self._push_into_join(plan, conditions)
            case p.Scan() if conditions:
                conditions = list(dict.fromkeys(conditions))
                hints = tuple(filter(is_speculatable, conditions))
                return p.add_filter(replace(plan, hints=hints), conditions)
            case p.UnionAll():
                return self._push_into_union(plan, conditions)
            case p.Let():
                body = self.push_into(plan.body, conditions)
                use_predicates = self._use_predicates[plan.relation]
                definition = self.push_into(
                    plan.definition, list(simplify_disjunction(use_predicates))
                )
                return p.Let(plan.relation, definition, body)
            case p.Use():
                use_predicate = make_conjunction(filter(is_speculatable, conditions))
                self._use_predicates[plan.relation].append(
                    substitute_columns(use_predicate, plan.items)
                )
            case p.Aggregate() | p.Window() | p.TopPerKey() | p.ReduceRows() if plan.keys:
                return self._push_through_unary(plan, plan.keys, conditions)
            case p.Sort(limit=None) | p.Distribute() | p.Unnest() | p.MapRows():
                return self._push_through_unary(plan, plan.source.columns, conditions)
        return p.add_filter(map_inputs(plan, lambda source: self.push_into(source, [])), conditions)

    def _push_into_filter(self, node: p.Filter, conditions: list[Expr]) -> p.Plan:
        filter_conditions = split_conjuncts(node.predicate)
        if not is_volatile(node.predicate):
            return self.push_into(node.source, [*filter_conditions, *conditions])
        below, above = partition_by([*filter_conditions, *conditions], is_speculatable)
        return p.add_filter(self.push_into(node.source, below), above)

    def _push_through_unary(
        self, node: p.Unary, columns: Iterable[Column], conditions: list[Expr]
    ) -> p.Plan:
        """Push conditions on `columns`, which drop entire groups or independent rows of `node`."""
        below, above = _split_pushable(conditions, set(columns))
        return p.add_filter(node.with_inputs((self.push_into(node.source, below),)), above)

    def _push_into_project(self, node: p.Project, conditions: list[Expr]) -> p.Plan:
        pushable = {c for c, expr in node.items.items() if isinstance(expr, Column | Literal)}
        computed = collect_columns(*conditions) - pushable
        if computed and _should_duplicate_expressions(node, conditions):
            pushable.update(column for column in computed if is_speculatable(node.items[column]))
        below, above = _split_pushable(conditions, pushable)
        source = self.push_into(node.source, self._substitute_and_simplify(below, node.items))
        return p.add_filter(p.Project(source, node.items), above)

    def _substitute_and_simplify(
        self, conditions: list[Expr], replacements: Mapping[Column, Expr]
    ) -> list[Expr]:
        rewritten: list[Expr] = []
        for condition in conditions:
            is_rename = all(
                isinstance(replacements[column], Column) for column in collect_columns(condition)
            )
            condition = substitute_columns(condition, replacements)
            rewritten += split_conjuncts(
                condition if is_rename else simplify_expr(condition, self._catalog)
            )
        return rewritten

    def _push_into_union(self, union: p.UnionAll, conditions: list[Expr]) -> p.Plan:
        inputs = []
        for source, mapping in zip(union.inputs, union.mappings, strict=True):
            branch_columns = dict(zip(union.columns, mapping, strict=True))
            inputs.append(
                self.push_into(source, self._substitute_and_simplify(conditions, branch_columns))
            )
        return union.with_inputs(tuple(inputs))

    def _push_into_join(self, join: p.Join, conditions: list[Expr]) -> p.Plan:
        if (mark := join.mark) is not None and (mark in conditions or Not(mark) in conditions):
            return self._convert_mark_join(join, mark, conditions)
        on_conditions, volatile = partition_by(
            split_conjuncts(join.condition), lambda c: not is_volatile(c)
        )
        if join.kind == "inner":
            on_conditions, conditions = on_conditions + conditions, []
        # An input accepts the conditions from above if it is never NULL-padded, and the join's
        # conditions if its unmatched rows are not preserved.
        left_input, right_input = _JoinInput(join.left), _JoinInput(join.right)
        where_targets = [left_input] * (join.kind not in ("right", "full"))
        where_targets += [right_input] * (join.kind == "right")
        on_targets = [left_input] * (join.kind in ("inner", "semi", "right"))
        on_targets += [right_input] * (join.kind not in ("right", "full"))
        above = _assign_conditions(conditions, where_targets)
        residual = _assign_conditions(on_conditions, on_targets)
        keys = [key.equality for key in join.keys]
        pushed = [*left_input.conditions, *right_input.conditions]
        _assign_conditions(infer_from_equalities(pushed, [*keys, *on_conditions]), on_targets)
        _assign_conditions(_infer_table_predicates(above, join), where_targets)
        _assign_conditions(_infer_table_predicates(residual, join), on_targets)
        if join.kind == "inner":
            sides = (left_input.columns, right_input.columns)
            above, residual = partition_by(
                residual, lambda c: any(collect_columns(c) <= s for s in sides)
            )
        left, right = (
            self.push_into(side.plan, [*side.conditions]) for side in (left_input, right_input)
        )
        joined = replace(
            join, left=left, right=right, condition=make_conjunction(residual + volatile)
        )
        return p.add_filter(find_join_keys(joined), above)

    def _convert_mark_join(self, join: p.Join, mark: Column, conditions: list[Expr]) -> p.Plan:
        requires_match = mark in conditions
        value = TRUE if requires_match else FALSE
        substituted = (substitute_columns(condition, {mark: value}) for condition in conditions)
        conditions = [
            conjunct
            for c in substituted
            for conjunct in split_conjuncts(simplify_expr(c, self._catalog))
        ]
        join = replace(join, kind="semi" if requires_match else "anti", mark=None)
        return p.add_columns(self.push_into(join, conditions), {mark: value})


def _split_pushable(conditions: list[Expr], columns: set[Column]) -> tuple[list[Expr], list[Expr]]:
    """Return the conditions that can be pushed down using only `columns`, and the residual ones."""
    pushable, residual = partition_by(
        conditions, lambda c: collect_columns(c) <= columns and is_speculatable(c)
    )
    return pushable + [implied for c in residual for implied in infer_from_or(c, columns)], residual


def _should_duplicate_expressions(node: p.Project, conditions: list[Expr]) -> bool:
    """True if pushdown can shrink a join input, unless inlining made a condition too large."""
    is_small = all(
        len(list(walk_expr(condition))) < _MAX_CONDITION_NODES for condition in conditions
    )
    return is_small and any(isinstance(descendant, p.Join) for descendant in p.walk_plan(node))


class _JoinInput:
    """A join input and the conditions to push into it."""

    def __init__(self, plan: p.Plan) -> None:
        self.plan = plan
        self.columns = set(plan.columns)
        self.conditions: dict[Expr, None] = {}  # An ordered set.


def _assign_conditions(conditions: Iterable[Expr], sides: list[_JoinInput]) -> list[Expr]:
    """Assign each condition to one of `sides` that can evaluate it. Return the unassigned ones."""
    unassigned = []
    for condition in conditions:
        referenced = collect_columns(condition)
        side = next((side for side in sides if referenced <= side.columns), None)
        if side is None or not _can_precede_join(condition, side.plan):
            unassigned.append(condition)
        else:
            side.conditions[condition] = None
    return unassigned


def _can_precede_join(condition: Expr, side: p.Plan) -> bool:
    """Whether `condition` may be evaluated on rows of `side` that have no join match.

    It may if it can raise only on overflow, or if it is a join predicate between tables of `side`.
    """
    if not can_raise(condition) or not any(map(_can_fail_on_invalid_input, walk_expr(condition))):
        return True
    referenced = collect_columns(condition)
    return not any(referenced.issubset(table.columns) for table in _iter_join_leaves(side))


def _can_fail_on_invalid_input(expr: Expr) -> bool:
    match expr:
        case Call(name="%" | "//", arguments=(_, Literal(value=divisor))):
            return not divisor
        case Call():
            return expr.can_raise and expr.name not in _FAILS_ONLY_ON_OVERFLOW
        case Cast():
            return not (expr.operand.type.is_numeric or expr.lenient) and can_raise(expr)
    return False


def _iter_join_leaves(plan: p.Plan) -> Iterator[p.Plan]:
    if isinstance(plan, p.Join):
        for side in plan.inputs:
            yield from _iter_join_leaves(side)
    else:
        yield plan


def _infer_table_predicates(conditions: list[Expr], join: p.Join) -> Iterator[Expr]:
    for condition in conditions:
        for table in _iter_join_leaves(join) if isinstance(condition, Or) else ():
            yield from infer_from_or(condition, set(table.columns))
