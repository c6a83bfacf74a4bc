"""Lowering of joins. One side is materialised first; its keys filter the other, and its measured
size decides between broadcast and shuffle.
"""

from dataclasses import replace

from mrql.planner import plan as p
from mrql.planner.expressions import Column, Expr
from mrql.planner.lowering import runtime_filters
from mrql.planner.lowering.context import LoweringContext
from mrql.planner.lowering.fragment import PlanFragment, RequiredProperties, RuntimeFilter
from mrql.planner.lowering.submitter import make_stage_read
from mrql.planner.stages import HashPartitioner, OutputSize, ReadStage, Stage

_MIRRORED_KINDS: dict[p.JoinKind, p.JoinKind] = {
    "inner": "inner",
    "left": "right",
    "right": "left",
    "full": "full",
}
_INDEX_BYTES_PER_ROW = 24  # The overhead of a join table.
_SHUFFLE_COST = 3  # The cost of shuffling a row, relative to inserting it into a join table.


def lower_join(
    lowerer: LoweringContext, node: p.Join, required: RequiredProperties
) -> PlanFragment:
    return _JoinLowering(lowerer, _orient_join(lowerer, node), required).build_fragment()


def _orient_join(lowerer: LoweringContext, join: p.Join) -> p.Join:
    """Put the build side on the right. A side with preserved rows cannot be broadcast."""
    left_rows, right_rows = (lowerer.estimator.estimate_row_count(side) for side in join.inputs)
    if join.kind == "inner":
        should_mirror = lowerer.invariants.should_index(join.left, join.right)
    else:
        should_mirror = join.kind == "right" or (join.kind == "full" and left_rows < right_rows)
    return _mirror_join(join) if should_mirror else join


def _mirror_join(join: p.Join) -> p.Join:
    keys = tuple(p.JoinKey(key.right, key.left, key.is_null_safe) for key in join.keys)
    return replace(
        join, kind=_MIRRORED_KINDS[join.kind], left=join.right, right=join.left, keys=keys
    )


class _JoinInput:
    """One input of a join, with its keys as columns."""

    def __init__(
        self, lowerer: LoweringContext, join: p.Join, input_index: int, required: RequiredProperties
    ) -> None:
        self.plan = join.inputs[input_index]
        self.required = lowerer.get_input_requirements(join, required, input_index)
        exprs: list[Expr] = [(key.left, key.right)[input_index] for key in join.keys]
        self.keys = [e if isinstance(e, Column) else Column("key", e.type) for e in exprs]
        computed = {key: expr for key, expr in zip(self.keys, exprs, strict=True) if key != expr}
        if computed:
            self.plan, cached_columns = lowerer.invariants.extend_plan(self.plan, computed)
            self.keys = [cached_columns.get(key, key) for key in self.keys]
            self.required = self.required._replace(columns=self.required.columns.union(self.keys))


