"""The command-line interface, with stdout redirected to a pipe."""

import csv
import io
import json
import os
import signal
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

from mrql import cli
from mrql.grammar.parser import MAX_DEPTH
from tests.support.processes import find_fork_servers

COMMAND = [sys.executable, "-m", "mrql"]
SPECIAL_CHARACTERS_QUERY = (
    """SELECT * FROM (VALUES (1, 'a,"b"'), (20, E'two\\nlines'), (NULL, '三|<i>')) t(n, s)"""
)


@pytest.fixture
def mrql(capfd, tmp_path, monkeypatch):
    """A function that runs the CLI in this process and returns (exit status, stdout, stderr)."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        try:
            status = cli.run(["-j", "1", *arguments])
        except SystemExit as system_exit:
            status = system_exit.code
        return status, *capfd.readouterr()

    return run_command


def test_csv_is_the_default_in_a_pipe(mrql):
    status, out, err = mrql("-c", SPECIAL_CHARACTERS_QUERY)
    assert (status, err) == (0, "")
    rows = [["n", "s"], ["1", 'a,"b"'], ["20", "two\nlines"], ["", "三|<i>"]]
    assert list(csv.reader(io.StringIO(out))) == rows
    assert (
        list(
            csv.reader(
                io.StringIO(mrql("-ftsv", "-c", SPECIAL_CHARACTERS_QUERY)[1]), delimiter="\t"
            )
        )
        == rows
    )


def test_output_preserves_batch_order(mrql):
    _, out, _ = mrql("-j", "2", "-c", "SET batch_rows = 7; FROM range(500)")
    assert out.split() == ["range", *map(str, range(500))]
    _, out, _ = mrql("-j", "2", "-f", "json", "-c", "SET batch_rows = 7; FROM range(500)")
    assert [row["range"] for row in json.loads(out)] == list(range(500))


def test_expression_at_the_depth_limit_runs(mrql):
    term_count = MAX_DEPTH - 5
    query = f"SELECT {' + '.join(['range'] * term_count)} AS n FROM range(1, 2)"
    assert mrql("-c", query) == (0, f"n\n{term_count}\n", "")


def test_json_and_jsonl_output_round_trip(mrql):
    rows = [{"n": 1, "s": 'a,"b"'}, {"n": 20, "s": "two\nlines"}, {"n": None, "s": "三|<i>"}]
    assert json.loads(mrql("-f", "json", "-c", SPECIAL_CHARACTERS_QUERY)[1]) == rows
    assert (
        list(map(json.loads, mrql("-f", "jsonl", "-c", SPECIAL_CHARACTERS_QUERY)[1].splitlines()))
        == rows
    )
    assert json.loads(mrql("-f", "json", "-c", "SELECT 1 WHERE false")[1]) == []


def test_table_columns_are_aligned(mrql):
    assert mrql("-f", "table", "-c", SPECIAL_CHARACTERS_QUERY)[1].splitlines() == [
        "┌─────────┬────────────┐",
        "│       n │ s          │",
        "│ integer │ varchar    │",
        "├─────────┼────────────┤",
        '│       1 │ a,"b"      │',
        "│      20 │ two\\nlines │",
        "│    NULL │ 三|<i>     │",
        "└─────────┴────────────┘",
        "3 rows",
    ]


def test_piped_table_is_not_truncated(mrql):
    _, out, _ = mrql("-f", "table", "-c", "SELECT repeat('x', 300) FROM range(100)")
    assert out.count("x" * 300) == 100


def test_markdown_output_escapes_data(mrql):
    _, out, _ = mrql("-f", "markdown", "-c", "SELECT 1 AS a_b, '_[x](y)_ | <b>' AS \"*\"")
    assert out.splitlines() == [
        r"| a_b | \* |",
        r"| ---: | --- |",
        r"| 1 | \_\[x\](y)\_ \| \<b\> |",
    ]


def test_a_script_stops_at_its_first_error(mrql, tmp_path):
    (tmp_path / "q.sql").write_bytes(b"\xef\xbb\xbfSELECT 1 a;\r\nSELECT totl FROM t;\r\nSELECT 3")
    (tmp_path / "t.csv").write_text("total\n1\n")
    status, out, err = mrql("q.sql", "-t", "t=t.csv")
    assert (status, out) == (1, "a\n1\n")
    assert err.startswith("error: ")
    assert err.splitlines()[1:] == [
        " --> line 2, column 8",
        "  | SELECT totl FROM t;",
        "  |        ^^^^",
        'hint: did you mean "total"?',
    ]


def test_error_message_escapes_control_characters(mrql):
    status, _, err = mrql("-c", r"SELECT E'\x1b[2J'::INTEGER")
    assert status == 1
    assert "\x1b" not in err


def test_directory_parameter_and_output_options_combine(mrql, tmp_path):
    (tmp_path / "data/parts").mkdir(parents=True)
    (tmp_path / "data/a.b.csv").write_text("x\n1\n5\n")
    (tmp_path / "data/parts/1.csv").write_text("y\n7\n")
    (tmp_path / "data/README.md").write_text("Not a table.")
    query = 'SELECT x + y AS z, $text AS t FROM "a.b", parts WHERE x > $floor'
    arguments = ["-d", "data", "-p", "floor=2", "-p", "text=';=", "-o", "out.parquet", "-c", query]
    assert mrql(*arguments) == (0, "", "")
    assert pq.read_table(tmp_path / "out.parquet").to_pylist() == [{"z": 12, "t": "';="}]


def test_duplicate_file_stems_require_an_explicit_table(mrql, tmp_path):
    (tmp_path / "t.csv").write_text("x\n1\n")
    (tmp_path / "t.tsv").write_text("x\n2\n")
    assert mrql("-d", ".", "-c", "FROM t")[0] == 2
    assert mrql("-d", ".", "-t", "t=t.tsv", "-c", "FROM t")[1] == "x\n2\n"


def test_functions_option_loads_udfs(mrql, tmp_path):
    source = "import mrql\n@mrql.function\ndef twice(n: int) -> int:\n    return 2 * n\n"
    (tmp_path / "mine.py").write_text(source)
    assert mrql("--functions", "mine.py", "-c", "SELECT twice(21) AS n")[1] == "n\n42\n"


def test_explain_does_not_execute(mrql, tmp_path):
    status, out, _ = mrql("--explain", "-c", "COPY (FROM range(3)) TO 'out.csv'")
    assert status == 0
    assert "Stage" in out
    assert not (tmp_path / "out.csv").exists()


def test_statistics_cover_the_script_even_when_it_fails(mrql, tmp_path):
    script = "CREATE TABLE t AS FROM range(5); SELECT ('x' || range)::INT FROM t"
    assert mrql("--stats", "s.json", "--report", "r.html", "-c", script)[0] == 1
    stats = json.loads((tmp_path / "s.json").read_text())
    assert stats["stages"][-1]["attempts"][0]["ending"] == "failed"
    assert stats["earlier_queries"][0]["counters"]["rows_out"] == 5
    assert "Failed attempts: 1" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize(
    "arguments",
    [
        ["--frobnicate"],
        ["-f", "xml", "-c", "SELECT 1"],
        ["q.sql", "-c", "SELECT 1"],
        ["-p", "day", "-c", "SELECT 1"],
        ["-j", "0", "-c", "SELECT 1"],
        ["--memory", "lots", "-c", "SELECT 1"],
        ["-d", "missing", "-c", "SELECT 1"],
        ["--stats", "missing/s.json", "-c", "SELECT 1"],
        ["missing.sql"],
    ],
    ids=" ".join,
)
def test_invalid_usage_exits_with_status_2(mrql, arguments):
    status, out, err = mrql(*arguments)
    assert (status, out) == (2, "")
    assert "error: " in err


def test_help_skips_expensive_imports():
    command = [sys.executable, "-X", "importtime", "-m", "mrql", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--checkpoint" in process.stdout
    imported = {line.split()[-1] for line in process.stderr.splitlines()}
    assert not imported & {"pyarrow", "numpy", "lark", "rich", "mrql.grammar.syntax"}


def start_command(script):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    process = subprocess.Popen([*COMMAND, "-j", "1"], **pipes)
    process.stdin.write(script)
    process.stdin.close()
    assert process.stdout.readline() == b"range\n"
    return process


def test_broken_pipe_exits_with_status_141_and_no_message():
    with start_command(b"FROM range(200000)") as process:
        process.stdout.close()
        assert process.stderr.read() == b""
        assert process.wait(60) == 141


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_sets_exit_status_and_removes_temporary_files(signal_number, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with start_command(b"FROM range(200000)") as process:
        process.send_signal(signal_number)
        process.stdout.read()
        assert process.stderr.read() == b""
        assert process.wait(60) == 128 + signal_number
    assert not [name for _, _, names in os.walk(tmp_path) for name in names]


@pytest.mark.parametrize("row_count", [3, 3_000_000])
def test_no_fork_server_outlives_the_command(mrql, row_count):
    initial_servers = find_fork_servers()
    _, out, _ = mrql("-j", "2", "-c", f"SELECT sum(range) AS total FROM range({row_count})")
    assert out.split() == ["total", str(sum(range(row_count)))]
    assert set(find_fork_servers()) <= set(initial_servers)
