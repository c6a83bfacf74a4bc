"""List, struct and map functions, compared with DuckDB."""

import pytest

from tests.support.edge_values import check_edge_values, make_text_literals, make_typed_literals
from tests.support.oracle import Oracle

POOLS = {
    "l": make_typed_literals(
        "INT[]", "[]", "[1]", "[NULL]", "[3, NULL, 1, 3]", "[1, 2, 3, 4, 5]", "[2, 2]"
    ),
    "m": make_typed_literals("INT[]", "[]", "[3]", "[NULL, 1]", "[5, 1, 9]"),
    "words": make_typed_literals("VARCHAR[]", "[]", "['b', 'é', '', NULL, 'b']", "['a']"),
    "reals": make_typed_literals("DOUBLE[]", "[]", "['nan', '-0.0', '1.5', NULL]", "[0]"),
    "nested": make_typed_literals("INT[][]", "[]", "[[2], NULL, [], [1, NULL], [2]]", "[[3]]"),
    "vector": make_typed_literals("DOUBLE[]", "[1, 2]", "[-3, 0.5]", "[0, 0]"),
    "word": make_text_literals("b", "", "z"),
    "real": make_typed_literals("DOUBLE", "'nan'", 0, 2),
    "x": make_typed_literals("INT", 1, 3, 7),
    "i": make_typed_literals("BIGINT", -9, -2, -1, 0, 1, 2, 9),
    "j": make_typed_literals("BIGINT", -9, -3, -1, 0, 1, 4, 9),
    "stride": make_typed_literals("BIGINT", -2, -1, 1, 3),
    "size": make_typed_literals("BIGINT", 0, 2, 6),
    "record": make_typed_literals(
        "STRUCT(a INT, b VARCHAR)", "{a: 1, b: 'x'}", "{a: NULL, b: NULL}"
    ),
    "d": make_typed_literals(
        "MAP(INT, VARCHAR)", "MAP {}", "MAP {1: 'b', 3: NULL}", "MAP {7: 'z', 1: ''}"
    ),
    "span": make_typed_literals(
        "INTERVAL", "'1 month'", "'20 days'", "'-1 month -1 day'", "'500 hours'"
    ),
    "day": make_typed_literals("TIMESTAMP", "'2020-01-31'", "'2020-04-29'", "'2019-10-01'"),
}

