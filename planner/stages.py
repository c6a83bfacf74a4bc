"""Stages: the picklable execution plan that the planner submits to the runtime.

A task runs one branch of one stage. It reduces the partitioned output of earlier stages, or reads a
split; then it maps, combines and partitions the rows into one file.
"""

import typing
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from mrql.common.records import record
from mrql.planner.expressions import Column, Expr
from mrql.planner.plan import Plan, SortKey, Source, Split, Unary, walk_plan


@record(eq=False)
class ReadSplit(Plan):
    """A `Scan` of the split assigned to the task."""

    label: str
    columns: tuple[Column, ...]
    positions: tuple[int, ...]
    hints: tuple[Expr, ...] = ()


type ReadMode = typing.Literal["buckets", "slice", "all"]


@record(eq=False)
class ReadStage(Plan):
    """Reads the output of an earlier stage, in task order.

    Depending on `mode`, a task reads its assigned range of hash or range "buckets", its assigned
    "slice" of the rows, or "all" rows. `items` maps each column to its index in that stage's
    output.
    """

    stage: int
    mode: ReadMode
    items: dict[Column, int]

    @property
    def columns(self) -> tuple[Column, ...]:
        return tuple(self.items)


@record(eq=False)
class KeyFilter(Unary):
    """Drops rows whose `key` is not in the only column of `allowed_keys`.

    False positives are allowed: some such rows may pass.
    """

    key: Column
    allowed_keys: ReadStage


@record(eq=False)
class Expand(Unary):
    """Outputs each row once per projection in `variants`. All variants define the same columns."""

    variants: tuple[dict[Column, Expr], ...]

    @property
    def columns(self) -> tuple[Column, ...]:
        return tuple(self.variants[0])


@record(eq=False)
class SampleKeys(Unary):
    """Samples about `count` rows per task. `weight` is the number of input rows each represents."""

    count: int
    weight: Column

    @property
    def columns(self) -> tuple[Column, ...]:
        return (*self.source.columns, self.weight)


@record()
class HashPartitioner:
    keys: tuple[Column, ...]
    bucket_count: int


@record()
class RangePartitioner:
    """`sample` has the keys, then a weight; every task derives the same split points from it."""

    keys: tuple[SortKey, ...]
    bucket_count: int
    sample: ReadStage


type Partitioner = HashPartitioner | RangePartitioner


@record(eq=False)
class Branch:
    """A plan and its division into tasks.

    It has one task for each of `splits` if it reads a split; else one per bucket range, which
    applies to every stage that it reads by buckets; else one per slice; else a single task.
    `source` and `splits` are not sent to workers.
    """

    plan: Plan
    source: Source | None = None
    splits: Sequence[Split] = ()
    one_task_per_bucket: bool = False  # DISTRIBUTE … INTO n: empty buckets also get a task.
    # A bucket read whose rows may be divided among several tasks, provided that each task reads the
    # branch's other buckets in full. Used to split a skewed join key.
    splittable_read: ReadStage | None = None
    has_python_udf: bool = False  # The per-row cost is high, so even small inputs use all cores.


@record(eq=False)
class Stage:
    """The output is `columns` of each branch in order, with one file per task."""

    number: int
    branches: tuple[Branch, ...]
    columns: tuple[Column, ...]
    partitioner: Partitioner | None = None
    # Skip the remaining tasks once the leading tasks have written this many rows.
    row_limit: int | None = None
    loop_label: str | None = None  # The enclosing loop and round, for display.


def find_stage_reads(plan: Plan, partitioner: Partitioner | None = None) -> list[ReadStage]:
    """Return every `ReadStage` that a task executes for `plan` and `partitioner`."""
    stage_reads = [partitioner.sample] if isinstance(partitioner, RangePartitioner) else []
    for node in walk_plan(plan):
        if isinstance(node, ReadStage):
            stage_reads.append(node)
        elif isinstance(node, KeyFilter):
            stage_reads.append(node.allowed_keys)
    return stage_reads


class OutputSize(NamedTuple):
    row_count: float
    byte_count: float


class Runner(Protocol):
    """Executes stages as lowering submits them, so that later stages can use measured sizes."""

    def submit(self, stage: Stage) -> None:
        """Schedule `stage` to start when its input stages have finished. Does not block."""

    def get_output_size(self, stage: Stage) -> OutputSize | None:
        """Wait for `stage` and return its output size. None in a dry run (EXPLAIN)."""

    def fetch_rows(self, stage: Stage) -> list[tuple[Any, ...]] | None:
        """Wait for `stage`, whose output must be small, and return its rows. None in a dry run."""

    def release(self, stage: Stage) -> None:
        """Declare that no stage submitted later reads `stage`."""
