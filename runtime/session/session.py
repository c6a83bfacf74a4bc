"""A session: the tables, views, functions and settings that statements share."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from mrql.common.errors import Error
from mrql.grammar import syntax
from mrql.grammar.parser import parse_script
from mrql.planner.settings import Settings, parse_setting_value, resolve_setting_name
from mrql.runtime.scheduling.scheduler import QueryMonitor
from mrql.runtime.scheduling.stats import ProgressCallback, QueryStats
from mrql.runtime.session.catalog import Definitions
from mrql.runtime.session.parameters import bind_parameters
from mrql.runtime.session.resources import EngineResources
from mrql.runtime.session.statement_executor import StatementExecutor
from mrql.runtime.session.statement_result import StatementResult
from mrql.runtime.sources.memory import create_memory_source
from mrql.runtime.tasks.errors import convert_exceptions
from mrql.runtime.workers.resource_limits import resolve_settings
from mrql.runtime.workers.worker import RECURSION_LIMIT


class Session:
    def __init__(self, resources: EngineResources, definitions: Definitions) -> None:
        self.resources = resources
        self.definitions = definitions
        self._defaults = dict(definitions.setting_overrides)

    @classmethod
    def open(cls, options: Mapping[str, object]) -> Session:
        """`options` are settings by name; None leaves one at its default."""
        normalised = {resolve_setting_name(name): value for name, value in options.items()}
        overrides = {
            n: parse_setting_value(n, value) for n, value in normalised.items() if value is not None
        }
        resolve_settings(overrides)  # Raises if they are invalid together.
        sys.setrecursionlimit(max(sys.getrecursionlimit(), RECURSION_LIMIT))
        return cls(EngineResources(), Definitions(overrides))

    @property
    def settings(self) -> Settings:
        return resolve_settings(self.definitions.setting_overrides)

    def clone(self) -> Session:
        """Return a session with the same `resources` and a copy of `definitions`."""
        return Session(self.resources, self.definitions.copy())

    def register(self, name: str, data: Any) -> None:
        if not isinstance(name, str) or not name:
            raise Error(f"a table's name must be text, not {name!r}")
        if isinstance(data, str | os.PathLike):
            content: Any = os.fspath(data)
        elif hasattr(data, "__arrow_c_stream__"):
            with self.resources.acquire_lock():
                directory = self.resources.get_table_directory(self.settings)
            with (
                convert_exceptions()
            ):  # Without the lock: the stream may run queries on this engine.
                content = create_memory_source(name, data, directory)
        else:
            hint = "give a path, a glob, or an Arrow, pandas or Polars table"
            raise Error(f'cannot make the table "{name}" from a {type(data).__name__}', hint=hint)
        with self.resources.acquire_lock():
            self.definitions.set_table(name, content)

    def add_function(self, function: Any) -> None:
        from mrql.runtime.udf.functions import UdfBinder

        with self.resources.acquire_lock():
            definition = UdfBinder(function)
            self.definitions.functions[definition.name.lower()] = definition

    def execute(
        self,
        script: Sequence[syntax.Statement],
        params: Mapping[str, object] | None = None,
        progress: ProgressCallback | None = None,
        is_dry_run: bool = False,
    ) -> Iterator[StatementResult]:
        """Execute `script` lazily: each statement runs when the iterator is advanced."""
        with convert_exceptions():
            parameters = bind_parameters(params)
        for node in script:
            with self.resources.acquire_lock():
                monitor = QueryMonitor(
                    QueryStats(node.span.text), self.resources.cancelled, progress
                )
                result = StatementExecutor(
                    self.resources,
                    self.definitions,
                    self._defaults,
                    parameters,
                    monitor,
                    is_dry_run,
                ).run(node)
            yield result


def parse_statements(text: str) -> list[syntax.Statement]:
    if not isinstance(text, str):
        raise Error(f"a query must be text, not a {type(text).__name__}")
    with convert_exceptions():
        return list(parse_script(text))


def redirect_last_query(script: Sequence[syntax.Statement], path: str) -> list[syntax.Statement]:
    """Return `script` with its last query wrapped in a COPY to `path`."""
    queries = {index: node for index, node in enumerate(script) if isinstance(node, syntax.Query)}
    if not queries:
        raise Error(f"the script has no query whose result could be written to {path}")
    last_index, query = queries.popitem()
    copy = syntax.Copy(query, syntax.Literal("string", path, span=query.span), span=query.span)
    return [*script[:last_index], copy, *script[last_index + 1 :]]
