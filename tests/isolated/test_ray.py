"""Tests on a Ray cluster: a head without CPUs, and two nodes with separate temp directories."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ray
from ray.cluster_utils import Cluster
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

import mrql
from benchmarks import tpc
from benchmarks.case import Inputs
from tests.support.corpora import require_corpus
from tests.support.oracle import assert_same_rows, to_rows
from tests.support.processes import wait_until

QUERIES = Path(__file__).parents[2] / "queries"
STORE_BYTES = 80 << 20
# With these settings, small inputs produce as many tasks and shuffles as large inputs do.
SMALL_TASKS = {"split_size": "100KB", "inline_size": 0}


class LocalCluster:
    def __init__(self, tmp_path_factory):
        self._tmp_path_factory = tmp_path_factory
        short_timeouts = {
            "health_check_period_ms": 500,
            "health_check_initial_delay_ms": 0,
            "oom_grace_period_s": 0,
        }
        head = {"num_cpus": 0, "object_store_memory": STORE_BYTES, "_system_config": short_timeouts}
        self._cluster = Cluster(initialize_head=True, head_node_args=head)
        self.address = self._cluster.address
        self.worker_nodes = []

    def add(self, **environment):
        environment["TMPDIR"] = str(self._tmp_path_factory.mktemp("node"))
        node = self._cluster.add_node(
            num_cpus=1, object_store_memory=STORE_BYTES, env_vars=environment
        )
        self.worker_nodes.append(node)
        return node

    def remove(self, node):
        self.worker_nodes.remove(node)
        self._cluster.remove_node(node, allow_graceful=False)

    def shutdown(self):
        self._cluster.shutdown()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, bucket):
    nodes = LocalCluster(tmp_path_factory)
    try:
        yield nodes
    finally:
        nodes.shutdown()


@pytest.fixture(scope="module")
def shared_engine(cluster):
    with mrql.Engine(ray=cluster.address, **SMALL_TASKS) as engine:
        yield engine


@pytest.fixture
def nodes(cluster):
    while len(cluster.worker_nodes) < 2:
        cluster.add()
    return cluster


@pytest.fixture
def engine(nodes, shared_engine):
    """An engine with both workers running, and without the definitions of other tests."""

    @mrql.function(batch=True, returns="BIGINT")
    def get_pid(numbers):
        return pa.array([os.getpid()] * len(numbers))

    engine, probe = branch_engine(shared_engine), branch_engine(shared_engine)
    probe.add_function(get_pid)
    query = "SELECT DISTINCT get_pid(range) FROM range(100000)"
    wait_until(lambda: probe.sql(query).num_rows == 2, timeout_seconds=120)
    return engine


def branch_engine(engine):
    branch = mrql.Engine()
    branch.session = engine.session.clone()
    return branch


@pytest.fixture
def local_engine():
    with mrql.Engine(workers=1) as engine:
        yield engine


@pytest.fixture(scope="module")
def tpch(tmp_path_factory):
    return tpc.build_tpch_cases(Inputs(tmp_path_factory.mktemp("tpch"), 0.02, require_corpus()))


@pytest.fixture
def examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "queries").symlink_to(QUERIES)
    return sorted(QUERIES.rglob("*.sql"))


def query_rows(engine, script, progress=None):
    return to_rows(engine.sql(script, progress=progress).to_arrow())


def list_attempts(stats):
    return [attempt for stage in stats.stages for attempt in stage.attempts]


def check_tpch(cases, engine, local_engine, progress=None):
    for case in cases:
        for name, table in case.tables.items():
            engine.register(name, table.path)
            local_engine.register(name, table.path)
        actual = query_rows(engine, case.sql, progress)
        assert_same_rows(
            actual, query_rows(local_engine, case.sql), ordered=True, context=case.name
        )


def check_examples(examples, engine, local_engine, progress=None):
    def run(runner, script, progress=None):
        shutil.rmtree("out", ignore_errors=True)
        runner = branch_engine(runner)
        runner.load_functions("queries/functions.py")
        return query_rows(runner, script, progress)

    for example in examples:
        script = example.read_text()
        actual = run(engine, script, progress)
        assert actual
        assert_same_rows(actual, run(local_engine, script), ordered=True, context=example.stem)


def fill_store(node):
    """Return an actor that pins the entire object store of `node`, so that outputs spill."""

    @ray.remote(scheduling_strategy=NodeAffinitySchedulingStrategy(node.node_id, soft=False))
    class StoreFiller:
        def pin_array(self):
            self._pinned = ray.get(ray.put(np.zeros(STORE_BYTES - 4096, np.uint8)))

    ray.get((filler := StoreFiller.remote()).pin_array.remote())
    return filler


class FaultInjector:
    """A progress callback that replaces one node, once, when both store required outputs."""

    def __init__(self, nodes):
        self._nodes = nodes
        self._faulted_stats = None
        self._store_fillers = list(map(fill_store, nodes.worker_nodes))

    def __call__(self, stats):
        if self._faulted_stats is not None:
            return
        for stage in stats.stages:
            finished = {attempt.worker for attempt in stage.attempts if attempt.ending == "done"}
            if stage.end is None and len(finished) == 2:
                self._faulted_stats = stats
                self._nodes.remove(self._nodes.worker_nodes[0])
                self._store_fillers.append(fill_store(self._nodes.add()))
                return
        time.sleep(0.1)  # Exceed the progress interval, so that no step is skipped.

    def check_outputs_were_recomputed(self):
        stages = self._faulted_stats.stages
        finished = [(s.number, a.task) for s in stages for a in s.attempts if a.ending == "done"]
        assert len(finished) > len(set(finished))

    def close(self):
        for actor in self._store_fillers:
            ray.kill(actor)


@pytest.fixture
def fault_injector(nodes, engine):
    yield (injector := FaultInjector(nodes))
    injector.close()


def test_tpch(tpch, engine, local_engine):
    assert len(tpch) == 22
    check_tpch(tpch, engine, local_engine)


def test_tpch_with_full_stores_and_a_lost_node(tpch, engine, local_engine, fault_injector):
    engine.sql("SET join_strategy = 'shuffle'; SET split_size = '300KB'")
    check_tpch(tpch, engine, local_engine, fault_injector)
    fault_injector.check_outputs_were_recomputed()


def test_examples_with_full_stores_and_a_lost_node(examples, engine, local_engine, fault_injector):
    engine.sql("SET split_size = '20KB'")
    largest_first = sorted(examples, key=lambda path: path.stem != "terasort")
    check_examples(largest_first, engine, local_engine, fault_injector)
    fault_injector.check_outputs_were_recomputed()


def test_examples(examples, engine, local_engine):
    check_examples(examples, engine, local_engine)


def test_a_shuffle_larger_than_the_object_stores(engine):
    row_count = 600_000
    engine.sql("SET split_size = '200KB'; SET reducers = 12")
    result = engine.sql(f"""
        SELECT count(*), sum(n), sum(length(text)), sum(row_index)
        FROM (SELECT n, text, row_number() OVER (PARTITION BY n % 1000 ORDER BY text) AS row_index
              FROM (SELECT range AS n, rpad(range::VARCHAR, 500, '.') AS text
                    FROM range({row_count})))
    """)
    assert to_rows(result.to_arrow()) == [
        (row_count, sum(range(row_count)), 500 * row_count, 1000 * 600 * 601 // 2)
    ]
    assert result.stats.stages[0].counters["bytes_out"] > 3 * STORE_BYTES


def test_tables_from_python_and_large_results(engine):
    table = pa.table({"n": np.arange(2_500_000)})
    engine.register("numbers", table)
    engine.sql("SET backup_tasks = false")  # An accepted backup would add a third worker.
    engine.sql("SET split_size = '20MB'; CREATE TABLE doubled AS SELECT 2 * n AS n FROM numbers")
    result = engine.sql("FROM doubled ORDER BY n DESC")
    assert np.array_equal(result.to_arrow()["n"], 2 * np.arange(2_500_000)[::-1])
    assert len({attempt.worker for attempt in list_attempts(result.stats)}) == 2


def test_a_task_runs_on_the_node_of_its_input(engine):
    stats = engine.sql("""
        SET backup_tasks = false;
        WITH t AS (ITERATE (SELECT 1 AS n) STEP (SELECT n + 1 FROM t) MAX 10)
        SELECT n FROM t
    """).stats
    assert len(stats.stages) > 10
    workers = {stage.number: {a.worker for a in stage.attempts} for stage in stats.stages}
    assert all(workers[s.number] == workers[s.reads[0]] for s in stats.stages if len(s.reads) == 1)


def test_error_messages_match_local_execution(engine, local_engine):
    messages = []
    for runner in (engine, local_engine):
        with pytest.raises(mrql.Error) as raised:
            runner.sql("SELECT (range || 'x')::INTEGER FROM range(100000)")
        messages.append(str(raised.value))
    assert messages[0] == messages[1]


def test_a_backup_replaces_a_straggler_without_losing_its_outputs(engine, tmp_path):
    @mrql.function
    def stall_once(n: int) -> int:
        if n == 99_999 and not (tmp_path / "stalled").exists():
            (tmp_path / "stalled").touch()
            time.sleep(600)
        return n

    engine.add_function(stall_once)
    result = engine.sql("SELECT count(DISTINCT stall_once(range)) FROM range(100000)")
    assert to_rows(result.to_arrow()) == [(100_000,)]
    assert result.stats.counters["tasks_backed_up"] >= 1
    assert result.stats.counters["tasks_retried"] == 0


def test_a_worker_crash_causes_one_retry(engine, tmp_path):
    @mrql.function
    def crash_once(n: int) -> int:
        if n == 99_999 and not (tmp_path / "crashed").exists():
            (tmp_path / "crashed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return n

    engine.add_function(crash_once)
    engine.sql("SET backup_tasks = false")
    result = engine.sql("SELECT count(DISTINCT crash_once(range)) FROM range(100000)")
    assert to_rows(result.to_arrow()) == [(100_000,)]
    assert result.stats.counters["tasks_retried"] == 1


def test_a_checkpoint_is_reused(engine, tmp_path):
    engine.sql(f"SET checkpoint = '{tmp_path}/checkpoint'")
    query = "SELECT range % 3, count(*) FROM range(90000) GROUP BY 1 ORDER BY 1"
    first, second = engine.sql(query), engine.sql(query)
    assert to_rows(second.to_arrow()) == [(0, 30_000), (1, 30_000), (2, 30_000)]
    assert second.stats.counters["tasks_reused"] == first.stats.counters["tasks_run"] > 2


def test_inputs_outputs_and_a_checkpoint_in_s3(engine):
    engine.sql(
        "COPY (SELECT n, n % 7 * 100 status FROM range(90000) t(n)) TO 's3://data/logs/a.parquet'"
    )
    engine.sql("SET checkpoint = 's3://data/ray-checkpoint'")
    engine.sql("""COPY (FROM 's3://data/logs/*.parquet' WHERE status = 500)
                  TO 's3://data/errors/' (FORMAT parquet)""")
    query = "SELECT n % 2, count(*) FROM 's3://data/errors/' GROUP BY 1 ORDER BY 1"
    first, second = engine.sql(query), engine.sql(query)
    errors = [n % 2 for n in range(5, 90_000, 7)]
    assert to_rows(second.to_arrow()) == [(0, errors.count(0)), (1, errors.count(1))]
    assert second.stats.counters["tasks_reused"] == first.stats.counters["tasks_run"] > 1


def test_paths_that_only_the_driver_can_access(engine, tmp_path):
    pq.write_table(pa.table({"n": [1]}), tmp_path / "private.parquet")
    descriptor = os.dup2(original_descriptor := os.open(tmp_path, os.O_RDONLY), 999)
    directory = f"/proc/self/fd/{descriptor}"
    try:
        message = f"the node .* cannot access {directory}/private"
        with pytest.raises(mrql.Error, match=message) as raised:
            engine.sql(f"SELECT n FROM '{directory}/private.parquet'")
        assert "all nodes mount" in raised.value.hint
        with pytest.raises(mrql.Error, match=r"the node .* cannot access the checkpoint"):
            engine.sql(f"SET checkpoint = '{directory}/checkpoint'; FROM range(5)")
    finally:
        os.close(descriptor)
        os.close(original_descriptor)


def test_the_command_line_and_ctrl_c(nodes, tmp_path):
    (tmp_path / "random.py").write_text("raise SystemExit('the directory shadows a module')")
    (tmp_path / "slow.py").write_text(
        "import os, pathlib, time, mrql\n"
        "@mrql.function\n"
        "def print_line(n: int) -> int:\n"
        "    print('noise', flush=True)\n"
        "    return n\n"
        "@mrql.function\n"
        "def hang(n: int) -> int:\n"
        "    pathlib.Path(f'worker-{os.getpid()}').touch()\n"
        "    time.sleep(600)\n"
    )
    script = "SELECT print_line(range) AS n FROM range(2); SELECT hang(range) FROM range(1)"
    options = ["--functions", "slow.py", "--stats", "stats.json", "--report", "report.html"]
    command = [sys.executable, "-P", "-m", "mrql", "--ray", nodes.address, *options, "-c", script]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        try:
            [marker, *_] = wait_until(lambda: list(tmp_path.glob("worker-*")), timeout_seconds=120)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=30)[0] == "n\n0\n1\n"
        finally:
            process.kill()
    assert process.returncode == 130
    wait_until(lambda: not Path("/proc", marker.name.removeprefix("worker-")).exists())
    assert "print_line" in json.dumps(json.loads((tmp_path / "stats.json").read_text()))
    assert "worker" in (tmp_path / "report.html").read_text()


def test_a_node_that_joins_gets_work(nodes, engine, tmp_path):
    @mrql.function(batch=True, returns="BOOLEAN")
    def is_new_node(numbers):
        if is_new := "NEW_NODE" in os.environ:
            (tmp_path / "joined").touch()
        deadline = time.monotonic() + 120
        while not (tmp_path / "joined").exists() and time.monotonic() < deadline:
            time.sleep(0.05)
        return pa.array([is_new] * len(numbers))

    def add_node(stats):
        if list_attempts(stats) and len(nodes.worker_nodes) == 2:
            nodes.add(NEW_NODE="1")

    engine.add_function(is_new_node)
    engine.sql("SET backup_tasks = false")
    try:
        actual = query_rows(
            engine, "SELECT DISTINCT is_new_node(range) FROM range(200000)", add_node
        )
    finally:
        nodes.remove(nodes.worker_nodes[-1])
    assert sorted(actual) == [(False,), (True,)]


@pytest.mark.parametrize(
    ("package", "message"),
    [("other", "has another version of mrql"), ("missing", "cannot run mrql: .*not here")],
)
def test_a_node_with_a_different_or_missing_mrql(nodes, shared_engine, tmp_path, package, message):
    copy = tmp_path / "mrql"
    for name in ("mrql", "mrql.grammar", "mrql.planner", "mrql.runtime"):
        shutil.copytree(sys.modules[name].__path__[0], tmp_path / name.replace(".", "/"))
    with open(copy / "runtime/__init__.py", "a") as changed:
        print("pass" if package == "other" else "raise ImportError('not here')", file=changed)
    node = nodes.add(PYTHONPATH=str(tmp_path))
    try:
        with pytest.raises(mrql.Error, match=f"the node .* {message}") as raised:
            wait_until(lambda: not shared_engine.sql("FROM range(1)"), timeout_seconds=120)
        assert "install the same mrql" in raised.value.hint
    finally:
        nodes.remove(node)
        wait_until(lambda: sum(node["Alive"] for node in ray.nodes()) == 3)


@pytest.mark.parametrize("listener", ["none", "not ray"])
def test_no_cluster_at_the_address(listener):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listener == "not ray":
            port.listen()
        address = f"127.0.0.1:{port.getsockname()[1]}"
        command = [sys.executable, "-P", "-m", "mrql", "--ray", address, "-c", "SELECT 1"]
        process = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (process.returncode, process.stdout) == (1, "")
    assert f"no Ray cluster answers at {address}" in process.stderr
    assert "ray start" in process.stderr


def test_a_malformed_address():
    with pytest.raises(mrql.Error, match="is HOST:PORT or auto"):
        mrql.Engine(ray="ray://127.0.0.1:10001").sql("SELECT 1")
