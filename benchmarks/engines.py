"""Sets up each engine for a case. Imports are local, so that start-up times are comparable."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from benchmarks.case import OUTPUT_PLACEHOLDER, Case

Run = Callable[[], Any]  # Returns the materialized result as an Arrow-compatible object.


def _get_sql(case: Case, engine: str, output_directory: Path) -> str:
    return str(case.get_program(engine)).replace(
        OUTPUT_PLACEHOLDER, str(output_directory).replace("'", "''")
    )


def _make_view_sql(name: str, reader: str, path: str, options: str = "") -> str:
    quoted = path.replace("'", "''")
    return f"CREATE OR REPLACE VIEW {name} AS FROM {reader}('{quoted}'{options})"


def start_mrql(case: Case, output_directory: Path, stack: ExitStack) -> Run:
    import mrql

    return prepare_mrql(case, output_directory, stack.enter_context(mrql.Engine()))


def prepare_mrql(case: Case, output_directory: Path, engine: Any) -> Run:
    import mrql

    for name, table in case.tables.items():
        engine.sql(_make_view_sql(name, f"read_{table.format}", table.path))
    if case.function is not None:
        engine.add_function(mrql.function(case.function))
    sql = _get_sql(case, "mrql", output_directory)
    return lambda: engine.sql(sql).to_arrow()


def start_duckdb(case: Case, output_directory: Path, stack: ExitStack) -> Run:
    import duckdb

    connection = stack.enter_context(duckdb.connect(config={"autoinstall_known_extensions": False}))
    connection.execute("SET enable_progress_bar = false")
    for name, table in case.tables.items():
        if table.format == "arrow":
            import pyarrow.dataset
            import pyarrow.fs

            mmap_filesystem = pyarrow.fs.LocalFileSystem(use_mmap=True)
            connection.register(
                name, pyarrow.dataset.dataset(table.path, None, "ipc", mmap_filesystem)
            )
        elif table.format == "lines":
            line_options = ", columns={line: VARCHAR}, delim=E'\\x01', quote='', auto_detect=false"
            connection.execute(_make_view_sql(name, "read_csv", table.path, line_options))
        else:
            connection.execute(_make_view_sql(name, f"read_{table.format}", table.path))
    if case.function is not None:
        connection.create_function(case.function.__name__, case.function)
    sql = _get_sql(case, "duckdb", output_directory)
    return lambda: None if (rows := connection.sql(sql)) is None else rows.to_arrow_table()


def start_polars(case: Case, output_directory: Path, stack: ExitStack) -> Run:
    import polars as pl

    readers: dict[str, Callable[[str], pl.LazyFrame]] = {
        "parquet": pl.scan_parquet,
        "arrow": pl.scan_ipc,
        "csv": lambda path: pl.scan_csv(path, try_parse_dates=True),
        "json": pl.scan_ndjson,
        "lines": lambda path: pl.scan_lines(path, name="line"),
    }
    tables = {name: readers[table.format](table.path) for name, table in case.tables.items()}
    if callable(program := case.get_program("polars")):
        return lambda: program(tables, output_directory)
    sql = _get_sql(case, "polars", output_directory)
    return lambda: pl.SQLContext(tables).execute(sql).collect()


def start_datafusion(case: Case, output_directory: Path, stack: ExitStack) -> Run:
    import datafusion
    import pyarrow as pa

    context = datafusion.SessionContext()
    for name, table in case.tables.items():
        getattr(context, f"register_{table.format}")(name, table.path)
    if (function := case.function) is not None:

        def apply_function(values: pa.Array) -> pa.Array:
            return pa.array(map(function, values.to_pylist()), pa.int64())

        types = [pa.int64()], pa.int64()
        context.register_udf(datafusion.udf(apply_function, *types, "immutable", function.__name__))
    sql = _get_sql(case, "datafusion", output_directory)
    return lambda: context.sql(sql).to_arrow_table()


ENGINES = {
    "mrql": start_mrql,
    "duckdb": start_duckdb,
    "polars": start_polars,
    "datafusion": start_datafusion,
}
