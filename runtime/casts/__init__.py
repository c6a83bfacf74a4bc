"""CAST and TRY_CAST between all the types."""

from mrql.runtime.casts.convert import bind_cast, cast_array, format_value

__all__ = ["bind_cast", "cast_array", "format_value"]
