import os
import random
import signal
import subprocess
import sys
import time
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mrql
from mrql.planner.types import BIGINT, Field
from mrql.runtime.sinks.targets import open_target
from tests.support.oracle import connect_duckdb

TEXT_FRAGMENTS = ["a", "é", " ", ",", ";", '"', "\\", "\n", "\r", "\t", "NULL", "😀"]
FAILING_QUERY = (
    "SELECT CASE WHEN range = 999 THEN error('late') ELSE range END AS n FROM range(1000)"
)


def read_all_files(directory="."):
    return {str(path): path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def make_random_table(seed):
    rng = random.Random(seed)
    generators = {
        "n": lambda: rng.choice([0, -(2**63), 2**63 - 1, rng.randrange(99)]),
        "f": lambda: rng.choice([1.0, 1e300, 5e-324, float("inf"), rng.random()]),
        "s, t": lambda: "".join(rng.choices(TEXT_FRAGMENTS, k=rng.randrange(4))),
        "b": lambda: rng.random() < 0.5,
        "day": lambda: date.fromordinal(rng.randint(1, 3_000_000)),
        "at": lambda: datetime(2024, 1, 2, 3, microsecond=rng.randrange(10**6)),
    }
    return pa.table(
        {
            n: [generate() if rng.random() < 0.7 else None for _ in range(40)]
            for n, generate in generators.items()
        }
    )


@pytest.mark.parametrize(
    "name",
    ["t.csv", "t.tsv.gz", "t.csv.bz2", "t.json", "t.jsonl.zst", "t.parquet", "t.arrow", "t.arrows"],
)
def test_random_tables_round_trip(name, engine):
    for seed in range(int(os.environ.get("MRQL_EXAMPLES", 4))):
        engine.register("t", table := make_random_table(seed))
        engine.sql(f"SET split_size = 900; COPY t TO '{name}'")
        assert engine.sql(f"FROM '{name}'").to_arrow().equals(table), seed
    assert os.listdir() == [name]


@pytest.mark.parametrize("name", ["t.parquet", "t.arrow"])
def test_every_type_round_trips(name, engine, rows):
    query = """SELECT 1::UTINYINT a, 2::HUGEINT b, 1.25::DECIMAL(9, 2) c, 1.5::DECIMAL(30, 1) d,
        'x'::BLOB e, TIME '10:00:01' f, TIMESTAMPTZ '2024-01-01' g, INTERVAL '1 month 2 days' h,
        [[1.5], NULL] i, {'a b': [INTERVAL 1 DAY]} j, MAP {'k': 1.5} k, NULL l, 1.5::FLOAT m"""
    engine.sql(f"COPY ({query}) TO '{name}'")
    assert rows(f"FROM '{name}'") == rows(query)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("t.csv", ""),
        ("t.csv", "(DELIMITER '|', HEADER false, NULLSTR 'x')"),
        ("t.csv", "(FORCE_QUOTE (n))"),
        ("t.json", ""),
        ("t.json", "(ARRAY true)"),
    ],
)
def test_text_is_what_duckdb_writes(name, options, engine):
    query = """SELECT * FROM (VALUES (1, 1e20::DOUBLE, 'a"b,c', [1, 2], DATE '2024-01-02', 1.50),
        (NULL, 0.1, 'x', NULL, NULL, -0.25)) t(n, f, s, l, d, m)"""
    engine.sql(f"COPY ({query}) TO '{name}' {options}")
    connect_duckdb().sql(f"COPY ({query}) TO 'duck-{name}' {options}")
    assert Path(name).read_text() == Path(f"duck-{name}").read_text()


@pytest.mark.parametrize("path", ["t.csv.gz", "t.parquet", "d/"])
def test_duckdb_reads_what_many_tasks_wrote(path, engine):
    options = "(FORMAT parquet)" if path == "d/" else ""
    query = "SELECT range AS n, 1.25 AS d FROM range(1000) ORDER BY n DESC"
    engine.sql(f"SET split_size = 800; COPY ({query}) TO '{path}' {options}")
    actual = connect_duckdb().sql(f"FROM '{path.replace('/', '/*.parquet')}'").fetchall()
    assert actual == [(n, Decimal("1.25")) for n in reversed(range(1000))]


@pytest.mark.parametrize("path", ["t.csv", "t.parquet", "d/"])
def test_an_empty_result_preserves_its_columns(path, engine):
    options = "(FORMAT csv)" if path == "d/" else ""
    engine.sql(f"COPY (FROM range(0) t(n)) TO '{path}' {options}")
    assert engine.sql(f"FROM '{path}'").to_arrow().to_pydict() == {"n": []}


def test_polars_and_pyarrow_read_a_partitioned_directory(engine):
    engine.sql("COPY (SELECT 1 AS n, 'x' AS k) TO 'd/' (FORMAT parquet, PARTITION_BY (k))")
    expected = [{"n": 1, "k": "x"}]
    assert polars.read_parquet("d").to_dicts() == pq.read_table("d").to_pylist() == expected


def test_a_directory_has_a_file_for_each_partition(engine):
    engine.sql("COPY (FROM range(2) |> DISTRIBUTE BY range INTO 3) TO 'd/' (FORMAT csv)")
    assert sorted(p.name for p in Path("d").glob("part*")) == [
        f"part-0000{n}.csv" for n in range(3)
    ]


