"""Compare an expression with DuckDB on every combination of edge values."""

import itertools
import random
import re

_PLACEHOLDER = re.compile(r"@(\w+)")


def make_text_literals(*values):
    literals = ("'" + value.replace("'", "''") + "'" for value in values)
    return [*literals, "NULL::VARCHAR"]


def make_typed_literals(data_type, *values):
    return [f"({value})::{data_type}" for value in (*values, "NULL")]


def check_edge_values(oracle, expression, pools, ignored_names=None):
    """Substitute `pools[name]` for each `@name`: all values as columns, then some as constants."""
    names = list(dict.fromkeys(_PLACEHOLDER.findall(expression)))
    for name in names:
        rows = ", ".join(f"({index}, {value})" for index, value in enumerate(pools[name]))
        oracle.execute(
            f"CREATE TABLE IF NOT EXISTS {name} AS FROM (VALUES {rows}) t({name}_id, {name}_value)"
        )

    def check_with_constants(constants):
        column_names = [name for name in names if name not in constants]
        text = _PLACEHOLDER.sub(
            lambda match: constants.get(match[1], f"{match[1]}_value"), expression
        )
        ids = ", ".join(f"{name}_id" for name in column_names)
        query = f"SELECT {ids}, {text} FROM {', '.join(column_names)}"
        oracle.check(query, ignored_names=ignored_names)

    check_with_constants({})
    combinations = list(itertools.product(*(pools[name] for name in names[1:])))
    for combination in (
        random.Random(expression).sample(combinations, min(len(combinations), 3))
        if names[1:]
        else ()
    ):
        check_with_constants(dict(zip(names[1:], combination, strict=True)))
