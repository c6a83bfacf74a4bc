"""Runs a case on each engine, in a fresh process, and checks the answers."""

import math
import pickle
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.answers import is_same_answer
from benchmarks.case import Case

_ROOT = Path(__file__).parent.parent
_SAMPLE_SECONDS = 0.01


class TrialOptions(NamedTuple):
    run_count: int
    timeout: float  # Seconds, for one run.
    sample_memory: bool


@dataclass
class Measurement:
    warm_seconds: float = math.inf  # Seconds, the best of the runs.
    cold_seconds: float = math.inf  # Seconds from the start of the process to its first answer.
    peak_memory: int = 0  # The peak PSS of the process tree, in bytes.
    failure: str | None = None
    reason: str = ""
    is_correct: bool | None = None  # Equal to DuckDB's answer; None if it was not compared.


def measure_case(
    case: Case, engines: Sequence[str], options: TrialOptions
) -> dict[str, Measurement]:
    with tempfile.TemporaryDirectory(prefix="mrql-benchmark-") as name:
        directory = Path(name)
        (directory / "case.pickle").write_bytes(pickle.dumps(case))
        results = {
            engine: _Trial(engine, directory / engine, options).wait_for_result()
            if case.get_program(engine) is not None
            else Measurement(failure="-")
            for engine in engines
        }
        answers = {e: directory / e / "answer.arrow" for e in engines if not results[e].failure}
        if (expected := answers.pop("duckdb", None)) is not None:
            for engine, answer in answers.items():
                results[engine].is_correct = is_same_answer(
                    answer, expected, ordered=case.writes_files
                )
        return results


class _Trial:
    def __init__(self, engine: str, directory: Path, options: TrialOptions) -> None:
        directory.mkdir()
        self._stderr_path = directory / "errors.txt"
        self._timeout = options.timeout
        self._measurement = Measurement()
        self._sampling = threading.Event()
        self._start_time = self._last_message_time = time.time()
        arguments = [str(options.run_count), *["sample"] * options.sample_memory]
        with self._stderr_path.open("w") as stderr:
            self._process = psutil.Popen(
                [sys.executable, "-m", "benchmarks.trial", engine, str(directory), *arguments],
                cwd=_ROOT,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                text=True,
            )

    def wait_for_result(self) -> Measurement:
        reader = threading.Thread(target=self._read_messages)
        reader.start()
        try:
            while reader.is_alive():
                if time.time() - self._last_message_time > self._timeout:
                    return Measurement(failure=f">{self._timeout:g} s")
                if self._sampling.wait(0.1):
                    self._sample_memory()
                    reader.join(_SAMPLE_SECONDS)
        finally:
            if reader.is_alive():
                self._process.kill()
            reader.join()
        if self._process.returncode:
            lines = self._stderr_path.read_text(errors="replace").splitlines()
            messages = (line for line in reversed(lines) if line and not line[0].isspace())
            return Measurement(failure="failed", reason=next(messages, "the process was killed"))
        return self._measurement

    def _read_messages(self) -> None:
        measurement = self._measurement
        with self._process as process:
            for line in process.stdout:
                self._last_message_time = time.time()
                match line.split():
                    case ["cold", timestamp]:
                        measurement.cold_seconds = float(timestamp) - self._start_time
                    case ["warm", seconds]:
                        measurement.warm_seconds = min(measurement.warm_seconds, float(seconds))
                    case ["sample"]:
                        self._sampling.set()
                    case ["done"]:
                        self._sampling.clear()
                        self._sample_memory()
                        process.stdin.close()

    def _sample_memory(self) -> None:
        self._measurement.peak_memory = max(
            self._measurement.peak_memory, measure_tree_memory(self._process)
        )


def measure_tree_memory(process: psutil.Process) -> int:
    """Return the total PSS of `process` and its descendants, or 0 if one exits meanwhile."""
    try:
        usages = [
            member.memory_full_info() for member in (process, *process.children(recursive=True))
        ]
    except psutil.NoSuchProcess:
        return 0
    return sum(getattr(usage, "pss", usage.uss) for usage in usages)
