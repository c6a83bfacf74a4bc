"""Builds syntax error messages and hints in SQL terms rather than grammar symbols."""

import difflib
import re

from mrql.common.errors import Error, Span
from mrql.grammar.lexer import NAME, NUMBER, PARAMETER, STRING, WORD, Token
from mrql.grammar.tables import END
from mrql.grammar.words import FUNCTION_ONLY, RESERVED

_MAX_ALTERNATIVES = 8

# Unsupported SQL features, mapped to a hint. Each pattern matches the tokens around the error
# position, which is marked with `^`; `;` marks the start of the statement.
_ROW_MUTATION_HINT = "make a changed copy with CREATE OR REPLACE TABLE … AS SELECT"
_UNSUPPORTED: dict[str, str | None] = {
    r"[;)] \^(UPDATE|DELETE|MERGE|TRUNCATE|ALTER) ": _ROW_MUTATION_HINT,
    r"; \^(BEGIN|START|COMMIT|ROLLBACK|ABORT|ATTACH|DETACH|USE|PRAGMA|CALL|INSTALL|LOAD) ": None,
    r"; \^(PREPARE|EXECUTE|DEALLOCATE|EXPORT|IMPORT|VACUUM|CHECKPOINT|GRANT|ANALYZE) ": None,
    r"; (CREATE (?:OR REPLACE )?(?:TEMP\w* )?\^(?:MACRO|FUNCTION)) ": "write it in Python",
    r"; ((?:CREATE|DROP) (?:OR REPLACE )?\^(?:(?:UNIQUE )?INDEX|SCHEMA|SEQUENCE|TYPE)) ": None,
    r"; (COPY) \S+ \^(FROM) ": "use INSERT INTO … FROM 'file'",
    r"; (INSERT \^OR \w+|SET VARIABLE) ": None,
    r"\^(POSITIONAL JOIN) ": None,
    r"\^(PRIMARY KEY|FOREIGN KEY|UNIQUE|CHECK|REFERENCES|CONSTRAINT) ": "leave the constraint out",
    r"\^(COLLATE|RETURNING|ON CONFLICT|USING KEY|WITH TIES|FOR UPDATE|PLACING) ": None,
    r"(BETWEEN \^SYMMETRIC|SELECT TOP|WITH \^ROLLUP) ": None,
    r"(LIMIT) \S+ (?:(%) \^|\^(PERCENT))": "use USING SAMPLE",
    r"(ENUM) \( \^": "use VARCHAR",
    r"(?:::|AS) \^(UNION) \( ": "use a STRUCT",
    r"[(,] \^(DEFAULT) ": "leave the column out of the INSERT",
}

_DESCRIPTIONS = {
    NAME: "a name",
    STRING: "a string",
    NUMBER: "a number",
    PARAMETER: "a parameter",
    "<time_unit>": "a unit such as DAY",
    END: "the end of the statement",
}
# Keywords that can continue any expression, so listing them as expected is uninformative.
_OPERATOR_WORDS = frozenset(
    """
    AND AT BETWEEN ESCAPE FILTER GLOB ILIKE IN IS ISNULL LIKE NOT NOTNULL OR OVER PRECISION SIMILAR
    VARYING WITH WITHIN WITHOUT
    """.split()  # noqa: SIM905
)
# The token kinds to list when more than `_MAX_ALTERNATIVES` are expected.
_PREFERRED_KINDS = [
    ")",
    "]",
    "}",
    ",",
    "FROM",
    "ON",
    "JOIN",
    "WHERE",
    "GROUP",
    "ORDER",
    "LIMIT",
    END,
]
_PHRASES = {word: f"{word} BY" for word in ("GROUP", "ORDER", "SORT", "DISTRIBUTE", "PARTITION")}


def make_syntax_error(script: str, tokens: list[Token], position: int, expected: set[str]) -> Error:
    """Build the error for `tokens[position]`, where the parser accepts only `expected` kinds."""
    token = tokens[position]
    span = Span(script, token.start, token.end)
    if unsupported_error := _detect_unsupported_feature(tokens, position, span):
        return unsupported_error
    actual = "the end of the text" if token.kind == END else _quote_token_text(span.text)
    message = f"syntax error: expected {_format_expected(expected)}, but found {actual}"
    return Error(message, span, _get_hint(tokens, position, expected))


