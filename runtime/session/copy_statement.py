"""Execute COPY."""

from collections.abc import Sequence

from mrql.planner import types
from mrql.planner.binding import statements
from mrql.planner.expressions import Column, Literal
from mrql.planner.plan import Write
from mrql.runtime.session.catalog import StatementCatalog
from mrql.runtime.session.plan_runner import PlanRunner, get_output_fields
from mrql.runtime.session.statement_result import StatementResult, make_count_rows
from mrql.runtime.sinks.targets import STAGED_FIELDS, open_target


def execute_copy(
    copy: statements.Copy, catalog: StatementCatalog, runner: PlanRunner
) -> StatementResult:
    options = {name: _combine_option_values(values) for name, values in copy.options.items()}
    target = open_target(copy.path, options, get_output_fields(copy.plan), copy.span)
    plan = Write(copy.plan, target, tuple(Column(*field) for field in STAGED_FIELDS))
    if runner.is_dry_run:
        return runner.describe_plan("none", make_count_rows(0), plan, catalog)
    with target.open_staging(
        [path for source in catalog.sources.values() for path in source.paths]
    ):
        row_count = target.publish(runner.run_plan(plan, catalog).to_tuples())
        return runner.make_result("none", make_count_rows(row_count))


def _combine_option_values(values: Sequence[Literal]) -> Literal:
    """An option with no value is true, and one with several is a list of text."""
    if len(values) > 1:
        return Literal(
            tuple(str(item.value) for item in values), types.make_list_type(types.VARCHAR)
        )
    return values[0] if values else Literal(True, types.BOOLEAN)
