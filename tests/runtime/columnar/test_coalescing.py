from itertools import chain, count

import pyarrow as pa
import pytest

from mrql.planner.expressions import Column
from mrql.planner.types import BIGINT
from mrql.runtime.columnar.batch import Batch, DeferredColumn
from mrql.runtime.columnar.coalescing import TARGET_BYTES, coalesce, coalesce_batches


def coalesce_lists(batches, row_bytes=1):
    return coalesce(
        batches,
        count_rows=len,
        count_bytes=lambda batch: row_bytes * len(batch),
        concatenate=lambda group: list(chain.from_iterable(group)),
        min_rows=5,
        target_rows=10,
    )


@pytest.mark.parametrize(
    ("lengths", "row_bytes", "expected"),
    [
        pytest.param([], 1, [], id="no input"),
        pytest.param([0, 0], 1, [], id="only empty batches"),
        pytest.param([1, 0, 2], 1, [3], id="end of input"),
        pytest.param([4, 4, 2, 4, 4, 4, 1], 1, [10, 12, 1], id="row target"),
        pytest.param([1] * 7, TARGET_BYTES // 4, [4, 3], id="byte target"),
        pytest.param([1, 2, 5, 6, 4], 1, [8, 6, 4], id="medium batch ends a group"),
        pytest.param([1, 2, 10, 4, 20], 1, [3, 10, 4, 20], id="large batch stays separate"),
    ],
)
def test_batch_lengths_and_row_order(lengths, row_bytes, expected):
    row_ids = count()
    batches = [[next(row_ids) for _ in range(length)] for length in lengths]
    output = list(coalesce_lists(batches, row_bytes))
    assert list(map(len, output)) == expected
    assert list(chain.from_iterable(output)) == list(range(sum(lengths)))


def test_group_of_one_batch_is_not_copied():
    batches = [[0], [1] * 10, [2] * 5, [3]]
    assert list(map(id, coalesce_lists(batches))) == list(map(id, batches))


def test_input_is_not_read_past_the_target():
    batches = iter([[0] * 4, [1] * 4, [2] * 4, [3]])
    next(coalesce_lists(batches))
    assert list(batches) == [[3]]


def test_unselected_columns_and_large_batches_are_not_decoded():
    def fail_on_decode(*arguments):
        pytest.fail("a deferred column was decoded")

    selected, unselected = Column("selected", BIGINT), Column("unselected", BIGINT)
    deferred = DeferredColumn(fail_on_decode, range(8), TARGET_BYTES)
    small = [Batch({selected: pa.array([n]), unselected: deferred[:1]}, 1) for n in range(3)]
    large = Batch({selected: deferred}, 8)
    first, second = coalesce_batches([*small, large], [selected], batch_rows=64)
    assert first.columns == (selected,)
    assert first[selected].to_pylist() == [0, 1, 2]
    assert second is large
