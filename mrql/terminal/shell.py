"""Runs scripts and prints their results, for both the command line and the REPL."""

import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from typing import TextIO

from mrql.engine import Engine
from mrql.grammar.parser import MAX_SCRIPT_LENGTH
from mrql.result import Result
from mrql.runtime.scheduling.stats import QueryStats
from mrql.terminal.messages import print_note
from mrql.terminal.output import write_result
from mrql.terminal.progress import display_progress


class Shell:
    def __init__(
        self, engine: Engine, parameters: Mapping[str, object], mode: str | None, explain: bool
    ) -> None:
        self.engine = engine
        self.parameters = parameters
        self.mode = mode  # None: a table on a terminal, and CSV elsewhere.
        self.out: TextIO = sys.stdout
        self.max_rows = 40
        self.timer = False
        self.queries: list[QueryStats] = []
        self._explain = explain

    def run(self, script: str, output: str | None = None) -> None:
        results = self.engine.script(
            script,
            self.parameters,
            progress=self._record_query,
            explain=self._explain,
            output=output,
        )
        start_time = time.monotonic()
        while (result := self._run_next_statement(results)) is not None:
            seconds = time.monotonic() - start_time
            try:
                write_result(result, self.engine.settings, self.mode, self.out, self.max_rows)
            finally:
                result.close()
            if self.timer:
                print_note(f"{seconds:.3f} s")
            start_time = time.monotonic()

    def _run_next_statement(self, results: Iterator[Result]) -> Result | None:
        first_index = len(self.queries)
        with (
            display_progress(lambda: self.queries[first_index:])
            if sys.stderr.isatty()
            else nullcontext()
        ):
            return next(results, None)

    def _record_query(self, query: QueryStats) -> None:
        if not self.queries or self.queries[-1] is not query:
            self.queries.append(query)


def read_script(path: str) -> str:
    """Read `path`, or stdin for "-". The parser reports invalid UTF-8 and excessive length."""
    source = sys.stdin.fileno() if path == "-" else path
    with open(
        source, encoding="utf-8-sig", errors="surrogateescape", newline="", closefd=path != "-"
    ) as file:
        return file.read(MAX_SCRIPT_LENGTH + 1)
