"""Serialization of user code to worker processes, and its digest for checkpoints."""

import functools
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from typing import NamedTuple

import pytest

import mrql
from mrql.runtime.udf.fingerprint import compute_digest
from mrql.runtime.udf.serialization import run_file
from tests.support.oracle import to_rows

RANGE_TABLE = "range(400) t(i)"


@pytest.fixture(scope="module")
def engine():
    with mrql.Engine(workers=2, inline_size=0, split_size=400) as engine:
        yield engine


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    """Yield a function that writes an importable module. Teardown removes it from sys.modules."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write_source(name, text):
        sys.modules.pop(name, None)
        (path := tmp_path / f"{name}.py").write_text(text)
        return str(path)

    yield write_source
    for path in tmp_path.glob("*.py"):
        sys.modules.pop(path.stem, None)


def query_rows(engine, query):
    return to_rows(engine.sql(query).to_arrow())


def test_closures_are_serialized_for_each_query(engine):
    offsets = [1]

    @mrql.function
    def add_offset(n: int) -> tuple[int, int, int]:
        return n + offsets[0], os.getpid(), hash("seed")

    engine.add_function(add_offset)
    query = f"""SELECT min(s.col0), bool_or(s.col1 = {os.getpid()}), count(DISTINCT s.col2)
                FROM (SELECT add_offset(i) AS s FROM {RANGE_TABLE})"""
    assert query_rows(engine, query) == [(1, False, 1)]
    offsets[0] = 5
    assert query_rows(engine, query) == [(5, False, 1)]
    assert add_offset(1)[0] == 6


def test_cached_setup_runs_once_per_worker(engine, tmp_path):
    log_path = str(tmp_path / "log")

    @functools.cache
    def load_model():
        with open(log_path, "a") as file:
            print(os.getpid(), file=file)
        return threading.Lock()

    def is_locked(n: int) -> bool:
        return load_model().locked()

    def is_unlocked(n: int) -> bool:
        return not load_model().locked()

    engine.add_function(is_locked)
    engine.add_function(is_unlocked)
    for _ in range(2):
        assert query_rows(
            engine, f"SELECT count_if(is_locked(i)), count_if(is_unlocked(i)) FROM {RANGE_TABLE}"
        ) == [(0, 400)]
    pids = (tmp_path / "log").read_text().split()
    assert len(pids) == len(set(pids)) <= 2


def test_local_classes_are_serialized_with_mappers_reducers_and_states(engine):
    class Digit(NamedTuple):
        digit: str
        position: int

    @mrql.mapper
    def split_digits(n: int) -> Iterator[Digit]:
        return (Digit(digit, position) for position, digit in enumerate(str(n)))

    @mrql.reducer
    def count_digits(digit: str, positions: Iterator[int]) -> Iterator[int]:
        yield sum(1 for _ in positions)

    @mrql.aggregate
    class Highest:
        best = Digit("", 0)

        def add(self, digit: str, count: int) -> None:
            self.best = max(self.best, Digit(digit, count))

        def merge(self, other: Highest) -> None:
            assert type(other.best) is Digit
            self.best = max(self.best, other.best)

        def finish(self) -> Digit:
            return self.best

    for function in (split_digits, count_digits, Highest):
        engine.add_function(function)
    query = f"""FROM {RANGE_TABLE} |> MAP split_digits(i) |> REDUCE count_digits(position) BY digit
                |> AGGREGATE highest(digit, count_digits)"""
    nine_count = "".join(map(str, range(400))).count("9")
    assert query_rows(engine, query) == [({"digit": "9", "position": nine_count},)]


PRICES_TEMPLATE = """
import mrql
import rates
{extra}
@mrql.function
def compute_price(n: int) -> int:
    {use}
    return n * rates.RATE
