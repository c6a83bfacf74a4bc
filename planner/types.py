"""SQL types, under DuckDB's names."""

from collections.abc import Iterable
from typing import NamedTuple

from mrql.common.records import record

MAX_PRECISION = 38
MAX_INT64_PRECISION = 18  # The maximum number of digits that always fits in an int64.


@record(slots=True)
class Type:
    """`children` are a list's item, a map's key and value, or a struct's fields."""

    name: str
    precision: int = 0
    scale: int = 0
    children: tuple[Type, ...] = ()
    field_names: tuple[str, ...] = ()

    @property
    def is_integer(self) -> bool:
        return self.name in INTEGER_RANGES

    @property
    def is_float(self) -> bool:
        return self.name in ("FLOAT", "DOUBLE")

    @property
    def is_decimal(self) -> bool:
        return self.name == "DECIMAL"

    @property
    def is_numeric(self) -> bool:
        return self.is_integer or self.is_float or self.is_decimal

    @property
    def is_text(self) -> bool:
        return self.name in ("VARCHAR", "JSON")

    @property
    def is_nested(self) -> bool:
        return self.name in ("LIST", "STRUCT", "MAP")

    @property
    def item(self) -> Type:
        return self.children[0]

    @property
    def fields(self) -> tuple[Field, ...]:
        return tuple(map(Field, self.field_names, self.children, strict=False))

    def __str__(self) -> str:
        match self.name:
            case "DECIMAL":
                return f"DECIMAL({self.precision},{self.scale})"
            case "LIST":
                return f"{self.item}[]"
            case "MAP":
                return f"MAP({self.children[0]}, {self.children[1]})"
            case "STRUCT" if self.children and not any(self.field_names):
                return f"TUPLE({', '.join(map(str, self.children))})"
            case "STRUCT":
                return (
                    f"STRUCT({', '.join(f'{name} {data_type}' for name, data_type in self.fields)})"
                )
            case "TIMESTAMPTZ":
                return "TIMESTAMP WITH TIME ZONE"
            case name:
                return name


class Field(NamedTuple):
    name: str
    type: Type


NULL = Type("NULL")
BOOLEAN = Type("BOOLEAN")
TINYINT = Type("TINYINT")
SMALLINT = Type("SMALLINT")
INTEGER = Type("INTEGER")
BIGINT = Type("BIGINT")
HUGEINT = Type("HUGEINT")
UTINYINT = Type("UTINYINT")
USMALLINT = Type("USMALLINT")
UINTEGER = Type("UINTEGER")
UBIGINT = Type("UBIGINT")
FLOAT = Type("FLOAT")
DOUBLE = Type("DOUBLE")
VARCHAR = Type("VARCHAR")
JSON = Type("JSON")
BLOB = Type("BLOB")
DATE = Type("DATE")
TIME = Type("TIME")
TIMESTAMP = Type("TIMESTAMP")
TIMESTAMPTZ = Type("TIMESTAMPTZ")
INTERVAL = Type("INTERVAL")

INTEGER_RANGES = {
    "TINYINT": range(-(2**7), 2**7),
    "UTINYINT": range(2**8),
    "SMALLINT": range(-(2**15), 2**15),
    "USMALLINT": range(2**16),
    "INTEGER": range(-(2**31), 2**31),
    "UINTEGER": range(2**32),
    "BIGINT": range(-(2**63), 2**63),
    "UBIGINT": range(2**64),
    "HUGEINT": range(1 - 10**MAX_PRECISION, 10**MAX_PRECISION),
}


def make_decimal_type(precision: int, scale: int) -> Type:
    return Type("DECIMAL", precision, scale)


def make_list_type(item: Type) -> Type:
    return Type("LIST", children=(item,))


def make_map_type(key: Type, value: Type) -> Type:
    return Type("MAP", children=(key, value))


def make_struct_type(fields: Iterable[tuple[str, Type]]) -> Type:
    pairs = list(fields)
    names = tuple(name for name, _ in pairs)
    return Type("STRUCT", children=tuple(data_type for _, data_type in pairs), field_names=names)


def deduplicate_names(names: Iterable[str]) -> list[str]:
    """Make `names` unique, ignoring case: a second `a` becomes `a_1`."""
    suffixes: dict[str, int] = {}
    unique_names = []
    for name in names:
        candidate, key = name, name.lower()
        while candidate.lower() in suffixes:
            suffixes[key] += 1
            candidate = f"{name}_{suffixes[key]}"
        suffixes[candidate.lower()] = 0
        unique_names.append(candidate)
    return unique_names
