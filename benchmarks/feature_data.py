"""Tables for the features suite: shuffled, with sparse and text keys, NULLs and skew."""

import gzip
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

ROW_GROUP_SIZE = 1 << 17
WIDE_COLUMN_COUNT = 1000
_SLICE_ROWS = 1 << 21
_SYLLABLES = "ka lo mi ten sur é bra no vik ul ø she dan ir po zu".split()  # noqa: SIM905
_LAYOUT_COLUMNS = ["id", "sparse", "small", "name", "city", "price", "day"]
_SPARSE_MULTIPLIER = 0x2545F4914F6CDD1D  # Odd, so that distinct numbers stay distinct.


def make_tables(row_count: int, directory: Path) -> None:
    """Write `t` (every type), `keys` (a row for 80% of its keys) and `bands` (price ranges)."""
    rng = np.random.default_rng(9)
    ids, key_count = rng.permutation(row_count), max(row_count // 8, 1)
    slices = (
        _generate_facts(ids[start : start + _SLICE_ROWS], key_count, rng)
        for start in range(0, row_count, _SLICE_ROWS)
    )
    first = next(slices)
    with pq.ParquetWriter(directory / "t.parquet", first.schema) as writer:
        writer.write_table(first, ROW_GROUP_SIZE)
        for table in slices:
            writer.write_table(table, ROW_GROUP_SIZE)
    key_numbers = rng.permutation(key_count)[: max(key_count * 4 // 5, 1)]
    keys = pl.DataFrame(
        {
            "number": key_numbers,
            "sparse": key_numbers * _SPARSE_MULTIPLIER,
            "weight": key_numbers % 1000,
        }
    )
    keys = keys.with_columns(name=pl.format("customer-{}", "number"))
    pq.write_table(_to_arrow(keys), directory / "keys.parquet", row_group_size=ROW_GROUP_SIZE)
    lows = np.arange(200) * 5.0
    ranges = {"band": np.arange(len(lows)), "low": lows, "high": lows + 7}
    pq.write_table(pa.table(ranges), directory / "bands.parquet")


def make_layouts(source: Path, directory: Path) -> None:
    """Write the `_LAYOUT_COLUMNS` of `source` in each file format and Parquet layout."""
    table = pq.read_table(source, columns=_LAYOUT_COLUMNS)
    layouts = {
        "zstd": {"compression": "zstd"},
        "one_row_group": {"row_group_size": len(table)},
        "tiny_row_groups": {"row_group_size": 1000},
        "delta": {
            "use_dictionary": False,
            "column_encoding": {"id": "DELTA_BINARY_PACKED", "name": "DELTA_BYTE_ARRAY"},
            "data_page_version": "2.0",
        },
    }
    for name, options in layouts.items():
        pq.write_table(
            table, directory / f"{name}.parquet", **{"row_group_size": ROW_GROUP_SIZE} | options
        )
    with pa.ipc.new_file(directory / "t.arrow", table.schema) as writer:
        writer.write_table(table, ROW_GROUP_SIZE)
    frame = pl.DataFrame(table)
    frame.write_ndjson(directory / "t.json")
    frame.write_csv(directory / "quoted.csv", quote_style="non_numeric")
    frame.write_csv(directory / "t.csv")
    with (
        (directory / "t.csv").open("rb") as csv_file,
        gzip.open(directory / "t.csv.gz", "wb", 1) as gzip_file,
    ):
        shutil.copyfileobj(csv_file, gzip_file)
    numbers = np.random.default_rng(10).integers(
        0, 10_000, (WIDE_COLUMN_COUNT, len(table) // 200 + 1)
    )
    wide = pl.DataFrame({f"c{index}": column for index, column in enumerate(numbers)})
    wide.write_csv(directory / "wide.csv")
    pq.write_table(wide.to_arrow(), directory / "wide.parquet", row_group_size=ROW_GROUP_SIZE // 16)


def _generate_facts(ids: np.ndarray, key_count: int, rng: np.random.Generator) -> pa.Table:
    row_count = len(ids)
    words = pl.Series(["".join(parts) for parts in rng.choice(_SYLLABLES, (2000, 3))])
    number = rng.integers(0, key_count, row_count)
    frame = pl.DataFrame(
        {
            "id": ids,
            "number": number,
            "sparse": number * _SPARSE_MULTIPLIER,
            "small": rng.integers(0, 100, row_count, dtype=np.int32),
            "skewed": rng.zipf(1.2, row_count) % key_count,
            "city": words.gather(rng.integers(0, 50, row_count)),
            "price": rng.random(row_count) * 1000,
            "cents": rng.integers(0, 10**7, row_count),
            "moment": 1_600_000_000_000_000 + rng.integers(0, 10**14, row_count),
            "flag": rng.random(row_count) < 0.3,
            "missing": rng.random(row_count) < 0.1,
            **{f"w{n}": words.gather(rng.zipf(1.3, row_count) % len(words)) for n in range(8)},
        }
    )
    timestamp, present = pl.col("moment").cast(pl.Datetime("us")), ~pl.col("missing")
    document = '{{"user": {{"id": {}, "city": "{}"}}, "tags": ["{}", "{}"], "cents": {}}}'
    frame = frame.select(
        *("id", "number", "sparse", "small", "skewed", "flag"),
        name=pl.format("customer-{}", "number"),
        city=pl.when(present).then("city"),
        price=pl.when(present).then("price"),
        amount=(pl.col("cents").cast(pl.Decimal(12, 2)) / 100).cast(pl.Decimal(12, 2)),
        huge=pl.col("sparse").cast(pl.Decimal(30, 4)),
        day=timestamp.dt.date(),
        moment=timestamp,
        stamp=timestamp.dt.strftime("%Y-%m-%d %H:%M:%S"),
        digits=pl.when(present).then(pl.col("cents").cast(pl.String)).otherwise("w0"),
        sentence=pl.concat_str(pl.col("^w[0-9]$"), separator=" "),
        url=pl.format("https://{}.example/{}/{}?page={}", "city", "w1", "number", "small"),
        document=pl.format(document, "number", "city", "w0", "w1", "cents"),
        marks=pl.concat_list("small", pl.col("cents") % 100, "skewed").list.head(
            1 + pl.col("id") % 3
        ),
        point=pl.struct(x="small", y="price"),
    )
    return _to_arrow(frame)


def _to_arrow(frame: pl.DataFrame) -> pa.Table:
    """Convert `frame`, replacing Polars' large types with the common 32-bit-offset types."""
    type_mapping = {pa.large_string(): pa.string(), pa.large_list(pa.int64()): pa.list_(pa.int64())}
    table = frame.to_arrow()
    return table.cast(
        pa.schema(f.with_type(type_mapping.get(f.type, f.type)) for f in table.schema)
    )
