"""The number of hash buckets of a query's shuffles."""

import pytest

import mrql
from mrql.planner.settings import MB, Settings, compute_bucket_count


@pytest.mark.parametrize(
    ("overrides", "input_megabytes", "expected"),
    [
        ({}, 0, 64),
        ({"workers": 20}, 0, 80),
        ({"buckets": 8, "workers": 20}, 0, 8),
        ({"reducers": 100}, 0, 100),
        ({"buckets": 8, "reducers": 100}, 0, 100),
        ({}, 64, 64),
        ({}, 65, 128),
        ({"buckets": 8}, 20, 32),
        ({}, 10_000, 256),
        ({"workers": 20}, 10_000, 256),
        ({"workers": 100}, 10_000, 400),
    ],
)
def test_bucket_count_depends_on_settings_and_input_size(overrides, input_megabytes, expected):
    settings = Settings(task_memory=MB, **overrides)
    assert compute_bucket_count(settings, input_megabytes * MB) == expected


@pytest.mark.parametrize(("task_memory", "expected"), [("1TB", 80), ("1MB", 256)])
def test_shuffle_uses_the_computed_bucket_count(task_memory, expected):
    with mrql.Engine(workers=1, buckets=80, task_memory=task_memory) as engine:
        result = engine.sql("EXPLAIN SELECT range, count(*) FROM range(100000000) GROUP BY 1")
        assert f"into {expected} buckets" in result.text
