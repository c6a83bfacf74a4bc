"""Cardinality estimates are exact for uniformly distributed values."""

import pytest

from mrql.planner.estimates import Estimator
from mrql.planner.rules import optimise_plan
from tests.support.shop_catalog import ShopCatalog


@pytest.mark.parametrize(
    ("query", "expected_rows"),
    [
        ("FROM sales WHERE shop IN (1, 2) AND quantity = 3", 2000),
        ("FROM sales WHERE day >= '2024-03-01' AND day < '2024-04-01'", 1e6 * 31 / 366),
        ("FROM sales WHERE shop = 1 OR quantity = 1", 109_000),
        ("FROM sales JOIN items ON item = items.id", 1e6),
        ("FROM sales JOIN items ON item = items.id WHERE items.id <= 100", 10_000),
        ("FROM sales AS a JOIN sales AS b USING (item)", 1e8),
        ("FROM sales WHERE shop IN (SELECT id FROM shops WHERE id > 90)", 100_000),
        ("FROM shops LEFT JOIN sales ON shop = shops.id", 1e6),
        ("SELECT DISTINCT shop, quantity FROM sales", 1000),
        ("SELECT DISTINCT s.* FROM sales JOIN shops AS s ON shop = s.id", 100),
        ("SELECT count(*) FROM sales GROUP BY ROLLUP (shop, quantity)", 1101),
        ("WITH w AS (SELECT DISTINCT shop FROM sales) FROM w UNION ALL FROM w", 200),
        ("FROM sales ORDER BY day LIMIT 5", 5),
    ],
)
def test_row_estimate_is_exact_for_uniform_data(query, expected_rows):
    catalog = ShopCatalog()
    assert Estimator().estimate_row_count(
        optimise_plan(catalog.bind(query), catalog)
    ) == pytest.approx(expected_rows)