EXPRESSIONS = """
[@x, NULL, 2]
[[@l, @m], NULL]
[length(@l), array_length(@words, 1), list_unique(@l)::BIGINT]
(@l)[@i]
(@nested)[@i]
(@l)[@i:@j]
list_slice(@l, @i, @j, @stride)
[list_reverse(@l), array_pop_back(@l), array_pop_front(@l), (@l)[2:], (@l)[:-:-1]]
[@l || @m, list_concat(@l, @m, [0]), concat(@l, @m)]
[list_append(@l, @x), list_prepend(@x, @l)]
flatten(@nested)
repeat(@l, @i)
[list_resize(@l, @size), list_resize(@l, @size, @x)]
[list_zip(@l, @words), list_zip(@l, @words, true)]
[list_select(@l, [2, 9, -1, 1]), list_where(@l, [true, false, true])]
[array_to_string(@words, '-'), array_to_string(@l, '')]
[list_contains(@l, @x), list_contains(@words, @word), @x IN @l]
[list_position(@l, @x), list_position(@reals, @real)]
list_position(@nested, @m)
[list_has_any(@l, @m), list_has_all(@l, @m)]
[list_sort(list_distinct(@l)), list_sort(list_intersect(@l, @m))]
[list_sort(@l), list_sort(@l, 'DESC'), list_sort(@l, 'ASC', 'NULLS FIRST'), list_reverse_sort(@l)]
{a: list_sort(@words), b: list_sort(@reals), c: list_sort(@nested), d: list_grade_up(@l)}
list_transform(@l, lambda v, n: v * n + @x)
list_transform(@nested, lambda inner_list: list_filter(inner_list, lambda v: v < @x))
[upper(w) FOR w IN @words IF w <> @word]
list_filter(@l, lambda v: v - 1)
list_reduce(list_append(@l, 1), lambda a, v: a * 2 + v + @x)
list_reduce(@l, lambda a, v, n: a + n, @i)
list_reduce(@words, lambda a, w: concat(w, a), '!')
[list_sum(@l)::BIGINT, list_min(@l), list_max(@l), list_count(@l), list_first(@l), list_last(@l)]
[list_avg(@l), list_median(@l), list_stddev_samp(@l), list_product(@l)]
[list_aggregate(@words, 'string_agg', '+'), list_max(@words)]
list_histogram(@words)
[list_distance(@vector, [1, 1]), list_dot_product(@vector, @vector)]
list_cosine_distance(@vector, [1, 1])
[range(@i), range(@i, @j), generate_series(@i), generate_series(@i, @j)]
[range(@i, @j, @stride), generate_series(@i, @j, @stride), range(@i, @j, 0)]
[range(TIMESTAMP '2020-01-31', @day, @span), generate_series(TIMESTAMP '2020-01-31', @day, @span)]
{n: (@record).a, t: (@record)['B'], second: (@x, @word)[2]}
struct_insert(@record, c := @x)
struct_update(@record, a := @word, c := 1)
struct_keys(@record)
map((@m)[:0] || [1, 2], [@word, 'k'])
[(@d)[@x], map_extract_value(@d, 1)]
map_extract(@d, @x)
{k: map_keys(@d), v: map_values(@d), e: map_entries(@d), n: cardinality(@d)}
[map_contains(@d, @x), map_contains_value(@d, @word), map_contains_entry(@d, @x, @word)]
[map_concat(@d, MAP {1: 'new', 5: 'five'}), map_concat(@d, @d), map_from_entries(map_entries(@d))]
""".strip().split("\n")


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_edge_values(oracle, expression):
    # DuckDB names a comprehension by its expansion, and keeps the parentheses of `(column).a`.
    check_edge_values(oracle, expression, POOLS, ignored_names=r"^list_apply\(|\(record_value\)\.a")


@pytest.mark.parametrize(
    "expression",
    [
        "[1, 2][5], [1, 2][-1]",
        "[], [NULL], len([]), [][1], list_sort([]), list_distinct([NULL]), list_contains([], 1)",
        "list_append(NULL, 1), list_transform([], lambda x: 1), flatten([]), list_count([])",
        "range(9223372036854775805, 9223372036854775807)",
        "generate_series(-9223372036854775808, 9223372036854775807, 9223372036854775807)",
        "cardinality(map()), map_keys(MAP {}), MAP {'a': [1]}['a'][1], MAP {[1]: 2}[[1]]",
    ],
)
def test_constants(oracle, expression):
    oracle.check(f"SELECT {expression}")


def test_day_steps_use_the_time_zone():
    with Oracle() as oracle:
        oracle.execute("SET TimeZone = 'America/New_York'")
        oracle.check(
            "SELECT range(TIMESTAMPTZ '2024-03-09', TIMESTAMPTZ '2024-03-12', INTERVAL 1 DAY)"
        )


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("[1, 2][1:2:0]", "must not be zero"),
        ("range(1000000000000)", "too large"),
        ("list_reduce([]::INT[], lambda a, b: a + b)", "empty list"),
        ("list_aggregate([1], 'nothing')", "no aggregate"),
        ("list_sort([1], 'sideways')", "'ASC' or 'DESC'"),
        ("list_distance([1], [1, 2])", "one length"),
        ("map([1, 1], [1, 2])", "unique"),
        ("map([NULL], [1])", "not be NULL"),
        ("map([1], [1, 2])", "as many"),
        ("{a: 1}['b']", 'no field "b"'),
        ("struct_insert({a: 1}, A := 2)", "different names"),
    ],
)
def test_invalid_arguments_raise(oracle, expression, message):
    oracle.check_fails(f"SELECT {expression}", match=message)
