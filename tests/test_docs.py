"""The examples in the docs run and produce the documented output.

Run with MRQL_UPDATE_GOLDENS=1 to rewrite the output in the console transcripts.
"""

import doctest
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import mrql

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CODE_BLOCK = re.compile(r"```(\w+)\n(.*?)```", re.DOTALL)
FILE_NAME = re.compile(r"(?:--|#) (\w+\.(?:sql|py))\n")


def find_code_blocks(page, language):
    matches = CODE_BLOCK.findall((ROOT / "docs" / page).read_text())
    return [text for block_language, text in matches if block_language == language]


def record_transcript(commands):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"env": os.environ | {"PATH": path}, "stderr": subprocess.STDOUT, "text": True}
    runs = (subprocess.run(c, shell=True, stdout=subprocess.PIPE, **options) for c in commands)
    return "".join(f"$ {run.args}\n{run.stdout}" for run in runs)


def parametrize_pages(language):
    pages = [page for page in PAGES if find_code_blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.fixture(autouse=True)
def examples_directory(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "queries", tmp_path / "queries")
    monkeypatch.chdir(tmp_path)


@parametrize_pages("pycon")
def test_python_sessions_pass_doctest(page):
    sessions = "\n".join(find_code_blocks(page, "pycon"))
    examples = doctest.DocTestParser().get_doctest(sessions, {}, page.name, page.name, 0)
    results = doctest.DocTestRunner().run(examples)
    assert results.attempted
    assert not results.failed


@parametrize_pages("console")
def test_console_transcripts_match_the_output(page):
    def replay_block(block):
        language, text = block.groups()
        if name_match := FILE_NAME.match(text):
            Path(name_match[1]).write_text(text)
        if language != "console":
            return block[0]
        return f"```console\n{record_transcript(re.findall(r'(?m)^[$] (.*)', text))}```"

    replayed = CODE_BLOCK.sub(replay_block, page.read_text())
    if os.environ.get("MRQL_UPDATE_GOLDENS"):
        page.write_text(replayed)
    assert replayed == page.read_text()


def test_files_page_examples_run():
    with mrql.Engine(workers=1) as engine:
        engine.sql("CREATE TABLE sales AS SELECT DATE '2024-01-02' AS day, 3 AS amount")
        engine.sql("COPY sales TO '2023/a.csv.gz'; COPY sales TO '2024/b.csv'")
        for script in find_code_blocks("files.md", "sql"):
            engine.sql(script)
        assert engine.sql("FROM 'sales.csv.gz' UNION ALL BY NAME FROM 'sales/'").num_rows == 2


def test_python_functions_page_examples_run(tmp_path):
    imports = """
import functools, itertools, re
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Annotated, NamedTuple
import pyarrow as pa, pyarrow.compute as pc

class Model:
    load = classmethod(lambda cls, path: cls())
    score = lambda self, text: len(text) / 2
"""
    path = tmp_path / "documented.py"
    path.write_text("\n".join([imports, *find_code_blocks("python-functions.md", "python")]))
    with mrql.Engine(workers=1) as engine:
        engine.load_functions(path)

        def fetch_first_row(query):
            return list(engine.sql(query).to_arrow().to_pylist()[0].values())

        calls = "slug('A b'), celsius(212), sentiment('abc'), longest('x')"
        assert fetch_first_row(f"SELECT {calls}") == ["a-b", 100.0, 1.5, "x"]
        assert fetch_first_row("""FROM links('<a href="/a">')""") == ["/a", 3]
        days = "generate_series(TIMESTAMP '2024-01-01', TIMESTAMP '2024-01-02', INTERVAL 1 DAY)"
        assert (
            fetch_first_row(f"FROM {days} t(d) |> EXTEND 'k' AS k |> REDUCE gaps(d) BY k")[0] == "k"
        )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_link_targets_exist(page):
    prose = re.sub(r"`[^`]*`", "", CODE_BLOCK.sub("", page.read_text()))
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
