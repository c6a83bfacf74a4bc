"""Job results match DuckDB's while processes are killed and files are deleted or truncated.

MRQL_CHAOS_RUNS sets the number of runs. The seed of a run determines its job and its faults, but
not which process or file each fault affects.
"""

import contextlib
import os
import random
import signal
import subprocess
import sys
import threading
import time

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mrql
from tests.support.oracle import connect_duckdb, to_rows
from tests.support.processes import find_fork_servers, get_process_tree, is_alive, wait_until

RUN_COUNT = int(os.environ.get("MRQL_CHAOS_RUNS", "8"))
COORDINATOR_KILL_PERIOD = 8
MAX_FAULTS = 3  # One less than the dispatcher's `MAX_FAILURES`.
SETTINGS = {"split_size": "64KB", "inline_size": 0, "reducers": 5, "backup_after": 0.1}
SETTINGS |= {"heartbeat_timeout": 0.6, "join_strategy": "shuffle"}

STEP_SQL = "SELECT (k * 7 + 1) % 500 AS k, sum(v) % 1000003 AS v FROM {} GROUP BY 1"
JOBS = {
    "join": "SELECT a.k, count(*) AS n, sum(b.v)::BIGINT AS s FROM t a JOIN t b ON a.v = b.id"
    " GROUP BY a.k ORDER BY a.k",
    "sort": "SELECT name, id FROM t ORDER BY name DESC, id",
    "window": "SELECT id, rank() OVER (PARTITION BY k ORDER BY v) AS r FROM t ORDER BY id",
    "iteration": f"WITH r AS (ITERATE (SELECT k, v FROM t) STEP ({STEP_SQL.format('r')}) MAX 3)"
    " SELECT k, v::BIGINT AS v FROM r ORDER BY k",
}
UNROLLED = STEP_SQL.format(f"({STEP_SQL.format('(' + STEP_SQL.format('t') + ')')})")
DUCKDB_QUERIES = JOBS | {"iteration": f"SELECT k, v::BIGINT FROM ({UNROLLED}) ORDER BY k"}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    rng, ids = random.Random(0), range(20_000)
    columns = {
        "id": list(ids),
        "k": [rng.randrange(500) for _ in ids],
        "v": [rng.choice(ids) for _ in ids],
        "name": [f"name {rng.random():.4f}" for _ in ids],
    }
    path = tmp_path_factory.mktemp("chaos") / "t.parquet"
    pq.write_table(pa.table(columns), path, row_group_size=2000)
    return path


@pytest.fixture(scope="module")
def expected(table):
    with connect_duckdb() as duckdb:
        duckdb.execute(f"CREATE VIEW t AS FROM '{table}'")
        return {job: duckdb.execute(query).fetchall() for job, query in DUCKDB_QUERIES.items()}


@pytest.fixture(scope="module")
def target_engine(table):
    """Yield an engine, its fork server, and the duration of each job without faults."""
    other_servers = find_fork_servers()
    with mrql.Engine(workers=2, temp=table.parent / "temp", **SETTINGS) as engine:
        engine.register("t", table)
        engine.sql("SELECT 1")
        (fork_server,) = set(find_fork_servers()) - set(other_servers)
        seconds = {j: min(engine.sql(q).stats.seconds for _ in range(2)) for j, q in JOBS.items()}
        yield engine, fork_server, seconds
        processes = get_process_tree(fork_server)
    assert len(processes) <= 3
    assert not any(map(is_alive, processes))


def inject_fault(rng, fork_server, directory):
    workers, files = get_process_tree(fork_server)[1:], sorted(directory.rglob("*.arrow"))
    fault = rng.choice([signal.SIGKILL, signal.SIGSTOP, "delete", "truncate"])
    with contextlib.suppress(IndexError, FileNotFoundError, psutil.NoSuchProcess):
        if isinstance(fault, signal.Signals):
            rng.choice(workers).send_signal(fault)
            return
        for path in rng.sample(files, min(len(files), 3)):
            if fault == "delete":
                path.unlink()
            else:
                os.truncate(path, int(path.stat().st_size * rng.random()))


@contextlib.contextmanager
def inject_faults(rng, fork_server, directory, seconds):
    stopped = threading.Event()

    def run():
        for _ in range(MAX_FAULTS):
            if not stopped.wait(rng.random() * seconds / 2):
                inject_fault(rng, fork_server, directory)

    (thread := threading.Thread(target=run)).start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()


def make_copy_sql(job, output):
    return f"COPY ({JOBS[job]}) TO '{output}/' (FORMAT parquet, OVERWRITE)"


def read_output_rows(output):
    parts = sorted(output.glob("part-*.parquet"))
    return [row for part in parts for row in to_rows(pq.read_table(part))]


def run_and_kill_coordinator(rng, script, table, directory, seconds):
    """Run `script` in a subprocess, and kill it at a random time after its first task."""
    settings = "".join(f"SET {name} = '{value}';" for name, value in SETTINGS.items())
    command = [sys.executable, "-c", "import mrql.cli; mrql.cli.main()", "-j2", f"-tt={table}"]
    command += ["--temp", directory / "temp", "--checkpoint", directory / "checkpoint"]
    command += ["-c", settings + script]
    with subprocess.Popen(command) as coordinator:
        try:
            wait_until(lambda: list(directory.glob("checkpoint/jobs/" + "?" * 32)))
            processes = [
                p
                for fork_server in find_fork_servers(coordinator.pid)
                for p in get_process_tree(fork_server)
            ]
            time.sleep(rng.random() * seconds * 2)
            if processes:
                inject_fault(rng, processes[0], directory / "checkpoint")
        finally:
            coordinator.kill()
    wait_until(lambda: not any(map(is_alive, processes)), timeout_seconds=10)


@pytest.mark.parametrize("seed", range(RUN_COUNT))
def test_injected_faults_do_not_change_the_result(target_engine, table, expected, tmp_path, seed):
    engine, fork_server, seconds = target_engine
    rng, output, temp = random.Random(seed), tmp_path / "out", table.parent / "temp"
    job = rng.choice(list(JOBS))
    if seed % COORDINATOR_KILL_PERIOD == COORDINATOR_KILL_PERIOD - 1:
        run_and_kill_coordinator(rng, make_copy_sql(job, output), table, tmp_path, seconds[job])
        assert read_output_rows(output) in ([], expected[job])
        resume_sql = f"SET checkpoint = '{tmp_path}/checkpoint'; SET temp = '{tmp_path}/temp';"
        with inject_faults(rng, fork_server, tmp_path / "checkpoint", seconds[job]):
            mrql.compile(resume_sql + make_copy_sql(job, output), engine=engine).run()
        assert read_output_rows(output) == expected[job]
        temp = tmp_path / "temp"
    elif seed % 2:
        with inject_faults(rng, fork_server, temp, seconds[job]):
            engine.sql(make_copy_sql(job, output))
        assert read_output_rows(output) == expected[job]
    else:
        with inject_faults(rng, fork_server, temp, seconds[job]):
            result = engine.sql(JOBS[job])
        assert to_rows(result.to_arrow()) == expected[job]
    assert not list(temp.iterdir())
