"""Times the kernels that reimplement a library against that library, on one thread.

Both sides start from the same input and must return equal output. A ratio below 1 favours mrql.
"""

import hashlib
import math
import tempfile
import time
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import mrql
from benchmarks.report import Table
from mrql.planner import types
from mrql.runtime.casts import number_text
from mrql.runtime.columnar.batch import materialize_column
from mrql.runtime.filesystem.path_patterns import find_files
from mrql.runtime.formats.parquet import pages
from mrql.runtime.formats.parquet.metadata import Footer
from mrql.runtime.kernels.copying import PADDING_BYTES
from mrql.runtime.kernels.snappy import decompress_snappy

ROW_COUNT = 1 << 17
RUN_COUNT = 15


class Comparison(NamedTuple):
    name: str
    library: str
    run_kernel: Callable[[], Any]
    run_library: Callable[[], Any]
    normalize: Callable[[Any], Any]  # Makes either side's output comparable. It is not timed.


def generate_columns() -> dict[str, pa.Array]:
    rng = np.random.default_rng(7)
    words = pa.array([f"word{number:x}" for number in range(5000)], pa.large_string())
    categories, *phrase_words = (words.take(rng.zipf(1.3, ROW_COUNT) % 5000) for _ in range(7))
    null_mask = rng.random(ROW_COUNT) < 0.2
    return {
        "sorted keys": pa.array(np.cumsum(rng.integers(0, 4, ROW_COUNT))),
        "random keys": pa.array(rng.integers(0, 10_000_000, ROW_COUNT)),
        "small integers": pa.array(rng.integers(0, 50, ROW_COUNT)),
        "integers with NULLs": pa.array(rng.integers(0, 50, ROW_COUNT), mask=null_mask),
        "prices": pa.array(rng.integers(0, 10_000_000, ROW_COUNT) / 100),
        "random doubles": pa.array(rng.standard_normal(ROW_COUNT)),
        "categories": categories,
        "phrases": pc.binary_join_element_wise(*phrase_words, pa.scalar(" ", words.type)),
    }


def compare_snappy(name: str, column: pa.Array) -> Comparison:
    content = column.buffers()[-1]
    compressed = pa.compress(content, "snappy", asbytes=True)
    source = np.frombuffer(compressed + bytes(PADDING_BYTES), np.uint8)

    def run_kernel() -> Any:
        target = np.empty(len(content) + PADDING_BYTES, np.uint8)
        assert decompress_snappy(source, 0, len(compressed), target, len(content))
        return target[: len(content)]

    run_library = partial(pa.decompress, compressed, len(content), "snappy")
    return Comparison(f"Snappy, {name}", "pyarrow", run_kernel, run_library, bytes)


def compare_parquet(name: str, column: pa.Array, directory: Path, step: int = 1) -> Comparison:
    """Reads every `step`th row. The file is uncompressed, and its footer is parsed in advance."""
    path = directory / f"{name} {step}.parquet"
    pq.write_table(pa.table({"x": column}), path, compression="none")
    (file,) = find_files(str(path))
    footer, reader = Footer(file), pq.ParquetFile(path, pre_buffer=False).reader
    chunks = footer.get_chunks(0)
    layout = pages.get_column_layout(
        footer.metadata.schema.column(0), chunks, footer.fields[0].type
    )
    assert layout is not None
    if name == "categories":  # mrql keeps these dictionary-encoded, so pyarrow may too.
        reader = pq.ParquetFile(path, pre_buffer=False, read_dictionary=["x"]).reader
    row_indices = np.arange(0, len(column), step) if step > 1 else None

    def run_kernel() -> Any:
        stored_column = pages.StoredColumn(file, chunks, layout, footer.row_counts)
        return materialize_column(stored_column.slice_rows(0, len(column)), row_indices)

    def run_library() -> Any:
        array = reader.read_column(0)
        return array if row_indices is None else array.take(row_indices)

    return Comparison(
        f"Parquet, {name}" + f", 1 row in {step}" * (step > 1),
        "pyarrow",
        run_kernel,
        run_library,
        lambda array: array.to_pylist(),
    )


def compare_float_text(name: str, column: pa.Array) -> Comparison:
    """The outputs are compared as numbers, because pyarrow writes 1.0 as 1 and 1e-05 as 0.00001."""
    return Comparison(
        f"float to text, {name}",
        "pyarrow",
        partial(number_text.format_numbers, column, types.DOUBLE),
        partial(column.cast, pa.large_string()),
        lambda texts: list(map(Decimal, texts.to_pylist())),
    )


def compare_digest(algorithm: str, size: int, engine: mrql.Engine) -> Comparison:
    """From an Arrow column to hexadecimal text. mrql's time includes planning the query."""
    rng = np.random.default_rng(size)
    column = pa.array([rng.bytes(size) for _ in range(min(ROW_COUNT // 2, (1 << 23) // size))])
    engine.register(f"bytes_{size}", pa.table({"x": column}))
    hash_bytes = getattr(hashlib, algorithm)
    return Comparison(
        f"{algorithm}, {size} bytes",
        "hashlib",
        lambda: engine.sql(f"SELECT {algorithm}(x) FROM bytes_{size}").to_arrow()[0],
        lambda: pa.array([hash_bytes(value).hexdigest() for value in column.to_pylist()]),
        lambda array: array.to_pylist(),
    )


def generate_comparisons(engine: mrql.Engine, directory: Path) -> Iterator[Comparison]:
    columns = generate_columns()
    for name in ("sorted keys", "random keys", "prices", "random doubles", "phrases"):
        yield compare_snappy(name, columns[name])
    for name, column in columns.items():
        yield compare_parquet(name, column, directory)
    for name in ("small integers", "prices", "phrases"):
        yield compare_parquet(name, columns[name], directory, step=10)
    for name in ("prices", "random doubles"):
        yield compare_float_text(name, columns[name])
    for algorithm in ("md5", "sha1", "sha256"):
        for size in (16, 200, 4000):
            yield compare_digest(algorithm, size, engine)


def measure_best_seconds(*functions: Callable[[], Any]) -> list[float]:
    """Runs alternate between `functions`, so that background load affects them equally."""
    best_seconds = [math.inf] * len(functions)
    for _ in range(RUN_COUNT):
        for index, function in enumerate(functions):
            start = time.perf_counter()
            function()
            best_seconds[index] = min(best_seconds[index], time.perf_counter() - start)
    return best_seconds


def main() -> None:
    pa.set_cpu_count(1)
    with (
        tempfile.TemporaryDirectory(prefix="mrql-benchmark-") as directory,
        mrql.Engine(workers=1) as engine,
    ):
        comparisons = list(generate_comparisons(engine, Path(directory)))
        names = [comparison.name for comparison in comparisons]
        table = Table("kernel", names, ["library", "mrql ms", "library ms", "ratio"])
        for name, library, run_kernel, run_library, normalize in comparisons:
            if normalize(run_kernel()) != normalize(run_library()):
                raise SystemExit(f"{name}: the outputs of mrql and {library} differ")
            seconds, library_seconds = measure_best_seconds(run_kernel, run_library)
            times = [f"{1000 * side:.3f}" for side in (seconds, library_seconds)]
            table.print_row(name, [library, *times, f"{seconds / library_seconds:.2f}"])


if __name__ == "__main__":
    main()
