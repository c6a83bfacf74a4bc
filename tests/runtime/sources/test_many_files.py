import bz2
import gzip
import os
import threading
from datetime import date

import pyarrow as pa
import pytest

import mrql
from mrql.planner.settings import Settings
from tests.support.scans import count_split_rows, list_splits

COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}


def test_columns_match_by_name_and_widen(file_writer, rows, columns):
    file_writer("d/1.csv", "a,b\n1,x\n")
    file_writer("d/2.csv", "C;B;a\ntrue;y;2.5\n")
    file_writer("d/3.csv", "")
    file_writer("d/4.csv", "a,b\n")
    file_writer("d/5.csv", "a,b\n3,z")
    file_writer("d/_SUCCESS", "")
    file_writer("d/.old/6.csv", "a\n9\n")
    file_writer("d/README.md", "Notes")
    assert columns("'d'") == "a DOUBLE, b VARCHAR, C BOOLEAN"
    expected = [(1, "x", None), (2.5, "y", True), (3, "z", None)]
    assert rows("FROM 'd'") == rows("FROM 'd/**/*.csv'") == expected
    list_query = "SELECT a, filename FROM read_csv(['d/5.csv', 'd/1.csv'], filename = true)"
    assert rows(list_query) == [(3, "d/5.csv"), (1, "d/1.csv")]


def test_schema_includes_a_column_of_a_single_file(file_writer, rows):
    for n in range(200):
        file_writer(f"d/{n:03}.csv", f"n,rare\n{n},7\n" if n == 101 else f"n\n{n}\n")
    assert rows("SELECT count(*), sum(n), sum(rare) FROM 'd'") == [(200, 19900, 7)]


def test_recursive_glob_does_not_follow_symlink_cycles(file_writer, rows):
    file_writer("d/a.csv", "n\n1\n")
    file_writer("d/e/b.csv", "n\n2\n")
    os.symlink("..", "d/e/up")
    assert rows("FROM '**/*.csv'") == rows("FROM '?/**'") == [(1,), (2,)]


def test_unclosed_quote_ends_at_the_file_boundary(file_writer, rows):
    file_writer("d/1.csv", 'a,b\n1,x\n2,"y\n')
    file_writer("d/2.csv", 'a,b\n3,z"\n')
    with pytest.raises(mrql.Error, match=r"d/1\.csv, line 3: a quote is never closed"):
        rows("FROM 'd'")


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_compression(suffix, file_writer, rows):
    text = ("n\n" + "".join(f"{n}\n" for n in range(5000))).encode()
    file_writer(f"t.csv.{suffix}", compressed := COMPRESSORS[suffix](text))
    assert rows(f"SET split_size = 100; SELECT sum(n) FROM 't.csv.{suffix}'") == [(12497500,)]
    file_writer(f"cut.csv.{suffix}", compressed[:-20])
    with pytest.raises(mrql.Error, match=f"cannot read cut.csv.{suffix}"):
        rows(f"FROM 'cut.csv.{suffix}'")


def test_partition_directories_are_columns_and_prune_files(file_writer, rows):
    file_writer("d/day=2024-01-01/zip=01/n=1/a.csv", "v\n1\n")
    file_writer("d/day=2024-01-02/zip=a%2Fb/n=2/a.csv", "v\n2\nmalformed,row\n" + "2\n" * 9)
    assert rows("FROM read_csv('d', delim = ',') WHERE day(day) = 1") == [
        (1, date(2024, 1, 1), 1, "01")
    ]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("'none/*.csv'", "no file matches"),
        ("'d'", "different formats"),
        ("'d/x.bin'", "cannot detect the format"),
        ("'ftp://host/a.csv'", "ftp:// is not supported"),
        ("read_csv(1)", "takes a path"),
    ],
)
def test_invalid_source_is_rejected(source, message, file_writer, rows):
    for name in ("a.csv", "b.json", "x.bin"):
        file_writer(f"d/{name}", "1")
    with pytest.raises(mrql.Error, match=message):
        rows(f"FROM {source}")


def test_adding_a_file_changes_at_most_two_splits(file_writer):
    for n in range(0, 600, 2):
        file_writer(f"d/{n:03}.csv", f"n\n{n}\n")
    settings = Settings(split_size=200_000)
    before = {split.fingerprint for split in list_splits("d", settings)}
    file_writer("d/301.csv", "n\n301\n")
    after = {split.fingerprint for split in list_splits("d", settings)}
    assert len(before) > 5
    assert 1 <= len(after - before) <= 2


def test_change_with_equal_size_and_mtime_is_detected(file_writer):
    file_writer("t.csv", "n\n1\n")
    [split], status = list_splits("t.csv"), os.stat("t.csv")
    file_writer("new.csv", "n\n2\n")
    os.utime("new.csv", ns=(status.st_atime_ns, status.st_mtime_ns))
    os.replace("new.csv", "t.csv")
    assert list_splits("t.csv")[0].fingerprint != split.fingerprint
    with pytest.raises(mrql.Error, match="changed while the query ran"):
        count_split_rows(split)


@pytest.mark.parametrize("split_size", [1, 5, 10**6])
def test_lines(split_size, file_writer, rows):
    file_writer("a.txt", "\ufeffone\r\n\ntwo é\rx\nlast")
    file_writer("b.txt", "")
    file_writer("c.txt", "z\n")
    assert rows(f"SET split_size = {split_size}; FROM read_lines('*.txt')") == [
        ("a.txt", 3, "one"),
        ("a.txt", 8, ""),
        ("a.txt", 9, "two é\rx"),
        ("a.txt", 18, "last"),
        ("c.txt", 0, "z"),
    ]


def test_lines_across_blocks(file_writer, rows):
    file_writer("t.txt", ("é" * 50 + "\n") * 100_000)
    query = "SELECT count(*), min(length(line)), max(byte_offset) FROM read_lines('t.txt')"
    assert rows(query) == [(100_000, 50, 99_999 * 101)]


def test_read_text(file_writer, rows):
    file_writer("a.txt", "\ufeffone\r\n")
    file_writer("b.txt", "")
    file_writer("c.txt.gz", gzip.compress(b"x" * 10_000))
    expected = [("a.txt", "one\r\n"), ("b.txt", ""), ("c.txt.gz", "x" * 10_000)]
    assert rows("FROM read_text('*')") == expected
    file_writer("d.txt", b"ok\n\xff")
    with pytest.raises(mrql.Error, match=r"d\.txt, line 2: the text is not valid UTF-8"):
        rows("FROM read_text('*')")


@pytest.mark.parametrize("suffix", ["gz", "zst"])
def test_large_compressed_file_full_scan_limit_and_truncation(file_writer, rows, suffix):
    row_count, name = 14_000, f"t.csv.{suffix}"
    compressed = COMPRESSORS[suffix](
        b"".join(b"%d,%b\n" % (n, b"x" * 1_000) for n in range(row_count))
    )
    file_writer(name, compressed)
    summary_query = f"SELECT sum(column0), sum(length(column1)) FROM '{name}'"
    assert rows(summary_query) == [(sum(range(row_count)), row_count * 1_000)]
    thread_count = threading.active_count()
    assert rows(f"SELECT column0 FROM '{name}' LIMIT 2") == [(0,), (1,)]
    assert threading.active_count() == thread_count
    file_writer(name, compressed[: len(compressed) * 9 // 10])
    with pytest.raises(mrql.Error, match=name):
        rows(summary_query)
