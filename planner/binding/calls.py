"""Binding calls: operators, functions, aggregates, and special forms with call syntax."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeGuard

from mrql.common.errors import Error, Span, suggest_name
from mrql.grammar import syntax
from mrql.planner import coercion, types
from mrql.planner.binding import literals, predicates
from mrql.planner.binding.column_names import WINDOW_ALIASES
from mrql.planner.binding.context import Binder, Context
from mrql.planner.binding.projection_builder import PendingCall, get_referenced_columns
from mrql.planner.binding.stars import expand_star
from mrql.planner.expressions import (
    And,
    Call,
    Coalesce,
    Column,
    Comparison,
    Expr,
    IsNull,
    Lambda,
    Not,
    Or,
    collect_columns,
)
from mrql.planner.plan import AggregateCall
from mrql.planner.types import Type

_COMPARISONS: dict[str, Comparison] = {
    "=": "=",
    "<>": "<>",
    "<": "<",
    "<=": "<=",
    ">": ">",
    ">=": ">=",
    "is distinct from": "is distinct",
}
_LIST_REDUCE_FUNCTIONS = ("list_reduce", "array_reduce", "reduce")
UNNEST_FUNCTIONS = ("unnest", "unlist")


def bind_call(binder: Binder, call: syntax.Call) -> Expr:
    if call.over is not None:
        return _bind_window(binder, call, call.over)
    if binder.context.catalog.is_aggregate(call.name):
        return _bind_aggregate(binder, call)
    if call.distinct or call.order_by or call.filter or call.ignore_nulls:
        message = f'"{call.name}" is not an aggregate, so it takes no DISTINCT, ORDER BY or FILTER'
        raise Error(message, call.span)
    if call.name in _COMPARISONS:
        left, right = map(binder.bind, call.arguments)
        return coercion.make_comparison(_COMPARISONS[call.name], left, right, call.span)
    return _SPECIAL_FORMS.get(call.name, _bind_function)(binder, call)


def is_row(node: syntax.Expression) -> TypeGuard[syntax.Call]:
    return isinstance(node, syntax.Call) and node.name == "row"


def extract_field(context: Context, expr: Expr, name: str, span: Span) -> Expr:
    """`expr.name`."""
    data_type = expr.type
    extractors = {"STRUCT": "struct_extract", "MAP": "map_extract_value", "JSON": "json_extract"}
    if data_type.name not in extractors and data_type != types.NULL:
        raise Error(f'a value of type {data_type} has no field "{name}"', span)
    if data_type.name == "STRUCT" and name.lower() not in map(str.lower, data_type.field_names):
        raise Error(
            f'{data_type} has no field "{name}"', span, suggest_name(name, data_type.field_names)
        )
    if data_type == types.NULL:
        return literals.NULL
    return context.call_builtin(
        extractors[data_type.name], expr, literals.make_text_literal(name), span=span
    )


def pack_struct(fields: Sequence[tuple[str, Expr]], span: Span) -> Expr:
    if len({name.lower() for name, _ in fields}) < len(fields):
        raise Error("the fields of a STRUCT need different names", span)
    data_type = types.make_struct_type((name, value.type) for name, value in fields)
    return Call(tuple(value for _, value in fields), "struct_pack", data_type, strict=False)


def bind_positional_arguments(binder: Binder, call: syntax.Call) -> list[Expr]:
    if call.named_arguments:
        name, value = call.named_arguments[0]
        raise Error(f'"{call.name}" takes no argument named "{name}"', value.span)
    arguments: list[Expr] = []
    for node in map(_normalize_unpack, call.arguments):
        if isinstance(node, syntax.Lambda) and arguments:
            arguments.append(_bind_lambda(binder, node, call, arguments[0]))
        elif isinstance(node, syntax.Star) and node.unpacked:
            arguments += [binder.bind(item.expression) for item in expand_star(node, binder)]
        else:
            arguments.append(binder.bind(node))
    return arguments


def _normalize_unpack(node: syntax.Expression) -> syntax.Expression:
    """`unpack(COLUMNS(…))` is `*COLUMNS(…)`."""
    match node:
        case syntax.Call(name="unpack", arguments=(syntax.Star(in_columns=True) as star,)):
            return replace(star, unpacked=True)
    return node


def _bind_function(binder: Binder, call: syntax.Call) -> Expr:
    catalog, name, span = binder.context.catalog, call.name, call.span
    arguments = bind_positional_arguments(binder, call)
    if (expr := catalog.resolve_scalar(name, arguments, span)) is not None:
        return expr
    if catalog.resolve_window(name, arguments, span) is not None:
        raise Error(f'"{name}" is a window function, and needs OVER', span)
    if (udf := catalog.resolve_rows_function(name, arguments, span)) is not None:
        clause = "FROM or |> MAP" if udf.kind == "mapper" else "|> REDUCE"
        raise Error(
            f'"{name}" is a {udf.kind}: it returns rows, not a value', span, f"use {clause}"
        )
    return binder.context.call_builtin(name, *arguments, span=span)


def _bind_lambda(
    binder: Binder, node: syntax.Lambda, call: syntax.Call, list_argument: Expr
) -> Expr:
    if list_argument.type.name not in ("LIST", "NULL"):
        raise Error(
            f'"{call.name}" needs a list before its lambda, not {list_argument.type}', call.span
        )
    item_type = list_argument.type.item if list_argument.type.children else types.NULL
    if call.name not in _LIST_REDUCE_FUNCTIONS:
        return _bind_typed_lambda(binder, node, call, [item_type, types.BIGINT])
    # The accumulator's type is widened to include the result type of the lambda.
    initial_values = [Column("item", item_type), *map(binder.bind, call.arguments[2:])]
    accumulator_type = coercion.find_common_type(initial_values) or initial_values[-1].type
    step = _bind_typed_lambda(binder, node, call, [accumulator_type, item_type, types.BIGINT])
    if (
        wider_type := coercion.find_supertype(accumulator_type, step.type) or accumulator_type
    ) == accumulator_type:
        return step
    binder.context.state.count_expansion(node.span)
    return _bind_typed_lambda(binder, node, call, [wider_type, item_type, types.BIGINT])


def _bind_typed_lambda(
    binder: Binder, node: syntax.Lambda, call: syntax.Call, parameter_types: Sequence[Type]
) -> Lambda:
    """The last of `parameter_types` is for the item's position, an optional parameter."""
    if not len(parameter_types) - 1 <= len(node.parameters) <= len(parameter_types):
        counts = f"{len(parameter_types) - 1} or {len(parameter_types)}"
        raise Error(f'the lambda of "{call.name}" takes {counts} parameters', node.span)
    cache, depth = binder.context.state.lambda_parameters, len(binder.variables)
    variables = {
        name.lower(): cache.setdefault((name, data_type, depth), Column(name, data_type))
        for name, data_type in zip(node.parameters, parameter_types, strict=False)
    }
    if len(variables) < len(node.parameters):
        raise Error("the parameters of a lambda need different names", node.span)
    return Lambda(binder.with_variables(variables).bind(node.body), tuple(variables.values()))


