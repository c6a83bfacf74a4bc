"""Data locality: tasks prefer the node that stores their input, but never wait for it."""

from bisect import bisect
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Sequence
from itertools import accumulate

from mrql.planner.stages import ReadStage
from mrql.runtime.scheduling.task_state import StageRun, TaskRun


def assign_preferred_nodes(
    run: StageRun, tasks: Sequence[TaskRun], stage_reads: Sequence[ReadStage]
) -> None:
    """Set `preferred_node` on the `tasks` of a branch that scans no files.

    Every node stores part of every bucket, so each node gets a contiguous bucket range in
    proportion to its stored bytes. Adjacent reducers then reuse the objects their node fetched.
    """
    partial_reads = [read for read in stage_reads if read.mode != "all"] or stage_reads
    sources = [run.inputs[read.stage] for read in partial_reads]
    if not (
        node_bytes := _sum_bytes_by_node([task for source in sources for task in source.tasks])
    ):
        return
    nodes = sorted(node_bytes)
    cumulative_bytes = list(accumulate(node_bytes[node] for node in nodes))
    for index, task in enumerate(tasks):
        if (outputs := task.assignment.outputs) is not None:
            slice_bytes = _sum_bytes_by_node(sources[0].tasks[outputs.start : outputs.stop])
            task.preferred_node = max(slice_bytes, key=slice_bytes.__getitem__, default=None)
        elif len(tasks) == 1:
            task.preferred_node = max(node_bytes, key=node_bytes.__getitem__)
        else:
            task.preferred_node = nodes[
                bisect(cumulative_bytes, cumulative_bytes[-1] * (index + 0.5) / len(tasks))
            ]


def _sum_bytes_by_node(tasks: Sequence[TaskRun]) -> Counter[str]:
    node_bytes: Counter[str] = Counter()
    for task in tasks:
        if task.output and task.output.row_count and (node := task.output.handle.node) is not None:
            node_bytes[node] += task.output.byte_count
    return node_bytes


class TaskQueue:
    """A FIFO queue that yields urgent tasks first, then those that prefer the requesting node."""

    def __init__(self) -> None:
        # The value is true if a task that prefers the requesting node may be taken first.
        self._tasks: OrderedDict[TaskRun, bool] = OrderedDict()
        self._by_node: defaultdict[str | None, OrderedDict[TaskRun, None]] = defaultdict(
            OrderedDict
        )

    def __len__(self) -> int:
        return len(self._tasks)

    @property
    def head(self) -> TaskRun:
        return next(iter(self._tasks))

    def add(self, task: TaskRun, is_urgent: bool) -> None:
        self._tasks[task] = is_reorderable = task.preferred_node is not None and not is_urgent
        if is_urgent:
            self._tasks.move_to_end(task, last=False)
        if is_reorderable:
            self._by_node[task.preferred_node][task] = None

    def take(self, node: str | None = None) -> TaskRun:
        task = self.head
        if self._tasks[task]:
            task = next(iter(self._by_node[node]), task)
        del self._tasks[task]
        self._by_node[task.preferred_node].pop(task, None)
        return task

    def clear(self) -> None:
        self._tasks.clear()
        self._by_node.clear()
