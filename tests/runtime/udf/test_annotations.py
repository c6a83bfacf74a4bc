"""Type aliases and lazily evaluated annotations in users' code."""

import subprocess
import sys
from collections.abc import Iterator
from typing import Annotated

import pytest

import mrql
from mrql.runtime.udf.fingerprint import compute_digest
from mrql.runtime.udf.serialization import run_file

SOURCE = """
import dataclasses, typing
import mrql

type Numbers = list[int]
type Tree = int | list[Tree]
type Pair[T] = tuple[T, T]
type Frame = UndefinedAtRunTime

@dataclasses.dataclass
class Options:
    frame: Frame = None
    context: UndefinedAtRunTime | None = None
    depth: float = 1

class Plain:
    size: int

def count_leaves(tree: Tree, context: UndefinedAtRunTime | None = None):
    return sum(map(count_leaves, tree)) if isinstance(tree, list) else Options().depth

@mrql.function
def pair_with_leaf_count(n: int) -> Numbers:
    assert Tree.__value__ == int | list[Tree]
    assert Plain.__annotations__ == {"size": int}
    return list(typing.cast(Pair[int], (n, count_leaves([n, [n, n]]))))

if __name__ == "__main__":
    with mrql.Engine(workers=2, inline_size=0) as engine:
        engine.add_function(pair_with_leaf_count)
        print(engine.sql("SELECT max(pair_with_leaf_count(range)) FROM range(9)").to_arrow()[0][0])
    assert count_leaves.__annotate__ is not None
"""

type OptionalInt = int | None
type Words = Iterator[str]
type Index[V, K] = dict[K, V]
type Tree = list[Tree]


@pytest.fixture
def engine():
    with mrql.Engine(workers=1) as engine:
        yield engine


def fetch_column(engine, function, query):
    engine.add_function(function)
    return engine.sql(query).to_arrow()[0].to_pylist()


def test_aliases_and_undefined_names_in_a_script_reach_the_workers(tmp_path):
    (path := tmp_path / "script.py").write_text(SOURCE)
    assert subprocess.check_output([sys.executable, path], text=True) == "[8, 3]\n"


@pytest.mark.parametrize(("old", "new"), [("depth: float", "depth: int"), ("= int |", "= str |")])
def test_the_digest_covers_class_annotations_and_aliases(tmp_path, old, new):
    def digest_source(source):
        (path := tmp_path / "annotated.py").write_text(source)
        return compute_digest(run_file(str(path)).pair_with_leaf_count)

    before, after = map(digest_source, (SOURCE, SOURCE.replace(old, new)))
    assert None not in (before, after)
    assert before != after
    assert digest_source(f"# Moved down.\n{SOURCE}") == before


def test_an_alias_inside_annotated_stays_nullable(engine):
    def fill_null(x: Annotated[OptionalInt, "BIGINT"]) -> int:
        return -1 if x is None else x

    query = "SELECT fill_null(x) FROM (VALUES (1), (NULL)) t(x)"
    assert fetch_column(engine, fill_null, query) == [1, -1]


def test_a_mapper_may_return_an_alias(engine):
    @mrql.mapper
    def split_words(text: str) -> Words:
        yield from text.split()

    assert fetch_column(engine, split_words, "FROM split_words('a b')") == ["a", "b"]


def test_the_arguments_of_a_generic_alias_are_bound_by_name(engine):
    def index_length(text: str) -> Index[int, str]:
        return {text: len(text)}

    assert fetch_column(engine, index_length, "SELECT index_length('ab')") == [[("ab", 2)]]


def test_a_recursive_alias_has_no_sql_type(engine):
    def make_tree() -> Tree:
        return []

    with pytest.raises(mrql.Error, match="Tree is recursive"):
        engine.add_function(make_tree)


def test_the_state_of_an_aggregate_may_have_undefined_annotations(engine):
    @mrql.aggregate
    class Total:
        total = 0

        def add(self, value: int):
            self.total += value

        def merge(self, other: UndefinedAtRunTime):  # noqa: F821
            self.total += other.total

        def finish(self) -> int:
            return self.total

    assert fetch_column(engine, Total, "SELECT total(range) FROM range(10)") == [45]
