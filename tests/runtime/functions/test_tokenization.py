"""tokenize, ngrams, neighbors and url_host, compared with reference implementations in Python."""

import random
from urllib.parse import urlsplit

import pyarrow as pa
import pytest

import mrql
from mrql.planner.expressions import Column, Literal
from mrql.planner.settings import Settings
from mrql.planner.types import BIGINT, VARCHAR
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.batch import Batch
from mrql.runtime.columnar.context import Context
from mrql.runtime.columnar.physical_types import TEXT
from mrql.runtime.expressions.evaluator import evaluate
from mrql.runtime.expressions.registry import make_call
from tests.support.corpora import require_corpus
from tests.support.words import neighbors, tokenize

TEXT_COLUMN = Column("text", VARCHAR)
WORDS = make_call("tokenize", TEXT_COLUMN)
LINES = ["", None, "one", "One two ONE", "a b c d e f g", "...", "Ünï ünï"]


def evaluate_on_rows(expr, rows):
    # A slice, so that the array's offsets do not start at zero.
    column = pa.array(["before", *rows, "after"], TEXT)[1:-1]
    return evaluate(expr, Batch({TEXT_COLUMN: column}, len(rows)), Context(Settings()))


def check_words(rows):
    assert evaluate_on_rows(WORDS, rows).to_pylist() == [
        None if row is None else tokenize(row) for row in rows
    ]


def test_word_boundaries_and_lowercasing():
    text = "Don't stop_me, 3.14! ΟΔΟΣ İz cafe\u0301—x² 三国ひら〇kana ٤٢ 😀ok"
    assert evaluate_on_rows(WORDS, [text]).to_pylist() == [
        [
            "don",
            "t",
            "stop",
            "me",
            "3",
            "14",
            "οδοσ",
            "iz",
            "café",
            "x",
            "三",
            "国",
            "ひら",
            "〇",
            "kana",
            "٤٢",
            "ok",
        ]
    ]


@pytest.mark.parametrize("alphabet", ["aZ9 ", "abcdefgh" * 9 + " ", "aA@[`{/:\0 éÉ—漢\u0301𠀀😀"])
def test_words_of_any_length_at_any_offset(alphabet):
    rng = random.Random(alphabet)
    sizes = [0, 1, 7, 8, 9, 12, 13, 63, 64, 65, 300]
    rows = ["".join(rng.choices(alphabet, k=rng.choice(sizes))) for _ in range(600)]
    check_words([*rows, None, *rows])
    for row in rows[:40]:
        check_words([row])


def test_dictionary_grows_without_duplicate_entries():
    words = [f"{'long' * (number % 6)}w{number}" for number in range(30_000)]
    result = evaluate_on_rows(WORDS, [" ".join(words), " ".join(words)])
    assert result.to_pylist() == [words, words]
    assert len(result.values.dictionary) == len(words)


@pytest.mark.parametrize("book", ["alice.txt", "sanguo_yanyi.txt"])
def test_real_books(book):
    check_words(require_corpus(f"real/{book}").read_text().split("\n")[:3000])


@pytest.mark.parametrize("size", [1, 2, 3, 2**63 - 1])
def test_ngrams(size):
    def make_ngrams(words):
        return [words[start : start + size] for start in range(len(words) - size + 1)]

    expected = [None if line is None else make_ngrams(tokenize(line)) for line in LINES]
    assert (
        evaluate_on_rows(make_call("ngrams", WORDS, Literal(size, BIGINT)), LINES).to_pylist()
        == expected
    )


@pytest.mark.parametrize("distance", [0, 1, 2, 2**63 - 1])
@pytest.mark.parametrize(
    "words", [WORDS, make_call("list_concat", WORDS)], ids=["encoded", "decoded"]
)
def test_neighbors(words, distance):
    actual = evaluate_on_rows(
        make_call("neighbors", words, Literal(distance, BIGINT)), LINES
    ).to_pylist()
    assert [[tuple(pair.values()) for pair in row or ()] for row in actual] == [
        neighbors(tokenize(line or ""), distance) for line in LINES
    ]


def test_neighbors_and_field_access_preserve_dictionary_encoding():
    pairs = make_call("neighbors", WORDS, Literal(1, BIGINT))
    first = make_call("array_extract", pairs, Literal(1, BIGINT))
    field = evaluate_on_rows(
        make_call("struct_extract", first, Literal("neighbor", VARCHAR)), ["a b", "c a", "d"]
    )
    assert arrays.is_dictionary_encoded(field)
    assert field.to_pylist() == ["b", "a", None]
    assert "dictionary" not in str(arrays.decode_dictionary(evaluate_on_rows(pairs, ["a b"])).type)


@pytest.mark.parametrize("call", ["ngrams([1], 0)", "neighbors([1], -1)"])
def test_out_of_range_size_or_distance_raises(call):
    with mrql.Engine(workers=1) as engine, pytest.raises(mrql.Error, match="must"):
        engine.sql(f"SELECT {call}").to_arrow()


def test_url_host():
    urls = [
        *(
            "https://WWW.Example.com/a?b#c",
            "http://example.com:8080",
            "ftp://me:p@ss@Host.test/x@y",
        ),
        *("//cdn.example/x", "http://[2001:DB8::1]:80/", "http://É.example?to=http://b.example"),
        *("file:///etc/motd", "/just/a/path", "", "http://a.example#x"),
    ]
    expected = [urlsplit(url).hostname or "" for url in urls]
    without_scheme = {
        "Example.com/a//b": "example.com",
        "example.com:80/": "example.com",
        None: None,
    }
    actual = evaluate_on_rows(make_call("url_host", TEXT_COLUMN), [*urls, *without_scheme])
    assert actual.to_pylist() == [*expected, *without_scheme.values()]
