"""The REPL and the progress bars, through a pseudo-terminal."""

import os
import stat
import subprocess
import sys
import termios

import pexpect
import pytest
from pexpect.fdpexpect import fdspawn
from prompt_toolkit.completion import CompleteEvent
from prompt_toolkit.document import Document

import mrql
from mrql.terminal.completion import SqlCompleter
from mrql.terminal.shell import Shell

SLOW_UDF_SOURCE = """
import time, mrql
@mrql.function
def slow(n: int) -> int:
    return time.sleep(n) or n
"""
PROMPT_MARKER = "\x1b[?2004h"  # Each prompt enables bracketed paste mode.
CTRL_C, CTRL_D = "\x03", "\x04"
TIMEOUT_SECONDS = 60
# The child acquires its controlling terminal after exec: forkpty() and preexec_fn would run Python
# in a fork of pytest's multi-threaded process, which can deadlock.
LOGIN_AND_EXEC = (
    "import os, sys; os.login_tty(0); os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
)


class Terminal:
    def __init__(self, directory, *arguments, **extra_env):
        terminal_env = {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1", "NO_COLOR": ""}
        master_fd, slave_fd = os.openpty()
        termios.tcsetwinsize(slave_fd, (24, 80))
        self.process = subprocess.Popen(
            [sys.executable, "-c", LOGIN_AND_EXEC, "-m", "mrql", "-j", "1", *arguments],
            stdin=slave_fd,
            cwd=directory,
            env=os.environ | terminal_env | {"XDG_STATE_HOME": f"{directory}/state"} | extra_env,
        )
        os.close(slave_fd)
        self.pty = fdspawn(master_fd, encoding="utf-8", timeout=TIMEOUT_SECONDS, use_poll=True)

    def send(self, keys):
        self.pty.send(keys)

    def wait_for(self, text):
        self.pty.expect_exact(text)
        return self.pty.before

    def submit_line(self, keys):
        """Send `keys` and Enter, and return the output up to the next prompt."""
        self.send(keys + "\r")
        return self.wait_for(PROMPT_MARKER)

    def wait_for_exit(self):
        self.wait_for(pexpect.EOF)
        status = self.process.wait(TIMEOUT_SECONDS)
        self.pty.close()
        return status


def test_session_runs_commands_cancels_and_saves_history(tmp_path):
    (tmp_path / "pets.csv").write_text("species,legs\ncat,4\nhen,2\n")
    (tmp_path / "more.sql").write_text("SELECT 6 * 7 AS answer;")
    (tmp_path / "slow.py").write_text(SLOW_UDF_SOURCE)
    terminal = Terminal(tmp_path, "--functions", "slow.py")
    terminal.wait_for(PROMPT_MARKER)

    terminal.submit_line("CREATE TABLE pets AS\rFROM 'pets.csv';")
    assert "legs     BIGINT" in terminal.submit_line(".schema pets")
    assert "expected an expression" in terminal.submit_line("SELECT FROM pets;")
    assert 'did you mean ".tables"' in terminal.submit_line(".tabels")
    assert "usage: .timer on|off" in terminal.submit_line(".timer")
    assert "lower(VARCHAR)" in terminal.submit_line(".help lower")
    assert " 42 " in terminal.submit_line(".read more.sql")

    terminal.send("SELECT slow(60) FROM pets;\r")
    terminal.wait_for("Stage ")
    terminal.send(CTRL_C)
    assert "Cancelled" in terminal.wait_for(PROMPT_MARKER)

    terminal.send("SELECT upper(spec\t")
    terminal.wait_for("ies")
    assert "HEN" in terminal.submit_line(") FROM pets;")

    terminal.submit_line(".mode jsonl")
    terminal.submit_line(".output out.jsonl")
    terminal.submit_line("SELECT sum(legs) AS n FROM pets;")
    assert (tmp_path / "out.jsonl").read_text() == '{"n":6}\n'
    terminal.send(CTRL_D)
    assert terminal.wait_for_exit() == 0

    history = tmp_path / "state/mrql/history"
    assert stat.S_IMODE(history.stat().st_mode) == 0o600
    second_terminal = Terminal(tmp_path)
    second_terminal.wait_for(PROMPT_MARKER)
    second_terminal.send("\x1b[A")
    second_terminal.wait_for("legs")
    second_terminal.send("\x15.quit\r")
    assert second_terminal.wait_for_exit() == 0


def test_no_color_output_has_no_color_escapes(tmp_path):
    query = r"SELECT E'\x1b[31m' AS s, NULL AS n; SELECT nothing"
    terminal = Terminal(tmp_path, "-c", query, NO_COLOR="1")
    output = terminal.wait_for("^^^")
    assert r"│ \x1b[31m │" in output
    assert "\x1b[31m" not in output
    assert "\x1b[1" not in output.partition("┌")[2].partition("1 row")[0]
    assert terminal.wait_for_exit() == 1


@pytest.mark.parametrize(
    ("input_text", "expected"),
    [
        ("sel|", "select"),
        ("SELECT * FROM pe|", "pets"),
        ("SELECT p.| FROM towns t, pets AS p", "species"),
        ("SELECT na| FROM pets", '"name tag"'),
        ("SELECT inh| FROM 'towns.csv'", "inhabitants"),
        ("SELECT regexp_extract_a|", "regexp_extract_all"),
        ("FROM 'tow|", "ns.csv"),
        (".sch|", "schema"),
        (".mode ma|", "markdown"),
        ("SELECT 1 -- sel|", None),
    ],
)
def test_first_completion_depends_on_context(input_text, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "towns.csv").write_text("town,inhabitants\nAby,80\n")
    with mrql.Engine(workers=1) as engine:
        engine.sql('CREATE TABLE pets (species TEXT, "name tag" TEXT)')
        engine.register("towns", "towns.csv")
        document = Document(input_text.replace("|", ""), input_text.index("|"))
        completions = SqlCompleter(Shell(engine, {}, None, explain=False))
        candidates = completions.get_completions(document, CompleteEvent())
        assert next((completion.text for completion in candidates), None) == expected
