"""Expansion of `*`, `t.*` and COLUMNS(…)."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from mrql.common.errors import Error, suggest_name
from mrql.grammar import syntax
from mrql.planner import coercion, types
from mrql.planner.binding.context import Binder
from mrql.planner.binding.scope import BoundExpression, ScopeEntry
from mrql.planner.expressions import Column, Lambda, Literal


class StarItem(NamedTuple):
    """One column of a star. A struct's field has no `origin`."""

    name: str
    expression: syntax.Expression
    origin: ScopeEntry | None = None
    groups: tuple[str, ...] = ()  # The capture groups of the pattern that matched `name`.


class ColumnsExpansion:
    """Iteration state for an expression that is bound once per column of its COLUMNS(…)."""

    def __init__(self) -> None:
        self._star: syntax.Star | None = None
        self._items: Sequence[StarItem] = ()
        self._index = 0

    def get_current(self, star: syntax.Star, binder: Binder) -> syntax.Expression:
        if self._star is None:
            self._star, self._items = star, expand_star(star, binder)
        elif star != self._star:
            raise Error("an expression cannot contain two different COLUMNS(…)", star.span)
        return self._items[self._index].expression

    def advance(self) -> bool:
        self._index += 1
        return self._index < len(self._items)

    def get_column_name(self, alias: str | None) -> str | None:
        r"""The current column's name, or `alias` with \0 as that name and \1 as the first group."""
        if not self._items:
            return alias
        item = self._items[self._index]
        if alias is None:
            return item.name
        parts = dict(enumerate((item.name, *item.groups)))
        return re.sub(r"\\(\d)", lambda group: parts.get(int(group[1]), ""), alias)


def expand_star(star: syntax.Star, binder: Binder) -> list[StarItem]:
    items = _list_star_items(star, binder)
    for column in star.exclude:
        excluded = _find_matching_indices(items, column)
        items = [item for index, item in enumerate(items) if index not in excluded]
    for modifier in star.replace:
        target = syntax.Column((modifier.alias or "",), span=modifier.span)
        first, *others = _find_matching_indices(items, target)
        items[first] = items[first]._replace(name=target.parts[0], expression=modifier.expression)
        items = [item for index, item in enumerate(items) if index not in others]
    renamed = {
        index: modifier.alias
        for modifier in star.rename
        if isinstance(modifier.expression, syntax.Column)
        for index in _find_matching_indices(items, modifier.expression)
    }
    items = [c._replace(name=renamed.get(index) or c.name) for index, c in enumerate(items)]
    if star.selector is not None:
        items = _apply_selector(items, star.selector, binder)
    if not items:
        raise Error(f"{star.span.text} leaves no columns", star.span)
    return items


def _list_star_items(star: syntax.Star, binder: Binder) -> list[StarItem]:
    span, qualifier = star.span, star.qualifier
    if not qualifier and not binder.scope.entries:
        raise Error("* needs a FROM clause", span)
    if len(qualifier) < 2 and (entries := binder.scope.get_visible(*qualifier)):
        return [
            StarItem(entry.name, BoundExpression(entry.column, span=span), entry)
            for entry in entries
        ]
    struct = syntax.Column(qualifier, span=span)
    data_type = binder.bind(struct).type
    if data_type.name != "STRUCT":
        raise Error(f'"{".".join(qualifier)}" is neither a table nor a struct', span)
    return [StarItem(f, syntax.Column((*qualifier, f), span=span)) for f in data_type.field_names]


def _find_matching_indices(items: Sequence[StarItem], column: syntax.Column) -> list[int]:
    *qualifier, name = map(str.lower, column.parts)
    indices = [
        index
        for index, item in enumerate(items)
        if item.name.lower() == name
        and (not qualifier or item.origin is None or item.origin.table in (qualifier[-1], None))
    ]
    if not indices:
        hint = suggest_name(name, (item.name for item in items))
        raise Error(f'unknown column "{".".join(column.parts)}"', column.span, hint)
    return indices


def _apply_selector(
    items: list[StarItem], selector: syntax.Expression, binder: Binder
) -> list[StarItem]:
    context, span = binder.context, selector.span
    names = Literal(tuple(item.name for item in items), types.make_list_type(types.VARCHAR))
    if isinstance(selector, syntax.Lambda):
        name = Column("name", types.VARCHAR)
        variables = {selector.parameters[0].lower(): name}
        lambda_binder = binder.without_scope("COLUMNS").with_variables(variables)
        predicate = Lambda(lambda_binder.bind_condition(selector.body), (name,))
        selected_names = context.catalog.evaluate_constant(
            context.call_builtin("list_filter", names, predicate, span=span)
        ).value
        return [item for item in items if item.name in selected_names]
    constant = binder.bind_constant(selector, "COLUMNS")
    if constant.type == types.VARCHAR and constant.value is not None:
        return _filter_by_pattern(items, constant.value, selector)
    if not coercion.can_cast_implicitly(constant.type, names.type) or None in (
        constant.value or [None]
    ):
        raise Error("COLUMNS takes *, a regular expression, a list of names or a lambda", span)
    indices = {
        i
        for n in constant.value
        for i in _find_matching_indices(items, syntax.Column((n,), span=span))
    }
    return [items[index] for index in sorted(indices)]


def _filter_by_pattern(
    items: list[StarItem], pattern: str, selector: syntax.Expression
) -> list[StarItem]:
    try:
        search = re.compile(pattern, re.ASCII).search
    except re.error as error:
        raise Error(f"invalid regular expression: {error}", selector.span) from None
    return [c._replace(groups=match.groups("")) for c in items if (match := search(c.name))]
