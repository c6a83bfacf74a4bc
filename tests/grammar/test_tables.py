"""The grammar is unambiguous, and its tables are cached safely."""

import subprocess
import sys

from mrql.grammar import tables


def test_grammar_has_only_the_intended_conflicts():
    assert tables.load_tables().conflicts == [
        ") is shifted before reducing primary",  # ((SELECT 1)) is one subquery,
        ") is shifted before reducing relation",  # and in FROM too.
        "EXCEPT is shifted before reducing exclude_list",  # * EXCEPT (a) is not a set operation.
        "[ is shifted before reducing postfix",  # In a::INT[], the brackets are the type's.
        "|| is shifted before reducing operation",  # In j -> 'a' || k, both operands form the path.
    ]


def test_missing_or_corrupt_cache_is_recomputed(tmp_path, monkeypatch):
    expected = tables.load_tables()
    monkeypatch.setattr(tables, "compute_tables", lambda: expected)
    monkeypatch.setattr(tables, "get_cache_directory", lambda: None)
    assert tables.load_tables() == expected

    monkeypatch.setattr(tables, "get_cache_directory", lambda: str(tmp_path))
    tables.load_tables()
    (cache_path,) = tmp_path.iterdir()
    cache_path.write_text('[[{"SELECT"')
    assert tables.load_tables() == expected

    monkeypatch.delattr(tables, "compute_tables")
    assert tables.load_tables() == expected


def test_cached_tables_load_without_importing_lark():
    tables.load_tables()
    program = "import sys, mrql.grammar.parser as parser; parser.parse_script('FROM t');"
    program += "print('lark' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
