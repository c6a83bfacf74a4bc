"""Interactive latency: start-up, a small query, and a large result on stdout."""

import os
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pexpect
import pyarrow as pa
import pyarrow.parquet as pq

import mrql

MRQL = str(Path(sysconfig.get_path("scripts")) / "mrql")
ORDERS = Path(__file__).parents[1] / "queries" / "data" / "orders.csv"
SMALL_QUERY = f"SELECT item, sum(quantity) FROM '{ORDERS}' GROUP BY item"
ENABLE_BRACKETED_PASTE = "\x1b[?2004h"
PRINTED_ROWS = 10_000_000
DUCKDB_COPY = """
import duckdb
connection = duckdb.connect(config={"autoinstall_known_extensions": False})
connection.execute("SET enable_progress_bar = false; COPY 'rows.parquet' TO 'peer.csv'")"""


def time_best_run(run_count: int, action: Callable[[], object]) -> float:
    def time_run() -> float:
        start = time.perf_counter()
        action()
        return time.perf_counter() - start

    return min(time_run() for _ in range(run_count))


def time_process(run_count: int, *command: str, **environment: str) -> float:
    def run() -> None:
        with open("stdout", "wb") as output:
            subprocess.run(command, stdout=output, env=os.environ | environment, check=True)

    return time_best_run(run_count, run)


def time_repl_query(query: str) -> float:
    """Time from pasting `query` until the next prompt enables bracketed paste."""
    environment = {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1", "XDG_STATE_HOME": os.getcwd()}
    with pexpect.spawn(MRQL, env=os.environ | environment, encoding="utf-8") as repl:
        repl.delaybeforesend = None
        repl.expect_exact(ENABLE_BRACKETED_PASTE)

        def run() -> None:
            repl.send(f"\x1b[200~{query};\x1b[201~\r")
            repl.expect_exact(" rows")
            repl.expect_exact(ENABLE_BRACKETED_PASTE)

        return time_best_run(20, run)


def write_rows() -> None:
    random = np.random.default_rng(7)
    names = pa.array([f"name {number}" for number in range(1000)])
    columns = {
        "id": np.arange(PRINTED_ROWS),
        "name": names.take(random.integers(0, len(names), PRINTED_ROWS)),
        "amount": random.integers(0, 1_000_000, PRINTED_ROWS) / 100,
    }
    pq.write_table(pa.table(columns), "rows.parquet", row_group_size=1 << 17)


def main() -> None:
    def print_timing(
        label: str, seconds: float, baseline_label: str = "", baseline: float = 0
    ) -> None:
        ratio = (
            f"  {seconds / baseline:.2f} times {baseline_label} ({baseline:.3f} s)"
            if baseline
            else ""
        )
        print(f"{label:<36} {seconds:7.3f} s{ratio}", flush=True)

    time_python = partial(time_process, 5, sys.executable, "-c")
    small_command = (MRQL, "-c", SMALL_QUERY)
    print_timing("--help", time_process(5, MRQL, "--help"))
    print_timing(
        "first run, nothing compiled",
        time_process(1, *small_command, XDG_CACHE_HOME=os.path.abspath("cache")),
    )
    import_seconds = time_python("import pyarrow.compute")
    print_timing(
        "small group-by, whole process",
        time_process(5, *small_command),
        "importing pyarrow.compute",
        import_seconds,
    )
    with mrql.Engine() as engine:
        print_timing(
            "small group-by, warm engine",
            time_best_run(20, lambda: engine.sql(SMALL_QUERY).to_arrow()),
        )
    print_timing("small group-by, in the REPL", time_repl_query(SMALL_QUERY))
    write_rows()
    print_seconds = time_process(3, MRQL, "-c", "FROM 'rows.parquet'")
    peer_seconds = time_process(3, sys.executable, "-c", DUCKDB_COPY)
    print_timing(
        f"print {PRINTED_ROWS:,} rows as CSV", print_seconds, "DuckDB's COPY", peer_seconds
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="mrql-benchmark-") as directory:
        os.chdir(directory)
        main()
