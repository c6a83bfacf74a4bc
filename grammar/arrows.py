"""Disambiguates the lambda `->` from the JSON path `->` by the name of the enclosing function."""

import re

from mrql.grammar.lexer import NAME, WORD, Token

_HIGHER_ORDER_FUNCTION = re.compile(
    r"((list|array)_)?(transform|apply|filter|reduce)|columns", re.I
)
_LAMBDA_HEAD = re.compile(r"n->|\(n(,n)*\)->")
_MAX_HEAD_TOKENS = 8


def rewrite_arrow_lambdas(tokens: list[Token]) -> list[Token]:
    """Rewrite `x -> body` and `(x, i) -> body` as `lambda x, i: body`."""
    rewritten: list[Token] = []
    takes_lambda = [False]  # One entry per open bracket.
    position = 0
    while position < len(tokens):
        token = tokens[position]
        rewritten.append(token)
        position += 1
        if token.kind in ("(", "[", "{"):
            function = rewritten[-2].value if len(rewritten) > 1 and token.kind == "(" else ""
            takes_lambda.append(bool(_HIGHER_ORDER_FUNCTION.fullmatch(function)))
        elif token.kind in (")", "]", "}") and len(takes_lambda) > 1:
            takes_lambda.pop()
        if takes_lambda[-1] and _can_start_lambda(rewritten):
            head = _match_lambda_head(tokens[position : position + _MAX_HEAD_TOKENS])
            if head:
                rewritten.append(head[0]._replace(kind=WORD, value="lambda"))
                rewritten.extend(
                    head_token for head_token in head[:-1] if head_token.kind not in ("(", ")")
                )
                rewritten.append(head[-1]._replace(kind=":"))
                position += len(head)
    return rewritten


def _can_start_lambda(tokens: list[Token]) -> bool:
    """Whether a lambda can start after `tokens`.

    It can be the first argument only of COLUMNS or of a method call such as `x.filter(…)`; in other
    calls the first argument is the list.
    """
    if tokens[-1].kind == "(":
        return tokens[-2].value.lower() == "columns" or tokens[-3:][0].kind == "."
    return tokens[-1].kind == ","


def _match_lambda_head(tokens: list[Token]) -> list[Token]:
    token_kinds = "".join("n" if token.kind in (WORD, NAME) else token.kind for token in tokens)
    match = _LAMBDA_HEAD.match(token_kinds)
    head = tokens[: match.end() - 1] if match else []
    return head if head and head[-1].kind == "->" else []
