"""Optimise and run the plans of one statement."""

from mrql.common.records import record
from mrql.planner.plan import Plan
from mrql.planner.rules import optimise_plan
from mrql.planner.settings import Settings
from mrql.planner.types import Field
from mrql.runtime.checkpoints.checkpoint import Checkpoint
from mrql.runtime.scheduling.explain import describe_planned_stages
from mrql.runtime.scheduling.scheduler import QueryMonitor
from mrql.runtime.session.catalog import StatementCatalog
from mrql.runtime.session.resources import EngineResources
from mrql.runtime.session.statement_result import ResultKind, StatementResult
from mrql.runtime.shuffle.result_set import ResultSet

# Above this many input rows, the workers start while the query is still being optimised.
_WARM_UP_ROW_COUNT = 1_000_000


@record()
class PlanRunner:
    """With `is_dry_run`, callers use `describe_plan` in place of `run_plan`."""

    resources: EngineResources
    settings: Settings
    seed: int
    monitor: QueryMonitor
    checkpoint: Checkpoint | None
    is_dry_run: bool

    def run_plan(self, plan: Plan, catalog: StatementCatalog) -> ResultSet:
        if any(
            source.estimate_row_count() > _WARM_UP_ROW_COUNT for source in catalog.sources.values()
        ):
            self.resources.start_workers(self.settings)
        if self.monitor.progress is not None:
            self.monitor.progress(self.monitor.stats)
        optimised = optimise_plan(plan, catalog)
        rows = self.resources.run(
            optimised, self.settings, self.seed, self.monitor, self.checkpoint
        )
        return rows.with_columns(plan.columns)

    def describe_plan(
        self, kind: ResultKind, rows: ResultSet, plan: Plan, catalog: StatementCatalog
    ) -> StatementResult:
        """A result that has the placeholder `rows`, and the stages that `plan` would run."""
        stages = describe_planned_stages(optimise_plan(plan, catalog), self.settings)
        return StatementResult(kind, rows, self.monitor.stats, self.settings, stages)

    def make_result(self, kind: ResultKind, rows: ResultSet) -> StatementResult:
        return StatementResult(kind, rows, self.monitor.stats, self.settings)


def get_output_fields(plan: Plan) -> list[Field]:
    return [Field(column.name, column.type) for column in plan.columns]
