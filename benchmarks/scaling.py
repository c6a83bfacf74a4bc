"""How mrql's time changes with the worker count, or with the size of the input.

By default each query runs on one worker and on all, in turn. With --tenfold it runs at --scale
and then once at ten times that scale, while the memory of all its processes is sampled.
"""

import os
import shutil
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from statistics import geometric_mean

import psutil

import mrql
from benchmarks.case import Case
from benchmarks.engines import prepare_mrql
from benchmarks.measure import measure_tree_memory
from benchmarks.report import Table
from benchmarks.suites import build_suite_parser, select_cases

CORE_COUNT = len(os.sched_getaffinity(0))
_SAMPLE_SECONDS = 0.25  # Each sample delays the query by several milliseconds.


def time_case(case: Case, engine: mrql.Engine) -> float:
    output_directory = Path(tempfile.mkdtemp(prefix="mrql-benchmark-"))
    try:
        run = prepare_mrql(case, output_directory, engine)
        start = time.perf_counter()
        run()
        return time.perf_counter() - start
    finally:
        shutil.rmtree(output_directory)


def compare_workers(suite: str, cases: Sequence[Case], run_count: int) -> None:
    table = Table(
        suite, [case.name for case in cases], ["1 worker", f"{CORE_COUNT} workers", "faster"]
    )
    speedups = []
    with mrql.Engine(workers=1) as single, mrql.Engine(workers=CORE_COUNT) as multi:
        for case in cases:
            timings = [(time_case(case, single), time_case(case, multi)) for _ in range(run_count)]
            serial, parallel = map(min, zip(*timings, strict=True))
            speedups.append(serial / parallel)
            table.print_row(case.name, [f"{serial:.3f}", f"{parallel:.3f}", f"{speedups[-1]:.2f}"])
    print(f"\n- {CORE_COUNT} workers are {geometric_mean(speedups):.2f} times as fast as one")


def compare_sizes(suite: str, small: Sequence[Case], large: Sequence[Case], run_count: int) -> None:
    column_names = ["seconds", "tenfold", "growth", "MB", "tenfold MB"]
    table, ratios = Table(suite, [case.name for case in small], column_names), []
    for case, tenfold in zip(small, large, strict=True):
        with mrql.Engine() as engine:
            engine.sql(
                "SELECT sum(range) FROM range(10_000_000)"
            )  # A small query starts no worker.
            small_seconds = min(time_case(case, engine) for _ in range(run_count + 1))
            small_memory = measure_tree_memory(psutil.Process())  # Workers retain freed memory.
            large_seconds, peak_memory = _measure_time_and_memory(tenfold, engine)
        ratios.append(large_seconds / small_seconds)
        times = [f"{small_seconds:.3f}", f"{large_seconds:.3f}", f"{ratios[-1]:.1f}"]
        table.print_row(case.name, [*times, str(small_memory >> 20), str(peak_memory >> 20)])
    print(f"\n- ten times the input takes {geometric_mean(ratios):.1f} times as long")


def _measure_time_and_memory(case: Case, engine: mrql.Engine) -> tuple[float, int]:
    peak = 0
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(time_case, case, engine)
        while True:
            completed, _ = wait([future], _SAMPLE_SECONDS)
            peak = max(peak, measure_tree_memory(psutil.Process()))
            if completed:
                return future.result(), peak


def main() -> None:
    parser = build_suite_parser("python -m benchmarks.scaling", __doc__)
    parser.add_argument("--tenfold", action="store_true", help="vary the size, not the workers")
    arguments = parser.parse_args()
    tenfold = dict(select_cases(arguments, 10)) if arguments.tenfold else None
    for suite, cases in select_cases(arguments):
        if tenfold is None:
            compare_workers(suite, cases, arguments.runs)
        elif suite in tenfold:
            compare_sizes(suite, cases, tenfold[suite], arguments.runs)


if __name__ == "__main__":
    main()
