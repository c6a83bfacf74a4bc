"""A table-driven LALR parser that builds syntax trees."""

import functools
import re
from collections.abc import Callable
from typing import Any

from mrql.common.errors import Error, Span
from mrql.grammar import syntax
from mrql.grammar.actions import get_action
from mrql.grammar.arrows import rewrite_arrow_lambdas
from mrql.grammar.diagnosis import make_syntax_error
from mrql.grammar.lexer import NAME, WORD, scan_lexemes, tokenize
from mrql.grammar.tables import END, Tables, load_tables
from mrql.grammar.words import FUNCTION_ONLY, RESERVED, TIME_UNITS

MAX_SCRIPT_LENGTH = 16_000_000
MAX_DEPTH = 1000

_MAX_STACK_DEPTH = 5 * MAX_DEPTH
_TIME_UNIT = "<time_unit>"
_SURROGATE = re.compile("[\ud800-\udfff]")


def parse_script(script: str) -> list[syntax.Statement]:
    statements: list[syntax.Statement] = Parser(script, "script").run()
    return statements


def parse_type(text: str) -> syntax.TypeName:
    type_name: syntax.TypeName = Parser(text, "type").run()
    return type_name


def is_complete(script: str) -> bool:
    """Whether `script` ends with a `;` that is outside any string or comment."""
    lexemes = [
        script[start:end] for group, start, end in scan_lexemes(script) if group != "comment"
    ]
    return lexemes[-1:] == [";"]


@functools.cache
def get_keywords() -> frozenset[str]:
    """Return the grammar's keywords, in upper case."""
    return frozenset(filter(str.isidentifier, _get_tables().terminals))


@functools.cache
def _get_tables() -> Tables:
    return load_tables()


@functools.cache
def _get_actions() -> list[Callable[..., Any] | None]:
    return [get_action(p.action) if p.action else None for p in _get_tables().productions]