def _bind_not(binder: Binder, call: syntax.Call) -> Expr:
    operand = call.arguments[0]
    if isinstance(operand, syntax.Call) and operand.name == "is distinct from":
        left, right = map(binder.bind, operand.arguments)
        return coercion.make_comparison("is not distinct", left, right, call.span)
    return Not(binder.bind_condition(operand))


def _bind_coalesce(binder: Binder, call: syntax.Call) -> Expr:
    if not (arguments := bind_positional_arguments(binder, call)):
        raise Error("COALESCE needs an argument", call.span)
    return Coalesce(coercion.cast_to_common_type(arguments, call.span))


def _bind_named_fields(
    binder: Binder, nodes: Sequence[syntax.Expression], call: syntax.Call
) -> list[tuple[str, Expr]]:
    fields = []
    for node in map(_normalize_unpack, nodes):
        if isinstance(node, syntax.Star) and node.unpacked:
            fields += [(c.name, binder.bind(c.expression)) for c in expand_star(node, binder)]
        elif isinstance(node, syntax.Column):
            fields.append((node.parts[-1], binder.bind(node)))
        else:
            raise Error(f'"{call.name}" needs a name for each field', node.span, "name := value")
    return fields + [(name, binder.bind(value)) for name, value in call.named_arguments]


def _bind_struct_pack(binder: Binder, call: syntax.Call) -> Expr:
    return pack_struct(_bind_named_fields(binder, call.arguments, call), call.span)


def _bind_struct_edit(binder: Binder, call: syntax.Call) -> Expr:
    """struct_insert and struct_update take their named arguments as a second struct."""
    fields = pack_struct(_bind_named_fields(binder, call.arguments[1:], call), call.span)
    return binder.context.call_builtin(
        call.name, *map(binder.bind, call.arguments[:1]), fields, span=call.span
    )


def _bind_struct_extract(binder: Binder, call: syntax.Call) -> Expr:
    match call.arguments:
        case (operand, syntax.Literal(value=str(name))):
            return extract_field(binder.context, binder.bind(operand), name, call.span)
    return _bind_function(binder, call)


def _bind_grouping(binder: Binder, call: syntax.Call) -> Expr:
    if binder.grouping is None:
        raise Error(f"GROUPING is not allowed in {binder.clause}", call.span)
    keys = bind_positional_arguments(binder.for_clause("GROUPING"), call)
    return binder.grouping.add_mask(keys, call.span)


def _bind_unnest(binder: Binder, call: syntax.Call) -> Expr:
    if binder.unnests is None:
        raise Error(f"UNNEST is not allowed in {binder.clause}", call.span)
    expr, struct_depth = binder.unnests.add(binder, call)
    if struct_depth:
        raise Error("UNNEST of a struct must be a top-level item of the select list", call.span)
    return expr


