"""Edge values for every type, and evaluation of an expression on them in mrql and in DuckDB.

Inputs and results are text, which both engines must parse and format identically.
"""

import math
import random
import re
from functools import cache
from itertools import product

import duckdb

from mrql.common.errors import Error
from mrql.planner import types
from mrql.planner.expressions import Column, Literal
from mrql.planner.settings import Settings
from mrql.runtime.casts import cast_array
from mrql.runtime.columnar import arrays, literals
from mrql.runtime.columnar.batch import Batch
from mrql.runtime.columnar.context import Context
from mrql.runtime.columnar.physical_types import get_storage_type
from mrql.runtime.expressions.evaluator import evaluate
from tests.support.oracle import connect_duckdb

ERROR_MARKER = "<error>"
NAN_SIGN = re.compile(r"-(?=nan)")

_DATES = "1970-01-01|1969-12-31|2000-02-29|2020-01-31|2021-01-03|2024-12-30|2023-02-28|1900-03-01"
_TIMESTAMPS = (
    "1970-01-01 00:00:00|1969-12-31 23:59:59.999999|2000-02-29 12:00:00.5|2020-01-31 01:02:03"
    "|2021-03-14 07:00:00|2021-03-13 07:30:00|2021-11-07 05:30:00|2021-11-06 05:30:00.001"
    "|2024-12-30 23:00:00|2040-07-01 12:00:00|1900-03-01 18:45:00"
)
_FLOATS = "0|-0.0|1|-1|0.5|2.5|-1.5|3.25|100|1e-7|123456.789|1e30|nan|inf|-inf"
_TEXTS = {
    "BOOLEAN": "true|false",
    "FLOAT": _FLOATS,
    "DOUBLE": f"{_FLOATS}|2.675|0.285|1e308|5e-324|9007199254740993",
    "VARCHAR": "|a|abc|Hello, wörld| a b  c |ab,cd,,a|漢字é|12|%_\\|a/b.c",
    "JSON": '{"a":1,"b":[1,2.5,"x"]}|[1,{"a":null}]|"é"|null|7|{}',
    "BLOB": r"|a|\x00\xFF\x5C|abc",
    "DATE": f"{_DATES}|0001-01-01|0044-03-15 (BC)|9999-12-31|infinity|-infinity",
    "TIME": "00:00:00|12:34:56.789|23:59:59.999999|01:00:00",
    "TIMESTAMP": f"{_TIMESTAMPS}|0001-01-01 00:00:01|0044-03-15 (BC) 10:00:00|infinity|-infinity",
    "TIMESTAMPTZ": f"{_TIMESTAMPS.replace('|', '+00|')}+00|infinity",
    "INTERVAL": "0 s|1 day|-1 day|1 month|30 days|-14 months|90 minutes|-1.5 s|24 hours"
    "|1 year 2 months 3 days 04:05:06.000007|1 month -1 day|120 years",
}


