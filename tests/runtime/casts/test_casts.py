"""CAST and TRY_CAST between every pair of types, compared with DuckDB."""

import datetime
import random
import struct
from decimal import Decimal

import pytest

from mrql.common.errors import Error
from mrql.planner import coercion, types
from mrql.planner.types import (
    BIGINT,
    BLOB,
    BOOLEAN,
    DATE,
    DOUBLE,
    FLOAT,
    HUGEINT,
    INTEGER,
    INTERVAL,
    TIME,
    TIMESTAMP,
    TIMESTAMPTZ,
    VARCHAR,
    make_decimal_type,
    make_list_type,
    make_map_type,
    make_struct_type,
)
from mrql.runtime.casts import cast_array
from mrql.runtime.casts.arrow_conversion import to_public
from mrql.runtime.expressions.signatures import INTEGERS
from tests.support.function_cases import apply_range_limits
from tests.support.signature_values import ERROR_MARKER, EnginePair, get_edge_texts, is_same_text

POINT = make_struct_type([("a", INTEGER), ("b", VARCHAR)])
TYPES = [
    *(
        BOOLEAN,
        *INTEGERS,
        FLOAT,
        DOUBLE,
        make_decimal_type(3, 2),
        make_decimal_type(18, 3),
        make_decimal_type(38, 10),
    ),
    *(VARCHAR, BLOB, DATE, TIME, TIMESTAMP, TIMESTAMPTZ, INTERVAL),
    *(
        make_list_type(INTEGER),
        make_list_type(VARCHAR),
        make_list_type(make_list_type(DATE)),
        make_list_type(POINT),
    ),
    *(POINT, make_struct_type([("B", VARCHAR), ("a", DOUBLE), ("c", DATE)])),
    *(make_map_type(INTEGER, VARCHAR), make_map_type(VARCHAR, VARCHAR)),
]
UNSUPPORTED_IN_DUCKDB = {("TIMESTAMPTZ", "TIME")}  # `localtime` requires this cast.
NUMBERS = (
    "| |0|-0|+42| 42 |4 2|1.5|2.5|-2.5|.5|5.|.|-|1e2|1E+2|5e-1|1e-1|1e|e1|1_000|1__0|_1|1_|0x1F"
    "|0b11|0x|0xg|-0x1|1.2.3|1,5|127|128|-129|0000000000000000000000000000000000000000012|1e39"
    "|1e400|9223372036854775807|9223372036854775808|-9223372036854775808|0.0004|0.0005|9.995"
    "|-9.994|999999999999999.9995|12345678901234567890123456.78901234565|nan|inf|-Infinity|true"
    "|１|1e-9999"
)
TIMESTAMPS = (
    "|2024-1-5|2024/01/05|2024 01 05|2024-01/05|20240105|24-01-05| 2024-01-05|2024-02-30"
    "|2023-02-29|2024-13-01|2024-01-05x|2024-01-05 x|2024-01-05T|2024-01-05 10:00"
    "|2024-01-05T23:00:00-05|2024-01-05 23:00:00+05:30|2024-01-05 23:00:00+0530"
    "|2024-01-05T23:00:00.123Z|2024-01-05 23|2024-07-05 23:00:00 Europe/Paris"
    "|2024-01-05 23:00:00 UTC|2024-01-05 24:00:00|2024-01-05 24:00:01|2024-01-05 1:2:3.1234567"
    "|2024-01-05 23:59:60|2024-01-05  10:00:00|2021-03-14 02:30:00|2021-11-07 01:30:00"
    "|2040-07-01 12:00:00|1800-01-01|3000-07-01|infinity|-Infinity|epoch|0000-01-01"
    "|0044-03-15 (BC)|-0044-03-15|12345-01-01|294247-01-10|300000-01-01|9999999-01-01"
)
TEXTS = {
    **dict.fromkeys(
        (
            *INTEGERS,
            FLOAT,
            DOUBLE,
            make_decimal_type(3, 2),
            make_decimal_type(18, 3),
            make_decimal_type(38, 10),
        ),
        NUMBERS,
    ),
    **dict.fromkeys((DATE, TIMESTAMP, TIMESTAMPTZ), TIMESTAMPS),
    BOOLEAN: "|t|TRUE|Yes|y|1|f|false|NO|n|0|on| true|2",
    TIME: "|10|10:00|1:2:3|10:00:00.5|24:00:00|24:00:01|10:60|10:00:00+02|2024-01-05 10:11:12.50|x",
    INTERVAL: "|5|1.5|1 day|1 Days ago|ago|day|1d2h|@ 1 min|-01:30|100:00:00.25|1 day -01:00:00"
    "|1.5 years|1.5 months|1.5 quarters|1.5 weeks|-1.5 days|0.25 hours|1.5 us|2 decades 1 c|1 mil"
    "|1 fortnight|1 day 5|3000000000 days|99999999999999999 hours|1 mon 2 m 3 ms",
    BLOB: r"|a|\x41\xff|\x4|\\|é|a\x00b",
    make_list_type(INTEGER): "|[]|[ ]| [1, 2,NULL, null] |[1,]|['1', \"2\"]|[1|1|[x]|[[1]]|[1] x",
    make_list_type(
        VARCHAR
    ): r"""[a, 'b,c', "d" , 'NULL', e f]|['a\'b', 'c\\d']|[[1,'2]'], {a: b}]|[,]|['a]""",
    make_list_type(make_list_type(INTEGER)): "[[1, 2], [], NULL]|[[1], [x]]|[1]",
    POINT: "{}|{a: 1}|{'b': 'x, y', \"a\": 2}|{z: 1}|{a 1}|(1, x)|(1, x, y)|{a: x}|{a: NULL}",
    make_map_type(VARCHAR, INTEGER): "{}|{a=1, 'b=c' = NULL}|{a}|{a=1, a=2}|{NULL=1}|{a=x}",
}