"""


def test_a_file_and_the_modules_it_imports_are_never_stale(engine, write_module):
    for rate in (2, 3):
        write_module("rates", f"RATE = {rate}")
        engine.load_functions(write_module("prices", PRICES_TEMPLATE.format(extra="", use="")))
        assert query_rows(engine, f"SELECT max(compute_price(i)) FROM {RANGE_TABLE}") == [
            (399 * rate,)
        ]


def test_a_file_whose_values_cannot_be_pickled_runs_in_each_worker(engine, write_module):
    write_module("rates", "RATE = 2")
    text = PRICES_TEMPLATE.format(
        extra="import threading\nLOCK = threading.Lock()", use="LOCK.locked()"
    )
    engine.load_functions(write_module("prices", text))
    assert query_rows(engine, f"SELECT max(compute_price(i)) FROM {RANGE_TABLE}") == [(798,)]


def test_unpicklable_closure_is_rejected(engine):
    lock = threading.Lock()

    def is_locked(n: int) -> bool:
        return lock.locked()

    engine.add_function(is_locked)
    with pytest.raises(mrql.Error, match=r'"is_locked" cannot be sent .*lock'):
        engine.sql(f"SELECT is_locked(i) FROM {RANGE_TABLE}")


def test_worker_traceback_is_reported(engine, write_module):
    write_module("rates", "RATE = 2")
    path = write_module(
        "prices", PRICES_TEMPLATE.format(extra="", use="assert n != 300, 'invalid quantity'")
    )
    engine.load_functions(path)
    with pytest.raises(
        mrql.Error,
        match=r'(?s)prices.py", line 7, in compute_price\n +assert n.*Error: invalid quantity',
    ):
        engine.sql(f"SELECT compute_price(i) FROM {RANGE_TABLE}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def f(:", "SyntaxError"),
        ("1 / 0", "ZeroDivisionError"),
        ("x = 1", "declares no functions"),
    ],
)
def test_invalid_function_files_are_rejected(engine, write_module, text, message):
    with pytest.raises(mrql.Error, match=message):
        engine.load_functions(write_module("broken", text))
    with pytest.raises(mrql.Error, match="no file"):
        engine.load_functions("absent.py")


DIGESTED_SOURCE = """
import dataclasses, functools, re
import helper
from helper import imported

STOP = {"a", "the", "of", ("and", 1)}
WORD = re.compile("[a-z]+")

@dataclasses.dataclass
class Row:
    size: int = 10

    @property
    def twice(self):
        return self.size * 20

@functools.cache
def steps(n):
    return 30 if n < 2 else steps(n - 1)

def make(scale):
    def f(text, limit=40):
        import late
        words = [word for word in WORD.findall(text) if word not in STOP | {"x", "y"}]
        return len(words) * scale, Row().twice, steps(limit), imported(), helper.LIMIT, late.run()
    return f

f = make(50)
UNUSED = 60
"""
SOURCES = {
    "digested": DIGESTED_SOURCE,
    "helper": "LIMIT = 70\ndef imported():\n    return 80\n",
    "late": "import later\ndef run():\n    return 90\n",
    "later": "DEPTH = 11",
}


def digest_with_edit(write_module, old="", new=""):
    paths = {name: write_module(name, text.replace(old, new)) for name, text in SOURCES.items()}
    return compute_digest(run_file(paths["digested"]).f)


@pytest.mark.parametrize(
    "old", ['"the"', "[a-z]", "10", "20", "30", "40", "50", "70", "80", "90", "11"]
)
def test_semantic_edits_change_the_digest(write_module, old):
    before, after = (
        digest_with_edit(write_module),
        digest_with_edit(write_module, old, f"{old[:-1]}9{old[-1]}"),
    )
    assert None not in (before, after)
    assert before != after


def test_digest_ignores_unused_globals_line_numbers_and_hash_seed(write_module, tmp_path):
    assert digest_with_edit(write_module, "UNUSED = 60", "UNUSED = 61") == digest_with_edit(
        write_module
    )
    assert digest_with_edit(write_module, "STOP = ", "# Moved down.\nSTOP = ") == digest_with_edit(
        write_module
    )
    path = str(tmp_path / "digested.py")
    script = "from mrql.runtime.udf import fingerprint, serialization\n"
    script += f"print(fingerprint.compute_digest(serialization.run_file({path!r}).f))"
    environment = os.environ | {"PYTHONHASHSEED": "12345"}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output.strip() == digest_with_edit(write_module)


def test_unpicklable_value_has_no_digest():
    lock = threading.Lock()
    assert compute_digest(lambda: lock) is None


@pytest.mark.skipif(sys.version_info < (3, 15), reason="sentinel is new in Python 3.15")
@pytest.mark.parametrize("workers", [1, 2])
def test_a_sentinel_keeps_its_identity_in_an_aggregate_state(write_module, workers):
    source = """
import mrql
MISSING = sentinel("MISSING")

@mrql.aggregate
class IsMissing:
    def __init__(self):
        self.value = MISSING

    def add(self, n: int): ...

    def merge(self, other):
        self.value = other.value

    def finish(self) -> bool:
        return self.value is MISSING
"""
    with mrql.Engine(workers=workers, split_size=400) as engine:
        engine.load_functions(write_module("sentinels", source))
        assert query_rows(engine, f"SELECT ismissing(i) FROM {RANGE_TABLE}") == [(True,)]
