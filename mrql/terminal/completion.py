"""Tab completion of columns, tables, functions, keywords, paths and commands."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise

from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document

from mrql.common.errors import Error
from mrql.grammar.lexer import scan_lexemes
from mrql.grammar.parser import get_keywords
from mrql.grammar.words import quote_identifier
from mrql.planner.types import Field
from mrql.runtime.formats.registry import TABLE_FUNCTIONS
from mrql.terminal.dot_commands import COMMANDS, is_command
from mrql.terminal.formats import FORMATS
from mrql.terminal.shell import Shell
from mrql.terminal.styles import escape_controls

type Candidates = Iterator[tuple[str, str]]  # (text to insert, description)

_TABLE_KEYWORDS = {
    "FROM",
    "JOIN",
    "INTO",
    "TABLE",
    "VIEW",
    "DESCRIBE",
    "SUMMARIZE",
    "COPY",
    "PIVOT",
}
_LAST_WORDS = re.compile(r"(?:(\w+)(\.|\s+))?(\w*)\Z")


class SqlCompleter(Completer):
    def __init__(self, shell: Shell) -> None:
        self._engine = shell.engine

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterable[Completion]:
        text = document.text_before_cursor
        if is_command(text):
            return self._complete_command(text.lstrip(), event)
        group, start, end = [("", 0, 0), *scan_lexemes(text)][-1]
        if group == "unfinished" and text[start] == "'":
            return _complete_path(text[start + 1 :], event)
        if group in ("unfinished", "comment") and end == len(text):
            return ()
        last_words = _LAST_WORDS.search(text[-200:])
        assert last_words is not None
        previous, separator, prefix = last_words.groups("")
        if separator == ".":
            return _match_prefix(prefix, self._list_columns(document.text, qualifier=previous))
        if previous.upper() in _TABLE_KEYWORDS:
            return _match_prefix(prefix, self._list_sources())
        return _match_prefix(prefix, self._list_candidates(document.text, prefix))

    def _complete_command(self, text: str, event: CompleteEvent) -> Iterable[Completion]:
        command, space, argument = text[1:].partition(" ")
        if not space:
            return _match_prefix(command, ((name, COMMANDS[name][1]) for name in COMMANDS))
        if command in ("read", "output"):
            return _complete_path(argument, event)
        choices: dict[str, Iterable[str]] = {
            "help": self._engine.function_names(),
            "schema": self._engine.table_names(),
            "mode": FORMATS,
            "timer": ("on", "off"),
        }
        return _match_prefix(argument, ((choice, "") for choice in choices.get(command, ())))

    def _list_sources(self) -> Candidates:
        yield from ((quote_identifier(name), "table") for name in self._engine.table_names())
        yield from ((name, "function") for name in TABLE_FUNCTIONS)

    def _list_candidates(self, text: str, prefix: str) -> Candidates:
        yield from self._list_columns(text)
        if prefix:
            for word in sorted(get_keywords()):
                yield word.lower() if prefix.islower() else word, "keyword"
            yield from self._list_sources()
            names = filter(str.isidentifier, self._engine.function_names())
            yield from ((name, "function") for name in names)

    def _list_columns(self, text: str, qualifier: str | None = None) -> Candidates:
        """Yield the columns of the sources in `text`, or of every table if it references none."""
        sources = self._find_sources(text)
        if qualifier is not None and qualifier.lower() in sources:
            selected = [sources[qualifier.lower()]]
        else:
            selected = list(dict.fromkeys(sources.values() or self._list_table_names()))
        for source in selected:
            yield from (
                (quote_identifier(name), str(data_type).lower())
                for name, data_type in self._get_fields(source)
            )

    def _find_sources(self, text: str) -> dict[str, str]:
        """Map the name and the alias of each table or file in `text` to that source."""
        tokens = [text[start:end] for _, start, end in scan_lexemes(text)]
        tokens = ["", *(token for token in tokens if token.upper() != "AS"), ""]
        sources = {}
        for (previous, token), following in zip(pairwise(tokens), tokens[2:], strict=False):
            is_file = token.startswith("'") and previous.upper() in _TABLE_KEYWORDS
            if is_file or token.strip('"').lower() in self._list_table_names():
                sources[token.lower()] = sources[following.lower()] = token.strip("'\"")
        return sources

    def _list_table_names(self) -> list[str]:
        return [name.lower() for name in self._engine.table_names()]

    def _get_fields(self, source: str) -> Iterable[Field]:
        with suppress(Error):  # The error is reported when the query runs.
            return self._engine.fields(source)
        return ()


def _match_prefix(prefix: str, candidates: Candidates) -> Iterator[Completion]:
    seen = set()
    for text, description in candidates:
        is_new = text.lower() not in seen and escape_controls(text) == text
        if is_new and text.lstrip('"').lower().startswith(prefix.lower()):
            seen.add(text.lower())
            yield Completion(text, -len(prefix), display_meta=escape_controls(description))


def _complete_path(prefix: str, event: CompleteEvent) -> Iterator[Completion]:
    for path in PathCompleter(expanduser=True).get_completions(Document(prefix), event):
        slash = "/" * path.display_text.endswith("/")
        yield Completion(path.text + slash, display=escape_controls(path.display_text))