@pytest.fixture(scope="module")
def engine_pair():
    return EnginePair("America/New_York")


def find_mismatches(engine_pair, source, target, texts, lenient=False):
    rows = [(text,) for text in texts]
    sql = f"{'TRY_CAST' if lenient else 'CAST'}(c0 AS {target})"
    _, expected = engine_pair.evaluate_in_duckdb(sql, [source], rows)
    batch = engine_pair.make_batch([source], rows)
    actual = engine_pair.evaluate_in_mrql(
        coercion.cast(batch.columns[0], target, lenient=lenient), batch
    )
    assert ERROR_MARKER not in actual or coercion.can_cast_fail(source, target), (source, target)
    return [
        f"{text!r}::{source} as {target}: {actual_text!r}, not {expected_text!r}"
        for text, actual_text, expected_text in zip(texts, actual, expected, strict=True)
        if not is_same_text(actual_text, apply_range_limits(expected_text, target), target)
    ]


@pytest.mark.parametrize("source", TYPES, ids=str)
def test_edge_values_cast_to_every_type(engine_pair, source):
    targets = [target for target in TYPES if coercion.can_cast(source, target)]
    targets = [
        target for target in targets if (source.name, target.name) not in UNSUPPORTED_IN_DUCKDB
    ]
    mismatches = [
        line
        for t in targets
        for line in find_mismatches(engine_pair, source, t, get_edge_texts(source))
    ]
    assert not mismatches, "\n".join(mismatches)


@pytest.mark.parametrize("target", TEXTS, ids=str)
def test_text_parsing_matches_duckdb(engine_pair, target):
    mismatches = find_mismatches(engine_pair, VARCHAR, target, TEXTS[target].split("|"))
    assert not mismatches, "\n".join(mismatches)


@pytest.mark.parametrize(
    ("source", "target", "texts"),
    [
        (VARCHAR, INTEGER, ["x", "1", None, "3000000000"]),
        (DOUBLE, make_decimal_type(3, 2), ["nan", "9.994", "9.996"]),
        (VARCHAR, make_list_type(INTEGER), ["[1, x]", "x", "[2]"]),
        (make_list_type(VARCHAR), make_list_type(DATE), ["[2020-01-01, x]"]),
        (TIMESTAMP, TIME, ["infinity", "2020-01-01 10:00:00"]),
    ],
)
def test_try_cast_returns_null(engine_pair, source, target, texts):
    assert not find_mismatches(engine_pair, source, target, texts, lenient=True)


@pytest.mark.parametrize("data_type", [DOUBLE, FLOAT], ids=str)
def test_float_formatting_matches_duckdb(engine_pair, data_type):
    rng = random.Random(1)
    # For a few FLOAT values DuckDB prints more digits than a round trip requires.
    numbers = list(struct.unpack("200d", rng.randbytes(1600))) if data_type == DOUBLE else []
    numbers += [
        sign * digits * 10.0**n for n in range(-9, 23) for digits in (1, 1.25) for sign in (1, -1)
    ]
    rows = [(repr(number),) for number in numbers]
    batch = engine_pair.make_batch([data_type], rows)
    assert (
        engine_pair.evaluate_in_mrql(batch.columns[0], batch)
        == engine_pair.evaluate_in_duckdb("c0", [data_type], rows)[1]
    )


@pytest.mark.parametrize(
    ("text", "data_type", "expected"),
    [
        ("-12.50", make_decimal_type(4, 2), Decimal("-12.50")),
        ("-" + "9" * 38, HUGEINT, 1 - 10**38),
        ("1600-02-29", DATE, datetime.date(1600, 2, 29)),
        ("1969-12-31 23:59:59.25", TIMESTAMP, datetime.datetime(1969, 12, 31, 23, 59, 59, 250_000)),
        (
            "2024-07-01 08:00:00",
            TIMESTAMPTZ,
            datetime.datetime(2024, 7, 1, 12, tzinfo=datetime.UTC),
        ),
        ("1 year -2 days 3 us", INTERVAL, (12, -2, 3000)),
        (r"a\xFF", BLOB, b"a\xff"),
    ],
)
def test_text_parses_to_the_expected_python_value(engine_pair, text, data_type, expected):
    assert to_public(engine_pair.parse_texts([text], data_type), data_type).to_pylist() == [
        expected
    ]


def test_casting_commutes_with_slicing(engine_pair):
    for data_type in TYPES:
        array = engine_pair.parse_texts(get_edge_texts(data_type), data_type)
        text = cast_array(array, data_type, VARCHAR, engine_pair.settings)
        assert cast_array(array[2:], data_type, VARCHAR, engine_pair.settings) == text[2:], (
            data_type
        )
        reparsed = cast_array(text[2:], VARCHAR, data_type, engine_pair.settings)
        assert cast_array(reparsed, data_type, VARCHAR, engine_pair.settings) == text[2:], data_type


def test_error_escapes_and_truncates_the_first_invalid_value(engine_pair):
    with pytest.raises(Error, match=r"cannot convert '\\x1b\[2Jx{96}…' to BIGINT"):
        engine_pair.parse_texts(["1", None, "\x1b[2J" + "x" * 500, "y"], BIGINT)


def test_unsupported_cast_is_rejected_during_binding(engine_pair):
    with pytest.raises(Error, match="cannot cast DATE to INTEGER"):
        coercion.cast(engine_pair.make_literal("2020-01-01", DATE), types.INTEGER)
