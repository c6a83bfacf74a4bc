"""Compare the row order of a result with DuckDB's, allowing any order among ties."""

import json

from tests.support.oracle import assert_same_rows, is_same_value, to_rows


def assert_sort_order(connection, query, rows):
    """Assert that `rows` have the sequence of sort keys that DuckDB computes for `query`.

    Each run of equal keys in DuckDB's result must hold the same rows as that slice of `rows`.
    """
    column_names = connection.sql(query).columns
    keyed_query, key_indices = _add_sort_key_columns(connection, query, column_names)
    keyed_rows = to_rows(connection.sql(keyed_query).to_arrow_table())
    assert len(rows) == len(keyed_rows), f"{query}\n{len(rows)} rows, expected {len(keyed_rows)}"
    keys = [[row[index] for index in key_indices] for row in keyed_rows]
    start = 0
    for stop in range(1, len(rows) + 1):
        if stop == len(rows) or not is_same_value(keys[stop], keys[start]):
            expected = [row[: len(column_names)] for row in keyed_rows[start:stop]]
            context = f"{query}\nrows {start}:{stop} must have the sort key {keys[start]}"
            assert_same_rows(rows[start:stop], expected, context=context)
            start = stop


def _add_sort_key_columns(connection, query, column_names):
    """Return `query` with a column for each top-level ORDER BY key, and those columns' indices."""
    [(serialized,)] = connection.execute("SELECT json_serialize_sql(?)", [query]).fetchall()
    tree = json.loads(serialized)
    (statement,) = tree["statements"]
    node = statement["node"]
    key_indices, column_count = [], len(column_names)
    for modifier in node["modifiers"]:
        for order in modifier["orders"] if modifier["type"] == "ORDER_MODIFIER" else ():
            expression = order["expression"]
            if (index := _find_output_column(expression, column_names)) is None:
                assert "select_list" in node and expression["class"] != "STAR", (
                    f"{query}\ncannot add the sort key to the select list: {expression}"
                )
                node["select_list"].append(expression | {"alias": f"sort_key_{column_count}"})
                index, column_count = column_count, column_count + 1
            key_indices.append(index)
    connection.execute("SELECT json_deserialize_sql(?)", [json.dumps(tree)])
    return connection.fetchall()[0][0], key_indices


def _find_output_column(expression, column_names):
    """Return the index of the output column that a sort key selects by position or name."""
    match expression:
        case {"class": "CONSTANT", "literal": {"kind": "INTEGER", "text": position}}:
            return int(position) - 1
        case {"class": "COLUMN_REF", "column_names": [name]}:
            indices = {column.lower(): index for index, column in enumerate(column_names)}
            return indices.get(name.lower())
    return None
