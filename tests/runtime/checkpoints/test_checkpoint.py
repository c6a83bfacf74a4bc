"""Resuming and incremental recomputation, which must never return a stale result."""

import os
import stat
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

import mrql
from mrql.runtime.checkpoints import open_checkpoint

FILE_COUNT = 12
TOTALS_QUERY = "SELECT k, sum(v) AS total FROM t WHERE v >= $floor GROUP BY k"


class Project:
    """CSV files, and a checkpoint that a new engine opens for each run."""

    def __init__(self, directory):
        self.data_directory, self.checkpoint = directory / "data", directory / "checkpoint"
        self.data_directory.mkdir()
        self.rows = {}
        for file_index in range(FILE_COUNT):
            self.write_file(file_index, [(k, 100 + file_index * 10 + k) for k in range(5)])

    def write_file(self, file_index, rows):
        self.rows[file_index] = rows
        path = self.data_directory / f"{file_index:03}.csv"
        path.write_text("k,v\n" + "".join(f"{k},{v}\n" for k, v in rows))
        return path

    def run(self, query, params=None, functions=(), progress=None, **settings):
        with mrql.Engine(1, checkpoint=self.checkpoint, split_size=1000, **settings) as engine:
            engine.register("t", self.data_directory)
            for function in functions:
                engine.add_function(function)
            return engine.sql(query, params, progress)

    def check_totals(self, floor=0, **settings):
        """Assert that the totals are correct, and return the number of scan tasks that ran."""
        expected = Counter()
        for k, v in (row for rows in self.rows.values() for row in rows if row[1] >= floor):
            expected[k] += v
        result = self.run(TOTALS_QUERY, {"floor": floor}, **settings)
        assert dict(zip(*result.to_arrow().to_pydict().values(), strict=True)) == expected
        return count_scan_tasks(result)

    def list_outputs(self):
        return list((self.checkpoint / "tasks").glob("*.arrow"))


def count_scan_tasks(result):
    return result.stats.stages[0].counters["tasks_run"]


def get_first_value(result):
    return result.to_arrow()[0][0].as_py()


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_only_the_tasks_of_changed_files_run(project):
    assert project.check_totals() == FILE_COUNT
    assert project.run(TOTALS_QUERY, {"floor": 0}).stats.counters["tasks_run"] == 0
    project.write_file(99, [(1, 500)])
    assert project.check_totals() == 1
    project.write_file(3, [(2, 600)])
    assert project.check_totals() == 1
    (project.data_directory / "005.csv").unlink()
    del project.rows[5]
    assert project.check_totals() == 0


def test_an_edit_that_preserves_size_and_mtime_is_detected(project):
    project.check_totals()
    before = (project.data_directory / "003.csv").stat()
    path = project.write_file(3, [(k, v + 500) for k, v in project.rows[3]])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    assert project.check_totals() == 1


def test_parameters_and_settings_invalidate_tasks(project):
    project.check_totals()
    assert project.check_totals(floor=150) == FILE_COUNT
    query = "SELECT max(hour(to_timestamp(v))) FROM t"
    assert [get_first_value(project.run(query, time_zone=z)) for z in ("UTC", "Asia/Tokyo")] == [
        0,
        9,
    ]


def test_similar_queries_have_distinct_digests(project):
    for query in [
        *(f"SELECT sum({e}) FROM t" for e in ("k - v", "v - k", "v - 1", "v - 2", "v // 2")),
        *(f"SELECT count(*) FROM t WHERE k {test}" for test in ("IN (1, 2, 9)", "IN (1, 8, 9)")),
        *(f"SELECT v FROM t ORDER BY v {direction} LIMIT 1" for direction in ("ASC", "DESC")),
    ]:
        with mrql.Engine(workers=1) as reference_engine:
            reference_engine.register("t", project.data_directory)
            assert get_first_value(project.run(query)) == get_first_value(
                reference_engine.sql(query)
            )


def test_a_join_recomputes_only_the_changed_side(project, tmp_path):
    query = f"SELECT count(*) FROM t JOIN '{tmp_path}/keys.csv' USING (k)"
    for keys, reused_count in (("k\n1\n", 0), ("k\n1\n2\n", FILE_COUNT)):
        (tmp_path / "keys.csv").write_text(keys)
        result = project.run(query, join_strategy="shuffle")
        assert get_first_value(result) == FILE_COUNT * (keys.count("\n") - 1)
        assert result.stats.counters["tasks_reused"] == reused_count


@pytest.mark.parametrize("value", ["now()", "random()"])
def test_the_timestamp_and_seed_of_a_finished_run_are_not_reused(project, value):
    first, second = (get_first_value(project.run(f"SELECT min({value}) FROM t")) for _ in range(2))
    assert first != second


