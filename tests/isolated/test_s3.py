"""S3, against moto's server. Cloud clients probe the network, so run these offline."""

import os
import pickle

import pytest

import mrql
from mrql.planner.types import BIGINT, Field
from mrql.runtime.sinks.targets import open_target


@pytest.fixture(scope="module")
def rows(bucket):
    with mrql.Engine(workers=2, inline_size=0, split_size=2000) as engine:

        def run(sql):
            return [tuple(row.values()) for row in engine.sql(sql).to_arrow().to_pylist()]

        yield run


def list_etags(bucket, prefix):
    items = bucket.objects.filter(Prefix=prefix)
    return {item.key: item.e_tag for item in items if not item.key.endswith("/")}


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl.gz", "t.parquet", "t.arrow"])
def test_a_replaced_file_is_read_again(name, bucket, rows):
    for start in (1000, 2000):
        rows(f"COPY (FROM range({start}, {start + 1000})) TO 's3://data/{name}/{name}'")
        assert rows(f"FROM 's3://data/{name}/*'") == [(n,) for n in range(start, start + 1000)]
    assert list(list_etags(bucket, name)) == [f"{name}/{name}"]


def test_globs_and_directories(bucket, rows):
    for key in ("in/a.csv", "in/b/c.csv", "in/_d.csv", "in/.e/f.csv"):
        bucket.put_object(Key=key, Body=f"name\n{key}\n".encode())
    assert rows("FROM 's3://data/in/'") == [("in/a.csv",), ("in/b/c.csv",)]
    assert rows("FROM 's3://data/in/[a-z]*.csv'") == [("in/a.csv",)]
    assert rows("FROM 's3://data/in/**/c.csv'") == [("in/b/c.csv",)]
    with pytest.raises(mrql.Error, match="no file matches"):
        rows("FROM 's3://data/absent/'")


def test_partitions_are_replaced_only_on_success(bucket, rows):
    copy = "COPY (FROM (VALUES %s) t(k, v)) TO 's3://data/out/' (FORMAT csv, PARTITION_BY (k)%s)"
    rows(copy % ("('a/b', 1), ('c', 2)", ""))
    before = list_etags(bucket, "out/")
    with pytest.raises(mrql.Error, match="not empty"):
        rows(copy % ("('c', 3)", ""))
    with pytest.raises(mrql.Error, match="late"):
        rows(copy % ("('c', error('late')::INT)", ", OVERWRITE"))
    assert list_etags(bucket, "out/") == before
    rows(copy % ("('c', 3)", ", OVERWRITE_PARTITIONS"))
    assert rows("SELECT k, v FROM 's3://data/out/'") == [("a/b", 1), ("c", 3)]
    rows(copy % ("('d', 4)", ", OVERWRITE"))
    assert rows("SELECT k, v FROM 's3://data/out/'") == [("d", 4)]


def test_the_earlier_of_two_writers_fails(rows):
    first = open_target("s3://data/two.csv", {}, [Field("n", BIGINT)])
    with first.open_staging([]):
        rows("COPY (SELECT 2 AS n) TO 's3://data/two.csv'")
        with pytest.raises(mrql.Error, match="another run is writing"):
            first.publish([])
    assert rows("FROM 's3://data/two.csv'") == [(2,)]


def run_with_checkpoint(name, query, functions=()):
    """Return the rows of `query` and the number of reused tasks."""
    options = {"checkpoint": f"s3://data/{name}/", "split_size": "1MB", "reducers": 3}
    with mrql.Engine(workers=1, **options) as engine:
        for function in functions:
            engine.add_function(function)
        result = engine.sql(query)
        actual = [tuple(row.values()) for row in result.to_arrow().to_pylist()]
        return actual, result.stats.counters["tasks_reused"]


def test_a_checkpoint_recomputes_changed_tasks_and_deletes_unused_outputs(bucket):
    query = "SELECT sum(n) FROM 's3://data/days/*.csv' GROUP BY n % 2 ORDER BY 1"
    for day in (1, 2):
        bucket.put_object(Key=f"days/{day}.csv", Body=b"n\n" + b"%d\n" % day * 600_000)
    assert run_with_checkpoint("reuse", query) == ([(600_000,), (1_200_000,)], 0)
    before = list_etags(bucket, "reuse/tasks")
    assert run_with_checkpoint("reuse", query) == ([(600_000,), (1_200_000,)], len(before) // 2)
    bucket.put_object(Key="days/2.csv", Body=b"n\n" + b"4\n" * 600_000)
    actual, reused_count = run_with_checkpoint("reuse", query)
    assert actual == [(600_000,), (2_400_000,)]
    after = list_etags(bucket, "reuse/tasks")
    assert len(after) == len(before) > len(after.keys() & before.keys()) == 2 * reused_count > 0


def test_a_segmented_checkpoint_tolerates_missing_and_untrusted_objects(bucket, tmp_path):
    class UnsafePayload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "executed"),)

    query = """
        SELECT count(*), sum(row_index) FROM (
          SELECT row_number() OVER (PARTITION BY range % 1000 ORDER BY repeat('x', 50) || range)
            AS row_index
          FROM range(400000))"""
    expected = [(400_000, 1000 * 400 * 401 // 2)]
    assert run_with_checkpoint("segmented", query)[0] == expected
    items = sorted(bucket.objects.filter(Prefix="segmented/tasks/"), key=lambda item: item.size)
    items[-1].delete()
    bucket.put_object(Key=items[-2].key.partition("-")[0], Body=pickle.dumps(UnsafePayload()))
    actual, reused_count = run_with_checkpoint("segmented", query)
    assert (actual, reused_count > 0) == (expected, True)
    assert not (tmp_path / "executed").exists()


def test_an_interrupted_run_resumes_from_a_bucket(bucket, tmp_path):
    @mrql.function(batch=True, returns="BIGINT")
    def interrupt_once(numbers):
        if numbers[-1].as_py() == 399_999 and not (tmp_path / "interrupted").exists():
            (tmp_path / "interrupted").touch()
            raise KeyboardInterrupt
        return numbers

    query = "SELECT sum(interrupt_once(range)), count(DISTINCT now()) FROM range(400000)"
    with pytest.raises(KeyboardInterrupt):
        run_with_checkpoint("resumed", query, [interrupt_once])
    actual, reused_count = run_with_checkpoint("resumed", query, [interrupt_once])
    assert (actual, reused_count > 0) == ([(sum(range(400_000)), 1)], True)


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("s3://data/occupied", "is not empty"),
        ("s3://absent/checkpoint", "cannot store a checkpoint"),
    ],
)
def test_invalid_checkpoint_locations(bucket, location, message):
    bucket.put_object(Key="occupied/tasks/mine.txt", Body=b"mine")
    with (
        mrql.Engine(workers=1, checkpoint=location) as engine,
        pytest.raises(mrql.Error, match=message),
    ):
        engine.sql("FROM range(3)")
    assert list(list_etags(bucket, "occupied")) == ["occupied/tasks/mine.txt"]


def test_each_run_has_a_new_timestamp_if_deletion_is_forbidden(bucket, monkeypatch):
    monkeypatch.setattr("mrql.runtime.checkpoints.remote._delete_object", lambda url: None)
    first, second = (
        run_with_checkpoint("undeletable", "SELECT epoch_us(now())")[0] for _ in range(2)
    )
    assert first < second
