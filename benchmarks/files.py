"""Inputs that are expensive to read: JSON Lines, and very many small files."""

from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.case import Case, Inputs, Table

EVENT_COUNT = 3_000_000
FILE_COUNT = 20_000
EVENTS_PER_FILE = 50

SUMMARY = """
SELECT country, status, count(*) AS requests, sum(bytes) AS bytes, avg(seconds) AS seconds
FROM events GROUP BY country, status"""


def build_cases(inputs: Inputs) -> list[Case]:
    single_file = inputs.ensure_dataset(
        "events", partial(_make_one_file, inputs.scale_count(EVENT_COUNT))
    )
    small_files = inputs.ensure_dataset(
        "small-files", partial(_make_small_files, inputs.scale_count(FILE_COUNT))
    )
    return [
        Case("json_lines", {"events": Table(f"{single_file}/events.json", "json")}, SUMMARY),
        Case("small_csv", {"events": Table(f"{small_files}/csv/*.csv", "csv")}, SUMMARY),
        Case("small_json", {"events": Table(f"{small_files}/json/*.json", "json")}, SUMMARY),
        Case("small_parquet", {"events": Table(f"{small_files}/parquet/*.parquet")}, SUMMARY),
    ]


def _generate_events(event_count: int) -> pl.DataFrame:
    rng = np.random.default_rng(3)
    columns = {
        "id": np.arange(event_count),
        "user": rng.integers(0, 100_000, event_count),
        "country": rng.choice(["BR", "CN", "DE", "FR", "IN", "JP", "NG", "US"], event_count),
        "path": rng.zipf(1.3, event_count) % 50_000,
        "status": rng.choice([200, 301, 404, 500], event_count, p=[0.85, 0.05, 0.08, 0.02]),
        "bytes": rng.integers(100, 500_000, event_count),
        "seconds": rng.exponential(0.2, event_count).round(4),
    }
    return pl.DataFrame(columns).with_columns(
        user=pl.format("user{}", "user"), path=pl.format("/catalogue/items/{}/reviews", "path")
    )


def _make_one_file(event_count: int, directory: Path) -> None:
    _generate_events(event_count).write_ndjson(directory / "events.json")


def _make_small_files(file_count: int, directory: Path) -> None:
    for format in ("csv", "json", "parquet"):
        (directory / format).mkdir()
    for index, part in enumerate(
        _generate_events(file_count * EVENTS_PER_FILE).iter_slices(EVENTS_PER_FILE)
    ):
        part.write_csv(directory / f"csv/{index:06}.csv")
        part.write_ndjson(directory / f"json/{index:06}.json")
        part.write_parquet(directory / f"parquet/{index:06}.parquet", compression="snappy")
