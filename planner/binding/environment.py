"""What a statement is bound against: the catalog, a session's definitions, and parameters."""

from collections.abc import Mapping
from dataclasses import field

from mrql.common.records import record
from mrql.grammar import syntax
from mrql.planner.catalog import Catalog
from mrql.planner.expressions import Literal

type Parameters = Mapping[str, Literal]


@record()
class View:
    """Bound again at each use. `parameters` are defaults, which the using query overrides."""

    name: str
    columns: tuple[str, ...]
    query: syntax.Query
    parameters: Parameters


type ColumnDefinitions = tuple[syntax.ColumnDefinition, ...]
"""The NOT NULL and DEFAULT clauses of a table."""


@record()
class Environment:
    """`views` and `column_definitions` are keyed by lower-case name."""

    catalog: Catalog
    views: Mapping[str, View] = field(default_factory=dict)
    column_definitions: Mapping[str, ColumnDefinitions] = field(default_factory=dict)
    parameters: Parameters = field(default_factory=dict)
