"""Errors, warnings and notes, which all go to stderr."""

import logging
import re
import sys

from mrql.runtime.tasks.errors import convert_exception
from mrql.terminal.styles import BLUE, BOLD, DIM, RED, YELLOW, Colorizer, escape_controls

_GUTTER_PATTERN = re.compile(r"^( -->|  \||hint:)( *\^+$)?", re.MULTILINE)


def print_error(error: Exception) -> None:
    if isinstance(error, OSError) and error.strerror:
        text = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    else:
        error = convert_exception(error)
        text = "\n".join([str(error), *getattr(error, "__notes__", ())])
    colorize = Colorizer(sys.stderr)
    first_line, newline, rest = escape_controls(text, allowed="\n\t").partition("\n")
    rest = _GUTTER_PATTERN.sub(
        lambda match: colorize(match[1], BLUE) + colorize(match[2] or "", RED), rest
    )
    print(f"{colorize('error:', RED)} {colorize(first_line, BOLD)}{newline}{rest}", file=sys.stderr)


def print_note(text: str) -> None:
    print(Colorizer(sys.stderr)(escape_controls(text, allowed="\n"), DIM), file=sys.stderr)


def install_warning_handler() -> None:
    """Print the records of the `mrql` logger to stderr, such as warnings about skipped rows."""
    logger = logging.getLogger("mrql")
    logger.handlers = [_WarningHandler()]
    logger.propagate = False


class _WarningHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        label = Colorizer(sys.stderr)("warning:", YELLOW)
        print(label, escape_controls(record.getMessage(), allowed="\n"), file=sys.stderr)
