"""The Python API: Engine, Job and Result."""

import datetime
import gc
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pandas as pd
import polars as pl
import psutil
import pyarrow as pa
import pytest

import mrql

TABLE = pa.table({"k": [1, 2, 1, 3], "v": [10, 20, 30, None]})
TOTALS_QUERY = "SELECT k, sum(v) AS total FROM t WHERE v > $floor GROUP BY k ORDER BY k"


@pytest.fixture
def engine():
    with mrql.Engine(workers=1) as engine:
        engine.register("t", TABLE)
        yield engine


def fetch_rows(result):
    return [tuple(row.values()) for row in result.to_arrow().to_pylist()]


def test_script_stops_at_first_error_and_retains_definitions(engine):
    with pytest.raises(mrql.Error, match="nowhere"):
        engine.sql("""
            CREATE TABLE u AS FROM t WHERE k = 1; INSERT INTO u VALUES (9, 9);
            CREATE VIEW w AS SELECT sum(v) FROM u; FROM nowhere; DROP TABLE u""")
    assert fetch_rows(engine.sql("FROM w")) == [(49,)]
    assert engine.table_names() == ["t", "u", "w"]


def test_failed_insert_is_atomic(engine):
    engine.sql("CREATE TABLE u (x TINYINT); SET split_size = 64")
    with pytest.raises(mrql.Error):
        engine.sql("INSERT INTO u FROM range(200)")
    assert fetch_rows(engine.sql("SELECT count(*) FROM u")) == [(0,)]


@pytest.mark.parametrize(
    "value",
    [
        *(None, True, 2**40, 0.1, "'; DROP TABLE t; --", b"\0", Decimal("1.50"), [1, None]),
        *(datetime.date(2024, 2, 29), datetime.datetime(2024, 1, 1, 1, 2, 3, 4), {"a": "b"}),
    ],
    ids=repr,
)
def test_parameter_value_round_trips(engine, value):
    assert fetch_rows(engine.sql("SELECT $x", {"x": value})) == [(value,)]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda e: e.sql("SELECT $x"), "x"),
        (lambda e: e.sql("SELECT $x", {"x": object()}), "no SQL type"),
        (lambda e: e.sql("SELECT $x", [1]), "must map names"),
        (lambda e: e.sql(None), "must be text"),
        (lambda e: e.sql(" ; "), "no statement"),
        (lambda e: e.sql("SET wrokers = 2"), 'did you mean "workers"'),
        (lambda e: e.sql("SET workers = 0"), "integer from 1"),
        (lambda e: e.sql("SET memory = 'lots'"), "a size such as"),
        (lambda e: e.sql("SET memory = '1MB'"), "under the minimum"),
        (lambda e: e.sql("SET TimeZone = 'Mars'"), "time zone"),
        (lambda e: e.sql(f"SET temp = '{__file__}'; SELECT 1"), "cannot store temporary files"),
        (lambda e: e.register("u", [1, 2]), "from a list"),
        (lambda e: e.register("u", pd.DataFrame({"x": [1, "a"]})), "cannot read the table"),
        (lambda e: (e.close(), e.sql("SELECT 1")), "closed"),
        (lambda e: mrql.Engine(wrokers=2), 'did you mean "workers"'),
    ],
)
def test_invalid_input_raises_a_descriptive_error(engine, call, message):
    with pytest.raises(mrql.Error, match=message):
        call(engine)


def test_reset_restores_the_constructor_argument():
    with mrql.Engine(memory="1GB") as engine:
        engine.sql("SET memory_limit = '2 GiB'")
        assert engine.settings.memory == 2 << 30
        engine.sql("RESET memory")
        assert engine.settings.memory == 1 << 30


def test_now_is_constant_within_a_query_and_random_is_not(engine):
    query = "SELECT count(DISTINCT now() + to_days(range // 99)), count(DISTINCT random())"
    assert fetch_rows(engine.sql(f"SET split_size = 64; {query} FROM range(40)")) == [(1, 40)]


def test_late_type_change_triggers_a_replan(engine, tmp_path):
    (path := tmp_path / "late.csv").write_text("x\n" + "1\n" * 300_000 + "1.5\n" + "1\n" * 300_000)
    assert fetch_rows(engine.sql("SELECT sum(x) FROM $p", {"p": str(path)})) == [(600_001.5,)]


def test_explain_has_no_side_effects(engine, tmp_path):
    script = f"CREATE TABLE u AS SELECT error('ran') AS e; COPY u TO '{tmp_path}/u.csv'"
    assert all("Stage 1" in result.text for result in engine.script(script, explain=True))
    engine.sql("EXPLAIN CREATE TABLE u AS FROM t")
    assert engine.table_names() == ["t"]
    assert not list(tmp_path.iterdir())


def test_explain_analyze_and_stats_report_counters(engine):
    query = "SELECT range % 10 AS k, count(*) FROM range(4000) GROUP BY k"
    result = engine.sql(f"SET split_size = 8000; SET reducers = 2; EXPLAIN ANALYZE {query}")
    for expected_text in (
        "4,000 in, 40 out",
        "4,000 rows to 40, 99.0% saved",
        "shuffled",
        "40 in, 10 out",
    ):
        assert expected_text in result.text
    stats = json.loads(json.dumps(result.stats.to_dict()))
    assert [len(stage["attempts"]) for stage in stats["stages"]] == [4, 2]
    assert stats["counters"]["tasks_run"] == 6


