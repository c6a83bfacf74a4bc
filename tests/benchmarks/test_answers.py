"""The benchmark's answer comparison ignores type differences and detects value differences."""

from decimal import Decimal

import pyarrow as pa
import pytest

from benchmarks.answers import is_same_answer

STRIPE = pa.array([[("b", 2), ("a", 1)]], pa.map_(pa.string(), pa.int64()))


@pytest.mark.parametrize(
    ("actual", "expected", "ordered", "is_match"),
    [
        ([2, None, 1], [1, 2, None], False, True),
        ([2, 1], [1, 2], True, False),
        ([1, 1, 2], [1, 2, 2], False, False),
        ([1], [1, 1], False, False),
        ([1 / 3], [Decimal("0.333333")], False, True),
        ([0.334], [1 / 3], False, False),
        ([1.0, None], [1.0, 2.0], False, False),
        (STRIPE, [[{"key": "a", "value": 1}, {"key": "b", "value": 2}]], False, True),
        ([[1, 2]], [[2, 1]], False, False),
        (["one"], [1], False, False),
    ],
)
def test_is_same_answer(tmp_path, actual, expected, ordered, is_match):
    for name, values in (("actual", actual), ("expected", expected)):
        table = pa.table({name: values})
        with pa.ipc.new_stream(tmp_path / name, table.schema) as writer:
            writer.write_table(table)
    assert is_same_answer(tmp_path / "actual", tmp_path / "expected", ordered) == is_match