class _JoinLowering:
    def __init__(
        self, lowerer: LoweringContext, join: p.Join, required: RequiredProperties
    ) -> None:
        self._lowerer, self._stages = lowerer, lowerer.stages
        self._left = _JoinInput(lowerer, join, 0, required)
        self._right = _JoinInput(lowerer, join, 1, required)
        columns = zip(self._left.keys, self._right.keys, join.keys, strict=True)
        keys = tuple(p.JoinKey(left, right, key.is_null_safe) for left, right, key in columns)
        self._join = replace(join, keys=keys)

    def build_fragment(self) -> PlanFragment:
        return (
            self._lower_left_first()
            if self._should_lower_left_first()
            else self._lower_right_first()
        )

    def _lower_right_first(self) -> PlanFragment:
        lowerer, left, right = self._lowerer, self._left, self._right
        estimated_size = lowerer.estimate_size(right.plan, right.required.columns)
        keys = () if self._should_broadcast(estimated_size, None) else right.keys
        build_stage = lowerer.materialise(right.plan, right.required, keys)
        if self._join.kind in ("inner", "semi"):
            self._add_runtime_filters(left, right, build_stage)
        if keys and left.plan in lowerer.invariants:
            return self._make_shuffle_join(self._partition_input(left), build_stage)
        fragment = lowerer.lower(left.plan, left.required)
        size = self._stages.get_size(build_stage)
        if self._should_broadcast(size, fragment):
            return self._make_broadcast_join(fragment, build_stage, size)
        if not self._join.keys:
            return self._make_broadcast_join(
                lowerer.partition_by_keys(fragment, left.plan, left.required, ()), build_stage, size
            )
        if not (keys and self._is_partitioned(fragment)):
            fragment = self._repartition_left(fragment)
        if not keys:  # Deferred, because the left side's key filters read the unpartitioned stage.
            build_stage = lowerer.submit_fragment(
                self._stages.read_slices(build_stage), right.plan, right.required, right.keys
            )
        return self._make_shuffle_join(fragment, build_stage)

    def _lower_left_first(self) -> PlanFragment:
        lowerer, left, right = self._lowerer, self._left, self._right
        left_stage = lowerer.materialise(left.plan, left.required, left.keys)
        self._add_runtime_filters(right, left, left_stage)
        if self._join.kind in _MIRRORED_KINDS:
            # As the probe side, the right input need not be materialised.
            fragment = lowerer.lower(right.plan, right.required)
            self._join, self._left, self._right = _mirror_join(self._join), right, left
            if self._should_broadcast(size := self._stages.get_size(left_stage), fragment):
                return self._make_broadcast_join(fragment, left_stage, size)
            fragment = (
                fragment if self._is_partitioned(fragment) else self._repartition_left(fragment)
            )
            return self._make_shuffle_join(fragment, left_stage)
        build_stage = lowerer.materialise(right.plan, right.required, right.keys)
        return self._make_shuffle_join(self._stages.read_buckets(left_stage), build_stage)

    def _should_lower_left_first(self) -> bool:
        """Whether the left side is small enough to be materialised first and filter the right."""
        lowerer, join = self._lowerer, self._join
        is_broadcast_forced = lowerer.settings.join_strategy == "broadcast"
        if (
            not join.keys
            or join.kind == "full"
            or is_broadcast_forced
            or self._right.plan in lowerer.invariants
        ):
            return False
        estimate_rows = lowerer.estimator.estimate_row_count
        if join.kind != "inner" and estimate_rows(self._right.plan) > 2 * estimate_rows(
            self._left.plan
        ):
            return True
        keys = [key for key, _ in self._find_filter_keys(self._right, self._left)]
        if not keys:
            return False
        # A small right side may be computed from many more rows than the left side can match.
        max_left_rows = max(estimate_rows(node) for node in p.walk_plan(self._left.plan))
        targets = (
            n for key in keys for n in runtime_filters.find_target_nodes(self._right.plan, key)
        )
        max_target_rows = max(map(estimate_rows, targets))
        return max_target_rows > 8 * estimate_rows(self._left.plan) and (
            join.kind != "inner" or max_target_rows > 2 * max_left_rows
        )

    def _find_filter_keys(
        self, target: _JoinInput, source: _JoinInput
    ) -> list[tuple[Column, Column]]:
        """The key pairs for which `source` likely lacks many of the values of `target`."""
        settings, estimate_distinct = (
            self._lowerer.settings,
            self._lowerer.estimator.estimate_distinct_count,
        )
        if not (settings.key_filters and settings.optimizer):
            return []
        return [
            (key, source_key)
            for key, source_key, pair in zip(target.keys, source.keys, self._join.keys, strict=True)
            if not pair.is_null_safe
            and (
                source.required.runtime_filters
                or runtime_filters.is_filtered(source.plan)
                or estimate_distinct(source.plan, [source_key])
                < estimate_distinct(target.plan, [key]) / 2
            )
        ]

    def _add_runtime_filters(self, target: _JoinInput, source: _JoinInput, stage: Stage) -> None:
        added = (
            RuntimeFilter(key, stage, source_key)
            for key, source_key in self._find_filter_keys(target, source)
        )
        target.required = target.required._replace(
            runtime_filters=(*target.required.runtime_filters, *added)
        )

    def _should_broadcast(self, size: OutputSize, fragment: PlanFragment | None) -> bool:
        settings, join = self._lowerer.settings, self._join
        is_single_task = fragment is not None and fragment.is_single_task
        if join.kind in ("right", "full") and not is_single_task:
            return False  # Unmatched build rows cannot be determined across tasks.
        if not join.keys or settings.join_strategy != "auto":
            return not join.keys or settings.join_strategy == "broadcast"
        table_bytes = _estimate_table_bytes(size) + (
            0 if fragment is None else fragment.broadcast_bytes
        )
        if table_bytes > settings.task_memory // 4:
            return False
        probe_rows = self._lowerer.estimator.estimate_row_count(self._left.plan)
        replicated_rows = size.row_count * (settings.workers - 1)
        return (
            is_single_task
            or replicated_rows < _SHUFFLE_COST * (probe_rows + size.row_count) + settings.batch_rows
        )

    def _partition_input(self, side: _JoinInput) -> PlanFragment:
        return self._stages.read_buckets(
            self._lowerer.materialise(side.plan, side.required, side.keys)
        )

    def _repartition_left(self, fragment: PlanFragment) -> PlanFragment:
        left = self._left
        return self._stages.read_buckets(
            self._lowerer.submit_fragment(fragment, left.plan, left.required, left.keys)
        )

    def _is_partitioned(self, fragment: PlanFragment) -> bool:
        keys = self._left.keys
        has_same_keys = len(fragment.keys) == len(keys) and all(
            map(frozenset.__contains__, fragment.keys, keys, strict=True)
        )
        return fragment.is_hash_partitioned and has_same_keys

    def _make_broadcast_join(
        self, fragment: PlanFragment, build_stage: Stage, size: OutputSize
    ) -> PlanFragment:
        joined = self._add_join(fragment, make_stage_read(build_stage, "all"))
        return replace(
            joined, broadcast_bytes=fragment.broadcast_bytes + _estimate_table_bytes(size)
        )

    def _make_shuffle_join(self, fragment: PlanFragment, build_stage: Stage) -> PlanFragment:
        assert isinstance(build_stage.partitioner, HashPartitioner)
        [branch] = fragment.disable_key_splitting().branches
        if isinstance(branch.plan, ReadStage) and self._join.kind not in ("right", "full"):
            branch = replace(branch, splittable_read=branch.plan)
        return self._add_join(
            replace(fragment, branches=(branch,)), make_stage_read(build_stage, "buckets")
        )

    def _add_join(self, fragment: PlanFragment, right: ReadStage) -> PlanFragment:
        join = self._join
        left_required = self._left.required
        fragment = fragment if right.mode == "all" else fragment.prune_columns(left_required)
        joined = fragment.map_plans(lambda plan: replace(join, left=plan, right=right))
        if join.kind == "full" or (join.kind == "right" and right.mode == "all"):
            return joined.clear_keys()
        if join.kind == "right":
            return replace(joined, keys=tuple(frozenset([key]) for key in self._right.keys))
        equal = zip(self._left.keys, self._right.keys, strict=True) if join.kind == "inner" else ()
        pairs = list(equal)
        keys = tuple(key.union(r for left, r in pairs if left in key) for key in joined.keys)
        return replace(joined, keys=keys)


def _estimate_table_bytes(size: OutputSize) -> float:
    return size.byte_count + _INDEX_BYTES_PER_ROW * size.row_count
