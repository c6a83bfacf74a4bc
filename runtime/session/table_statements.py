"""Execute CREATE TABLE and INSERT."""

from mrql.common.errors import Error
from mrql.planner.binding import statements
from mrql.planner.plan import Plan
from mrql.runtime.session.catalog import StatementCatalog
from mrql.runtime.session.plan_runner import PlanRunner, get_output_fields
from mrql.runtime.session.statement_result import StatementResult, make_count_rows
from mrql.runtime.sources.memory import MemorySource


def create_table(
    statement: statements.CreateTable, catalog: StatementCatalog, runner: PlanRunner
) -> StatementResult:
    empty_table = MemorySource(statement.name, get_output_fields(statement.plan))
    table, result = _append_rows(empty_table, statement.plan, catalog, runner)
    catalog.definitions.set_table(statement.name, table, statement.column_definitions)
    return result


def insert_rows(
    name: str, plan: Plan, catalog: StatementCatalog, runner: PlanRunner
) -> StatementResult:
    tables = catalog.definitions.tables
    table = tables[name.lower()]
    if isinstance(table.content, str):
        hint = "copy it first with CREATE TABLE … AS"
        raise Error(f'cannot insert into "{name}", which is backed by files', hint=hint)
    content, result = _append_rows(table.content, plan, catalog, runner)
    tables[name.lower()] = table._replace(content=content)
    return result


def _append_rows(
    table: MemorySource, plan: Plan, catalog: StatementCatalog, runner: PlanRunner
) -> tuple[MemorySource, StatementResult]:
    if runner.is_dry_run:
        return table, runner.describe_plan("none", make_count_rows(0), plan, catalog)
    rows = runner.run_plan(plan, catalog)
    batches = ([batch[column] for column in rows.columns] for batch in rows.iter_batches())
    table = table.with_batches(batches, runner.resources.get_table_directory(runner.settings))
    return table, runner.make_result("none", make_count_rows(rows.row_count))
