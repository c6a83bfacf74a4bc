"""Fault tolerance with real workers: crashes, hangs, stragglers and lost files."""

import os
import random
import resource
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

import mrql
from tests.support.processes import claim_marker, get_process_tree, is_alive, wait_until

ROW_COUNT = 4000
EXPECTED_TOTAL = [{"total": sum(range(ROW_COUNT))}]
SUM_QUERY = f"SELECT sum(inject_fault(range)) AS total FROM range({ROW_COUNT})"


@pytest.fixture(scope="module")
def shared_engine(tmp_path_factory):
    temp = tmp_path_factory.mktemp("temp")
    with mrql.Engine(workers=2, temp=temp, inline_size=0, split_size=4000) as engine:
        yield engine, temp


@pytest.fixture
def engine(shared_engine):
    engine, temp = shared_engine
    engine.sql("SET backup_tasks = false; RESET heartbeat_timeout; RESET memory; RESET reducers")
    yield engine
    assert not list(temp.iterdir())


@pytest.fixture
def temp(shared_engine):
    return shared_engine[1]


def add_fault_udf(engine, action, marker=None, row=ROW_COUNT - 1):
    """Add a UDF that calls `action` at value `row`: on every attempt, or once with `marker`."""

    @mrql.function
    def inject_fault(value: int) -> int:
        if value == row and (marker is None or claim_marker(marker)):
            action()
        return value

    engine.add_function(inject_fault)


def make_signal_action(signal_number):
    return lambda: os.kill(os.getpid(), signal_number)


def get_loss_notes(result):
    return [a.note for stage in result.stats.stages for a in stage.attempts if a.ending == "lost"]


@pytest.mark.parametrize(
    ("action", "note"),
    [
        (make_signal_action(signal.SIGKILL), "was killed by SIGKILL"),
        (lambda: os._exit(3), "exited with status 3"),
        (make_signal_action(signal.SIGSTOP), "was unresponsive"),
        (lambda: os.killpg(0, signal.SIGKILL), "was lost"),
    ],
    ids=["killed", "exited", "stopped", "fork server killed"],
)
def test_a_lost_worker_is_replaced_and_its_task_run_again(engine, tmp_path, action, note):
    add_fault_udf(engine, action, tmp_path / "once")
    result = engine.sql(f"SET heartbeat_timeout = 0.6; {SUM_QUERY}")
    assert result.to_arrow().to_pylist() == EXPECTED_TOTAL
    assert any(note in text for text in get_loss_notes(result))
    assert result.stats.counters["tasks_retried"] >= 1


def hold_the_gil():
    sum(range(50_000_000))


@pytest.mark.parametrize("action", [lambda: time.sleep(1), hold_the_gil], ids=["waits", "computes"])
def test_a_long_task_does_not_trigger_the_heartbeat_timeout(engine, action):
    add_fault_udf(engine, action)
    assert not get_loss_notes(engine.sql(f"SET heartbeat_timeout = 0.6; {SUM_QUERY}"))


def test_a_task_that_repeatedly_kills_its_worker_fails_the_job(engine):
    add_fault_udf(engine, make_signal_action(signal.SIGTERM))
    with pytest.raises(mrql.Error, match=r"reads range.* failed 4 times.*SIGTERM"):
        engine.sql(SUM_QUERY)
    assert engine.sql("SELECT 1 AS x").to_arrow().to_pylist() == [{"x": 1}]


def test_a_query_error_is_not_retried(engine, tmp_path):
    log = tmp_path / "log"

    def log_and_raise():
        with log.open("a") as file:
            file.write("tried\n")
        raise ValueError("injected error")

    add_fault_udf(engine, log_and_raise)
    with pytest.raises(mrql.Error, match="injected error"):
        engine.sql(SUM_QUERY)
    assert log.read_text() == "tried\n"


def test_an_error_beyond_the_limit_is_ignored(engine):
    predicate = "range NOT BETWEEN 3 AND 999"
    query = f"SELECT (range + 1)::UTINYINT AS x FROM range({ROW_COUNT}) WHERE {predicate}"
    assert engine.sql(f"{query} LIMIT 3").to_arrow()["x"].to_pylist() == [1, 2, 3]


