"""Splits a script into tokens. The parser decides whether a word is a keyword or an identifier."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from mrql.common.errors import Error, Span
from mrql.grammar.tables import END

WORD = "<word>"
NAME = "<ident>"
STRING = "<string>"
NUMBER = "<number>"
PARAMETER = "<parameter>"

_LETTER = r"[^\x00-@\[-^`{-\x7f\s\ufeff]"  # A to Z, `_`, and non-ASCII except whitespace.
_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_TOKEN = re.compile(
    rf"""[\s\ufeff]*+(?:
      (?P<escaped> [eE]'(?:[^'\\]++|''|\\.)*+' )
    | (?P<blob> [xX]'[^']*' )
    | (?P<word> (?![eE]'){_LETTER}(?:{_LETTER}|[0-9$])*+ )
    | (?P<number> (?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:[eE][-+]?[0-9]+)? )
    | (?P<string> '(?:[^']++|'')*+' )
    | (?P<name> "(?:[^"]++|"")*+" )
    | (?P<comment> --[^\r\n]* )
    | (?P<block> /\* )
    | (?P<dollars> (?P<tag>\$(?:[^\W\d]\w*)?\$)(?P<body>.*?)(?P=tag) )
    | (?P<unfinished> (?:[eE]?'|"|\$(?:[^\W\d]\w*)?\$).* )
    | (?P<parameter> \$\w+ )
    | (?P<sign> \|>|<->|<=>|->>?|::|:=|=>|==|<>|[!<>]=|<<|>>|\|\||&&|//|\*\*|\^@|@>|<@
        | ~~~|!?~~\*?|!~|. )
    | \Z )""",
    re.VERBOSE | re.DOTALL,
)
_COMMENT_DELIMITER = re.compile(r"/\*|\*/")
_ESCAPE = re.compile(rb"''|\\(?:([0-7]{1,3})|x([0-9a-fA-F]{1,2})|(.))", re.DOTALL)
_CONTROL_ESCAPES = {b"b": b"\b", b"f": b"\f", b"n": b"\n", b"r": b"\r", b"t": b"\t"}


class Token(NamedTuple):
    """`kind` is the operator text or a class such as `<string>`. `value` is unquoted, unescaped."""

    kind: str
    value: str
    start: int
    end: int


def scan_lexemes(script: str) -> Iterator[tuple[str, int, int]]:
    """Yield (regex group, start, end) for each lexeme, including comments. Never raises."""
    position = 0
    while (match := _TOKEN.match(script, position)) and (group := match.lastgroup):
        start, position = match.span(group)
        if group == "block":
            end = _find_comment_end(script, start)
            group, position = ("comment", end) if end else ("unfinished", len(script))
        yield group, start, position


def tokenize(script: str) -> list[Token]:
    """Return the tokens of `script`, followed by one of kind `END`."""
    tokens = []
    for group, start, end in scan_lexemes(script):
        text = script[start:end]
        if group == "word":
            tokens.append(Token(WORD, text, start, end))
        elif group == "sign":
            tokens.append(Token(text, text, start, end))
        elif group != "comment":
            tokens.append(Token(*_decode_token(group, Span(script, start, end)), start, end))
    end_offset = tokens[-1].end if tokens else 0
    return [*tokens, Token(END, "", end_offset, end_offset)]


def _decode_token(group: str, span: Span) -> tuple[str, str]:
    text = span.text
    match group:
        case "number":
            if span.script[span.end : span.end + 1].isidentifier():
                raise Error(
                    "a number is directly followed by a name", span, "put a space between them"
                )
            return NUMBER, text.replace("_", "")
        case "string":
            return STRING, text[1:-1].replace("''", "'")
        case "escaped":
            return STRING, _unescape_string(span)
        case "dollars":
            tag_length = text.index("$", 1) + 1
            return STRING, text[tag_length:-tag_length]
        case "name" if len(text) > 2:
            return NAME, text[1:-1].replace('""', '"')
        case "name":
            raise Error("a name cannot be empty", span, "text goes in single quotes: ''")
        case "blob":
            return "<blob>", text[2:-1]
        case "parameter":
            return PARAMETER, text[1:]
    construct = {"/": "comment", '"': "quoted name"}.get(text[0], "string")
    raise Error(f"this {construct} is never closed", span)


def _find_comment_end(script: str, start: int) -> int | None:
    depth = 0
    for delimiter in _COMMENT_DELIMITER.finditer(script, start):
        depth += 1 if delimiter[0] == "/*" else -1
        if depth == 0:
            return delimiter.end()
    return None


def _unescape_string(span: Span) -> str:
    def decode_escape(match: re.Match[bytes]) -> bytes:
        octal, hexadecimal, letter = match.groups()
        if octal or hexadecimal:
            return bytes([int(octal, 8) % 256 if octal else int(hexadecimal, 16)])
        if letter in (b"u", b"U"):
            raise Error("Unicode escapes are not supported", span, "write the character itself")
        return _CONTROL_ESCAPES.get(letter, letter or b"'")

    try:
        return _ESCAPE.sub(decode_escape, span.text[2:-1].encode()).decode()
    except UnicodeDecodeError:
        raise Error("the escapes in this string are not valid UTF-8", span) from None
