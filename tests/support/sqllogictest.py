"""Read and run files in the format of SQLite's sqllogictest."""

import hashlib
import math
import re
from typing import NamedTuple

import duckdb

import mrql
from tests.support.oracle import to_rows

DIALECT = "postgresql"


class Record(NamedTuple):
    """A query, or a statement if `type_codes` is empty."""

    sql: str
    type_codes: str = ""
    sort_mode: str = "nosort"
    expected: tuple[str, ...] = ()


def read_records(path):
    for block in re.split(r"\n\s*\n", path.read_text()):
        lines = [line for line in block.splitlines() if line and not line.startswith("#")]
        applies = True
        while lines and (words := lines[0].split())[0] in ("skipif", "onlyif"):
            applies &= (words[1] == DIALECT) == (words[0] == "onlyif")
            del lines[0]
        if not (lines and applies):
            continue
        if words[0] == "halt":
            return
        sql, _, results = "\n".join(lines[1:]).partition("\n----")
        # The files expect `/` to truncate integers, and mrql has no indexes or keys.
        sql = sql.replace("/", "//").replace(" PRIMARY KEY", "")
        if words[0] == "query":
            yield Record(sql, *words[1:3], expected=tuple(results.splitlines()[1:]))
        elif words == ["statement", "ok"] and not re.match("CREATE (UNIQUE )?INDEX", sql):
            yield Record(sql)


def find_mismatch(record, oracle):
    """Describe mrql's wrong result or error. Return None if mrql passes or DuckDB also fails."""
    try:
        rows = to_rows(oracle.engine.sql(record.sql).to_arrow())
        if _is_expected_result(record, rows):
            return None
        mismatch = f"got {rows[:5]}, expected {record.expected[:15]}"
    except mrql.Error as error:
        mismatch = error.message
    try:
        return (
            mismatch
            if _is_expected_result(record, oracle.duckdb.execute(record.sql).fetchall())
            else None
        )
    except duckdb.Error:
        return None


def _is_expected_result(record, rows):
    formatted_rows = [
        list(map(_format_value, row, record.type_codes, strict=False)) for row in rows
    ]
    values = [
        value
        for row in (sorted(formatted_rows) if record.sort_mode == "rowsort" else formatted_rows)
        for value in row
    ]
    if record.sort_mode == "valuesort":
        values.sort()
    digest = hashlib.md5("".join(f"{value}\n" for value in values).encode()).hexdigest()
    return record.expected in (tuple(values), (f"{len(values)} values hashing to {digest}",))


def _format_value(value, type_code):
    if value is None:
        return "NULL"
    if type_code == "T" or isinstance(value, str):
        return str(value) or "(empty)"
    return f"{value:.3f}" if type_code == "R" or not math.isfinite(value) else str(int(value))
