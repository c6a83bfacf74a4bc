"""mrql's Parquet decoder reads what pyarrow wrote, and rejects corrupt input."""

import contextlib
import datetime
import random
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mrql
from mrql.runtime.columnar.batch import materialize_column
from mrql.runtime.filesystem.path_patterns import find_files
from mrql.runtime.formats.parquet import column_stream, pages
from mrql.runtime.formats.parquet.metadata import ColumnChunks, Footer
from mrql.runtime.kernels.copying import PADDING_BYTES
from mrql.runtime.kernels.parquet import HEADER_FIELDS, measure_page
from mrql.runtime.kernels.snappy import decompress_snappy
from tests.support.guard_pages import GuardedNumpy

ROW_COUNT = 5_000
MUTATION_COUNT = 30
COLUMN_GENERATORS = {
    "tiny": (pa.int8(), lambda n: n % 256 - 128),
    "unsigned": (pa.uint32(), lambda n: 2**32 - 1 - n),
    "huge": (pa.uint64(), lambda n: 2**64 - 1 - n),
    "big": (pa.int64(), lambda n: -n * 10**12),
    "real": (pa.float32(), lambda n: n / 4),
    "price": (pa.decimal128(7, 2), lambda n: Decimal(n - 50) / 100),
    "total": (pa.decimal128(18, 3), lambda n: Decimal(-n * 10**10)),
    "day": (pa.date32(), lambda n: datetime.date(1960, 1, 1) + datetime.timedelta(n)),
    "timestamp": (pa.timestamp("us"), lambda n: n * 10**9),
    "word": (pa.string(), lambda n: "é" * (n % 40) + str(n) * (n % 3)),
    "bytes": (pa.binary(), lambda n: bytes([n % 256]) * (n % 5)),
    "flag": (pa.bool_(), lambda n: n % 2 == 0),
}


@pytest.fixture(scope="module")
def engine():
    with mrql.Engine(workers=1, batch_rows=1_500) as engine:
        yield engine


def make_random_table(rng, row_count=ROW_COUNT):
    columns = {"row": range(row_count)}
    for name, (arrow_type, make_value) in COLUMN_GENERATORS.items():
        null_fraction, distinct_count = rng.choice([0, 0, 0.3, 1]), rng.choice([1, 9, 4_000])
        values = [
            None if rng.random() < null_fraction else make_value(rng.randrange(distinct_count))
            for _ in range(row_count)
        ]
        columns[name] = pa.array(values, arrow_type)
    return pa.table(columns)


@pytest.fixture(scope="module")
def paging():
    """An engine that reads a row group of a few thousand rows a few pages at a time."""
    with mrql.Engine(workers=2, batch_rows=200, split_size=1000) as engine:
        yield engine


@pytest.mark.parametrize("seed", range(12))
def test_every_layout_reads_back(engine, paging, tmp_path, seed):
    rng = random.Random(seed)
    table, path = make_random_table(rng), tmp_path / "t.parquet"
    pq.write_table(
        table,
        path,
        compression=["snappy", "zstd", "none", "gzip", "lz4", "brotli"][seed % 6],
        data_page_version=rng.choice(["1.0", "2.0"]),
        use_dictionary=rng.random() < 0.7,
        dictionary_pagesize_limit=rng.choice([500, 1 << 20]),
        data_page_size=rng.choice([200, 1 << 20]),
        row_group_size=rng.choice([170, 4_500, ROW_COUNT]),
        store_decimal_as_integer=rng.random() < 0.5,
        write_page_checksum=rng.random() < 0.5,
    )
    assert engine.sql(f"FROM '{path}'").to_arrow().to_pydict() == table.to_pydict()
    filtered = engine.sql(f"FROM '{path}' WHERE row % 7 = 3").to_arrow()
    assert filtered.to_pydict() == table.take(np.arange(3, ROW_COUNT, 7)).to_pydict()
    assert paging.sql(f"FROM '{path}'").to_arrow().to_pydict() == table.to_pydict()
    split_result = paging.sql(f"SELECT * EXCLUDE (flag) FROM '{path}'")
    assert split_result.to_arrow().to_pydict() == table.drop_columns("flag").to_pydict()
    assert split_result.stats.stages[0].tasks >= 2


@pytest.mark.parametrize("checksums", [False, True])
@pytest.mark.parametrize("batch_rows", [20, 1_500])
def test_a_corrupt_page_error_names_the_file(tmp_path, checksums, batch_rows):
    engine = mrql.Engine(workers=1, batch_rows=batch_rows)
    rng = random.Random(1)
    table, valid_path = make_random_table(rng, 300).drop_columns("flag"), tmp_path / "clean.parquet"
    pq.write_table(table, valid_path, write_page_checksum=checksums, write_statistics=False)
    data, error_count = valid_path.read_bytes(), 0
    for attempt in range(60):
        corrupt, path = bytearray(data), tmp_path / f"{attempt}.parquet"
        corrupt[rng.randrange(4, len(data) - pq.read_metadata(valid_path).serialized_size - 8)] ^= (
            0x55
        )
        path.write_bytes(corrupt)
        try:
            rows = engine.sql(f"FROM '{path}'").to_arrow()
        except mrql.Error as error:
            assert path.name in error.message
            error_count += 1
        else:
            assert not checksums or rows.to_pydict() == table.to_pydict()
    assert error_count > 10


