"""The real scheduler on simulated workers, which reply immediately and fail at random."""

import random
import threading
from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mrql.planner.settings import MB, Settings
from mrql.planner.stages import Branch, HashPartitioner, ReadSplit, ReadStage, Stage
from mrql.runtime.scheduling.scheduler import QueryMonitor, Scheduler
from mrql.runtime.scheduling.stats import QueryStats
from mrql.runtime.shuffle.file_format import ShuffleWriteStats
from mrql.runtime.tasks.attempt import TaskSuccess
from mrql.runtime.workers.executor import ExecutorEvent, WorkerJoined, WorkerLost, WorkerReplied

SPLIT_BYTES = 64 * MB
_WORKERS_PER_NODE = 16


class Split(NamedTuple):
    label: str
    byte_count: int = SPLIT_BYTES


class Source:
    def check_diagnostics(self, diagnostics: Sequence[object]) -> None:
        pass


@dataclass(eq=False)
class Output:
    node: str

    def discard(self) -> None:
        pass


class Cluster:
    """An `Executor`. A worker fails instead of replying with probability `failure_rate`."""

    def __init__(
        self, worker_count: int, bucket_count: int, failure_rate: float, seed: int = 0
    ) -> None:
        self._generations = dict.fromkeys(range(1, worker_count + 1), 0)
        self._requests: deque[tuple[int, int]] = deque()
        self._join_events: list[ExecutorEvent] = []
        self._failure_rate = failure_rate
        self._rng = random.Random(seed)
        sizes = np.full(bucket_count, SPLIT_BYTES // bucket_count)
        self._write_stats = ShuffleWriteStats(
            bucket_count, SPLIT_BYTES, np.ones(bucket_count, np.int64), sizes
        )
        self.failure_count = 0

    def list_workers(self) -> Collection[int]:
        return self._generations

    def get_node(self, worker: int) -> str:
        return f"node {worker // _WORKERS_PER_NODE}"

    def send(self, worker: int, work: Any, request: Any) -> None:
        self._requests.append((worker, self._generations[worker]))

    def stop_worker(self, worker: int) -> None:
        self._generations[worker] += 1
        self._join_events.append(WorkerJoined(worker))

    def poll_events(self, timeout: float) -> Sequence[ExecutorEvent]:
        events, self._join_events = self._join_events, []
        for _ in range(min(len(self._requests), self._rng.randint(1, 32))):
            worker, generation = self._requests.popleft()
            if generation != self._generations[worker]:
                continue
            if self._rng.random() < self._failure_rate:
                self.failure_count += 1
                self.stop_worker(worker)
                events.append(WorkerLost(worker, "was lost"))
            else:
                success = TaskSuccess(
                    Output(self.get_node(worker)), self._write_stats, None, (), {}
                )
                events.append(WorkerReplied(worker, success))
        return events

    def start(self) -> None:
        pass

    end_query = close = start


def simulate_job(map_count: int, reducer_count: int, cluster: Cluster) -> QueryStats:
    """Schedule a stage of `map_count` tasks, then a stage of `reducer_count` tasks."""
    settings = Settings(len(cluster.list_workers()), reducers=reducer_count, backup_tasks=False)
    stats = QueryStats()
    scheduler = Scheduler(settings, 0, cluster, None, QueryMonitor(stats, threading.Event()))
    splits = [Split(f"split {index}") for index in range(map_count)]
    scan = Branch(ReadSplit("files", (), ()), Source(), splits)
    scheduler.submit(Stage(1, (scan,), (), HashPartitioner((), reducer_count)))
    scheduler.submit(reduce_stage := Stage(2, (Branch(ReadStage(1, "buckets", {})),), ()))
    scheduler.get_output_size(reduce_stage)
    stats.finish()
    return stats
