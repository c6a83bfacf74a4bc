"""The text of EXPLAIN and EXPLAIN ANALYZE."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from mrql.planner.lowering import lower_plan
from mrql.planner.lowering.describe import StageParts, describe_stages
from mrql.planner.plan import Plan
from mrql.planner.settings import Settings, format_size
from mrql.planner.stages import Stage
from mrql.runtime.scheduling.stats import QueryStats, StageRecord


class StageOutline:
    """Records submitted stages for their descriptions. Also the `Runner` of a dry run."""

    def __init__(self) -> None:
        self._stages: list[Stage] = []
        self._descriptions: list[StageParts] = []

    def submit(self, stage: Stage) -> None:
        # `QueryStats` outlives its query, so it must not reference the source tables.
        stripped_branches = tuple(
            replace(branch, source=None, splits=()) for branch in stage.branches
        )
        self._stages.append(replace(stage, branches=stripped_branches))

    def get_output_size(self, stage: Stage) -> None:
        return None

    def fetch_rows(self, stage: Stage) -> None:
        return None

    def release(self, stage: Stage) -> None:
        pass

    def add_stage(self, stage: Stage) -> Callable[[], str]:
        """Submit `stage` and return a lazy description: its reduce part depends on later stages."""
        index = len(self._stages)
        self.submit(stage)
        return lambda: self.describe_stages()[index].body

    def describe_stages(self) -> list[StageParts]:
        if len(self._descriptions) != len(self._stages):
            self._descriptions = describe_stages(tuple(self._stages))
        return self._descriptions


def describe_planned_stages(plan: Plan, settings: Settings) -> list[StageParts]:
    """Describe the stages of `plan`, lowered with estimated instead of measured sizes."""
    lower_plan(plan, settings, outline := StageOutline())
    return outline.describe_stages()


def format_analysis(stats: QueryStats) -> str:
    blocks = []
    for stage in stats.stages:
        lines = [
            *stage.describe().splitlines(),
            *(f"{k:<10} {v}" for k, v in _format_metrics(stage)),
        ]
        blocks.append("\n  ".join([stage.title, *lines]))
    return "\n".join(
        [*blocks, f"Total {_format_duration(stats.seconds)}, {_format_task_counts(stats.counters)}"]
    )


def _format_metrics(stage: StageRecord) -> Iterator[tuple[str, str]]:
    counters = stage.counters
    yield "rows", f"{counters['rows_in']:,} in, {counters['rows_out']:,} out"
    if before := counters["combine_in"]:
        after = counters["combine_out"]
        yield "combiner", f"{before:,} rows to {after:,}, {max(1 - after / before, 0):.1%} saved"
    output_verb = "shuffled" if stage.partition_bytes else "written"
    spilled = format_size(counters["bytes_spilled"])
    yield "bytes", f"{format_size(counters['bytes_out'])} {output_verb}, {spilled} spilled"
    if stage.partition_bytes:
        yield "skew", f"the largest partition is {stage.skew:.1f} times the mean"
    yield "time", f"{_format_duration(stage.seconds)}, {_format_task_counts(counters)}"


def _format_task_counts(counters: dict[str, int]) -> str:
    run_count = counters.get("tasks_run", 0)
    details = [
        f", {count:,} {kind.replace('_', ' ')}"
        for kind in ("reused", "retried", "backed_up")
        if (count := counters.get(f"tasks_{kind}"))
    ]
    return f"{run_count:,} {'task' if run_count == 1 else 'tasks'} run{''.join(details)}"


def _format_duration(seconds: float) -> str:
    return f"{seconds * 1000:.1f} ms" if seconds < 1 else f"{seconds:.2f} s"
