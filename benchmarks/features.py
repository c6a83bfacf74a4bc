"""One query for each operator, join, aggregate, window, family of functions, reader and writer.

Most end in an aggregate that needs every value, so that the time measures the feature and not
the transfer of rows. A peer whose SQL lacks the feature is reported as failed.
"""

import re
from functools import partial
from pathlib import Path

from benchmarks import feature_data
from benchmarks.case import OUTPUT_PLACEHOLDER, Case, Inputs, Table, find_tables

ROW_COUNT = 4_000_000

OPERATORS = {
    "count": "SELECT count(*) FROM t",
    "filter_numbers": "SELECT sum(id) FROM t WHERE price < 300 AND small > 10",
    "filter_text": "SELECT sum(id) FROM t WHERE name = 'customer-77' OR city IS NULL",
    "filter_in": "SELECT sum(id) FROM t WHERE number IN ({})".format(
        ", ".join(str(n * n) for n in range(200))
    ),
    "fetch_all": "SELECT id, name, city, price, amount, day FROM t",
    "fetch_nested": "SELECT marks, point FROM t",
    "limit": "SELECT count(*) FROM (SELECT id, name FROM t LIMIT 1000) AS u",
    "top_n": "SELECT id, name, sentence FROM t ORDER BY sparse, id LIMIT 100",
    "top_n_text": "SELECT id, url FROM t ORDER BY url DESC, id LIMIT 100",
    "sort_numbers": "SELECT id, price FROM t ORDER BY price, id",
    "sort_text": "SELECT id, sentence FROM t ORDER BY sentence, id",
    "sort_many_keys": "SELECT city, day, id FROM t ORDER BY city, day DESC, id",
    "distinct": "SELECT count(*) FROM (SELECT DISTINCT small, city, day FROM t) AS u",
    "distinct_on": "SELECT sum(id) FROM"
    " (SELECT DISTINCT ON (number) id FROM t ORDER BY number, id) AS u",
    "union": "SELECT count(*) FROM (SELECT sparse FROM t UNION SELECT sparse FROM keys) AS u",
    "intersect": "SELECT count(*) FROM (SELECT name FROM t INTERSECT SELECT name FROM keys) AS u",
    "except": "SELECT count(*) FROM (SELECT id FROM t EXCEPT SELECT number FROM t) AS u",
    "unnest": "SELECT sum(mark) FROM (SELECT unnest(marks) AS mark FROM t) AS u",
    "pivot": "PIVOT (SELECT city, small % 4 AS k, amount FROM t)"
    " ON k IN (0, 1, 2, 3) USING sum(amount)",
    "unpivot": "SELECT what, sum(n) FROM (UNPIVOT (SELECT id, number, skewed FROM t)"
    " ON id, number, skewed INTO NAME what VALUE n) GROUP BY what",
    "recursive": "WITH RECURSIVE r(n) AS (SELECT number FROM keys UNION"
    " SELECT n >> 1 FROM r WHERE n > 1) SELECT count(*) FROM r",
    "correlated": "SELECT count(*) FROM t WHERE price >"
    " (SELECT avg(price) FROM t AS u WHERE u.number = t.number) + 0.001",
}

# Each is appended to `SELECT count(*), sum(id) FROM t`.
JOINS = {
    "dense": "JOIN keys USING (number) WHERE weight > small",
    "sparse": "JOIN keys USING (sparse) WHERE weight > small",
    "text": "JOIN keys USING (name) WHERE weight > small",
    "two_keys": "JOIN keys USING (name, sparse) WHERE weight > small",
    "skewed": "JOIN keys ON skewed = keys.number WHERE weight > small",
    "large": "JOIN (SELECT id AS i, small AS s FROM t) AS u ON id = i WHERE s <= small",
    "many_to_many": "JOIN (SELECT number AS n, small AS s FROM t) AS u"
    " ON number = n WHERE s < small",
    "left": "LEFT JOIN keys USING (sparse) WHERE coalesce(weight, 50) > small",
    "full": "FULL JOIN keys USING (sparse) WHERE coalesce(weight, 50) > coalesce(small, 9)",
    "semi": "WHERE sparse IN (SELECT sparse FROM keys)",
    "anti": "WHERE NOT EXISTS (SELECT 1 FROM keys WHERE keys.name = t.name)",
    "not_in": "WHERE sparse NOT IN (SELECT sparse FROM keys)",
    "cross": "CROSS JOIN (SELECT band FROM bands WHERE band < 10) AS b"
    " WHERE (small + band) % 3 = 0",
    "range": "JOIN bands ON price >= low AND price < high",
    "asof": "ASOF JOIN (SELECT number AS n, weight % 100 AS s, weight FROM keys) AS k"
    " ON small = s AND number >= n WHERE weight > 500",
}

