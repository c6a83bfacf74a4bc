"""Aliases made by the `type` statement, whose values Python evaluates lazily."""

from annotationlib import Format, call_evaluate_function
from typing import Any, TypeAliasType, get_args, get_origin


def evaluate_alias(alias: TypeAliasType) -> Any:
    """Return the value of `alias`, or its source text if it uses a name that is undefined."""
    try:
        return alias.__value__
    except NameError:
        return call_evaluate_function(alias.evaluate_value, Format.STRING)


def get_alias(annotation: Any) -> TypeAliasType | None:
    """Return the alias that `annotation` is or subscripts, if any."""
    origin = get_origin(annotation) or annotation
    return origin if isinstance(origin, TypeAliasType) else None


def expand_alias(annotation: Any) -> Any:
    """Replace the outermost aliases of `annotation` by their values, with type arguments bound."""
    expanded: set[TypeAliasType] = set()
    while (alias := get_alias(annotation)) is not None and alias not in expanded:
        expanded.add(alias)
        arguments = dict(zip(alias.__type_params__, get_args(annotation), strict=False))
        annotation = evaluate_alias(alias)
        if arguments and (parameters := getattr(annotation, "__parameters__", ())):
            annotation = annotation[tuple(arguments.get(p, p) for p in parameters)]
    return annotation
