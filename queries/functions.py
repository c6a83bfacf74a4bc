"""The Python functions of the examples. Load them with `--functions queries/functions.py`."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import mrql


class Word(NamedTuple):
    word: str
    n: int


class Total(NamedTuple):
    n: int


@mrql.mapper
def words(line: str) -> Iterator[Word]:
    for word in re.findall(r"\w+", line.lower()):
        yield Word(word, 1)


@mrql.reducer
def total(word: str, counts: Iterator[int]) -> Iterator[Total]:
    yield Total(sum(counts))


class Posting(NamedTuple):
    doc: str
    url: str
    tf: int
    positions: list[int]


class Entry(NamedTuple):
    df: int
    postings: list[Posting]


@mrql.reducer
def postings(term: str, hits: Iterator[tuple[str, str, int]]) -> Iterator[Entry]:
    """`hits` come in order of document and position."""
    found = []
    for (doc, url), run in groupby(hits, key=lambda hit: hit[:2]):
        positions = [position for _, _, position in run]
        found.append(Posting(doc, url, len(positions), positions))
    yield Entry(len(found), found)