def _detect_unsupported_feature(tokens: list[Token], position: int, span: Span) -> Error | None:
    def format_tokens(token_slice: list[Token]) -> str:
        return "".join(f"{t.value.upper() if t.kind == WORD else t.kind} " for t in token_slice)

    start = "; " if position < 5 else ""
    before = start + format_tokens(tokens[max(position - 5, 0) : position])
    context = f"{before}^{format_tokens(tokens[position : position + 3])}"
    for pattern, hint in _UNSUPPORTED.items():
        if match := re.search(pattern, context):
            feature = " … ".join(filter(None, match.groups())).replace("^", "")
            return Error(f"{feature} is not supported", span, hint)
    return None


def _format_expected(expected: set[str]) -> str:
    if "CREATE" in expected:
        return "a statement, such as SELECT or FROM"
    if "EXTEND" in expected:
        return "a pipe operator, such as WHERE, SELECT or AGGREGATE"
    if "CASE" in expected:
        return "an expression"
    if "LATERAL" in expected:
        return "a table, a 'file' or a subquery"
    if {"SELECT", "VALUES"} <= expected:
        return "a query"
    if "||" in expected or "ISNULL" in expected or "OR" in expected:
        terminators = {")", "]", "}", ",", ":", END}
        specific = {k for k in expected if k in terminators or k.isalpha()} - _OPERATOR_WORDS
        expected = specific or expected & {"AND", "IN"} or expected
    kinds = [kind for kind in _PREFERRED_KINDS if kind in expected]
    if len(expected) <= _MAX_ALTERNATIVES or len(kinds) < 2:
        kinds = sorted(expected - {";"}, key=lambda kind: (kind == END, kind not in kinds, kind))
    *others, last = [_describe_token_kind(kind) for kind in kinds]
    return f"{', '.join(others)} or {last}" if others else last


def _describe_token_kind(kind: str) -> str:
    if kind.isidentifier():
        return _PHRASES.get(kind, kind)
    return _DESCRIPTIONS.get(kind, f'"{kind}"')


def _quote_token_text(text: str) -> str:
    escaped = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:40])
    escaped += "…" * (len(text) > 40)
    return escaped if text[0] in "'\"" else f'"{escaped}"'


def _get_hint(tokens: list[Token], position: int, expected: set[str]) -> str | None:
    token = tokens[position]
    if token.kind == "`":
        return 'quote a name with double quotes: "like this"'
    if token.kind == "?":
        return "give the parameter a name, such as $limit"
    if token.kind in ("=", "<", "<=", ">", ">=") and "AND" in expected and "||" in expected:
        return "comparisons do not chain: join them with AND"
    if token.kind == "/" and "JOIN" in expected:
        return "a path goes in single quotes: 'data/sales.csv'"
    # A misspelt keyword often parses as an alias, so the error occurs one token later.
    for candidate in (token, tokens[position - 1]):
        if candidate.kind == WORD and (
            keyword := _find_similar_keyword(candidate.value.upper(), expected)
        ):
            return f'did you mean {keyword} for "{candidate.value}"?'
    if expected == {"BY"} and tokens[position - 2].kind == ",":
        return _get_quoting_hint(tokens[position - 1])
    needs_name = NAME in expected and expected.isdisjoint(("JOIN", END))
    return _get_quoting_hint(token) if needs_name else None


def _find_similar_keyword(word: str, expected: set[str]) -> str | None:
    if word in RESERVED or word in expected:
        return None
    keywords = [kind for kind in expected if kind.isidentifier() and len(kind) > 2]
    return next(iter(difflib.get_close_matches(word, keywords, n=1, cutoff=0.75)), None)


def _get_quoting_hint(token: Token) -> str | None:
    if token.kind == WORD and token.value.upper() in RESERVED | FUNCTION_ONLY:
        return f'{token.value.upper()} is a keyword; as a name, write "{token.value}"'
    return None
