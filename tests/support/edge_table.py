"""A table with a column of edge values for each type, for aggregates and windows."""

import random

POOLS = {
    "BOOLEAN": ["true", "false"],
    "TINYINT": ["-128", "127", "0", "5"],
    "INTEGER": ["-2147483648", "2147483647", "0", "1", "2", "-7"],
    "BIGINT": ["-1125899906842624", "1125899906842625", "0", "3", "4"],
    "UBIGINT": ["18446744073709551615", "9223372036854775808", "0", "6"],
    "HUGEINT": ["-18446744073709551616", "18446744073709551615", "-1", "9223372036854775808"],
    "FLOAT": ["1.5", "-0.25", "0", "1024"],
    "DOUBLE": ["nan", "inf", "-inf", "-0.0", "0", "1.5", "1.5", "-2.25", "7", "7"],
    "DECIMAL(9,2)": ["0.01", "0.02", "-0.35", "9999999.99", "-4"],
    "DECIMAL(30,4)": ["0.0001", "-12345678.5", "3", "77.25"],
    "VARCHAR": ["", "a", "B", "é", "a long text past a prefix", "a long text past any prefix"],
    "BLOB": ["", "\\x00", "\\xFF", "ab"],
    "DATE": ["1969-12-31", "2024-02-29", "2024-03-01", "2024-03-03"],
    "TIME": ["00:00:00", "23:59:59.999999", "12:00:01"],
    "TIMESTAMP": ["1969-12-31 23:59:59.5", "2024-02-29 10:00:00", "2024-03-01 00:00:00.000004"],
    "TIMESTAMPTZ": ["2000-01-01 00:00:00+02", "2024-02-29 10:00:00+00"],
    "INTERVAL": ["1 month", "29 days", "-3 hours", "2 days 00:00:00.5"],
    "INTEGER[]": ["[]", "[1]", "[1, 2]", "[NULL]", "[2, NULL]"],
    "STRUCT(n INTEGER, s VARCHAR)": ["{n: 1, s: a}", "{n: 1, s: NULL}", "{n: NULL, s: b}"],
}
COLUMN_SUFFIXES = [
    "bool", "tiny", "int", "big", "ubig", "huge", "float", "double", "decimal", "wide", "text",
    "blob", "date", "time", "timestamp", "timestamptz", "interval", "list", "struct",
]  # fmt: skip
EDGE_COLUMNS = [f"c_{name}" for name in COLUMN_SUFFIXES]


def get_edge_columns(suffixes):
    return [f"c_{name}" for name in suffixes.split()]


def create_edge_table(oracle, row_count, get_group):
    """Create `edges`, with EDGE_COLUMNS after these columns.

    `id` is unique, `g` is `get_group(id)`, `k` has ties and NULLs, and `x` and `y` are finite.
    """
    rng = random.Random(row_count)

    def choose_literal(values, is_null=False):
        return "NULL" if is_null or rng.random() < 0.2 else f"'{rng.choice(values)}'"

    tuples = []
    for row_index in range(row_count):
        group = get_group(row_index)
        base_values = [
            row_index,
            group,
            choose_literal(range(12)),
            choose_literal(range(-40, 40)),
            choose_literal(range(9)),
        ]
        edge_values = [choose_literal(values, is_null=group == 0) for values in POOLS.values()]
        tuples.append(f"({', '.join(map(str, base_values + edge_values))})")
    definitions = ", ".join(
        f"{name} {data_type}" for name, data_type in zip(EDGE_COLUMNS, POOLS, strict=True)
    )
    oracle.execute(
        f"CREATE TABLE edges (id BIGINT, g INTEGER, k INTEGER, x DOUBLE, y DOUBLE, {definitions});"
        f"INSERT INTO edges VALUES {', '.join(tuples)}"
    )
