"""Turn the plan of a task into a stream of batches."""

from collections.abc import Iterable, Iterator

from mrql.planner import plan as p
from mrql.planner import stages
from mrql.runtime.columnar.batch import Batch
from mrql.runtime.columnar.coalescing import coalesce_batches
from mrql.runtime.columnar.context import Context
from mrql.runtime.expressions.evaluator import filter_batch
from mrql.runtime.filesystem.memory_map import page_tracker
from mrql.runtime.operators import streaming
from mrql.runtime.operators.group import run_aggregate
from mrql.runtime.operators.join import run_join
from mrql.runtime.operators.runtime_filter import run_key_filter
from mrql.runtime.operators.sort import run_sort, run_top_per_key
from mrql.runtime.shuffle.inputs import TaskInputs


def count_buffering_operators(plan: p.Plan) -> int:
    """Count the operators that buffer rows, and so share `task_memory`."""
    return sum(map(_is_buffering, p.walk_plan(plan)))


def _is_buffering(node: p.Plan) -> bool:
    if isinstance(node, p.Join):
        # Lowering has already bounded the size of all broadcast tables together.
        return isinstance(node.right, stages.ReadStage) and node.right.mode != "all"
    if isinstance(node, p.Aggregate):
        return bool(node.keys) or not all(call.has_compact_state for call in node.calls.values())
    return isinstance(node, p.Sort | p.TopPerKey | p.Window | p.ReduceRows)


def run_plan(plan: p.Plan, inputs: TaskInputs, context: Context) -> Iterator[Batch]:
    """Yield the non-empty output batches of `plan`."""
    return (batch for batch in _run_operator(plan, inputs, context) if batch.length)


def _run_operator(plan: p.Plan, inputs: TaskInputs, context: Context) -> Iterable[Batch]:
    match plan:
        case stages.ReadSplit():
            return _count_input_rows(inputs.split.read(plan, context), context)
        case stages.ReadStage():
            return _count_input_rows(inputs.read(plan, context), context)
        case p.Values():
            return _count_input_rows(streaming.run_values(plan, context), context)
        case p.Join():
            return run_join(plan, _run_coalesced(plan.left, inputs, context), inputs, context)
        case p.Aggregate(keys=(_, *_)):
            return run_aggregate(plan, _run_coalesced(plan.source, inputs, context), context)
    assert isinstance(plan, p.Unary)
    source = run_plan(plan.source, inputs, context)
    match plan:
        case p.Filter():
            return (filter_batch(plan.predicate, batch, context) for batch in source)
        case p.Project():
            return (streaming.project_batch(plan.items, batch, context) for batch in source)
        case stages.Expand():
            return (
                streaming.project_batch(items, b, context)
                for b in source
                for items in plan.variants
            )
        case p.Unnest():
            return (
                output
                for batch in source
                for output in streaming.unnest_batch(plan, batch, context)
            )
        case p.Limit():
            return streaming.limit_rows(source, plan.count, plan.offset)
        case stages.KeyFilter():
            return run_key_filter(plan, source, inputs, context)
        case stages.SampleKeys():
            return streaming.sample_keys(plan, source, context)
        case p.Aggregate():
            return run_aggregate(plan, source, context)
        case p.Sort():
            return run_sort(plan, source, context)
        case p.TopPerKey():
            return run_top_per_key(plan, source, context)
        case p.Window():
            from mrql.runtime.operators.window import run_window

            return run_window(plan, source, context)
        case p.MapRows():
            from mrql.runtime.operators.python_udtf import map_rows

            return map_rows(plan, source, context)
        case p.ReduceRows():
            from mrql.runtime.operators.python_udtf import reduce_rows

            return reduce_rows(plan, source, context)
        case p.Write():
            from mrql.runtime.operators.write import write_rows

            return write_rows(plan, source, context)
    raise TypeError(f"a task cannot run {type(plan).__name__}")


def _run_coalesced(plan: p.Plan, inputs: TaskInputs, context: Context) -> Iterator[Batch]:
    """Coalesce filtered batches, since joins and aggregates have a high per-batch cost."""
    node_classes = set(map(type, p.walk_plan(plan)))
    batches = run_plan(plan, inputs, context)
    if p.Join in node_classes or node_classes.isdisjoint((p.Filter, stages.KeyFilter)):
        return batches
    return coalesce_batches(batches, plan.columns, context.settings.batch_rows)


def _count_input_rows(batches: Iterable[Batch], context: Context) -> Iterator[Batch]:
    for batch in batches:
        context.counters["rows_in"] += batch.length
        yield batch
        page_tracker.release_pages()
