"""Compare the hashing, grouping and ordering of keys with a pure-Python reference."""

import math
import random
from decimal import Decimal
from functools import cmp_to_key

import numpy as np
import pyarrow as pa
import pytest

from mrql.runtime.columnar import arrays
from mrql.runtime.keys.encoding import encode_sortable_bytes, find_run_starts
from mrql.runtime.keys.hash_table import KeyTable, assign_buckets, hash_rows
from mrql.runtime.keys.sorting import argsort_rows, find_top_rows

TEXT = pa.large_string()
WORDS = ["", "a", "a\0", "a\1", "b", "é", "x" * 7, "x" * 8, "x" * 14, "x" * 20 + "a", "x" * 21]
VALUE_FACTORIES = {
    "flag": (pa.bool_(), lambda r: r.random() < 0.5),
    "tiny": (pa.int8(), lambda r: r.randint(-128, 127)),
    "narrow": (pa.int32(), lambda r: r.randint(-5, 40)),
    "sparse": (pa.int64(), lambda r: r.randint(-30, 30) * 10**9),
    "extreme": (pa.int64(), lambda r: r.choice([-(2**63), -1, 0, 1, 2**63 - 1])),
    "unsigned": (pa.uint64(), lambda r: r.choice([0, 1, 2**63, 2**64 - 1])),
    "double": (pa.float64(), lambda r: r.choice([0.0, -0.0, math.nan, -math.nan, -math.inf, 1.5])),
    "decimal": (pa.decimal128(38, 0), lambda r: Decimal(r.randint(-3, 3) * r.choice([1, 2**63]))),
    "text": (TEXT, lambda r: r.choice(WORDS)),
    "prefixed": (TEXT, lambda r: f"https://example.org/{r.randint(0, 300)}"),
    "list": (pa.list_(TEXT), lambda r: r.choices([*WORDS[:4], None], k=r.randint(0, 2))),
    "struct": (
        pa.struct([("n", pa.int32()), ("t", TEXT)]),
        lambda r: {"n": r.choice([1, 2, None]), "t": r.choice(["a", "", None])},
    ),
}


def make_columns(rng, names, row_count):
    columns = []
    for name in names:
        arrow_type, make_value = VALUE_FACTORIES[name]
        null_fraction = rng.choice([0, 0, 0.2, 1])
        values = [
            None if rng.random() < null_fraction else make_value(rng) for _ in range(row_count + 3)
        ]
        array = pa.array(values, arrow_type)
        if arrow_type == TEXT and rng.random() < 0.5:
            array = array.dictionary_encode(rng.choice(["mask", "encode"]))
        columns.append(array[3:])
    return columns


def to_comparable(value):
    """Convert `value` to a Python value with SQL equality and ordering, with NULL largest."""
    if value is None:
        return (2,)
    if isinstance(value, float) and math.isnan(value):
        return (1,)
    if isinstance(value, list | dict):
        return (0, tuple(map(to_comparable, value.values() if isinstance(value, dict) else value)))
    return (0, value.encode() if isinstance(value, str) else value)


def to_comparable_rows(columns):
    values = [column.to_pylist() for column in columns]
    return [tuple(map(to_comparable, row)) for row in zip(*values, strict=True)]


def compute_expected_order(rows, directions):
    def compare_rows(i, j):
        for a, b, (descending, nulls_first) in zip(rows[i], rows[j], directions, strict=True):
            if a != b:
                return -1 if (a < b) != (nulls_first if (2,) in (a, b) else descending) else 1
        return 0

    return sorted(range(len(rows)), key=cmp_to_key(compare_rows))


@pytest.mark.parametrize("seed", range(4))
def test_sorting_is_stable_and_agrees_with_python(seed):
    rng = random.Random(seed)
    for _ in range(40):
        names = rng.choices(list(VALUE_FACTORIES), k=rng.randint(1, 3))
        columns = make_columns(rng, names, rng.choice([0, 1, 2, 30, 400]))
        directions = [(rng.random() < 0.5, rng.random() < 0.5) for _ in names]
        rows = to_comparable_rows(columns)
        expected = compute_expected_order(rows, directions)

        assert argsort_rows(columns, directions).tolist() == expected, names
        assert find_top_rows(columns, directions, 5).tolist() == expected[:5], names
        encoded = encode_sortable_bytes(columns, directions).to_pylist()
        assert sorted(range(len(rows)), key=encoded.__getitem__) == expected, names
        changes = [not i or rows[i] != rows[i - 1] for i in range(len(rows))]
        assert find_run_starts(columns).tolist() == changes, names


@pytest.mark.parametrize("seed", range(4))
def test_ids_and_hashes_are_stable_across_batches(seed):
    rng = random.Random(seed)
    for _ in range(40):
        names = rng.choices(list(VALUE_FACTORIES), k=rng.randint(1, 4))
        table, ids, hashes = KeyTable(), {}, {}
        for _ in range(4):
            columns = make_columns(rng, names, rng.choice([1, 3, 100]))
            rows = to_comparable_rows(columns)
            assert table.lookup(columns).tolist() == [ids.get(row, -1) for row in rows], names
            assert table.insert(columns).tolist() == [ids.setdefault(r, len(ids)) for r in rows]
            for row, value in zip(rows, hash_rows(columns).tolist(), strict=True):
                assert hashes.setdefault(row, value) == value, names
        assert to_comparable_rows(table.get_keys()) == list(ids), names


@pytest.mark.parametrize("stride", [1, -1, 10**9])
def test_ids_are_stable_as_the_key_range_grows(stride):
    table = KeyTable()
    for start in range(0, 60_000, 3_000):
        keys = np.arange(start, start + 4_000)
        assert np.array_equal(table.insert([arrays.from_values(keys * stride)]), keys)


def test_buckets_are_uniform_and_a_salt_redistributes_one_bucket():
    keys = np.arange(64_000) * 64
    buckets = assign_buckets([arrays.from_values(keys)], 16)
    assert np.bincount(buckets).max() < 1.1 * 4_000
    salted_buckets = assign_buckets([arrays.from_values(keys[buckets == 0])], 16, salt=1)
    assert np.bincount(salted_buckets).max() < 1.3 * 250
