"""Joins, keys and sorts on which pyarrow's own operators disagree with SQL, or fail."""

import math

import pyarrow as pa
import pytest

from tests.support.oracle import Oracle

CHUNKS = [pa.array(words).dictionary_encode() for words in (["b", "a", None], ["a", "c", "b"])]
REPEATED_ENTRIES = pa.DictionaryArray.from_arrays([0, 1, 2, 0, 1, 2], ["x", "x", "y"])
TABLE = pa.table(
    {
        "n": range(6),
        "small": pa.array([1, 2, None, 1, 2, 3], pa.int8()),
        "real": [0.0, -0.0, math.nan, -math.nan, None, 1.0],
        "encoded": pa.chunked_array(CHUNKS),
        "repeated": REPEATED_ENTRIES,
        "viewed": pa.array(["b", "a long enough value", None, "b", "", "é"], pa.string_view()),
        "items": [[1], [1, None], None, [], [1], [2]],
        "record": [{"a": 1}, {"a": None}, None, {"a": 1}, {"a": 2}, {"a": 0}],
        "nothing": pa.nulls(6),
    }
)
KEYS = ["small", "real", "encoded", "repeated", "viewed", "items", "record"]


@pytest.fixture(scope="module", params=["broadcast", "shuffle"])
def oracle(request):
    with Oracle({"t": TABLE}, join_strategy=request.param, reducers=2) as oracle:
        yield oracle


@pytest.mark.parametrize("key", KEYS)
def test_every_type_works_as_group_sort_and_join_key(oracle, key):
    oracle.check(f"SELECT list(n ORDER BY n) FROM t GROUP BY {key}")
    oracle.check(f"SELECT n FROM t ORDER BY {key}, n", ordered=True)
    oracle.check(f"SELECT n FROM t ORDER BY {key} DESC, n LIMIT 3", ordered=True)
    for equals in ("=", "IS NOT DISTINCT FROM"):
        oracle.check(f"SELECT a.n, b.n FROM t a JOIN t b ON a.{key} {equals} b.{key}")


@pytest.mark.parametrize(
    "query",
    [
        "SELECT n FROM t WHERE n NOT IN (SELECT small FROM t)",
        "SELECT a.n, b.n FROM t a JOIN t b ON a.small = b.n",
        "SELECT b.items, b.record, b.nothing FROM t a LEFT JOIN t b ON a.n = b.n + 1",
        "SELECT count(*) FROM t a, t b",
        "SELECT count(*) FROM (SELECT 1 FROM t UNION ALL SELECT 1 FROM t LIMIT 9)",
        "SELECT count(DISTINCT nothing) FROM t GROUP BY small",
        "SELECT upper(viewed), encoded LIKE 'a%' FROM t",
    ],
)
def test_query_matches_duckdb(oracle, query):
    oracle.check(query)
