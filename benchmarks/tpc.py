"""TPC-H and TPC-DS, on data from tpcgen-cli."""

import re
import subprocess
import sysconfig
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.case import Case, Inputs, Table, find_tables

GENERATOR = Path(sysconfig.get_path("scripts")) / "tpcgen-cli"


def generate_tables(benchmark: str, inputs: Inputs, format: str = "parquet") -> dict[str, Table]:
    def run_generator(directory: Path) -> None:
        options = ["--scale-factor", f"{inputs.scale:g}", "--output-dir", directory, "--quiet"]
        subprocess.run([GENERATOR, benchmark, format, *options], check=True)

    name = benchmark if format == "parquet" else f"{benchmark}-{format}"
    return find_tables(inputs.ensure_dataset(name, run_generator), format)


def build_tpch_cases(inputs: Inputs) -> list[Case]:
    return _build_cases(inputs.read_queries("tpch"), generate_tables("tpch", inputs))


def build_tpch_arrow_cases(inputs: Inputs) -> list[Case]:
    queries = inputs.read_queries("tpch")
    directory = inputs.ensure_dataset(
        "tpch-arrow", partial(_convert_to_arrow, generate_tables("tpch", inputs))
    )
    return _build_cases(queries, find_tables(directory, "arrow"))


def build_tpch_csv_cases(inputs: Inputs) -> list[Case]:
    queries = inputs.read_queries("tpch")
    selected = {name: queries[name] for name in ("q01", "q03", "q06")}
    return _build_cases(selected, generate_tables("tpch", inputs, "csv"))


def build_tpcds_cases(inputs: Inputs) -> list[Case]:
    return _build_cases(inputs.read_queries("tpcds"), generate_tables("tpcds", inputs))


def _build_cases(queries: Mapping[str, str], tables: Mapping[str, Table]) -> list[Case]:
    def find_referenced_tables(sql: str) -> dict[str, Table]:
        return {
            name: table for name, table in tables.items() if re.search(rf"\b{name}\b", sql, re.I)
        }

    return [Case(name, find_referenced_tables(sql), sql) for name, sql in queries.items()]


def _convert_to_arrow(tables: Mapping[str, Table], directory: Path) -> None:
    """Write uncompressed IPC files. Use `string`, as not every engine filters `string_view`."""
    for name, table in tables.items():
        source = pq.ParquetFile(table.path)
        schema = pa.schema(
            field.with_type(pa.string()) if field.type == pa.string_view() else field
            for field in source.schema_arrow
        )
        with pa.ipc.new_file(directory / f"{name}.arrow", schema) as writer:
            for batch in source.iter_batches(1 << 17):
                writer.write_batch(batch.cast(schema))
