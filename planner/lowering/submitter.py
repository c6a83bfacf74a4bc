"""Submits plan fragments to the runner as stages, and creates fragments that read their output."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from mrql.planner.expressions import Column
from mrql.planner.lowering.fragment import PlanFragment
from mrql.planner.plan import walk_plan
from mrql.planner.settings import Settings
from mrql.planner.stages import (
    Branch,
    HashPartitioner,
    OutputSize,
    Partitioner,
    ReadMode,
    ReadStage,
    Runner,
    Stage,
)

_MAX_SINGLE_TASK_BYTES = 1 << 20  # A smaller input is not split among tasks.


def make_stage_read(
    stage: Stage, read_mode: ReadMode, items: Mapping[Column, Column] | None = None
) -> ReadStage:
    """`items` selects and renames columns: it maps each new column to a column of `stage`."""
    indices = {column: index for index, column in enumerate(stage.columns)}
    selected = indices if items is None else {new: indices[old] for new, old in items.items()}
    return ReadStage(stage.number, read_mode, selected)


class Submitter:
    """A stage is released as soon as its reader is submitted, unless it is pinned."""

    def __init__(self, settings: Settings, runner: Runner, bucket_count: int) -> None:
        self._settings = settings
        self.runner = runner
        self.bucket_count = bucket_count
        self.loop_label: str | None = None
        self._stage_count = 0
        self._live_stages: dict[int, Stage] = {}
        self._pinned: set[int] = set()
        self._estimated_sizes: dict[int, OutputSize] = {}

    def submit_fragment(
        self,
        fragment: PlanFragment,
        columns: Sequence[Column],
        estimated_size: OutputSize,
        partitioner: Partitioner | None = None,
        row_limit: int | None = None,
    ) -> Stage:
        self._stage_count += 1
        stage = Stage(
            self._stage_count,
            fragment.branches,
            tuple(columns),
            partitioner,
            row_limit,
            self.loop_label,
        )
        self._live_stages[stage.number], self._estimated_sizes[stage.number] = stage, estimated_size
        self.runner.submit(stage)
        for number in _get_input_stage_numbers(fragment) - self._pinned:
            self.release(self._live_stages[number])
        return stage

    def make_hash_partitioner(self, keys: Iterable[Column]) -> HashPartitioner:
        return HashPartitioner(tuple(keys), self.bucket_count)

    def get_size(self, stage: Stage) -> OutputSize:
        """Wait for `stage` and return its measured size, or the estimate under EXPLAIN."""
        return self.runner.get_output_size(stage) or self._estimated_sizes[stage.number]

    def is_single_task_input(self, stage: Stage) -> bool:
        """Blocks only if the estimated size is small, so that other stages can start meanwhile."""
        settings = self._settings
        if (settings.reducers or 0) > 1:
            return False
        limit = min(_MAX_SINGLE_TASK_BYTES, settings.split_size or _MAX_SINGLE_TASK_BYTES)
        return (
            self._estimated_sizes[stage.number].byte_count < 64 * limit
            and self.get_size(stage).byte_count < limit
        )

    def read_all(self, stage: Stage) -> PlanFragment:
        return PlanFragment.make_single_task(make_stage_read(stage, "all"))

    def read_slices(
        self, stage: Stage, items: Mapping[Column, Column] | None = None
    ) -> PlanFragment:
        if self.is_single_task_input(stage):
            return PlanFragment.make_single_task(make_stage_read(stage, "all", items))
        return PlanFragment((Branch(make_stage_read(stage, "slice", items)),))

    def read_buckets(self, stage: Stage, task_per_bucket: bool = False) -> PlanFragment:
        """A fragment whose tasks read ranges of buckets, or one each if `task_per_bucket`."""
        partitioner = stage.partitioner
        assert partitioner is not None
        branch = Branch(make_stage_read(stage, "buckets"), one_task_per_bucket=task_per_bucket)
        if isinstance(partitioner, HashPartitioner):
            keys = tuple(frozenset([key]) for key in partitioner.keys)
            return PlanFragment((branch,), keys=keys, is_hash_partitioned=not task_per_bucket)
        return PlanFragment(
            (branch,), keys=tuple(frozenset([key.column]) for key in partitioner.keys)
        )

    def pin(self, stage: Stage) -> Stage:
        self._pinned.add(stage.number)
        return stage

    def unpin(self, stages: Iterable[Stage], open_fragment: PlanFragment | None = None) -> None:
        required_stages = (
            set() if open_fragment is None else _get_input_stage_numbers(open_fragment)
        )
        for stage in stages:
            self._pinned.discard(stage.number)
            if stage.number not in required_stages:
                self.release(stage)

    @contextmanager
    def pin_inputs(self, fragment: PlanFragment) -> Iterator[None]:
        """Pin the input stages of `fragment` inside the block, so that they can be read again."""
        added = _get_input_stage_numbers(fragment) - self._pinned
        self._pinned |= added
        yield
        self._pinned -= added

    def release(self, stage: Stage) -> None:
        del self._live_stages[stage.number]
        self.runner.release(stage)


def _get_input_stage_numbers(fragment: PlanFragment) -> set[int]:
    # Key filters are excluded: the corresponding join reads the same stage, and never earlier.
    plan_nodes = (node for branch in fragment.branches for node in walk_plan(branch.plan))
    return {node.stage for node in plan_nodes if isinstance(node, ReadStage)}
