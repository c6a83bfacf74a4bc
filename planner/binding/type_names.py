"""Resolution of SQL type names."""

from mrql.common.errors import Error, suggest_name
from mrql.grammar import syntax
from mrql.planner import types
from mrql.planner.types import Type

_TYPE_NAMES = {
    types.BOOLEAN: "boolean bool logical",
    types.TINYINT: "tinyint int1",
    types.SMALLINT: "smallint int2 short int16",
    types.INTEGER: "integer int int4 signed int32",
    types.BIGINT: "bigint int8 long int64",
    types.HUGEINT: "hugeint int128",
    types.UTINYINT: "utinyint uint8",
    types.USMALLINT: "usmallint uint16",
    types.UINTEGER: "uinteger uint32",
    types.UBIGINT: "ubigint uint64",
    types.FLOAT: "float float4 real",
    types.DOUBLE: "double float8",
    types.VARCHAR: "varchar text string char character bpchar nvarchar",
    types.JSON: "json",
    types.BLOB: "blob bytea binary varbinary",
    types.DATE: "date",
    types.TIME: "time",
    types.TIMESTAMP: "timestamp datetime timestamp_us",
    types.TIMESTAMPTZ: "timestamptz",
    types.INTERVAL: "interval",
}
_TYPES = {name: data_type for data_type, names in _TYPE_NAMES.items() for name in names.split()}
_FLOAT_BITS = 24
_MICROSECOND_DIGITS = (4, 5, 6)


def resolve_type(type_name: syntax.TypeName) -> Type:
    children = [resolve_type(child) for child in type_name.children]
    match type_name.name, type_name.modifiers:
        case "list", _ if children:
            return types.make_list_type(children[0])
        case "map", _ if len(children) == 2:
            return types.make_map_type(*children)
        case "struct", _ if children:
            if len({name.lower() for name in type_name.field_names}) < len(children):
                raise Error("the fields of a STRUCT need different names", type_name.span)
            return types.make_struct_type(zip(type_name.field_names, children, strict=True))
        case "decimal" | "numeric" | "dec", _:
            return _resolve_decimal(type_name)
        case "float", (bits,):
            return types.FLOAT if bits <= _FLOAT_BITS else types.DOUBLE
        case "timestamp", (digits,) if digits in _MICROSECOND_DIGITS:
            return types.TIMESTAMP
        case name, modifiers if name in _TYPES:
            if modifiers and _TYPES[name] != types.VARCHAR:
                raise Error(f"type {type_name.span.text} is not supported", type_name.span)
            return _TYPES[name]
    hint = suggest_name(type_name.name, map(str.upper, [*_TYPES, "decimal"]))
    raise Error(f"type {type_name.name.upper()} is not supported", type_name.span, hint)


def _resolve_decimal(type_name: syntax.TypeName) -> Type:
    match type_name.modifiers:
        case ():
            return types.make_decimal_type(18, 3)
        case (precision,) if 1 <= precision <= types.MAX_PRECISION:
            return types.make_decimal_type(precision, 0)
        case (precision, scale) if max(scale, 1) <= precision <= types.MAX_PRECISION:
            return types.make_decimal_type(precision, scale)
    raise Error(
        f"a DECIMAL has 1 to {types.MAX_PRECISION} digits, and a scale of no more than that",
        type_name.span,
    )