@pytest.mark.parametrize("row", [0, ROW_COUNT - 1])
def test_a_stalled_task_gets_a_backup_without_duplicating_rows(engine, tmp_path, row):
    add_fault_udf(engine, lambda: time.sleep(600), tmp_path / "once", row)
    engine.sql("SET backup_tasks = true; SET backup_after = 0.1")
    result = engine.sql(f"SELECT inject_fault(range) FROM range({ROW_COUNT})")
    assert result.to_arrow()[0].to_pylist() == list(range(ROW_COUNT))
    assert result.stats.counters["tasks_backed_up"] >= 1


def overwrite_file(path):
    path.write_bytes(b"\1" * path.stat().st_size)


@pytest.mark.parametrize(
    "corrupt_file",
    [os.remove, lambda path: os.truncate(path, 200), overwrite_file],
    ids=lambda f: f.__name__,
)
def test_corrupt_intermediates_are_recomputed_from_their_lineage(
    engine, temp, tmp_path, corrupt_file
):
    add_fault_udf(
        engine, lambda: [corrupt_file(p) for p in temp.glob("*/*.arrow")], tmp_path / "once", 2
    )
    result = engine.sql(f"""
        SET reducers = 3;
        FROM range({ROW_COUNT})
        |> AGGREGATE sum(range) AS s GROUP BY range % 1000 AS k
        |> AGGREGATE sum(s) AS s GROUP BY k % 100 AS k
        |> AGGREGATE sum(inject_fault(k) - k + s) AS total""")
    assert result.to_arrow().to_pylist() == EXPECTED_TOTAL
    assert result.stats.stages[0].counters["tasks_retried"], "its files had already been removed"


def test_outputs_of_two_attempts_are_never_mixed(engine, temp, tmp_path):
    @mrql.function
    def random_key(value: int) -> int:
        return random.SystemRandom().randrange(100)

    engine.add_function(random_key)
    add_fault_udf(
        engine, lambda: [p.unlink() for p in temp.glob("*/1-*.arrow")], tmp_path / "once", 50
    )
    result = engine.sql(f"""
        SET reducers = 8;
        FROM range({ROW_COUNT})
        |> AGGREGATE sum(range) AS s GROUP BY random_key(range) AS k
        |> AGGREGATE sum(inject_fault(k) - k + s) AS total""")
    assert (tmp_path / "once").exists()
    assert result.to_arrow().to_pylist() == EXPECTED_TOTAL


def test_an_output_lost_immediately_after_its_write_is_recomputed(tmp_path, monkeypatch):
    rename = os.replace

    def rename_and_delete(partial, path):
        rename(partial, path)
        if claim_marker(tmp_path / "once"):
            os.remove(path)

    monkeypatch.setattr(os, "replace", rename_and_delete)
    with mrql.Engine(workers=1, split_size=4000) as engine:
        add_fault_udf(engine, None, row=-1)
        assert engine.sql(SUM_QUERY).to_arrow().to_pylist() == EXPECTED_TOTAL
    assert (tmp_path / "once").exists()


def test_intermediates_are_deleted_after_their_last_use(engine, temp, tmp_path):
    log = tmp_path / "log"
    add_fault_udf(engine, lambda: log.write_text(str(len(list(temp.glob("*/*"))))), row=29)
    engine.sql(
        "WITH t AS (ITERATE (SELECT 0 AS x) STEP (SELECT inject_fault(x) + 1 FROM t) MAX 30) FROM t"
    )
    assert int(log.read_text()) <= 4


