"""Benchmark cases and their input data."""

import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

OUTPUT_PLACEHOLDER = "{output}"  # Replaced by the output directory in a query that writes files.


class Table(NamedTuple):
    path: str  # A file or a glob.
    format: str = "parquet"  # Or arrow, csv, json, lines.


@dataclass(frozen=True)
class Case:
    """`sql` is mrql's query, and also that of each peer with no entry in `peers`.

    An entry is SQL for that peer; for Polars, a function of the tables and the output directory;
    or None to skip the peer.
    """

    name: str
    tables: Mapping[str, Table]
    sql: str
    peers: Mapping[str, str | Callable[..., Any] | None] = field(default_factory=dict)
    function: Callable[[int], int] | None = None  # A UDF, registered under its `__name__`.

    @property
    def writes_files(self) -> bool:
        return OUTPUT_PLACEHOLDER in self.sql

    def get_program(self, engine: str) -> str | Callable[..., Any] | None:
        return self.peers.get(engine, self.sql)


@dataclass(frozen=True)
class Inputs:
    """The data directories and the scale factor of the suites."""

    data: Path
    scale: float
    corpora: Path | None = None
    text: Path | None = None

    def ensure_dataset(self, name: str, generate: Callable[[Path], object]) -> Path:
        """Return the directory of data set `name`, calling `generate` if it does not exist."""
        directory = self.data / f"{name}-{self.scale:g}"
        if not directory.exists():
            staging = directory.with_name(directory.name + ".partial")
            shutil.rmtree(staging, ignore_errors=True)
            staging.mkdir(parents=True)
            generate(staging)
            staging.rename(directory)
        return directory

    def scale_count(self, count: int) -> int:
        return max(round(count * self.scale), 1)

    def read_queries(self, name: str) -> dict[str, str]:
        if self.corpora is None:
            raise MissingInputError("set --corpora or MRQL_CORPORA to the directory of the queries")
        if not (paths := sorted((self.corpora / name).glob("q*.sql"))):
            raise MissingInputError(f"{self.corpora / name} contains no q*.sql")
        return {path.stem: path.read_text() for path in paths}


class MissingInputError(Exception):
    """A suite needs an input that cannot be generated."""


def find_tables(directory: Path, format: str = "parquet") -> dict[str, Table]:
    return {path.stem: Table(str(path), format) for path in sorted(directory.glob(f"*.{format}"))}
