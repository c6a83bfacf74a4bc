"""Task assignment and dispatch, without worker processes."""

import sys
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mrql
from benchmarks.simulated_cluster import Cluster, simulate_job
from mrql.planner.plan import Join
from mrql.planner.settings import MB, Settings
from mrql.planner.stages import Branch, ReadStage
from mrql.runtime.tasks.assignment import StageOutputStats, create_assignments
from mrql.runtime.workers.resource_limits import resolve_settings

PROBE, BUILD = ReadStage(1, "buckets", {}), ReadStage(2, "buckets", {})
JOIN = Branch(Join("inner", PROBE, BUILD), splittable_read=PROBE)
SIZES = st.lists(st.sampled_from([0, 1, 1000, MB, 3 * MB, 500 * MB]), min_size=1, max_size=40)


def make_stage_stats(sizes):
    return StageOutputStats(sum(sizes), [sum(sizes)], np.array(sizes))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(SIZES, st.integers(1, 8), st.sampled_from([None, 1, 3, 100]), st.booleans())
def test_every_bucket_and_output_is_read_once_and_in_order(sizes, workers, reducers, has_udf):
    config = Settings(workers, reducers=reducers)
    input_stats = {1: make_stage_stats(sizes), 2: make_stage_stats([1000] * len(sizes))}
    sliced = Branch(ReadStage(1, "slice", {}), has_python_udf=has_udf)
    for field, assignments in {
        "buckets": create_assignments(JOIN, input_stats, config),
        "outputs": create_assignments(
            sliced, {1: StageOutputStats(sum(sizes), sizes, None)}, config
        ),
    }.items():
        read = [
            (index, s.part_index, s.part_count) for s in assignments for index in getattr(s, field)
        ]
        part_counts = {index: count for index, _, count in read}
        assert read == [
            (p, k, part_counts[p]) for p in range(len(sizes)) for k in range(part_counts[p])
        ]


def test_the_reducer_count_depends_on_the_measured_size():
    def count_reducers(bucket_size, **overrides):
        return len(
            create_assignments(
                Branch(PROBE), {1: make_stage_stats([bucket_size] * 64)}, Settings(4, **overrides)
            )
        )

    assert count_reducers(100) == 1
    assert count_reducers(MB // 2) == 4
    assert count_reducers(MB, task_memory=12 * MB) == 16
    assert count_reducers(100, reducers=7) == 7


def test_a_skewed_bucket_is_split_only_if_its_read_is_splittable():
    input_stats = {1: make_stage_stats([MB] * 63 + [63 * MB]), 2: make_stage_stats([1000] * 64)}
    largest = [
        max(
            assignment.byte_count
            for assignment in create_assignments(branch, input_stats, Settings(8))
        )
        for branch in (JOIN, Branch(JOIN.plan))
    ]
    assert largest[0] < 20 * MB < 63 * MB < largest[1]


def test_each_task_succeeds_exactly_once_despite_worker_failures():
    cluster = Cluster(worker_count=200, bucket_count=50, failure_rate=0.02)
    stats = simulate_job(5000, 50, cluster)
    for stage, task_count in zip(stats.stages, (5000, 50), strict=True):
        assert sorted(a.task for a in stage.attempts if a.ending == "done") == list(
            range(task_count)
        )
    assert stats.counters["tasks_retried"] == cluster.failure_count > 50


def test_the_cost_of_a_task_does_not_grow_with_the_cluster():
    def count_calls_per_task(map_count, worker_count):
        calls = Counter()
        sys.setprofile(lambda frame, event, _: calls.update([event]))
        try:
            simulate_job(map_count, 8, Cluster(worker_count, 8, failure_rate=0.01))
        finally:
            sys.setprofile(None)
        return calls["call"] / map_count

    assert count_calls_per_task(2000, 200) < 1.3 * count_calls_per_task(200, 20)


@pytest.mark.parametrize("memory", [512 * MB, 1024 * MB, 8192 * MB])
def test_a_small_budget_gets_fewer_workers(memory):
    resolved = resolve_settings({"memory": memory, "workers": 64})
    assert 1 <= resolved.workers < 64
    assert 32 * MB < resolved.task_memory < memory / resolved.workers / 2


def test_a_budget_under_the_minimum_is_rejected():
    with pytest.raises(mrql.Error, match="100 MB is under the minimum of 512 MB"):
        mrql.Engine(memory="100MB")
