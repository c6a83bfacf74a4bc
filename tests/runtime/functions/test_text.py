"""Text, pattern, encoding and formatting functions, compared with DuckDB."""

import random
import uuid

import pyarrow as pa
import pytest

import mrql
from tests.support.edge_values import check_edge_values, make_text_literals, make_typed_literals

POOLS = {
    "s": make_text_literals(
        *("", "a", "hello", "héllo wörld", " \t pad\xa0\u3000", "a,b,,c,", "aaa", "abab", "İI ẞß"),
        *("a\\b", "50%_", "one\ntwo", "日本語 abc", "e\u0301a🇩🇪\r\n", "ab cd\xa0ef", "axxbc"),
        "long " * 30 + "héllo",
    ),
    "ascii": make_text_literals(
        "", "a", "hello", "a,b,,c", "martha", "marhta", "dixon", "dicksonx", "ca", "abc"
    ),
    "t": make_text_literals("", "a", "l", ",", "ab", "é", "llo", "aa", "xyé", "marhta"),
    "fill": make_text_literals("x", "xyé", "ab"),
    "i": make_typed_literals("BIGINT", -200, -7, -2, -1, 0, 1, 2, 5, 7, 200),
    "j": make_typed_literals("BIGINT", -200, -3, -1, 0, 1, 3, 200),
    "width": make_typed_literals("INTEGER", -1, 0, 3, 12),
    "pattern": make_text_literals(
        *("", "%", "%%", "_", "a", "a%", "%a", "%l%", "h_llo%", "%l%o%", "a%a", "a%a%a", "%a\\b%"),
        *("%b%a%b", "%_b", "i%", "%é%w%", "%héllo", "__語%", "%aa%aa%", "one_two", "%!%!_"),
    ),
    "globs": make_text_literals(
        "*", "?", "a*", "[a-h]*", "[!a]*", "*\\\\*", "[", "*[]a]", "h?llo*", "[z-a]", "[a-]*"
    ),
    "re": make_text_literals(
        *(
            "a",
            "",
            "x*",
            "^a",
            r"\b\w",
            r"\Bb",
            r"\s+",
            "(a)(x)?",
            "(l+)|(b)",
            ".*",
            r"\w*$",
            "(?i)H",
        ),
        *("[(]|(é)", r"\Q.\E|(?P<n>o)", r"\b", "(x*)b", "o.t", r"\pL+"),
    ),
    "int": make_typed_literals(
        "BIGINT", 0, 1, -1, 255, 1023, 1024, 1500, -2_000_000, 2**63 - 1, -(2**63)
    ),
    "real": make_typed_literals(
        "DOUBLE", 0, 1.5, -2.675, 1234567.891, "1e20", "1e-7", "'nan'", "'inf'"
    ),
    "path": make_text_literals("", "/", "a", "/a", "a/b/", "/a//b.c.d", "a\\b/c.x", ".rc", "a.d/b"),
}

