"""Per-function inputs and exceptions that test_every_function cannot derive from signatures."""

import re
from itertools import product

from mrql.planner.types import (
    BIGINT,
    BOOLEAN,
    DATE,
    DOUBLE,
    HUGEINT,
    INTEGER,
    INTERVAL,
    JSON,
    TIMESTAMPTZ,
    VARCHAR,
    make_list_type,
    make_struct_type,
)
from tests.support.signature_values import ERROR_MARKER

_UNITS = [
    *("millennium", "century", "decade", "year", "quarter", "month", "week", "day"),
    *("hour", "minute", "second", "ms", "us"),
]
_PARTS = [*_UNITS, "dow", "isodow", "doy", "isoyear", "yearweek", "epoch", "julian"]
_ZONES = ["UTC", "America/New_York", "asia/kolkata", "Australia/Lord_Howe"]
_SMALL_INTEGERS = ["0", "1", "2", "3", "-1", "-2", "7", None]
_FORMATS = [
    "%Y-%m-%d %H:%M:%S.%f|%a %A %b %B %j %U %W %V %G %u %w %y %I %p %g %n %z %Z %%",
    "%-d/%-m/%-y %-H:%-M:%-S %-I %-j %c %x %X é",
]
_PATTERNS = ["a", "(a)(b)?", r"(\w+),(\w*)", "^$", "[é字]"]
_PATHS = ["$.a", "$.b[1]", "$[1].a", "/b/0", "$"]
_SEPARATORS = ["system", "both_slash", "forward_slash", "backslash"]
_ORDERS, _NULL_ORDERS = ["ASC", "desc"], ["NULLS FIRST", "nulls last"]
_DATE_FIELDS = [["2024", "1900", "-44"], ["1", "2", "3", "13"], ["1", "14", "29", "0", None]]
_TIME_FIELDS = [["0", "2", "23", "25"], ["0", "59", "-1"], ["0", "1.5", "59.999999", None]]
_ADJACENT_TIMESTAMPS = ["2021-03-12", "2021-03-16 01:00:00", None]
_COSINES = ("list_cosine_similarity", "list_cosine_distance")
_JSON_INSPECTORS = ("json_array_length", "json_keys", "json_type")


def map_keys_to(keys, value):
    return dict.fromkeys(keys, value)


class Constants(list):
    """Values for an argument that must be a constant."""


