"""Semantic actions for the grammar's `-> name` aliases. Each gets the symbol values and `span`."""

from collections.abc import Callable
from typing import Any

from mrql.grammar import syntax
from mrql.grammar.actions import calls, operators, primitives, queries, sources, statements, values

_MODULES = (syntax, primitives, values, operators, calls, sources, queries, statements)
_ACTIONS: dict[str, Callable[..., Any]] = {
    name: value for module in _MODULES for name, value in vars(module).items()
}


def get_action(name: str) -> Callable[..., Any]:
    """Return the function `name`, or else the node class: `pipe_where` resolves to `PipeWhere`."""
    return _ACTIONS.get(name) or _ACTIONS[name.title().replace("_", "")]