def test_job_reruns_with_new_parameters_and_current_files(tmp_path):
    (tmp_path / "a.csv").write_text("k,v\n1,10\n2,20\n")
    job = mrql.compile(TOTALS_QUERY, tables={"t": f"{tmp_path}/*.csv"}, params={"floor": 3})
    assert job.schema == pa.schema({"k": pa.int64(), "total": pa.int64()})
    assert "*.csv" in job.stages[0].map
    assert "*.csv" in job.explain()
    assert fetch_rows(job.run()) == [(1, 10), (2, 20)]
    (tmp_path / "b.csv").write_text("k,v\n1,50\n")
    assert fetch_rows(job.run(params={"floor": 15})) == [(1, 50), (2, 20)]


def test_job_does_not_modify_the_engine_catalog(engine):
    job = mrql.compile("CREATE TABLE u AS FROM t; SELECT count(*) FROM u", {"t": TABLE[:1]})
    assert [fetch_rows(job.run(engine)) for _ in range(2)] == [[(1,)]] * 2
    assert (engine.table_names(), engine.sql("FROM t").num_rows) == (["t"], 4)


def test_pandas_and_polars_frames_round_trip(engine):
    large_integer = 2**53 + 1
    engine.register("a", pd.DataFrame({"k": [1, 2], "name": ["x", "y"]}))
    engine.register("b", pl.DataFrame({"k": [1], "n": [large_integer], "ok": [True]}))
    result = engine.sql("SELECT name, n, ok FROM a LEFT JOIN b USING (k) ORDER BY k")
    assert result.to_pandas().to_dict("list") == {
        "name": ["x", "y"],
        "n": [large_integer, None],
        "ok": [True, None],
    }
    assert pl.DataFrame(result).rows() == [("x", large_integer, True), ("y", None, None)]
    engine.register("c", result)
    assert engine.sql("FROM c").to_arrow() == result.to_arrow()


def test_large_result_streams_after_close_from_unlinked_files(tmp_path):
    with mrql.Engine(workers=1, temp=tmp_path, split_size="4MB") as engine:
        result = engine.sql("FROM range(2000000)")
    assert not list(tmp_path.iterdir())
    lengths = [len(batch) for batch in result.batches()]
    assert sum(lengths) == 2_000_000 > 10 * max(lengths)
    assert result.slice(524_287, 3)[0].to_pylist() == [524_287, 524_288, 524_289]
    assert result.to_arrow()[0].to_numpy().sum() == sum(range(2_000_000))


@pytest.mark.skipif(not psutil.LINUX, reason="memory_info().shared exists only on Linux")
def test_streaming_a_result_bounds_resident_memory():
    with mrql.Engine(memory="512MB") as engine:
        result = engine.sql("FROM range(25_000_000)")
    process = psutil.Process()
    initial_bytes, total, peak_bytes = process.memory_info().shared, 0, 0
    for batch in result.batches():
        total += int(batch[0].to_numpy().sum())
        peak_bytes = max(peak_bytes, process.memory_info().shared - initial_bytes)
    assert total == 25_000_000 * 24_999_999 // 2
    assert peak_bytes < 100 << 20


def test_notebook_html_escapes_markup(engine):
    query = """SELECT '<script>' || range AS "<b>", NULL AS n FROM range(100)"""
    for page in (engine.sql(query)._repr_html_(), mrql.compile(query)._repr_html_()):
        assert "&lt;script&gt;" in page
        assert "<script>" not in page
        assert "<b>" not in page
    page = engine.sql(query)._repr_html_()
    assert ("&gt;99" in page, "&gt;50" in page, "100 rows" in page) == (True, False, True)


def test_concurrent_queries_leak_no_descriptors_or_processes(tmp_path):
    process = psutil.Process()
    gc.collect()
    initial_resources = (process.num_fds(), set(process.children()))
    with mrql.Engine(workers=2, temp=tmp_path, inline_size=0, split_size=16) as engine:

        def sum_table(number):
            engine.register(f"t{number}", pa.table({"v": [number] * 5}))
            return fetch_rows(engine.sql(f"SELECT sum(v) FROM t{number}"))

        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(sum_table, range(12))) == [[(5 * n,)] for n in range(12)]
        assert set(process.children()) > initial_resources[1], (
            "workers outlive the thread that started them"
        )
        assert sum_table(1) == [(5,)]
    assert (process.num_fds(), set(process.children())) == initial_resources
    assert not list(tmp_path.iterdir())


def test_a_small_query_starts_no_worker():
    initial_children = set(psutil.Process().children())
    with mrql.Engine(workers=2) as engine:
        engine.register("t", TABLE)
        assert fetch_rows(engine.sql(TOTALS_QUERY, {"floor": 0})) == [(1, 40), (2, 20)]
        assert set(psutil.Process().children()) == initial_children


SCRIPT = """
import os, sys, mrql
assert "pyarrow" not in sys.modules

@mrql.function
def inspect(n: int) -> str:
    import sys
    print("noise")
    heavy = sorted({"lark", "rich", "pandas"} & set(sys.modules))
    return f"{hash('seed')} {heavy} {os.environ['COLOUR']}"

os.environ["COLOUR"] = "red"
engine = mrql.Engine(workers=2, temp=sys.argv[1])
engine.add_function(inspect)
engine.warm_up()
os.environ["COLOUR"] = "blue"
print(*engine.sql("SELECT DISTINCT inspect(range) FROM range(50)").to_arrow()[0])
"""


def test_script_needs_no_main_guard_or_close_call(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    process = subprocess.run([sys.executable, script, tmp_path], capture_output=True, text=True)
    assert process.stdout.split()[1:] == ["[]", "blue"], process.stderr
    assert os.listdir(tmp_path) == ["script.py"]