@pytest.mark.parametrize(
    "values",
    [["../x", "a/b", "", None, "NULL", "__HIVE_DEFAULT_PARTITION__", "a=b %2F", "."], ["1", "22"]],
)
def test_partition_values_are_escaped_and_round_trip(values, engine, rows):
    engine.register("t", pa.table({"n": range(len(values)), "k": values}))
    engine.sql("COPY t TO 'out/d/' (FORMAT parquet, PARTITION_BY (k))")
    assert {len(path.parts) for path in Path().rglob("*.parquet")} == {4}
    assert rows("FROM 'out/d/' ORDER BY n") == list(enumerate(values))


@pytest.mark.parametrize("is_current_directory", [False, True])
def test_overwriting(is_current_directory, engine, rows, file_writer, monkeypatch):
    file_writer("d/.keep", "mine")
    path = "./" if is_current_directory else "d/"
    if is_current_directory:
        monkeypatch.chdir("d")

    def copy_and_read(values, option):
        query = f"FROM (VALUES {values}) t(k, v)"
        engine.sql(f"COPY ({query}) TO '{path}' (FORMAT csv, PARTITION_BY (k){option})")
        return rows(f"SELECT k, v FROM '{path}'")

    assert copy_and_read("(1, 10), (2, 20)", ", OVERWRITE") == [(1, 10), (2, 20)]
    with pytest.raises(mrql.Error, match="not empty"):
        copy_and_read("(1, 0)", "")
    assert copy_and_read("(2, 21), (3, 31)", ", OVERWRITE_PARTITIONS") == [
        (1, 10),
        (2, 21),
        (3, 31),
    ]
    assert copy_and_read("(4, 40)", ", OVERWRITE") == [(4, 40)]
    assert sorted(os.listdir(path)) == [".keep", ".mrql-manifest", "k=4"]
    file_writer("d/k=4/part-00000.csv", "v\nedited by hand\n")
    with pytest.raises(mrql.Error, match="mrql did not write"):
        copy_and_read("(5, 50)", ", OVERWRITE")


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("COPY (FROM 'd/a.csv') TO 'd/a.csv'", "overlaps"),
        ("COPY (FROM 'd/a.csv') TO 'link/a.csv'", "overlaps"),
        ("COPY (FROM 'd/a.csv') TO 'd/' (FORMAT csv, OVERWRITE)", "overlaps"),
        ("COPY (FROM 'd') TO 'd/more/' (FORMAT csv)", "overlaps"),
        ("COPY (FROM 'd/*.csv') TO 'd/b.csv'", "overlaps"),
        ("COPY (SELECT 1) TO 'd'", "is a directory"),
        ("COPY (SELECT 1) TO 'e/'", "needs a format"),
        ("COPY (SELECT 1 a) TO 'e/' (FORMAT csv, PARTITION_BY (b))", 'column "b"'),
        ("COPY (SELECT 1) TO 'e.parquet' (DELIMITER ';')", "no option"),
        (f"COPY ({FAILING_QUERY}) TO 'd/a.csv'", "late"),
        (f"COPY ({FAILING_QUERY}) TO 'old/' (FORMAT csv, OVERWRITE)", "late"),
    ],
)
def test_a_rejected_or_failed_copy_changes_nothing(statement, message, engine, file_writer):
    file_writer("d/a.csv", "n\n1\n")
    os.symlink("d", "link")
    engine.sql("SET split_size = 800; COPY (SELECT 1 AS n) TO 'old/' (FORMAT csv)")
    before, names = read_all_files(), sorted(os.listdir())
    with pytest.raises(mrql.Error, match=message):
        engine.sql(statement)
    assert (read_all_files(), sorted(os.listdir())) == (before, names)


def test_a_second_writer_is_rejected(engine):
    first = open_target("t.csv", {}, [Field("n", BIGINT)])
    with first.open_staging([]), pytest.raises(mrql.Error, match="another run is writing"):
        engine.sql("COPY (SELECT 1) TO 't.csv'")


def test_a_full_disk_leaves_the_old_output(file_writer):
    file_writer("t.csv", "old\n")
    script = """import mrql, resource
engine = mrql.Engine(workers=1)
engine.sql("COPY (FROM range(10)) TO '.warm.csv'")
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
engine.sql("COPY (FROM range(100000)) TO 't.csv'")"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "cannot write t.csv: File too large" in process.stderr
    assert (sorted(os.listdir()), Path("t.csv").read_text()) == ([".warm.csv", "t.csv"], "old\n")


def test_a_killed_run_leaves_the_old_output_and_the_next_cleans_up(engine):
    copy = "COPY (FROM range(%s)) TO 'd/' (FORMAT arrow, OVERWRITE)"
    engine.sql(copy % 3)
    before = read_all_files("d")
    script = f"import mrql; mrql.Engine(workers=1).sql({copy % 10**9!r})"
    with subprocess.Popen([sys.executable, "-c", script]) as process:
        while process.poll() is None and not any(Path().glob(".mrql-staging*/*")):
            time.sleep(0.005)
        process.kill()
    assert (process.returncode, read_all_files("d")) == (-signal.SIGKILL, before)
    engine.sql(copy % 4)
    assert os.listdir() == ["d"]


def test_the_format_option_overrides_the_extension(rows, tmp_path):
    rows("COPY (SELECT 1 AS n) TO 't.arrows' (FORMAT csv)")
    assert (tmp_path / "t.arrows").read_text() == "n\n1\n"
