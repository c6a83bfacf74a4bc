"""Golden plans of the queries in plans.sql. MRQL_UPDATE_GOLDENS=1 rewrites plans.golden."""

import os
from pathlib import Path

import pytest

from mrql.planner.explain import format_plan
from mrql.planner.plan import walk_plan
from mrql.planner.rules import optimise_plan
from mrql.planner.traversal import get_referenced_columns
from tests.support.shop_catalog import ShopCatalog

QUERIES = Path(__file__).with_name("plans.sql").read_text().strip().split("\n\n")
GOLDEN = Path(__file__).with_name("plans.golden")


def optimise_query(query):
    catalog = ShopCatalog()
    bound = catalog.bind(query)
    plan = optimise_plan(bound, catalog)
    assert plan.columns == bound.columns
    return plan


def test_plans_match_the_golden_file():
    actual = "\n".join(f"{q.splitlines()[0]}\n{format_plan(optimise_query(q))}\n" for q in QUERIES)
    if os.environ.get("MRQL_UPDATE_GOLDENS"):
        GOLDEN.write_text(actual)
    assert actual == GOLDEN.read_text()


@pytest.mark.parametrize("query", QUERIES, ids=lambda query: query.splitlines()[0][3:])
def test_each_column_is_defined_once_and_before_its_uses(query):
    defined_columns = []
    for node in walk_plan(optimise_query(query)):
        input_columns = {column for source in node.inputs for column in source.columns}
        assert get_referenced_columns(node) <= input_columns
        defined_columns += [column for column in node.columns if column not in input_columns]
    assert len(defined_columns) == len(set(defined_columns))
