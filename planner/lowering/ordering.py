"""Lowering of ORDER BY, LIMIT and DISTRIBUTE BY."""

from collections.abc import Sequence

from mrql.planner import plan as p
from mrql.planner.expressions import Column
from mrql.planner.lowering.context import LoweringContext
from mrql.planner.lowering.fragment import PlanFragment, RequiredProperties
from mrql.planner.lowering.submitter import make_stage_read
from mrql.planner.stages import HashPartitioner, OutputSize, RangePartitioner, SampleKeys, Stage
from mrql.planner.traversal import get_expressions
from mrql.planner.types import DOUBLE

_SAMPLES_PER_BUCKET = 600  # Bucket sizes then have a relative error of about 4%.
_MAX_SAMPLES = 1 << 21
_MAX_SINGLE_SORT_BYTES = 8 << 20  # Sorting less takes no longer than partitioning it.


def lower_sort(
    lowerer: LoweringContext, node: p.Sort, required: RequiredProperties
) -> PlanFragment:
    input_required = lowerer.get_input_requirements(node, required)
    fragment = lowerer.lower(node.source, input_required).prune_columns(input_required)
    if node.within_partitions or (
        fragment.is_single_task and _is_small(lowerer, node.source, input_required)
    ):
        return fragment.disable_key_splitting().add_operator(node)
    if node.limit is not None:
        top_rows = fragment if fragment.is_single_task else fragment.add_operator(node)
        return lowerer.partition_by_keys(top_rows, node, input_required, ()).add_operator(node)
    if not _is_cheap_to_rescan(node.source) or _is_small(lowerer, node.source, input_required):
        stage = lowerer.submit_fragment(fragment, node.source, input_required)
        if _can_sort_in_one_task(lowerer, lowerer.stages.get_size(stage)):
            return lowerer.stages.read_all(stage).add_operator(node)
        fragment = lowerer.stages.read_slices(stage)
    stage = _partition_by_range(
        lowerer, fragment, node.source, input_required, node.order, lowerer.stages.bucket_count
    )
    return lowerer.stages.read_buckets(stage).add_operator(node)


def _is_small(lowerer: LoweringContext, node: p.Plan, required: RequiredProperties) -> bool:
    return _can_sort_in_one_task(lowerer, lowerer.estimate_size(node, required.columns))


def _can_sort_in_one_task(lowerer: LoweringContext, size: OutputSize) -> bool:
    settings = lowerer.settings
    return size.byte_count < _MAX_SINGLE_SORT_BYTES and (settings.reducers or 1) == 1


def _is_cheap_to_rescan(plan: p.Plan) -> bool:
    """Whether `plan` only selects columns, so rereading its keys is cheaper than storing it."""
    return all(
        isinstance(node, p.Scan | p.Use | p.Project)
        and all(isinstance(expr, Column) for expr in get_expressions(node))
        for node in p.walk_plan(plan)
    )


def _partition_by_range(
    lowerer: LoweringContext,
    fragment: PlanFragment,
    node: p.Plan,
    required: RequiredProperties,
    order: Sequence[p.SortKey],
    bucket_count: int,
) -> Stage:
    """Sample the keys, then range-partition `fragment`, which reads a stage or rescans `node`."""
    stages = lowerer.stages
    keys = RequiredProperties.from_columns(key.column for key in order)
    task_count = sum(len(branch.splits) for branch in fragment.branches) or lowerer.settings.workers
    samples_per_task = min(_SAMPLES_PER_BUCKET * bucket_count, _MAX_SAMPLES) // task_count + 16
    sampler = SampleKeys(node, samples_per_task, Column("weight", DOUBLE))
    with stages.pin_inputs(fragment):
        source = lowerer.lower(node, keys) if fragment.branches[0].splits else fragment
        sampled = source.prune_columns(keys).add_operator(sampler)
        sample = stages.submit_fragment(
            sampled, sampled.columns, OutputSize(samples_per_task * task_count, 0)
        )
    partitioner = RangePartitioner(tuple(order), bucket_count, make_stage_read(sample, "all"))
    columns = required.select_columns(fragment.columns)
    stage = stages.submit_fragment(
        fragment, columns, lowerer.estimate_size(node, columns), partitioner
    )
    stages.release(sample)
    return stage


def lower_limit(
    lowerer: LoweringContext, node: p.Limit, required: RequiredProperties
) -> PlanFragment:
    row_limit = None if node.count is None else node.count + node.offset
    input_required = RequiredProperties(required.columns, row_limit=row_limit)
    fragment = lowerer.lower(node.source, input_required)
    if not fragment.is_single_task:
        fragment = (
            fragment if row_limit is None else fragment.add_operator(p.Limit(node, row_limit))
        )
        columns = input_required.select_columns(fragment.columns)
        stage = lowerer.stages.submit_fragment(
            fragment, columns, lowerer.estimate_size(node, columns), None, row_limit
        )
        fragment = lowerer.stages.read_all(stage)
    return fragment.add_operator(node)


def lower_distribute(
    lowerer: LoweringContext, node: p.Distribute, required: RequiredProperties
) -> PlanFragment:
    input_required = lowerer.get_input_requirements(node, required)
    fragment = lowerer.lower(node.source, input_required)
    stages = lowerer.stages
    partitioner = stages.make_hash_partitioner(key.column for key in node.keys)
    bucket_count = node.count or partitioner.bucket_count
    if node.by_range:
        if not _is_cheap_to_rescan(node.source):
            fragment = stages.read_slices(
                lowerer.submit_fragment(fragment, node.source, input_required)
            )
        stage = _partition_by_range(
            lowerer, fragment, node.source, input_required, node.keys, bucket_count
        )
    else:
        columns = input_required.select_columns(fragment.columns)
        estimated_size = lowerer.estimate_size(node, columns)
        stage = stages.submit_fragment(
            fragment, columns, estimated_size, HashPartitioner(partitioner.keys, bucket_count)
        )
    return stages.read_buckets(stage, task_per_bucket=node.count is not None)
