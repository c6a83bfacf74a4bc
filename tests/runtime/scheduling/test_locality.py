import sys
from itertools import pairwise

import pytest

import mrql
from benchmarks.simulated_cluster import Cluster, simulate_job


def test_adjacent_reducers_are_colocated_and_every_worker_is_used():
    cluster = Cluster(63, 1000, failure_rate=0)
    reducers = simulate_job(500, 1000, cluster).stages[1].attempts
    nodes = [cluster.get_node(a.worker) for a in sorted(reducers, key=lambda attempt: attempt.task)]
    assert sum(node != next_node for node, next_node in pairwise(nodes)) < 100
    assert len({attempt.worker for attempt in reducers}) == 63


def test_ray_is_not_installed(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("mrql.runtime.cluster")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(mrql.Error, match=r"Ray is not installed\n.*pip install ray"):
        mrql.Engine(ray="auto").sql("SELECT 1")
