"""Lowering of the operators that need all rows with equal keys in one task."""

from dataclasses import replace

from mrql.planner import plan as p
from mrql.planner.expressions import Column, Expr, Literal
from mrql.planner.lowering.context import LoweringContext
from mrql.planner.lowering.fragment import PlanFragment, RequiredProperties
from mrql.planner.stages import Expand
from mrql.planner.traversal import get_referenced_columns
from mrql.planner.types import INTEGER


def lower_aggregate(
    lowerer: LoweringContext, node: p.Aggregate, required: RequiredProperties
) -> PlanFragment:
    input_required = lowerer.get_input_requirements(node, required)
    if not all(call.has_compact_state for call in node.calls.values()):
        input_required = input_required._replace(partition_keys=node.keys)
    fragment = _mark_if_python(lowerer.lower(node.source, input_required), node)
    if fragment.is_grouped_by(node.keys):
        return fragment.disable_key_splitting().add_operator(node)
    combined = fragment.add_operator(replace(node, phase="combine"))
    # Partitioning by a subset of the keys is also correct, and may avoid the parent's shuffle.
    parent_keys = required.partition_keys if set(required.partition_keys) <= set(node.keys) else ()
    states = lowerer.partition_by_keys(
        combined, node, RequiredProperties.from_columns(node.columns), parent_keys or node.keys
    )
    return _mark_if_python(states, node).add_operator(replace(node, phase="finish"))


def lower_grouping_sets(lowerer: LoweringContext, node: p.GroupingSets) -> PlanFragment:
    """Combine by all keys first, so that only aggregate states are replicated for each set."""
    finest = p.Aggregate(
        node.source, tuple(dict.fromkeys(node.keys.values())), node.calls, "combine"
    )
    variants = tuple(_make_set_projection(node, index) for index in range(len(node.sets)))
    keys = (*node.keys, node.set_index)
    merged = p.Aggregate(node, keys, node.calls, "recombine")
    fragment = lowerer.lower(
        node.source, RequiredProperties.from_columns(get_referenced_columns(node))
    )
    fragment = _mark_if_python(fragment, finest).add_operator(finest)
    fragment = fragment.add_operator(Expand(finest, variants)).clear_keys()
    # An empty grouping set produces one row even if the input is empty.
    if totals := tuple(v for v, set_keys in zip(variants, node.sets, strict=True) if not set_keys):
        empty_aggregate = replace(
            finest, source=p.Values(tuple(get_referenced_columns(node)), ()), keys=()
        )
        fragment = PlanFragment.concatenate(
            [
                fragment.add_operator(merged),
                PlanFragment.make_single_task(Expand(empty_aggregate, totals)),
            ]
        )
    elif not fragment.is_single_task:
        fragment = fragment.add_operator(merged)
    states = lowerer.partition_by_keys(
        fragment, node, RequiredProperties.from_columns(node.columns), keys
    )
    return _mark_if_python(states, merged).add_operator(replace(merged, phase="finish"))


def _mark_if_python(fragment: PlanFragment, node: p.Aggregate) -> PlanFragment:
    return fragment.mark_python_udf() if any(c.udf for c in node.calls.values()) else fragment


def _make_set_projection(node: p.GroupingSets, index: int) -> dict[Column, Expr]:
    set_keys = node.sets[index]
    keys = {
        key: input_column if key in set_keys else Literal(None, key.type)
        for key, input_column in node.keys.items()
    }
    return {**keys, node.set_index: Literal(index, INTEGER), **{c: c for c in node.calls}}


def lower_by_key(
    lowerer: LoweringContext,
    node: p.Window | p.TopPerKey | p.ReduceRows,
    required: RequiredProperties,
) -> PlanFragment:
    input_required = lowerer.get_input_requirements(node, required)
    fragment = lowerer.lower(
        node.source, input_required._replace(partition_keys=node.keys)
    ).prune_columns(input_required)
    if isinstance(node, p.TopPerKey) and not fragment.is_grouped_by(node.keys):
        return lowerer.partition_by_keys(
            fragment.add_operator(node), node, input_required, node.keys
        ).add_operator(node)
    if not isinstance(node, p.ReduceRows):
        return lowerer.partition_by_keys(
            fragment, node.source, input_required, node.keys
        ).add_operator(node)
    # A Python reducer may be CPU-bound on few rows, so it is parallelised at any input size.
    if not fragment.is_grouped_by(node.keys) or (
        fragment.is_single_task and lowerer.settings.workers > 1
    ):
        stage = lowerer.submit_fragment(fragment, node.source, input_required, node.keys)
        fragment = (
            lowerer.stages.read_buckets(stage) if node.keys else lowerer.stages.read_all(stage)
        )
    return fragment.disable_key_splitting().mark_python_udf().add_operator(node)
