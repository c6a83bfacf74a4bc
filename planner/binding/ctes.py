"""WITH: named queries, recursive ones, and ITERATE."""

from collections.abc import Sequence
from dataclasses import replace

from mrql.common.errors import Error
from mrql.grammar import syntax
from mrql.planner import coercion, types
from mrql.planner.binding.context import Context
from mrql.planner.binding.expressions import bind_count
from mrql.planner.binding.projection_builder import cast_columns, project_named
from mrql.planner.binding.set_operations import bind_set_operation
from mrql.planner.expressions import Column
from mrql.planner.plan import Iteration, Let, Plan, Recursion, Relation, Use
from mrql.planner.types import Type

_MAX_WIDENINGS = 8  # A type that still widens after this many attempts never converges.


class _TrackedRelation:
    """A relation with its columns. `is_used` records whether it has been referenced."""

    def __init__(self, name: str, columns: Sequence[Column]) -> None:
        self.relation, self.columns, self.is_used = Relation(name), tuple(columns), False

    def make_reference(self) -> Plan:
        self.is_used = True
        return Use(self.relation, {column.with_new_id(): column for column in self.columns})


class _CommonTable:
    """A CTE that is bound at its first reference, so an unreferenced CTE is never bound."""

    def __init__(
        self, node: syntax.CommonTableExpression, recursive: bool, context: Context
    ) -> None:
        self._node, self._is_recursive, self._context = node, recursive, context
        self._bound: tuple[_TrackedRelation, Plan] | None = None

    def make_reference(self) -> Plan:
        if self._bound is None:
            plan = _bind_definition(self._node, self._is_recursive, self._context)
            self._bound = (_TrackedRelation(self._node.name, plan.columns), plan)
        return self._bound[0].make_reference()

    def wrap_body(self, body: Plan) -> Plan:
        return body if self._bound is None else Let(self._bound[0].relation, self._bound[1], body)


def bind_with(node: syntax.With, context: Context) -> Plan:
    tables: dict[str, _CommonTable] = {}
    for definition in node.tables:
        if definition.name.lower() in tables:
            raise Error(f'WITH defines "{definition.name}" twice', definition.span)
        table = tables[definition.name.lower()] = _CommonTable(definition, node.recursive, context)
        clauses = (*context.with_clauses, replace(node, tables=(definition,)))
        context = replace(
            context.with_table(definition.name, table.make_reference), with_clauses=clauses
        )
    plan = context.bind(node.query)
    for table in reversed(tables.values()):
        plan = table.wrap_body(plan)
    return plan


def _bind_definition(node: syntax.CommonTableExpression, recursive: bool, context: Context) -> Plan:
    match node.query:
        case syntax.Iterate() as loop:
            return _bind_iteration(node, loop, context)
        case syntax.SetOperation(operator="union", by_name=False) as union if recursive:
            return _bind_recursion(node, union, context)
        case syntax.With(query=syntax.SetOperation() as union) as inner if recursive:
            operands = tuple(replace(inner, query=operand) for operand in union.operands)
            return _bind_definition(
                replace(node, query=replace(union, operands=operands)), True, context
            )
    return _rename_columns(context.bind(node.query), node)


def _rename_columns(plan: Plan, node: syntax.CommonTableExpression) -> Plan:
    names = [*node.columns, *(column.name for column in plan.columns[len(node.columns) :])]
    return project_named(plan, zip(names, plan.columns, strict=False))


def _bind_recursion(
    node: syntax.CommonTableExpression, union: syntax.SetOperation, context: Context
) -> Plan:
    *first, last = union.operands
    anchor = first[0] if len(first) == 1 else replace(union, operands=tuple(first))
    start = _rename_columns(context.bind(anchor), node)
    table, step = _bind_step(node, start, last, [column.type for column in start.columns], context)
    # The anchor query determines the types, except for its columns of type NULL.
    pairs = zip(start.columns, step.columns, strict=True)
    data_types = [new.type if old.type == types.NULL else old.type for old, new in pairs]
    if data_types != [column.type for column in table.columns]:
        table, step = _bind_step(node, start, last, data_types, context)
    start, step = (cast_columns(plan, data_types, node.span) for plan in (start, step))
    if not table.is_used:
        return bind_set_operation([start, step], union, context)
    return Recursion(table.relation, table.columns, start, step, node.span, distinct=not union.all)


def _bind_step(
    node: syntax.CommonTableExpression,
    start: Plan,
    query: syntax.Query,
    data_types: list[Type],
    context: Context,
) -> tuple[_TrackedRelation, Plan]:
    """Return the previous round as a relation with `data_types`, and `query` bound over it."""
    context.state.count_expansion(node.span)
    table = _TrackedRelation(
        node.name, list(map(Column, (c.name for c in start.columns), data_types, strict=False))
    )
    step = context.with_table(node.name, table.make_reference).bind(query)
    if len(step.columns) != len(data_types):
        counts = f"starts with {len(data_types)} columns, and its step returns {len(step.columns)}"
        raise Error(f'"{node.name}" {counts}', query.span)
    return table, step


def _bind_iteration(
    node: syntax.CommonTableExpression, loop: syntax.Iterate, context: Context
) -> Plan:
    if (rounds := bind_count(loop.max_rounds, context, "MAX")) is None:
        raise Error("MAX cannot be NULL", loop.max_rounds.span)
    start = _rename_columns(context.bind(loop.start), node)
    table, step = _bind_widened_step(node, loop, start, context)
    data_types = [column.type for column in table.columns]
    previous, until = _TrackedRelation("previous", table.columns), None
    if loop.until is not None:
        inner = context.with_table("previous", previous.make_reference).with_table(
            node.name, table.make_reference
        )
        until = inner.bind(loop.until)
        if [column.type for column in until.columns] not in ([types.BOOLEAN], [types.NULL]):
            raise Error("UNTIL must return one BOOLEAN column", loop.until.span)
        until = cast_columns(until, [types.BOOLEAN], loop.until.span)
    start, step = (cast_columns(plan, data_types, node.span) for plan in (start, step))
    return Iteration(
        table.relation, table.columns, start, step, loop.span, rounds, previous.relation, until
    )


def _bind_widened_step(
    node: syntax.CommonTableExpression, loop: syntax.Iterate, start: Plan, context: Context
) -> tuple[_TrackedRelation, Plan]:
    """Rebind the step with widened column types until they include its output types."""
    data_types = [column.type for column in start.columns]
    for attempt in range(_MAX_WIDENINGS + len(data_types)):
        table, step = _bind_step(node, start, loop.step, data_types, context)
        pairs = zip(table.columns, step.columns, strict=True)
        wider = [_widen_type(old, new.type, attempt > 0, loop) for old, new in pairs]
        if wider == data_types:
            return table, step
        data_types = wider
    raise Error("the types of these columns change in every round", loop.step.span, "add a CAST")


def _widen_type(column: Column, step_type: Type, is_repeated: bool, loop: syntax.Iterate) -> Type:
    if (wider := coercion.find_supertype(column.type, step_type)) is None:
        message = (
            f'column "{column.name}" starts as {column.type}, and the step returns {step_type}'
        )
        raise Error(message, loop.step.span, "STEP's columns match the start's by position")
    if is_repeated and wider != column.type and wider.is_decimal and column.type.is_decimal:
        # No DECIMAL can represent a product whose scale increases in every round.
        grows = wider.scale > column.type.scale
        return types.DOUBLE if grows else types.make_decimal_type(types.MAX_PRECISION, wider.scale)
    return wider
