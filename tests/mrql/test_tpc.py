"""Unmodified TPC-H and TPC-DS queries match DuckDB. MRQL_TPC_SCALE sets the scale factor."""

import os

import pytest

from benchmarks.case import Inputs
from benchmarks.tpc import generate_tables
from tests.support.corpora import require_corpus
from tests.support.oracle import Oracle, to_rows
from tests.support.sort_order import assert_sort_order

SMALL_SCALES = {"tpch": 0.01, "tpcds": 0.05}


def create_oracle(benchmark, tmp_path_factory):
    require_corpus(benchmark)  # Skip or fail before the tables are generated.
    scale = float(os.environ.get("MRQL_TPC_SCALE", SMALL_SCALES[benchmark]))
    tables = generate_tables(benchmark, Inputs(tmp_path_factory.mktemp(benchmark), scale))
    return Oracle({name: table.path for name, table in tables.items()})


@pytest.fixture(scope="module")
def tpch(tmp_path_factory):
    with create_oracle("tpch", tmp_path_factory) as oracle:
        yield oracle


@pytest.fixture(scope="module")
def tpcds(tmp_path_factory):
    with create_oracle("tpcds", tmp_path_factory) as oracle:
        yield oracle


@pytest.mark.parametrize("number", range(1, 23))
def test_tpch_query_matches_duckdb(tpch, number):
    tpch.check(require_corpus(f"tpch/q{number:02}.sql").read_text(), ordered=True)


@pytest.mark.parametrize("number", range(1, 100))
def test_tpcds_query_matches_duckdb(tpcds, number):
    query = require_corpus(f"tpcds/q{number:02}.sql").read_text()
    assert_sort_order(tpcds.duckdb, query, to_rows(tpcds.check(query)))


def test_tpcds_order_check_fails_on_reversed_rows(tpcds):
    query = require_corpus(
        "tpcds/q36.sql"
    ).read_text()  # One of its sort keys is not an output column.
    rows = to_rows(tpcds.check(query))
    with pytest.raises(AssertionError, match="must have the sort key"):
        assert_sort_order(tpcds.duckdb, query, rows[::-1])
