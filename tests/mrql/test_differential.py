"""Random queries over random tables return DuckDB's results under every configuration.

MRQL_FUZZ_SCALE multiplies the number of examples. The examples have consecutive seeds, starting at
MRQL_FUZZ_SEED, so a failing example runs first when its seed is given.
"""

import os
import random
import re
import threading

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.oracle import Oracle
from tests.support.random_queries import TABLES, QueryGenerator, generate_table

SCALE = int(os.environ.get("MRQL_FUZZ_SCALE", "1"))
SEED = int(os.environ.get("MRQL_FUZZ_SEED", "0"))
EXAMPLE_COUNT = 6 * SCALE
QUERIES_PER_EXAMPLE = 5
# A nested-loop join of larger inputs can take minutes with `batch_rows` = 3.
MAX_INTERMEDIATE_ROWS = 500
PROFILE_TIMEOUT_SECONDS = 5

SMALL_PARTITIONS = {"split_size": 200, "batch_rows": 3, "reducers": 3}
CONFIGURATIONS = {
    "defaults": {},
    "no optimizer": {"optimizer": "false"},
    "broadcast joins": {**SMALL_PARTITIONS, "join_strategy": "broadcast"},
    "shuffle joins": {**SMALL_PARTITIONS, "join_strategy": "shuffle"},
    "two workers": {**SMALL_PARTITIONS, "workers": 2, "inline_size": 0},
    "spilling": {"batch_rows": 4, "reducers": 2, "join_strategy": "shuffle", "task_memory": 64},
}


def count_peak_rows(connection, query):
    """Return the largest row count of any operator in DuckDB's execution of `query`."""
    timer = threading.Timer(PROFILE_TIMEOUT_SECONDS, connection.interrupt)
    timer.start()
    try:
        [(_, profile)] = connection.execute(f"EXPLAIN (ANALYZE, FORMAT json) {query}").fetchall()
    finally:
        timer.cancel()
        timer.join()
    return max(map(int, re.findall(r'"intermediate_rows": (\d+)', profile)))


def generate_query(oracle, rng):
    """Return a query, whether it is ordered, and its uncorrelated subqueries.

    Most random queries return no rows, so 90% of those are discarded.
    """
    while True:
        generator = QueryGenerator(rng)
        query, ordered = generator.generate_statement()
        try:
            if count_peak_rows(oracle.duckdb, query) > MAX_INTERMEDIATE_ROWS:
                continue
            if oracle.duckdb.sql(query).to_arrow_table().num_rows or rng.random() < 0.1:
                return query, ordered, generator.uncorrelated_queries
        except duckdb.ConversionException:  # DuckDB infers too narrow a type for some decimals.
            continue
        except duckdb.InterruptException:
            continue


class Example:
    """The tables of one seed, registered in `oracle`. mrql reads some of them from Parquet."""

    def __init__(self, oracle, rng, directory):
        self.oracle, self.directory, self.tables = oracle, directory, {}
        self.parquet_names = [name for name in TABLES if rng.random() < 0.5]
        for name in TABLES:
            self.register_table(name, generate_table(rng))

    def register_table(self, name, table):
        self.tables[name] = table
        self.oracle.register(name, table)
        if name in self.parquet_names:
            pq.write_table(table, path := self.directory / f"{name}.parquet", row_group_size=5)
            self.oracle.engine.register(name, path)

    def find_error(self, query, ordered):
        """Return the exception that checking `query` raises, unless it is DuckDB's."""
        try:
            self.oracle.check(query, ordered=ordered)
        except duckdb.Error:
            return None
        except Exception as error:
            return error
        return None

    def reduce_failure(self, query, ordered, subqueries):
        """Describe the shortest subquery that fails, after deleting the rows it does not need."""
        candidates = [(subquery, False) for subquery in sorted(subqueries, key=len)]
        failing = next((pair for pair in candidates if self.find_error(*pair)), (query, ordered))
        lines = [f"reduced query: {failing[0]}"]
        for name in (name for name in TABLES if f"{name} AS " in failing[0]):
            for index in reversed(range(self.tables[name].num_rows)):
                table = self.tables[name]
                self.register_table(name, pa.concat_tables([table[:index], table[index + 1 :]]))
                if not self.find_error(*failing):
                    self.register_table(name, table)
            source = "Parquet" if name in self.parquet_names else "Arrow"
            lines += [f"{name} ({source}):", *map(str, self.tables[name].to_pylist())]
        error_text = str(self.find_error(*failing)).removeprefix(f"{failing[0]}\n")
        return "\n".join([*lines, error_text])


def run_example(oracle, configuration, seed, directory):
    rng = random.Random(f"{configuration} {seed}")
    try:
        example = Example(oracle, rng, directory)
        for _ in range(QUERIES_PER_EXAMPLE):
            query, ordered, subqueries = generate_query(oracle, rng)
            try:
                oracle.check(query, ordered=ordered)
            except Exception as error:
                error.add_note(example.reduce_failure(query, ordered, subqueries))
                raise
    except Exception as error:
        test_id = f"tests/mrql/test_differential.py::test_random_queries[{configuration}]"
        error.add_note(f"seed {seed}; to reproduce: MRQL_FUZZ_SEED={seed} pytest '{test_id}'")
        raise


@pytest.mark.parametrize("configuration", CONFIGURATIONS)
def test_random_queries(configuration, tmp_path):
    with Oracle() as oracle:
        for setting, value in CONFIGURATIONS[configuration].items():
            oracle.engine.sql(f"SET {setting} = '{value}'")
        oracle.duckdb.execute("PRAGMA disable_optimizer")  # Excludes DuckDB's optimizer bugs.
        for seed in range(SEED, SEED + EXAMPLE_COUNT):
            run_example(oracle, configuration, seed, tmp_path)


def test_failure_reports_seed_command_and_reduced_query(tmp_path, monkeypatch):
    def fail_on_rows(query, ordered):
        assert "t1 AS " not in query or not oracle.duckdb.table("t1").fetchall()

    with Oracle() as oracle, pytest.raises(AssertionError) as caught:
        monkeypatch.setattr(oracle, "check", fail_on_rows)
        run_example(oracle, "defaults", 7, tmp_path)
    reduction, command = caught.value.__notes__
    assert reduction.startswith("reduced query: SELECT ")
    assert reduction.count("{'k': ") == 1
    assert "MRQL_FUZZ_SEED=7 pytest 'tests/mrql/test_differential.py::" in command
