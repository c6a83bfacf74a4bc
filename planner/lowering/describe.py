"""Human-readable descriptions of stages: map, combine, partition and reduce.

A stage's reduce runs at the start of the tasks that read it, before the map of their stage.
"""

from collections.abc import Sequence

from mrql.common.records import record
from mrql.planner import plan as p
from mrql.planner.explain import format_node
from mrql.planner.stages import (
    HashPartitioner,
    RangePartitioner,
    ReadStage,
    Stage,
    find_stage_reads,
)

_REDUCERS = p.Aggregate | p.Sort | p.TopPerKey | p.Window | p.ReduceRows | p.Limit
_MAX_LISTED_BRANCHES = 8


@record()
class StageParts:
    """Each part has a line for each of its steps, and is empty if the stage lacks it."""

    number: int
    map: str
    combine: str
    partition: str
    reduce: str
    loop: str | None = None

    @property
    def title(self) -> str:
        return f"Stage {self.number}" + (f" ({self.loop})" if self.loop else "")

    @property
    def body(self) -> str:
        parts = {name: getattr(self, name) for name in ("map", "combine", "partition", "reduce")}
        return "\n".join(
            f"{name if not index else '':<10} {line}"
            for name, text in parts.items()
            for index, line in enumerate(text.splitlines())
        )

    def __str__(self) -> str:
        return self.title + "".join(f"\n  {line}" for line in self.body.splitlines())


def describe_stages(stages: Sequence[Stage]) -> list[StageParts]:
    uses: dict[int, list[str]] = {stage.number: [] for stage in stages}
    reducers: dict[int, list[str]] = {stage.number: [] for stage in stages}
    for stage in stages:
        for branch in stage.branches:
            steps = _get_pipeline(branch.plan)
            for read in find_stage_reads(branch.plan, stage.partitioner):
                uses[read.stage].append(_format_read(read, read is steps[0], stage.number))
            if reduced := _get_reduced_stage(steps):
                reducers[reduced].append(format_node(steps[1]))
            for step in steps:
                if joined := _get_shuffled_build_stage(step):
                    reducers[joined].append(format_node(step))
    return [_describe_stage(stage, uses[stage.number], reducers[stage.number]) for stage in stages]


def _describe_stage(stage: Stage, uses: list[str], reducers: list[str]) -> StageParts:
    maps, combines = [], []
    for index, branch in enumerate(stage.branches):
        steps = _get_pipeline(branch.plan)
        reduced = _get_reduced_stage(steps)
        first = 2 if reduced else 1
        if len(steps) > first and _is_combiner(steps[-1], bool(reducers)):
            combines.append(format_node(steps.pop()))
        source = f"Reduced rows of stage {reduced}" if reduced else format_node(steps[0])
        lines = [source, *map(_format_step, steps[first:])]
        if index < _MAX_LISTED_BRANCHES:
            maps += [f"[{index + 1}] {line}" for line in lines] if stage.branches[1:] else lines
    if (omitted_count := len(stage.branches) - _MAX_LISTED_BRANCHES) > 0:
        maps.append(f"… and {omitted_count} more inputs")
    partition = _format_partitioner(stage) or "; ".join(dict.fromkeys(uses))
    combine, reduce = ("\n".join(dict.fromkeys(lines)) for lines in (combines, reducers))
    return StageParts(stage.number, "\n".join(maps), combine, partition, reduce, stage.loop_label)


def _get_pipeline(plan: p.Plan) -> list[p.Plan]:
    """The nodes that the rows stream through, from first to last."""
    steps = [plan]
    while steps[-1].inputs:
        steps.append(steps[-1].inputs[0])
    return steps[::-1]


def _get_shuffled_build_stage(step: p.Plan) -> int | None:
    """The stage whose buckets are the right side of a join."""
    match step:
        case p.Join(right=ReadStage(stage, "buckets")):
            return stage
    return None


def _get_reduced_stage(steps: list[p.Plan]) -> int | None:
    """The stage for which the second step is the reduce."""
    match steps:
        case [ReadStage(stage, "buckets" | "all"), step, *_]:
            if isinstance(step, _REDUCERS) or _get_shuffled_build_stage(step):
                return stage
    return None


def _is_combiner(step: p.Plan, is_reduced: bool) -> bool:
    if isinstance(step, p.Aggregate):
        return step.phase in ("combine", "recombine")
    limited = isinstance(step, p.TopPerKey | p.Limit) or (isinstance(step, p.Sort) and step.limit)
    return bool(is_reduced and limited)


def _format_step(step: p.Plan) -> str:
    if isinstance(step, p.Join) and isinstance(step.right, ReadStage):
        return f"{format_node(step)}, with stage {step.right.stage}"
    return format_node(step)


def _format_read(read: ReadStage, is_streamed: bool, reader_stage: int) -> str:
    if read.mode == "slice":
        return f"slices, for stage {reader_stage}"
    return f"one, for stage {reader_stage}" if is_streamed else f"broadcast to stage {reader_stage}"


def _format_partitioner(stage: Stage) -> str:
    match stage.partitioner:
        case HashPartitioner(keys, buckets):
            return f"hash({', '.join(key.name for key in keys)}) into {buckets} buckets"
        case RangePartitioner(order, buckets, sample):
            names = ", ".join(key.column.name + " desc" * key.descending for key in order)
            return f"range({names}) into {buckets} buckets, sampled in stage {sample.stage}"
    return ""
