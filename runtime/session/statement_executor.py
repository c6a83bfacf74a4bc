"""Execute one statement: open its checkpoint, bind it, and dispatch on its kind."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from mrql.grammar import syntax
from mrql.planner.binding import statements
from mrql.planner.binding.binder import bind_statement
from mrql.planner.binding.environment import Environment, Parameters
from mrql.runtime.checkpoints import open_checkpoint
from mrql.runtime.checkpoints.checkpoint import Checkpoint, RunContext
from mrql.runtime.expressions.constants import binding_settings
from mrql.runtime.scheduling.explain import format_analysis
from mrql.runtime.scheduling.scheduler import QueryMonitor
from mrql.runtime.session.catalog import Definitions, StatementCatalog
from mrql.runtime.session.plan_runner import PlanRunner
from mrql.runtime.session.replanning import run_with_replanning
from mrql.runtime.session.resources import EngineResources
from mrql.runtime.session.set_statement import apply_setting
from mrql.runtime.session.statement_result import StatementResult, make_text_rows
from mrql.runtime.session.table_statements import create_table, insert_rows
from mrql.runtime.shuffle.result_set import ResultSet
from mrql.runtime.sources.protocols import Replan
from mrql.runtime.workers.resource_limits import resolve_settings


@dataclass
class StatementExecutor:
    """With `is_dry_run`, no stage runs: new tables are empty, and results have only columns."""

    resources: EngineResources
    definitions: Definitions
    defaults: Mapping[str, object]  # The setting values that RESET restores.
    parameters: Parameters
    monitor: QueryMonitor
    is_dry_run: bool = False

    def run(self, node: syntax.Statement) -> StatementResult:
        resolve = self.resources.resolve_run_settings if _may_run_stages(node) else resolve_settings
        settings = resolve(self.definitions.setting_overrides)
        with contextlib.ExitStack() as exit_stack:
            exit_stack.callback(self.monitor.stats.finish)
            checkpoint: Checkpoint | None = None
            if settings.checkpoint is not None and not self.is_dry_run and _may_run_stages(node):
                checkpoint_manager = open_checkpoint(
                    settings.checkpoint, node.span.text, self.parameters
                )
                checkpoint = exit_stack.enter_context(checkpoint_manager)
            run_context = checkpoint.run_context if checkpoint else RunContext.create()
            settings = replace(settings, start_timestamp=run_context.start_timestamp)
            exit_stack.callback(binding_settings.reset, binding_settings.set(settings))
            runner = PlanRunner(
                self.resources,
                settings,
                run_context.random_seed,
                self.monitor,
                checkpoint,
                self.is_dry_run,
            )
            return run_with_replanning(partial(self._run_attempt, node, runner), self.monitor.stats)

    def _run_attempt(
        self, node: syntax.Statement, runner: PlanRunner, replans: Sequence[Replan]
    ) -> StatementResult:
        catalog = StatementCatalog(self.definitions, runner.settings, replans, runner.run_plan)
        views, table_rules = self.definitions.views, self.definitions.rules
        statement = bind_statement(node, Environment(catalog, views, table_rules, self.parameters))
        return self._execute_statement(statement, catalog, runner)

    def _execute_statement(
        self, statement: statements.Statement, catalog: StatementCatalog, runner: PlanRunner
    ) -> StatementResult:
        match statement:
            case statements.Query(plan) if runner.is_dry_run:
                return runner.describe_plan("rows", ResultSet(plan.columns), plan, catalog)
            case statements.Query(plan):
                return runner.make_result("rows", runner.run_plan(plan, catalog))
            case statements.CreateTable():
                return create_table(statement, catalog, runner)
            case statements.Insert(name, plan):
                return insert_rows(name, plan, catalog, runner)
            case statements.Copy():
                # Imported here, so that other statements do not load the writers.
                from mrql.runtime.session.copy_statement import execute_copy

                return execute_copy(statement, catalog, runner)
            case statements.Explain(inner, analyze) if analyze and not runner.is_dry_run:
                self._execute_statement(inner, catalog, runner)
                return runner.make_result(
                    "text", make_text_rows(format_analysis(self.monitor.stats))
                )
            case statements.Explain(inner):
                # A dry CREATE TABLE defines its table, so it gets a copy of the definitions.
                catalog = replace(catalog, definitions=self.definitions.copy())
                dry_runner = replace(runner, is_dry_run=True)
                return self._execute_statement(inner, catalog, dry_runner).to_explain_result()
            case statements.CreateView(view):
                catalog.definitions.drop(view.name)
                catalog.definitions.views[view.name.lower()] = view
            case statements.Drop(name):
                catalog.definitions.drop(name)
            case statements.Set():
                apply_setting(statement, catalog.definitions, self.defaults)
        return runner.make_result("none", ResultSet())


def _may_run_stages(node: syntax.Statement) -> bool:
    return not isinstance(node, syntax.Set | syntax.Drop | syntax.CreateView)
