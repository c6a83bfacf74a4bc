"""The group-by and join queries of the h2o benchmark, on 10 million rows at scale 1."""

from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.case import Case, Inputs, find_tables

ROW_COUNT = 10_000_000
GROUP_COUNT = 100
ROW_GROUP_SIZE = 1 << 18


def build_group_by_cases(inputs: Inputs) -> list[Case]:
    queries = inputs.read_queries("h2o/groupby")
    tables = find_tables(
        inputs.ensure_dataset(
            "h2o-groupby", partial(_make_group_by_table, inputs.scale_count(ROW_COUNT))
        )
    )
    return [Case(name, tables, sql) for name, sql in queries.items()]


def build_join_cases(inputs: Inputs) -> list[Case]:
    queries = inputs.read_queries("h2o/join")
    tables = find_tables(
        inputs.ensure_dataset("h2o-join", partial(_make_join_tables, inputs.scale_count(ROW_COUNT)))
    )
    return [Case(name, tables, sql) for name, sql in queries.items()]


def format_ids(numbers: np.ndarray, digits: int = 0) -> pa.Array:
    padded = pc.utf8_lpad(pa.array(numbers).cast(pa.string()), digits, "0")
    return pc.binary_join_element_wise("id", padded, "")


def _make_group_by_table(row_count: int, directory: Path) -> None:
    rng = np.random.default_rng(1)

    def draw_integers(maximum: int) -> np.ndarray:
        return rng.integers(1, max(maximum, 1), row_count, dtype=np.int32, endpoint=True)

    columns = {
        "id1": format_ids(draw_integers(GROUP_COUNT), 3),
        "id2": format_ids(draw_integers(GROUP_COUNT), 3),
        "id3": format_ids(draw_integers(row_count // GROUP_COUNT), 10),
        "id4": draw_integers(GROUP_COUNT),
        "id5": draw_integers(GROUP_COUNT),
        "id6": draw_integers(row_count // GROUP_COUNT),
        "v1": draw_integers(5),
        "v2": draw_integers(15),
        "v3": rng.uniform(0, 100, row_count).round(6),
    }
    pq.write_table(pa.table(columns), directory / "x.parquet", row_group_size=ROW_GROUP_SIZE)


def _make_join_tables(row_count: int, directory: Path) -> None:
    """90% of each side's keys also occur on the other side."""
    rng = np.random.default_rng(2)
    key_counts = [max(row_count // 1_000_000, 1), max(row_count // 1000, 1), row_count]
    pools = [rng.permutation(count + count // 10).astype(np.int32) + 1 for count in key_counts]
    left = [pool[:count] for pool, count in zip(pools, key_counts, strict=True)]
    right = [pool[-count:] for pool, count in zip(pools, key_counts, strict=True)]

    def write_table(name: str, keys: list[np.ndarray], value_column: str) -> None:
        count = len(keys[-1])
        ids = [rng.permutation(np.resize(values, count)) for values in keys]
        columns = {f"id{number}": values for number, values in enumerate(ids, 1)}
        columns |= {f"id{number}": format_ids(values) for number, values in enumerate(ids, 4)}
        columns[value_column] = rng.uniform(0, 100, count).round(6)
        pq.write_table(
            pa.table(columns), directory / f"{name}.parquet", row_group_size=ROW_GROUP_SIZE
        )

    write_table("x", left, "v1")
    for key_column_count, name in enumerate(("small", "medium", "big"), 1):
        write_table(name, right[:key_column_count], "v2")
