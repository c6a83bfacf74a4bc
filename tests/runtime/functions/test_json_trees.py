"""Functions that traverse JSON documents, compared with DuckDB on random documents."""

import json
import random

import pyarrow as pa
import pytest

import mrql


def generate_document(rng, depth):
    kind, size = rng.randrange(3) if depth else 0, rng.randrange(4)
    if kind == 1:
        return [generate_document(rng, depth - 1) for _ in range(size)]
    if kind == 2:
        return {key: generate_document(rng, depth - 1) for key in rng.sample('ab"é', size)}
    return rng.choice([None, True, 1, -2, 1.0, 2.5, "a", "1"])


@pytest.fixture(scope="module", autouse=True)
def documents(oracle):
    rng = random.Random(5)

    def generate_column(depth):
        texts = (json.dumps(generate_document(rng, depth)) for _ in range(1500))
        return [text if rng.random() > 0.05 else None for text in texts]

    oracle.register(
        "docs", pa.table({"n": range(1500), "a": generate_column(3), "b": generate_column(2)})
    )


@pytest.mark.parametrize(
    "query",
    [
        "SELECT n, json_merge_patch(a, b), json_merge_patch(b, a, '{\"b\": {}}') FROM docs",
        "SELECT n, json_contains(a, b), json_contains(a, a), json_contains(a, '[1]') FROM docs",
        "SELECT n, key, value, type, atom FROM docs, json_each(a)",
        "SELECT n, e.key, e.value FROM docs, json_each(a, '$.a') AS e",
        "SELECT key, value FROM json_each('[1, {\"a\": null}]')",
        "SELECT n % 9, json_group_array(a::JSON), json_group_object(n, b) FROM docs GROUP BY 1",
        "SELECT json_group_array(n / 8), json_group_object(n, [n]) FROM docs WHERE n < 3",
        "SELECT json_group_array(n), json_group_object(n, a) FROM docs WHERE n < 0",
    ],
)
def test_query_matches_duckdb(oracle, query):
    oracle.check(query)


@pytest.mark.parametrize("function", ["json_contains", "json_merge_patch"])
def test_nesting_beyond_max_depth_raises(oracle, function):
    deep = '{"a":' * 5000 + "1" + "}" * 5000
    with pytest.raises(mrql.Error, match="100 levels"):
        oracle.engine.sql(f"SELECT {function}($deep, $deep)", params={"deep": deep}).to_arrow()