def make_shift(amount, version=None, interrupt_path=None):
    @mrql.function(version=version)
    def shift(value: int) -> int:
        if value == 200 and interrupt_path is not None and os.path.exists(interrupt_path):
            raise KeyboardInterrupt
        return value + amount

    return shift


def test_an_interrupted_run_resumes_with_its_original_timestamp(project, tmp_path):
    (interrupt_path := tmp_path / "stop").touch()
    query = "SELECT count(DISTINCT now() + to_days(v // 1000)), max(shift(v)) FROM t"
    with pytest.raises(KeyboardInterrupt):
        project.run(query, functions=[make_shift(1, interrupt_path=str(interrupt_path))])
    interrupt_path.unlink()
    resumed = project.run(query, functions=[make_shift(1, interrupt_path=str(interrupt_path))])
    assert (get_first_value(resumed), count_scan_tasks(resumed)) == (1, 2)
    assert (
        count_scan_tasks(
            project.run(query, functions=[make_shift(1, interrupt_path=str(interrupt_path))])
        )
        == FILE_COUNT
    )


def test_a_versioned_function_is_reused_until_it_changes(project):
    def run(amount, version):
        result = project.run("SELECT min(shift(v)) FROM t", functions=[make_shift(amount, version)])
        return get_first_value(result), count_scan_tasks(result)

    assert [run(1, "a"), run(1, "a"), run(2, "a"), run(2, "b")] == [
        (101, FILE_COUNT),
        (101, 0),
        (102, FILE_COUNT),
        (102, FILE_COUNT),
    ]


def test_an_input_that_changes_during_a_run_is_an_error_and_is_not_recorded(project):
    def edit_input(stats):
        if not stats.stages:
            project.write_file(4, [(0, 999)])

    with pytest.raises(mrql.Error, match="changed while the query ran"):
        project.run(TOTALS_QUERY, {"floor": 0}, progress=edit_input)
    project.check_totals()


def test_damaged_files_are_recomputed(project):
    project.check_totals()
    for index, path in enumerate(sorted((project.checkpoint / "tasks").iterdir())):
        os.truncate(path, 20) if index % 2 else path.unlink()
    assert project.check_totals() == FILE_COUNT


def test_outdated_outputs_are_deleted(project):
    project.check_totals()
    output_count = len(project.list_outputs())
    project.check_totals(floor=101)
    assert len(project.list_outputs()) == output_count
    project.run("SELECT 1")
    assert project.check_totals(floor=101) == 0, "another statement's outputs are not outdated"


def test_concurrent_runs_return_correct_results(project):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(project.check_totals, [0, 0, 150] * 3))


def test_the_directory_is_private_and_versioned(project):
    project.check_totals()
    assert stat.S_IMODE(project.checkpoint.stat().st_mode) == 0o700
    project.checkpoint.chmod(0o777)
    with pytest.raises(mrql.Error, match="other users can write"):
        project.check_totals()
    project.checkpoint.chmod(0o700)
    (project.checkpoint / "format").write_text("mrql checkpoint 0\n")
    with pytest.raises(mrql.Error, match="another format"):
        project.check_totals()


def test_a_directory_with_other_files_is_rejected_and_unchanged(project):
    project.checkpoint = project.data_directory
    with pytest.raises(mrql.Error, match="is not a checkpoint"):
        project.check_totals()
    assert len(list(project.data_directory.iterdir())) == FILE_COUNT


def test_a_directory_of_another_user_is_rejected(project, monkeypatch):
    project.check_totals()
    monkeypatch.setattr(os, "getuid", lambda: project.checkpoint.stat().st_uid + 1)
    with pytest.raises(mrql.Error, match="belongs to another user"):
        project.check_totals()


def test_no_output_is_deleted_while_another_run_is_active(project):
    project.check_totals()
    outputs = set(project.list_outputs())
    with open_checkpoint(str(project.checkpoint), "SELECT 1", None):
        project.check_totals(floor=101)
        assert outputs < set(project.list_outputs())
    assert project.check_totals(floor=101) == 0
    assert outputs.isdisjoint(project.list_outputs())


@pytest.mark.parametrize(("age_days", "expected_scan_count"), [(34, 0), (36, FILE_COUNT)])
def test_outputs_expire_after_35_days(project, age_days, expected_scan_count):
    project.check_totals()
    [output_list] = (project.checkpoint / "jobs").iterdir()
    os.utime(output_list, (timestamp := time.time() - age_days * 24 * 3600, timestamp))
    project.run("SELECT 1")
    assert project.check_totals() == expected_scan_count
