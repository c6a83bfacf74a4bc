"""Workers start silently, whatever the state of the calling process."""

import os
import subprocess
import sys

import mrql
from tests.support.processes import find_fork_servers

PROGRAM = """
import mrql

with mrql.Engine(workers=2, inline_size=0) as engine:
    print(engine.sql("SELECT count(DISTINCT range % 7) FROM range(1000)").to_arrow()[0][0])
"""


def run_program(program):
    environment = os.environ | {"PYTHONWARNINGS": "always"}
    command = [sys.executable, "-c", program]
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    return process.returncode, process.stdout, process.stderr


def test_workers_start_without_a_warning():
    assert run_program(PROGRAM) == (0, "7\n", "")


def test_workers_start_when_descriptors_exceed_the_limit_of_select():
    prologue = """
import os, resource
resource.setrlimit(resource.RLIMIT_NOFILE, (2048, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
descriptors = [os.open(os.devnull, os.O_RDONLY) for _ in range(1100)]
"""
    assert run_program(prologue + PROGRAM) == (0, "7\n", "")


def test_the_fork_server_has_one_thread():
    other_servers = set(find_fork_servers())
    with mrql.Engine(workers=2, inline_size=0) as engine:
        engine.sql("SELECT sum(range) FROM range(1000)")
        [server] = set(find_fork_servers()) - other_servers
        assert server.num_threads() == 1
