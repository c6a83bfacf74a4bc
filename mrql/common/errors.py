"""The only user-facing exception, and the source span that it refers to."""

import difflib
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

_EXCERPT_WIDTH = 100


class Span(NamedTuple):
    """Characters `start` to `end` of a script.

    It references `script`, because a view outlives the script that defined it.
    """

    script: str
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.script[self.start : self.end]

    @property
    def line(self) -> int:
        return self.script.count("\n", 0, self.start) + 1

    @property
    def column(self) -> int:
        return self.start - self.script.rfind("\n", 0, self.start)

    def format_excerpt(self) -> tuple[str, str]:
        """Return the span's first line, truncated to `_EXCERPT_WIDTH`, and a line of carets."""
        line_start = self.start - self.column + 1
        before = self.script[max(line_start, self.start - _EXCERPT_WIDTH // 2) : self.start]
        rest = self.script[self.start : self.start + _EXCERPT_WIDTH - len(before)]
        rest = rest.partition("\n")[0].rstrip("\r")
        carets = " " * _get_display_width(before) + "^" * max(
            _get_display_width(rest[: self.end - self.start]), 1
        )
        return "".join(c if c.isprintable() else " " for c in before + rest), carets

    def __repr__(self) -> str:
        return f"Span({self.start}, {self.end})"


class Error(Exception):
    """Any failure of a query: a `message`, with an optional source `span` and `hint`."""

    def __init__(self, message: str, span: Span | None = None, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.span = span
        self.hint = hint

    def __str__(self) -> str:
        lines = [self.message]
        if self.span is not None:
            lines.append(f" --> line {self.span.line}, column {self.span.column}")
            lines.extend(f"  | {part}" for part in self.span.format_excerpt())
        if self.hint is not None:
            lines.append(f"hint: {self.hint}")
        return "\n".join(lines)


class attach_span:
    """Set `span` on any `Error` that has none. A class for speed: it is entered per column."""

    def __init__(self, span: Span | None) -> None:
        self._span = span

    def __enter__(self) -> None:
        pass

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Error):
            error.span = error.span or self._span


def suggest_name(name: str, candidates: Iterable[str]) -> str | None:
    """Return a "did you mean" hint with the closest match in `candidates`, or None."""
    by_lowercase = {candidate.lower(): candidate for candidate in candidates}
    matches = difflib.get_close_matches(name.lower(), by_lowercase, n=1)
    return f'did you mean "{by_lowercase[matches[0]]}"?' if matches else None


def _get_display_width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)
