"""Building structs, and reading their fields."""

from collections.abc import Sequence

import pyarrow.compute as pc

from mrql.common.errors import Error, suggest_name
from mrql.planner.coercion import cast, is_unnamed_struct
from mrql.planner.expressions import Call, Case, Expr, IsNull, Literal
from mrql.planner.types import BIGINT, NULL, VARCHAR, Type, make_list_type, make_struct_type
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.expressions.call_context import Invocation
from mrql.runtime.expressions.constants import evaluate_constant_argument
from mrql.runtime.expressions.registry import macro, make_call, scalar
from mrql.runtime.expressions.signatures import ANY, ANY_STRUCT


def make_struct(names: Sequence[str], values: Sequence[Expr]) -> Expr:
    """`{name: value, …}`"""
    named = [name.lower() for name in names if name]
    if len(set(named)) < len(named):
        raise Error("the fields of a struct must have different names")
    data_type = make_struct_type(zip(names, (value.type for value in values), strict=True))
    return Call(
        tuple(cast(value, value.type) for value in values), "struct_pack", data_type, strict=False
    )


def _infer_unnamed_struct_type(arguments: Sequence[Expr]) -> Type:
    return make_struct_type(("", argument.type) for argument in arguments)


@scalar("struct_pack row", [ANY], rest=ANY, returns=_infer_unnamed_struct_type, strict=False)
def struct_pack(call: Invocation, *fields: Array) -> Array:
    """A struct: `{name: value, …}`, `struct_pack(name := value, …)`, or `(a, b)` without names."""
    return arrays.from_fields(fields, call.type.field_names)


def _get_field_index(data_type: Type, key: str | int | None) -> int:
    if isinstance(key, int):
        if not 1 <= key <= len(data_type.children):
            raise Error(f"{data_type} has no field number {key}")
        return key - 1
    names = [name.lower() for name in data_type.field_names]
    if not key or key.lower() not in names:
        raise Error(
            f'{data_type} has no field "{key}"', hint=suggest_name(key or "", data_type.field_names)
        )
    return names.index(key.lower())


def _infer_field_type(arguments: Sequence[Expr]) -> Type:
    struct, key = arguments
    if struct.type == NULL:
        return NULL
    return struct.type.children[
        _get_field_index(struct.type, evaluate_constant_argument(key, "a field's name"))
    ]


@scalar(
    "struct_extract array_extract",
    [ANY_STRUCT, VARCHAR],
    [ANY_STRUCT, BIGINT],
    returns=_infer_field_type,
    constant_args=[1],
    accepts_dictionary=True,
)
@scalar(
    "struct_extract_at",
    [ANY_STRUCT, BIGINT],
    returns=_infer_field_type,
    constant_args=[1],
    accepts_dictionary=True,
)
def struct_extract(call: Invocation, struct: Array, key: str | int) -> Array:
    """A field, by name or by position from 1: `struct.name`, `struct['name']`."""
    return pc.struct_field(struct, [_get_field_index(call.argument_types[0], key)])


def _extract_fields(struct: Expr) -> list[tuple[str, Expr]]:
    return [
        (name, make_call("struct_extract_at", struct, Literal(position, BIGINT)))
        for position, name in enumerate(struct.type.field_names, 1)
    ]


@macro("struct_concat struct_insert", [ANY_STRUCT], rest=ANY_STRUCT, returns=ANY_STRUCT)
def struct_concat(*structs: Expr) -> Expr:
    """One struct with the fields of all; also `struct_insert(struct, name := value, …)`."""
    if (
        NULL in (data_types := [struct.type for struct in structs])
        or len(set(map(is_unnamed_struct, data_types))) > 1
    ):
        raise Error("only structs that all have names, or all have none, can be joined")
    return make_struct(
        *zip(*(field for struct in structs for field in _extract_fields(struct)), strict=True)
    )


@macro("struct_update", [ANY_STRUCT, ANY_STRUCT], returns=ANY_STRUCT)
def struct_update(struct: Expr, changes: Expr) -> Expr:
    """`struct_update(struct, name := value, …)`: the struct with those fields set or added."""
    if not all(any(operand.type.field_names) for operand in (struct, changes)):
        raise Error("struct_update takes a struct with named fields, and name := value")
    fields = {
        name.lower(): (name, value)
        for name, value in _extract_fields(struct) + _extract_fields(changes)
    }
    return make_struct(*zip(*fields.values(), strict=True))


@macro("struct_keys", [ANY_STRUCT], returns=make_list_type(VARCHAR))
def struct_keys(struct: Expr) -> Expr:
    """The names of the fields."""
    data_type = make_list_type(VARCHAR)
    return Case(
        (IsNull(struct), Literal(None, data_type), Literal(struct.type.field_names, data_type))
    )
