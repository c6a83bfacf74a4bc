"""JSON functions and casts, compared with DuckDB."""

import json
import random

import pyarrow as pa
import pytest

from tests.support.edge_values import check_edge_values, make_text_literals, make_typed_literals

DOCUMENTS = (
    *(
        "null",
        "true",
        "-0",
        " 1.50 ",
        '"a\\u00e9\\/\\n\\ud83d\\ude00"',
        "[]",
        "{ }",
        "[1, [2, 3],]",
    ),
    '{"a": {"a": [1, {"b": null}], "b": "x]}"}, "a": 2, "c.d": false, "0": 1e3}',
    '[{"a": 1}, {"b": 2}, {"a": null}, "\\\\"]',
    '{"\\u0061": "escaped", "b": [ 1 , 2.5 ] , }',
    "[1e30, 1e21, 1e20, 12345678901.5, 1e-7, 1e-6, -0.0, 123456789012345678901234567890, 1e999]",
    *(
        "[NaN, -inf, Infinity]",
        "18446744073709551615",
        "18446744073709551616",
        "-9223372036854775809",
    ),
)
POOLS = {
    "doc": make_text_literals(*DOCUMENTS),
    "path": make_text_literals(
        *("$", "a", "c.d", "0", "", "/a/a/1", "/0", "$.a.a[1].b", '$."c.d"', "$[#-1]", "$[-2]"),
        *("$[1][0]", "$.b", "$[9]", "$[#]"),
    ),
    "index": make_typed_literals("BIGINT", -1, 0, 1, 9),
    "s": make_text_literals("", 'é"\\/', "\x01\x1f\x7f\t\n"),
    "real": make_typed_literals(
        "DOUBLE", 0, 0.1, -2, "1e10", "1.5e15", "1e21", "1e-7", "'nan'", "'-inf'"
    ),
    "scalar": make_text_literals(
        "1", "-7", "2.5", "1e2", '"12"', "true", "null", '"x"', "[1]", "9007199254740993"
    ),
}

EXPRESSIONS = """
[@doc -> @path, json(@doc)]
[@doc ->> @path, json_value(@doc, @path), json_type(@doc, @path), json_type(@doc)]
[@doc -> @index, (@doc::JSON)[@index], (@doc::JSON).a]
{e: json_exists(@doc, @path), k: json_keys(@doc, @path), n: json_array_length(@doc, @path)}
{k: json_keys(@doc), n: json_array_length(@doc), v: json_valid(@doc)}
[@doc -> '$[*].a', @doc -> '$.*', @doc -> '$..a', @doc -> '$.**', @doc -> ['a', '$[0]']]
[@doc ->> '$[*]', @doc ->> '$.*[*]', @doc ->> ['b']]
[to_json(@s), @real::JSON, to_json([@real::FLOAT]), to_json(MAP {'k': @s}), to_json((@s, 1))]
to_json({"a b": @doc::JSON, d: 1.50, wide: 1.50::DECIMAL(30, 2), day: DATE '2020-01-31', n: NULL})
[json_array(@s, @real, [1]), json_object('a', @s, 'b', {c: @real}), json_array(), json_object()]
{i: TRY_CAST(@scalar::JSON AS BIGINT), d: TRY_CAST(@scalar::JSON AS DOUBLE)}
TRY_CAST(@scalar::JSON AS BOOLEAN)
{v: TRY_CAST(@doc::JSON AS VARCHAR[]), m: TRY_CAST(@scalar::JSON AS DECIMAL(6, 2))}
from_json(@doc, '{"b": ["DOUBLE"], "c.d": "BOOLEAN", "0": "INTEGER", "z": "JSON"}')
from_json(@doc, '[{"a": "INTEGER"}]')
""".strip().split("\n")


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_edge_values(oracle, expression):
    check_edge_values(oracle, expression, POOLS)


def test_casts_to_nested_types(oracle):
    oracle.check(
        """SELECT '{"b": [1, null], "a": "2020-01-31"}'::JSON::STRUCT(a DATE, b INT[]),
                  '{"1": {"x": 2}}'::JSON::MAP(INT, JSON), '[1, null]'::JSON::JSON[]""",
    )


def test_validation_of_corrupted_documents_matches_duckdb(oracle):
    rng = random.Random(2)

    def corrupt_document():
        characters = list(rng.choice(DOCUMENTS))
        for _ in range(rng.randint(1, 2)):
            index = rng.randrange(len(characters) + 1)
            characters[index : index + rng.randint(0, 2)] = rng.choice(["", *'[]{},:"\\ 0-.eu\t'])
        return "".join(characters)

    oracle.register("corrupted", pa.table({"doc": [corrupt_document() for _ in range(5000)]}))
    oracle.check("SELECT doc, json_valid(doc), json(TRY_CAST(doc AS JSON)) FROM corrupted")


def test_deep_nesting_needs_no_recursion(oracle):
    deep = "[" * 50_000 + "]" * 50_000
    result = oracle.engine.sql("SELECT $deep -> 0 AS inside", params={"deep": deep})
    assert result.to_arrow()["inside"].to_pylist() == [deep[1:-1]]


def test_text_round_trips(oracle):
    text = "".join(map(chr, [*range(300), 0x2028, 0x1F600]))
    query = "SELECT to_json($text) AS written, to_json($text) ->> '$' AS back"
    [row] = oracle.engine.sql(query, params={"text": text}).to_arrow().to_pylist()
    assert json.loads(row["written"]) == row["back"] == text


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("'{' -> 'a'", "malformed JSON"),
        ("'1' -> '$a'", "JSON path"),
        ("'1'::JSON::INT[]", "cannot convert"),
        ("""'{"a": 1, "b": 2}'::JSON::STRUCT(a INT)""", "has a key"),
        ("""from_json_strict('{}', '{"a": "INT"}')""", 'no key "a"'),
        ("from_json('{}', '[]')", "structure"),
        ("json_object(1, 2)", "VARCHAR key"),
    ],
)
def test_invalid_arguments_raise(oracle, expression, message):
    oracle.check_fails(f"SELECT {expression}", match=message)
