"""The process in which one engine runs one case. It reports each step as a line on stdout."""

import pickle
import shutil
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from benchmarks.case import Case
from benchmarks.engines import ENGINES


def main(engine: str, directory: Path, run_count: int, sample_memory: bool) -> None:
    case: Case = pickle.loads((directory.parent / "case.pickle").read_bytes())
    output_directory = directory / "output"

    def time_run() -> tuple[float, Any]:
        shutil.rmtree(output_directory, ignore_errors=True)
        output_directory.mkdir()
        start = time.perf_counter()
        answer = run()
        return time.perf_counter() - start, answer

    with ExitStack() as stack:
        run = ENGINES[engine](case, output_directory, stack)
        time_run()
        print("cold", time.time(), flush=True)
        for _ in range(run_count):
            answer = None  # Free the previous result before the next run.
            seconds, answer = time_run()
            print("warm", seconds, flush=True)
        if sample_memory:  # Sampling adds overhead, so it uses a separate run.
            answer = None
            print("sample", flush=True)
            _, answer = time_run()
            print("done", flush=True)
            sys.stdin.readline()
        save_answer(
            _read_files(output_directory) if case.writes_files else answer,
            directory / "answer.arrow",
        )


def _read_files(directory: Path) -> Any:
    import polars as pl

    paths = sorted(directory.glob("[!._]*"))
    readers = {".parquet": pl.read_parquet, ".csv": pl.read_csv, ".json": pl.read_ndjson}
    return pl.concat(map(readers[paths[0].suffix], paths)).to_arrow()


def save_answer(answer: Any, path: Path) -> None:
    import pyarrow as pa

    table = pa.table(answer)
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), "sample" in sys.argv[4:])