# By name, then by position or by (position, type name): the values to use instead of edge values.
ARGUMENT_VALUES = {
    "date_part": {(0, "VARCHAR"): Constants(_PARTS), (0, "LIST"): Constants(["[hour, epoch]"])},
    "date_trunc": {0: Constants(_PARTS[:-1])},
    "date_diff": {0: Constants([*_UNITS, "dow", "isoyear", "epoch"])},
    "date_sub": {0: Constants(_UNITS)},
    "time_bucket": {
        0: Constants(["15 minutes", "1 day", "7 days", "3 months"]),
        (2, "VARCHAR"): Constants(_ZONES[1:3]),
    },
    "timezone": {(0, "VARCHAR"): [*_ZONES, None]},
    "strftime": {(0, "VARCHAR"): Constants(_FORMATS), (1, "VARCHAR"): Constants(_FORMATS)},
    **{
        name: {
            0: ["10/Oct/2000:13:55:36 -0700", "2024-02-29", "2023-02-29", "1/jan/2020:0:0:0 +01"],
            (1, "VARCHAR"): Constants(["%d/%b/%Y:%H:%M:%S %z", "%Y-%m-%d"]),
            (1, "LIST"): Constants(["['%Y-%d-%m', '%Y-%m-%d']"]),
        }
        for name in ("strptime", "try_strptime")
    },
    "make_date": {(i, "BIGINT"): pool for i, pool in enumerate(_DATE_FIELDS)},
    "make_time": dict(enumerate(_TIME_FIELDS)),
    "make_timestamp": dict(enumerate(_DATE_FIELDS + _TIME_FIELDS)),
    "make_timestamptz": {
        **dict(enumerate([["2021", "1950"], ["3", "11"], ["7", "14", None], ["1", "2", "12"]])),
        4: ["0", "30"],
        5: ["0", "1.5"],
        6: _ZONES,
    },
    **map_keys_to(("round", "round_even", "trunc"), {1: Constants(["1", "2", "-1", "40", "-40"])}),
    **map_keys_to(("repeat", "lpad", "rpad", "list_resize"), {1: _SMALL_INTEGERS}),
    **map_keys_to(
        ("range", "generate_series"),
        {
            **map_keys_to(product(range(3), ["BIGINT"]), _SMALL_INTEGERS),
            **map_keys_to(product(range(2), ["TIMESTAMP", "TIMESTAMPTZ"]), _ADJACENT_TIMESTAMPS),
            (2, "INTERVAL"): ["1 day", "-1 day", "1 month", "20 hours", None],
        },
    ),
    **map_keys_to(
        ("list_distance", "list_dot_product", "list_negative_dot_product", *_COSINES),
        map_keys_to((0, 1), ["[1, 2]", "[-0.5, 4]", "[3, 4]", "[1]", None]),
    ),
    "bar": {3: ["1", "10", "80", None]},
    "to_base": {1: ["2", "10", "36", "1", None], 2: _SMALL_INTEGERS},
    "format": {0: Constants(["{}", "a{}b{}"])},
    "printf": {0: Constants(["%s", "a%%"])},
    "array_length": {1: Constants(["1"])},
    "overlay": {2: _SMALL_INTEGERS, 3: _SMALL_INTEGERS},
    "left": {1: _SMALL_INTEGERS},
    "struct_extract": {(1, "VARCHAR"): Constants(["a", "B"]), (1, "BIGINT"): Constants(["1"])},
    "struct_extract_at": {1: Constants(["1", "2"])},
    "list_aggregate": {1: Constants(["min", "count"])},
    "array_to_string": {1: Constants([",", ""])},
    "list_zip": {(i, "BOOLEAN"): Constants(["true", "false"]) for i in (2, 3)},
    "list_sort": {1: Constants(_ORDERS), 2: Constants(_NULL_ORDERS)},
    "list_grade_up": {1: Constants(_ORDERS), 2: Constants(_NULL_ORDERS)},
    "list_reverse_sort": {1: Constants(_NULL_ORDERS)},
    **map_keys_to(("like", "ilike"), {1: ["%", "a%", "_b_", "%É", "#%%", None], 2: ["#"]}),
    "glob": {1: ["*", "a*", "?b?", "[a-c]*", None]},
    **map_keys_to(
        ("regexp_matches", "regexp_full_match", "string_split_regex"),
        {1: [*_PATTERNS, None], 2: Constants(["i"])},
    ),
    **map_keys_to(
        ("regexp_extract", "regexp_extract_all"),
        {
            1: Constants(_PATTERNS[1:3]),
            (2, "INTEGER"): Constants(["0", "2"]),
            (2, "LIST"): Constants(["[x, y]"]),
            (2, "VARCHAR"): Constants(["i"]),
            3: Constants(["i"]),
        },
    ),
    "regexp_replace": {1: _PATTERNS, 2: ["", "x", r"<\0>", None], 3: Constants(["g", "i"])},
    **map_keys_to(("parse_dirname", "parse_dirpath", "parse_path"), {1: _SEPARATORS}),
    "parse_filename": {(1, "VARCHAR"): _SEPARATORS, 2: _SEPARATORS},
    **map_keys_to(
        ("json_extract", "json_extract_string", "json_value", "json_exists", *_JSON_INSPECTORS),
        {
            (1, "VARCHAR"): _PATHS,
            (1, "LIST"): Constants(["['$.a', '$.b']"]),
            (1, "BIGINT"): _SMALL_INTEGERS,
        },
    ),
    **map_keys_to(("from_json", "from_json_strict"), {1: Constants(['{"a":"INTEGER"}'])}),
}

# The types to substitute for ANY, T and STRUCT where the defaults are invalid.
GENERIC_TYPES = {
    "date": [DATE, TIMESTAMPTZ],
    "fdiv": [DOUBLE],
    "list_bool_and": [BOOLEAN],
    "list_bool_or": [BOOLEAN],
    "date_add": [INTEGER],
    "json_object": [VARCHAR],
    "map_from_entries": [make_struct_type([("key", BIGINT), ("value", VARCHAR)])],
}