def test_a_hot_key_is_split_among_tasks(engine):
    result = engine.sql("""
        SET join_strategy = shuffle; SET reducers = 4; SET split_size = '100KB';
        SELECT count(*) AS n, sum(b.range) AS s
        FROM (SELECT CASE WHEN range % 2 = 0 THEN 7 ELSE range % 100 END AS k FROM range(100000))
        JOIN range(100) b ON k = b.range""")
    engine.sql("RESET join_strategy; RESET split_size")
    keys = [7 if n % 2 == 0 else n % 100 for n in range(100_000)]
    assert result.to_arrow().to_pylist() == [{"n": len(keys), "s": sum(keys)}]
    joins = [s for s in result.stats.stages if any("part 2 of" in a.label for a in s.attempts)]
    assert max(a.counters["rows_in"] for a in joins[0].attempts) < 30_000


def test_an_allocation_larger_than_the_budget_fails_the_query(engine):
    def allocate_memory():
        allocation = b"x" * (700 << 20)
        time.sleep(600)
        return allocation

    add_fault_udf(engine, allocate_memory)
    with pytest.raises(mrql.Error, match="more than the whole memory budget, 640 MB"):
        engine.sql(f"SET memory = '640MB'; {SUM_QUERY}")


def test_cancel_stops_a_query_and_the_engine_remains_usable(engine, tmp_path):
    add_fault_udf(engine, lambda: time.sleep(600), marker := tmp_path / "once")
    threading.Thread(target=lambda: (wait_until(marker.exists), engine.cancel())).start()
    with pytest.raises(mrql.Error, match="cancelled"):
        engine.sql(SUM_QUERY)
    assert engine.sql(SUM_QUERY).to_arrow().to_pylist() == EXPECTED_TOTAL


def test_ctrl_c_leaves_no_process_and_no_file(engine, tmp_path):
    marker, processes = tmp_path / "once", []
    add_fault_udf(engine, lambda: (marker.write_text(str(os.getppid())), time.sleep(600)))

    def raise_interrupt(stats):
        if marker.exists() and (server_pid := marker.read_text()):
            processes.extend(get_process_tree(psutil.Process(int(server_pid))))
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        engine.sql(SUM_QUERY, progress=raise_interrupt)
    assert len(processes) == 3
    assert not any(map(is_alive, processes))


def test_a_full_disk_is_reported_and_the_previous_output_is_preserved(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    output, temp = tmp_path / "out.csv", tmp_path / "temp"
    job = "COPY (SELECT range::VARCHAR FROM range($n) DISTRIBUTE BY range INTO 2) TO $path"
    with mrql.Engine(workers=1, temp=temp, checkpoint=tmp_path / "checkpoint") as engine:
        engine.sql(job, {"n": 1, "path": str(output)})
        before = output.read_bytes()
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
        try:
            with pytest.raises(mrql.Error, match="disk is full"):
                engine.sql(job, {"n": 200_000, "path": str(output)})
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert output.read_bytes() == before
        assert not list(temp.iterdir())
        engine.sql(job, {"n": 200_000, "path": str(output)})
    assert output.read_text().count("\n") == 200_001


UNGUARDED_SCRIPT = """
import os, pathlib, signal, sys, mrql

@mrql.function
def stall(value: int) -> int:
    pathlib.Path(sys.argv[1], "frozen").touch()
    os.kill(os.getpid(), signal.SIGSTOP)

engine = mrql.Engine(workers=2, temp=sys.argv[1])
engine.add_function(stall)
engine.sql("SELECT stall(range) FROM range(1)")
"""


def test_a_killed_coordinator_leaves_no_workers_and_the_next_run_deletes_its_files(tmp_path):
    (script := tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    with subprocess.Popen([sys.executable, script, tmp_path]) as coordinator:
        try:
            wait_until((tmp_path / "frozen").exists)
            processes = psutil.Process(coordinator.pid).children(recursive=True)
            with mrql.Engine(temp=tmp_path) as engine:
                engine.sql("SELECT 1")
            assert list(tmp_path.glob("mrql-run-*")), (
                "an active run's directory must not be deleted"
            )
        finally:
            coordinator.kill()
    assert len(processes) == 3
    wait_until(lambda: not any(map(is_alive, processes)), timeout_seconds=10)
    with mrql.Engine(temp=tmp_path) as engine:
        engine.sql("SELECT 1")
    assert not list(tmp_path.glob("mrql-run-*"))
