"""An engine: workers, settings, and the tables and functions that its queries share."""

import os
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

from mrql.common.errors import Error
from mrql.planner.settings import Settings
from mrql.planner.types import Field
from mrql.result import Result
from mrql.runtime.scheduling.stats import ProgressCallback
from mrql.runtime.session.session import Session, parse_statements, redirect_last_query
from mrql.runtime.session.statement_result import StatementResult

type Path = str | os.PathLike[str]
type Params = Mapping[str, object]


class Engine:
    """Runs scripts. Accepts any setting as a keyword argument, and starts workers lazily.

    Thread-safe: statements from different threads run one at a time.
    """

    def __init__(
        self,
        workers: int | None = None,
        memory: int | str | None = None,
        temp: Path | None = None,
        checkpoint: Path | None = None,
        ray: str | None = None,
        **settings: object,
    ) -> None:
        named_settings = {
            "workers": workers,
            "memory": memory,
            "temp": temp,
            "checkpoint": checkpoint,
        }
        self.session = Session.open({**named_settings, "ray": ray, **settings})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<mrql.Engine with {self.settings.workers} workers>"

    @property
    def settings(self) -> Settings:
        return self.session.settings

    def register(self, name: str, table: Any) -> None:
        """Register a path, glob or directory, or a copy of an object with `__arrow_c_stream__`."""
        self.session.register(name, table)

    def add_function(self, function: Any) -> None:
        """Let queries call a function, mapper, reducer or aggregate by its name."""
        self.session.add_function(function)

    def load_functions(self, path: Path) -> None:
        """Add every function that the Python file at `path` declares."""
        from mrql.runtime.udf.functions import load_functions

        for function in load_functions(os.fspath(path)):
            self.add_function(function)

    def sql(
        self, text: str, params: Params | None = None, progress: ProgressCallback | None = None
    ) -> Result:
        """Run a script, and return the result of its last statement."""
        return get_last_result(self.session.execute(parse_statements(text), params, progress))

    def script(
        self,
        text: str,
        params: Params | None = None,
        progress: ProgressCallback | None = None,
        explain: bool = False,
        output: Path | None = None,
    ) -> Iterator[Result]:
        """Yield a result for each statement. A statement runs when the iterator reaches it.

        With `explain`, nothing runs or is defined, and each result is the statement's stages.
        With `output`, the result of the last query is written to that path.
        """
        script = parse_statements(text)
        if output is not None:
            script = redirect_last_query(script, os.fspath(output))
        if not explain:
            return map(Result, self.session.execute(script, params, progress))
        results = self.session.clone().execute(script, params, is_dry_run=True)
        return (Result(result.to_explain_result()) for result in results)

    def table_names(self) -> list[str]:
        """Return the sorted names of the tables and views."""
        definitions = self.session.definitions.copy()
        tables = [table.name for table in definitions.tables.values()]
        return sorted(tables + [view.name for view in definitions.views.values()])

    def function_names(self) -> list[str]:
        return sorted(set(self.session.definitions.list_function_names()))

    def fields(self, table: str) -> Sequence[Field]:
        """The names and SQL types of the columns of a table or view."""
        quoted = table.replace('"', '""')
        return get_last_result(
            self.session.execute(parse_statements(f'FROM "{quoted}"'), is_dry_run=True)
        ).fields

    def warm_up(self) -> None:
        """Start the workers now, without waiting for them."""
        with self.session.resources.acquire_lock():
            resources = self.session.resources
            resources.start_workers(
                resources.resolve_run_settings(self.session.definitions.setting_overrides)
            )

    def cancel(self) -> None:
        """From another thread: make the running statement raise `Error`."""
        self.session.resources.cancelled.set()

    def close(self) -> None:
        """Stop the workers and remove the tables. Results stay readable."""
        self.session.resources.close()


def get_last_result(statement_results: Iterator[StatementResult]) -> Result:
    if not (last := deque(statement_results, maxlen=1)):
        raise Error("the script has no statement")
    return Result(last[0])
