"""Hash aggregation: the combiner, and the reducer that merges and finishes its states."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mrql.planner.plan import Aggregate
from mrql.runtime.aggregates import Accumulator
from mrql.runtime.columnar.arrays import get_zeros
from mrql.runtime.columnar.batch import Batch
from mrql.runtime.columnar.context import Context
from mrql.runtime.kernels.array_types import Ints
from mrql.runtime.keys.hash_table import KeyTable, assign_buckets
from mrql.runtime.operators.spill import FAN_OUT, SpillFile

# A combiner measures its ratio of groups to rows after this many full batches.
_SAMPLE_BATCHES = 4
_MAX_GROUP_RATIO = 0.9
_CACHE_RESIDENT_GROUPS = 1 << 14
_MAX_SPILL_DEPTH = 6


class _GroupTable:
    """A hash table of groups, with an accumulator for each aggregate call."""

    def __init__(self, plan: Aggregate, context: Context) -> None:
        self._plan = plan
        self._table = KeyTable()
        self._accumulators = {c: Accumulator(call, context) for c, call in plan.calls.items()}
        self.row_count = 0
        # Whether most rows of the last batch aggregated into new groups rather than existing ones.
        self.is_clustered = False

    @property
    def count(self) -> int:
        return self._table.count if self._plan.keys else 1

    @property
    def nbytes(self) -> int:
        return self._table.nbytes + sum(a.nbytes for a in self._accumulators.values())

    def add(self, batch: Batch) -> None:
        keys = [batch[key] for key in self._plan.keys]
        previous_count = self.count
        ids = self._table.insert(keys) if keys else get_zeros(batch.length)
        is_reducing = (
            previous_count > _CACHE_RESIDENT_GROUPS
            and 2 * (self.count - previous_count) < batch.length
        )
        self.is_clustered = (
            is_reducing and 4 * int(np.count_nonzero(ids < previous_count)) < batch.length
        )
        self._update_accumulators(batch, ids, self.count)
        self.row_count += batch.length

    def to_batch(self, finish: bool) -> Batch:
        if not self.count:
            return Batch({}, 0)
        keys = dict(zip(self._plan.keys, self._table.get_keys(), strict=True))
        return self._add_call_columns(Batch(keys, self.count), finish)

    def pass_through(self, batch: Batch) -> Batch:
        """Convert each row to the partial state of a single-row group."""
        self._update_accumulators(batch, np.arange(batch.length), batch.length)
        return self._add_call_columns(batch.select(self._plan.keys), finish=False)

    def _update_accumulators(self, batch: Batch, ids: Ints, group_count: int) -> None:
        for column, accumulator in self._accumulators.items():
            if self._plan.phase in ("single_phase", "combine"):
                accumulator.update(batch, ids, group_count)
            else:
                accumulator.merge(batch[column], ids, group_count)

    def _add_call_columns(self, keys: Batch, finish: bool) -> Batch:
        return keys.extend(
            {
                column: accumulator.finish(keys.length)
                if finish
                else accumulator.get_states(keys.length)
                for column, accumulator in self._accumulators.items()
            }
        )


def run_aggregate(plan: Aggregate, batches: Iterator[Batch], context: Context) -> Iterator[Batch]:
    if plan.phase in ("single_phase", "finish"):
        for batch in _run_reducer(plan, batches, context, depth=0):
            yield from batch.iter_slices(context.settings.batch_rows)
        return
    for batch in _run_combiner(plan, batches, context):
        context.counters["combine_out"] += batch.length
        yield batch


def _get_memory_limit(context: Context) -> int:
    # Resizing briefly needs the old and the new allocation, but most of a table is not copied.
    return context.settings.task_memory * 3 // 4


def _run_combiner(plan: Aggregate, batches: Iterator[Batch], context: Context) -> Iterator[Batch]:
    """Emit partial states at the memory limit; bypass grouping above `_MAX_GROUP_RATIO`.

    If the keys are clustered, emit earlier, so that the table stays in the CPU cache.
    """
    groups = _GroupTable(plan, context)
    sample_rows = _SAMPLE_BATCHES * context.settings.batch_rows
    bypass = False
    for batch in batches:
        context.counters["combine_in"] += batch.length
        if bypass:
            yield (
                _GroupTable(plan, context).pass_through(batch) if plan.phase == "combine" else batch
            )
            continue
        groups.add(batch)
        bypass = (
            groups.row_count >= sample_rows and groups.count > _MAX_GROUP_RATIO * groups.row_count
        )
        if bypass or groups.is_clustered or groups.nbytes > _get_memory_limit(context):
            yield groups.to_batch(finish=False)
            groups = _GroupTable(plan, context)
    yield groups.to_batch(finish=False)


def _run_reducer(
    plan: Aggregate, batches: Iterator[Batch], context: Context, depth: int
) -> Iterator[Batch]:
    """At the memory limit, spill the states to hash buckets; then reduce each bucket separately."""
    groups = _GroupTable(plan, context)
    spill: SpillFile | None = None
    for batch in batches:
        groups.add(batch)
        if (
            groups.nbytes > _get_memory_limit(context)
            and groups.count > FAN_OUT
            and depth < _MAX_SPILL_DEPTH
        ):
            spill = spill or SpillFile(plan.columns, context, FAN_OUT)
            _spill_states(groups.to_batch(finish=False), plan, spill, depth)
            groups = _GroupTable(plan, context)
    if spill is None:
        output = groups.to_batch(finish=True)
        del groups
        yield output
        return
    _spill_states(groups.to_batch(finish=False), plan, spill, depth)
    del groups
    for bucket in range(FAN_OUT):
        yield from _run_reducer(
            replace(plan, phase="finish"), spill.read(bucket), context, depth + 1
        )


def _spill_states(states: Batch, plan: Aggregate, spill: SpillFile, depth: int) -> None:
    if states.length:
        spill.write(states, assign_buckets([states[key] for key in plan.keys], FAN_OUT, depth + 1))