# Each is summed over its groups: `SELECT sum(x) FROM (SELECT {0} AS x FROM t GROUP BY {1})`.
GROUPS = {
    "few": ("avg(price)", "small"),
    "dense": ("sum(small)", "number"),
    "sparse": ("sum(small)", "sparse"),
    "skewed": ("sum(small)", "skewed"),
    "unique": ("max(small)", "id"),
    "text": ("sum(small)", "name"),
    "long_text": ("max(small)", "sentence"),
    "many_keys": ("max(id)", "city, day, flag, small"),
    "float": ("max(small)", "price"),
    "list": ("max(small)", "marks"),
    "rollup": ("sum(id)", "ROLLUP (city, small, flag)"),
    "cube": ("sum(id)", "CUBE (city, small, flag)"),
    "decimal": ("sum(amount)", "small"),
    "wide_decimal": ("sum(huge)", "small"),
    "extremes": ("max(moment) > min(moment)", "number"),
    "extreme_text": ("length(max(sentence))", "number"),
    "filtered": ("sum(id) FILTER (WHERE flag)", "city"),
    "count_distinct": ("count(DISTINCT sparse)", "small"),
    "count_distinct_text": ("count(DISTINCT name)", "flag"),
    "approx_distinct": ("approx_count_distinct(sparse) > 0", "small"),
    "deviation": ("stddev(price)", "number"),
    "correlation": ("corr(price, id)", "small"),
    "median": ("median(price)", "small"),
    "quantile": ("quantile_cont(price, 0.9)", "number"),
    "approx_quantile": ("approx_quantile(price, 0.5) > 0", "small"),
    "mode": ("mode(skewed)", "small"),
    "arg_max": ("length(arg_max(name, id))", "skewed"),
    "logic": ("bool_or(flag) AND bit_xor(id) > 0", "number"),
    "collect": ("array_length(array_agg(id))", "number"),
    "collect_ordered": ("array_agg(id ORDER BY id)[1]", "number"),
    "string_agg": ("length(string_agg(city, ','))", "number"),
    "histogram": ("cardinality(histogram(small))", "city"),
}

WINDOWS = {
    "row_number": "small * row_number() OVER (PARTITION BY number ORDER BY id)",
    "rank": "rank() OVER (PARTITION BY city ORDER BY day)",
    "whole": "small * row_number() OVER (ORDER BY id)",
    "ntile": "id * ntile(10) OVER (PARTITION BY small ORDER BY id)",
    "lag": "lag(price) OVER (PARTITION BY name ORDER BY id)",
    "first_value": "first_value(small) OVER (PARTITION BY skewed ORDER BY id)",
    "partition": "avg(price) OVER (PARTITION BY number)",
    "total": "small - max(small) OVER ()",
    "running": "sum(amount) OVER (PARTITION BY small ORDER BY id)",
    "moving": "avg(price) OVER (PARTITION BY small ORDER BY id ROWS 20 PRECEDING)",
    "moving_max": "max(price) OVER (PARTITION BY small ORDER BY id ROWS 500 PRECEDING)",
    "range": "count(*) OVER (PARTITION BY small ORDER BY id RANGE 5000 PRECEDING)",
}

