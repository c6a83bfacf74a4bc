"""Lowering of logical plans to stages."""

import collections
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mrql
from tests.support.oracle import Oracle

EDGES = pa.table({"src": range(60), "dst": [(n + 1) % 60 for n in range(60)]})


@pytest.fixture
def engine():
    with mrql.Engine(workers=1, split_size=50_000, reducers=3) as engine:
        engine.register(
            "t", pa.table({"k": [n % 5_000 for n in range(20_000)], "v": range(20_000)})
        )
        engine.register("edges", EDGES)
        yield engine


def explain_query(engine, query):
    return engine.sql(f"EXPLAIN {query}").text


def describe_stages(result):
    return [stage.describe() for stage in result.stats.stages]


def test_operators_with_the_same_key_reuse_the_partitioning(engine):
    engine.sql("SET join_strategy = 'shuffle'")
    query = """SELECT k, total, rank() OVER (PARTITION BY k ORDER BY total)
        FROM (SELECT b.k, sum(a.v) AS total FROM t a JOIN t b USING (k) GROUP BY b.k, b.v)"""
    assert explain_query(engine, query).count("hash(") == 2


@pytest.mark.parametrize(("condition", "shuffled"), [("v % 1000 = 1", False), ("v % 1 = 0", True)])
def test_measured_input_size_selects_broadcast_or_shuffle(engine, condition, shuffled):
    engine.sql("SET task_memory = 400000")
    result = engine.sql(f"SELECT count(*) FROM t a JOIN (FROM t WHERE {condition}) b USING (k)")
    assert result.to_arrow()[0][0].as_py() == (80_000 if shuffled else 80)
    assert (
        any("hash(k)" in stage and "reduce     Join" in stage for stage in describe_stages(result))
        == shuffled
    )


def test_key_filter_is_pushed_below_an_aggregate(engine):
    result = engine.sql(
        """SELECT * FROM (SELECT k, sum(v) FROM t GROUP BY k)
        JOIN (SELECT src AS k FROM edges WHERE dst < 11) USING (k)"""
    )
    assert result.num_rows == 11
    assert result.stats.counters["combine_in"] == 44


def test_limit_skips_the_remaining_splits(engine):
    result = engine.sql("FROM range(1000000000) LIMIT 3")
    assert result.to_arrow()[0].to_pylist() == [0, 1, 2]
    assert result.stats.counters["rows_in"] < 1_000_000


@pytest.mark.parametrize("distribution", ["sorted", "skewed"])
def test_range_partitions_are_balanced(engine, tmp_path, distribution):
    rng = random.Random(0)
    keys = [float(n) if distribution == "sorted" else rng.paretovariate(0.3) for n in range(50_000)]
    engine.register("keys", pa.table({"k": keys}))
    query = "FROM keys DISTRIBUTE BY RANGE (k) INTO 7 SORT BY k"
    engine.sql(f"COPY ({query}) TO '{tmp_path}/out/' (FORMAT parquet)")
    partitions = [
        pq.read_table(path)[0].to_pylist() for path in sorted(tmp_path.glob("out/part-*"))
    ]
    assert len(partitions) == 7
    assert max(map(len, partitions)) < 1.25 * len(keys) / 7
    assert [key for partition in partitions for key in partition] == sorted(keys)


def test_loop_invariant_input_is_scanned_once(engine):
    result = engine.sql(
        """WITH walk AS (ITERATE (SELECT 0::BIGINT AS node)
        STEP (SELECT dst FROM walk JOIN edges ON node + 0 = src * 1) MAX 6) FROM walk"""
    )
    assert result.to_arrow()[0].to_pylist() == [6]
    scans = collections.Counter("Scan edges" in stage for stage in describe_stages(result))
    assert scans[True] == 1


def test_recursive_cte_terminates_at_a_cycle_or_limit():
    with Oracle({"edges": EDGES}) as oracle:
        oracle.check(
            """WITH RECURSIVE seen(node) AS
            (SELECT 0::BIGINT UNION SELECT dst FROM seen JOIN edges ON node = src) FROM seen"""
        )
        oracle.check(
            "WITH RECURSIVE t(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM t) FROM t LIMIT 20",
            ordered=True,
        )


def test_build_side_keys_prune_row_groups(engine, tmp_path):
    days = pa.table({"day": pa.array(range(600_000), pa.int64())})
    pq.write_table(days, tmp_path / "days.parquet", row_group_size=50_000)
    query = f"FROM '{tmp_path}/days.parquet' JOIN (FROM edges WHERE dst < 4) ON day = src + 70000"
    result = engine.sql(query)
    assert sorted(result.to_arrow()["day"].to_pylist()) == [70_000, 70_001, 70_002, 70_059]
    assert result.stats.counters["rows_in"] < 51_000


@pytest.mark.parametrize(("condition", "key_filter_first"), [("v > 5", True), ("v = 5", False)])
def test_key_filter_precedes_a_less_selective_predicate(engine, condition, key_filter_first):
    query = f"FROM t WHERE {condition} AND k IN (SELECT src FROM edges WHERE dst = 6)"
    result = engine.sql(query)
    assert sorted(result.to_arrow()["v"].to_pylist()) == (
        [5_005, 10_005, 15_005] if key_filter_first else [5]
    )
    [scan] = [stage for stage in describe_stages(result) if f"Filter {condition}" in stage]
    assert ("KeyFilter" in scan.partition(f"Filter {condition}")[0]) == key_filter_first
