"""A compiled script, which can be inspected before it runs, and run repeatedly."""

import html
import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from mrql.common.errors import Error
from mrql.engine import Engine, Params, get_last_result
from mrql.planner.lowering.describe import StageParts
from mrql.result import Result, render_html_table
from mrql.runtime.scheduling.stats import ProgressCallback
from mrql.runtime.session.catalog import Definitions
from mrql.runtime.session.session import Session, parse_statements

_default_lock = threading.Lock()
_default_engines: dict[int, Engine] = {}  # By PID: a fork must not share its parent's workers.


class Job:
    """`schema` is that of the last statement; `stages` are those of every statement, in order.

    The stages are based on estimates. Each run replans from the current state of the files.
    """

    def __init__(
        self,
        text: str,
        tables: Mapping[str, Any],
        params: Params,
        functions: Iterable[Any],
        engine: Engine | None,
    ) -> None:
        self.text = text
        self._script = parse_statements(text)
        self._params = params
        self._engine = engine
        session = (engine or _get_default_engine()).session.clone()
        job_session = Session(session.resources, Definitions(session.definitions.setting_overrides))
        for name, table in tables.items():
            job_session.register(name, table)
        for function in functions:
            job_session.add_function(function)
        self._definitions = job_session.definitions
        session.definitions.update(self._definitions)
        results = list(session.execute(self._script, params, is_dry_run=True))
        self.schema: pa.Schema = get_last_result(iter(results)).schema
        self.stages: Sequence[StageParts] = [s for result in results for s in result.stages]

    def __repr__(self) -> str:
        return f"<mrql.Job of {len(self.stages)} stages>"

    def explain(self) -> str:
        return "\n".join(map(str, self.stages))

    def run(
        self,
        engine: Engine | None = None,
        params: Params | None = None,
        progress: ProgressCallback | None = None,
    ) -> Result:
        """`params` override those given to `compile`. The script's definitions do not persist."""
        if not isinstance(engine, Engine | None):
            raise Error("a job runs on an mrql.Engine", hint="pass parameters as params={…}")
        session = (engine or self._engine or _get_default_engine()).session.clone()
        session.definitions.update(self._definitions)
        merged_params = {**self._params, **(params or {})}
        return get_last_result(session.execute(self._script, merged_params, progress))

    def _repr_html_(self) -> str:
        parts = ("map", "combine", "partition", "reduce")
        rows = [[stage.title, *(getattr(stage, part) for part in parts)] for stage in self.stages]
        return (
            f"<pre>{html.escape(self.text.strip())}</pre>{render_html_table([['', *parts]], rows)}"
        )


def compile(
    text: str,
    tables: Mapping[str, Any] | None = None,
    params: Params | None = None,
    functions: Iterable[Any] = (),
    engine: Engine | None = None,
) -> Job:
    """Check and plan a script. With `engine`, the job uses its definitions and runs on it."""
    return Job(text, tables or {}, dict(params or {}), functions, engine)


def _get_default_engine() -> Engine:
    with _default_lock:
        if os.getpid() not in _default_engines:
            _default_engines[os.getpid()] = Engine()
        return _default_engines[os.getpid()]
