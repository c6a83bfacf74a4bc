"""Executes the parsed command line: sets up an engine, then runs a script or the REPL."""

import json
import os
import sys
from argparse import Namespace
from pathlib import Path

from mrql.common.errors import Error
from mrql.engine import Engine
from mrql.runtime.filesystem.files import detect_codec, detect_format, is_hidden
from mrql.runtime.scheduling.stats import QueryStats
from mrql.runtime.workers.pandas_import import prevent_pandas_import
from mrql.terminal.messages import install_warning_handler, print_error
from mrql.terminal.shell import Shell, read_script

EXIT_FAILURE = 1
EXIT_USAGE = 2

_SETTINGS = ("workers", "memory", "temp", "checkpoint", "ray")


def run_command(options: Namespace) -> int:
    install_warning_handler()
    prevent_pandas_import()
    failure_status = EXIT_USAGE
    try:
        script = _load_script(options)
        tables = _collect_tables(options.data, options.table)
        with Engine(**{name: getattr(options, name) for name in _SETTINGS}) as engine:
            failure_status = EXIT_FAILURE
            for name, path in tables.items():
                engine.register(name, path)
            for path in options.functions:
                engine.load_functions(path)
            _run_shell(engine, script, options)
    except BrokenPipeError:
        raise
    except Exception as error:
        print_error(error)
        return failure_status
    return 0


def _run_shell(engine: Engine, script: str | None, options: Namespace) -> None:
    parameters = {name.removeprefix("$"): value for name, value in options.param}
    shell = Shell(engine, parameters, options.format, options.explain)
    try:
        if script is None:
            from mrql.terminal.repl import run_repl

            run_repl(shell)
        else:
            shell.run(script, options.output)
    finally:
        _save_statistics(shell.queries, options.stats, options.report)


def _load_script(options: Namespace) -> str | None:
    """Return the text of the script, or None to start the REPL."""
    if options.command is not None:
        return str(options.command)
    if options.script is not None or not sys.stdin.isatty():
        return read_script("-" if options.script is None else options.script)
    if options.output is not None:
        raise Error("--output needs a script", hint="in the REPL, use .output or COPY")
    return None


def _collect_tables(
    directories: list[str], explicit_tables: list[tuple[str, str]]
) -> dict[str, str]:
    tables: dict[str, str] = {}
    explicit_names = {name.lower() for name, _ in explicit_tables}
    for name, path in (table for directory in directories for table in _find_tables(directory)):
        if name.lower() in explicit_names:
            continue
        if other := next((tables[key] for key in tables if key.lower() == name.lower()), ""):
            hint = f"choose one with --table {name}=PATH"
            raise Error(f'both {other} and {path} would be the table "{name}"', hint=hint)
        tables[name] = path
    return tables | dict(explicit_tables)


def _find_tables(directory: str) -> list[tuple[str, str]]:
    tables = []
    for name in sorted(os.listdir(directory)):
        path = os.path.join(directory, name)
        if is_hidden(name):
            continue
        if os.path.isdir(path):
            tables.append((name.removesuffix(".parquet"), path))
        elif detect_format(name):
            tables.append((Path(Path(name).stem if detect_codec(name) else name).stem, path))
    return tables


def _save_statistics(
    queries: list[QueryStats], stats_path: str | None, report_path: str | None
) -> None:
    executed = [query for query in queries if query.stages] or [QueryStats(end=0.0)]
    if stats_path:
        *earlier, last = (query.to_dict() for query in executed)
        Path(stats_path).write_text(
            json.dumps(last | {"earlier_queries": earlier}, indent=1) + "\n"
        )
    if report_path:
        from mrql.report import render_report

        Path(report_path).write_text(render_report(executed), "utf-8", "replace")