# Each is substituted into `SELECT max({}) FROM t`.
FUNCTIONS = {
    "integers": "id * 3 + number % 7 - small",
    "floats": "price * price / (small + 1) - price",
    "decimals": "amount * (1 - small * 0.01) + amount",
    "wide_decimals": "huge * small + huge",
    "mathematics": "sqrt(price) + ln(price + 1) + sin(price) + pow(price, 1.5)",
    "round": "round(price, 2) + floor(price) + abs(price - 9)",
    "case": "CASE WHEN small < 10 THEN id WHEN flag THEN number WHEN price > 9 THEN 0 ELSE 1 END",
    "coalesce": "coalesce(city, name)",
    "greatest": "greatest(id, number, skewed) - least(id, number)",
    "number_to_text": "CAST(id AS VARCHAR)",
    "float_to_text": "CAST(price AS VARCHAR)",
    "time_to_text": "CAST(moment AS VARCHAR)",
    "try_cast": "TRY_CAST(digits AS BIGINT)",
    "text_to_time": "CAST(stamp AS TIMESTAMP)",
    "date_parts": "extract(year FROM moment) + extract(hour FROM moment) + extract(dow FROM day)",
    "date_trunc": "date_trunc('month', moment)",
    "date_arithmetic": "moment + INTERVAL '1 month'",
    "date_diff": "date_diff('day', day, moment + INTERVAL '36 hours')",
    "time_bucket": "time_bucket(INTERVAL '15 minutes', moment)",
    "strftime": "strftime(moment, '%d/%m/%Y %H:%M')",
    "strptime": "strptime(stamp, '%Y-%m-%d %H:%M:%S')",
    "length": "length(sentence)",
    "upper": "upper(sentence)",
    "substring": "substring(sentence, 5, 12)",
    "concat": "name || '/' || url",
    "trim": "lpad(trim(name), 20, '.')",
    "replace": "replace(sentence, 'ka', 'qua')",
    "reverse": "reverse(url)",
    "split_part": "split_part(url, '/', 4)",
    "string_split": "array_length(string_to_array(sentence, ' '))",
    "position": "strpos(sentence, 'vik')",
    "like": "CASE WHEN sentence LIKE '%ten%vik%' THEN id END",
    "ilike": "CASE WHEN sentence ILIKE '%SUR%' THEN id END",
    "regexp_matches": "CASE WHEN regexp_matches(url, '/[0-9]+7[?]page=[1-4]') THEN id END",
    "regexp_extract": "regexp_extract(url, '//([^/]+)/', 1)",
    "regexp_replace": "regexp_replace(url, '[0-9]+', '#', 'g')",
    "levenshtein": "levenshtein(name, 'customer-12345')",
    "printf": "printf('%s has %d', name, small)",
    "hash": "hash(name, id) > 0",
    "md5": "md5(url)",
    "sha256": "sha256(url)",
    "base64": "base64(encode(url))",
    "url_encode": "url_encode(url)",
    "list_element": "marks[2]",
    "list_contains": "CASE WHEN array_has(marks, 7) THEN id END",
    "list_sort": "array_sort(marks)[1]",
    "list_sum": "list_sum(marks)",
    "list_lambda": "list_transform(marks, lambda m: m * 2)[1]",
    "list_make": "array_length([id, number, skewed])",
    "struct": "point.x + point.y",
    "map": "map(['a', 'b'], [id, number])['b']",
    "json_extract": "json_extract_string(document, '$.user.city')",
    "json_make": "CAST(json_object('id', id, 'name', name) AS VARCHAR)",
}

READERS = {
    "zstd": "zstd.parquet",
    "one_row_group": "one_row_group.parquet",
    "tiny_row_groups": "tiny_row_groups.parquet",
    "delta": "delta.parquet",
    "arrow": "t.arrow",
    "csv": "t.csv",
    "quoted_csv": "quoted.csv",
    "gzip_csv": "t.csv.gz",
    "json": "t.json",
}
# Not min or max, which a Parquet footer can answer.
_READ_ALL = """
SELECT sum(id), sum(sparse % 7), sum(length(name)), sum(length(city)), sum(price),
  sum(extract(day FROM day)) FROM t"""
_READ_WIDE = "SELECT {} FROM t".format(
    ", ".join(f"sum(c{index}) AS s{index}" for index in range(feature_data.WIDE_COLUMN_COUNT))
)
_WRITE = "COPY (SELECT id, name, city, price, amount, moment FROM t) TO '{}/rows.{}'"


def build_cases(inputs: Inputs) -> list[Case]:
    directory = inputs.ensure_dataset(
        "features", partial(feature_data.make_tables, inputs.scale_count(ROW_COUNT))
    )
    tables = find_tables(directory)
    queries = OPERATORS | {
        **{f"join_{n}": f"SELECT count(*) AS n, sum(id) FROM t {q}" for n, q in JOINS.items()},
        **{
            f"group_{name}": _wrap_in_sum(f"SELECT {value} AS x FROM t GROUP BY {keys}")
            for name, (value, keys) in GROUPS.items()
        },
        **{f"window_{n}": _wrap_in_sum(f"SELECT {q} AS x FROM t") for n, q in WINDOWS.items()},
        **{name: f"SELECT max({value}) FROM t" for name, value in FUNCTIONS.items()},
        **{
            f"write_{extension}": _WRITE.format(OUTPUT_PLACEHOLDER, extension)
            for extension in ("parquet", "csv", "json")
        },
    }
    cases = [
        Case(name, {n: t for n, t in tables.items() if re.search(rf"\b{n}\b", sql)}, sql)
        for name, sql in queries.items()
    ]
    layouts = inputs.ensure_dataset(
        "layouts", partial(feature_data.make_layouts, directory / "t.parquet")
    )
    cases += [_make_read_case(name, layouts / file, _READ_ALL) for name, file in READERS.items()]
    return cases + [
        _make_read_case(f"wide_{f}", layouts / f"wide.{f}", _READ_WIDE) for f in ("parquet", "csv")
    ]


def _wrap_in_sum(query: str) -> str:
    return f"SELECT sum(CAST(x AS DOUBLE)) FROM ({query}) AS u"


def _make_read_case(name: str, path: Path, sql: str) -> Case:
    return Case(f"read_{name}", {"t": Table(str(path), path.suffixes[0][1:])}, sql)
