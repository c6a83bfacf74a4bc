"""Operator precedence and associativity match DuckDB's."""

import json
import os
import random

from mrql.common.errors import Error
from mrql.grammar import syntax
from mrql.grammar.parser import parse_script
from tests.support.oracle import connect_duckdb

EXAMPLE_COUNT = int(os.environ.get("MRQL_EXAMPLES", "500"))
# Not `->`: DuckDB parses `j -> k = v` as `j -> (k = v)`, which it then cannot bind.
INFIX = [
    *["OR", "AND", "=", "<>", "<", ">=", "+", "-", "*", "/", "//", "%", "^", "**", "||", "&", "|"],
    *["<<", "->>", "~", "!~", "~~", "^@", "&&", "@>", "LIKE", "NOT ILIKE", "SIMILAR TO"],
    *["GLOB", "IS DISTINCT FROM", "IS NOT DISTINCT FROM", "AT TIME ZONE", "BETWEEN x AND"],
]
PREFIX = ["NOT", "-", "+", "~"]
POSTFIX = ["IS NULL", "IS NOT TRUE", "ISNULL", "NOT NULL", "IN (x, y)", "NOT IN (x)", ":: INT"]


def generate_expression(rng):
    words = []
    for operand in "abcd"[: rng.randint(2, 4)]:
        words += [rng.choice(PREFIX)] * (rng.random() < 0.2)
        words += [operand]
        words += [rng.choice(POSTFIX)] * (rng.random() < 0.2)
        words += [rng.choice(INFIX)]
    return " ".join(words[:-1])


def collect_spans(node):
    if isinstance(node, syntax.Call):
        return {node.span[1:]}.union(*map(collect_spans, node.arguments))
    return {node.span[1:], *collect_spans(node.operand)} if isinstance(node, syntax.Cast) else set()


def parenthesize_as_parsed(query):
    (item,) = parse_script(query)[0].items
    insertions = [
        insertion
        for start, end in collect_spans(item.expression)
        for insertion in ((start, "("), (end, ")"))
    ]
    for offset, insertion in sorted(insertions, reverse=True):
        query = query[:offset] + insertion + query[offset:]
    return query


def parse_with_duckdb(connection, query):
    def strip_locations(node):
        return {k: v for k, v in node.items() if k != "alias" and "location" not in k}

    (tree,) = connection.execute("SELECT json_serialize_sql(?)", [query]).fetchone()
    return json.loads(tree, object_hook=strip_locations).get("statements")


def test_operator_precedence_matches_duckdb():
    connection = connect_duckdb()
    rng = random.Random(1)
    compared_count = 0
    for _ in range(EXAMPLE_COUNT):
        query = f"SELECT {generate_expression(rng)}"
        try:
            parenthesized = parenthesize_as_parsed(query)
        except Error:
            continue
        if expected := parse_with_duckdb(connection, query):
            assert parse_with_duckdb(connection, parenthesized) == expected, query
            compared_count += 1
    assert compared_count > EXAMPLE_COUNT / 2
