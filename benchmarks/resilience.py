"""Measure the cost of faults, resuming, a memory budget and skew, on TPC-H's lineitem.

Each line compares a run with its baseline, and checks that their answers are the same.
Times include process start-up, except for "incremental", which uses running engines.
"""

import argparse
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import duckdb
import psutil
import pyarrow as pa

import mrql
from benchmarks.case import Inputs
from benchmarks.measure import measure_tree_memory
from benchmarks.simulated_cluster import Cluster, simulate_job
from benchmarks.tpc import GENERATOR, generate_tables

JOB = """
    SELECT n, count(*) AS pairs, sum(quantity) AS quantity FROM (
      SELECT count(*) AS n, sum(l_quantity) AS quantity FROM lineitem
      GROUP BY l_partkey, l_shipmode, l_shipinstruct)
    GROUP BY n ORDER BY n"""
DAILY_JOB = """
    SELECT l_shipmode, count(*) AS n, sum(l_suppkey)::BIGINT AS suppliers, max(l_comment) AS comment
    FROM lineitem GROUP BY l_shipmode ORDER BY l_shipmode"""
MEMORY_INTENSIVE_JOBS = {
    "sort": "COPY (FROM lineitem ORDER BY l_shipdate, l_orderkey, l_linenumber)"
    " TO 'sorted/' (FORMAT parquet, OVERWRITE)",
    "group": "SELECT count(*), max(n) FROM"
    " (SELECT count(*) AS n FROM lineitem GROUP BY l_orderkey, l_partkey, l_comment)",
    "join": "SELECT count(*), max(a.l_comment), sum(b.l_quantity)"
    " FROM lineitem a JOIN lineitem b USING (l_orderkey, l_linenumber)",
    "window": "SELECT sum(r), max(l_comment) FROM (SELECT l_comment,"
    " rank() OVER (PARTITION BY l_suppkey ORDER BY l_extendedprice) AS r FROM lineitem)",
}
SKEWED_JOIN = """
    SET join_strategy = shuffle;
    SELECT count(*), count(o_comment) FROM (
      SELECT CASE WHEN l_partkey % 2 < $hot THEN 1 ELSE l_orderkey END AS key FROM lineitem)
    JOIN orders ON key = o_orderkey"""
DUCKDB_SCRIPT = """
import duckdb, sys
connection = duckdb.connect(config={"autoinstall_known_extensions": False, "memory_limit": "1GB"})
connection.execute("SET enable_progress_bar = false")
connection.read_parquet(sys.argv[1]).create_view("lineitem")
connection.execute(sys.argv[2]).fetchall()"""
FILE_COUNT = 101
_SAMPLE_SECONDS = 0.05

Fault = Callable[[psutil.Process], None]


class Run(NamedTuple):
    seconds: float
    answer: str
    peak_memory: int = 0  # The peak PSS of the process tree in bytes, if it was sampled.


class Comparison(NamedTuple):
    case: str
    run: Run
    baseline: Run
    target_ratio: float
    note: str = ""

    def __str__(self) -> str:
        mismatch = "" if self.run.answer == self.baseline.answer else "  WRONG ANSWER"
        return (
            f"{self.case:<28} {self.run.seconds:7.2f} s {self.baseline.seconds:7.2f} s"
            f" {self.run.seconds / self.baseline.seconds:6.2f} {self.target_ratio:6.2f}"
            f"  {self.note}{mismatch}"
        )