@pytest.fixture(params=["start", "end"])
def guarded_numpy(request):
    return GuardedNumpy(request.param)


def mutate_bytes(rng, content, start, stop):
    """Overwrite a few bytes between `start` and `stop`, favouring lengths and varints."""
    mutated, index = bytearray(content), rng.randrange(start, stop)
    byte = mutated[index]
    candidates = [0, 0x7F, 0xFF, byte ^ 1 << rng.randrange(8), byte + 2, byte - 2]
    count = min(rng.choice([1, 1, 1, 2, 4, 9]), stop - index)
    mutated[index : index + count] = [rng.choice([*candidates, rng.randrange(256)]) % 256] * count
    return bytes(mutated)


@pytest.mark.parametrize(
    ("compression", "version"), [("none", "1.0"), ("snappy", "2.0"), ("zstd", "2.0")]
)
@pytest.mark.parametrize("name", ["tiny", "big", "price", "word"])
def test_corrupt_pages_are_decoded_within_bounds(
    guarded_numpy, monkeypatch, tmp_path, name, compression, version
):
    for module in (pages, column_stream):
        monkeypatch.setattr(module, "np", guarded_numpy)
    rng, path = random.Random(f"{name} {compression}"), tmp_path / "t.parquet"
    arrow_type, make_value = COLUMN_GENERATORS[name]

    def decode_column(content, chunks, is_paged):
        path.unlink()  # Overwriting a file makes some file systems flush it.
        path.write_bytes(content)
        (file,) = find_files(str(path))
        column_stream._build_page_index.cache_clear()
        if is_paged:
            column = column_stream.PagedColumn(file, chunks, layout, row_count, 10)
        else:
            column = pages.StoredColumn(file, chunks, layout, footer.row_counts)
        array = materialize_column(column.slice_rows(0, row_count))
        array.validate(full=True)
        assert len(array) == row_count

    for use_dictionary, null_fraction in [(True, 0.3), (True, 0), (False, 0.3), (False, 0)]:
        row_count = rng.randrange(60, 140)
        values = [
            None if rng.random() < null_fraction else make_value(rng.randrange(row // 5 + 1))
            for row in range(row_count)
        ]
        pq.write_table(
            pa.table({name: values}, pa.schema([pa.field(name, arrow_type, null_fraction > 0)])),
            path,
            compression=compression,
            data_page_version=version,
            use_dictionary=use_dictionary,
            dictionary_pagesize_limit=60 if null_fraction else 1 << 20,  # 60 falls back to PLAIN.
            data_page_size=1,
            write_batch_size=30,
            write_statistics=False,
        )
        content, footer = path.read_bytes(), Footer(*find_files(str(path)))
        chunks = footer.get_chunks(0)
        layout = pages.get_column_layout(
            footer.metadata.schema.column(0), chunks, footer.fields[0].type
        )
        start, size = int(chunks.starts[0]), int(chunks.sizes[0])
        for is_paged in (False, True):
            decode_column(content, chunks, is_paged)
            for truncated_size in (0, size - 1, *rng.sample(range(size), 3)):
                truncated = ColumnChunks(chunks.starts, np.array([truncated_size]), *chunks[2:])
                with pytest.raises(mrql.Error, match="corrupt"):
                    decode_column(content, truncated, is_paged)
            for _ in range(MUTATION_COUNT):
                with contextlib.suppress(mrql.Error):
                    decode_column(mutate_bytes(rng, content, start, start + size), chunks, is_paged)


@pytest.mark.parametrize("compression", ["snappy", "zstd", "gzip", "lz4", "brotli"])
def test_a_page_shorter_than_its_header_states_is_rejected(engine, tmp_path, compression):
    path, table = tmp_path / "t.parquet", pa.table({"n": [1, 2, 3, 4]})
    pq.write_table(table, path, compression=compression, use_dictionary=False)
    content = bytearray(path.read_bytes())
    content[7] += 2  # Adds one to the uncompressed size, which is zigzag-encoded.
    path.write_bytes(content)
    with pytest.raises(mrql.Error, match=r"t\.parquet"):
        engine.sql(f"FROM '{path}'").to_arrow()


@pytest.mark.parametrize(
    ("varint", "is_valid"), [(b"\x02", True), (b"\x82" + b"\x80" * 7 + b"\x40", False)]
)
def test_a_value_count_above_int32_is_rejected(varint, is_valid):
    """The size of 2**61 + 1 eight-byte values would overflow to 8, and pass the bounds check."""
    header = b"\x15\x00\x15\x10\x15\x10\x2c\x15" + varint + b"\x15\x00\x00\x00"
    data, fields = (
        np.frombuffer(header + bytes(PADDING_BYTES), np.uint8),
        np.empty(HEADER_FIELDS**2, int),
    )
    stored_size, *_ = measure_page(data, len(header), fields)
    assert stored_size == (len(header) + 8 if is_valid else -1)


def make_repeated_bytes(seed):
    """Compresses to long literals and overlapping copies."""
    rng = random.Random(seed)
    parts = [
        rng.randbytes(rng.choice([1, 3, 17, 70, 300])) * rng.randint(1, 30) for _ in range(400)
    ]
    return b"".join(parts) + rng.randbytes(70_000 if seed == 0 else 0)


def make_numeric_columns(seed):
    """Compresses to short literals and short copies."""
    rng = np.random.default_rng(seed)
    columns = [rng.integers(0, 1 << bits, 3000) for bits in rng.integers(1, 40, 8)]
    columns += [np.cumsum(rng.integers(0, 3, 3000)), rng.integers(0, 99_999, 3000) / 100]
    return b"".join(column.tobytes()[rng.integers(3) :] for column in columns)


@pytest.mark.parametrize("make_input", [make_repeated_bytes, make_numeric_columns])
@pytest.mark.parametrize("seed", range(3))
def test_snappy_matches_pyarrow_on_valid_and_corrupt_input(guarded_numpy, make_input, seed):
    def decompress(compressed, size):
        source = guarded_numpy.frombuffer(compressed + bytes(PADDING_BYTES), np.uint8)
        target = guarded_numpy.empty(size + PADDING_BYTES, np.uint8)
        is_valid = decompress_snappy(source, 0, len(compressed), target, size)
        return target[:size].tobytes() if is_valid else None

    def decompress_with_pyarrow(compressed, size):
        with contextlib.suppress(OSError):
            return pa.decompress(compressed, size, "snappy", asbytes=True)

    rng, content = random.Random(seed), make_input(seed)
    # In a short input, most mutations affect elements near the end of the output buffer.
    starts = rng.sample(range(len(content) - 300), 10)
    for original in (content, *(content[start : start + 300] for start in starts)):
        compressed, size = pa.compress(original, "snappy", asbytes=True), len(original)
        assert decompress(compressed, size) == original
        for wrong_size in (0, rng.randrange(size), size - 1, size + 1):
            assert decompress(compressed, wrong_size) is None
        for length in (0, len(compressed) - 1, *rng.sample(range(len(compressed)), 10)):
            assert decompress(compressed[:length], size) is None
        for _ in range(MUTATION_COUNT):
            # The length prefix is kept, because pyarrow accepts one that is less than `size`.
            mutated = mutate_bytes(rng, compressed, (size.bit_length() + 6) // 7, len(compressed))
            assert decompress(mutated, size) == decompress_with_pyarrow(mutated, size)


def test_a_negative_row_count_is_rejected(engine, tmp_path):
    path = tmp_path / "t.parquet"
    pq.write_table(pa.table({"n": range(1_000 + 50)}), path, row_group_size=1_000)
    content = bytearray(path.read_bytes())
    content[content.rindex(bytes([0x16, 2 * 50])) + 1] |= 1  # The zigzag sign bit.
    path.write_bytes(content)
    assert pq.read_metadata(path).row_group(1).num_rows == -51
    with pytest.raises(mrql.Error, match=r"t\.parquet.*corrupt"):
        engine.sql(f"SELECT sum(n) FROM '{path}'")


def test_narrow_row_groups_before_a_wide_one(tmp_path):
    path, groups = tmp_path / "t.parquet", [["a"] * 100] * 3 + [["x" * 23_000] * 1_000]
    with pq.ParquetWriter(path, pa.schema({"s": pa.string()}), use_dictionary=False) as writer:
        for texts in groups:
            writer.write_table(pa.table({"s": texts}))
    with mrql.Engine(workers=1, memory="512MB") as engine:
        result = engine.sql(f"SELECT sum(length(s)) AS n FROM '{path}'").to_arrow()
    assert result["n"].to_pylist() == [300 + 23_000_000]


@pytest.mark.parametrize("nullable", [False, True])
def test_a_flat_column_may_have_repetition_levels(engine, tmp_path, nullable):
    path, schema = tmp_path / "t.parquet", pa.schema([pa.field("n", pa.int32(), nullable)])
    write_options = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    pq.write_table(
        pa.table({"n": [1, 2, 3, 4]}, schema), path, data_page_version="2.0", **write_options
    )
    content, header_end = path.read_bytes(), 28
    header, size = bytearray(content[:header_end]), header_end - 4 + content[9] // 2
    for index in (7, 9, header.index(0x5C) + 12):  # The page's two sizes, and that of the levels.
        header[index] += 2 * 2
    footer = content[4 + size :].replace(bytes([0x16, 2 * size]), bytes([0x16, 2 * (size + 2)]))
    path.write_bytes(header + b"\x08\x00" + content[header_end : 4 + size] + footer)
    assert pq.read_table(path)["n"].to_pylist() == [1, 2, 3, 4]
    assert engine.sql(f"FROM '{path}'").to_arrow()["n"].to_pylist() == [1, 2, 3, 4]
