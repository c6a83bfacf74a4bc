"""The result of one statement."""

import typing
from collections.abc import Sequence
from typing import NamedTuple

from mrql.planner import types
from mrql.planner.expressions import Literal
from mrql.planner.lowering.describe import StageParts
from mrql.planner.settings import Settings
from mrql.runtime.scheduling.stats import QueryStats
from mrql.runtime.shuffle.result_set import ResultSet

type ResultKind = typing.Literal["rows", "text", "none"]


class StatementResult(NamedTuple):
    """INSERT, COPY and CREATE TABLE … AS are of kind "none", and have one row with a count."""

    kind: ResultKind
    rows: ResultSet
    stats: QueryStats
    settings: Settings
    stages: Sequence[StageParts] = ()  # Only if it was planned and not run.

    def to_explain_result(self) -> StatementResult:
        """Return a copy whose rows are the description of `stages`, or `self` if there is none."""
        text = "\n".join(map(str, self.stages))
        return self._replace(kind="text", rows=make_text_rows(text)) if text else self


def make_text_rows(text: str) -> ResultSet:
    return ResultSet.from_value("explain", Literal(text, types.VARCHAR))


def make_count_rows(row_count: int) -> ResultSet:
    return ResultSet.from_value("Count", Literal(row_count, types.BIGINT))
