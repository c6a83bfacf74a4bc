"""The interface of `Lowerer` for the modules that lower individual operators."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from mrql.planner import plan as p
from mrql.planner.estimates import Estimator
from mrql.planner.expressions import Column
from mrql.planner.lowering.fragment import PlanFragment, RequiredProperties
from mrql.planner.lowering.invariants import LoopInvariants
from mrql.planner.lowering.submitter import Submitter
from mrql.planner.settings import Settings
from mrql.planner.stages import OutputSize, Stage


class LoweringContext(Protocol):
    settings: Settings
    stages: Submitter
    estimator: Estimator
    relations: dict[p.Relation, Sequence[Stage]]
    invariants: LoopInvariants

    def lower(self, node: p.Plan, required: RequiredProperties) -> PlanFragment: ...

    def get_input_requirements(
        self, node: p.Plan, required: RequiredProperties, input_index: int = 0
    ) -> RequiredProperties: ...

    def materialise(
        self, node: p.Plan, required: RequiredProperties, keys: Sequence[Column] = ()
    ) -> Stage: ...

    def submit_fragment(
        self,
        fragment: PlanFragment,
        node: p.Plan,
        required: RequiredProperties,
        keys: Sequence[Column] = (),
    ) -> Stage: ...

    def estimate_size(self, node: p.Plan, columns: Iterable[Column]) -> OutputSize: ...

    def partition_by_keys(
        self,
        fragment: PlanFragment,
        node: p.Plan,
        required: RequiredProperties,
        keys: Sequence[Column],
    ) -> PlanFragment: ...