@cache
def get_edge_texts(data_type):
    """Return the edge values of `data_type` as text. The last is None, for NULL."""
    if data_type.is_integer:
        limits = types.INTEGER_RANGES[data_type.name]
        numbers = (0, 1, -1, 2, 3, -7, 12, 25, 64, limits[0], limits[-1], limits[-1] // 3)
        return (*dict.fromkeys(str(n) for n in numbers if n in limits), None)
    if data_type.is_decimal:
        nines = "9" * (data_type.precision - data_type.scale) + "." + "9" * data_type.scale
        return ("0", "1", "-1", "2.5", "-1.5", "0.05", "-7.25", nines, f"-{nines}", None)
    if data_type.is_nested:
        return (*_make_nested_texts(data_type), None)
    return (*_TEXTS[data_type.name].split("|"), None) if data_type != types.NULL else (None,)


def _make_nested_texts(data_type):
    def format_item(child, index):
        pool = get_edge_texts(child)
        text = pool[index if index < 0 else index % (len(pool) - 1)]
        if text is None or child.is_nested:
            return text or "NULL"
        return "'" + text.replace("\\", "\\\\") + "'"

    index_tuples = ((), (1,), (3, 1, 2), (1, -1, 1, 0), (-1,), (2, 4, 5, 2, 3))
    if data_type.name == "LIST":
        return [
            "[" + ", ".join(format_item(data_type.item, i) for i in indices) + "]"
            for indices in index_tuples
        ]
    if data_type.name == "MAP":
        key, value = data_type.children
        entries = [
            [f"{format_item(key, k)}={format_item(value, v)}" for k, v in enumerate(p)]
            for p in index_tuples
        ]
        return ["{" + ", ".join(entry) + "}" for entry in entries]
    rows = ((0, 1, 2), (1, 1, 1), (1, -1, 3), (-1, 2, 1))
    return [
        "(" + ", ".join(map(format_item, data_type.children, row, strict=False)) + ")"
        for row in rows
    ]


def sample_rows(pools, limit, seed):
    """Return at most `limit` combinations that use each of the first `limit` values of a pool."""
    if math.prod(map(len, pools)) <= limit:
        return list(product(*pools))
    rng = random.Random(seed)
    columns = [[pool[row % len(pool)] for row in range(limit)] for pool in pools]
    for column in columns:
        rng.shuffle(column)
    return list(zip(*columns, strict=True))


def quote_literal(text):
    return "NULL" if text is None else "'" + text.replace("'", "''") + "'"


class EnginePair:
    """Evaluates expressions on text rows in both engines. A failing row yields ERROR_MARKER."""

    def __init__(self, time_zone="UTC"):
        self.settings = Settings(time_zone=time_zone)
        self.duckdb = connect_duckdb()
        self.duckdb.execute(f"SET TimeZone = '{time_zone}'; PRAGMA disable_optimizer")

    def evaluate_in_duckdb(self, sql, data_types, rows):
        """Return the type and values of `sql`, whose columns c0, c1, … have `data_types`."""
        lists = [
            "[" + ", ".join(map(quote_literal, column)) + "]" for column in zip(*rows, strict=True)
        ]
        columns = [
            f"unnest({lists[i]}::VARCHAR[])::{data_type} AS c{i}"
            for i, data_type in enumerate(data_types)
        ]
        source = f"(SELECT {', '.join(columns) or 1})"
        value_sql = f"coalesce(try(coalesce(({sql})::VARCHAR, '<null>')), '{ERROR_MARKER}')"
        try:
            result_rows = self.duckdb.execute(
                f"SELECT typeof({sql}), {value_sql} FROM {source}"
            ).fetchall()
        except duckdb.Error:
            if len(rows) == 1:
                return None, [ERROR_MARKER]
            # TRY does not catch every error, so evaluate each row separately.
            row_results = [self.evaluate_in_duckdb(sql, data_types, [row]) for row in rows]
            data_type = next((data_type for data_type, _ in row_results if data_type), None)
            return data_type, [values[0] for _, values in row_results]
        data_type = result_rows[0][0].replace('"', "")
        return data_type, [None if value == "<null>" else value for _, value in result_rows]

    def parse_texts(self, texts, data_type):
        text = literals.to_array(texts, types.VARCHAR)
        return cast_array(text, types.VARCHAR, data_type, self.settings)

    def make_literal(self, text, data_type):
        return Literal(
            literals.from_array(self.parse_texts([text], data_type), data_type)[0], data_type
        )

    def make_batch(self, data_types, rows):
        columns = {
            Column(f"c{index}", data_type): self.parse_texts(
                [row[index] for row in rows], data_type
            )
            for index, data_type in enumerate(data_types)
        }
        return Batch(columns, len(rows))

    def evaluate_in_mrql(self, expr, batch):
        """Return the values of `expr` as text, evaluating row by row only if the batch fails."""
        try:
            array = evaluate(expr, batch, Context(self.settings))
        except Error:
            if batch.length == 1:
                return [ERROR_MARKER]
            return [
                value for row in batch.iter_slices(1) for value in self.evaluate_in_mrql(expr, row)
            ]
        array.validate(full=expr.type != types.TIME)  # Arrow has no 24:00:00.
        assert len(array) == batch.length
        assert arrays.decode_dictionary(array).type == get_storage_type(expr.type)
        return arrays.decode_dictionary(
            cast_array(array, expr.type, types.VARCHAR, self.settings)
        ).to_pylist()


def is_same_text(actual, expected, data_type):
    if actual == expected or None in (actual, expected) or ERROR_MARKER in (actual, expected):
        return actual == expected
    if data_type.is_float:
        tolerance = 1e-12 if data_type == types.DOUBLE else 1e-6
        a, b = float(actual), float(expected)
        is_close = math.isclose(a, b, rel_tol=tolerance) and a != 0  # Zeros must match in sign.
        return is_close or (math.isnan(a) and math.isnan(b))
    return NAN_SIGN.sub("", actual) == NAN_SIGN.sub("", expected)
