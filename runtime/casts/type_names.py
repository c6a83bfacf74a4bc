"""Parse and format SQL type names, for options and for type metadata in output files."""

from mrql.planner.types import Type

TYPES_KEY = b"mrql.types"  # Parquet footer key for SQL types with no Parquet equivalent.


def parse_sql_type(text: str) -> Type:
    from mrql.grammar.parser import parse_type  # Workers never need the parser.
    from mrql.planner.binding.type_names import resolve_type

    return resolve_type(parse_type(text))


def format_sql_type(data_type: Type) -> str:
    """Format `data_type` so that `parse_sql_type` accepts it, with any struct field names."""
    children = [format_sql_type(child) for child in data_type.children]
    match data_type.name:
        case "LIST":
            return f"{children[0]}[]"
        case "MAP":
            return f"MAP({', '.join(children)})"
        case "STRUCT":
            names = [name.replace('"', '""') or "_" for name in data_type.field_names]
            return "STRUCT({})".format(
                ", ".join(map('"{}" {}'.format, names, children, strict=True))
            )
    return "INTEGER" if data_type.name == "NULL" else str(data_type)
