"""Keywords that restrict identifiers: DuckDB's lists, minus those that only DuckDB needs."""

RESERVED = frozenset(
    """
    ALL ANALYSE ANALYZE AND ANY ARRAY AS ASC ASYMMETRIC BOTH CASE CAST CHECK COLLATE CONSTRAINT
    CREATE DEFAULT DESC DESCRIBE DISTINCT ELSE END EXCEPT FALSE FETCH FOR FOREIGN FROM GROUP HAVING
    IN INTERSECT INTO LAMBDA LATERAL LEADING LIMIT NOT NULL OFFSET ON ONLY OR ORDER PIVOT PRIMARY
    QUALIFY REFERENCES RETURNING SELECT SHOW SOME SUMMARIZE SYMMETRIC TABLE THEN TO TRAILING TRUE
    UNION UNIQUE UNPIVOT USING WHEN WHERE WINDOW WITH
    """.split()  # noqa: SIM905
)

# Valid as function names but not as table or column names: `left(s, 1)`, `FROM a LEFT JOIN b`.
FUNCTION_ONLY = frozenset(
    """
    ANTI ASOF AT BY CROSS FULL GLOB ILIKE INNER IS ISNULL JOIN LEFT LIKE NATURAL NOTNULL OUTER
    POSITIONAL RIGHT SEMI SIMILAR TABLESAMPLE
    """.split()  # noqa: SIM905
)

_PLURALS = {"century": "centuries", "millennium": "millennia"} | {
    unit: f"{unit}s"
    for unit in """
    decade year quarter month week day hour minute second millisecond microsecond
    """.split()  # noqa: SIM905
}

# Maps the singular and plural of each unit, as in `INTERVAL 2 DAYS`, to its plural.
TIME_UNITS = {word.upper(): plural for one, plural in _PLURALS.items() for word in (one, plural)}


def quote_identifier(name: str) -> str:
    """Return `name` as a SQL identifier, double-quoted unless it is valid without quotes."""
    if name.isidentifier() and name.upper() not in RESERVED | FUNCTION_ONLY:
        return name
    return '"' + name.replace('"', '""') + '"'