def _bind_subscripts(binder: Binder, call: syntax.Call) -> Expr:
    span, one = call.span, syntax.Literal("integer", 1, span=call.span)
    length = syntax.Call("array_length", call.arguments, span=span)
    series = syntax.Call("generate_series", (one, length), span=span)
    return _bind_unnest(binder, syntax.Call("unnest", (series,), span=span))


def _bind_split_to_table(binder: Binder, call: syntax.Call) -> Expr:
    split_call = replace(call, name="regexp_split_to_array")
    return _bind_unnest(binder, syntax.Call("unnest", (split_call,), span=call.span))


_SPECIAL_FORMS: dict[str, Callable[[Binder, syntax.Call], Expr]] = {
    "and": lambda binder, call: And(tuple(map(binder.bind_condition, call.arguments))),
    "or": lambda binder, call: Or(tuple(map(binder.bind_condition, call.arguments))),
    "not": _bind_not,
    "is null": lambda binder, call: IsNull(binder.bind(call.arguments[0])),
    "between": lambda b, call: predicates.bind_between(
        b.context, bind_positional_arguments(b, call), call.span
    ),
    "in": lambda b, call: predicates.bind_in_list(
        b.context, bind_positional_arguments(b, call), call.span
    ),
    "coalesce": _bind_coalesce,
    "struct_pack": _bind_struct_pack,
    "struct_insert": _bind_struct_edit,
    "struct_update": _bind_struct_edit,
    "struct_extract": _bind_struct_extract,
    "grouping": _bind_grouping,
    "grouping_id": _bind_grouping,
    "generate_subscripts": _bind_subscripts,
    "regexp_split_to_table": _bind_split_to_table,
    **dict.fromkeys(UNNEST_FUNCTIONS, _bind_unnest),
}


def _bind_call_arguments(binder: Binder, call: syntax.Call) -> list[Expr]:
    match call.name, call.arguments:
        case "count", (syntax.Star(in_columns=False),) if not call.distinct:
            return []
    return bind_positional_arguments(binder, call)


def _bind_pending_call(
    binder: Binder, call: syntax.Call, function: AggregateCall, arguments: Sequence[Expr]
) -> PendingCall:
    order = binder.bind_ordering(call.order_by)
    if call.distinct and any(key.expr not in arguments for key in order):
        raise Error("an aggregate with DISTINCT can be ordered only by its arguments", call.span)
    condition = None if call.filter is None else binder.bind_condition(call.filter)
    pending = PendingCall(replace(function, distinct=call.distinct), condition, order)
    if binder.variables and not collect_columns(*pending.expressions).isdisjoint(
        binder.variables.values()
    ):
        raise Error(f'"{call.name}" cannot use the parameter of a lambda', call.span)
    return pending


def _bind_aggregate(binder: Binder, call: syntax.Call) -> Expr:
    if call.ignore_nulls:
        raise Error("IGNORE NULLS needs a window function", call.span)
    inner = binder.for_clause("an aggregate's arguments")
    arguments = _bind_call_arguments(inner, call)
    function = binder.context.catalog.resolve_aggregate(call.name, arguments, call.span)
    assert function is not None
    pending = _bind_pending_call(inner, call, function, arguments)
    owner = _find_owning_binder(binder, pending.expressions)
    if owner.grouping is None:
        hint = "use HAVING" if owner.clause == "WHERE" else None
        raise Error(f"an aggregate is not allowed in {owner.clause}", call.span, hint)
    return owner.grouping.add_call(pending)


def _find_owning_binder(binder: Binder, exprs: Sequence[Expr]) -> Binder:
    """An aggregate belongs to the innermost query whose columns it uses."""
    if binder.context.outer is None or not collect_columns(*exprs):
        return binder
    used = get_referenced_columns(*exprs)
    return next(
        (b for b in binder.iter_enclosing() if not used.isdisjoint(b.scope.columns)), binder
    )


def _bind_window(binder: Binder, call: syntax.Call, over: syntax.Window) -> Expr:
    if binder.windows is None:
        hint = "use QUALIFY" if binder.clause in ("WHERE", "HAVING") else None
        raise Error(f"a window function is not allowed in {binder.clause}", call.span, hint)
    catalog, span = binder.context.catalog, call.span
    inner = binder.for_clause("a window", allow_aggregates=True)
    arguments = _bind_call_arguments(inner, call)
    has_no_modifiers = not (call.distinct or call.filter or call.order_by)
    name = WINDOW_ALIASES.get(call.name, call.name) if has_no_modifiers else call.name
    if (function := catalog.resolve_window(name, arguments, span)) is not None:
        if not has_no_modifiers:
            raise Error(f'DISTINCT, FILTER and ORDER BY inside "{name}" are not supported', span)
    elif (function := catalog.resolve_aggregate(name, arguments, span)) is None:
        hint = suggest_name(name, catalog.list_function_names())
        raise Error(f'"{name}" is not an aggregate or window function', span, hint)
    elif call.ignore_nulls:
        raise Error(f'"{name}" does not take IGNORE NULLS', span)
    pending = _bind_pending_call(inner, call, function, arguments)
    return binder.windows.add(inner, pending, over, call.ignore_nulls)
