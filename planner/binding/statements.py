"""Bound statements: checked against the catalog, and ready for a session to execute."""

from mrql.common.errors import Span
from mrql.common.records import record
from mrql.planner.binding.environment import ColumnDefinitions, View
from mrql.planner.expressions import Literal
from mrql.planner.plan import Plan


@record()
class Query:
    """Also DESCRIBE, SUMMARIZE and SHOW TABLES. The plan's columns carry the output names."""

    plan: Plan


@record()
class CreateView:
    """Replaces any existing object with the view's name."""

    view: View


@record()
class CreateTable:
    """Replaces any existing object named `name`. The columns of `plan` define the schema."""

    name: str
    plan: Plan
    column_definitions: ColumnDefinitions


@record()
class Insert:
    """`plan` produces every column of the table, and fails on a NOT NULL violation."""

    name: str
    plan: Plan


@record()
class Drop:
    """Remove the table or view `name` from the session."""

    name: str


@record()
class Copy:
    plan: Plan
    path: str
    options: dict[str, tuple[Literal, ...]]
    span: Span


@record()
class Set:
    """`value` is None for RESET."""

    name: str
    value: Literal | None
    span: Span


Runnable = Query | CreateTable | Insert | Copy


@record()
class Explain:
    statement: Runnable
    analyze: bool


@record()
class Skip:
    """A statement that IF EXISTS or IF NOT EXISTS made a no-op."""


Statement = Query | CreateView | CreateTable | Insert | Drop | Copy | Set | Explain | Skip
