"""Lowering of ITERATE and WITH RECURSIVE: the step is lowered again for each round."""

from collections.abc import Iterator
from contextlib import contextmanager

from mrql.common.errors import Error
from mrql.planner import plan as p
from mrql.planner.expressions import Column
from mrql.planner.lowering.context import LoweringContext
from mrql.planner.lowering.fragment import PlanFragment, RequiredProperties
from mrql.planner.lowering.invariants import LoopInvariants
from mrql.planner.lowering.submitter import make_stage_read
from mrql.planner.stages import Branch, Stage


def lower_loop(
    lowerer: LoweringContext, loop: p.Loop, required: RequiredProperties
) -> PlanFragment:
    lowering = _LoopLowering(lowerer, loop)
    if isinstance(loop, p.Iteration):
        stages = [lowering.run_iteration(loop)]
    else:
        assert isinstance(loop, p.Recursion)
        stages = lowering.run_recursion(loop, required.row_limit)
    fragment = PlanFragment.concatenate(lowerer.stages.read_slices(stage) for stage in stages)
    lowerer.stages.unpin(stages, fragment)
    return fragment


class _LoopLowering:
    def __init__(self, lowerer: LoweringContext, loop: p.Loop) -> None:
        self._lowerer, self._stages, self._loop = lowerer, lowerer.stages, loop

    def run_iteration(self, loop: p.Iteration) -> Stage:
        relations = self._lowerer.relations
        table = self._materialise_round(loop.start)
        with self._enter_loop():
            for round_number in range(1, loop.max_rounds + 1):
                self._begin_round(round_number)
                relations[loop.relation] = relations[loop.previous] = [previous := table]
                relations[loop.relation] = [table := self._materialise_round(loop.step)]
                has_converged = self._has_converged(loop, table)
                self._stages.unpin([previous])
                if has_converged:
                    return table
        if loop.until is not None:
            message = f"ITERATE did not meet its UNTIL condition in {loop.max_rounds} rounds"
            raise Error(message, loop.span, "increase MAX, or relax the condition")
        return table

    def _has_converged(self, loop: p.Iteration, table: Stage) -> bool:
        """Evaluate UNTIL. Always true under EXPLAIN, which lists one round."""
        if loop.until is None:
            return self._stages.runner.get_output_size(table) is None
        until_stage = self._lowerer.materialise(
            loop.until, RequiredProperties.from_columns(loop.until.columns)
        )
        rows = self._stages.runner.fetch_rows(until_stage)
        if loop.until not in self._lowerer.invariants:
            self._stages.release(until_stage)
        if rows is not None and (not rows or rows[0][0] is None):
            raise Error("the UNTIL condition of ITERATE is NULL", loop.span)
        return rows is None or bool(rows[0][0])

    def run_recursion(self, loop: p.Recursion, row_limit: int | None) -> list[Stage]:
        seen = p.Relation(f"all of {loop.relation.name}")
        start, step = loop.start, loop.step
        if loop.distinct:
            start, step = (
                _deduplicate_rows(start),
                _exclude_seen_rows(_deduplicate_rows(step), seen, loop.columns),
            )
            self._lowerer.estimator.define_relation(seen, loop.start, loop.columns)
        stages = [self._materialise_round(start)]
        row_count = self._stages.get_size(stages[0]).row_count
        round_number = 0
        with self._enter_loop():
            while row_limit is None or row_count < row_limit:
                self._begin_round(round_number := round_number + 1)
                self._lowerer.relations |= {loop.relation: stages[-1:], seen: stages}
                size = self._stages.runner.get_output_size(added := self._materialise_round(step))
                stages = [*self._compact_stages(stages), added]
                if size is None or not size.row_count:
                    break
                row_count += size.row_count
        return stages

    def _compact_stages(self, stages: list[Stage]) -> list[Stage]:
        """Merge adjacent stages of similar size, so that the stage count grows logarithmically."""
        row_counts = [self._stages.get_size(stage).row_count for stage in stages]
        first = len(stages) - 1
        while first and row_counts[first - 1] <= 2 * sum(row_counts[first:]):
            first -= 1
        if len(tail := stages[first:]) < 4:
            return stages
        fragment = PlanFragment(tuple(Branch(make_stage_read(stage, "slice")) for stage in tail))
        merged = self._stages.submit_fragment(
            fragment, self._loop.columns, self._stages.get_size(tail[0])
        )
        self._stages.unpin(tail)
        return [*stages[:first], self._stages.pin(merged)]

    def _materialise_round(self, plan: p.Plan) -> Stage:
        fragment = self._lowerer.lower(plan, RequiredProperties.from_columns(plan.columns))
        fragment = fragment.project(dict(zip(self._loop.columns, plan.columns, strict=True)))
        estimated_size = self._lowerer.estimate_size(plan, plan.columns)
        return self._stages.pin(
            self._stages.submit_fragment(fragment, self._loop.columns, estimated_size)
        )

    def _begin_round(self, round_number: int) -> None:
        self._stages.loop_label = f"{self._loop.relation.name}, round {round_number}"

    @contextmanager
    def _enter_loop(self) -> Iterator[None]:
        lowerer = self._lowerer
        outer = lowerer.invariants, self._stages.loop_label
        lowerer.invariants = LoopInvariants(self._loop)
        yield
        self._stages.unpin(lowerer.invariants.stages.values())
        lowerer.invariants, self._stages.loop_label = outer


def _deduplicate_rows(plan: p.Plan) -> p.Plan:
    return p.select_columns(p.Aggregate(plan, tuple(dict.fromkeys(plan.columns)), {}), plan.columns)


def _exclude_seen_rows(plan: p.Plan, seen: p.Relation, columns: tuple[Column, ...]) -> p.Plan:
    earlier = p.Use(seen, {column.with_new_id(): column for column in columns})
    pairs = zip(plan.columns, earlier.columns, strict=True)
    return p.Join("anti", plan, earlier, tuple(p.JoinKey(*pair, True) for pair in pairs))
