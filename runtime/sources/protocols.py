"""The interfaces of sources that the scheduler and the workers use."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from mrql.planner.plan import Scan, Source, Split
from mrql.planner.settings import Settings
from mrql.planner.stages import ReadSplit
from mrql.runtime.columnar.batch import Batch
from mrql.runtime.columnar.context import Context


class ReadableSplit(Split, Protocol):
    @property
    def fingerprint(self) -> str:
        """A process-independent digest, equal only for splits that yield the same rows."""

    def read(self, read: ReadSplit, context: Context) -> Iterator[Batch]: ...


class CheckedSource(Source, Protocol):
    @property
    def paths(self) -> Sequence[str]:
        """The input files, and the directories or globs that were searched for them."""

    def compute_splits(self, scan: Scan, settings: Settings) -> Sequence[ReadableSplit]: ...

    def check_diagnostics(self, diagnostics: Sequence[object]) -> None:
        """Validate a scan, or raise `Error` or `Replan`. Until then its rows are provisional.

        `diagnostics` are those of its tasks in split order. The last tasks may be missing.
        """


class Replan(Exception):
    """A source contradicted its sample: bind the statement again with `correction`.

    `source_key` is a digest of the source's files and options, so other sources ignore the
    correction.
    """

    def __init__(self, source_key: str, correction: object) -> None:
        super().__init__(source_key, correction)
        self.source_key = source_key
        self.correction = correction
