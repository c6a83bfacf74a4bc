"""Partial states of Python aggregates move between processes."""

import os

import pytest

import mrql


@mrql.aggregate
class Tally:
    def __init__(self):
        self.total = 0

    def add(self, value: int):
        self.total += value

    def merge(self, other):
        self.total += other.total

    def finish(self) -> list[int]:
        return [self.total, os.getpid()]


def run_query(query, **settings):
    with mrql.Engine(**settings) as engine:
        engine.add_function(Tally)
        return engine.sql(query)


@pytest.mark.parametrize(
    ("grouping", "expected"),
    [("", [45]), ("GROUP BY range % 2", [20, 25]), ("GROUP BY ROLLUP (range % 2)", [20, 25, 45])],
)
def test_a_small_aggregate_finishes_in_a_worker(grouping, expected):
    result = run_query(f"SELECT tally(range) FROM range(10) {grouping}", workers=2)
    totals, process_ids = zip(*result.to_arrow()[0].to_pylist(), strict=True)
    assert sorted(totals) == expected
    assert os.getpid() not in process_ids


def test_the_calling_process_merges_states_that_workers_checkpointed(tmp_path):
    @mrql.aggregate(version="1")
    class Total(Tally):
        def finish(self) -> int:
            return self.total

    def run_sum(workers, increment):
        settings = {"checkpoint": tmp_path / "c", "split_size": "1KB", "task_memory": "64MB"}
        with mrql.Engine(workers=workers, **settings) as engine:
            engine.add_function(Total)
            return engine.sql(f"SELECT total(n) + {increment} FROM '{tmp_path}/*.csv'")

    for number in (1, 2, 3):
        (tmp_path / f"{number}.csv").write_text(f"n\n{number}\n")
    assert run_sum(workers=2, increment=0).to_arrow()[0].to_pylist() == [6]
    result = run_sum(workers=1, increment=1)
    assert result.to_arrow()[0].to_pylist() == [7]
    assert result.stats.counters["tasks_reused"] > 0


def test_the_size_of_a_state_does_not_depend_on_the_source_file(tmp_path):
    source = """
import collections, mrql

@mrql.aggregate
class CountValues:
    def __init__(self):
        self.counts = collections.defaultdict(lambda: 0)

    def add(self, value: int):
        self.counts[value] += 1

    def merge(self, other):
        self.counts.update(other.counts)

    def finish(self) -> int:
        return len(self.counts)
"""

    def measure_output_bytes(comment):
        (path := tmp_path / "functions.py").write_text(source + comment)
        with mrql.Engine(workers=2, split_size=400) as engine:
            engine.load_functions(path)
            result = engine.sql("SELECT countvalues(range) FROM range(400)")
        assert result.to_arrow()[0].to_pylist() == [400]
        return result.stats.counters["bytes_out"]

    assert measure_output_bytes("# A comment.\n" * 1000) == measure_output_bytes("")