EXPRESSIONS = """
[length(@s), strlen(@s), bit_length(@s), octet_length(encode(@s)), ascii(@s), unicode(@s)]
[lower(@s), upper(@s), reverse(@s), trim(@s), ltrim(@s), rtrim(@s), strip_accents(@s)]
[lower(@ascii), upper(@ascii), reverse(@ascii), nfc_normalize(@s), regexp_escape(@s)]
[substring(@s, @i, @j), substring(@s, @i), (@s)[@i:@j]]
[substring(@ascii, @i, @j), substring(@ascii, @i), (@ascii)[@i:@j]]
[left(@s, @i), right(@s, @i), (@s)[@i], repeat(@s, @i)]
[@s || @t, concat(@s, @t, @i), @s || @i, concat_ws(@t, @s, @i), concat_ws('-', [@s, @t], @i)]
[trim(@s, @t), ltrim(@s, @t), rtrim(@s, @t)]
[lpad(@s, @width, @fill), rpad(@s, @width, @fill)]
[replace(@s, @t, @fill), translate(@s, @t, @fill)]
overlay(@ascii, @fill, @i)
[contains(@s, @t), starts_with(@s, @t), ends_with(@s, @t)]
instr(@s, @t)
string_split(@s, @t)
split_part(@s, @t, @j)
[@s LIKE @pattern, @s ILIKE @pattern, @s LIKE @pattern ESCAPE '!']
@s GLOB @globs
[regexp_matches(@s, @re), regexp_full_match(@s, @re), regexp_matches(@s, @re, 'is')]
[regexp_extract(@s, @re), regexp_extract(@s, @re, 1), regexp_extract(@s, @re, 2, 'i')]
[regexp_replace(@s, @re, '<\\0>'), regexp_replace(@s, @re, '-', 'g')]
regexp_replace(@s, @re, '', 'l')
[regexp_extract_all(@s, @re), string_split_regex(@s, @re)]
[regexp_extract_all(@s, '(a)(x)?', 2), regexp_extract_all(@s, '(x*)b|(l)', 1)]
regexp_extract_all(@s, '(a)*', 1)
regexp_replace(@s, '(\\w)(\\w)', '\\2\\\\\\1')
regexp_extract(@s, 'l+', 0, 'k')
regexp_extract(@s, '(\\w+) (\\w+)(!)?', ['first', 'second', 'third'])
regexp_extract_all(@s, '([a-z])(b)?', ['letter', 'b'])
[levenshtein(@s, @t), damerau_levenshtein(@s, @t), damerau_levenshtein(@ascii, @t)]
[jaro_similarity(@ascii, @t), jaro_winkler_similarity(@ascii, @t), jaro_similarity(@s, @t, 0.6)]
[jaccard(@s || 'q', @fill), hamming(@fill || 'ab', 'b' || @fill || 'b')]
[md5(@s), sha1(@s), sha256(encode(@s)), hex(@s), bin(@s), base64(encode(@s)), url_encode(@s)]
[unhex(hex(@s)), unhex('a' || hex(@s)), unbin(bin(@s)), from_base64(base64(encode(@s)))]
[url_decode(url_encode(@s)), url_decode(@s), decode(encode(@s) || encode(@s))]
[hex(@int), bin(@int), hex(@int::HUGEINT)]
[format_bytes(@int), formatReadableDecimalSize(@int)]
[to_base(abs(@i), 2), to_base(abs(@i), 36, 4), chr(abs(@i)::INT * 99 + 1)]
[hash(@s), hash(@s, @i), hash([@s, 'x']), hash({a: @s, b: @i}), hash(@i, [@s]), hash(MAP {1: @s})]
[hash(@int), hash(@real), hash(@real::FLOAT), hash(@int::HUGEINT), hash(@int > 0), hash(NULL)]
[hash(@i::INT), hash(@i::DECIMAL(5, 1)), hash(@i::DECIMAL(15, 1))]
[hash(DATE '2020-01-01' + @i::INT), hash(to_days(@i::INT)), hash(to_hours(@i))]
printf('%s|%5s|%-5s|%.2s|%%', @s, @s, @s, @s)
printf('%1$i|%1$5d|%1$-5d|%1$05d|%1$+d|%1$x|%1$,d|%1$.3d', @int)
printf('%f|%.2f|%10.3f|%e|%g|%s|%d', @real, @real, @real, @real, @real, @real > 0, @real > 0)
format('{}|{:>6}|{:*^7}|{{}}|{}', @s, @s, @s, [@s])
format('{0}|{0:,}|{0:08d}|{0:#x}|{0:+}', @int)
format('{0}|{0:.2f}|{0:,.2f}|{0:>12}|{0:.3e}', @real)
[bar(@i, -5, 7, 10), bar(@i, 0, 300)]
[parse_filename(@path), parse_filename(@path, true), parse_dirname(@path), parse_dirpath(@path)]
[parse_path(@path), parse_path(@path, 'forward_slash')]
""".strip().split("\n")


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_edge_values(oracle, expression):
    check_edge_values(oracle, expression, POOLS)


