"""The REPL's meta-commands, which start with a dot."""

import inspect
import os
import shlex
import sys

from mrql.common.errors import Error, suggest_name
from mrql.grammar.words import quote_identifier
from mrql.runtime.aggregates import registry as aggregates
from mrql.runtime.expressions import registry as functions
from mrql.terminal.formats import FORMATS
from mrql.terminal.shell import Shell, read_script
from mrql.terminal.styles import escape_controls

# Each is the method `DotCommands.do_<name>`. Values are (argument syntax, description).
COMMANDS = {
    "help": ("[FUNCTION]", "list these commands, or describe a function"),
    "tables": ("", "list the tables and views"),
    "schema": ("[TABLE]", "show the columns of one table, or of all"),
    "read": ("FILE", "run a script"),
    "mode": ("[FORMAT]", f"print results as {', '.join(FORMATS)}"),
    "maxrows": ("N", "show at most N rows of a table"),
    "output": ("[FILE]", "send results to a file, or back to the screen"),
    "timer": ("on|off", "show how long each statement takes"),
    "quit": ("", "leave, as Ctrl-D does"),
}
_ALIASES = {"exit": "quit", "q": "quit"}


def is_command(text: str) -> bool:
    return text.lstrip().startswith(".")


class DotCommands:
    def __init__(self, shell: Shell) -> None:
        self._shell = shell

    def run(self, line: str) -> None:
        try:
            word, *arguments = shlex.split(line.strip().removesuffix(";"))
        except ValueError:
            raise Error("a quote is never closed") from None
        name = _ALIASES.get(word[1:].lower(), word[1:].lower())
        if name not in COMMANDS:
            hint = suggest_name(word, (f".{candidate}" for candidate in COMMANDS)) or "try .help"
            raise Error(f"there is no command {word}", hint=hint)
        handler = getattr(self, f"do_{name}")
        try:
            inspect.signature(handler).bind(*arguments)
        except TypeError:
            raise _make_usage_error(name) from None
        handler(*arguments)

    def do_help(self, function: str | None = None) -> None:
        if function is None:
            for name, (arguments, description) in COMMANDS.items():
                print(f".{name} {arguments}".ljust(18), description)
            return
        name, function_names = function.lower(), self._shell.engine.function_names()
        entries = [*functions.get_reference_entries(), *aggregates.get_descriptions()]
        matching = [entry for entry in entries if name in entry.names]
        for entry in matching:
            print(
                *(signature.format_signature(name) for signature in entry.signatures),
                f"  {entry.help}",
                sep="\n",
            )
        if not matching and name not in function_names:
            raise Error(
                f'there is no function "{function}"', hint=suggest_name(name, function_names)
            )
        if not matching:
            print(f"{escape_controls(name)} has no description.")

    def do_tables(self) -> None:
        names = self._shell.engine.table_names()
        print("\n".join(map(escape_controls, names)) or "No tables yet. Try FROM 'file.csv';")

    def do_schema(self, table: str | None = None) -> None:
        engine = self._shell.engine
        for name in [table] if table else engine.table_names():
            fields = [
                (escape_controls(quote_identifier(column)), data_type)
                for column, data_type in engine.fields(name)
            ]
            width = max(len(column) for column, _ in fields)
            print(escape_controls(quote_identifier(name)))
            for column, data_type in fields:
                print(f"  {column:<{width}}  {escape_controls(str(data_type))}")

    def do_read(self, path: str) -> None:
        self._shell.run(read_script(os.path.expanduser(path)))

    def do_mode(self, name: str | None = None) -> None:
        if name is None:
            print(self._shell.mode or "table on the screen, csv in a file")
        elif name.lower() in FORMATS:
            self._shell.mode = name.lower()
        else:
            raise Error(f'there is no format "{name}"', hint=f"use one of {', '.join(FORMATS)}")

    def do_maxrows(self, row_count: str) -> None:
        if not row_count.isdecimal() or len(row_count) > 9 or not int(row_count):
            raise _make_usage_error("maxrows")
        self._shell.max_rows = int(row_count)

    def do_output(self, path: str | None = None) -> None:
        previous = self._shell.out
        if path is None or path == "stdout":
            self._shell.out = sys.stdout
        else:  # It stays open until the next .output.
            self._shell.out = open(os.path.expanduser(path), "w", encoding="utf-8")  # noqa: SIM115
        if previous is not sys.stdout:
            previous.close()

    def do_timer(self, state: str) -> None:
        if state.lower() not in ("on", "off"):
            raise _make_usage_error("timer")
        self._shell.timer = state.lower() == "on"

    def do_quit(self) -> None:
        raise EOFError


def _make_usage_error(name: str) -> Error:
    return Error(f"usage: .{name} {COMMANDS[name][0]}".rstrip())
