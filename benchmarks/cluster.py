"""Time TPC-H on Ray, and the scheduler on simulated workers.

"tpch" runs the 22 queries on local mrql, on mrql on one Ray node and on two, and on PySpark, each
with all the cores of this machine. A column gives the seconds of the best warm run, and ≠ if the
answer is not DuckDB's.
Ray and Spark probe external addresses at start-up. The exit status is 1 if mrql's answer differs.
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import permutations
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import pyarrow as pa

import mrql
from benchmarks import tpc
from benchmarks.answers import is_same_answer
from benchmarks.case import Case, Inputs, MissingInputError
from benchmarks.engines import start_duckdb
from benchmarks.report import Table
from benchmarks.simulated_cluster import Cluster, simulate_job
from benchmarks.trial import save_answer

CORE_COUNT = len(os.sched_getaffinity(0))
STORE_BYTES = 4 << 30
Query = Callable[[str], Any]  # Runs SQL and returns the materialized result.


class Timing(NamedTuple):
    seconds: float
    is_correct: bool


def start_local(tables: Mapping[str, str], stack: ExitStack, ray: str | None = None) -> Query:
    engine = stack.enter_context(mrql.Engine(ray=ray))
    for name, path in tables.items():
        engine.register(name, path)
    return lambda sql: engine.sql(sql).to_arrow()


def start_ray(node_count: int, tables: Mapping[str, str], stack: ExitStack) -> Query:
    """Start `node_count` Ray nodes, dividing the cores among them."""
    from ray.cluster_utils import Cluster as Nodes

    cluster = Nodes()
    stack.callback(cluster.shutdown)
    for index in range(node_count):
        cluster.add_node(
            num_cpus=(CORE_COUNT + index) // node_count,
            object_store_memory=STORE_BYTES // node_count,
        )
    return start_local(tables, stack, cluster.address)


def start_spark(tables: Mapping[str, str], stack: ExitStack) -> Query:
    from pyspark.sql import SparkSession

    options = {
        "spark.driver.memory": "8g",
        "spark.sql.shuffle.partitions": 4 * CORE_COUNT,
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
    }
    builder = SparkSession.builder.master(f"local[{CORE_COUNT}]").config(map=options)
    spark = stack.enter_context(builder.getOrCreate())
    for name, path in tables.items():
        spark.read.parquet(path).createOrReplaceTempView(name)
    return lambda sql: spark.sql(sql).toArrow()


ENGINES = {
    "mrql": start_local,
    "ray": partial(start_ray, 1),
    "ray-2": partial(start_ray, 2),
    "spark": start_spark,
}


def time_tpch(cases: Sequence[Case], engines: Sequence[str], run_count: int) -> bool:
    """Run all `cases` on one engine at a time. Return whether mrql's answers are correct."""
    tables = {name: table.path for case in cases for name, table in case.tables.items()}
    timings: dict[str, list[Timing]] = {}
    with tempfile.TemporaryDirectory(prefix="mrql-benchmark-") as name:
        directory = Path(name)
        for case in cases:
            with ExitStack() as stack:
                save_answer(start_duckdb(case, directory, stack)(), directory / case.name)
        for engine in engines:
            with ExitStack() as stack:
                query = ENGINES[engine](tables, stack)
                time_case = partial(_time_case, query, directory, run_count)
                timings[engine] = list(map(time_case, cases))
    _print_timings(cases, timings)
    return all(timing.is_correct for e in timings if e != "spark" for timing in timings[e])


def _time_case(query: Query, directory: Path, run_count: int, case: Case) -> Timing:
    answer: pa.Table = query(case.sql)
    seconds = []
    for _ in range(run_count):
        start = time.perf_counter()
        query(case.sql)
        seconds.append(time.perf_counter() - start)
    save_answer(answer, answer_path := directory / "answer")
    return Timing(min(seconds), is_same_answer(answer_path, directory / case.name, ordered=False))


def _print_timings(cases: Sequence[Case], columns: Mapping[str, Sequence[Timing]]) -> None:
    totals = {engine: sum(t.seconds for t in timings) for engine, timings in columns.items()}
    table = Table("tpch", ["total"], list(columns))
    for case, *timings in zip(cases, *columns.values(), strict=True):
        table.print_row(case.name, [f"{'≠ ' * (not t.is_correct)}{t.seconds:.3f}" for t in timings])
    table.print_row("total", [f"{total:.3f}" for total in totals.values()])
    print()
    for name, other in permutations(columns, 2):
        if name != "spark" and other in ("mrql", "spark"):
            pairs = zip(columns[name], columns[other], strict=True)
            mean = geometric_mean(a.seconds / b.seconds for a, b in pairs)
            print(f"- {name} over {other}: {mean:.3f}; in total {totals[name] / totals[other]:.3f}")


def time_scheduler() -> None:
    """Simulate 2,000 workers, each of which fails on 1% of its tasks."""
    table = Table("maps", ["200,000"], ["reducers", "deaths", "seconds", "tasks/s"])
    reducer_count = 5_000
    for map_count in (25_000, 50_000, 100_000, 200_000):
        cluster = Cluster(2_000, reducer_count, failure_rate=0.01)
        seconds = simulate_job(map_count, reducer_count, cluster).seconds
        rate = round((map_count + reducer_count) / seconds)
        cells = (reducer_count, cluster.failure_count, round(seconds, 1), rate)
        table.print_row(f"{map_count:,}", [f"{cell:,}" for cell in cells])


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.cluster", description=__doc__)
    add = parser.add_argument
    add("suite", choices=("tpch", "scheduler"))
    add("--scale", type=float, default=10.0, help="the TPC-H scale factor")
    add("--data", type=Path, default="build/data", metavar="DIR", help="data directory")
    add("--corpora", type=Path, default=os.environ.get("MRQL_CORPORA"), metavar="DIR")
    add("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    add("--runs", type=int, default=2, help="warm runs of each query")
    arguments = parser.parse_args()
    if arguments.runs < 1 or arguments.scale <= 0:
        parser.error("--runs and --scale must be above 0")
    if arguments.suite == "scheduler":
        time_scheduler()
        return 0
    try:
        cases = tpc.build_tpch_cases(
            Inputs(arguments.data.resolve(), arguments.scale, arguments.corpora)
        )
    except MissingInputError as error:
        parser.error(str(error))
    return 0 if time_tpch(cases, arguments.engines, arguments.runs) else 1


if __name__ == "__main__":
    sys.exit(main())