# DuckDB's syntax for a call, by (name, argument count), where that is not name(arguments).
DUCKDB_TEMPLATES = {
    ("date", 1): "date({})",
    ("like", 2): "{} LIKE {}",
    ("like", 3): "{} LIKE {} ESCAPE {}",
    ("ilike", 2): "{} ILIKE {}",
    ("ilike", 3): "{} ILIKE {} ESCAPE {}",
    ("glob", 2): "{} GLOB {}",
    ("coalesce", 2): "coalesce({}, {})",
    ("coalesce", 3): "coalesce({}, {}, {})",
    ("ifnull", 2): "ifnull({}, {})",
    ("try", 1): "try({})",
    ("struct_pack", 3): "row({}, {}, {})",
}

# Functions that DuckDB lacks, that are volatile, or that take a lambda or named arguments.
# Each must be called by another test in tests/runtime.
TESTED_ELSEWHERE = {
    *("now", "current_date", "localtimestamp", "localtime", "ago", "random", "error", "hash"),
    *("list_transform", "list_filter", "list_reduce", "struct_update", "uuid", "json_each"),
    *("tokenize", "ngrams", "neighbors", "url_host", "list_sum"),
}
# The types of the arguments, where one depends on another.
ARGUMENT_TYPES = {
    "list_aggregate": [(make_list_type(INTEGER), VARCHAR)],
    "struct_concat": [
        (make_struct_type([("a", INTEGER), ("b", DATE)]), make_struct_type([("c", VARCHAR)]))
    ],
}
# Deliberate differences: maps (function, DuckDB's result type) to mrql's result type.
RESULT_TYPES = {("list_sum", "HUGEINT"): "BIGINT"}
# Functions that return a list in unspecified order.
UNORDERED_RESULTS = {"list_distinct", "list_intersect"}


def _has_infinity(row):
    return any(value and value.endswith("infinity") for value in row)


# Rows on which DuckDB raises an error and mrql returns a well-defined result.
DUCKDB_ONLY_ERRORS = {
    "*": lambda data_types, row: "0 s" in row,
    "/": lambda data_types, row: "0 s" in row,
    "timezone": lambda data_types, row: DATE in data_types and _has_infinity(row),
    "round_even": lambda data_types, row: len(row) == 1,
    "struct_extract": lambda data_types, row: data_types[1] == BIGINT,
    # DuckDB rejects positions that exceed 32 bits.
    **map_keys_to(
        ("substring", "left", "array_extract", "array_slice"),
        lambda data_types, row: (
            data_types[0] == VARCHAR and any(len(n or "") > 10 for n in row[1:])
        ),
    ),
}

# Rows on which DuckDB's result is wrong, selected by argument types and values.
DUCKDB_BUGS = {
    # It treats an infinite TIMESTAMPTZ as a date in the year 294247.
    "age": lambda data_types, row: data_types[0] == TIMESTAMPTZ and _has_infinity(row),
    # With the format first, it ignores the time zone.
    "strftime": lambda data_types, row: data_types[1] == TIMESTAMPTZ,
    # For an empty list it returns false or NULL depending on the list's index in its vector.
    "list_contains": lambda data_types, row: row == ("[]", None),
    "map_contains_value": lambda data_types, row: row == ("{}", None),
    # It checks for a step of zero only where the slice has items.
    "array_slice": lambda data_types, row: row[3:] == ("0",),
    # Its subscript operator indexes JSON, but its array_extract treats JSON as text.
    "array_extract": lambda data_types, row: data_types[0] == JSON,
    # It scales intervals in floats of more than 64 bits.
    "*": lambda data_types, row: INTERVAL in data_types and "123456.789" in row,
    # It returns a date that it cannot parse.
    "make_date": lambda data_types, row: row == ("-2147483648",),
    # Its epoch computation loses precision.
    "date_part": lambda data_types, row: data_types[0].is_nested and "59.999999+" in (row[1] or ""),
}


def apply_range_limits(value, data_type):
    """Return `value`, or ERROR_MARKER if it exceeds mrql's narrower HUGEINT or INTERVAL range."""
    if data_type == HUGEINT and value and len(value.lstrip("-")) > 38:
        return ERROR_MARKER
    hours = re.search(r"(\d+):\d\d:", value or "") if data_type == INTERVAL else None
    return ERROR_MARKER if hours and int(hours[1]) > 2_562_047 else value