class ResilienceBenchmark:
    def __init__(self, inputs: Inputs, directory: Path) -> None:
        self._inputs, self._directory = inputs, directory
        self._tables = {name: table.path for name, table in generate_tables("tpch", inputs).items()}

    def measure_faults(self) -> Iterator[Comparison]:
        baseline = self._run_best_of_two(JOB)
        killed = self._run_mrql(
            JOB, fault=(_make_worker_fault(signal.SIGKILL), baseline.seconds / 2)
        )
        yield Comparison("worker killed midway", killed, baseline, 1.1)
        # The heartbeat timeout never expires, so only a backup task can recover the stall.
        long_timeout_job = f"SET heartbeat_timeout = 86400; {JOB}"
        stalled = self._run_mrql(
            long_timeout_job, fault=(_make_worker_fault(signal.SIGSTOP), baseline.seconds / 2)
        )
        yield Comparison("task stalled indefinitely", stalled, baseline, 1.3)

    def measure_resume(self) -> Iterator[Comparison]:
        baseline = self._run_best_of_two(JOB)
        full_seconds = self._run_mrql(JOB, "--checkpoint", "full").seconds
        self._run_mrql(
            JOB, "--checkpoint", "killed", fault=(psutil.Process.kill, 0.8 * full_seconds)
        )
        resumed = self._run_mrql(JOB, "--checkpoint", "killed")
        note = f"a full run with --checkpoint takes {full_seconds:.2f} s"
        yield Comparison("resumed after a kill at 80%", resumed, baseline, 0.35, note)

    def measure_incremental(self) -> Iterator[Comparison]:
        *old, new = sorted(
            self._inputs.ensure_dataset("lineitem-parts", self._make_parts).rglob("*.csv")
        )
        (days := self._directory / "days").mkdir()
        for path in old:
            (days / path.name).symlink_to(path)
        view = f"CREATE VIEW lineitem AS FROM '{days}/*.csv'"
        with (
            mrql.Engine(checkpoint=self._directory / "daily") as checkpointed,
            mrql.Engine() as uncached,
        ):
            for engine in (checkpointed, uncached):
                engine.sql(f"{view}; {DAILY_JOB}")
            (days / new.name).symlink_to(new)
            incremental, full = (
                _time_query(engine, DAILY_JOB) for engine in (checkpointed, uncached)
            )
        yield Comparison("1% more files", incremental, full, 0.1)
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
            connection.execute(view)
            yield Comparison(
                "1% more files, to DuckDB", incremental, _time_query(connection, DAILY_JOB), 0.1
            )

    def measure_memory(self) -> Iterator[Comparison]:
        for name, job in MEMORY_INTENSIVE_JOBS.items():
            unlimited = self._run_mrql(job)
            limited = self._run_mrql(job, "--memory", "1GB", sample_memory=True)
            try:
                one_file = job.replace("sorted/", "sorted.parquet")
                peer = self._run_python(
                    ["-c", DUCKDB_SCRIPT, self._tables["lineitem"], one_file], sample_memory=True
                )
                peer_summary = f"{peer.seconds:.2f} s, {peer.peak_memory >> 20} MB"
            except subprocess.CalledProcessError:
                peer_summary = "failed"
            note = f"{limited.peak_memory >> 20} MB (target 1126); DuckDB {peer_summary}"
            yield Comparison(f"{name} in 1 GB", limited, unlimited, 2.0, note)

    def measure_skew(self) -> Iterator[Comparison]:
        uniform, skewed = (
            self._run_best_of_two(SKEWED_JOIN, "-p", f"hot={flag}") for flag in (0, 1)
        )
        yield Comparison("half the rows on one key", skewed, uniform, 1.5)

    def measure_scheduler(self) -> Iterator[Comparison]:
        runs = []
        for map_count in (200_000, 20_000):
            stats = simulate_job(map_count, 5000, Cluster(2000, 5000, failure_rate=0.005))
            runs.append((stats.seconds, stats.counters["tasks_run"]))
        (seconds, task_count), (base_seconds, base_task_count) = runs
        note = f"{task_count / seconds:,.0f} tasks a second (target 5,000), against 20,000 maps"
        case = "200,000 maps, simulated"
        yield Comparison(
            case, Run(seconds, ""), Run(base_seconds, ""), task_count / base_task_count, note
        )

    def _make_parts(self, directory: Path) -> None:
        options = [
            "--tables",
            "lineitem",
            "--parts",
            str(FILE_COUNT),
            "--output-dir",
            str(directory),
        ]
        scale = f"{self._inputs.scale:g}"
        subprocess.run([GENERATOR, "tpch", "csv", "-s", scale, "--quiet", *options], check=True)

    def _run_best_of_two(self, sql: str, *flags: str) -> Run:
        return min(self._run_mrql(sql, *flags) for _ in range(2))

    def _run_mrql(
        self,
        sql: str,
        *flags: str,
        fault: tuple[Fault, float] | None = None,
        sample_memory: bool = False,
    ) -> Run:
        tables = [f"--table={name}={path}" for name, path in self._tables.items()]
        command = ["-c", "import mrql.cli; mrql.cli.main()", *tables, *flags, "-c", sql]
        return self._run_python(command, fault, sample_memory)

    def _run_python(
        self,
        arguments: list[str],
        fault: tuple[Fault, float] | None = None,
        sample_memory: bool = False,
    ) -> Run:
        """Run Python with `arguments`. `fault` is a function to inject and its delay in seconds."""
        start_time, peak = time.perf_counter(), 0
        command = [sys.executable, *arguments]
        with psutil.Popen(
            command, cwd=self._directory, stdout=subprocess.PIPE, text=True
        ) as process:
            if fault is not None:
                time.sleep(fault[1])
                fault[0](process)
            while sample_memory and process.poll() is None:
                peak = max(peak, measure_tree_memory(process))
                time.sleep(_SAMPLE_SECONDS)
            answer = process.communicate()[0]
        if process.returncode and not (fault and process.returncode == -signal.SIGKILL):
            raise subprocess.CalledProcessError(process.returncode, command)
        return Run(time.perf_counter() - start_time, answer, peak)


def _make_worker_fault(signal_number: signal.Signals) -> Fault:
    def signal_worker(coordinator: psutil.Process) -> None:
        if not (workers := [w for server in coordinator.children() for w in server.children()]):
            sys.exit("the job is too short to signal a worker midway: increase --scale")
        workers[0].send_signal(signal_number)

    return signal_worker


def _time_query(engine: mrql.Engine | duckdb.DuckDBPyConnection, sql: str) -> Run:
    start_time = time.perf_counter()
    table = pa.table(engine.sql(sql))
    return Run(time.perf_counter() - start_time, str(table.to_pylist()))


CASES = ("faults", "resume", "incremental", "memory", "skew", "scheduler")


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.resilience", description=__doc__)
    parser.add_argument(
        "cases", nargs="*", metavar="CASE", help=f"{', '.join(CASES)}; default: all"
    )
    parser.add_argument("--scale", type=float, default=10.0, help="the TPC-H scale factor")
    parser.add_argument("--data", type=Path, default="build/data", help="data directory")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"{unknown.pop()} is not one of {', '.join(CASES)}")
    print(f"{'':<28} {'time':>9} {'baseline':>9} {'ratio':>6} {'target':>6}")
    all_correct = True
    with tempfile.TemporaryDirectory(prefix="mrql-benchmark-") as directory:
        benchmark = ResilienceBenchmark(
            Inputs(arguments.data.resolve(), arguments.scale), Path(directory)
        )
        for case in arguments.cases or CASES:
            for comparison in getattr(benchmark, f"measure_{case}")():
                print(comparison, flush=True)
                all_correct &= comparison.run.answer == comparison.baseline.answer
    return 0 if all_correct else 1


if __name__ == "__main__":
    sys.exit(main())
