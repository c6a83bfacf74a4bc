"""Retry a statement whose inferred schema was wrong, or whose recomputed outputs diverged."""

from collections.abc import Callable, Sequence

from mrql.common.errors import Error
from mrql.runtime.scheduling.scheduler import OutputDiverged
from mrql.runtime.scheduling.stats import QueryStats
from mrql.runtime.session.statement_result import StatementResult
from mrql.runtime.sources.protocols import Replan

_MAX_REPLANS = 100
_MAX_RESTARTS = 5


def run_with_replanning(
    run_attempt: Callable[[Sequence[Replan]], StatementResult], stats: QueryStats
) -> StatementResult:
    """`run_attempt` gets the schema corrections from all earlier attempts."""
    replans: list[Replan] = []
    restart_count = 0
    while len(replans) < _MAX_REPLANS:
        try:
            return run_attempt(replans)
        except Replan as replan:
            replans.append(replan)
        except OutputDiverged:
            if (restart_count := restart_count + 1) > _MAX_RESTARTS:
                raise
        stats.stages = []
    message = f"schema inference did not converge after {_MAX_REPLANS} attempts"
    raise Error(message, hint="specify the column types")
