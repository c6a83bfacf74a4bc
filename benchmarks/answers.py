"""Compares two engines' answers, ignoring differences in column types."""

from pathlib import Path

import duckdb
import pyarrow as pa

TOLERANCE = 1e-6


def is_same_answer(actual: Path, expected: Path, ordered: bool) -> bool:
    tables = [pa.ipc.open_stream(pa.memory_map(str(p))).read_all() for p in (actual, expected)]
    if tables[0].shape != tables[1].shape or not tables[0].num_rows:
        return tables[0].num_rows == tables[1].num_rows == 0
    names = [f"c{index}" for index in range(tables[0].num_columns)]
    column_types = list(zip(names, *(table.schema.types for table in tables), strict=True))
    inexact = [name for name, *types in column_types if any(map(pa.types.is_floating, types))]
    exact = [name for name in names if name not in inexact]
    # Sort inexact columns as FLOAT, so that rounding errors do not affect the order.
    order = ", ".join([*exact, *(f"{name}::FLOAT" for name in inexact)])
    queries, checksums = [], set()
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        connection.execute("SET enable_progress_bar = false")
        for alias, table in zip("ab", tables, strict=True):
            connection.register(alias, table.rename_columns(names))
            columns = map(_normalize_column, names, table.schema.types, strict=True)
            query = f"SELECT {', '.join(columns)} FROM {alias}"
            queries.append(query if ordered else f"FROM ({query}) ORDER BY {order}")
            # Equal sums of row hashes confirm most large answers without a sort.
            values = ", ".join(f"{name}::FLOAT" if name in inexact else name for name in names)
            checksums.update(
                connection.sql(f"SELECT sum(hash({values})) FROM ({query})").fetchall()
            )
        if len(checksums) == 1 and not ordered:
            return True
        conditions = [f"a.{name} IS NOT DISTINCT FROM b.{name}" for name in exact]
        conditions += [
            f"(a.{name} IS NOT DISTINCT FROM b.{name} OR "
            f"abs(a.{name} - b.{name}) <= {TOLERANCE} * (1 + abs(b.{name}))) IS TRUE"
            for name in inexact
        ]
        join = f"({queries[0]}) AS a POSITIONAL JOIN ({queries[1]}) AS b"
        try:
            cursor = connection.execute(f"SELECT bool_and({' AND '.join(conditions)}) FROM {join}")
        except duckdb.BinderException, duckdb.ConversionException:  # Incomparable types.
            return False
        return cursor.fetchall() == [(True,)]


def _normalize_column(name: str, arrow_type: pa.DataType) -> str:
    """Return SQL for column `name` that sorts the entries of a map or a key-value list."""
    if pa.types.is_map(arrow_type):
        return f"list_sort(map_entries({name})) AS {name}"
    is_entry_list = getattr(getattr(arrow_type, "value_type", None), "names", None) == [
        "key",
        "value",
    ]
    return f"list_sort({name}) AS {name}" if is_entry_list else name
