"""Hash joins of every kind: the right side is the build side, and the left is the probe side.

If the right side exceeds the memory limit, both sides are hash-partitioned. Input that cannot be
partitioned (one hot key, or a join without keys) uses a block nested-loop join.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from mrql.common.errors import Error
from mrql.planner.expressions import TRUE, Column, Expr
from mrql.planner.plan import Join
from mrql.planner.stages import ReadStage
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array, get_zeros
from mrql.runtime.columnar.batch import Batch
from mrql.runtime.columnar.context import Context
from mrql.runtime.expressions.evaluator import evaluate, filter_batch
from mrql.runtime.kernels.array_types import Ints, Mask
from mrql.runtime.keys.hash_table import assign_buckets
from mrql.runtime.operators.join_table import JoinTable
from mrql.runtime.operators.range_join import RangeCondition
from mrql.runtime.operators.spill import FAN_OUT, SpillFile, buffer_batches
from mrql.runtime.shuffle.inputs import TaskInputs

_ROW_OVERHEAD_BYTES = 24  # The index size per row, excluding its values.
_EXISTENCE_KINDS = ("semi", "anti", "mark")


def run_join(
    plan: Join, left: Iterator[Batch], inputs: TaskInputs, context: Context
) -> Iterator[Batch]:
    read = plan.right
    assert isinstance(read, ReadStage)
    joiner = _Joiner(plan, context)
    cache_key = (*((key.right, key.is_null_safe) for key in plan.keys), joiner.range_condition)
    table = inputs.get_or_build(
        read, cache_key, lambda: joiner.try_build_table(inputs.read(read, context))
    )
    if table is not None:
        yield from joiner.join_in_memory(left, table)
    else:
        yield from joiner.join_partitioned(left, inputs.read(read, context), depth=0)


class _Joiner:
    def __init__(self, plan: Join, context: Context) -> None:
        self._plan = plan
        self._context = context
        self._left_keys = [key.left for key in plan.keys]
        self._right_keys = [key.right for key in plan.keys]
        self.range_condition = RangeCondition.from_join(plan)

    def try_build_table(self, right: Iterator[Batch]) -> JoinTable | None:
        """Return None if `right` exceeds the memory limit."""
        buffered, is_exhausted = self._buffer_right(right)
        return self._build_table(buffered) if is_exhausted else None

    def join_in_memory(self, left: Iterator[Batch], table: JoinTable) -> Iterator[Batch]:
        plan = self._plan
        right_matched = self._make_right_mask(table)
        is_lookup = plan.kind in ("left", "single") and plan.condition == TRUE and table.is_unique
        is_scalar = not plan.keys and table.rows.length == 1 and (is_lookup or plan.kind == "inner")
        for batch in left:
            if is_scalar:
                joined = batch.merge_columns(table.rows.take(get_zeros(batch.length)))
                yield filter_batch(plan.condition, joined, self._context)
                continue
            groups = self._lookup_groups(batch, table)
            if is_lookup and (has_match := groups >= 0).any():
                rows = table.get_unique_rows(groups * has_match)
                yield batch.merge_columns(
                    table.rows.take(rows, None if has_match.all() else has_match)
                )
                continue
            matched = np.zeros(batch.length, np.bool_)
            yield from self._emit_matches(batch, groups, table, matched, right_matched)
            yield from self._finish_left(batch, matched)
        yield from self._finish_right(table, right_matched)

    def join_partitioned(
        self, left: Iterable[Batch], right: Iterable[Batch], depth: int
    ) -> Iterator[Batch]:
        if not self._plan.keys:
            yield from self._join_by_blocks(left, iter(right))
            return
        right_spill = self._spill_partitioned(
            right, self._plan.right.columns, self._right_keys, depth
        )
        left_spill = self._spill_partitioned(left, self._plan.left.columns, self._left_keys, depth)
        write_stats = right_spill.finish()
        assert write_stats.bucket_rows is not None
        for bucket, row_count in enumerate(write_stats.bucket_rows):
            if table := self.try_build_table(right_spill.read(bucket)):
                yield from self.join_in_memory(left_spill.read(bucket), table)
            elif 2 * row_count > write_stats.row_count:
                yield from self._join_by_blocks(left_spill.read(bucket), right_spill.read(bucket))
            else:
                yield from self.join_partitioned(
                    left_spill.read(bucket), right_spill.read(bucket), depth + 1
                )

    def _join_by_blocks(self, left: Iterable[Batch], right: Iterator[Batch]) -> Iterator[Batch]:
        left_spill = SpillFile.from_batches(left, self._plan.left.columns, self._context)
        left_masks = [np.zeros(batch.length, np.bool_) for batch in left_spill.read()]
        is_exhausted = False
        while not is_exhausted:
            buffered, is_exhausted = self._buffer_right(right)
            table = self._build_table(buffered)
            right_matched = self._make_right_mask(table)
            for batch, matched in zip(left_spill.read(), left_masks, strict=True):
                groups = self._lookup_groups(batch, table)
                yield from self._emit_matches(batch, groups, table, matched, right_matched)
            yield from self._finish_right(table, right_matched)
            del table
        for batch, matched in zip(left_spill.read(), left_masks, strict=True):
            yield from self._finish_left(batch, matched)

    def _emit_matches(
        self,
        batch: Batch,
        groups: Ints,
        table: JoinTable,
        matched: Mask,
        right_matched: Mask | None,
    ) -> Iterator[Batch]:
        """Yield the joined rows, except in existence joins; update `matched`, `right_matched`."""
        plan = self._plan
        if plan.kind in _EXISTENCE_KINDS and plan.condition == TRUE:
            matched |= groups >= 0
            return
        evaluate_left = partial(evaluate, batch=batch, context=self._context)
        for left, right in table.iter_pairs(
            groups, self._context.settings.batch_rows, evaluate_left
        ):
            all_matched = table.is_unique and len(left) == batch.length
            joined = (batch if all_matched else batch.take(left)).merge_columns(
                table.rows.take(right)
            )
            if plan.condition != TRUE:
                selected = np.flatnonzero(
                    arrays.get_true_mask(evaluate(plan.condition, joined, self._context))
                )
                joined, left, right = joined.take(selected), left[selected], right[selected]
            if plan.kind == "single" and (matched[left].any() or (left[1:] == left[:-1]).any()):
                raise Error("a subquery used as a value gave more than one row", plan.span)
            if plan.kind not in ("inner", "right"):
                matched[left] = True
            if right_matched is not None:
                right_matched[right] = True
            if plan.kind not in _EXISTENCE_KINDS:
                yield joined

    def _finish_left(self, batch: Batch, matched: Mask) -> Iterator[Batch]:
        plan = self._plan
        if plan.mark is not None:
            yield batch.extend({plan.mark: arrays.from_values(matched)})
        elif plan.kind in _EXISTENCE_KINDS:
            yield batch.filter(matched if plan.kind == "semi" else ~matched)
        elif plan.kind in ("left", "single", "full"):
            unmatched = batch.filter(~matched)
            yield unmatched.merge_columns(Batch.make_nulls(plan.right.columns, unmatched.length))

    def _make_right_mask(self, table: JoinTable) -> Mask | None:
        is_preserved = self._plan.kind in ("right", "full")
        return np.zeros(table.rows.length, np.bool_) if is_preserved else None

    def _finish_right(self, table: JoinTable, matched: Mask | None) -> Iterator[Batch]:
        if matched is not None:
            for unmatched in table.rows.filter(~matched).iter_slices(
                self._context.settings.batch_rows
            ):
                yield unmatched.merge_columns(
                    Batch.make_nulls(self._plan.left.columns, unmatched.length)
                )

    def _buffer_right(self, right: Iterator[Batch]) -> tuple[list[Batch], bool]:
        max_bytes = self._context.settings.task_memory // 2
        return buffer_batches(right, self._plan.right.columns, max_bytes, _ROW_OVERHEAD_BYTES)

    def _build_table(self, buffered: list[Batch]) -> JoinTable:
        rows = Batch.concat(buffered, self._plan.right.columns)
        buffered.clear()
        nulls_match = [key.is_null_safe for key in self._plan.keys]
        table = JoinTable(rows, self._evaluate_keys(self._right_keys, rows), nulls_match)
        if any(self.range_condition):
            table.sort_groups(
                self.range_condition, partial(evaluate, batch=rows, context=self._context)
            )
        return table

    def _lookup_groups(self, batch: Batch, table: JoinTable) -> Ints:
        return table.lookup_groups(self._evaluate_keys(self._left_keys, batch), batch.length)

    def _evaluate_keys(self, keys: Sequence[Expr], batch: Batch) -> list[Array]:
        return [evaluate(key, batch, self._context) for key in keys]

    def _spill_partitioned(
        self, batches: Iterable[Batch], columns: Sequence[Column], keys: Sequence[Expr], depth: int
    ) -> SpillFile:
        spill = SpillFile(columns, self._context, FAN_OUT)
        for batch in batches:
            spill.write(batch, assign_buckets(self._evaluate_keys(keys, batch), FAN_OUT, depth + 1))
        return spill
