"""The float formatting, digest and text kernels agree with Python."""

import hashlib
import random

import numpy as np
import pyarrow as pa
import pytest

import mrql
from mrql.runtime.kernels.utf8 import is_utf8


def evaluate_expression(expression, values):
    with mrql.Engine(workers=1) as engine:
        engine.register("t", pa.table({"x": values}))
        return engine.sql(f"SELECT {expression} FROM t").to_arrow()[0].to_pylist()


def test_double_formatting_matches_python_repr():
    rng = np.random.default_rng(1)
    numbers = [
        *rng.integers(0, 2**64, 100_000, np.uint64).view(np.float64).tolist(),
        *(rng.integers(0, 10**6, 20_000) / 10.0 ** rng.integers(-20, 20, 20_000)).tolist(),
        *(2.0**power for power in range(-1074, 1024)),
        *(float(f"1e{power}") for power in range(-323, 309)),
        *(0.0, -0.0, float("inf"), float("-inf"), 1.7976931348623157e308),
    ]
    assert evaluate_expression("x::VARCHAR", numbers) == list(map(repr, numbers))


def test_float_formatting_uses_shortest_round_trip_digits():
    bits = np.random.default_rng(2).integers(0, 255 << 23, 50_000, np.uint32)
    numbers = np.concatenate([bits, np.arange(255, dtype=np.uint32) << 23]).view(np.float32)
    assert list(map(float, evaluate_expression("x::VARCHAR", numbers))) == [
        float(str(n)) for n in numbers
    ]


@pytest.mark.parametrize("name", ["md5", "sha1", "sha256"])
@pytest.mark.parametrize("sizes", [(*range(200), 5_000, 0), (5_000, 0, 900)], ids=["short", "long"])
def test_digests_of_every_length(name, sizes):
    texts = [random.Random(size).randbytes(size) for size in sizes]
    assert evaluate_expression(f"{name}(x)", texts) == [
        hashlib.new(name, text).hexdigest() for text in texts
    ]


def test_characters_are_counted_across_blocks():
    rng = random.Random(3)
    texts = ["".join(rng.choices("aé語😀 \xa0", k=size)) for size in range(200)]
    actual = evaluate_expression(
        "(length(x), x[40:130], instr(x, '語😀a'), trim(x, ' é😀'))", texts
    )
    expected = [(len(t), t[39:130], t.find("語😀a") + 1, t.strip(" é😀")) for t in texts]
    assert [tuple(row.values()) for row in actual] == expected


def test_text_is_utf8_exactly_when_python_decodes_it():
    def can_decode(text):
        return text.decode(errors="ignore").encode() == text

    rng = random.Random(4)
    boundary_bytes = (
        b"a\x7f\x80\x8f\x90\x9f\xa0\xbf\xc0\xc1\xc2\xdf\xe0\xe1\xed\xef\xf0\xf1\xf4\xf5\xff"
    )
    for _ in range(20_000):
        valid_parts = [
            "".join(rng.choices("aé語😀", k=rng.choice([0, 1, 40]))).encode() for _ in "ab"
        ]
        text = (
            valid_parts[0] + bytes(rng.choices(boundary_bytes, k=rng.randrange(5))) + valid_parts[1]
        )
        split_index = rng.choice([0, rng.randint(0, len(text))])
        actual = is_utf8(np.array([0, split_index, len(text)]), np.frombuffer(text, np.uint8))
        assert actual == (can_decode(text[:split_index]) and can_decode(text[split_index:])), (
            text,
            split_index,
        )