@pytest.mark.parametrize(
    "expression",
    [
        "concat_ws(',', NULL, NULL)",
        r"'a\b' LIKE '%a\b%', 'ab' LIKE 'a\b'",
        "'İ' ILIKE 'i'",
        "strpos('héllo', 'l')",
        "substring('hello', 0, 2)",
        "trim(chr(9) || 'a '), lpad('hello', 3, 'x')",
        r"regexp_replace('aa', 'a', 'b'), regexp_replace('abab', '\Bb', 'x')",
        r"regexp_extract('a', 'b'), regexp_extract_all('aé b', '\w+')",
        "replace('ab', '', 'x'), string_split_regex('ab', 'x*')",
        r"string_split_regex('a' || chr(160) || 'b c', '\s+')",
    ],
)
def test_sql_semantics_that_differ_from_arrow(oracle, expression):
    oracle.check(f"SELECT {expression}")


def test_constant_like_patterns_never_match_across_rows(oracle):
    rng = random.Random(1)
    rows = ["".join(rng.choices("abé", k=rng.choice([0, 1, 3, 9, 70]))) for _ in range(400)]
    oracle.register("random_strings", pa.table({"s": [*rows, None]}))
    patterns = ["".join(rng.choices("abé%%", k=rng.randint(1, 9))) for _ in range(80)]
    oracle.check(f"SELECT s, {', '.join(f's LIKE {p!r}' for p in patterns)} FROM random_strings")


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("regexp_matches('a', '(')", "invalid regular expression"),
        ("regexp_matches('a', 'a', 'z')", "option 'z'"),
        (r"regexp_replace('a', 'a', '\1')", "not a group"),
        ("regexp_extract('a', '(a)', ['x', 'y'])", "2 names"),
        ("regexp_extract_all('a', '(a)', 2)", "no group 2"),
        ("'a' LIKE 'a!' ESCAPE '!'", "must not end"),
        ("lpad('a', 3, '')", "empty text"),
        ("chr(55296)", "55296"),
        ("hamming('a', 'ab')", "one length"),
        ("printf('%d', 'a')", "does not take a VARCHAR"),
        ("printf('%s')", "more fields"),
        ("format('{0.real}', 1)", "cannot read"),
        ("unhex('xy')", "base 16"),
        ("from_base64('YQ')", "not base64"),
        ("url_decode('%ff')", "not UTF-8"),
        ("repeat('abc', 1000000000000000)", "too large"),
        ("error('stop here')", "stop here"),
    ],
)
def test_invalid_arguments_raise(oracle, expression, message):
    oracle.check_fails(f"SELECT {expression}", match=message)


def test_digests_of_lengths_around_the_block_size(oracle):
    oracle.check(
        "SELECT n, md5(s), base64(encode(s)) "
        "FROM (SELECT n, left(repeat('abcdefg', 40), n * 37 % 200) AS s FROM range(200) t(n))"
    )


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("printf('%9999999999d', 1)", "at most 10,000"),
        (r"regexp_extract('é', '\C')", "split multibyte characters"),
    ],
)
def test_arguments_that_only_mrql_rejects(oracle, expression, message):
    with pytest.raises(mrql.Error, match=message):
        oracle.engine.sql(f"SELECT {expression}").to_arrow()


def test_uuids_are_version_4_and_unique(oracle):
    results = [
        oracle.engine.sql("SELECT uuid() AS id FROM range(600)").to_arrow() for _ in range(2)
    ]
    texts = [text for result in results for text in result["id"].to_pylist()]
    assert len(set(texts)) == 1200
    assert all(str(uuid.UUID(text, version=4)) == text for text in texts)


def test_mismatch_hint_lists_only_the_closest_overloads(oracle):
    hint = oracle.check_fails("SELECT TIMESTAMP '2024-01-01' + 1").hint
    assert "TIMESTAMP + INTERVAL" in hint
    assert "DOUBLE" not in hint
