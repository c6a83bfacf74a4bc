"""Reading an output's segments returns the same rows as reading the entire file."""

import itertools

import numpy as np
import pyarrow as pa
import pytest

from mrql.planner import types
from mrql.planner.expressions import Column
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.batch import Batch
from mrql.runtime.columnar.physical_types import get_storage_type
from mrql.runtime.shuffle import segments
from mrql.runtime.shuffle.file_format import ShuffleWriter, read_record_batches


def make_output(bucket_count):
    """Return an output with dictionary-encoded text, NULLs, a skewed bucket and empty buckets."""
    rng = np.random.default_rng(0)
    number, word = Column("number", types.BIGINT), Column("word", types.VARCHAR)
    words = pa.array([f"word {n}" for n in range(300)], get_storage_type(types.VARCHAR))
    writer = ShuffleWriter(sink := pa.BufferOutputStream(), [number, word], 1000, bucket_count)
    for start in range(0, 20_000, 1000):
        text = arrays.make_dictionary_array(
            rng.integers(0, 300, 1000), words, rng.random(1000) < 0.9
        )
        batch = Batch({number: pa.array(np.arange(start, start + 1000)), word: text}, 1000)
        writer.write(batch, rng.zipf(1.5, 1000) * 2 % bucket_count if bucket_count else None)
    writer.close()
    return sink.getvalue()


@pytest.mark.parametrize("bucket_count", [0, 1, 5, 64, 5000])
def test_segments_have_the_same_rows_as_the_file(bucket_count, monkeypatch):
    monkeypatch.setattr(segments, "MIN_SEGMENT_BYTES", 1000)
    monkeypatch.setattr(segments, "MAX_RUN_BYTES", 100_000)
    entire_file = make_output(bucket_count)
    runs = [list(run) for run in segments.split_output(entire_file, bucket_count)]
    assert 3 <= len(runs) <= 5
    assert len(runs[0]) == {0: 1, 1: 1, 5: 4}.get(bucket_count, segments.MAX_SEGMENTS)

    bounds = sorted({0, bucket_count // 7, bucket_count // 2, bucket_count})
    for requested in [None, *itertools.starmap(range, itertools.combinations(bounds, 2))]:
        actual = [
            record_batch
            for run in runs
            for record_batch in segments.read_segments(
                [b for b in run if segments.has_any_bucket(b.buckets, requested)], requested
            )
        ]
        expected = read_record_batches(entire_file, requested)
        assert [r for b in actual for r in b.to_pylist()] == [
            r for b in expected for r in b.to_pylist()
        ]