class Parser:
    """Single-use parser state for one script."""

    def __init__(self, script: str, start_symbol: str) -> None:
        _check_text(script)
        self._script = script
        self._tables = _get_tables()
        tokens = tokenize(script)
        self._tokens = rewrite_arrow_lambdas(tokens) if "->" in script else tokens
        self._states = [self._tables.start_states[start_symbol]]
        self._end_state = self._tables.end_states[start_symbol]
        self._values: list[Any] = []
        self._start_offsets: list[int] = []

    def run(self) -> Any:
        end = 0
        for position, (kind, value, start, token_end) in enumerate(self._tokens):
            if kind == WORD:
                kind = self._classify_word(position)
                value = value if kind == NAME else value.lower()
            saved_states = self._states.copy()
            if not self._apply_reductions(kind, start, end):
                self._states = saved_states  # Undo reductions, which can shrink the expected set.
                raise self._make_error(position)
            if len(saved_states) > _MAX_STACK_DEPTH:
                raise _make_depth_error(Span(self._script, start, token_end))
            if kind != END:
                self._states.append(self._tables.transitions[self._states[-1]][kind])
                self._values.append(value)
                self._start_offsets.append(start)
                end = token_end
        if len(self._tokens) > MAX_DEPTH // 2:
            _check_depth(self._values[0])
        return self._values[0]

    def _apply_reductions(self, kind: str, start: int, end: int) -> bool:
        """Apply all reductions for the lookahead `kind`; return whether it is then accepted."""
        transitions, productions, actions = (
            self._tables.transitions,
            self._tables.productions,
            _get_actions(),
        )
        states, values, starts = self._states, self._values, self._start_offsets
        while (transition := transitions[states[-1]].get(kind)) is not None:
            if transition >= 0:
                return True
            rule, length, _, indices = productions[~transition]
            action = actions[~transition]
            # Fast path: most reductions are unit productions without an action.
            if action is None and length == 1 and indices == [0]:
                states[-1] = transitions[states[-2]][rule]
                continue
            base = len(values) - length
            arguments = [None if index is None else values[base + index] for index in indices]
            span_start = starts[base] if length else start
            if action is not None:
                value = action(
                    *arguments, span=Span(self._script, span_start, max(span_start, end))
                )
            else:
                value = (
                    tuple(arguments) if len(arguments) > 1 else arguments[0] if arguments else None
                )
            values[base:] = (value,)
            starts[base:] = (span_start,)
            states[base + 1 :] = (transitions[states[base]][rule],)
        return kind == END and states[-1] == self._end_state

    def _classify_word(self, position: int) -> str:
        """Return the token kind of the word at `position`: its keyword, or `NAME`.

        If the parser accepts both, the next token decides, and a tie goes to the keyword.
        """
        word = self._tokens[position].value.upper()
        keyword = _TIME_UNIT if word in TIME_UNITS else word
        if not self._can_be_name(position):
            return keyword
        if keyword not in self._tables.transitions[self._states[-1]] or not self._can_accept(
            keyword
        ):
            return NAME
        if not self._can_accept(NAME):
            return keyword
        next_kinds = self._get_possible_kinds(position + 1)
        if any(self._can_accept(keyword, kind) for kind in next_kinds):
            return keyword
        return NAME if any(self._can_accept(NAME, kind) for kind in next_kinds) else keyword

    def _can_be_name(self, position: int) -> bool:
        word = self._tokens[position].value.upper()
        if word not in RESERVED and word not in FUNCTION_ONLY:
            return True
        before, after = self._tokens[position - 1], self._tokens[position + 1]
        return (
            before.kind == "."
            or (before.kind == WORD and before.value.upper() == "AS")
            or after.kind in (":=", "=>")
            or (word in FUNCTION_ONLY and after.kind in ("(", ":"))
        )

    def _get_possible_kinds(self, position: int) -> list[str]:
        kind, value, _, _ = self._tokens[position]
        if kind != WORD:
            return [kind]
        keyword = _TIME_UNIT if value.upper() in TIME_UNITS else value.upper()
        return [keyword, NAME] if self._can_be_name(position) else [keyword]

    def _can_accept(self, *kinds: str) -> bool:
        """Whether the parser accepts the token sequence `kinds` in its current state."""
        transitions, productions = self._tables.transitions, self._tables.productions
        states = self._states.copy()
        for kind in kinds:
            while (transition := transitions[states[-1]].get(kind)) is not None and transition < 0:
                rule, length, _, _ = productions[~transition]
                del states[len(states) - length :]
                states.append(transitions[states[-1]][rule])
            if transition is None:
                return kind == END and states[-1] == self._end_state
            states.append(transition)
        return True

    def _make_error(self, position: int) -> Error:
        expected = set(filter(self._can_accept, self._tables.terminals))
        return make_syntax_error(self._script, self._tokens, position, expected)


def _check_text(script: str) -> None:
    if len(script) > MAX_SCRIPT_LENGTH:
        raise Error(
            f"the script is too long: the limit is {MAX_SCRIPT_LENGTH:,} characters",
            hint="keep data in a file, and read it with FROM 'file'",
        )
    if not script.isascii() and (match := _SURROGATE.search(script)):
        raise Error("the script is not valid UTF-8", Span(script, *match.span()))


def _check_depth(tree: Any) -> None:
    """Reject a tree deeper than `MAX_DEPTH`, which would overflow the stack of recursive passes."""
    pending = [(tree, 0)]
    while pending:
        node, depth = pending.pop()
        if isinstance(node, tuple | list):
            pending.extend((child, depth) for child in node)
        elif isinstance(node, syntax.Node):
            if depth > MAX_DEPTH:
                raise _make_depth_error(node.span)
            pending.append((node.get_field_values(), depth + 1))


def _make_depth_error(span: Span) -> Error:
    hint = "split it into steps with WITH"
    return Error(f"the query nests more than {MAX_DEPTH} levels deep", span, hint)
