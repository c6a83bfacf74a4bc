"""`assert_sort_order` accepts exactly the permutations that ORDER BY allows."""

from itertools import permutations

import pytest

from tests.support.oracle import connect_duckdb
from tests.support.sort_order import assert_sort_order

SOURCE = "(VALUES ('a', 2), ('b', 1), ('c', 1), ('d', NULL)) AS t(s, n)"


@pytest.mark.parametrize(
    ("query", "valid_orders"),
    [
        (f"SELECT s, n FROM {SOURCE} ORDER BY N", {"bcad", "cbad"}),
        (f"SELECT s, n FROM {SOURCE} ORDER BY 2 DESC NULLS FIRST, 1", {"dabc"}),
        (f"SELECT s FROM {SOURCE} ORDER BY n", {"bcad", "cbad"}),
        (f"SELECT s FROM {SOURCE} ORDER BY -t.n, s DESC", {"acbd"}),
        (f"SELECT s, -n AS n FROM {SOURCE} ORDER BY n", {"abcd", "acbd"}),
        (f"SELECT s FROM {SOURCE} GROUP BY s ORDER BY sum(n) LIMIT 3", {"bca", "cba"}),
        (f"WITH u AS (FROM {SOURCE}) FROM u UNION FROM u ORDER BY n", {"bcad", "cbad"}),
        (f"SELECT s FROM {SOURCE} WHERE n = 1", {"bc", "cb"}),
    ],
)
def test_only_ties_may_be_reordered(query, valid_orders):
    accepted_orders = set()
    with connect_duckdb() as connection:
        for rows in permutations(connection.sql(query).fetchall()):
            try:
                assert_sort_order(connection, query, rows)
            except AssertionError as error:
                assert "must have the sort key" in str(error)
            else:
                accepted_orders.add("".join(row[0] for row in rows))
    assert accepted_orders == valid_orders
